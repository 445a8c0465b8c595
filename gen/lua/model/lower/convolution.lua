-- Starts the step of a conv or a qconv node: its sizes, its window, x and w. Images are channels last.
local Call = require("model.lower.call")
local View = require("model.lower.view")
local first_layer = require("model.lower.first_layer")
local lines = require("model.lower.lines")
local set_window = require("model.lower.window")
local shapes = require("model.shapes")

---@param lowering Lowering
---@param node GraphNode
---@param x View
---@param w View
---@param dtype string of x
---@return Call
---@return RowLayout # of x and of y
return function(lowering, node, x, w, dtype)
  local rank, attrs = #x.shape, node.attrs
  local zeros = shapes.filled(2 * (rank - 2), 0)
  local is_pointwise = shapes.count(w.shape, 2) == 1
    and shapes.count(attrs.stride) == 1
    and shapes.equal(shapes.joined(attrs.pad_before, attrs.pad_after), zeros)
  if not is_pointwise then
    x, w, attrs = first_layer.aligned(lowering, node, x, w, dtype)
  end
  local order = View.channels_last(rank)
  local pixels = { order = order, row_axes = 1 }
  local layout = is_pointwise and lines.rows(x, 2) or pixels -- one tap does not care how the pixels are ordered

  local call = Call.new(lowering, node.op, {
    { "batch", x.shape[1] },
    { "in_channels", x.shape[2] },
    { "out_channels", w.shape[1] },
    { "groups", attrs.groups > 1 and attrs.groups or nil },
  })
  set_window(call, shapes.part(x.shape, 2), shapes.part(w.shape, 2), attrs)
  call:read("x", x, layout, dtype)
  call:read("w", w, View.packed_layout(order), node.op == "qconv" and "i8" or dtype)
  return call, layout
end

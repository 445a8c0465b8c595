-- Lowers an inverted residual block. Images are channels last.
local Call = require("model.lower.call")
local View = require("model.lower.view")
local enums = require("model.lower.enums")
local move = require("model.lower.move")
local set_window = require("model.lower.window")
local shapes = require("model.shapes")

local ORDER = View.channels_last(4)
local PIXELS, FILTERS = { order = ORDER, row_axes = 1 }, View.packed_layout(ORDER)

---Only the slow general kernel takes an x that is not aligned, as a slice of some channels may be. So that is copied.
---@param lowering Lowering
---@param x View
---@param dtype string
---@return View
local function aligned(lowering, x, dtype)
  x = move.arranged(lowering.builder, x, PIXELS, dtype)
  if View.is_aligned(assert(x:operand(PIXELS))) then
    return x
  end
  local copy = lowering.builder:allocate(dtype, x.shape, ORDER)
  move.copy(lowering.builder, x, copy)
  return copy
end

---@type Lowerer
return function(lowering, node, x, expand_w, expand_bias, depthwise_w, depthwise_bias, project_w, bias, residual)
  local dtype = lowering.precision:of_layer(node)
  local call = Call.new(lowering, "inverted_residual", {
    { "batch", x.shape[1] },
    { "in_channels", x.shape[2] },
    { "middle_channels", expand_w.shape[1] },
    { "out_channels", project_w.shape[1] },
  })
  set_window(call, shapes.part(x.shape, 2), shapes.part(depthwise_w.shape, 2), node.attrs)
  call:set("activation", enums.activation(node.attrs.activation))
  call:read("x", aligned(lowering, x, dtype), PIXELS, dtype)
  call:read("expand_w", expand_w, FILTERS, dtype)
  call:read("expand_bias", expand_bias, nil, dtype)
  call:read("depthwise_w", depthwise_w, FILTERS, dtype)
  call:read("depthwise_bias", depthwise_bias, nil, dtype)
  call:read("project_w", project_w, FILTERS, dtype)
  call:read("project_bias", bias, nil, dtype)
  call:read("residual", residual, PIXELS, dtype)
  return call:finish(node.outputs[1], PIXELS, dtype)
end

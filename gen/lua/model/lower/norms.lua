-- Lowers softmax and the norms.
local Call = require("model.lower.call")
local View = require("model.lower.view")
local enums = require("model.lower.enums")
local lines = require("model.lower.lines")
local shapes = require("model.shapes")

---@type table<string, Lowerer>
local norms = {}

local LOOKUPS = { "first", "second", "third" } -- the members of kiln_embed_norm_desc

function norms.softmax(lowering, node, x)
  local dtype, along = lowering.precision:of_streaming(node, x), lines.along(x, { node.attrs.axis + 1 })
  local call
  if along.inner == 1 and not node.attrs.log then
    call = Call.new(lowering, "softmax", { { "rows", along.outer }, { "columns", along.extent } })
  else
    call = Call.new(lowering, "axis_softmax", lines.members(along))
    call:set("kind", node.attrs.log and enums.of("log_softmax") or nil)
  end
  call:read("x", x, along.layout, dtype)
  return call:finish(node.outputs[1], along.layout, dtype)
end

---A norm writes f32 from 16 bits where that spares a cast. Its gamma and beta must then be f32, without one.
---@param lowering Lowering
---@param node GraphNode
---@param gamma View?
---@param beta View?
---@return boolean
local function writes_f32(lowering, node, gamma, beta)
  local function can_be_f32(view)
    return not view or view:is_constant() or view.dtype == "f32"
  end
  return lowering.precision:must_be_wide(node.outputs[1]) and can_be_f32(gamma) and can_be_f32(beta)
end

function norms.norm(lowering, node, x, gamma, beta, residual)
  local dtype = lowering.precision:of_streaming(node, x:is_constant() and residual or x)
  local layout, columns = lines.rows(x, #x.shape), x.shape[#x.shape]
  local call = Call.new(lowering, "norm", {
    { "kind", enums.of(node.attrs.kind, "%s_norm") },
    { "rows", x:count() // columns },
    { "columns", columns },
    { "epsilon", node.attrs.epsilon },
  })
  local y_dtype = writes_f32(lowering, node, gamma, beta) and "f32" or dtype
  call:read("x", x, layout, dtype)
  call:read("residual", residual, layout, dtype)
  call:read("gamma", gamma, nil, y_dtype)
  call:read("beta", beta, nil, y_dtype)
  return call:finish(node.outputs[1], layout, y_dtype)
end

function norms.embed_norm(lowering, node, w, ids, gamma, beta, addend, ...)
  local dtype, value, features = lowering.precision:of_layer(node), node.outputs[1], w.shape[2]
  local layout = { order = View.file_order(#value.shape), row_axes = 1 }
  local tokens = addend and addend:count() // features or ids:count()
  local call = Call.new(lowering, "embed_norm", {
    { "kind", enums.of(node.attrs.kind, "%s_norm") },
    { "batch", ids:count() // tokens },
    { "tokens", tokens },
    { "features", features },
    { "epsilon", node.attrs.epsilon },
  })
  local lookups = { w, ids, ... }
  for index = 1, #lookups // 2 do
    local member, own_w, own_ids = LOOKUPS[index], lookups[2 * index - 1], lookups[2 * index]
    call:set(member .. ".vocabulary", own_w.shape[1])
    call:read(member .. ".w", own_w, nil, dtype)
    call:read(member .. ".ids", own_ids, nil, own_ids.dtype)
  end
  call:read("addend", addend, addend and { order = View.file_order(#addend.shape), row_axes = 1 }, dtype)
  call:read("gamma", gamma, nil, dtype)
  call:read("beta", beta, nil, dtype)
  return call:finish(value, layout, dtype)
end

function norms.group_norm(lowering, node, x, gamma, beta)
  local dtype, rank = lowering.precision:of_streaming(node, x), #x.shape
  local pixels_last = { order = View.file_order(rank), row_axes = rank - 2 }
  local channels_last = { order = View.channels_last(rank), row_axes = 1 }
  local layout = x:operand(pixels_last) and not x:operand(channels_last) and pixels_last or channels_last
  local call = Call.new(lowering, "group_norm", {
    { "layout", enums.of(layout == channels_last and "nhwc" or "nchw") },
    { "batch", x.shape[1] },
    { "channels", x.shape[2] },
    { "pixels", shapes.count(x.shape, 2) },
    { "groups", node.attrs.groups },
    { "epsilon", node.attrs.epsilon },
    { "activation", enums.activation(node.attrs.activation) },
    { "slope", node.attrs.slope },
  })
  call:read("x", x, layout, dtype)
  call:read("gamma", gamma, nil, dtype)
  call:read("beta", beta, nil, dtype)
  return call:finish(node.outputs[1], layout, dtype)
end

return norms

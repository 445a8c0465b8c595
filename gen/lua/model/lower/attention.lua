-- Lowers attention. It reads the heads where a projection wrote them, and writes y for the next projection to read.
local Call = require("model.lower.call")
local View = require("model.lower.view")
local elementwise = require("model.lower.elementwise")
local enums = require("model.lower.enums")
local expression = require("model.lower.expression")
local move = require("model.lower.move")
local shapes = require("model.shapes")

local BATCHED = { order = { 1, 2, 3, 4 }, row_axes = 1 }
local INTERLEAVED = { order = { 1, 3, 2, 4 }, row_axes = 2 }

---Keys and values may have strides of their own for the heads and the batch.
---@param call Call
---@param member "k"|"v"
---@param view View
---@param layout RowLayout of the call
---@param dtype string
local function read_heads(call, member, view, layout, dtype)
  local batch, heads, keys, size = table.unpack(view.shape)
  local batch_stride, head_stride, row_stride = table.unpack(view.strides)
  local one_head = view:part(1, 0, 1):part(2, 0, 1):operand(BATCHED)
  local goes_forwards = (batch == 1 or batch_stride > 0) and (heads == 1 or head_stride > 0)
  if view.dtype ~= dtype or view:operand(layout) or not one_head or not goes_forwards then
    return call:read(member, view, layout, dtype)
  end
  local lowest, highest = view:bounds()
  local operand = assert(view:with({ highest - lowest + 1 }, { 1 }):operand(View.packed_layout({ 1 })))
  operand.pitch = keys > 1 and row_stride or size
  call:set(member, operand)
  call:set(member .. "_strides.head", heads > 1 and head_stride or size)
  call:set(member .. "_strides.batch", batch > 1 and batch_stride or nil)
end

---@param lowering Lowering
---@param call Call
---@param mask View
---@param keys integer
---@param dtype string of the call
local function read_mask(lowering, call, mask, keys, dtype)
  mask = mask:unexpanded()
  dtype = mask.dtype == "bool" and "bool" or dtype
  if dtype == "f16" and mask.dtype ~= "f16" and not mask:is_constant() then
    mask = elementwise.apply(lowering, dtype, expression.saturated({ input = 1 }), mask)
  end
  mask = move.arranged(lowering.builder, mask, BATCHED, dtype):expanded(shapes.with(mask.shape, 3, keys))
  call:set("mask_batch", mask.shape[1])
  call:set("mask_heads", mask.shape[2])
  call:set("mask_queries", mask.shape[3])
  call:read("mask", mask, BATCHED, dtype)
end

---@type Lowerer
return function(lowering, node, q, k, v, mask)
  local attrs, dtype = node.attrs, lowering.precision:of_layer(node)
  local layout = q:operand(BATCHED) and not q:operand(INTERLEAVED) and BATCHED or INTERLEAVED
  local call = Call.new(lowering, "attention", {
    { "layout", enums.of(layout == BATCHED and "batched" or "interleaved", "heads_%s") },
    { "batch", q.shape[1] },
    { "heads", q.shape[2] },
    { "key_heads", k.shape[2] },
    { "queries", q.shape[3] },
    { "keys", k.shape[3] },
    { "head_size", q.shape[4] },
    { "value_size", v.shape[4] ~= q.shape[4] and v.shape[4] or nil },
    { "scale", attrs.scale },
    { "causal", attrs.causal or nil },
    { "causal_offset", attrs.causal and attrs.causal_offset or nil },
    { "mask_absorbs", attrs.mask_absorbs },
  })
  call:read("q", q, layout, dtype)
  read_heads(call, "k", k, layout, dtype)
  read_heads(call, "v", v, layout, dtype)
  if mask then
    read_mask(lowering, call, mask, k.shape[3], dtype)
  end
  return call:finish(node.outputs[1], layout, dtype)
end

-- Lowers linear layers and convolutions. Images are channels last.
local Call = require("model.lower.call")
local View = require("model.lower.view")
local enums = require("model.lower.enums")
local finish_with_epilogue = require("model.lower.epilogue")
local lines = require("model.lower.lines")
local packed_weights = require("model.packed_weights")
local packing = require("model.lower.packing")
local set_window = require("model.lower.window")
local shapes = require("model.shapes")
local start_convolution = require("model.lower.convolution")

---@type table<string, Lowerer>
local layers = {}

---@param rank integer
---@return RowLayout
local function pixels(rank)
  return { order = View.channels_last(rank), row_axes = 1 }
end

---@param rank integer
---@return RowLayout
local function filters(rank)
  return View.packed_layout(View.channels_last(rank))
end

---The dtype of the result of linear or conv, which can write f32 from 16-bit inputs.
---@param lowering Lowering
---@param node GraphNode
---@param residual View?
---@return string
local function result_dtype(lowering, node, residual)
  local is_wide = lowering.precision:must_be_wide(node.outputs[1])
    and (not residual or residual.dtype == "f32" or residual:is_constant())
  return is_wide and "f32" or lowering.precision:of_layer(node)
end

function layers.linear(lowering, node, x, w, bias, residual)
  local dtype, layout, depth = lowering.precision:of_layer(node), lines.rows(x, #x.shape), x.shape[#x.shape]
  local packed = packing.of_layer(lowering, node)
  local call = Call.new(lowering, packed and "packed_linear" or "linear", {
    { "batch", x:count() // depth },
    { "in_features", depth },
    { "out_features", w.shape[1] },
  })
  call:read("x", x, layout, dtype)
  if packed then
    packing.read(call, packed, dtype)
  else
    w = node.op == "packed_linear" and View.of_constant(packed_weights.floats(node)) or w
    call:read("w", w, lines.rows(w, 2), dtype)
  end
  local y_dtype = result_dtype(lowering, node, residual)
  return finish_with_epilogue(call, node, { bias = bias, residual = residual }, layout, y_dtype)
end

layers.packed_linear = layers.linear

---@param lowering Lowering
---@param operation string
---@param node GraphNode
---@param x View
---@return Call
local function convolution(lowering, operation, node, x)
  return Call.new(lowering, operation, {
    { "batch", x.shape[1] },
    { "in_channels", x.shape[2] },
    { "out_channels", node.outputs[1].shape[2] },
  })
end

function layers.conv(lowering, node, x, w, bias, residual)
  local call, layout = start_convolution(lowering, node, x, w, lowering.precision:of_layer(node))
  local y_dtype = result_dtype(lowering, node, residual)
  return finish_with_epilogue(call, node, { bias = bias, residual = residual }, layout, y_dtype)
end

function layers.conv_transpose(lowering, node, x, w, bias, residual)
  local dtype, rank, attrs = lowering.precision:of_layer(node), #x.shape, node.attrs
  local call = convolution(lowering, "conv_transpose", node, x)
  call:set("groups", attrs.groups > 1 and attrs.groups or nil)
  set_window(call, shapes.part(x.shape, 2), shapes.part(w.shape, 2), attrs)
  call:set("output_padding", attrs.output_pad)
  call:read("x", x, pixels(rank), dtype)

  -- From [group][in][out][filter...] to [group][out][filter...][in].
  local by_group = w:reshaped(shapes.joined(attrs.groups, w.shape[1] // attrs.groups, shapes.part(w.shape, 1)))
  call:read("w", by_group, filters(rank + 1), dtype)
  return finish_with_epilogue(call, node, { bias = bias, residual = residual }, pixels(rank), dtype)
end

function layers.separable(lowering, node, x, depthwise_w, depthwise_bias, w, bias, residual)
  local dtype, rank = lowering.precision:of_layer(node), #x.shape
  local multiplier = depthwise_w.shape[1] // x.shape[2]
  local call = convolution(lowering, "separable", node, x)
  call:set("multiplier", multiplier > 1 and multiplier or nil)
  set_window(call, shapes.part(x.shape, 2), shapes.part(depthwise_w.shape, 2), node.attrs)
  call:set("depthwise_activation", enums.activation(node.attrs.depthwise_activation))
  call:read("x", x, pixels(rank), dtype)
  call:read("depthwise_w", depthwise_w, filters(rank), dtype)
  call:read("depthwise_bias", depthwise_bias, nil, dtype)
  call:read("w", w, filters(rank), dtype)
  return finish_with_epilogue(call, node, { bias = bias, residual = residual }, pixels(rank), dtype)
end

function layers.first_layer(lowering, node, x, _, bias, w_scale)
  local attrs, w, is_integer = node.attrs, assert(node.inputs[2].constant), node.attrs.x ~= nil
  local filter, order, dtype = w.shape[3], View.channels_last(4), is_integer and attrs.dtype or lowering.precision.dtype
  local call = Call.new(lowering, "first_layer", {
    { "batch", x.shape[1] },
    { "height", x.shape[3] },
    { "width", x.shape[4] },
    { "out_channels", w.shape[1] },
    { "filter", filter },
    { "pad_before", attrs.pad_before[1] },
    { "pad_after", attrs.pad_after[1] },
    { "pools", attrs.pools or nil },
  })
  for _, name in ipairs(is_integer and { "x", "y" } or {}) do
    call:set(name .. "_scaling.scale", attrs[name].scale)
    call:set(name .. "_scaling.zero", attrs[name].zero)
  end
  local padded = w:pad({ 0, 0, 0, 0 }, { 0, 1, 0, filter % 2 }):transpose({ 0, 2, 3, 1 })
  call:read("x", x, { order = View.file_order(4), row_axes = 1 }, "f32")
  call:read("w", View.of_constant(padded), nil, is_integer and "i8" or dtype)
  call:read("w_scale", w_scale, nil, "f32")
  return finish_with_epilogue(call, node, { bias = bias, bias_dtype = "f32" }, { order = order, row_axes = 1 }, dtype)
end

return layers

-- Lowers the integer layers and dynamic quantisation.
local Call = require("model.lower.call")
local Precision = require("model.lower.precision")
local View = require("model.lower.view")
local finish_with_epilogue = require("model.lower.epilogue")
local lines = require("model.lower.lines")
local quantization = require("model.quantization")
local shapes = require("model.shapes")
local start_convolution = require("model.lower.convolution")

---@type table<string, Lowerer>
local integers = {}

---@param lowering Lowering
---@param node GraphNode
---@return string
local function result_dtype(lowering, node)
  local value = node.outputs[1]
  if not Precision.IS_FLOAT[value.dtype] then
    return value.dtype
  end
  return lowering.precision:must_be_wide(value) and "f32" or lowering.precision:of_layer(node)
end

---@param node GraphNode
---@return View? # the sum of each output's weights, if they are constants and spare the kernel from finding them
local function weight_sums(node)
  local w, has_x_zero = node.inputs[2].constant, node.attrs.x.zero ~= 0 or node.inputs[quantization.DEVICE_X_ZERO]
  local is_depthwise = w and node.op == "qconv" and node.attrs.groups > 1 and w.shape[2] == 1
  if not (w and has_x_zero) or node.inputs[quantization.W_ZERO] or is_depthwise or node.op == "qmatmul" then
    return nil
  end
  local outputs = w.shape[1] -- padding a first layer adds only zeros to w, so its sums stay right
  local rows = w:reshape({ outputs, w.count // outputs })
  return View.of_constant(rows:cast("i32"):reduce("sum", { 1 }):reshape({ outputs }))
end

---Sets the members of `quantization`.
---@param lowering Lowering
---@param call Call
---@param node GraphNode
local function set_quantization(lowering, call, node)
  for _, name in ipairs({ "x", "inner", "residual", "y" }) do
    local scaling = node.attrs[name]
    call:set(("quantization.%s.scale"):format(name), scaling and scaling.scale or nil)
    call:set(("quantization.%s.zero"):format(name), scaling and scaling.zero ~= 0 and scaling.zero or nil)
  end
  local function read(member, input, dtype)
    local view = node.inputs[input] and lowering:view_of(node.inputs[input])
    call:read("quantization." .. member, view and view:reshaped({ view:count() }) or nil, nil, dtype)
  end
  read("w_scale", quantization.W_SCALE, "f32")
  read("w_zero", quantization.W_ZERO, "i8")
  read("device_x_scale", quantization.DEVICE_X_SCALE, "f32")
  read("device_x_zero", quantization.DEVICE_X_ZERO, node.inputs[1].dtype)
  call:read("quantization.w_sums", weight_sums(node), nil, "i32")
end

function integers.qlinear(lowering, node, x, w, bias, residual)
  local layout = lines.rows(x, #x.shape)
  local call = Call.new(lowering, "qlinear", {
    { "batch", x:count() // w.shape[2] },
    { "in_features", w.shape[2] },
    { "out_features", w.shape[1] },
  })
  call:read("x", x, layout, x.dtype)
  call:read("w", w, lines.rows(w, 2), "i8")
  set_quantization(lowering, call, node)
  local tensors = { bias = bias, residual = residual, bias_dtype = "f32" }
  return finish_with_epilogue(call, node, tensors, layout, result_dtype(lowering, node))
end

function integers.qconv(lowering, node, x, w, bias, residual)
  local call, layout = start_convolution(lowering, node, x, w, x.dtype)
  set_quantization(lowering, call, node)
  local tensors = { bias = bias, residual = residual, bias_dtype = "f32" }
  return finish_with_epilogue(call, node, tensors, layout, result_dtype(lowering, node))
end

---b is brought to [n][k], which is much the faster.
function integers.qmatmul(lowering, node, a, b)
  local value = node.outputs[1]
  local rank = #value.shape
  local batch = shapes.part(value.shape, 0, rank - 2)
  local m, n, k = value.shape[rank - 1], value.shape[rank], a.shape[#a.shape]
  local rows = { order = View.file_order(rank), row_axes = 1 }
  if node.attrs.trans_b then
    b = b:expanded(shapes.joined(batch, n, k))
  else
    b = b:expanded(shapes.joined(batch, k, n)):transposed(shapes.joined(View.file_order(rank - 2), rank, rank - 1))
  end
  local call = Call.new(lowering, "qmatmul", {
    { "batch", shapes.count(batch) },
    { "m", m },
    { "n", n },
    { "k", k },
    { "transpose_b", true },
  })
  call:read("a", a:expanded(shapes.joined(batch, m, k)), rows, a.dtype)
  call:read("b", b, rows, "i8")
  set_quantization(lowering, call, node)
  return call:finish(value, rows, result_dtype(lowering, node))
end

function integers.qmean(lowering, node, x)
  local layout = { order = View.channels_last(#x.shape), row_axes = 1 }
  local call = Call.new(lowering, "qmean", {
    { "batch", x.shape[1] },
    { "pixels", shapes.count(x.shape, 2) },
    { "channels", x.shape[2] },
  })
  for _, name in ipairs({ "x", "y" }) do
    call:set(name .. "_scaling.scale", node.attrs[name].scale)
    call:set(name .. "_scaling.zero", node.attrs[name].zero)
  end
  call:read("x", x, layout, x.dtype)
  return call:finish(node.outputs[1], layout, node.attrs.dtype)
end

function integers.dynamic_quantize(lowering, node, x)
  local layout, single = { order = x:order(), row_axes = math.min(#x.shape, 1) }, View.packed_layout({})
  local columns = x.shape[layout.order[#x.shape]] or 1
  local call = Call.new(lowering, "quantize", {
    { "rows", x:count() // columns },
    { "columns", columns },
    { "dynamic", true },
  })
  call:read("x", x, layout, lowering.precision:of_streaming(node, x))
  local scale = call:write("scale", node.outputs[2], single, "f32")
  local zero = call:write("zero", node.outputs[3], single, "u8")
  return call:finish(node.outputs[1], layout, "u8"), scale, zero
end

return integers

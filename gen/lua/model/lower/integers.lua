-- Lowers the integer layers and dynamic quantisation.
local Call = require("model.lower.call")
local Precision = require("model.lower.precision")
local View = require("model.lower.view")
local enums = require("model.lower.enums")
local start_convolution = require("model.lower.convolution")
local lines = require("model.lower.lines")
local shapes = require("model.shapes")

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

---@param w View
---@return View? # the sum of each output's weights, if they are constants
local function sums_of(w)
  local tensor = w:is_constant() and w.shape[1] == w.buffer.tensor.shape[1] and w.buffer.tensor
  local rows = tensor and tensor:reshape({ w.shape[1], tensor.count // w.shape[1] })
  return rows and View.of_constant(rows:cast("i32"):reduce("sum", { 1 }):reshape({ w.shape[1] })) or nil
end

---Sets the members of `quantization`.
---@param lowering Lowering
---@param call Call
---@param node GraphNode
---@param w View? whose sums make the layer faster
local function set_quantization(lowering, call, node, w)
  for _, name in ipairs({ "x", "inner", "residual", "y" }) do
    local scaling = node.attrs[name]
    call:set(("quantization.%s.scale"):format(name), scaling and scaling.scale or nil)
    call:set(("quantization.%s.zero"):format(name), scaling and scaling.zero ~= 0 and scaling.zero or nil)
  end
  local function read(member, input, dtype)
    local view = node.inputs[input] and lowering:view_of(node.inputs[input])
    call:read("quantization." .. member, view and view:reshaped({ view:count() }) or nil, nil, dtype)
  end
  read("w_scale", 5, "f32")
  read("w_zero", 6, "i8")
  read("device_x_scale", 7, "f32")
  read("device_x_zero", 8, node.inputs[1].dtype)
  local needs_sums = w and (node.attrs.x.zero ~= 0 or node.inputs[8]) and not node.inputs[6]
  call:read("quantization.w_sums", needs_sums and sums_of(assert(w)) or nil, nil, "i32")
end

---@param lowering Lowering
---@param call Call
---@param node GraphNode
---@param tensors { bias: View?, residual: View? }
---@param layout RowLayout of y
---@return View y
local function finish_with_epilogue(lowering, call, node, tensors, layout)
  local dtype = result_dtype(lowering, node)
  call:set("activation", enums.activation(node.attrs.activation))
  call:set("slope", node.attrs.slope)
  call:set("residual_after", tensors.residual and node.attrs.residual_after or nil)
  call:read("bias", tensors.bias, nil, "f32")
  call:read("residual", tensors.residual, layout, dtype)
  return call:finish(node.outputs[1], layout, dtype)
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
  set_quantization(lowering, call, node, w)
  return finish_with_epilogue(lowering, call, node, { bias = bias, residual = residual }, layout)
end

function integers.qconv(lowering, node, x, w, bias, residual)
  local is_depthwise = node.attrs.groups > 1 and w.shape[2] == 1
  local call, layout = start_convolution(lowering, node, x, w, x.dtype)
  set_quantization(lowering, call, node, not is_depthwise and w or nil) -- padding a first layer adds only zeros to w
  return finish_with_epilogue(lowering, call, node, { bias = bias, residual = residual }, layout)
end

---b is brought to [n][k], which is much the faster.
function integers.qmatmul(lowering, node, a, b)
  local value = node.outputs[1]
  local rank = #value.shape
  local batch, m, n, k = shapes.part(value.shape, 0, rank - 2), value.shape[rank - 1], value.shape[rank], a.shape[#a.shape]
  local rows, swapped = { order = View.file_order(rank), row_axes = 1 }, shapes.joined(View.file_order(rank - 2), rank, rank - 1)
  b = node.attrs.trans_b and b:expanded(shapes.joined(batch, n, k)) or b:expanded(shapes.joined(batch, k, n)):transposed(swapped)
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

function integers.dynamic_quantize(lowering, node, x)
  local layout, single = { order = x:order(), row_axes = math.min(#x.shape, 1) }, View.packed_layout({})
  local columns = x.shape[layout.order[#x.shape]] or 1
  local call = Call.new(lowering, "quantize", { { "rows", x:count() // columns }, { "columns", columns }, { "dynamic", true } })
  call:read("x", x, layout, lowering.precision:of_streaming(node, x))
  local scale, zero = call:write("scale", node.outputs[2], single, "f32"), call:write("zero", node.outputs[3], single, "u8")
  return call:finish(node.outputs[1], layout, "u8"), scale, zero
end

return integers

-- Quantisation. An operator on quantised tensors becomes the float one between dequantisations and a quantisation,
-- which is how ONNX defines it. The generator's passes then find the integer layers in either kind of file.
local shapes = onnx.shapes

local IS_BYTE = { u8 = true, i8 = true }
local IS_FLOAT = { f32 = true, f16 = true, bf16 = true }
local MICROSOFT = "com.microsoft"

---@param scale Value
---@param zero Value?
---@return Scaling? # if both are single constants that an integer layer can take
local function scaling_of(scale, zero)
  local function single(value)
    return value.constant and value.constant:uniform()
  end
  local factor, offset = single(scale), not zero and 0 or single(zero)
  local is_plain = factor and offset and factor >= 2.0 ^ -126 and factor <= 2.0 ^ 126
  return is_plain and { scale = factor, zero = offset } or nil
end

---@class QuantizedAxis
---@field axis integer? along which a vector of scales runs; default: 1
---@field block_size integer?
---@field dtype string? of the result

---A scale or a zero point, in a shape that broadcasts to x's.
---@param node RuleNode
---@param what string for the messages
---@param value Value
---@param x Value
---@param how QuantizedAxis
---@return Value
local function along(node, what, value, x, how)
  if shapes.count(value.shape) == 1 then
    return node:reshape(value, {})
  end
  local axis, block_size = node:axis(how.axis or 1, #x.shape), how.block_size or 0
  local extent, misfit = x.shape[axis + 1], ("%s, %s, does not fit"):format(what, shapes.text(value.shape))
  if block_size == 0 then
    node:check(shapes.equal(value.shape, { extent }), "%s axis %d of %s", misfit, axis, shapes.text(x.shape))
    return node:reshape(value, shapes.with(shapes.filled(#x.shape, 1), axis, extent))
  end
  node:check(block_size > 0, "block_size is %d", block_size)
  local fits = shapes.equal(value.shape, shapes.with(x.shape, axis, (extent - 1) // block_size + 1))
  node:check(fits, "%s %s in blocks of %d", misfit, shapes.text(x.shape), block_size)
  local blocks = onnx.tensor.arange("f64", extent, 0.5 / block_size, 1 / block_size):cast("i32")
  if value.constant then -- the graph would leave a large result for the device to spread
    return node:constant(value.constant:gather(blocks, axis))
  end
  return (node:add("gather", { value, node:constant(blocks) }, { axis = axis }))
end

---@param node RuleNode
---@param x Value
---@param scale Value
---@param zero Value?
---@param how QuantizedAxis
---@return Value scale
---@return Value? zero both in shapes that broadcast to x's
local function spread(node, x, scale, zero, how)
  node:check(IS_FLOAT[scale.dtype], "a scale has %s, and must have f32, f16 or bf16", scale.dtype)
  return along(node, "the scale", scale, x, how), zero and along(node, "the zero point", zero, x, how)
end

---@param node RuleNode
---@param x Value
---@param scale Value
---@param zero Value?
---@param how QuantizedAxis?
---@return Value
local function dequantized(node, x, scale, zero, how)
  how = how or {}
  local dtype = how.dtype or scale.dtype
  node:check(IS_BYTE[x.dtype] or x.dtype == "i32", "it dequantises integers of up to 32 bits, not %s", x.dtype)
  local has_one_type = not zero or zero.dtype == x.dtype and zero.nibbles == x.nibbles
  node:check(has_one_type, "a zero point must have the type of its tensor")
  scale, zero = spread(node, x, scale, zero, how)
  node:check(IS_FLOAT[dtype], "it dequantises to f32, f16 or bf16, not %s", dtype)
  local scaling = IS_BYTE[x.dtype] and not x.constant and scaling_of(scale, zero)
  if scaling then
    return (node:add("dequantize", { x }, { scaling = scaling, dtype = dtype }))
  end
  local y = node:compute(dtype, "f32(x - zero) * scale", { x = x, zero = zero or 0, scale = scale })
  local byte_dtype = x.nibbles or x.dtype
  if y.constant and IS_BYTE[byte_dtype] then
    y.quantized = {
      bits = x.nibbles and 4 or 8,
      levels = x.constant:cast(byte_dtype),
      scale = scale.constant:expand(x.shape),
      zero = (zero and zero.constant:cast(byte_dtype) or onnx.tensor.full(byte_dtype, {}, 0)):expand(x.shape),
    }
  end
  return y
end

---@param node RuleNode
---@param x Value
---@param scale Value
---@param zero Value?
---@param how QuantizedAxis?
---@return Value
local function quantized(node, x, scale, zero, how)
  how = how or {}
  local dtype = zero and zero.dtype or how.dtype or "u8"
  node:check(IS_FLOAT[x.dtype] or x.dtype == "i32", "it quantises f32, f16, bf16 or i32, not %s", x.dtype)
  node:check(IS_BYTE[dtype], "Kiln quantises only to int8 and uint8")
  node:check(dtype == (how.dtype or dtype), "its output has %s, and the zero point for it %s", how.dtype, dtype)
  scale, zero = spread(node, x, scale, zero, how)
  local scaling = x.dtype ~= "i32" and not x.constant and scaling_of(scale, zero)
  if scaling then
    return (node:add("quantize", { x }, { scaling = scaling, dtype = dtype }))
  end
  return node:compute(dtype, "round(f32(x) / scale) + zero", { x = x, scale = scale, zero = zero or 0 }) -- it saturates
end

---@param node RuleNode
---@return QuantizedAxis
local function axis_of(node)
  local given = node.attributes
  local dtype = given.output_dtype ~= 0 and node:dtype(given.output_dtype) or nil
  return { axis = given.axis, block_size = given.block_size, dtype = dtype }
end

for _, domain in ipairs({ "", MICROSOFT }) do
  onnx.operator {
    "QuantizeLinear",
    domain = domain,
    inputs = { 2, 3 },
    attributes = { axis = 1, block_size = 0, output_dtype = 0, saturate = 1, precision = { 0, 1 } },
    build = function(node, x, scale, zero)
      return quantized(node, x, scale, zero, axis_of(node))
    end,
  }

  onnx.operator {
    "DequantizeLinear",
    domain = domain,
    inputs = { 2, 3 },
    attributes = { axis = 1, block_size = 0, output_dtype = 0 },
    build = function(node, x, scale, zero)
      return dequantized(node, x, scale, zero, axis_of(node))
    end,
  }
end

onnx.operator {
  "DynamicQuantizeLinear",
  build = function(node, x)
    return node:add("dynamic_quantize", { x })
  end,
}

-- ---- The QLinear operators. Each tensor is followed by its scale and its zero point. ----

---@param node RuleNode
---@param bias Value? of i32
---@param x_scale Value
---@param w_scale Value
---@return Value?
local function dequantized_bias(node, bias, x_scale, w_scale)
  node:check(not bias or bias.dtype == "i32", "its bias must have int32")
  local arguments = { bias = bias, x_scale = x_scale, w_scale = w_scale }
  return bias and node:compute(x_scale.dtype, "f32(bias) * (x_scale * w_scale)", arguments)
end

onnx.operator {
  "QLinearConv",
  inputs = { 8, 9 },
  attributes_of = "Conv",
  build = function(node, x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
    x, w = dequantized(node, x, x_scale, x_zero), dequantized(node, w, w_scale, w_zero, { axis = 0 })
    return quantized(node, node.as("Conv", x, w, dequantized_bias(node, bias, x_scale, w_scale)), y_scale, y_zero)
  end,
}

onnx.operator {
  "QLinearMatMul",
  inputs = 8,
  build = function(node, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
    a, b = dequantized(node, a, a_scale, a_zero, { axis = -2 }), dequantized(node, b, b_scale, b_zero, { axis = -1 })
    return quantized(node, node.as("MatMul", a, b), y_scale, y_zero, { axis = -2 })
  end,
}

onnx.operator {
  "QGemm",
  domain = MICROSOFT,
  inputs = { 6, 9 },
  attributes = { alpha = 1.0, transA = { 0, 1 }, transB = { 0, 1 } },
  build = function(node, a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero)
    local given = node.attributes
    a, b = dequantized(node, a, a_scale, a_zero), dequantized(node, b, b_scale, b_zero, { axis = 1 - given.transB })
    given.beta = given.alpha -- c is in the units of the sums
    local y = node.as("Gemm", a, b, dequantized_bias(node, c, a_scale, b_scale))
    return y_scale and quantized(node, y, y_scale, y_zero) or y
  end,
}

for name, op in pairs({ QLinearAdd = "Add", QLinearMul = "Mul" }) do
  onnx.operator {
    name,
    domain = MICROSOFT,
    inputs = { 2, 8 },
    build = function(node, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
      node:check(b and b_scale and y_scale, "it needs two tensors and three scales")
      local y = node.as(op, dequantized(node, a, a_scale, a_zero), dequantized(node, b, b_scale, b_zero))
      return quantized(node, y, y_scale, y_zero, { dtype = a.dtype })
    end,
  }
end

local UNARY = {
  QLinearSigmoid = "Sigmoid",
  QLinearLeakyRelu = "LeakyRelu",
  QLinearSoftmax = "Softmax",
  QLinearAveragePool = "AveragePool",
  QLinearGlobalAveragePool = "GlobalAveragePool",
}

for name, op in pairs(UNARY) do
  onnx.operator {
    name,
    domain = MICROSOFT,
    inputs = { 2, 5 },
    attributes_of = op,
    attributes = { channels_last = { 0 }, opset = "integer" },
    build = function(node, x, x_scale, x_zero, y_scale, y_zero)
      node:check(y_scale, "the scale of its output is missing")
      node.opset = node.attributes.opset or 13 -- of the float operator
      return quantized(node, node.as(op, dequantized(node, x, x_scale, x_zero)), y_scale, y_zero, { dtype = x.dtype })
    end,
  }
end

onnx.operator {
  "QLinearConcat",
  domain = MICROSOFT,
  inputs = { 5, math.huge },
  attributes = { axis = "integer!" },
  build = function(node, y_scale, y_zero, ...)
    local inputs, parts = { ... }, {}
    node:check(#inputs % 3 == 0, "each tensor needs a scale and a zero point")
    for first = 1, #inputs, 3 do
      table.insert(parts, dequantized(node, table.unpack(inputs, first, first + 2)))
    end
    return quantized(node, node.as("Concat", table.unpack(parts)), y_scale, y_zero)
  end,
}

-- ---- Products that give their integer sums ----

---The layer takes signed weights, and unsigned ones are those plus 128.
---@param node RuleNode
---@param w Value
---@param zero Value?
---@param outputs integer
---@return Value w
---@return Value? zero for each output, unless all are known to be 0
local function signed_weights(node, w, zero, outputs)
  node:check(IS_BYTE[w.dtype], "its second input has %s, and must have int8 or uint8", w.dtype)
  zero = zero or node:constant(onnx.tensor.full(w.dtype, {}, 0))
  local count = shapes.count(zero.shape)
  local fits = zero.dtype == w.dtype and (count == 1 or shapes.equal(zero.shape, { outputs }))
  node:check(fits, "Kiln takes one zero point or %d, of the same type, for its second input", outputs)
  if w.dtype == "u8" then
    w, zero = node:compute("i8", "w - 128", { w = w }), node:compute("i8", "w - 128", { w = zero })
  end
  local is_symmetric = zero.constant and zero.constant:uniform() == 0
  return w, not is_symmetric and node:expand(node:reshape(zero, count), { outputs }) or nil
end

---@param node RuleNode
---@param op "qlinear"|"qconv"|"qmatmul"
---@param given { x: Value, x_zero: Value?, w: Value, w_zero: Value? }
---@param attrs table
---@return Value # of i32
local function integer_sums(node, op, given, attrs)
  local x, zero = given.x, given.x_zero
  node:check(IS_BYTE[x.dtype], "its first input has %s, and must have int8 or uint8", x.dtype)
  local is_single = not zero or shapes.count(zero.shape) == 1 and zero.dtype == x.dtype
  node:check(is_single, "Kiln takes one zero point, of the same type, for the whole of its first input")
  attrs.dtype, attrs.x = "i32", { scale = 1.0, zero = zero and zero.constant and zero.constant:at(0) or 0 }
  local on_device = zero and not zero.constant and zero or nil
  return (node:add(op, { x, given.w, [6] = given.w_zero, [8] = on_device }, attrs))
end

---@param node RuleNode
---@param a Value
---@param b Value
---@param a_zero Value?
---@param b_zero Value?
---@return Value
local function integer_product(node, a, b, a_zero, b_zero)
  node:check(#a.shape >= 2 and #b.shape >= 2, "Kiln multiplies integer matrices, and not vectors")
  local is_layer, w, w_zero = #b.shape == 2, signed_weights(node, b, b_zero, b.shape[#b.shape])
  local given = { x = a, x_zero = a_zero, w = is_layer and node:transpose(w, { 1, 0 }) or w, w_zero = w_zero }
  return integer_sums(node, is_layer and "qlinear" or "qmatmul", given, {})
end

onnx.operator { "MatMulInteger", inputs = { 2, 4 }, build = integer_product }

onnx.operator {
  "ConvInteger",
  inputs = { 2, 4 },
  attributes_of = "Conv",
  build = function(node, x, w, x_zero, zero)
    local conv = node.as("Conv", node:cast(x, "f32"), node:cast(w, "f32")).producer -- only its window is used
    node:check(conv and conv.op == "conv", "its output is empty, or the rule for Conv is not Kiln's own")
    local weights, w_zero = signed_weights(node, w, zero, w.shape[1])
    return integer_sums(node, "qconv", { x = x, x_zero = x_zero, w = weights, w_zero = w_zero }, conv.attrs)
  end,
}

---ONNX Runtime's optimiser makes these two operators of a MatMulInteger and its neighbours.
---@param node RuleNode
---@param a Value
---@param b Value
---@param a_scale Value
---@param b_scale Value
---@param a_zero Value?
---@param b_zero Value?
---@param bias Value?
---@return Value
local function scaled_product(node, a, b, a_scale, b_scale, a_zero, b_zero, bias)
  local sums = node:cast(integer_product(node, a, b, a_zero, b_zero), "f32")
  node:check(a_scale.dtype == "f32" and b_scale.dtype == "f32", "its scales must have f32")
  local y = node.as("Mul", sums, node.as("Mul", a_scale, b_scale))
  return bias and node.as("Add", y, bias) or y
end

onnx.operator { "MatMulIntegerToFloat", domain = MICROSOFT, inputs = { 4, 7 }, build = scaled_product }

onnx.operator {
  "DynamicQuantizeMatMul",
  domain = MICROSOFT,
  inputs = { 3, 5 },
  build = function(node, a, b, b_scale, b_zero, bias)
    local bytes, scale, zero = node:add("dynamic_quantize", { a })
    return scaled_product(node, bytes, b, scale, b_scale, zero, b_zero, bias)
  end,
}

-- ---- Weights of a few bits ----

onnx.operator {
  "MatMulNBits",
  domain = MICROSOFT,
  inputs = { 3, 6 },
  attributes = { K = "integer!", N = "integer!", bits = { 4, 8, 2 }, block_size = "integer!", accuracy_level = 0 },
  build = function(node, a, b, scales, zeros, g_idx, bias)
    local given = node.attributes
    local depth, outputs, bits, block_size = given.K, given.N, given.bits, given.block_size
    node:check(not g_idx, "Kiln does not take g_idx; quantise the model without reordering")
    local is_power = block_size >= 16 and block_size <= 1 << 30 and block_size & block_size - 1 == 0
    node:check(is_power, "block_size is %d, and must be a power of two from 16", block_size)
    node:check(depth >= 1 and outputs >= 1 and depth < 1 << 31 and outputs < 1 << 31, "K and N must be at least 1")
    local groups = (depth + block_size - 1) // block_size
    local function matrix(value, what, columns)
      node:tensor(value, what)
      local fits = shapes.count(value.shape) / outputs == columns
      node:check(fits, "%s is %s, and must have %d rows of %d", what, shapes.text(value.shape), outputs, columns)
      return node:reshape(value, outputs, columns)
    end
    node:check(b.dtype == "u8", "B must have uint8")
    node:check(not zeros or zeros.dtype == "u8" or IS_FLOAT[zeros.dtype], "zero_points must have uint8 or floats")
    local zero_columns = zeros and zeros.dtype == "u8" and (groups * bits + 7) // 8 or groups
    return node:add("packed_linear", {
      a,
      matrix(b, "B", groups * (block_size * bits // 8)),
      bias,
      [5] = matrix(scales, "scales", groups),
      [6] = zeros and matrix(zeros, "zero_points", zero_columns),
    }, { bits = bits, group_size = block_size, depth = depth })
  end,
}

-- Quantisation. An operator on quantised tensors becomes the float one between dequantisations and a quantisation,
-- which is how ONNX defines it. The generator's passes then find the integer layers in either kind of file.
local shapes = onnx.shapes

local LOWEST = { u8 = 0, i8 = -128 }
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

---A scale or a zero point, in a shape that broadcasts to x's.
---@param node RuleNode
---@param value Value
---@param x Value
---@param axis integer
---@param block_size integer?
---@return Value
local function along(node, value, x, axis, block_size)
  if shapes.count(value.shape) == 1 then
    return node:reshape(value, {})
  end
  axis = node:axis(axis, #x.shape)
  local extent = x.shape[axis + 1]
  if (block_size or 0) == 0 then
    local fits = shapes.equal(value.shape, { extent })
    node:check(fits, "%s does not fit axis %d of %s", shapes.text(value.shape), axis, shapes.text(x.shape))
    return node:reshape(value, shapes.with(shapes.filled(#x.shape, 1), axis, extent))
  end
  local blocks = (extent + block_size - 1) // block_size
  local fits = block_size > 0 and shapes.equal(value.shape, shapes.with(x.shape, axis, blocks))
  node:check(fits, "%s does not fit %s in blocks of %d", shapes.text(value.shape), shapes.text(x.shape), block_size)
  local before, after = shapes.part(value.shape, 0, axis + 1), shapes.part(value.shape, axis + 1)
  local repeats = math.min(block_size, extent)
  local repeated = node:expand(node:reshape(value, before, 1, after), shapes.joined(before, repeats, after))
  return node:narrow(node:reshape(repeated, shapes.with(x.shape, axis, blocks * repeats)), axis, 0, extent)
end

---@class QuantizedAxis
---@field axis integer? along which a vector of scales runs; default: 1
---@field block_size integer?
---@field dtype string? of the result

---@param node RuleNode
---@param x Value
---@param scale Value
---@param zero Value?
---@param how QuantizedAxis?
---@return Value
local function dequantized(node, x, scale, zero, how)
  how = how or {}
  local dtype = how.dtype or scale.dtype
  node:check(LOWEST[x.dtype] or x.dtype == "i32", "it dequantises 8-bit or 32-bit integers, not %s", x.dtype)
  node:check(not zero or zero.dtype == x.dtype, "the zero point must have the type of the tensor, %s", x.dtype)
  local scaling = LOWEST[x.dtype] and not x.constant and scaling_of(scale, zero)
  if scaling then
    return (node:add("dequantize", { x }, { scaling = scaling, dtype = dtype }))
  end
  scale = along(node, scale, x, how.axis or 1, how.block_size)
  zero = zero and along(node, zero, x, how.axis or 1, how.block_size)
  local y = node:compute(dtype, "f32(x - zero) * scale", { x = x, zero = zero or 0, scale = scale })
  if y.constant and LOWEST[x.dtype] then
    local zeros = zero and zero.constant or onnx.tensor.full(x.dtype, {}, 0)
    y.quantized = { levels = x.constant, scale = scale.constant:expand(x.shape), zero = zeros:expand(x.shape) }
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
  node:check(LOWEST[dtype], "Kiln quantises only to int8 and uint8")
  local scaling = x.dtype ~= "i32" and not x.constant and scaling_of(scale, zero)
  if scaling then
    return (node:add("quantize", { x }, { scaling = scaling, dtype = dtype }))
  end
  return node:compute(dtype, "clamp(round(f32(x) / scale) + zero, lowest, lowest + 255)", {
    x = x,
    scale = along(node, scale, x, how.axis or 1, how.block_size),
    zero = zero and along(node, zero, x, how.axis or 1, how.block_size) or 0,
    lowest = LOWEST[dtype],
  })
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

for _, op in ipairs({ "Add", "Mul" }) do
  onnx.operator {
    "QLinear" .. op,
    domain = MICROSOFT,
    inputs = { 2, 8 },
    build = function(node, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
      node:check(b and b_scale and y_scale, "it needs two tensors and three scales")
      local y = node.as(op, dequantized(node, a, a_scale, a_zero), dequantized(node, b, b_scale, b_zero))
      return quantized(node, y, y_scale, y_zero, { dtype = a.dtype })
    end,
  }
end

for _, op in ipairs({ "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool" }) do
  onnx.operator {
    "QLinear" .. op,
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
  node:check(LOWEST[w.dtype] and (not zero or zero.dtype == w.dtype), "its weights and their zero point must be bytes")
  local shift = 128 + LOWEST[w.dtype]
  zero = node:compute("i8", "zero - shift", { zero = zero or node:constant(onnx.tensor.full("i8", {}, 0)), shift = shift })
  node:check(#zero.shape <= 1 or shapes.count(zero.shape) == 1, "Kiln takes a zero point for each output, at most")
  w = shift == 0 and w or node:compute("i8", "w - shift", { w = w, shift = shift })
  local is_symmetric = zero.constant and zero.constant:uniform() == 0
  return w, not is_symmetric and node:expand(node:reshape(zero, shapes.count(zero.shape)), { outputs }) or nil
end

---@param node RuleNode
---@param op "qlinear"|"qconv"|"qmatmul"
---@param inputs Value[] x, w and w_zero, as that primitive numbers them
---@param x_zero Value?
---@param attrs table
---@return Value # of i32
local function integer_sums(node, op, inputs, x_zero, attrs)
  local is_single = not x_zero or shapes.count(x_zero.shape) == 1 and x_zero.dtype == inputs[1].dtype
  node:check(is_single, "Kiln takes one zero point, of the same type, for the whole of its first input")
  attrs.dtype, attrs.x = "i32", { scale = 1.0, zero = x_zero and x_zero.constant and x_zero.constant:at(0) or 0 }
  inputs[8] = x_zero and not x_zero.constant and x_zero or nil
  return (node:add(op, inputs, attrs))
end

onnx.operator {
  "MatMulInteger",
  inputs = { 2, 4 },
  build = function(node, a, b, a_zero, b_zero)
    node:check(#a.shape >= 2 and #b.shape >= 2, "Kiln multiplies integer matrices, and not vectors")
    local w, w_zero = signed_weights(node, b, b_zero, b.shape[#b.shape])
    if #b.shape == 2 then
      return integer_sums(node, "qlinear", { a, node:transpose(w, { 1, 0 }), [6] = w_zero }, a_zero, {})
    end
    return integer_sums(node, "qmatmul", { a, w, [6] = w_zero }, a_zero, {})
  end,
}

onnx.operator {
  "ConvInteger",
  inputs = { 2, 4 },
  attributes_of = "Conv",
  build = function(node, x, w, x_zero, zero)
    local weights, w_zero = signed_weights(node, w, zero, w.shape[1] or 0)
    local window = node.as("Conv", node:cast(x, "f32"), node:cast(w, "f32")).producer.attrs -- that node is never read
    return integer_sums(node, "qconv", { x, weights, [6] = w_zero }, x_zero, window)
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
    node:check(block_size >= 16 and block_size & block_size - 1 == 0, "block_size must be a power of two from 16")
    node:check(depth >= 1 and outputs >= 1 and depth < 1 << 31 and outputs < 1 << 31, "K and N must be at least 1")
    local groups = (depth + block_size - 1) // block_size
    local function matrix(value, what, columns)
      node:tensor(value, what)
      local fits = shapes.count(value.shape) / outputs == columns
      node:check(fits, "%s is %s, and must have %d rows of %d", what, shapes.text(value.shape), outputs, columns)
      return node:reshape(value, outputs, columns)
    end
    node:check(b.dtype == "u8", "B must have uint8")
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

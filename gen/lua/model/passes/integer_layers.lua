-- Turns each product whose factors are both dequantised into an integer layer, which so far writes floats.
-- Where it cannot, it leaves the reason with the ONNX node, for the report.
local Rewriter = require("model.passes.rewriter")
local lists = require("lists")
local packed_weights = require("model.packed_weights")
local shapes = require("model.shapes")
local terms = require("model.passes.terms")

local apply = host.tensor.apply

local GROUP_MULTIPLE, LARGEST_F16 = 32, 65504
local IS_QUANTIZED = { quantize = true, dequantize = true, qlinear = true, qconv = true, qmatmul = true }
IS_QUANTIZED.packed_linear = true

---@param node GraphNode
---@param why string
---@return nil
local function leave_in_floats(node, why)
  node.origins[1].why_float = why
  return nil
end

---@param value Value
---@return GraphNode?
local function dequantization_of(value)
  return value.producer and value.producer.op == "dequantize" and value.producer or nil
end

---@param tensor Tensor
---@return Tensor? # an element for each index of axis 0, if the tensor varies along no other
local function per_output(tensor)
  local shape, ones = tensor.shape, shapes.filled(tensor.rank, 1)
  local firsts = tensor:slice(shapes.filled(#shape, 0), ones, shapes.with(ones, 0, shape[1]))
  return firsts:expand(shape):equals(tensor) and firsts:reshape({ shape[1] }) or nil
end

---@param tensor Tensor of bytes
---@return Tensor # unsigned ones less 128
local function signed(tensor)
  return tensor.dtype == "u8" and apply("sub", "i8", tensor, 128) or tensor
end

---@param graph Graph
---@param zeros Tensor of i8
---@return Value|false
local function unless_all_zero(graph, zeros)
  return zeros:uniform() ~= 0 and graph:constant(zeros)
end

---@param edit Rewriter
---@param y Value
---@param node GraphNode a convolution or a linear layer
---@return Value?
local function with_constant_weights(edit, y, node)
  local x, w = dequantization_of(node.inputs[1]), node.inputs[2].quantized
  if not x then
    return leave_in_floats(node, "its input is not quantised with one constant scale")
  elseif not w then
    return leave_in_floats(node, "its weights are not quantised constants")
  end
  local scales, zeros = per_output(w.scale), per_output(w.zero)
  if not (scales and zeros) then
    return leave_in_floats(node, "its weights have more than one scale or zero point for each output")
  end
  local graph, attrs = edit.graph, { x = x.attrs.scaling, dtype = y.dtype }
  for name, value in pairs(node.attrs) do
    attrs[name] = value
  end
  local inputs = { x.inputs[1], graph:constant(signed(w.levels)), node.inputs[3] or false, false }
  inputs[5], inputs[6] = graph:constant(scales:cast("f32")), unless_all_zero(graph, signed(zeros))
  return edit:add("q" .. node.op, inputs, attrs)
end

---@type RewriteRule
local function of_two_tensors(edit, y, node)
  local a, b = dequantization_of(node.inputs[1]), dequantization_of(node.inputs[2])
  if not (a and b) then
    return leave_in_floats(node, "its factors are not both quantised at run time with one constant scale each")
  end
  local w, scaling, columns = b.inputs[1], b.attrs.scaling, { y.shape[#y.shape] }
  local shift = w.dtype == "u8" and 128 or 0
  return edit:add("qmatmul", {
    a.inputs[1],
    shift == 0 and w or edit:compute("i8", "w - 128", { w = w }),
    false,
    false,
    edit.graph:constant(host.tensor.full("f32", columns, scaling.scale * node.attrs.alpha)),
    unless_all_zero(edit.graph, host.tensor.full("i8", columns, scaling.zero - shift)),
  }, { x = a.attrs.scaling, dtype = y.dtype, trans_b = node.attrs.trans_b })
end

---@param factor Term
---@param layer GraphNode
---@return Tensor? constant its part that is known, for each output
---@return Value? single its part that is one number on the device
local function split_factor(factor, layer)
  local y, product = layer.outputs[1], factor.producer and factor.producer.op == "elementwise" and terms.of(factor.producer)
  local axis = layer.op == "qconv" and 1 or #y.shape - 1
  local each_output = shapes.with(shapes.filled(#y.shape, 1), axis, y.shape[axis + 1])
  local constant, single = host.tensor.full("f32", each_output, 1), nil
  for _, part in ipairs(product and product.call == "mul" and product.arguments or { factor }) do
    if part.number or part.constant and shapes.broadcasts_to(part.shape, each_output) then
      constant = apply("mul", "f32", constant, part.number or part.constant)
    elseif part.dtype == "f32" and shapes.count(part.shape) == 1 and not single then
      single = part
    else
      return nil
    end
  end
  return constant:reshape({ constant.count }), single
end

---MatMulInteger and ConvInteger are followed by a cast, and a multiplication by the two scales.
---@type RewriteRule
local function scaled_sums(edit, y, node)
  local product = terms.of(node)
  for index, sums in ipairs(product.call == "mul" and product.arguments or {}) do
    local cast = sums.shape and edit:private_producer(sums)
    local is_cast = cast and cast.op == "elementwise" and terms.IS_FLOAT[cast.attrs.result.call]
      and cast.attrs.result.arguments[1].input == 1
    local layer = is_cast and edit:private_producer(assert(cast).inputs[1])
    if layer and IS_QUANTIZED[layer.op] and layer.attrs.dtype == "i32" and shapes.equal(sums.shape, y.shape) then
      local constant, single = split_factor(product.arguments[3 - index], layer)
      return constant and edit:copy(layer, { [5] = edit.graph:constant(constant), [7] = single }, { dtype = y.dtype })
    end
  end
end

---@param node GraphNode a packed_linear
---@param options PassOptions
---@return string? # why kiln_packed_linear cannot run it
local function why_not_packed(node, options)
  local attrs, zeros = node.attrs, node.inputs[6]
  local least, most, all_finite = node.inputs[5].constant:range()
  if options.precision == "f32" or (options.keep_f32 or {})[node.origins[1].name] then
    return "it is computed in f32, and packed weights need f16 or bf16"
  elseif attrs.bits < 4 or attrs.group_size % GROUP_MULTIPLE ~= 0 then
    return ("its weights have %d bits in blocks of %d, and Kiln packs 4 or 8 in 32 or more"):format(attrs.bits, attrs.group_size)
  elseif zeros and zeros.dtype ~= "u8" then
    return "its zero points are floats"
  elseif not all_finite or math.max(-least, most) * (1 << attrs.bits) > LARGEST_F16 then
    return "its weights may pass the range of f16"
  end
end

---@param graph Graph
---@param options PassOptions
return function(graph, options)
  if #lists.filter(graph.nodes, function(node)
    return IS_QUANTIZED[node.op] or node.inputs[2] and node.inputs[2].quantized
  end) == 0 then
    return
  end

  ---@type RewriteRule
  local function unpacked(edit, _, node)
    local why = why_not_packed(node, options)
    if why then
      leave_in_floats(node, why)
      return edit:add("linear", { node.inputs[1], graph:constant(packed_weights.floats(node)), node.inputs[3] })
    end
  end

  ---@type RewriteRule
  local function layer(edit, y, node)
    return not node.origins[1].why_float and with_constant_weights(edit, y, node) or nil
  end

  ---@type RewriteRule
  local function transposed(_, _, node)
    return leave_in_floats(node, "Kiln has no transposed convolution of integers")
  end

  Rewriter.run(graph, {
    conv = { layer },
    linear = { layer },
    matmul = { of_two_tensors },
    conv_transpose = { transposed },
    packed_linear = { unpacked },
    elementwise = { scaled_sums },
  })
end

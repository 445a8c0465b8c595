-- Turns each product whose factors are both dequantised into an integer layer, which so far writes floats.
-- A linear layer of which only the weights are dequantised keeps them packed.
local Rewriter = require("model.passes.rewriter")
local packed_weights = require("model.packed_weights")
local quantization = require("model.quantization")
local shapes = require("model.shapes")
local terms = require("model.passes.terms")

local apply = host.tensor.apply
local dequantization_of, leave_in_floats = quantization.dequantization_of, quantization.leave_in_floats
local W_SCALE, W_ZERO, DEVICE_X_SCALE = quantization.W_SCALE, quantization.W_ZERO, quantization.DEVICE_X_SCALE

local SIGN_OFFSET = 128 -- an unsigned byte less this is a signed one

---@param tensor Tensor
---@return Tensor? # an element for each index of axis 0, if the tensor varies along no other
local function per_output(tensor)
  local shape, ones = tensor.shape, shapes.filled(tensor.rank, 1)
  local firsts = tensor:slice(shapes.filled(#shape, 0), ones, shapes.with(ones, 0, shape[1]))
  return firsts:expand(shape):equals(tensor) and firsts:reshape({ shape[1] }) or nil
end

---@param tensor Tensor of bytes
---@return Tensor # of i8
local function signed(tensor)
  return tensor.dtype == "u8" and apply("sub", "i8", tensor, SIGN_OFFSET) or tensor
end

---@param graph Graph
---@param zeros Tensor
---@return Value|false
local function unless_all_zero(graph, zeros)
  return zeros:uniform() ~= 0 and graph:constant(zeros)
end

---@type RewriteRule
local function with_packed_weights(edit, _, node)
  local w = node.inputs[2].quantized
  local packed = w and not dequantization_of(node.inputs[1]) and packed_weights.of_quantized(w)
  if not packed then
    return nil
  end
  local graph = edit.graph
  local inputs = { node.inputs[1], graph:constant(packed.levels), node.inputs[3] or false, false }
  inputs[W_SCALE], inputs[W_ZERO] = graph:constant(packed.scales), packed.zeros and graph:constant(packed.zeros)
  return edit:add("packed_linear", inputs, packed.attrs)
end

---For a convolution or a linear layer.
---@type RewriteRule
local function with_constant_weights(edit, y, node)
  local x, w = dequantization_of(node.inputs[1]), node.inputs[2].quantized
  if not x then
    return w and leave_in_floats(node, "its input is not quantised with one constant scale")
  elseif not w then
    return leave_in_floats(node, "its weights are not quantised constants")
  end
  local scales, zeros = per_output(w.scale), per_output(w.zero)
  if not (scales and zeros) then
    return leave_in_floats(node, "its weights have more than one scale or zero point for an output")
  end
  local graph, attrs = edit.graph, { x = x.attrs.scaling, dtype = y.dtype }
  for name, value in pairs(node.attrs) do
    attrs[name] = value
  end
  local inputs = { x.inputs[1], graph:constant(signed(w.levels)), node.inputs[3] or false, false }
  inputs[W_SCALE], inputs[W_ZERO] = graph:constant(scales:cast("f32")), unless_all_zero(graph, signed(zeros))
  return edit:add("q" .. node.op, inputs, attrs)
end

---@type RewriteRule
local function of_two_tensors(edit, y, node)
  local a, b = dequantization_of(node.inputs[1]), dequantization_of(node.inputs[2])
  if not (a and b) then
    local has_one = a or b or node.inputs[1].quantized or node.inputs[2].quantized
    return has_one and leave_in_floats(node, "its factors are not both quantised at run time, with one scale each")
  end
  local w, scaling, columns = b.inputs[1], b.attrs.scaling, { y.shape[#y.shape] }
  local offset = w.dtype == "u8" and SIGN_OFFSET or 0
  w = offset == 0 and w or edit:compute("i8", "w - offset", { w = w, offset = offset })
  local inputs = { a.inputs[1], w, false, false }
  inputs[W_SCALE] = edit.graph:constant(host.tensor.full("f32", columns, scaling.scale * node.attrs.alpha))
  inputs[W_ZERO] = unless_all_zero(edit.graph, host.tensor.full("i8", columns, scaling.zero - offset))
  return edit:add("qmatmul", inputs, { x = a.attrs.scaling, dtype = y.dtype, trans_b = node.attrs.trans_b })
end

---@type RewriteRule
local function transposed_convolution(_, _, node)
  local is_quantized = dequantization_of(node.inputs[1]) or node.inputs[2].quantized
  return is_quantized and leave_in_floats(node, "Kiln has no transposed convolution of integers")
end

---@param factors Term[] by which the sums of an integer layer are multiplied
---@param layer GraphNode
---@return Tensor? constant their part that is known, for each output; nil if the layer cannot take them
---@return Value? single their part that is one number on the device
local function split_factors(factors, layer)
  local shape = layer.outputs[1].shape
  local axis = layer.op == "qconv" and 1 or #shape - 1
  local each_output = shapes.with(shapes.filled(#shape, 1), axis, shape[axis + 1])
  local constant, single = host.tensor.full("f32", each_output, 1), nil
  for _, factor in ipairs(factors) do
    if factor.number or factor.constant and shapes.broadcasts_to(factor.shape, each_output) then
      constant = apply("mul", "f32", constant, factor.number or factor.constant)
    elseif factor.dtype == "f32" and shapes.count(factor.shape) == 1 and not single then
      single = factor
    else
      return nil
    end
  end
  return constant:reshape({ constant.count }), single
end

---@param node GraphNode?
---@param call string
---@return Term[] # its arguments if it computes that function, and else none
local function arguments_of(node, call)
  return node and node.op == "elementwise" and node.attrs.result.call == call and terms.of(node).arguments or {}
end

---@param edit Rewriter
---@param term Term
---@return GraphNode? # the integer layer whose sums it is, cast to f32
local function layer_behind_cast(edit, term)
  local sums = arguments_of(edit:private_producer(term), "f32")[1]
  local layer = sums and sums.dtype == "i32" and edit:private_producer(sums)
  return layer and quantization.IS_INTEGER_LAYER[layer.op] and layer or nil
end

---MatMulInteger and ConvInteger are followed by a cast, and a multiplication by the product of the two scales.
---@type RewriteRule
local function scaled_sums(edit, y, node)
  local pair = arguments_of(node, "mul")
  for index, sums in ipairs(pair) do
    local layer, factor = layer_behind_cast(edit, sums), pair[3 - index]
    if layer and shapes.equal(sums.shape, y.shape) then
      local scales = arguments_of(factor.producer, "mul")
      local constant, single = split_factors(scales, layer)
      if #scales == 0 or not constant then
        constant, single = split_factors({ factor }, layer)
      end
      local inputs = constant and { [W_SCALE] = edit.graph:constant(constant), [DEVICE_X_SCALE] = single }
      return inputs and edit:copy(layer, inputs, { dtype = y.dtype })
    end
  end
end

---@param graph Graph
return function(graph)
  Rewriter.run(graph, {
    conv = { with_constant_weights },
    linear = { with_packed_weights, with_constant_weights },
    matmul = { of_two_tensors },
    conv_transpose = { transposed_convolution },
    elementwise = { scaled_sums },
  })
end

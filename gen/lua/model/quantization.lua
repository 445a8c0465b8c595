-- What the passes and the lowering both know of the quantised primitives.
local quantization = {}

-- The inputs of an integer layer or a packed one that follow x, w, the bias and the residual.
quantization.W_SCALE = 5
quantization.W_ZERO = 6
quantization.DEVICE_X_SCALE = 7
quantization.DEVICE_X_ZERO = 8

quantization.IS_INTEGER_LAYER = { qconv = true, qlinear = true, qmatmul = true }

---@param value Value?
---@return GraphNode? # its producer, if that dequantises bytes with one constant scale and zero point
function quantization.dequantization_of(value)
  local producer = value and value.producer
  return producer and producer.op == "dequantize" and producer or nil
end

---@param a Scaling
---@param b Scaling
---@return boolean
function quantization.are_equal(a, b)
  return a.scale == b.scale and a.zero == b.zero
end

---Leaves with a product's ONNX nodes the reason why it is computed in floats, for the report.
---@param node GraphNode
---@param why string
function quantization.leave_in_floats(node, why)
  for _, origin in ipairs(node.origins) do
    origin.why_float = why
  end
end

return quantization

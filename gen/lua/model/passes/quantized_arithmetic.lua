-- Turns the quantisations and dequantisations that no layer took into elementwise arithmetic.

---A number that a kernel is passed, so that layers with different scales share it.
---@param number number
---@return Term
local function scalar(number)
  return { number = number + 0.0, is_scalar = true }
end

---@param edit Rewriter
---@param node GraphNode a quantisation or a dequantisation
---@param symmetric string the expression if its zero point is 0
---@param asymmetric string
---@return Value
local function arithmetic(edit, node, symmetric, asymmetric)
  local scaling = node.attrs.scaling
  local names = { x = node.inputs[1], scale = scalar(scaling.scale), zero = scalar(scaling.zero) }
  return edit:compute(node.attrs.dtype, scaling.zero == 0 and symmetric or asymmetric, names)
end

---The conversion to bytes saturates.
---@type RewriteRule
local function quantize_by_arithmetic(edit, _, node)
  return arithmetic(edit, node, "round(f32(x) / scale)", "round(f32(x) / scale) + zero")
end

---@type RewriteRule
local function dequantize_by_arithmetic(edit, _, node)
  return arithmetic(edit, node, "f32(x) * scale", "(f32(x) - zero) * scale")
end

return { quantize = { quantize_by_arithmetic }, dequantize = { dequantize_by_arithmetic } }

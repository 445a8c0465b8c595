-- The constants of a packed_linear node, which holds them as ONNX's MatMulNBits does: each row's levels lie in bytes,
-- lowest bits first, and so do its zero points unless they are floats.
local quantization = require("model.quantization")
local shapes = require("model.shapes")

local apply = host.tensor.apply

local packed_weights = {}

packed_weights.GROUP_MULTIPLE = 32 -- of the weights in a group of kiln_packed_weights, and in a row of its words

local GROUP_SIZES = { 256, 128, 64, 32 } -- that are looked for in dequantised weights, after whole rows

---@param count integer
---@param multiple integer
---@return integer
local function rounded_up(count, multiple)
  return count + -count % multiple
end

---@param matrix Tensor
---@param count integer
---@param step integer?
---@return Tensor
local function first_columns(matrix, count, step)
  return matrix:slice({ 0, 0 }, { 1, step or 1 }, { matrix.shape[1], count })
end

---@param bytes Tensor [rows][columns] of u8
---@param bits integer
---@param count integer of levels in a row
---@return Tensor # [rows][count] of u8
local function levels_of(bytes, bits, count)
  local rows, columns, places = bytes.shape[1], bytes.shape[2], {}
  for index = 1, 8 // bits do
    places[index] = 1 << (index - 1) * bits
  end
  local shifted = apply("div", "u8", bytes:reshape({ rows, columns, 1 }), host.tensor.new("i32", { #places }, places))
  return first_columns(apply("mod", "u8", shifted, 1 << bits):reshape({ rows, columns * #places }), count)
end

---The inverse of levels_of.
---@param levels Tensor [rows][columns] of u8
---@param bits integer 4 or 8
---@param count integer of levels in a row of the result, which zeros fill up to whole bytes
---@return Tensor
local function bytes_of(levels, bits, count)
  count = rounded_up(count, 8 // bits)
  local padded = levels:pad({ 0, 0 }, { 0, count - levels.shape[2] })
  if bits == 8 then
    return padded
  end
  local high = padded:slice({ 0, 1 }, { 1, 2 }, { levels.shape[1], count // 2 })
  return apply("add", "u8", first_columns(padded, count // 2, 2), apply("mul", "u8", high, 16))
end

---@param node GraphNode
---@return Tensor # [outputs][groups]
function packed_weights.scales(node)
  return node.inputs[quantization.W_SCALE].constant
end

---@param node GraphNode
---@return Tensor? # as the scales; nil if each is the middle of the range
function packed_weights.zeros(node)
  local zeros = (node.inputs[quantization.W_ZERO] or {}).constant
  if zeros and zeros.dtype == "u8" then
    return levels_of(zeros, node.attrs.bits, packed_weights.scales(node).shape[2])
  end
  return zeros
end

---@param node GraphNode
---@return Tensor # [outputs][depth] of f32
function packed_weights.floats(node)
  local attrs, scales, zeros = node.attrs, packed_weights.scales(node), packed_weights.zeros(node)
  local outputs, groups = scales.shape[1], scales.shape[2]
  local levels = levels_of(node.inputs[2].constant, attrs.bits, groups * attrs.group_size)
  local each_group = { outputs, groups, 1 }
  local zero = zeros and zeros:reshape(each_group) or 1 << attrs.bits - 1
  local centred = apply("sub", "f32", levels:reshape(shapes.with(each_group, 2, attrs.group_size)), zero)
  local weights = apply("mul", "f32", centred, scales:reshape(each_group))
  return first_columns(weights:reshape({ outputs, groups * attrs.group_size }), attrs.depth)
end

---@param matrix Tensor
---@param group_size integer
---@return Tensor? # the first element of each group of a row, if all of the group's equal it
local function per_group(matrix, group_size)
  local rows, columns = matrix.shape[1], matrix.shape[2]
  local groups = rounded_up(columns, group_size) // group_size
  local firsts = first_columns(matrix, groups, group_size)
  local spread = firsts:reshape({ rows, groups, 1 }):expand({ rows, groups, group_size })
  return first_columns(spread:reshape({ rows, groups * group_size }), columns):equals(matrix) and firsts or nil
end

---@param w QuantizedConstant a matrix
---@return { levels: Tensor, scales: Tensor, zeros: Tensor?, attrs: table }? # for a node, if it has groups that suit
function packed_weights.of_quantized(w)
  local depth, bits = w.levels.shape[2], w.bits
  local middle = 1 << bits - 1
  local offset = w.levels.dtype == "i8" and middle or 0
  for _, group_size in ipairs(shapes.joined(rounded_up(depth, packed_weights.GROUP_MULTIPLE), GROUP_SIZES)) do
    local scales = per_group(w.scale, group_size)
    local zeros = scales and per_group(w.zero, group_size)
    if scales and zeros then
      zeros = apply("add", "u8", zeros, offset)
      return {
        levels = bytes_of(apply("add", "u8", w.levels, offset), bits, rounded_up(depth, group_size)),
        scales = scales:reshape(scales.shape),
        zeros = zeros:uniform() ~= middle and bytes_of(zeros, bits, zeros.shape[2]) or nil,
        attrs = { bits = bits, group_size = group_size, depth = depth },
      }
    end
  end
end

---The tensors of a kiln_packed_weights.
---@class PackedTensors
---@field bits integer
---@field group_size integer
---@field words Tensor
---@field scales Tensor
---@field zeros Tensor?

---@param node GraphNode
---@return PackedTensors
function packed_weights.of_node(node)
  local attrs = node.attrs
  local row_bytes = rounded_up(attrs.depth, packed_weights.GROUP_MULTIPLE) * attrs.bits // 8
  return {
    bits = attrs.bits,
    group_size = attrs.group_size,
    words = host.offline.words_of_levels(first_columns(node.inputs[2].constant, row_bytes), attrs.bits),
    scales = packed_weights.scales(node),
    zeros = packed_weights.zeros(node),
  }
end

---@param w Tensor a matrix of floats
---@param packing WeightPacking
---@param dtype string of the scales
---@return PackedTensors
function packed_weights.of_floats(w, packing, dtype)
  local source = w.dtype == "f64" and w:cast("f32") or w
  local words, scales, zeros =
    host.offline.pack_weights(source, packing.bits, packing.group_size, packing.zero_points, dtype)
  return { bits = packing.bits, group_size = packing.group_size, words = words, scales = scales, zeros = zeros }
end

return packed_weights

-- The constants of a packed_linear node, which holds them as ONNX's MatMulNBits does: each row's levels lie in bytes,
-- lowest bits first, and so do its zero points unless they are floats.
local shapes = require("model.shapes")

local apply = host.tensor.apply

local packed_weights = {}

local ROW_MULTIPLE = 32 -- of the weights in a row of kiln_packed_weights

---@param matrix Tensor
---@param count integer
---@return Tensor
local function first_columns(matrix, count)
  return matrix:slice({ 0, 0 }, { 1, 1 }, { matrix.shape[1], count })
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

---@param node GraphNode
---@return Tensor? # [outputs][groups]; nil if each is the middle of the range
local function zeros_of(node)
  local zeros = node.inputs[6] and node.inputs[6].constant
  return zeros and zeros.dtype == "u8" and levels_of(zeros, node.attrs.bits, node.inputs[5].shape[2]) or zeros or nil
end

---@param node GraphNode
---@return Tensor # [outputs][depth] of f32
function packed_weights.floats(node)
  local attrs, scales = node.attrs, node.inputs[5].constant --[[@as Tensor]]
  local outputs, groups = scales.shape[1], scales.shape[2]
  local levels = levels_of(node.inputs[2].constant, attrs.bits, groups * attrs.group_size)
  local zeros, each_group = zeros_of(node), { outputs, groups, 1 }
  local zero = zeros and zeros:reshape(each_group) or 1 << attrs.bits - 1
  local centred = apply("sub", "f32", levels:reshape(shapes.with(each_group, 2, attrs.group_size)), zero)
  local weights = apply("mul", "f32", centred, scales:reshape(each_group))
  return first_columns(weights:reshape({ outputs, groups * attrs.group_size }), attrs.depth)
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
  local row_bytes = (attrs.depth + -attrs.depth % ROW_MULTIPLE) * attrs.bits // 8
  return {
    bits = attrs.bits,
    group_size = attrs.group_size,
    words = host.offline.words_of_levels(first_columns(node.inputs[2].constant, row_bytes), attrs.bits),
    scales = node.inputs[5].constant --[[@as Tensor]],
    zeros = zeros_of(node),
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

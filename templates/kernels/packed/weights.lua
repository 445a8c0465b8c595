-- Weights of 4 or 8 bits, as kiln_pack_weights lays them out, and their way back to pairs of 16-bit floats.
--
--   weight = (q - zero) * scale, rounded once to x's type. A group of neighbours in a row shares zero and scale.
--
-- A word of 8-bit weights has them in order. A word of 4-bit weights has the even ones in its low half and the odd
-- ones in its high half, so that one mask takes out two neighbours. There is no conversion instruction: q is put into
-- the fraction of a float whose last place is worth 1, and the same float with the zero point is subtracted.
local elements = require("common.elements")
local flow = require("common.flow")
local halves = require("kernels.packed.halves")
local lists = require("common.lists")
local memory = require("common.memory")

---@class PackedWeights
---@field cell Cell
---@field bits integer
---@field per_word integer
---@field args Args with w, w_row_bytes and the group `packing`
local PackedWeights = {}
PackedWeights.__index = PackedWeights

PackedWeights.BITS = { int4 = 4, int8 = 8 } -- by the operation's class
PackedWeights.ROW_MULTIPLE = 32 -- weights. A row is padded to that, and a group is a multiple of it.

PackedWeights.params = kiln.group("packing", {
  { "scales", "ptr" },
  { "zeros", "ptr" }, -- null if each is the middle of the range
  { "scales_row_bytes", "u64" },
  { "zeros_row_bytes", "u64" },
  { "group_size", "divisor" },
})

---@param cell Cell
---@param args Args
---@param bits integer
---@return PackedWeights
function PackedWeights.new(cell, args, bits)
  return setmetatable({ cell = cell, args = args, bits = bits, per_word = 32 // bits }, PackedWeights)
end

---@class PackedRow
---@field words Int addresses, like the next two
---@field scales Int
---@field zeros Int

---@param index Int
---@return PackedRow
function PackedWeights:row(index)
  local args, packing = self.args, self.args.packing
  return {
    words = args.w + index * args.w_row_bytes,
    scales = packing.scales + index * packing.scales_row_bytes,
    zeros = packing.zeros + index * packing.zeros_row_bytes,
  }
end

---Some consecutive weights of one group, on their way from memory.
---@class PackedPiece
---@field words Register[]
---@field scale Register its bits
---@field zero Int

---@param row PackedRow
---@param k Int the first weight's place in the row: a multiple of `count`
---@param count integer of weights: whole words, and at most ROW_MULTIPLE
---@param exists Predicate where it is false, nothing is read and the weights are zeros
---@param is_aligned boolean rows start on multiples of 16 bytes
---@return PackedPiece
function PackedWeights:fetch(row, k, count, exists, is_aligned)
  local address, words = row.words + u64(k // (8 // self.bits)), memory.zeros("b32", count // self.per_word, "packed")
  local per_access = is_aligned and #words or 1
  for first = 0, #words - 1, per_access do
    memory.load_into("global.nc", "b32", lists.slice(words, first, per_access), address + 4 * first, exists)
  end
  local packing, weight = self.args.packing, elements.of(self.cell, "weight")
  local group, zero = k // packing.group_size, u32.variable(1 << (self.bits - 1))
  local scale = weight:fetch("global.nc", 1, weight:at(row.scales, group), exists)[1]
  ptx [[ ${flow.guard(packing.zeros:ne(0, exists))}ld.global.nc.u8 $zero, [${row.zeros + u64(group)}]; ]]
  return { words = words, scale = scale, zero = zero }
end

---@param word Register|Int
---@param mask integer
---@param bits integer
---@return Register # word & mask | bits
local function masked_into(word, mask, bits)
  local result = kiln.register("b32", "biased")
  ptx [[ lop3.b32 $result, $word, $mask, $bits, 0xea; ]]
  return result
end

---@param value Operand
---@return Register # of a type that floating-point instructions take
local function as_bits(value)
  local bits = kiln.register("b32", "bits")
  ptx [[ mov.b32 $bits, $value; ]]
  return bits
end

local BOTH_HALVES = 0x00010001
local F16_1024, F16_64, BF16_128 = 0x6400 * BOTH_HALVES, 0x5400 * BOTH_HALVES, 0x4300 * BOTH_HALVES
local BF16_ONE, BF16_SIGN = 0x3f80 * BOTH_HALVES, 0x8000 * BOTH_HALVES
local F32_TWO_TO_23 = 0x4b000000

---Two neighbouring weights in f16, not yet scaled.
---@param bits integer
---@param word Register
---@param index integer of the pair in the word
---@param zeros Int the zero point in both halves
---@return Register
local function f16_pair(bits, word, index, zeros)
  local origin = zeros | F16_1024
  local pair
  if bits == 8 then
    pair = kiln.register("b32", "biased")
    ptx [[ prmt.b32 $pair, $word, $F16_1024, ${0x5150 + index * 0x0202}; ]]
  elseif index % 2 == 0 then
    pair = masked_into(u32(word) >> (index // 2 * 8), 0x000f000f, F16_1024)
  else -- four places higher, the unit is that of a float 16 times smaller, so the word needs no shift
    pair, origin = masked_into(u32(word) >> (index // 2 * 8), 0x00f000f0, F16_64), zeros << 4 | F16_64
  end
  ptx [[ sub.rn.f16x2 $pair, $pair, ${as_bits(origin)}; ]]
  return pair
end

---The same by way of f32, scaled: for bf16, whose fraction cannot hold 8 bits, and where it has no arithmetic.
---@param word Register
---@param index integer
---@param piece PackedPiece
---@return Register
function PackedWeights:pair_through_f32(word, index, piece)
  local weight, values = elements.of(self.cell, "weight"), {}
  local scale = weight:unpack({ piece.scale }, weight:values(1))[1]
  for half = 0, 1 do
    local place = self.bits == 4 and 4 * index + 16 * half or 16 * index + 8 * half
    local value = masked_into(u32(word) >> place, (1 << self.bits) - 1, F32_TWO_TO_23)
    ptx [[
      sub.rn.f32 $value, $value, ${as_bits(piece.zero | F32_TWO_TO_23)};
      mul.rn.f32 $value, $value, $scale;
    ]]
    values[half + 1] = value
  end
  return weight:pack(values)[1]
end

---@param piece PackedPiece
---@return Register[] # its weights in order, two to a word
function PackedWeights:unpack(piece)
  local is_f16 = self.cell.precision.weight.name == "f16"
  piece = { words = piece.words, scale = piece.scale, zero = piece.zero & ((1 << self.bits) - 1) }
  local scales, zeros, pairs_in_order = as_bits(u32(piece.scale) * BOTH_HALVES), piece.zero * BOTH_HALVES, {}
  for _, word in ipairs(piece.words) do
    for index = 0, self.per_word // 2 - 1 do
      local pair
      if is_f16 then
        pair = f16_pair(self.bits, word, index, zeros)
        halves.multiply(self.cell, pair, scales)
      elseif self.bits == 4 and self.cell.target.packed_cvt then
        pair = masked_into(u32(word) >> (4 * index), 0x000f000f, BF16_128)
        ptx [[ fma.rn.bf16x2 $pair, $pair, ${as_bits(BF16_ONE)}, ${as_bits(zeros | BF16_128 | BF16_SIGN)}; ]]
        halves.multiply(self.cell, pair, scales)
      else
        pair = self:pair_through_f32(word, index, piece)
      end
      table.insert(pairs_in_order, pair)
    end
  end
  return pairs_in_order
end

return PackedWeights

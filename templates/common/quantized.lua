-- 8-bit integers that stand for real numbers: real = (integer - zero) * scale.
-- These are Elements whose values are f32, so a kernel that is written for floats can read and write them.
local elements = require("common.elements")
local types = require("tables.types")

local quantized = {}

-- The bytes of a word are treated as unsigned. An XOR with this turns signed ones into those, 128 higher, and back.
local SIGN_BITS = 0x80808080

local TWO_TO_23 = "0x4b000000" -- a byte in the low bits of this f32 adds just its value
local ROUNDER = "0f4B400000" -- 1.5 * 2^23: a sum with it has no bits left for a fraction

---How the bytes of one tensor are read or written, in a form that serves both signs. ops/quantized.h fills it.
quantized.params = kiln.group("bytes", {
  { "factor", "f32" }, -- the scale of a tensor that is read, or the reciprocal of that of one that is written
  { "zero", "u32" }, -- as an unsigned byte
  { "sign_bits", "u32" }, -- SIGN_BITS for a signed tensor, and else zero
})

---The same kernel with sums of f32, for what comes after the integer sums.
---@generic T: Cell
---@param kernel T
---@return T
function quantized.in_floats(kernel)
  local precision = setmetatable({ sum = types.f32 }, { __index = (kernel --[[@as Cell]]).precision })
  return setmetatable({ precision = precision }, { __index = kernel })
end

---@param kind ElementType of 8 bits
---@param zero Int s32, in that type's range
---@return { zero: Int, sign_bits: Int } # as quantized.params has them
function quantized.unsigned(kind, zero)
  local is_signed = kind.kind == "signed"
  return { zero = u32(zero + (is_signed and 128 or 0)), sign_bits = u32(is_signed and SIGN_BITS or 0) }
end

---@param zero Int
---@return Int # a word of four such bytes
function quantized.repeated(zero)
  return (u32(zero) & 0xff) * 0x01010101
end

---@param cell Cell
---@return Elements # bytes in memory, and f32 in registers
local function bytes_as_floats(cell)
  return setmetatable({ values = function(_, count)
    return kiln.registers("f32", count, "value")
  end }, { __index = elements.of(cell, types.u8) })
end

---Elements that unpack to integer - zero, exactly. The caller multiplies by the scale.
---@param cell Cell
---@param params Args of the group quantized.params, or from quantized.unsigned
---@return Elements
function quantized.reader(cell, params)
  local reader = bytes_as_floats(cell)
  function reader.unpack(_, words, values)
    values = values or reader:values(4 * #words)
    local origin = kiln.register("f32", "origin")
    ptx [[ or.b32 $origin, ${params.zero}, $TWO_TO_23; ]]
    for index, value in ipairs(values) do
      local word, byte = u32(words[(index - 1) // 4 + 1]) ~ params.sign_bits, (index - 1) % 4
      ptx [[
        prmt.b32   $value, $word, $TWO_TO_23, ${0x7440 + byte};
        sub.rn.f32 $value, $value, $origin;
      ]]
    end
    return values
  end
  return reader
end

---value = value * factor, rounded to a whole number with ties to even, and then + addend.
---The product is not rounded on its own, and the addend comes last so that it cannot change which way a tie goes.
---@param values Register[]
---@param factor Register
---@param addend Register a whole number below 2^22
function quantized.round(values, factor, addend)
  local correction = kiln.register("f32", "correction")
  ptx [[ sub.rn.f32 $correction, $addend, $ROUNDER; ]]
  for _, value in ipairs(values) do
    ptx [[
      fma.rn.f32 $value, $value, $factor, $ROUNDER;
      add.rn.f32 $value, $value, $correction;
    ]]
  end
end

---@param values Register[] f32 with whole numbers: 1, 2, or a multiple of 4
---@param sign_bits Int
---@return Register[] words of those values, each saturated to an unsigned byte before the XOR
function quantized.saturate(values, sign_bits)
  local words = kiln.registers("b32", math.max(1, #values // 4), "word")
  for index, word in ipairs(words) do
    local whole = {}
    for byte = 1, 4 do
      local value = values[4 * (index - 1) + byte]
      whole[byte] = value and kiln.register("s32", "whole") or "0"
      if value then
        ptx [[ cvt.rni.s32.f32 ${whole[byte]}, $value; ]]
      end
    end
    ptx [[
      cvt.pack.sat.u8.s32.b32 $word, ${whole[4]}, ${whole[3]}, 0;
      cvt.pack.sat.u8.s32.b32 $word, ${whole[2]}, ${whole[1]}, $word;
      xor.b32                 $word, $word, $sign_bits;
    ]]
  end
  return words
end

---Elements that pack real numbers: scaled, rounded with ties to even, moved by the zero point and saturated.
---A NaN becomes the lowest integer. Packing overwrites the values.
---@param cell Cell
---@param params Args of the group quantized.params
---@return Elements
function quantized.writer(cell, params)
  local writer = bytes_as_floats(cell)
  function writer.pack(_, values)
    local zero = kiln.register("f32", "zero")
    ptx [[ cvt.rn.f32.u32 $zero, ${params.zero}; ]]
    quantized.round(values, params.factor, zero)
    return quantized.saturate(values, params.sign_bits)
  end
  return writer
end

---@param kind ElementType of the bytes of `a`; those of `b` are signed
---@param sum Register s32, which gains the four products
---@param a Register
---@param b Register|integer
function quantized.dot4(kind, sum, a, b)
  ptx [[ dp4a.${kind.kind == "signed" and "s32" or "u32"}.s32 $sum, $a, $b, $sum; ]]
end

return quantized

-- Runs of 16-bit floats that stay as they lie in memory, two to a word.
local elements = require("common.elements")
local lists = require("common.lists")

local halves = { PER_VECTOR = 8 }

---@class HalfRow
---@field address Int
---@field length Int
---@field is_aligned boolean both are multiples of 16 bytes

---Starts to load consecutive elements of a row, with zeros for those past its end.
---@param cell Cell
---@param row HalfRow
---@param k Int the place of the first: a multiple of 8
---@param count integer a multiple of 8
---@return Register[] words
function halves.fetch(cell, row, k, count)
  local input, words = elements.of(cell, "input"), {}
  local address, left = input:at(row.address, k), s32(row.length - k)
  local function fetch(ahead, length)
    return input:fetch("global.nc", length, address + ahead * input.bytes, left:gt(ahead))
  end
  for ahead = 0, count - 1, row.is_aligned and halves.PER_VECTOR or 2 do
    if row.is_aligned then
      words = lists.joined(words, fetch(ahead, halves.PER_VECTOR))
    else
      local word = kiln.register("b32", "word")
      ptx [[ prmt.b32 $word, ${fetch(ahead, 1)[1]}, ${fetch(ahead + 1, 1)[1]}, 0x5410; ]]
      table.insert(words, word)
    end
  end
  return words
end

---Multiplies both halves of a word in place, with one rounding.
---@param cell Cell
---@param word Register
---@param factors Register
function halves.multiply(cell, word, factors)
  local input = elements.of(cell, "input")
  if input.type.name == "f16" then
    ptx [[ mul.rn.f16x2 $word, $word, $factors; ]]
  elseif cell.target.packed_cvt then -- before sm_90 bf16 has only fma, and adding minus zero changes nothing
    local minus_zeros = kiln.register("b32", "minus_zeros")
    ptx [[
      mov.b32       $minus_zeros, 0x80008000;
      fma.rn.bf16x2 $word, $word, $factors, $minus_zeros;
    ]]
  else
    local values, by = input:unpack({ word }), input:unpack({ factors })
    for index, value in ipairs(values) do
      ptx [[ mul.rn.f32 $value, $value, ${by[index]}; ]]
    end
    ptx [[ mov.b32 $word, ${input:pack(values)[1]}; ]]
  end
end

return halves

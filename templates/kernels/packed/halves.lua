-- Runs of 16-bit floats that stay as they lie in memory, two to a word.
local elements = require("common.elements")

local halves = { PER_VECTOR = 8 }

---Starts to load 8 elements of a row, with zeros for those past its end.
---@param cell Cell
---@param row Int its address
---@param k Int the place of the first: a multiple of 8
---@param length Int of the row
---@param is_aligned boolean the row's address and length are multiples of 16 bytes
---@return Register[] words
function halves.fetch(cell, row, k, length, is_aligned)
  local input = elements.of(cell, "input")
  local address = input:at(row, k)
  if is_aligned then
    return input:fetch("global.nc", halves.PER_VECTOR, address, k:lt(length))
  end
  local function single(index)
    return input:fetch("global.nc", 1, address + index * input.bytes, (k + index):lt(length))[1]
  end
  local words = input:words(halves.PER_VECTOR)
  for index, word in ipairs(words) do
    ptx [[ prmt.b32 $word, ${single(2 * index - 2)}, ${single(2 * index - 1)}, 0x5410; ]]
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

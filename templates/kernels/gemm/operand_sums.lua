-- The sum of each row of a tile's integer operands, which their zero points need (integer_results.lua).
-- A lane adds up the words that it has loaded for the math, by dp4a with ones.
local memory = require("common.memory")
local quantized = require("common.quantized")

local operand_sums = {}

local ONES = 0x01010101

---@type ReduceOp
operand_sums.ADD = {
  type = "s32",
  combine = function(total, term)
    ptx [[ add.s32 $total, $total, $term; ]]
  end,
}

---@class OperandSums
---@field precision Precision
---@field a Register[] for each of the lane's rows of A
---@field b Register[]
local OperandSums = {}
OperandSums.__index = OperandSums

---@param tile Tile
---@param a_rows integer that a lane has
---@param b_rows integer
---@return OperandSums
function operand_sums.new(tile, a_rows, b_rows)
  local a, b = memory.zeros("s32", a_rows, "a_sum"), memory.zeros("s32", b_rows, "b_sum")
  return setmetatable({ precision = tile.precision, a = a, b = b }, OperandSums)
end

---@param a Register[][] the words of each row
---@param b Register[][]
function OperandSums:add(a, b)
  local function add_rows(kind, sums, rows)
    for index, words in ipairs(rows) do
      for _, word in ipairs(words) do
        quantized.dot4(kind, sums[index], word, ONES)
      end
    end
  end
  add_rows(self.precision.input, self.a, a)
  add_rows(self.precision.weight, self.b, b)
end

return operand_sums

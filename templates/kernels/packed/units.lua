-- The three ways in which a warp of stream.lua multiplies its 16 rows of weights by the rows of x.
local elements = require("common.elements")
local halves = require("kernels.packed.halves")
local mma = require("common.mma")
local reduce = require("common.reduce")

local units = { QUAD = 4, ROWS_PER_MMA = 8 }

local QUAD, ROWS_PER_MMA, MMA_HEIGHT = units.QUAD, units.ROWS_PER_MMA, 16
local WORDS_PER_VECTOR = halves.PER_VECTOR // 2

---What a lane loads of one row of x in each step: some runs of consecutive elements.
---@class XLoad
---@field row Int in the block
---@field starts Operand[] for each run, which of the lane's weights of a row it starts at
---@field count integer of elements in a run

---@class StreamUnit
---@field loads XLoad[]
---@field multiply fun(a: Register[][], b: Register[][]) takes the words of two rows of weights, and those of each load
---@field finish fun(): RegisterTile gives the sums as mma lays them out, with a column for each row of x

---@param shape StreamShape
---@param row Int
---@return XLoad # of all that the lane's weights meet
local function whole_load(shape, row)
  local starts = {}
  for index = 0, shape.lane_depth - 1, shape.piece_depth do
    table.insert(starts, index)
  end
  return { row = row, starts = starts, count = shape.piece_depth }
end

---@param rows Register[][]
---@return RegisterTile
local function as_operand(rows)
  return mma.tile(#rows, #rows[1], function(i, j)
    return { rows[i + 1][j + 1] }
  end)
end

---@param columns integer
---@return RegisterTile
local function zero_sums(columns)
  local sums = mma.accumulator(MMA_HEIGHT, columns, "sum")
  sums:clear()
  return sums
end

---One row of x, in f32 arithmetic.
---@param kernel Kernel
---@param shape StreamShape
---@return StreamUnit
local function scalar_unit(kernel, shape)
  local input, sums = elements.of(kernel, "input"), zero_sums(ROWS_PER_MMA)
  local own_sums = { sums:row(0)[1], sums:row(1)[1] }
  return {
    loads = { whole_load(shape, u32(0)) },
    multiply = function(a, b)
      local x = input:unpack(b[1])
      for row, sum in ipairs(own_sums) do
        for index, weight in ipairs(input:unpack(a[row])) do
          ptx [[ fma.rn.f32 $sum, $weight, ${x[index]}, $sum; ]]
        end
      end
    end,
    finish = function()
      reduce.across_lanes(reduce.SUM, own_sums, QUAD)
      return sums
    end,
  }
end

---8 or 16 rows of x, which are the columns of mma's B.
---@param kernel Kernel
---@param lane Int
---@param shape StreamShape
---@return StreamUnit
local function tensor_unit(kernel, lane, shape)
  local sums, loads = zero_sums(shape.rows), {}
  for first = 0, shape.rows - 1, ROWS_PER_MMA do
    table.insert(loads, whole_load(shape, first + lane // QUAD))
  end
  return {
    loads = loads,
    multiply = function(a, b)
      mma.multiply(kernel, sums, as_operand(a), as_operand(b))
    end,
    finish = function()
      return sums
    end,
  }
end

---Two rows of x would leave six of B's columns idle. So the columns 2 * v and 2 * v + 1 hold only vector v of each
---four, and a lane has a quarter as much of x to load and to normalise. Each of the four vectors of the weights is
---multiplied into sums of its own, of which only its two columns count.
---@param kernel Kernel
---@param lane Int
---@param shape StreamShape
---@return StreamUnit
local function spread_unit(kernel, lane, shape)
  local vector, row = (lane // QUAD):divmod(2)
  local sums, starts = zero_sums(QUAD * ROWS_PER_MMA), {}
  for first = 0, shape.lane_depth - 1, QUAD * halves.PER_VECTOR do
    table.insert(starts, first + vector * halves.PER_VECTOR)
  end
  local function vector_of(rows, index)
    return as_operand(rows):columns(index * WORDS_PER_VECTOR, WORDS_PER_VECTOR)
  end
  return {
    loads = { { row = row, starts = starts, count = halves.PER_VECTOR } },
    multiply = function(a, b)
      for index = 0, QUAD * #starts - 1 do
        mma.multiply(kernel, sums:columns(index % QUAD, 1), vector_of(a, index), vector_of(b, index // QUAD))
      end
    end,
    finish = function() -- lane v of each quad has the columns 2 * v and 2 * v + 1
      local totals = sums:columns(0, 1)
      for index = 1, QUAD - 1 do
        local counts, others = (lane % QUAD):eq(index), sums:columns(index, 1):registers()
        for position, total in ipairs(totals:registers()) do
          ptx [[ selp.f32 $total, ${others[position]}, $total, $counts; ]]
        end
      end
      reduce.across_lanes(reduce.SUM, totals:registers(), QUAD)
      return totals
    end,
  }
end

---@param kernel Kernel
---@param lane Int
---@param shape StreamShape
---@return StreamUnit # with sums of zero
function units.new(kernel, lane, shape)
  if shape.rows == 1 then
    return scalar_unit(kernel, shape)
  end
  return (shape.rows == 2 and spread_unit or tensor_unit)(kernel, lane, shape)
end

return units

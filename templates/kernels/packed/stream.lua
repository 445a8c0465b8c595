-- The products of some rows of weights with a few rows of x, for layers whose time goes to reading the weights once.
--
-- A warp has 8 pairs of rows of the weights, and four lanes share each pair. A lane loads 16 bytes of both rows straight
-- into registers, unpacks them there, and hands them to mma.sync as its A. The rows of x are its B, so 8 of them cost
-- no more than one. A dot product does not care about the order of its terms: a lane multiplies whatever part of the
-- depth it has loaded by the same part of x. Without tensor cores a block has one row of x, and multiplies in f32.
--
-- Warps that have the same pairs take turns along the depth, and their sums meet in shared memory, in a fixed order.
local elements = require("common.elements")
local flow = require("common.flow")
local halves = require("kernels.packed.halves")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")
local reduce = require("common.reduce")

local stream = { WARPS = 4 }
stream.THREADS = 32 * stream.WARPS

local LANES_PER_PAIR, PAIRS_PER_WARP, ROWS_PER_MMA = 4, 8, 8
local SUM_BYTES = 4
local ROW_PADDING = 4 -- sums, which spread a warp's stores over the banks of shared memory

---@class StreamShape
---@field bits integer of a weight: 4, 8 or 16
---@field rows integer of x in a block: 8 or 16 on tensor cores, and else 1
---@field pairs integer of rows of the weights in a block
---@field is_aligned boolean the rows of x and of the weights are whole vectors of 16 bytes
---@field piece_depth integer weights of one row that a lane fetches together
---@field pieces integer of each of its rows that a lane has in flight
---@field turns integer warps that have the same pairs
---@field step_depth integer that a block covers in one step
---@field row_bytes integer of one turn's sums for one row of x, in shared memory
---@field turn_bytes integer of all of one turn's sums there
---@field shared_bytes integer

---@param bits integer
---@param rows integer
---@param pairs integer 8, 16 or 32
---@param is_aligned boolean
---@return StreamShape
function stream.shape(bits, rows, pairs, is_aligned)
  local piece_depth = is_aligned and 8 * memory.VECTOR_BYTES // bits or halves.PER_VECTOR
  local lane_depth = is_aligned and 32 or piece_depth
  local turns = stream.WARPS * PAIRS_PER_WARP // pairs
  local row_bytes = (2 * pairs + ROW_PADDING) * SUM_BYTES
  local turn_bytes = math.max(rows, ROWS_PER_MMA) * row_bytes
  return {
    bits = bits,
    rows = rows,
    pairs = pairs,
    is_aligned = is_aligned,
    piece_depth = piece_depth,
    pieces = lane_depth // piece_depth,
    turns = turns,
    step_depth = turns * LANES_PER_PAIR * lane_depth,
    row_bytes = row_bytes,
    turn_bytes = turn_bytes,
    shared_bytes = turns * turn_bytes,
  }
end

---Eight elements of a row of x.
---@class StreamedVector
---@field k Int the place of the first
---@field words Register[]

---@class StreamedProduct
---@field depth Int
---@field weights PackedWeights|PlainWeights
---@field rows_of fun(pair: Int): Int, Int the two rows of the weights for one of the block's pairs
---@field x_row fun(row: Int): Int the address of one of the block's rows of x
---@field prepare? fun(row: Int): fun(vectors: StreamedVector[]) gives what rewrites a step's part of that row in place
---@field shared Int the address of the shape's shared_bytes

---sums += a * transpose(b), over 8 of the depth in each lane.
---@param kernel Kernel
---@param shape StreamShape
---@param sums RegisterTile
---@param a Register[][] the words of the lane's two rows of weights
---@param b Register[][] the words of its rows of x
local function multiply(kernel, shape, sums, a, b)
  local function as_tile(rows)
    return mma.tile(#rows, #rows[1], function(i, j)
      return { rows[i + 1][j + 1] }
    end)
  end
  if shape.rows > 1 then
    return mma.multiply(kernel, sums, as_tile(a), as_tile(b))
  end
  local input = elements.of(kernel, "input")
  local x = input:unpack(b[1])
  for i, words in ipairs(a) do
    local sum = sums:row(i - 1)[1]
    for index, weight in ipairs(input:unpack(words)) do
      ptx [[ fma.rn.f32 $sum, $weight, ${x[index]}, $sum; ]]
    end
  end
end

---@param kernel Kernel
---@param lane Int
---@param shape StreamShape
---@param product StreamedProduct
---@param pair Int the lane's
---@param turn Int the warp's
---@return RegisterTile # the warp's sums: [first rows of the pairs, then second rows][rows of x]
local function warp_sums(kernel, lane, shape, product, pair, turn)
  local weights, depth = product.weights, product.depth
  local w_rows = lists.map({ product.rows_of(pair) }, function(index)
    return weights:row(index)
  end)
  local x_rows = {}
  for first = 0, shape.rows - 1, ROWS_PER_MMA do
    local row = shape.rows > 1 and lane // LANES_PER_PAIR + first or u32(0)
    table.insert(x_rows, { address = product.x_row(row), prepare = product.prepare and product.prepare(row) })
  end
  local sums = mma.accumulator(2 * PAIRS_PER_WARP, #x_rows * ROWS_PER_MMA, "sum")
  sums:clear()

  flow.for_range(turn * (shape.step_depth // shape.turns), depth, shape.step_depth, function(first)
    local pieces, places = {}, {}
    for index = 1, shape.pieces do
      local k = first + (lane % LANES_PER_PAIR + (index - 1) * LANES_PER_PAIR) * shape.piece_depth
      pieces[index] = lists.map(w_rows, function(row)
        return weights:fetch(row, k, shape.piece_depth, k:lt(depth), shape.is_aligned)
      end)
      for ahead = 0, shape.piece_depth - 1, halves.PER_VECTOR do
        table.insert(places, k + ahead)
      end
    end

    -- x comes from a cache, so it is ready by the time that the weights arrive.
    local x = lists.map(x_rows, function(row)
      local vectors = lists.map(places, function(k)
        return { k = k, words = halves.fetch(kernel, row.address, k, depth, shape.is_aligned) }
      end)
      if row.prepare then
        row.prepare(vectors)
      end
      return vectors
    end)

    local a, words_per_vector = { {}, {} }, halves.PER_VECTOR // 2
    for _, both in ipairs(pieces) do
      a = { lists.joined(a[1], weights:unpack(both[1])), lists.joined(a[2], weights:unpack(both[2])) }
    end
    for index = 1, #places do
      local a_words = lists.map(a, function(words)
        return lists.slice(words, (index - 1) * words_per_vector, words_per_vector)
      end)
      local b_words = lists.map(x, function(vectors)
        return vectors[index].words
      end)
      multiply(kernel, shape, sums, a_words, b_words)
    end
  end)

  if shape.rows == 1 then
    reduce.across_lanes(reduce.SUM, { sums:row(0)[1], sums:row(1)[1] }, LANES_PER_PAIR)
  end
  return sums
end

---The whole block calls this.
---@param kernel Kernel
---@param thread Thread
---@param shape StreamShape
---@param product StreamedProduct
---@return fun(row: Int, pair: Int): Register[] # reads a pair's two finished sums for one of the block's rows of x
function stream.multiply(kernel, thread, shape, product)
  kiln.phase("Stream the weights")
  local lane = thread.lane
  local pair, turn = thread // LANES_PER_PAIR % shape.pairs, thread.warp // (stream.WARPS // shape.turns)
  local sums = warp_sums(kernel, lane, shape, product, pair, turn)

  local function place_of(row, of_pair)
    return product.shared + row * shape.row_bytes + of_pair * (2 * SUM_BYTES)
  end

  kiln.phase("Share each warp's sums")
  local own = place_of(lane % LANES_PER_PAIR * 2, pair) + turn * shape.turn_bytes
  for block = 0, sums.across - 1 do
    for index = 1, 2 do
      local both = { sums.blocks[0][block][index], sums.blocks[1][block][index] }
      memory.store("shared", "f32", both, own + (block * ROWS_PER_MMA + index - 1) * shape.row_bytes)
    end
  end
  ptx [[ bar.sync 0; ]]

  return function(row, of_pair)
    local first = place_of(row, of_pair)
    local totals = memory.load("shared", "f32", 2, first)
    for other = 1, shape.turns - 1 do
      for index, sum in ipairs(memory.load("shared", "f32", 2, first + other * shape.turn_bytes)) do
        ptx [[ add.rn.f32 ${totals[index]}, ${totals[index]}, $sum; ]]
      end
    end
    return totals
  end
end

-- Of one step's machine code: for the weights by their bits, and for each row of x or each 8 rows on tensor cores.
local WEIGHT_INSTRUCTIONS = { [4] = 60, [8] = 80, [16] = 20 }
local MMA_INSTRUCTIONS, FMA_INSTRUCTIONS = 15, 60

---What one block of an aligned shape demands.
---@param cell Cell
---@param shape StreamShape
---@return Cost
function stream.cost(cell, shape)
  local row_bytes = shape.step_depth * shape.bits // 8
  local products = 2 * shape.pairs * shape.step_depth * shape.rows
  local math_instructions = shape.rows > 1 and MMA_INSTRUCTIONS * shape.rows // ROWS_PER_MMA or FMA_INSTRUCTIONS
  return {
    step = products / (shape.rows > 1 and cell.target.rates.tensor or cell.target.rates.f32),
    step_instructions = WEIGHT_INSTRUCTIONS[shape.bits] + math_instructions,
    step_bytes = 2 * shape.pairs * row_bytes,
    step_weight_bytes = row_bytes,
    steps_in_flight = 1,
    setup_instructions = 100,
  }
end

return stream

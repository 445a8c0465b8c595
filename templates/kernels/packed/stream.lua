-- The products of some rows of weights with a few rows of x, for layers whose time goes to reading the weights once.
--
-- A warp has 8 pairs of rows of the weights, and four lanes share each pair. A lane loads 16 bytes of both rows
-- straight into registers, and unpacks them there. A dot product does not care about the order of its terms, so a lane
-- multiplies whatever part of the depth it has loaded by the same part of x. units.lua has three ways to do that.
--
-- A warp fetches the next step's weights before it multiplies this step's, so that memory never waits for the math.
-- Warps that have the same pairs take turns along the depth, and their sums meet in shared memory, in a fixed order.
local flow = require("common.flow")
local halves = require("kernels.packed.halves")
local lists = require("common.lists")
local memory = require("common.memory")
local units = require("kernels.packed.units")
local warp = require("common.warp")

local stream = { WARPS = 4, PAIRS = 16 } -- in a block
stream.THREADS = 32 * stream.WARPS

local LANES_PER_PAIR, PAIRS_PER_WARP, ROWS_PER_MMA = units.QUAD, 8, units.ROWS_PER_MMA
local TURNS = stream.WARPS * PAIRS_PER_WARP // stream.PAIRS -- warps that have the same pairs
local ALIGNED_LANE_DEPTH = 32 -- one load of 4-bit weights, or four of 16-bit ones
local SUM_BYTES = 4
local ROW_PADDING = 4 -- sums, which spread a warp's stores over the banks of shared memory
local ROW_BYTES = (2 * stream.PAIRS + ROW_PADDING) * SUM_BYTES -- there, of one turn's sums for one row of x

---@class StreamShape
---@field bits integer of a weight: 4, 8 or 16
---@field rows integer of x in a block: 2, 8 or 16 on tensor cores, and else 1
---@field is_aligned boolean the rows of x and of the weights are whole vectors of 16 bytes
---@field piece_depth integer weights of one row that a lane fetches together
---@field lane_depth integer weights of one row that a lane has in a step
---@field step_depth integer that a block covers in one step
---@field turn_bytes integer of all of one turn's sums in shared memory
---@field shared_bytes integer

---@param bits integer
---@param rows integer
---@param is_aligned boolean
---@return StreamShape
function stream.shape(bits, rows, is_aligned)
  local piece_depth = is_aligned and 8 * memory.VECTOR_BYTES // bits or halves.PER_VECTOR
  local lane_depth = is_aligned and ALIGNED_LANE_DEPTH or piece_depth
  local turn_bytes = math.max(rows, ROWS_PER_MMA) * ROW_BYTES
  return {
    bits = bits,
    rows = rows,
    is_aligned = is_aligned,
    piece_depth = piece_depth,
    lane_depth = lane_depth,
    step_depth = TURNS * LANES_PER_PAIR * lane_depth,
    turn_bytes = turn_bytes,
    shared_bytes = TURNS * turn_bytes,
  }
end

---@alias RewriteRuns fun(places: Int[], runs: Register[][]) changes the words of some runs of a row, in place

---@class StreamedProduct
---@field depth Int
---@field weights PackedWeights|PlainWeights
---@field rows_of fun(pair: Int): Int, Int the two rows of the weights for one of the block's pairs
---@field rows Int of x that the block has
---@field x_row fun(row: Int): Int the address of one of them
---@field meanwhile? fun() runs in the whole block while the first weights are on their way
---@field prepare? fun(row: Int, length: Int): RewriteRuns for a row of x that a lane loads
---@field shared Int the address of the shape's shared_bytes

---Where one of a lane's weights lies in its warp's part of a step.
---@param lane Int
---@param shape StreamShape
---@param index Operand among those that the lane has of one row
---@return Int
local function place_of_weight(lane, shape, index)
  local piece = lane % LANES_PER_PAIR + index // shape.piece_depth * LANES_PER_PAIR
  return piece * shape.piece_depth + index % shape.piece_depth
end

---One step of a lane's two rows of weights, on their way from memory.
---@class FetchedWeights
---@field pieces table[][] of each row
---@field registers Operand[] all that they hold

---@param lane Int
---@param shape StreamShape
---@param product StreamedProduct
---@param pair Int
---@return fun(first: Int): FetchedWeights # for the warp's part of a step
local function weight_fetcher(lane, shape, product, pair)
  local weights = product.weights
  local rows = lists.map({ product.rows_of(pair) }, function(index)
    return weights:row(index)
  end)
  return function(first)
    local fetched = { pieces = { {}, {} }, registers = {} }
    for index = 0, shape.lane_depth - 1, shape.piece_depth do
      local k = first + place_of_weight(lane, shape, index)
      for which, row in ipairs(rows) do
        local piece = weights:fetch(row, k, shape.piece_depth, k:lt(product.depth), shape.is_aligned) ---@type table
        table.insert(fetched.pieces[which], piece)
        fetched.registers = lists.joined(fetched.registers, piece.words, { piece.scale, piece.zero })
      end
    end
    return fetched
  end
end

---@param kernel Kernel
---@param lane Int
---@param shape StreamShape
---@param product StreamedProduct
---@param load XLoad
---@return fun(first: Int): Register[] # gives the words for the warp's part of a step
local function x_loader(kernel, lane, shape, product, load)
  local length = load.row:lt(product.rows):select(product.depth, 0) -- a lane without a row takes none of L1's time
  local row = { address = product.x_row(load.row), length = length, is_aligned = shape.is_aligned }
  local prepare = product.prepare and product.prepare(load.row, length)
  return function(first)
    local places = lists.map(load.starts, function(index)
      return first + place_of_weight(lane, shape, index)
    end)
    local runs = lists.map(places, function(k)
      return halves.fetch(kernel, row, k, load.count)
    end)
    if prepare then
      prepare(places, runs)
    end
    return lists.joined(table.unpack(runs))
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
  local fetch_weights, start = weight_fetcher(lane, shape, product, pair), turn * (shape.step_depth // TURNS)
  local current = fetch_weights(start)
  if product.meanwhile then
    product.meanwhile()
  end
  local unit = units.new(kernel, lane, shape)
  local x_loaders = lists.map(unit.loads, function(load)
    return x_loader(kernel, lane, shape, product, load)
  end)

  flow.for_range(start, product.depth, shape.step_depth, function(first)
    local b = lists.map(x_loaders, function(load_x)
      return load_x(first)
    end)
    local following = fetch_weights(first + shape.step_depth)
    local a = lists.map(current.pieces, function(pieces)
      return lists.joined(table.unpack(lists.map(pieces, function(piece)
        return product.weights:unpack(piece)
      end)))
    end)
    unit.multiply(a, b)
    for index, register in ipairs(current.registers) do
      ptx [[ mov.b32 $register, ${following.registers[index]}; ]]
    end
  end)
  return unit.finish()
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
  local pair = thread // LANES_PER_PAIR % stream.PAIRS
  local turn = warp.uniform(thread.warp) // (stream.WARPS // TURNS)
  local sums = warp_sums(kernel, lane, shape, product, pair, turn)

  local function place_of(row, of_pair)
    return product.shared + row * ROW_BYTES + of_pair * (2 * SUM_BYTES)
  end

  kiln.phase("Share each warp's sums")
  local own = place_of(lane % LANES_PER_PAIR * 2, pair) + turn * shape.turn_bytes
  for block = 0, sums.across - 1 do
    for index = 1, 2 do
      local both = { sums.blocks[0][block][index], sums.blocks[1][block][index] }
      memory.store("shared", "f32", both, own + (block * ROWS_PER_MMA + index - 1) * ROW_BYTES)
    end
  end
  ptx [[ bar.sync 0; ]]

  return function(row, of_pair)
    local first = place_of(row, of_pair)
    local totals = memory.load("shared", "f32", 2, first)
    for other = 1, TURNS - 1 do
      for index, sum in ipairs(memory.load("shared", "f32", 2, first + other * shape.turn_bytes)) do
        ptx [[ add.rn.f32 ${totals[index]}, ${totals[index]}, $sum; ]]
      end
    end
    return totals
  end
end

-- Roughly what a warp runs in a step: for packed weights, and for each 8 rows of x on tensor cores or the one without.
local WEIGHT_INSTRUCTIONS, MMA_INSTRUCTIONS, FMA_INSTRUCTIONS = 165, 30, 170

---What one block of an aligned shape demands, with packed weights.
---@param cell Cell
---@param shape StreamShape
---@return Cost
function stream.cost(cell, shape)
  local row_bytes = shape.step_depth * shape.bits // 8
  local products = 2 * stream.PAIRS * shape.step_depth * shape.rows
  local math_instructions = shape.rows > 1 and MMA_INSTRUCTIONS * shape.rows // ROWS_PER_MMA or FMA_INSTRUCTIONS
  return {
    step = products / (shape.rows > 1 and cell.target.rates.tensor or cell.target.rates.f32),
    step_instructions = WEIGHT_INSTRUCTIONS + math_instructions,
    step_bytes = 2 * stream.PAIRS * row_bytes,
    step_weight_bytes = row_bytes,
    steps_in_flight = 1,
    setup_instructions = 200,
  }
end

return stream

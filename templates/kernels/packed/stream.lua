-- The products of 16 rows of weights with a few rows of x, for layers whose time goes to reading the weights once.
--
-- Each lane loads 16 bytes of two rows of weights straight into registers, unpacks them there, and hands them to
-- mma.sync as its A. The rows of x are its B, so 8 of them cost no more than one. A dot product does not care about the
-- order of its terms: a lane multiplies whatever part of the depth it has loaded by the same part of x.
--
-- The block's warps take turns along the depth, and their sums meet in shared memory, in a fixed order.
local flow = require("common.flow")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")

local stream = { COLUMNS = 16, ROWS_AT_ONCE = 8, WARPS = 4 }
stream.THREADS = 32 * stream.WARPS

local LANES_PER_ROW = 4
local PIECES = 2 -- of each of its rows that a lane has in flight
local SUM_BYTES = 4
local SHARED_ROW_BYTES = (stream.COLUMNS + 4) * SUM_BYTES -- padded, to spread a warp's stores over the banks

---@param bits integer of a weight
---@return integer # weights in a lane's 16 bytes
local function piece_depth(bits)
  return 8 * memory.VECTOR_BYTES // bits
end

---@param bits integer of a weight
---@return integer # of the depth, that a block covers in one step
function stream.step_depth(bits)
  return stream.WARPS * PIECES * LANES_PER_ROW * piece_depth(bits)
end

---@param rows integer of x
---@return integer
function stream.shared_bytes(rows)
  return stream.WARPS * rows * SHARED_ROW_BYTES
end

---@class StreamedProduct
---@field rows integer of x: 8 or 16
---@field depth Int
---@field weights PackedWeights
---@field row_of fun(column: Int): Int the row of the weights for one of the block's columns
---@field x_at fun(row: Int): fun(k: Int, exists: Predicate): Register[] starts to load 8 elements of a row, or zeros
---@field shared Int the address of stream.shared_bytes

---@param kernel Kernel
---@param thread Thread
---@param product StreamedProduct
---@return RegisterTile # the warp's sums: [columns][rows of x]
local function warp_sums(kernel, thread, product)
  local weights, count = product.weights, piece_depth(product.weights.bits)
  local lane_row, lane_k = thread.lane // LANES_PER_ROW, thread.lane % LANES_PER_ROW * count
  local w_rows = { weights:row(product.row_of(lane_row)), weights:row(product.row_of(lane_row + 8)) }
  local x_rows = {}
  for first = 0, product.rows - 1, stream.ROWS_AT_ONCE do
    table.insert(x_rows, product.x_at(lane_row + first))
  end
  local sums = mma.accumulator(stream.COLUMNS, product.rows, "sum")
  sums:clear()

  local function multiply(k, pieces)
    local a = { weights:unpack(pieces[1]), weights:unpack(pieces[2]) }
    for ahead = 0, count - 1, 8 do
      local b = lists.map(x_rows, function(load)
        return load(k + ahead, (k + ahead):lt(product.depth))
      end)
      local a_tile = mma.tile(2, 4, function(i, j)
        return { a[i + 1][ahead // 2 + j + 1] }
      end)
      mma.multiply(kernel, sums, a_tile, mma.tile(#b, 4, function(i, j)
        return { b[i + 1][j + 1] }
      end))
    end
  end

  local warp_depth = LANES_PER_ROW * count
  flow.for_range(thread.warp * (PIECES * warp_depth), product.depth, stream.step_depth(weights.bits), function(first)
    local fetched = {}
    for piece = 0, PIECES - 1 do
      local k = first + lane_k + piece * warp_depth
      fetched[piece] = lists.map(w_rows, function(row)
        return weights:fetch(row, k, count, k:lt(product.depth), true)
      end)
    end
    for piece = 0, PIECES - 1 do
      multiply(first + lane_k + piece * warp_depth, fetched[piece])
    end
  end)
  return sums
end

---The whole block calls this.
---@param kernel Kernel
---@param thread Thread
---@param product StreamedProduct
---@return fun(row: Int, column: Int): Register # reads the finished sum for a row of x and one of the block's columns
function stream.multiply(kernel, thread, product)
  kiln.phase("Stream the weights")
  local sums = warp_sums(kernel, thread, product)

  kiln.phase("Share each warp's sums")
  local warp_bytes = product.rows * SHARED_ROW_BYTES
  local row, column = thread.lane % LANES_PER_ROW * 2, thread.lane // LANES_PER_ROW
  local own = product.shared + thread.warp * warp_bytes + row * SHARED_ROW_BYTES + column * SUM_BYTES
  for i = 0, sums.down - 1 do
    for j = 0, sums.across - 1 do
      for index, sum in ipairs(sums.blocks[i][j]) do
        memory.store("shared", "f32", { sum }, own + ((8 * j + index - 1) * SHARED_ROW_BYTES + 8 * i * SUM_BYTES))
      end
    end
  end
  ptx [[ bar.sync 0; ]]

  return function(x_row, own_column)
    local first = product.shared + x_row * SHARED_ROW_BYTES + own_column * SUM_BYTES
    local total = memory.load("shared", "f32", 1, first)[1]
    for warp = 1, stream.WARPS - 1 do
      ptx [[ add.rn.f32 $total, $total, ${memory.load("shared", "f32", 1, first + warp * warp_bytes)[1]}; ]]
    end
    return total
  end
end

---What one block demands, besides its epilogue.
---@param bits integer
---@param rows integer
---@return Cost
function stream.cost(bits, rows)
  local depth = stream.step_depth(bits)
  local products = depth // stream.WARPS // 16 -- that a warp gives to mma.sync in a step, for each 8 rows of x
  return {
    step = 8 * products * rows // stream.ROWS_AT_ONCE,
    step_instructions = 60 + products * (11 + rows // 4),
    step_bytes = stream.COLUMNS * depth * bits // 8,
    step_weight_bytes = depth * bits // 8,
    steps_in_flight = 1,
    setup_instructions = 200,
  }
end

return stream

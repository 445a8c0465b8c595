-- The math of a tile on tensor cores. Each warp owns tile.warp_m x tile.warp_n sums. For each slice of a stage's depth
-- it loads its rows of A and of B with ldmatrix, and multiplies every pair of them with mma.sync.
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local mma = require("common.mma")
local operand_sums = require("kernels.gemm.operand_sums")
local reduce = require("common.reduce")
local warp = require("common.warp")

local mma_math = {}

local LANES_PER_ROW = 4

---Groups a lane's sums into the epilogue's vectors.
---@param sums RegisterTile
---@param length integer
---@return Vector[]
function mma_math.vectors(sums, length)
  local vectors = {}
  for i = 0, sums.down - 1 do
    local row = sums:row(i)
    for first = 0, #row - 1, length do
      vectors[#vectors + 1] = { row = 8 * i, column = LANES_PER_ROW * first, values = lists.slice(row, first, length) }
    end
  end
  return vectors
end

---The same where B's rows were not permuted. A row's four lanes shuffle sums until each has 8 neighbouring columns.
---@param sums RegisterTile
---@param lane Int
---@return Vector[]
function mma_math.traded_vectors(sums, lane)
  local vectors = mma_math.vectors(sums, 8)
  for _, vector in ipairs(vectors) do
    mma.transpose_quad(lane, vector.values)
  end
  return vectors
end

---@param lane Int
---@param length integer of a vector
---@return Int row of the lane's first result, within its warp's
---@return Int column
function mma_math.lane_origin(lane, length)
  return lane // LANES_PER_ROW, lane % LANES_PER_ROW * length
end

---A row of an operand is spread over four lanes. Lane 4r has row r of each block, which for B is the column r of y.
---@param found OperandSums
---@param lane Int
---@param vectors Vector[]
local function attach_operand_sums(found, lane, vectors)
  reduce.across_lanes(operand_sums.ADD, lists.joined(found.a, found.b), LANES_PER_ROW)
  local b_sums = {}
  for _, sum in ipairs(found.b) do
    for column = 0, 1 do
      table.insert(b_sums, warp.from_lane("s32", sum, (lane % LANES_PER_ROW * 2 + column) * LANES_PER_ROW))
    end
  end
  for _, vector in ipairs(vectors) do
    vector.a_sum = found.a[vector.row // 8 + 1]
    vector.b_sums = lists.slice(b_sums, vector.column // LANES_PER_ROW, #vector.values)
  end
end

---@param tile Tile
---@param thread Thread
---@param b_is_transposed boolean? B's stage is [k][n], not [n][k]
---@return TileMath
function mma_math.new(tile, thread, b_is_transposed)
  -- Without cp.async the copies need registers too, so the largest tile takes half as much of the depth at a time.
  local slice_bytes = not tile.target.cp_async and tile.warp_m * tile.warp_n == 64 * 64 and 16 or 32
  local sums = mma.accumulator(tile.warp_m, tile.warp_n, "sum", tile.precision.sum)
  local a, b = {}, {} -- two sets of each: one is loaded while the other is multiplied
  for set = 0, 1 do
    a[set], b[set] = mma.operand(tile.warp_m, slice_bytes, "a"), mma.operand(tile.warp_n, slice_bytes, "b")
  end

  local warp_row, warp_column = tile:warp_origin(thread.warp)
  local shared_a = { role = "a", row_bytes = tile.row_bytes, depth_bytes = slice_bytes, first_row = warp_row }
  local shared_b = { role = "b", row_bytes = tile.row_bytes, depth_bytes = slice_bytes, first_row = warp_column }
  if b_is_transposed then
    local panel, column = warp_column:divmod(loaders.PANEL_COLUMNS)
    shared_b.is_transposed, shared_b.row_bytes = true, loaders.PANEL_ROW_BYTES
    shared_b.first_row, shared_b.first_byte = panel * tile.k, column * tile.precision.weight.bytes
  end
  local load_a, load_b = mma.loader(thread.lane, shared_a), mma.loader(thread.lane, shared_b)
  local _, b_start = tile:operand("b")

  local function load(slice, stage, a_stage)
    local first_byte, b_first_row = slice * slice_bytes, b_start // shared_b.row_bytes
    load_a(a[slice % 2], a_stage or stage, 0, first_byte)
    if b_is_transposed then
      load_b(b[slice % 2], stage, b_first_row + first_byte // tile.precision.weight.bytes, 0)
    else
      load_b(b[slice % 2], stage, b_first_row, first_byte)
    end
  end

  local found = tile.finds_sums and operand_sums.new(tile, sums.down, sums.across)
  local function multiply(slice)
    mma.multiply(tile, sums, a[slice % 2], b[slice % 2])
    if found then
      found:add(a[slice % 2]:rows(), b[slice % 2]:rows())
    end
  end

  local function results()
    local vectors = b_is_transposed and mma_math.traded_vectors(sums, thread.lane)
      or mma_math.vectors(sums, tile.vector)
    if found then
      attach_operand_sums(found, thread.lane, vectors)
    end
    local row, column = mma_math.lane_origin(thread.lane, #vectors[1].values)
    return vectors, warp_row + row, warp_column + column
  end

  sums:clear()
  local slices = tile.row_bytes // slice_bytes
  return { slices = slices, sums = sums:in_mma_order(), load = load, multiply = multiply, results = results }
end

return mma_math

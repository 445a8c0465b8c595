-- The geometry of one block's share of a GEMM: tile.m x tile.n results, summed over the depth in steps of tile.k.
-- Everything here is known when baking.
--
-- Shared memory holds a ring of stages, one for each step in flight. A stage has tile.m rows of A and then tile.n rows
-- of B, each `row_bytes` of the depth long, and swizzled (common/swizzle.lua).
--
-- The math gives a lane only one or two neighbouring columns at a time. So B's rows are permuted as they are loaded,
-- such that a lane's sums are 16 consecutive bytes of y. The epilogue then stores vectors straight from registers.
local mma = require("common.mma")

---A threadblock tile, as a template chooses it.
---@class Shape
---@field m integer
---@field n integer
---@field warps_m integer warps along m
---@field warps_n integer
---@field row_bytes integer? of the depth in one step: 64 (default) or 128
---@field has_one_step boolean? the whole depth fits one, so there is one stage and no pipeline
---@field finds_sums boolean? the math also sums each row of A and of B, for their zero points (integer_results.lua)

---@class Tile: Shape, Cell
---@field row_bytes integer
---@field k integer elements of the depth in one step
---@field warp_m integer rows of one warp's share
---@field warp_n integer
---@field threads integer
---@field stages integer
---@field stage_bytes integer
---@field b_start integer bytes into a stage
---@field shared_bytes integer of all the stages
---@field uses_mma boolean whether tensor cores do the math
---@field lanes_across integer lanes that share a row of sums
---@field lane_columns integer neighbouring columns that the math gives one lane
---@field vector integer neighbouring columns that a lane has once B is permuted
local Tile = {}
Tile.__index = Tile

local MAX_STAGES = 4
local MIN_RESIDENT_THREADS = 256 -- the stages leave room for 8 warps on a multiprocessor

---@param cell Cell
---@param shape Shape
---@param is_async boolean whether both operands arrive by cp.async. Through registers, two stages are enough.
---@return Tile
function Tile.new(cell, shape, is_async)
  local precision, target = cell.precision, cell.target
  assert(precision.weight.bits == precision.input.bits, "this GEMM multiplies operands of one width")
  local tile = setmetatable({ precision = precision, target = target }, Tile)
  tile.m, tile.n, tile.warps_m, tile.warps_n = shape.m, shape.n, shape.warps_m, shape.warps_n
  tile.warp_m, tile.warp_n = tile.m // tile.warps_m, tile.n // tile.warps_n
  tile.threads = 32 * tile.warps_m * tile.warps_n
  tile.finds_sums = shape.finds_sums
  tile.row_bytes = shape.row_bytes or 64
  tile.k = tile.row_bytes // precision.input.bytes

  tile.uses_mma = mma.is_available(cell)
  tile.lanes_across = tile.uses_mma and 4 or 8
  tile.lane_columns = tile.uses_mma and 2 or 1
  tile.vector = math.min(precision.output.per_vector, math.min(tile.warp_n & -tile.warp_n, 32) // tile.lanes_across)

  local resident_blocks = math.max(1, MIN_RESIDENT_THREADS // tile.threads)
  local available = target.shared_per_sm // resident_blocks - target.shared_reserved
  tile.b_start = tile.m * tile.row_bytes
  tile.stage_bytes = (tile.m + tile.n) * tile.row_bytes
  tile.stages = shape.has_one_step and 1 or is_async and math.min(MAX_STAGES, available // tile.stage_bytes) or 2
  tile.shared_bytes = tile.stages * tile.stage_bytes
  return tile
end

---@param side "a"|"b"
---@return integer rows of that operand in a stage
---@return integer offset of the first, in bytes
function Tile:operand(side)
  if side == "a" then
    return self.m, 0
  end
  return self.n, self.b_start
end

---The permutation of B: which column of the tile belongs in a row of its stage.
---Within a group of rows, the math counts (piece, lane, column), and a vector needs (lane, piece, column).
---With mma.sync and a 16-bit y, lane 0 gets the sums of rows 0, 1, 8, 9, 16, 17, 24 and 25, so those rows are loaded
---with columns 0 to 7.
---@param row Int
---@param further integer rows below that one. Whole groups of them need no arithmetic of their own.
---@return Int
function Tile:column_in(row, further)
  local group_rows = self.lanes_across * self.vector
  local group, in_group = (row + further % group_rows):divmod(group_rows)
  local piece, in_piece = in_group:divmod(self.lanes_across * self.lane_columns)
  local lane, column = in_piece:divmod(self.lane_columns)
  local permuted = group * group_rows + lane * self.vector + piece * self.lane_columns + column
  return permuted + further // group_rows * group_rows
end

---@param warp Int
---@return Int row the warp's first in the tile
---@return Int column
function Tile:warp_origin(warp)
  return warp // self.warps_n * self.warp_m, warp % self.warps_n * self.warp_n
end

return Tile

-- The one tiled GEMM, y = epilogue(A * transpose(B)), of which linear, matmul and convolution are all instances.
--
-- A is [m][k] and B is [n][k]; "the depth" is the k axis.
--
-- A block computes one tile of y (tile.lua). The operation supplies a loader for each operand (loaders.lua) and says
-- where results go (results.lua). This file puts them around the main loop (mainloop.lua), and describes the kernel to
-- the generator as a variant. With few tiles, the runtime splits the depth among several blocks (common/split.lua).
local Tile = require("kernels.gemm.tile")
local epilogue = require("epilogue.epilogue")
local flow = require("common.flow")
local grid = require("common.grid")
local integer_results = require("kernels.gemm.integer_results")
local lists = require("common.lists")
local mainloop = require("kernels.gemm.mainloop")
local memory = require("common.memory")
local mma = require("common.mma")
local prefetch = require("common.prefetch")
local results = require("kernels.gemm.results")
local split = require("common.split")

local core = {}

core.PRECISIONS = { "f32", "f16", "bf16", "f64", "tf32" }
core.MIXED_PRECISIONS = { "f16_bias32", "bf16_bias32", "f16_out32", "bf16_out32" }
core.INTEGER_PRECISIONS = {
  "i8_to_i8", "i8_to_u8", "i8_to_f16", "i8_to_bf16", "i8_to_f32", "i8_to_i32",
  "u8_to_u8", "u8_to_i8", "u8_to_f16", "u8_to_bf16", "u8_to_f32", "u8_to_i32",
}

local LOG2_BAND_ROWS = 3
local MAX_SUMS_TO_SPLIT = 224 * 64 -- a larger tile is only chosen for problems that fill the device without split-K

---Reorders the blocks as CUTLASS's threadblock swizzle does. Those that run together take a band of 8 rows of tiles
---column by column, and so share more of their operands in L2. The rows after the last such band form bands of
---4, 2 and 1, so that a large B is not read from DRAM again for each of them.
---@param args Args
---@param across Int the block's place along the grid's first axis
---@param down Int and along its second
---@return Int across of the block's tile
---@return Int down
function core.in_bands(args, across, down)
  local highest_difference = u32.variable() -- the grid's height has a 1 in this bit, so the band of that size is whole
  ptx [[ bfind.u32 $highest_difference, ${down ~ args.launch.blocks[1]}; ]]
  local log2_rows = highest_difference:min(LOG2_BAND_ROWS)
  local last_row = (u32(1) << log2_rows) - 1
  local in_band = (down & last_row) * args.launch.blocks[0] + across
  return in_band >> log2_rows, down - (down & last_row) + (in_band & last_row)
end

---A block's tile, on a grid of { columns, rows, batches }.
---@param args Args
---@param number Int? default: this block's
---@return Int across
---@return Int down
---@return Int batch
function core.tile_position(args, number)
  local across, down, batch = grid.position(args, 3, number)
  across, down = core.in_bands(args, across, down)
  return across, down, batch
end

---One block's part of an operation.
---@class Problem
---@field depth Int
---@field a Loader
---@field b Loader
---@field output TileOutput
---@field math TileMath? for stages with a layout of their own
---@field while_filling fun()? runs once the first stages are on their way; a barrier follows
---@field afterwards fun()? runs after the epilogue
---@field x_zero Int? the zero point of an integer A
---@field rows_of_w_before Int? in the earlier matrices of a batch

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param problem Problem
---@param address Int in shared memory, for the channels' numbers
---@return TileEnding
function core.ending(kernel, args, thread, tile, problem, address)
  assert(results.channel_count(tile, problem.output) <= tile.threads, "a tile needs a thread for each of its channels")
  return (tile.precision.is_integer and integer_results or results.ending)(kernel, args, thread, tile, problem, address)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param can_split boolean
---@param problem Problem
local function compute_tile(kernel, args, thread, tile, can_split, problem)
  local tile_math = problem.math or mainloop.new_math(tile, thread, problem.b)
  local ending = core.ending(kernel, args, thread, tile, problem, memory.shared())

  local function accumulate(first, last)
    mainloop.run({
      tile = tile,
      a = problem.a,
      b = problem.b,
      math = tile_math,
      ring = memory.shared(),
      first = first,
      last = last,
      while_filling = function()
        ending.prepare()
        results.prefetch_inputs(kernel, args, thread, tile, problem.output)
        if problem.while_filling then
          problem.while_filling()
        end
      end,
    })
  end

  if can_split then
    split.sums(kernel, args, thread, tile.threads, tile_math.sums, function()
      accumulate(split.range(args, problem.depth))
    end)
    flow.when(args.launch.finishing:ne(0), ending.prepare) -- the launch that adds up the splits skips the main loop
  else
    accumulate(u32(0), problem.depth)
  end

  kiln.phase("Share the channels' numbers, where the ring was")
  ending.share()
  ptx [[ bar.sync 0; ]]
  local vectors, row, column = tile_math.results()
  epilogue.run(ending.stages(row, column), vectors, results.spare_registers(problem.output, vectors))
  if problem.afterwards then
    problem.afterwards()
  end
end

---@class GemmVariant
---@field name string
---@field aliases string[]?
---@field family string names the kernel, with the precision and the variant's name
---@field shape Shape?
---@field is_async boolean? whether both operands arrive by cp.async
---@field new_tile (fun(cell: Cell): Tile)? in place of those two, for stages with a layout of their own
---@field depth string? the parameter that the main loop goes along; default: `k`
---@field prefetches boolean? its operation has the group `prefetch`, and it acts on it
---@field never_splits boolean? the depth
---@field extra_shared integer? bytes after the ring
---@field requires Requirement[]?
---@field grid Axis[]
---@field cost fun(tile: Tile): Cost
---@field problem fun(kernel: Kernel, args: Args, thread: Thread, tile: Tile): Problem

---@param cell Cell
---@param spec GemmVariant its operation has the parameters `k`, `channel` and `output`
---@return Variant
function core.variant(cell, spec)
  -- Without tensor cores for it, tf32 is plain f32, and shares that precision's kernels.
  local precision = not mma.is_available(cell) and cell.precision.mode_of or cell.precision
  precision = precision.kernels_of or precision
  local its_cell = { precision = precision, target = cell.target }
  local tile = spec.new_tile and spec.new_tile(its_cell) or Tile.new(its_cell, spec.shape, spec.is_async)
  local can_split = tile.m * tile.n <= MAX_SUMS_TO_SPLIT and tile.stages > 1 and not tile.finds_sums
  can_split = can_split and not spec.never_splits
  local requires = lists.joined(
    spec.requires or {},
    tile.stages == 1 and { { "k", at_most = tile.k } } or {},
    precision.is_integer and not tile.finds_sums and { { "q_lacks_sums", equals = 0 } } or {}
  )
  return {
    name = spec.name,
    aliases = spec.aliases,
    kernel = ("%s%s_%s_%s"):format(precision.is_integer and "q" or "", spec.family, precision.name, spec.name),
    threads = tile.threads,
    shared = tile.shared_bytes + (spec.extra_shared or 0),
    requires = requires,
    grid = spec.grid,
    depth = { spec.depth or "k", tile.k },
    partial_bytes = can_split and tile.m * tile.n * precision.sum.bytes or nil,
    cost = spec.cost(tile),
    body = function(kernel, args, thread)
      kiln.phase("Find the tile and its operands")
      compute_tile(kernel, args, thread, tile, can_split, spec.problem(kernel, args, thread, tile))
      if spec.prefetches then
        prefetch.for_next_kernel(args.prefetch, thread, tile.threads)
      end
    end,
  }
end

return core

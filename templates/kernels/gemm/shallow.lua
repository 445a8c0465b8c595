-- y = x * transpose(w) for a depth so short that all of it fits shared memory, as in a network's 1 x 1 expansions.
--
-- A tile of such a product has little math, so a block that computed only one would spend most of its life setting up
-- and waiting. Here a block is persistent and weight-stationary: it loads one tile of w and its channels' numbers, and
-- then walks down the rows of x. The next tile of x arrives during the epilogue, and the residual during the math.
--
-- Shared memory has one of the GEMM's stages (tile.lua) for each step of the depth, and then the channels' numbers.
local Tile = require("kernels.gemm.tile")
local channels = require("epilogue.channels")
local copy = require("common.copy")
local core = require("kernels.gemm.core")
local cost = require("kernels.gemm.cost")
local epilogue = require("epilogue.epilogue")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local mainloop = require("kernels.gemm.mainloop")
local memory = require("common.memory")
local mma = require("common.mma")
local plain = require("kernels.gemm.plain")
local prefetch = require("common.prefetch")
local requantize = require("epilogue.requantize")
local shapes = require("kernels.gemm.shapes")
local sources = require("kernels.gemm.sources")

local shallow = {}

---@class ShallowShape: Shape
---@field steps integer of the depth that there is room for
---@field min_resident integer blocks. Each waits for its loads at times, so it takes several to keep the pipes busy

---@type ShallowShape[]
local FOR_FLOATS = {
  { m = 128, n = 64, warps_m = 2, warps_n = 2, steps = 3, min_resident = 3 },
  { m = 64, n = 96, warps_m = 4, warps_n = 1, steps = 1, min_resident = 4 },
  { m = 64, n = 64, warps_m = 2, warps_n = 2, steps = 4, min_resident = 4 },
  { m = 64, n = 32, warps_m = 4, warps_n = 1, steps = 5, min_resident = 5 },
}

---@type ShallowShape[]
local FOR_INTEGERS = { { m = 64, n = 64, warps_m = 2, warps_n = 2, steps = 4, min_resident = 4 } }

---Starts to copy the whole depth of some operands, in one group of copies for each stage.
---@param args Args
---@param tile Tile
---@param operands Loader[]
local function fetch(args, tile, operands)
  for step = 0, tile.stages - 1 do
    local stage, k = memory.shared(step * tile.stage_bytes), step * tile.k
    flow.when(step == 0 and pred(true) or args.k:gt(k), function()
      copy.all(lists.map(operands, function(operand)
        return operand.fetch(stage, u32(k), s32(args.k) - k)
      end))()
    end)
    copy.commit(tile.target)
  end
end

---Multiplies each stage as it arrives. The loop is unrolled, so the first products need no sums of zero.
---@param args Args
---@param tile Tile
---@param tile_math TileMath
local function multiply(args, tile, tile_math)
  flow.block(function(leave_if)
    for step = 0, tile.stages - 1 do
      leave_if(step > 0 and args.k:le(step * tile.k) or pred(false))
      copy.wait(tile.target, tile.stages - 1 - step)
      for slice = 0, tile_math.slices - 1 do
        local is_worth_skipping = step == 0 and slice > 0 -- under a short depth, it is half of all the math
        leave_if(is_worth_skipping and args.k:le(slice * tile.k // tile_math.slices) or pred(false))
        tile_math.load(slice, memory.shared(step * tile.stage_bytes))
        tile_math.multiply(slice)
      end
    end
  end)
end

---Computes the tile of a given number, and then every `rows_apart` rows another, down to the end of its matrix.
---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param number Int
---@param rows_apart Int
---@param after_each fun()
local function compute_column(kernel, args, thread, tile, number, rows_apart, after_each)
  kiln.phase("Find the column of tiles, and copy its w and its first x")
  local across, down, batch = grid.position(args, 3, number)
  local first_row = u32.variable(down * tile.m)
  local at = plain.tile_at(kernel, args, first_row, across * tile.n, batch)

  local function x_loader(first)
    local rows = { first = first, count = args.m }
    local x = sources.row_major(tile.precision.input, args.x + batch * args.x_batch_bytes, args.x_row_bytes, rows)
    return loaders.along_depth(tile, thread, "a", x, 16)
  end
  local w = sources.row_major(tile.precision.weight, args.w + batch * args.w_batch_bytes, args.w_row_bytes, at.columns)
  local x_zero = tile.precision.is_integer and requantize.x_zero(kernel, args) or nil
  ---@type Problem
  local problem = {
    depth = args.k,
    x_zero = x_zero,
    rows_of_w_before = x_zero and batch * args.n,
    a = x_loader(first_row),
    b = loaders.along_depth(tile, thread, "b", w, 16),
    output = at.output,
  }
  local ending = core.ending(kernel, args, thread, tile, problem, memory.shared(tile.shared_bytes))
  fetch(args, tile, { problem.b, problem.a }) -- w first, since it is the likelier to come from DRAM
  ending.prepare()

  local is_first = pred.variable(true)
  flow.do_while(function()
    local tile_math, next_row = mainloop.new_math(tile, thread, problem.b), first_row + rows_apart
    local has_next = next_row:lt(args.m)
    local vectors, row, column = tile_math.results()
    epilogue.run(ending.stages(row, column), vectors, nil, function()
      kiln.phase("Multiply")
      multiply(args, tile, tile_math)
      flow.when(is_first, ending.share)
      is_first:set(false)
      kiln.phase("Copy the next x")
      ptx [[ bar.sync 0; ]] -- every warp has read this x, and may read the channels' numbers
      flow.when(has_next, function()
        fetch(args, tile, { x_loader(next_row) })
      end)
    end)
    first_row:set(next_row)
    after_each()
    return has_next
  end, true)
end

---Tiles are numbered across first, so that the blocks which read the same rows of x run together. A block takes every
---`stride`-th tile. It stays in its column if the stride is a multiple of the columns, for which a few blocks may stay
---idle. Where that would take more than a quarter of them, all work, and each tile loads its own w.
---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
local function body(kernel, args, thread, tile)
  local blocks, tiles = u32("%nctaid.x"), args.launch.blocks
  local blocks_down, left_over = blocks:divmod(tiles[0])
  local keeps_w = (4 * left_over):le(blocks)
  local idle = keeps_w:select(left_over, 0) -- the grid's first blocks, because its last ones prefetch
  local stride, rows_apart = blocks - idle, keeps_w:select(blocks_down * tile.m, args.m):min(args.m)
  flow.return_if(u32("%ctaid.x"):lt(idle))

  local number = u32.variable(u32("%ctaid.x") - idle)
  flow.do_while(function()
    compute_column(kernel, args, thread, tile, number, rows_apart, function()
      number:set(number + stride)
    end)
    ptx [[ bar.sync 0; ]]
    return number:lt(tiles[0] * tiles[1] * tiles[2])
  end, true)
  kiln.phase("Prefetch for the next kernel")
  prefetch.from_thread(args.prefetch, thread, tile.threads)
end

---@param cell Cell on tensor cores
---@param shape ShallowShape
---@return Variant
local function variant(cell, shape)
  local precision, name = cell.precision.kernels_of or cell.precision, ("%dx%d_shallow"):format(shape.m, shape.n)
  local tile = Tile.new({ precision = precision, target = cell.target }, shape, true)
  tile.stages, tile.shared_bytes = shape.steps, shape.steps * tile.stage_bytes
  return {
    name = name,
    kernel = ("%slinear_%s_%s"):format(precision.is_integer and "q" or "", precision.name, name),
    threads = tile.threads,
    shared = tile.shared_bytes + (precision.is_integer and 2 or 1) * channels.table_bytes(tile, tile.n),
    persistent = true,
    min_resident = shape.min_resident,
    requires = lists.joined(
      plain.aligned(cell, 16),
      { { "k", at_most = shape.steps * tile.k } },
      precision.is_integer and { { "q_lacks_sums", equals = 0 } } or {}
    ),
    grid = plain.grid(shape),
    depth = { "k", tile.k },
    cost = cost.shallow(tile),
    body = function(kernel, args, thread)
      body(kernel, args, thread, tile)
    end,
  }
end

---@param cell Cell
---@return Variant[]
function shallow.variants(cell)
  local is_8_bit = cell.precision.is_integer and cell.precision.output.bits == 8 and mma.is_available(cell)
  return lists.map(shapes.has_every_variant(cell) and FOR_FLOATS or is_8_bit and FOR_INTEGERS or {}, function(shape)
    return (cell.target.cp_async or shape.steps == 1) and variant(cell, shape) or nil
  end)
end

return shallow

-- y = activation(norm(x) * transpose(w) + bias): a transformer's norm and the layer after it, in one launch.
--
-- A block keeps its rows of x in shared memory, so the GEMM's ring holds only w. Every block normalises its rows for
-- itself, so the tiles are short and wide.
--
-- It takes only f16, whose squares cannot overflow f32. Another type would need the second, scaled attempt of `norm`.
local NormalisedRows = require("kernels.gemm.normalised_rows")
local Tile = require("kernels.gemm.tile")
local copy = require("common.copy")
local core = require("kernels.gemm.core")
local cost = require("kernels.gemm.cost")
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local mainloop = require("kernels.gemm.mainloop")
local memory = require("common.memory")
local plain = require("kernels.gemm.plain")
local prefetch = require("common.prefetch")
local sources = require("kernels.gemm.sources")

local PARAMS = kiln.params("norm_linear", lists.joined(plain.MEMBERS, {
  { "norm", NormalisedRows.params, prefix = "norm_" },
  { "alignment", "u32" }, -- a power of two, up to 16, that divides the start and the length of each row but those of y
  { "prefetch", prefetch.params, prefix = "prefetch_" },
}))

---@class NormLinearShape: Shape
---@field stages integer

-- The widths of transformers' layers are multiples of these tiles' n.
---@type NormLinearShape[]
local SHAPES = {
  { m = 64, n = 384, warps_m = 1, warps_n = 12, stages = 3 },
  { m = 64, n = 288, warps_m = 2, warps_n = 6, stages = 4 },
  { m = 64, n = 192, warps_m = 2, warps_n = 4, stages = 4 },
}
local GENERAL = { m = 32, n = 64, warps_m = 2, warps_n = 2, stages = 2 }

---@param cell Cell
---@param shape NormLinearShape
---@return Tile # whose stages hold only B
local function new_tile(cell, shape)
  local tile = Tile.new(cell, shape, true)
  tile.b_start, tile.stage_bytes, tile.stages = 0, tile.n * tile.row_bytes, shape.stages
  tile.shared_bytes = tile.stages * tile.stage_bytes
  return tile
end

---The GEMM's math, with A from the rows. The main loop loads each step's first slice once, in order.
---@param tile Tile
---@param thread Thread
---@param rows NormalisedRows
---@param b Loader
---@return TileMath
local function math_on(tile, thread, rows, b)
  local tile_math = mainloop.new_math(tile, thread, b)
  local step, next_step = u32.variable(0), u32.variable(rows.address)
  local function load(slice, stage)
    if slice == 0 then
      step:set(next_step)
      next_step:set(step + NormalisedRows.step_bytes(tile))
    end
    tile_math.load(slice, stage, step)
  end
  return setmetatable({ load = load }, { __index = tile_math })
end

---@type Loader
local COPIES_NOTHING = {
  can_spread = true,
  fetch = function()
    return copy.all({})
  end,
}

---Starts the rest of the tile's w on its way to L2, in the order of its use. DRAM would otherwise be idle while the
---block normalises, and then hold up the main loop.
---@param args Args
---@param thread Thread
---@param tile Tile
---@param columns Span
local function prefetch_w(args, thread, tile, columns)
  local column = columns.first + thread
  local row, has_row = args.w + column * args.w_row_bytes, column:lt(args.n, thread:lt(tile.n))
  local bytes = tile.precision.weight.bytes
  for first = prefetch.LINE_BYTES // bytes, NormalisedRows.MAX_DEPTH - 1, prefetch.LINE_BYTES // bytes do
    ptx [[ @${args.k:gt(first, has_row)} prefetch.global.L2 [${row + first * bytes}]; ]]
  end
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param width integer bytes in one copy
---@return Problem
local function problem(kernel, args, thread, tile, width)
  local at = plain.locate(kernel, args, tile)
  local rows = NormalisedRows.new(args, thread, tile, at, width, memory.shared(tile.shared_bytes))
  local normalise = rows:fetch()
  local w = sources.row_major(kernel.precision.weight, args.w, args.w_row_bytes, at.columns)
  local b = loaders.along_depth(tile, thread, "b", w, width)
  local tile_math = math_on(tile, thread, rows, b)

  local function while_filling()
    copy.wait(tile.target, tile.stages - 1)
    prefetch_w(args, thread, tile, at.columns) -- only now, so that no warp's first loads wait behind it
    normalise()
    for _, sum in ipairs(tile_math.sums) do -- cleared again, so that their registers are free until here
      ptx [[ mov.f32 $sum, 0.0; ]]
    end
  end
  return {
    depth = args.k,
    a = COPIES_NOTHING,
    b = b,
    math = tile_math,
    output = at.output,
    while_filling = while_filling,
    afterwards = function()
      rows:write_normed()
    end,
  }
end

---@param cell Cell
---@param name string
---@param shape NormLinearShape
---@param width integer
---@return Variant
local function variant(cell, name, shape, width)
  return core.variant(cell, {
    name = name,
    family = "norm_linear",
    prefetches = true,
    never_splits = true,
    new_tile = function(its_cell)
      return new_tile(its_cell, shape)
    end,
    extra_shared = NormalisedRows.bytes(new_tile(cell, shape)),
    requires = name ~= "general" and { { "alignment", at_least = width } } or nil,
    grid = plain.grid(shape),
    cost = function(tile)
      return cost.norm_linear(tile, width)
    end,
    problem = function(kernel, args, thread, tile)
      return problem(kernel, args, thread, tile, width)
    end,
  })
end

kiln.operation {
  name = "norm_linear",
  precisions = { "f16" },
  activations = "shared",
  params = PARAMS,
  variants = function(cell)
    local tuned = lists.map(SHAPES, function(shape)
      local made = variant(cell, ("%dx%d"):format(shape.m, shape.n), shape, memory.VECTOR_BYTES)
      return made.shared <= cell.target.portable_shared and made or nil
    end)
    return lists.joined(tuned, { variant(cell, "general", GENERAL, cell.precision.input.bytes) })
  end,
}

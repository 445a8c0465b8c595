-- An inverted residual block with a 3 x 3 filter, on tensor cores. Its wide middle never leaves the multiprocessor.
--
-- A block copies the x under its tile to shared memory, once. Its warps then expand and convolve all the middle
-- channels (middle.lua), and after a barrier they project them (projection.lua). The numbers of channels are run-time
-- loops, so a variant fixes only the stride, and how many channels its shared memory has room for.
local Tile = require("kernels.inverted_residual.tile")
local copies = require("kernels.inverted_residual.copies")
local copy = require("common.copy")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local middle = require("kernels.inverted_residual.middle")
local mma = require("common.mma")
local projection = require("kernels.inverted_residual.projection")
local warps = require("common.warp")
local window = require("common.sliding_window")

local tiled = {}

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile BlockTile
local function body(kernel, args, thread, tile)
  kiln.phase("Copy x and the first weights")
  local across, down, image = grid.position(args, 3)
  local origin = { image = image, top = down * Tile.HEIGHT, left = across * Tile.WIDTH }
  local warp = warps.uniform(thread.warp) -- so that loops over its channels get no code for divergence
  local weights = memory.shared(tile.weights_offset) + warp * tile.warp_bytes
  local fetch_weights = copies.weight_fetcher(kernel, args, thread.lane, tile, weights)
  fetch_weights(warp * Tile.CHUNK)
  copies.start_x(kernel, args, thread, tile, origin)
  copy.commit(kernel.target)
  copies.prefetch_weights(kernel, args, thread, tile)
  middle.clear_last_group(args, thread, tile)
  copy.wait(kernel.target, 0)

  middle.compute(kernel, args, warp, thread.lane, tile, origin, weights, fetch_weights)
  projection.compute(kernel, args, warp, thread.lane, tile, origin)
end

local INSTRUCTIONS = { setup = 400, chunk = 250, input_pair = 10 } -- rounded from those of the machine code

---The rule knows one depth, which here is the middle channels. The input channels are taken to be the most that fit.
---@param cell Cell
---@param tile BlockTile
---@return Cost
local function cost_of(cell, tile)
  local channels, slices = tile.warps * Tile.CHUNK, tile.max_in // Tile.SLICE
  return {
    step = channels * tile.max_in * (8 * tile.input_pairs + Tile.PIXELS) / cell.target.rates.tensor,
    step_instructions = INSTRUCTIONS.chunk + tile.input_pairs * (INSTRUCTIONS.input_pair + 1.5 * slices),
    step_bytes = 2 * channels * slices * Tile.SLICE_BYTES,
    steps_in_flight = 2,
    setup_instructions = INSTRUCTIONS.setup,
    setup_bytes = tile.middle_offset + Tile.PIXELS * slices * Tile.SLICE_BYTES,
  }
end

---@param cell Cell
---@param tile BlockTile
---@return Variant
local function variant(cell, tile)
  local per_vector = cell.precision.input.per_vector
  return {
    name = ("stride%d_warps%d"):format(tile.stride, tile.warps),
    threads = tile.threads,
    shared = tile.shared_bytes,
    min_resident = tile.min_resident,
    requires = lists.joined(window.square(Tile.FILTER_SIDE, tile.stride), {
      { "in_channels", at_most = tile.max_in },
      { "middle_channels", at_most = tile.max_middle },
      { "in_channels", multiple_of = per_vector },
      { "middle_channels", multiple_of = per_vector },
      { "out_channels", multiple_of = 2 },
      { "x_alignment", at_least = memory.VECTOR_BYTES },
      { "weight_alignment", at_least = memory.VECTOR_BYTES },
    }),
    grid = { { window.OUTPUT_WIDTH, Tile.WIDTH }, { window.OUTPUT_HEIGHT, Tile.HEIGHT }, { "batch", 1 } },
    depth = { "middle_channels", tile.warps * Tile.CHUNK },
    cost = cost_of(cell, tile),
    body = function(kernel, args, thread)
      body(kernel, args, thread, tile)
    end,
  }
end

-- Early layers have many tiles and few channels, so several small blocks share a multiprocessor. Networks expand
-- sixfold, so three warps divide their chunks evenly. Late layers have about one tile for each multiprocessor, and need
-- larger blocks. One of 12 warps at a stride of 2 would save MobileNetV2 one percent on the clock, for 25 KB.
local TILES = {
  Tile.new { stride = 1, max_in = 32, max_middle = 192, warps = 3, warp_out = 8, min_resident = 4 },
  Tile.new { stride = 2, max_in = 32, max_middle = 192, warps = 3, warp_out = 8, min_resident = 4 },
  Tile.new { stride = 1, max_in = 96, max_middle = 576, warps = 8, warp_out = 16, min_resident = 1 },
}

---@param cell Cell
---@return Variant[]
function tiled.variants(cell)
  return lists.map(mma.is_available(cell) and cell.target.cp_async and TILES or {}, function(tile)
    return variant(cell, tile)
  end)
end

return tiled

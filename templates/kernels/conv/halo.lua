-- A 3 x 3 convolution with a stride of 1 and a padding of 1, from a tile of x in shared memory. The implicit GEMM
-- fetches each input nine times, once for each tap. This fetches it once, and a tap is only an offset in the tile.
--
-- The images are numbered as one long line of *positions*, with one position of padding after each row and one row of
-- them after each image. A window's taps then lie at the same nine distances from every position. A block computes
-- tile.m consecutive positions, of which those in the padding are not stored.
--
-- It runs the GEMM's main loop. A step is 32 bytes of the channels under all nine taps, and a stage holds:
--   x  [2 halves of the step][positions of the tile and of its halo][16 bytes]
--   w  [9 taps][tile.n][32 bytes], swizzled
--
-- A warp has `run` blocks of 16 rows, where row r of block i is its position r * run + i. So the inputs of block i
-- under one tap are those of block i + 1 under the tap to its left, and run + 2 loads serve a row of the filter.
local Tile = require("kernels.gemm.tile")
local copy = require("common.copy")
local core = require("kernels.gemm.core")
local cost = require("kernels.gemm.cost")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")
local mma_math = require("kernels.gemm.mma_math")
local quantized = require("common.quantized")
local requantize = require("epilogue.requantize")
local results = require("kernels.gemm.results")
local sources = require("kernels.gemm.sources")
local swizzle = require("common.swizzle")
local window = require("common.sliding_window")

local halo = {}

local HEIGHT, WIDTH = window.HEIGHT, window.WIDTH
local SIDE, TAPS = 3, 9
local STEP_BYTES, HALF_BYTES = 32, memory.VECTOR_BYTES

-- `positions` is zero unless the window is this one.
halo.params = kiln.group("halo", {
  { "positions", "u32" }, -- up to the last pixel
  { "row_positions", "divisor" }, -- the width and 1
  { "image_rows", "divisor" }, -- the height and 1
})

---@class HaloConvShape: Shape
---@field max_width integer of x, which the halo has room for
---@field stages integer

---@class HaloConvTile: Tile
---@field run integer odd, so that the rows of one ldmatrix lie in different banks
---@field halo_positions integer that a stage has room for
---@field half_bytes integer from the first half of x to the second
---@field w_start integer in a stage

---@param cell Cell
---@param shape HaloConvShape
---@return HaloConvTile
local function new_tile(cell, shape)
  local tile = Tile.new(cell, shape, true) --[[@as HaloConvTile]]
  tile.run = tile.warp_m // 16
  assert(tile.run % 2 == 1, "a warp needs an odd number of blocks of rows")
  tile.halo_positions = tile.m + 2 * (shape.max_width + 2)
  tile.half_bytes = ((tile.halo_positions + 3) // 8 * 8 + 4) * HALF_BYTES -- a copy's two halves fill different banks
  tile.w_start = 2 * tile.half_bytes
  tile.stage_bytes, tile.stages = tile.w_start + TAPS * tile.n * STEP_BYTES, shape.stages
  tile.shared_bytes = tile.stages * tile.stage_bytes
  return tile
end

---@param args Args
---@param position Int one before the first wraps around, and so lies past the last
---@param guard Predicate?
---@return Int pixel counted over the whole batch
---@return Predicate exists
local function pixel_at(args, position, guard)
  local height, width = args.window.input[HEIGHT], args.window.input[WIDTH]
  local line, column = position:divmod(args.halo.row_positions)
  local image, row = line:divmod(args.halo.image_rows)
  return (line - image) * width + column, column:lt(width, row:lt(height, position:lt(args.halo.positions, guard)))
end

---Two neighbouring threads copy one position.
---@param args Args
---@param thread Thread
---@param tile HaloConvTile
---@param x Int the address of the group's first channel
---@param first Int the tile's first position
---@param padding Int?
---@return Loader
local function x_loader(args, thread, tile, x, first, padding)
  local own_position, half = thread // 2, thread % 2
  local own_k, reach = half * tile.precision.input.per_vector, args.halo.row_positions + 1
  local pixel_bytes, needed = u32(args.window.x_axis_bytes[WIDTH]), tile.m + 2 * reach - own_position
  local pixels = {} -- of each of the thread's positions, or -1
  for ahead = 0, tile.halo_positions - 1, tile.threads // 2 do
    local pixel, exists = pixel_at(args, first - reach + own_position + ahead, s32(needed):gt(ahead))
    table.insert(pixels, exists:select(s32(pixel), -1))
  end

  local function fetch(stage, k, depth_left, is_due)
    local from, has_channels = x + (k + own_k) * u64(tile.precision.input.bytes), depth_left:gt(s32(own_k))
    local to, pending = stage + half * tile.half_bytes + own_position * HALF_BYTES, {}
    for index, pixel in ipairs(pixels) do
      if not is_due or is_due() then
        local ahead = (index - 1) * (tile.threads // 2)
        local is_needed = ahead + tile.threads // 2 > tile.m and s32(needed):gt(ahead) or nil
        local source, exists = from + u32(pixel) * u64(pixel_bytes), pixel:ge(0, has_channels)
        local place = to + ahead * HALF_BYTES
        table.insert(pending, copy.start(tile.target, HALF_BYTES, place, source, exists, is_needed, padding))
      end
    end
    return copy.all(pending)
  end
  return { fetch = fetch, can_spread = true }
end

---Two neighbouring threads copy one tap of one filter, and the block copies as many taps at once as it can.
---@param args Args
---@param thread Thread
---@param tile HaloConvTile
---@param w Int the address of the group's first filter
---@param channels Span
---@return Loader
local function w_loader(args, thread, tile, w, channels)
  local element_bytes, taps_at_once = tile.precision.weight.bytes, tile.threads // 2 // tile.n
  assert(taps_at_once * 2 * tile.n == tile.threads, "the threads must cover whole taps")
  local own_tap, row = (thread // 2):divmod(tile.n)
  local own_k, tap_bytes = thread % 2 * tile.precision.weight.per_vector, args.group_channels * element_bytes
  local filter = w + sources.clamped(channels, tile:column_in(row, 0)) * args.w_row_bytes + own_tap * u64(tap_bytes)
  local own_offset = tile.w_start + swizzle(thread // 2, thread % 2 * HALF_BYTES, STEP_BYTES)

  local function fetch(stage, k, depth_left, is_due)
    local from, has_channels, pending = filter + (k + own_k) * u64(element_bytes), depth_left:gt(s32(own_k)), {}
    for tap = 0, TAPS - 1, taps_at_once do
      if not is_due or is_due() then
        local has_tap = tap + taps_at_once > TAPS and own_tap:lt(TAPS - tap) or nil
        local to = stage + own_offset + tap * tile.n * STEP_BYTES
        local exists = has_tap and has_tap & has_channels or has_channels
        table.insert(pending, copy.start(tile.target, HALF_BYTES, to, from + u64(tap_bytes) * tap, exists, has_tap))
      end
    end
    return copy.all(pending)
  end
  return { fetch = fetch, can_spread = true }
end

---A slice of the main loop is one tap.
---@param args Args
---@param thread Thread
---@param tile HaloConvTile
---@return TileMath
local function new_math(args, thread, tile)
  local run, lane = tile.run, thread.lane
  local sums = mma.accumulator(tile.warp_m, tile.warp_n, "sum", tile.precision.sum)
  local inputs, weights = {}, {} -- for each row of the filter, and for each tap
  for tap = 0, TAPS - 1 do
    inputs[tap // SIDE] = inputs[tap // SIDE] or mma.operand(16 * (run + SIDE - 1), STEP_BYTES, "a")
    weights[tap] = mma.operand(tile.warp_n, STEP_BYTES, "b")
  end

  local warp_row, warp_column = tile:warp_origin(thread.warp)
  local own_input = (warp_row + lane % 16 * run) * HALF_BYTES + lane // 16 * tile.half_bytes
  local shared_w = { role = "b", row_bytes = STEP_BYTES, depth_bytes = STEP_BYTES, first_row = warp_column }
  local load_weights = mma.loader(lane, shared_w)

  local function load(tap, stage)
    local filter_row, filter_column = tap // SIDE, tap % SIDE
    local address = stage + own_input + args.halo.row_positions * (filter_row * HALF_BYTES)
    for block = filter_column == 0 and 0 or run + filter_column - 1, run + filter_column - 1 do
      local fragment = inputs[filter_row]:fragment(2 * block, 0, 2)
      ptx [[ ldmatrix.sync.aligned.m8n8.x4.shared.b16 $fragment, [$address+${block * HALF_BYTES}]; ]]
    end
    load_weights(weights[tap], stage + tile.w_start, tap * tile.n, 0)
  end

  local function multiply(tap)
    local under_tap = mma.tile(2 * run, 2, function(i, j)
      return inputs[tap // SIDE].blocks[i + 2 * (tap % SIDE)][j]
    end)
    mma.multiply(tile, sums, under_tap, weights[tap])
  end

  local function finished_sums()
    local vectors = mma_math.vectors(sums, tile.vector)
    for _, vector in ipairs(vectors) do
      vector.row = vector.row % 16 * run + vector.row // 16
    end
    local row, column = mma_math.lane_origin(lane, tile.vector)
    return vectors, warp_row + row * run, warp_column + column
  end

  sums:clear()
  return { slices = TAPS, sums = sums:in_mma_order(), load = load, multiply = multiply, results = finished_sums }
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile HaloConvTile
---@return Problem
local function problem(kernel, args, thread, tile)
  local across, down, group = core.tile_position(args)
  local channels, first_channel, first = { first = across * tile.n, count = args.n }, group * args.n, down * tile.m
  local x = args.window.x + group * args.group_channels * args.window.x_channel_bytes
  local x_zero = kernel.precision.is_integer and requantize.x_zero(kernel, args) or nil
  local function locate_rows(row)
    return function(offset)
      return pixel_at(args, first + row + offset)
    end
  end
  return {
    depth = args.group_channels,
    x_zero = x_zero,
    a = x_loader(args, thread, tile, x, first, x_zero and quantized.repeated(x_zero)),
    b = w_loader(args, thread, tile, args.w + first_channel * args.w_row_bytes, channels),
    math = new_math(args, thread, tile),
    output = results.row_major(kernel, args.output, locate_rows, channels, first_channel),
  }
end

---@type HaloConvShape[]
local SHAPES = {
  { m = 224, n = 32, warps_m = 2, warps_n = 2, max_width = 94, stages = 3 }, -- 14 x 14 pixels with their padding
  { m = 192, n = 32, warps_m = 4, warps_n = 1, max_width = 94, stages = 2 },
  { m = 192, n = 16, warps_m = 4, warps_n = 1, max_width = 190, stages = 2 },
}

---@param cell Cell
---@return Variant[]
function halo.variants(cell)
  return lists.map(cell.target.cp_async and SHAPES or {}, function(shape)
    if cell.precision.is_integer and shape.n < 32 then
      return nil -- so few channels are rare in int8, and its kernels come in both signs
    end
    shape.row_bytes = STEP_BYTES
    return core.variant(cell, {
      name = ("halo_%dx%d"):format(shape.m, shape.n),
      family = "conv_nhwc",
      prefetches = true,
      new_tile = function(its_cell)
        return new_tile(its_cell, shape)
      end,
      requires = {
        { "positions", at_least = 1 },
        { "input" .. WIDTH, at_most = shape.max_width },
        { "x_alignment", at_least = HALF_BYTES },
        { "x_reach", at_most = (1 << 32) - 1 },
        { "w", multiple_of = HALF_BYTES },
      },
      grid = { { "n", shape.n }, { "positions", shape.m }, { "groups", 1 } },
      depth = "group_channels",
      cost = cost.halo_conv,
      problem = problem,
    })
  end)
end

return halo

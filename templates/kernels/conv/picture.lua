-- A first layer's convolution of a channels-last picture, on the core of kernels/first_layer/patch.lua. The implicit
-- GEMM would gather such an x two bytes at a time, once for each tap.
local activations = require("epilogue.activation")
local channels = require("epilogue.channels")
local epilogue = require("epilogue.epilogue")
local expression = require("epilogue.expression")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local output = require("epilogue.output")
local patch = require("kernels.first_layer.patch")
local prefetch = require("common.prefetch")
local shapes = require("kernels.gemm.shapes")
local values = require("kernels.first_layer.values")
local window = require("common.sliding_window")

local picture = {}

local HEIGHT, WIDTH = window.HEIGHT, window.WIDTH
local CHANNELS, HALF_BYTES = values.CHANNELS, 2

---@param address Int
---@param exists Predicate
---@return Register[]
local function fetch_pixel(address, exists)
  return lists.map({ 0, 1, 2 }, function(channel)
    return memory.load("global", "b16", 1, address + channel * HALF_BYTES, exists)[1]
  end)
end

---@param halves Register[]
---@return Register[]
local function packed_pixel(halves)
  local word = kiln.register("b32", "pixel")
  ptx [[ mov.b32 $word, ${lists.slice(halves, 0, 2)}; ]]
  return { word, halves[3] }
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile PatchTile
local function body(kernel, args, thread, tile)
  kiln.phase("Find the tile")
  local geometry, along_n, across, down, image = args.window, grid.position(args, 4)
  local first_channel, first_row, first_column = along_n * tile.n, down * tile.rows, across * patch.COLUMNS
  local function channel_at(index)
    return (first_channel + index):min(args.n - 1)
  end

  kiln.phase("Load the picture, the filters, the bias and the batch norm")
  local store_picture = patch.fetch_picture(thread, tile, {
    address = geometry.x + image * geometry.x_image_bytes,
    height = geometry.input[HEIGHT],
    width = geometry.input[WIDTH],
    row_bytes = geometry.x_axis_bytes[HEIGHT],
    pixel_bytes = geometry.x_axis_bytes[WIDTH],
    top = window.start(geometry, first_row, HEIGHT),
    left = window.start(geometry, first_column, WIDTH),
    fetch = fetch_pixel,
    convert = packed_pixel,
  })
  local fold, scale, shift = channels.fetch(kernel, args.channel, channel_at(thread % tile.n))
  local filters = patch.load_filters(thread, tile, function(channel)
    return patch.gathered_filter(args.w + channel_at(channel) * args.w_row_bytes, tile.filter * CHANNELS, CHANNELS)
  end)
  store_picture()
  fold()
  local channel_table = channels.table(kernel, memory.shared(tile.bytes), tile.n)
  channel_table:write(thread, scale, shift)
  ptx [[ bar.sync 0; ]]

  local row, column, channel = patch.origin(thread, tile)
  local destination = patch.destination(kernel, {
    address = args.output.y,
    pixel_bytes = args.output.y_row_bytes,
    height = geometry.output[HEIGHT],
    width = geometry.output[WIDTH],
    channels = args.n,
    image = image,
    row = first_row + row,
    column = first_column + column,
    channel = first_channel + channel,
  })
  local stages = {
    channel_table:stage(channel, "column"),
    kernel.fused and expression.new(kernel, args, destination) or activations.stage(kernel, args),
    output.stage(kernel, destination),
  }
  local work = { cell = kernel, filters = filters, rows = s32(geometry.output[HEIGHT] - first_row) }
  patch.convolve(kernel, thread, tile, work, function(vectors)
    epilogue.run(stages, vectors)
  end)
  prefetch.for_next_kernel(args.prefetch, thread, patch.THREADS)
end

-- Of each warp, rounded from the machine code.
local INSTRUCTIONS = { prologue = 200, per_pixel = 14, per_weight = 1.5, per_sum = 4 }

---@param cell Cell
---@param tile PatchTile
---@return Cost
local function cost_of(cell, tile)
  local depth = tile.filter == 3 and 32 or 168 -- the 27 or 147 values of a window, padded to whole pieces
  local pixels, per = tile.rows * patch.COLUMNS, INSTRUCTIONS
  local x_pixels, sums = tile.x_rows * tile.x_columns, pixels * tile.n / patch.THREADS
  local filter_bytes = tile.filter * tile.filter * CHANNELS * HALF_BYTES
  return {
    step = pixels * tile.n * depth / cell.target.rates.tensor,
    step_instructions = sums * depth / 32, -- an mma and a load for every 4 sums and 16 of the depth
    step_bytes = x_pixels * CHANNELS * HALF_BYTES + tile.n * filter_bytes,
    step_weight_bytes = filter_bytes,
    steps_in_flight = 1,
    setup_instructions = per.prologue
      + per.per_pixel * x_pixels / patch.THREADS
      + per.per_weight * tile.warp_n * depth / 32
      + per.per_sum * sums,
    setup_bytes = pixels * tile.n * HALF_BYTES,
  }
end

---@type PatchShape[]
local SHAPES = { { filter = 3, rows = 16, n = 32, warp_n = 32 }, { filter = 7, rows = 14, n = 64, warp_n = 16 } }

---@param cell Cell
---@return Variant[]
function picture.variants(cell)
  return lists.map(cell.target.cp_async and shapes.has_every_variant(cell) and SHAPES or {}, function(shape)
    local tile = patch.tile(cell, shape)
    return {
      name = ("picture_%dx%d"):format(tile.filter, tile.filter),
      threads = patch.THREADS,
      shared = tile.bytes + channels.table_bytes(cell, tile.n),
      requires = lists.joined({ { "group_channels", equals = CHANNELS } }, window.square(tile.filter, values.STRIDE), {
        { "has_residual", equals = 0 },
        { "n", multiple_of = tile.vector },
        { "y_alignment", at_least = tile.vector * HALF_BYTES },
      }),
      grid = {
        { "n", tile.n },
        { window.OUTPUT_WIDTH, patch.COLUMNS },
        { window.OUTPUT_HEIGHT, tile.rows },
        { "batch", 1 },
      },
      cost = cost_of(cell, tile),
      body = function(kernel, args, thread)
        body(kernel, args, thread, tile)
      end,
    }
  end)
end

return picture

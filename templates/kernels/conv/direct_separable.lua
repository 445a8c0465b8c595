-- A 3 x 3 depthwise convolution and the pointwise one after it, for layers with few output channels, such as the
-- projection of an inverted residual block.
--
-- A block owns a tile of 4 x 4 output pixels, which are the 16 rows of an mma. Its warps split the input channels, 32
-- at a time (CUTLASS's sliced-K), which gives a small image enough warps without a second launch. At the end their
-- sums are added in shared memory, in a fixed order.
--
-- A lane convolves 8 of its warp's channels for two neighbouring pixels, from inputs that it loads into registers. Once
-- rounded, these results are its fragment of A, with no shuffle. Its fragment of B is those channels of a row of w.
-- mma expects lane q of a quad to hold the channels 2q, 2q + 1, 2q + 8 and so on, and here it holds 8q to 8q + 7. But A
-- and B are permuted alike, so the product is unchanged. The main loop has no barrier for the block.
local activations = require("epilogue.activation")
local channels = require("epilogue.channels")
local cost = require("kernels.gemm.cost")
local elements = require("common.elements")
local epilogue = require("epilogue.epilogue")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")
local prefetch = require("common.prefetch")
local results = require("kernels.gemm.results")
local window = require("common.sliding_window")

local direct = {}

local HEIGHT, WIDTH = window.HEIGHT, window.WIDTH
local FILTER_SIDE, TAPS = 3, 9
local TILE_SIDE, PIXELS = 4, 16
local STEP_CHANNELS, LANE_CHANNELS = 32, 8
local SUM_BYTES = 4

-- Each warp has a table of its step's channels: a row for each tap's weights, then the scales, then the shifts.
local TABLE_ROW_BYTES = STEP_CHANNELS * SUM_BYTES
local WARP_TABLE_BYTES = (TAPS + 2) * TABLE_ROW_BYTES

---@class DirectTile
---@field stride integer
---@field n integer output channels; a multiple of 32
---@field warps integer
---@field k integer channels in one step of all the warps
---@field input_side integer pixels along each side of the inputs under the tile
---@field input_columns integer of the inputs under a lane's two windows
---@field partial_row_bytes integer of one pixel's partial sums in shared memory
---@field partials_offset integer in shared memory, after the warps' tables
---@field output_table_offset integer of the output channels' scales and shifts, after the partial sums

---@param stride integer
---@param n integer
---@param warps integer
---@return DirectTile
local function new_tile(stride, n, warps)
  assert(n % 32 == 0 and n <= 32 * warps, "a tile needs a thread for each of its output channels")
  assert(warps == 2 or warps == 4 or warps == 8, "the threads must divide the results into vectors")
  local row_bytes = (n + 8) * SUM_BYTES -- padded, so that the four rows which a half-warp stores lie in different banks
  return {
    stride = stride,
    n = n,
    warps = warps,
    k = warps * STEP_CHANNELS,
    input_side = (TILE_SIDE - 1) * stride + FILTER_SIDE,
    input_columns = stride + FILTER_SIDE,
    partial_row_bytes = row_bytes,
    partials_offset = warps * WARP_TABLE_BYTES,
    output_table_offset = warps * (WARP_TABLE_BYTES + PIXELS * row_bytes),
  }
end

---Where a block's tile starts in y.
---@class TileOrigin
---@field image Int
---@field top Int
---@field left Int
---@field channel Int

---The output pixel of a row of the sums. An mma gives a lane the rows r and r + 8. They are mapped to pixels side by
---side, so that their windows share inputs.
---@param origin TileOrigin
---@param row Int
---@return Int y
---@return Int x
local function pixel_of_row(origin, row)
  local is_right, pair = row:divmod(PIXELS // 2)
  local pair_down, pair_across = pair:divmod(TILE_SIDE // 2)
  return origin.top + pair_down, origin.left + pair_across * 2 + is_right
end

---Locates the inputs under a lane's two windows. Their registers are zeroed once, and the padding is never loaded.
---Past the last channel they keep the previous step's values, which rounded_to_a discards.
---@param kernel Kernel
---@param geometry Args
---@param tile DirectTile
---@param image Int
---@param y Int of the left pixel
---@param x Int
---@return fun(channel: Int, has_channel: Predicate): Register[][] # starts the loads, and gives them row by row
local function input_fetcher(kernel, geometry, tile, image, y, x)
  local input = elements.of(kernel, "input")
  local top, left = window.start(geometry, y, HEIGHT), window.start(geometry, x, WIDTH)
  local row_bytes, pixel_bytes = geometry.x_axis_bytes[HEIGHT], geometry.x_axis_bytes[WIDTH]
  local corner = geometry.x + image * geometry.x_image_bytes + top * row_bytes + left * pixel_bytes
  local words = {}
  for index = 1, FILTER_SIDE * tile.input_columns do
    words[index] = memory.zeros("b32", LANE_CHANNELS // 2, "input")
  end

  return function(channel, has_channel)
    local row_start = input:at(corner, channel)
    for row = 0, FILTER_SIDE - 1 do
      local has_row, address = (top + row):below(geometry.input[HEIGHT], has_channel), row_start
      for column = 0, tile.input_columns - 1 do
        local in_image = (left + column):below(geometry.input[WIDTH], has_row)
        memory.load_into("global.nc", "b32", words[row * tile.input_columns + column + 1], address, in_image)
        address = address + pixel_bytes
      end
      row_start = row_start + row_bytes
    end
    return words
  end
end

---Starts to load a lane's part of B: 8 channels of every eighth row of w. It is zero past the last row or channel.
---@param kernel Kernel
---@param args Args
---@param tile DirectTile
---@param first_row Int the lane's
---@param channel Int
---@param has_channel Predicate
---@return RegisterTile
local function fetch_pointwise_weights(kernel, args, tile, first_row, channel, has_channel)
  local weight, rows_left, words = elements.of(kernel, "weight"), s32(args.n) - first_row, {}
  local address = weight:at(args.w + first_row * args.w_row_bytes, channel)
  for block = 0, tile.n // 8 - 1 do
    words[block] = weight:fetch("global.nc", LANE_CHANNELS, address, rows_left:gt(8 * block, has_channel))
    address = address + args.w_row_bytes * 8
  end
  return mma.tile(tile.n // 8, LANE_CHANNELS // 2, function(block, word)
    return { words[block][word + 1] }
  end)
end

---Fills the warp's table. Each lane loads, converts and folds one channel, which eight lanes will then read.
---@param kernel Kernel
---@param args Args
---@param lane Int
---@param step_channel Int the first of the step
---@param warp_table Int its address
---@return ChannelTable # the scales and the shifts in it
local function fill_table(kernel, args, lane, step_channel, warp_table)
  local weight, words = elements.of(kernel, "weight"), {}
  local channel = (step_channel + lane):min(args.k - 1) -- past the end, repeat the last; rounded_to_a discards it
  local filter = args.depthwise_w + channel * u64(TAPS * weight.bytes)
  for tap = 0, TAPS - 1 do
    words[tap] = weight:fetch("global.nc", 1, filter + tap * weight.bytes)
  end
  local scale, shift = channels.fold(kernel, args.depthwise_channel, channel)

  ptx [[ bar.warp.sync -1; ]] -- wait until every lane has read the previous step's table
  for tap = 0, TAPS - 1 do
    local address = warp_table + lane * SUM_BYTES + tap * TABLE_ROW_BYTES
    memory.store("shared", "f32", weight:unpack(words[tap], weight:values(1)), address)
  end
  local channel_table = channels.table(kernel, warp_table + TAPS * TABLE_ROW_BYTES, STEP_CHANNELS)
  channel_table:write(lane, scale, shift)
  ptx [[ bar.warp.sync -1; ]]
  return channel_table
end

---@param kernel Kernel
---@param tile DirectTile
---@param inputs Register[][] row by row
---@param weights Int the address of the lane's channels in the table's first row
---@return Vector[] # the left pixel's sums and the right one's
local function convolve(kernel, tile, inputs, weights)
  local input = elements.of(kernel, "input")
  local pixels = {}
  for place = 0, 1 do -- to the epilogue, pixels are the rows of a matrix
    table.insert(pixels, { row = place, column = 0, values = input:zeros(LANE_CHANNELS) })
  end
  for filter_row = 0, FILTER_SIDE - 1 do
    local words_in_row = lists.slice(inputs, filter_row * tile.input_columns, tile.input_columns)
    local values_in_row = lists.map(words_in_row, function(words)
      return input:unpack(words)
    end)
    for filter_column = 0, FILTER_SIDE - 1 do
      local tap = filter_row * FILTER_SIDE + filter_column
      local tap_weights = memory.load("shared", "f32", LANE_CHANNELS, weights + tap * TABLE_ROW_BYTES)
      for place = 0, 1 do
        local under_tap = values_in_row[place * tile.stride + filter_column + 1]
        for index, total in ipairs(pixels[place + 1].values) do
          ptx [[ fma.rn.f32 $total, ${under_tap[index]}, ${tap_weights[index]}, $total; ]]
        end
      end
    end
  end
  return pixels
end

---Rounds the two pixels into a fragment of A. Past the last channel a zero B is not enough, since A might be infinite.
---@param kernel Kernel
---@param pixels Vector[]
---@param has_channel Predicate
---@return RegisterTile
local function rounded_to_a(kernel, pixels, has_channel)
  local words = lists.map(pixels, function(pixel)
    return elements.of(kernel, "input"):pack(pixel.values)
  end)
  return mma.tile(2, LANE_CHANNELS // 2, function(pixel, index)
    local word = words[pixel + 1][index + 1]
    ptx [[ selp.b32 $word, $word, 0, $has_channel; ]]
    return { word }
  end)
end

---Gives one warp's sums over its share of the input channels.
---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile DirectTile
---@param origin TileOrigin
---@return RegisterTile
local function main_loop(kernel, args, thread, tile, origin)
  local lane_row, lane_channel = thread.lane // 4, thread.lane % 4 * LANE_CHANNELS
  local y, x = pixel_of_row(origin, lane_row)
  local fetch_inputs = input_fetcher(kernel, args.window, tile, origin.image, y, x)
  local warp_table = memory.shared(thread.warp * WARP_TABLE_BYTES)
  local sums = mma.accumulator(PIXELS, tile.n, "sum")
  sums:clear()

  flow.for_range(thread.warp * STEP_CHANNELS, args.k, tile.k, function(step_channel)
    kiln.phase("Load a step's inputs and weights")
    local channel = step_channel + lane_channel
    local has_channel = channel:lt(args.k)
    local inputs = fetch_inputs(channel, has_channel)
    local b = fetch_pointwise_weights(kernel, args, tile, origin.channel + lane_row, channel, has_channel)
    local channel_table = fill_table(kernel, args, thread.lane, step_channel, warp_table)

    kiln.phase("Convolve two pixels")
    local pixels = convolve(kernel, tile, inputs, warp_table + lane_channel * SUM_BYTES)
    epilogue.run({
      channel_table:stage(lane_channel, "column"),
      activations.stage(kernel, args, args.depthwise_activation),
    }, pixels)

    kiln.phase("Multiply by the pointwise weights")
    mma.multiply(kernel, sums, rounded_to_a(kernel, pixels, has_channel), b)
  end)
  return sums
end

---Writes a warp's sums to shared memory, which has them as [warp][pixel][output channel].
---@param thread Thread
---@param tile DirectTile
---@param sums RegisterTile
local function store_partials(thread, tile, sums)
  local row, column = thread.warp * PIXELS + thread.lane // 4, thread.lane % 4 * 2
  local first = memory.shared(tile.partials_offset) + row * tile.partial_row_bytes + column * SUM_BYTES
  for i = 0, sums.down - 1 do
    for j = 0, sums.across - 1 do
      memory.store("shared", "f32", sums.blocks[i][j], first + 8 * (i * tile.partial_row_bytes + j * SUM_BYTES))
    end
  end
end

---Adds up the warps' partial sums. Each thread takes consecutive channels of one pixel, so that stores to y coalesce.
---@param thread Thread
---@param tile DirectTile
---@return Vector[]
---@return Int row of the thread's results
---@return Int column of its first
local function add_partials(thread, tile)
  local threads_per_row = 32 * tile.warps // PIXELS
  local length = 32 // threads_per_row -- a row's threads cover 32 channels at a time
  local row, column = thread // threads_per_row, thread % threads_per_row * length
  local first = memory.shared(tile.partials_offset) + row * tile.partial_row_bytes + column * SUM_BYTES
  local vectors = {}
  for offset = 0, tile.n - 1, threads_per_row * length do
    local totals = memory.load("shared", "f32", length, first + offset * SUM_BYTES)
    for warp = 1, tile.warps - 1 do
      local address = first + (offset * SUM_BYTES + warp * PIXELS * tile.partial_row_bytes)
      for index, partial in ipairs(memory.load("shared", "f32", length, address)) do
        ptx [[ add.rn.f32 ${totals[index]}, ${totals[index]}, $partial; ]]
      end
    end
    table.insert(vectors, { row = 0, column = offset, values = totals })
  end
  return vectors, row, column
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile DirectTile
local function body(kernel, args, thread, tile)
  kiln.phase("Find the tile")
  local extent = args.window.output
  local channel_tile, across, down, image = grid.position(args, 4)
  local origin = { image = image, top = down * TILE_SIDE, left = across * TILE_SIDE, channel = channel_tile * tile.n }
  local function locate_rows(first_row)
    return function(offset)
      local y, x = pixel_of_row(origin, first_row + offset)
      return (image * extent[HEIGHT] + y) * extent[WIDTH] + x, y:lt(extent[HEIGHT], x:lt(extent[WIDTH]))
    end
  end
  local output = results.row_major(kernel, args.output, locate_rows, { first = origin.channel, count = args.n }, 0)

  -- Thread i folds output channel i. The main loop hides the latency of these loads.
  local fold, scale, shift = channels.fetch(kernel, args.channel, output.channel(thread:min(tile.n - 1)))

  local sums = main_loop(kernel, args, thread, tile, origin)

  kiln.phase("Exchange the sums and the folded output channels")
  local channel_table = channels.table(kernel, memory.shared(tile.output_table_offset), tile.n)
  store_partials(thread, tile, sums)
  fold()
  channel_table:write(thread, scale, shift)
  ptx [[ bar.sync 0; ]]
  local vectors, row, column = add_partials(thread, tile)
  local destination = output.destination(row, column)
  function destination.has_whole_vectors() -- the variant requires it, which spares the code for single elements
    return pred(true)
  end
  epilogue.run(epilogue.stages(kernel, args, destination, channel_table:stage(column, "column")), vectors)
  prefetch.for_next_kernel(args.prefetch, thread, 32 * tile.warps)
end

---@param cell Cell
---@param tile DirectTile
---@return Variant
local function variant(cell, tile)
  local name = ("direct_stride%d_%d_warps%d"):format(tile.stride, tile.n, tile.warps)
  return {
    name = name,
    kernel = ("separable_%s_%s"):format(cell.precision.name, name),
    threads = 32 * tile.warps,
    shared = tile.output_table_offset + channels.table_bytes(cell, tile.n),
    requires = lists.joined(window.square(FILTER_SIDE, tile.stride), {
      { "x_alignment", at_least = memory.VECTOR_BYTES }, -- so a lane has all 8 of its channels, or none
      { "multiplier", equals = 1 },
      { "w", multiple_of = memory.VECTOR_BYTES },
      { "y_alignment", at_least = memory.VECTOR_BYTES },
      { "n", multiple_of = LANE_CHANNELS },
    }),
    grid = { { "n", tile.n }, { window.OUTPUT_WIDTH, TILE_SIDE }, { window.OUTPUT_HEIGHT, TILE_SIDE }, { "batch", 1 } },
    depth = { "k", tile.k },
    cost = cost.direct_separable(cell, tile, PIXELS),
    body = function(kernel, args, thread)
      body(kernel, args, thread, tile)
    end,
  }
end

-- Stride, output channels, warps. Later layers have smaller images and more channels, so they get larger tiles.
-- A larger one at a stride of 2 would save MobileNetV2 half a percent on the clock, for 20 KB.
local TILES = { new_tile(1, 32, 2), new_tile(2, 32, 2), new_tile(1, 96, 4), new_tile(1, 96, 8) }

---@param cell Cell
---@return Variant[]
function direct.variants(cell)
  return lists.map(mma.is_available(cell) and TILES or {}, function(tile)
    return variant(cell, tile)
  end)
end

return direct

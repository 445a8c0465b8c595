-- The first layer on tensor cores. A block convolves up to 256 pixels, and pools them before they leave the chip.
--
-- It rounds its part of the picture into shared memory, as pixels of four 16-bit channels. Under a stride of 2, each
-- window then starts 16 bytes after the one to its left, and a row of a window is a run of whole vectors. So ldmatrix
-- reads the GEMM's A straight from the picture, and no im2col is built.
--
-- Shared memory holds the scales and shifts, the picture and the filters. The results then replace the last two.
local channels = require("epilogue.channels")
local copy = require("common.copy")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")
local mma_math = require("kernels.gemm.mma_math")
local precisions = require("tables.precisions")
local prefetch = require("common.prefetch")
local quantized = require("common.quantized")
local values = require("kernels.first_layer.values")

local tiled = {}

local THREADS, WARP_PIXELS = 128, 64
local PIXELS = THREADS // 32 * WARP_PIXELS
local VECTOR_BYTES, VECTOR_HALVES, SLICE_BYTES = memory.VECTOR_BYTES, 8, 32
local VALUES_AT_ONCE = 32 -- that are activated together. All of a thread's would leave no registers for that
local STRIDE = values.STRIDE

---@class FirstLayerShape
---@field filter integer
---@field n integer
---@field pools boolean?

---@class FirstLayerTile: FirstLayerShape
---@field y_rows integer
---@field y_columns integer
---@field rows integer of the convolution's results
---@field columns integer
---@field x_rows integer
---@field x_pairs integer of pixels, in a row of the picture. A pair is a vector
---@field filter_pairs integer in a row of a filter
---@field filter_bytes integer in shared memory. A spare vector, as in the next, puts rows in other banks
---@field result_bytes integer of a pixel
---@field x_start integer in shared memory
---@field w_start integer
---@field shared_bytes integer

---@param cell Cell
---@param shape FirstLayerShape
---@return FirstLayerTile
local function new_tile(cell, shape)
  local tile = { filter = shape.filter, n = shape.n, pools = shape.pools, y_rows = 16, y_columns = 16 }
  tile.rows, tile.columns = tile.y_rows, tile.y_columns
  if shape.pools then
    tile.y_rows, tile.y_columns, tile.rows, tile.columns = 7, 8, 15, 17
  end
  tile.filter_pairs = (shape.filter + 1) // 2
  tile.x_rows, tile.x_pairs = (tile.rows - 1) * STRIDE + shape.filter, tile.columns - 1 + tile.filter_pairs
  tile.filter_bytes = (shape.filter * tile.filter_pairs + 1) * VECTOR_BYTES
  tile.result_bytes = 2 * shape.n + VECTOR_BYTES
  tile.x_start = channels.table_bytes(quantized.in_floats(cell), shape.n)
  tile.w_start = tile.x_start + tile.x_rows * tile.x_pairs * VECTOR_BYTES
  tile.shared_bytes = math.max(tile.w_start + shape.n * tile.filter_bytes, tile.x_start + PIXELS * tile.result_bytes)
  return tile
end

---Where a block's tile starts.
---@class FirstLayerOrigin
---@field image Int
---@field channel Int
---@field y_row Int
---@field y_column Int
---@field row Int of the convolution's results; signed, like the next
---@field column Int

---Visits the numbers below `count`, a thread to each.
---@param thread Thread
---@param count integer
---@param visit fun(index: Int, exists: Predicate?): FinishCopy?
---@return FinishCopy # that finishes all that the visits return
local function share_out(thread, count, visit)
  local pending = {}
  for first = 0, count - 1, THREADS do
    pending[#pending + 1] = visit(thread + first, first + THREADS > count and thread:lt(count - first) or nil)
  end
  return copy.all(pending)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile FirstLayerTile
---@param origin FirstLayerOrigin
---@return FinishCopy
local function fetch_picture(kernel, args, thread, tile, origin)
  local top, left = origin.row * STRIDE - args.pad, origin.column * STRIDE - args.pad
  return share_out(thread, tile.x_rows * tile.x_pairs, function(index, exists)
    local row, pair = index:divmod(tile.x_pairs)
    local even = values.pixel(args, origin.image, s32(top + row), s32(left + 2 * pair), exists)
    local odd = values.pixel(args, origin.image, s32(top + row), s32(left + 2 * pair + 1), exists)
    return function()
      values.quantize(kernel, args, lists.joined(even, odd))
      local zero = memory.zeros("f32", 1)
      local words = values.halves(kernel):pack(lists.joined(even, zero, odd, zero))
      memory.store("shared", "b32", words, memory.shared(tile.x_start + index * VECTOR_BYTES), exists)
    end
  end)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile FirstLayerTile
---@param origin FirstLayerOrigin
---@return FinishCopy
local function fetch_filters(kernel, args, thread, tile, origin)
  local filter_vectors, piece_bytes = tile.filter * tile.filter_pairs, VECTOR_HALVES * kernel.precision.weight.bytes
  local w = args.w + origin.channel * u64(filter_vectors * piece_bytes)
  return share_out(thread, tile.n * filter_vectors, function(index, is_in_tile)
    local filter = index // filter_vectors
    local from, to = w + index * u64(piece_bytes), memory.shared(tile.w_start + (index + filter) * VECTOR_BYTES)
    local exists = (origin.channel + filter):lt(args.n, is_in_tile)
    if not kernel.precision.is_integer then
      return copy.start(kernel.target, VECTOR_BYTES, to, from, exists, is_in_tile)
    end
    local words = memory.load("global.nc", "b32", 2, from, exists)
    return function()
      memory.store("shared", "b32", values.widened(words), to, is_in_tile)
    end
  end)
end

---@param kernel Kernel
---@param thread Thread
---@param tile FirstLayerTile
---@return RegisterTile # the sums of the warp's pixels, which are counted row by row
local function convolve(kernel, thread, tile)
  local kind, lane = values.halves(kernel).type, thread.lane
  local in_halves = { target = kernel.target, precision = precisions[kind.name] }
  local sums, windows = mma.accumulator(WARP_PIXELS, tile.n, "sum"), {}
  for block = 0, sums.down - 1, 2 do
    local pixel = (thread.warp * WARP_PIXELS + 8 * block + lane % 16):min(tile.rows * tile.columns - 1)
    local row, column = pixel:divmod(tile.columns)
    windows[block] = memory.shared(tile.x_start + (row * (STRIDE * tile.x_pairs) + column + lane // 16) * VECTOR_BYTES)
  end
  local filters = memory.shared(tile.w_start + (lane // 16 * 8 + lane % 8) * tile.filter_bytes + (lane & 8) * 2)

  sums:clear()
  flow.do_range(0, tile.filter, 1, function(filter_row) -- unrolled, it has ptxas load too far ahead, and spill
    local x_row, w_row = filter_row * (tile.x_pairs * VECTOR_BYTES), filter_row * (tile.filter_pairs * VECTOR_BYTES)
    for pair = 0, tile.filter_pairs - 1, SLICE_BYTES // VECTOR_BYTES do
      local a, b = mma.operand(WARP_PIXELS, SLICE_BYTES, "a"), mma.operand(tile.n, SLICE_BYTES, "b")
      for block = 0, a.down - 1, 2 do
        local address, offset = windows[block] + x_row, pair * VECTOR_BYTES
        ptx [[ ldmatrix.sync.aligned.m8n8.x4.shared.b16 ${a:fragment(block, 0, 2)}, [$address+$offset]; ]]
      end
      for block = 0, b.down - 1, 2 do
        local address, offset = filters + w_row, 8 * block * tile.filter_bytes + pair * VECTOR_BYTES
        local two_blocks = lists.joined(b:row(block), b:row(block + 1))
        ptx [[ ldmatrix.sync.aligned.m8n8.x4.shared.b16 $two_blocks, [$address+$offset]; ]]
      end
      mma.multiply(in_halves, sums, a, b)
    end
  end)
  return sums
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile FirstLayerTile
---@param channel_table ChannelTable
---@param sums RegisterTile
local function share_results(kernel, args, thread, tile, channel_table, sums)
  local vectors, row, column = mma_math.vectors(sums, 2), mma_math.lane_origin(thread.lane, 2)
  channel_table:stage(column, "column").apply(vectors)
  local own = memory.shared(tile.x_start + (thread.warp * WARP_PIXELS + row) * tile.result_bytes + 2 * column)
  ptx [[ bar.sync 0; ]] -- every warp has read the picture and the filters
  for first = 0, #vectors - 1, VALUES_AT_ONCE // 2 do
    local part = lists.slice(vectors, first, VALUES_AT_ONCE // 2)
    values.finish(kernel, args, lists.slice(sums:registers(), 2 * first, VALUES_AT_ONCE))
    for _, vector in ipairs(part) do
      values.halves(kernel):store("shared", vector.values, own + (vector.row * tile.result_bytes + 2 * vector.column))
    end
  end
  ptx [[ bar.sync 0; ]]
end

---A tap in the pool's padding reads the window's centre again, which always exists.
---@param kernel Kernel
---@param args Args
---@param tile FirstLayerTile
---@param centre Int its address
---@param row Int of the centre, among the convolution's results
---@param column Int
---@return Register[] words
local function largest_in_window(kernel, args, tile, centre, row, column)
  local function steps(position, extent, bytes)
    return { position:gt(0):select(s32(-bytes), 0), 0, (position + 1):lt(extent):select(s32(bytes), 0) }
  end
  local largest ---@type Register[]?
  for _, down in ipairs(steps(row, args.conv_height, tile.columns * tile.result_bytes)) do
    for _, across in ipairs(steps(column, args.conv_width, tile.result_bytes)) do
      local words = memory.load("shared", "b32", 4, centre + down + across)
      for index, word in ipairs(largest or {}) do
        ptx [[ max.NaN.${values.halves(kernel).type}x2 $word, $word, ${words[index]}; ]]
      end
      largest = largest or words
    end
  end
  return assert(largest)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile FirstLayerTile
---@param origin FirstLayerOrigin
local function store_results(kernel, args, thread, tile, origin)
  local pixel_vectors = tile.n // VECTOR_HALVES
  flow.for_range(thread, tile.y_rows * tile.y_columns * pixel_vectors, THREADS, function(index)
    local pixel, vector = index:divmod(pixel_vectors)
    local row, column = pixel:divmod(tile.y_columns)
    local channel = origin.channel + vector * VECTOR_HALVES
    local at = { image = origin.image, row = origin.y_row + row, column = origin.y_column + column, channel = channel }
    local results = memory.shared(tile.x_start + vector * VECTOR_BYTES)
    local words ---@type Register[]
    if tile.pools then
      local centre = (row * tile.columns + column) * values.POOL_STRIDE + (tile.columns + 1) * values.POOL_PAD
      local centre_row, centre_column = at.row * values.POOL_STRIDE, at.column * values.POOL_STRIDE
      words = largest_in_window(kernel, args, tile, results + centre * tile.result_bytes, centre_row, centre_column)
    else
      words = memory.load("shared", "b32", 4, results + pixel * tile.result_bytes)
    end
    values.store(kernel, args, at, words, VECTOR_HALVES)
  end)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile FirstLayerTile
local function body(kernel, args, thread, tile)
  kiln.phase("Find the tile")
  local filters, across, down, image = grid.position(args, 4)
  local origin = { image = image, channel = filters * tile.n }
  origin.y_row, origin.y_column = down * tile.y_rows, across * tile.y_columns
  origin.row, origin.column = s32(origin.y_row), s32(origin.y_column)
  if tile.pools then
    origin.row = origin.row * values.POOL_STRIDE - values.POOL_PAD
    origin.column = origin.column * values.POOL_STRIDE - values.POOL_PAD
  end

  kiln.phase("Load the picture, the filters and the channels' terms")
  local store_picture = fetch_picture(kernel, args, thread, tile, origin)
  local store_filters = fetch_filters(kernel, args, thread, tile, origin)
  local channel_table = channels.table(quantized.in_floats(kernel), memory.shared(), tile.n)
  channel_table:write(thread, values.channel_terms(args, (origin.channel + thread):min(args.n - 1)))
  store_picture()
  store_filters()
  copy.commit(kernel.target)
  copy.wait(kernel.target, 0)

  kiln.phase("Convolve")
  local sums = convolve(kernel, thread, tile)
  kiln.phase("Finish the results, and share them")
  share_results(kernel, args, thread, tile, channel_table, sums)
  kiln.phase(tile.pools and "Pool and store" or "Store")
  store_results(kernel, args, thread, tile, origin)
  prefetch.for_next_kernel(args.prefetch, thread, THREADS)
end

---A third block hides much of the others' latency, but leaves registers for just one cheap activation.
---@param kernel Kernel
---@return integer
local function min_resident(kernel)
  return #kernel.activations == 1 and kernel.activations[1].is_cheap and 3 or 1
end

-- Of those that apply, the first is chosen.
---@type FirstLayerShape[]
local SHAPES = { { filter = 3, n = 16 }, { filter = 3, n = 32 }, { filter = 7, n = 64, pools = true } }

---@param cell Cell
---@return Variant[]
function tiled.variants(cell)
  return lists.map(cell.target.cp_async and SHAPES or {}, function(shape)
    local tile, store_bytes = new_tile(cell, shape), VECTOR_HALVES * cell.precision.output.bytes
    local name = ("%dx%d_%d%s"):format(tile.filter, tile.filter, tile.n, tile.pools and "_pooled" or "")
    return {
      name = name,
      kernel = cell.precision.is_integer and "first_layer_b8_" .. name or nil, -- the bytes' sign is a parameter
      threads = THREADS,
      min_resident = min_resident,
      shared = tile.shared_bytes,
      requires = lists.joined(tile.n == 16 and { { "n", at_most = tile.n } } or {}, {
        { "filter", equals = tile.filter },
        { "pools", equals = tile.pools and 1 or 0 },
        { "n", multiple_of = VECTOR_HALVES },
        { "w", multiple_of = store_bytes },
        { "y", multiple_of = store_bytes },
        { "y_pixel_bytes", multiple_of = store_bytes },
      }),
      grid = { { "n", tile.n }, { "y_width", tile.y_columns }, { "y_height", tile.y_rows }, { "batch", 1 } },
      body = function(kernel, args, thread)
        body(kernel, args, thread, tile)
      end,
    }
  end)
end

return tiled

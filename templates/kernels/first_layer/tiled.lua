-- The first layer on tensor cores. A block rounds or quantises its part of the picture into a patch (patch.lua),
-- convolves it, and pools the results before they leave its registers.
--
-- An int8 layer's patch holds unsigned bytes whatever x's sign, and its sums start from the zero point's share.
local activations = require("epilogue.activation")
local channels = require("epilogue.channels")
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local patch = require("kernels.first_layer.patch")
local precisions = require("tables.precisions")
local prefetch = require("common.prefetch")
local quantized = require("common.quantized")
local requantize = require("epilogue.requantize")
local values = require("kernels.first_layer.values")
local warp = require("common.warp")

local tiled = {}

local CHANNELS, PADDED_CHANNELS = values.CHANNELS, values.PADDED_CHANNELS
local POOL_STRIDE, POOL_PAD = values.POOL_STRIDE, values.POOL_PAD
local CHANNEL_MULTIPLE = 8
local FEW_MULTIPROCESSORS = 16
local NEVER_FALLS = { none = true, relu = true, relu6 = true } -- activations

-- Between two branches ptxas mixes one row's mma with another's pooling. Longer stretches than these would spill.
local POOLED_HALVES_PACE, POOLED_SUMS_PACE = { rows = 1, rows_per_branch = 4 }, { rows = 2, rows_per_branch = 8 }

---@class FirstLayerShape: PatchShape
---@field pools boolean? only under a 7 x 7 filter, where a lane's columns are neighbours

---@class FirstLayerTile: PatchTile, FirstLayerShape

---@param tile FirstLayerTile
---@return integer rows of y that a block writes
---@return integer columns
local function extents_in_y(tile)
  if tile.pools then
    return (tile.rows - 1) // POOL_STRIDE, (patch.COLUMNS - 1) // POOL_STRIDE
  end
  return tile.rows, patch.COLUMNS
end

---@param args Args
---@param tile FirstLayerTile
---@param in_y Int a row or a column
---@return Int # the first of x that it depends on; signed
local function start_in_x(args, tile, in_y)
  return (tile.pools and s32(in_y) * POOL_STRIDE - POOL_PAD or s32(in_y)) * values.STRIDE - args.pad
end

---@param kernel Kernel
---@param args Args
---@param inputs Register[] the three channels in f32
---@return Register[] # a pixel of the patch
local function converted_pixel(kernel, args, inputs)
  if kernel.precision.is_integer then
    return { values.pixel_of_bytes(args, inputs) }
  end
  local halves = values.halves(kernel)
  return { halves:pack(lists.slice(inputs, 0, 2))[1], halves:rounded(inputs[3]) }
end

-- Each word of a pair of 16-bit pixels, as a prmt of the four words of two padded taps. The first two only copy, but
-- without a prmt ptxas leaves them where they were loaded, and moves them before every mma.
local PAIR_WORDS = { [0] = { 1, 1, "0x3210" }, [1] = { 3, 3, "0x3210" }, [2] = { 2, 4, "0x5410" } }

---@param kernel Kernel
---@param args Args
---@param tile PatchTile
---@param channel Int
---@return FilterReader
local function open_filter(kernel, args, tile, channel)
  local row_values, bytes = (tile.filter + 1) * PADDED_CHANNELS, kernel.precision.weight.bytes
  local filter, tap_bytes = args.w + channel * u64(tile.filter * row_values * bytes), PADDED_CHANNELS * bytes
  if tile.filter == 3 and not tile.is_integer then
    return patch.gathered_filter(filter, row_values, PADDED_CHANNELS)
  end
  local rows = {} -- the words of the lane's taps, of which it has one under a small filter and else two
  return function(piece)
    local first_tap = filter + (2 * piece.lane.pair + piece.lane.word) * u64(tap_bytes)
    local count = (tile.filter == 3 and 1 or 2) * tap_bytes // 4
    local words = rows[piece.row] or memory.load("global", "b32", count, first_tap + piece.row * row_values * bytes)
    rows[piece.row] = words
    if tile.is_integer then
      return words[piece.word + 1]
    end
    local word, low, high, selector = kiln.register("b32", "weights"), table.unpack(PAIR_WORDS[piece.word])
    ptx [[ prmt.b32 $word, ${words[low]}, ${words[high]}, $selector; ]]
    return word
  end
end

---@param kernel Kernel
---@param args Args
---@param tile PatchTile
---@param filters PatchFilters
---@return PatchConvolution # without its `rows`
local function integer_convolution(kernel, args, tile, filters)
  local cell = { target = kernel.target, precision = precisions.u8_to_u8 }
  local zero_point = values.pixel_of_bytes(args, memory.zeros("f32", CHANNELS))
  local first_sums = patch.convolve_constant(cell, tile, filters, zero_point)
  for _, sum in ipairs(first_sums:registers()) do
    ptx [[ neg.s32 $sum, $sum; ]]
  end
  return { cell = cell, filters = filters, first_sums = first_sums }
end

---@param registers Register[]
---@param exist Predicate
---@param others Register[]
---@return Register[] # the first where they exist, and else the others
local function or_else(registers, exist, others)
  local chosen = kiln.registers("b32", #registers, "tap")
  for index, register in ipairs(chosen) do
    ptx [[ selp.b32 $register, ${registers[index]}, ${others[index]}, $exist; ]]
  end
  return chosen
end

---A lane holds the left and the middle column of a pool's window, and the next quad holds the right one. A tap in the
---padding is replaced by the middle, which always exists.
---@param args Args
---@param kind string what follows `max.` for these registers
---@param first_row Int of y
---@param column Int of y, the lane's
---@param lane Int
---@return fun(vectors: Vector[]): Vector[] # takes the next rows of results, and gives the rows of y that they complete
local function new_pool(args, kind, first_row, column, lane)
  local function keep_largest(largest, others)
    for index, value in ipairs(largest) do
      ptx [[ max.$kind $value, $value, ${others[index]}; ]]
    end
  end
  local right_lane = (column * POOL_STRIDE + 1):lt(args.conv_width):select((lane + patch.QUAD) % 32, lane)
  local results, next_row = {}, 0 -- by a Vector's row

  return function(vectors)
    kiln.phase("Pool")
    for _, vector in ipairs(vectors) do
      results[vector.row] = vector.values
    end
    local pooled = {}
    while results[(next_row * POOL_STRIDE + 2) * patch.COLUMNS] do
      local middle = (next_row * POOL_STRIDE + POOL_PAD) * patch.COLUMNS
      local has_below = ((first_row + next_row) * POOL_STRIDE + 1):lt(args.conv_height)
      for own = middle, middle + 1 do
        local above = results[own - patch.COLUMNS]
        keep_largest(results[own], next_row > 0 and above or or_else(above, first_row:gt(0), results[own]))
        keep_largest(results[own], or_else(results[own + patch.COLUMNS], has_below, results[own]))
      end
      local largest = results[middle + 1]
      local left = or_else(results[middle], column:gt(0), largest)
      keep_largest(largest, left)
      keep_largest(largest, lists.map(left, function(value)
        return warp.from_lane("b32", value, right_lane)
      end))
      table.insert(pooled, { row = next_row * patch.COLUMNS, column = 0, values = largest })
      next_row = next_row + 1
    end
    return pooled
  end
end

---What a thread needs to take its sums to y.
---@class FirstLayerEnding
---@field args Args
---@field terms ChannelTable
---@field channel Int the thread's first, in the tile
---@field new_pool fun(kind: string): fun(vectors: Vector[]): Vector[] which passes all through if there is no pool
---@field store fun(vector: Vector, words: Register[])

-- No rounding changes which value of a pool's window is the largest, so each ending pools where that is cheapest.

---Pools after rounding, two results at a time.
---@param kernel Kernel
---@param ending FirstLayerEnding
---@return fun(vectors: Vector[])
local function finish_halves(kernel, ending)
  local y = values.halves(kernel)
  local pool = ending.new_pool(("NaN.%sx2"):format(y.type))
  return function(vectors)
    ending.terms:stage(ending.channel, "column").apply(vectors)
    activations.stage(kernel, ending.args).apply(vectors)
    for _, vector in ipairs(vectors) do
      vector.values = y:pack(vector.values)
    end
    for _, vector in ipairs(pool(vectors)) do
      ending.store(vector, vector.values)
    end
  end
end

---Pools before quantising.
---@param kernel Kernel
---@param ending FirstLayerEnding
---@return fun(vectors: Vector[])
local function finish_integers(kernel, ending)
  local y, pool = quantized.writer(kernel, ending.args.y_bytes), ending.new_pool("NaN.f32")
  return function(vectors)
    requantize.TO_FLOATS.apply(vectors)
    ending.terms:stage(ending.channel, "column").apply(vectors)
    activations.stage(quantized.in_floats(kernel), ending.args).apply(vectors)
    for _, vector in ipairs(pool(vectors)) do
      ending.store(vector, y:pack(vector.values))
    end
  end
end

---Under an activation that never falls, the largest sum gives the largest result. So this pools the sums, and only a
---quarter of them go any further. A channel's sums take the sign of its scale first.
---@param kernel Kernel
---@param ending FirstLayerEnding
---@param count integer of the thread's channels
---@return fun(vectors: Vector[])
local function finish_pooled_sums(kernel, ending, count)
  local in_floats, pool = quantized.in_floats(kernel), ending.new_pool("s32")
  local y, scales, shifts = quantized.writer(kernel, ending.args.y_bytes), ending.terms:read(ending.channel, count)
  local signs = lists.map(scales, function(scale)
    local bits = s32.variable()
    ptx [[
      mov.b32 $bits, $scale;
      abs.f32 $scale, $scale;
    ]]
    return bits >> 31 | 1
  end)
  return function(vectors)
    for _, vector in ipairs(vectors) do
      for index, sum in ipairs(vector.values) do
        ptx [[ mul.lo.s32 $sum, $sum, ${signs[index]}; ]]
      end
    end
    for _, vector in ipairs(pool(vectors)) do
      requantize.TO_FLOATS.apply({ vector })
      channels.stage(in_floats, function()
        return scales, shifts
      end).apply({ vector })
      activations.stage(in_floats, ending.args).apply({ vector })
      ending.store(vector, y:pack(vector.values))
    end
  end
end

---Writes one body for those of the kernel's activations that never fall, and one for the others.
---@param kernel Kernel
---@param args Args
---@param write_body fun(kernel: Kernel, never_falls: boolean) that kernel has only those activations
local function by_kind_of_activation(kernel, args, write_body)
  local rising, others, is_rising = {}, {}, pred(false)
  for _, activation in ipairs(kernel.activations) do
    if NEVER_FALLS[activation.name] then
      table.insert(rising, activation)
      is_rising = is_rising | args.launch.activation:eq(activation.selector)
    else
      table.insert(others, activation)
    end
  end
  flow.when(#others == 0 and pred(true) or is_rising, function()
    write_body(setmetatable({ activations = rising }, { __index = kernel }), true)
  end, function()
    write_body(setmetatable({ activations = others }, { __index = kernel }), false)
  end)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile FirstLayerTile
local function body(kernel, args, thread, tile)
  kiln.phase("Find the tile")
  local along_n, across, down, image = grid.position(args, 4)
  local y_rows, y_columns = extents_in_y(tile)
  local first_channel, first_row, first_column = along_n * tile.n, down * y_rows, across * y_columns
  local function channel_at(index)
    return (first_channel + index):min(args.n - 1)
  end

  kiln.phase("Load the picture, the filters and the channels' terms")
  local plane_bytes, in_floats = args.x_height * args.x_row_bytes, quantized.in_floats(kernel)
  local store_picture = patch.fetch_picture(thread, tile, {
    address = args.x + image * CHANNELS * plane_bytes,
    height = args.x_height,
    width = args.x_width,
    row_bytes = args.x_row_bytes,
    pixel_bytes = u64(4),
    top = start_in_x(args, tile, first_row),
    left = start_in_x(args, tile, first_column),
    fetch = function(address, exists)
      return values.channels_at(address, plane_bytes, exists)
    end,
    convert = function(inputs)
      return converted_pixel(kernel, args, inputs)
    end,
  })
  local filters = patch.load_filters(thread, tile, function(channel)
    return open_filter(kernel, args, tile, channel_at(channel))
  end)
  local channel_table = channels.table(in_floats, memory.shared(tile.bytes), tile.n)
  channel_table:write(thread, values.channel_terms(args, channel_at(thread)))
  store_picture()
  local work = tile.is_integer and integer_convolution(kernel, args, tile, filters)
    or { cell = kernel, filters = filters, reads_spare_tap = tile.filter > 3 }
  ptx [[ bar.sync 0; ]]

  local row, column, channel = patch.origin(thread, tile)
  column = tile.pools and column // POOL_STRIDE or column
  local destination = patch.destination(kernel, {
    address = args.y,
    pixel_bytes = args.y_pixel_bytes,
    height = args.y_height,
    width = args.y_width,
    channels = args.n,
    image = image,
    row = first_row + row,
    column = first_column + column,
    channel = first_channel + channel,
    guard = tile.pools and column:lt(y_columns) or nil,
  })
  ---@type FirstLayerEnding
  local ending = {
    args = args,
    terms = channel_table,
    channel = channel,
    new_pool = function(kind)
      return tile.pools and new_pool(args, kind, first_row, first_column + column, thread.lane) or lists.joined
    end,
    store = function(vector, words)
      local address, has_pixel = destination.row(destination.y, vector.row)
      local _, has_channels = destination.column(destination.y, 0)
      elements.of(kernel, "output"):store_words("global", words, tile.vector, address, has_pixel & has_channels)
    end,
  }
  local y_rows_left = s32(args.y_height - first_row)
  work.rows = tile.pools and y_rows_left * POOL_STRIDE + 1 or y_rows_left
  if tile.is_integer and tile.pools then
    by_kind_of_activation(kernel, args, function(its_kernel, never_falls)
      work.lean_pace = never_falls and POOLED_SUMS_PACE or nil
      local finish = (never_falls and finish_pooled_sums or finish_integers)(its_kernel, ending, tile.vector)
      patch.convolve(its_kernel, thread, tile, work, finish)
    end)
  else
    work.lean_pace = tile.pools and POOLED_HALVES_PACE or nil
    patch.convolve(kernel, thread, tile, work, (tile.is_integer and finish_integers or finish_halves)(kernel, ending))
  end
  prefetch.for_next_kernel(args.prefetch, thread, patch.THREADS)
end

---More blocks hide more of each other's latency, but leave no registers for a long activation. A fourth only just fits,
---and not with the zeros that fill bf16's last mma. Only GPUs whose blocks come in several waves ask for it.
---@param kernel Kernel
---@return integer
local function min_resident(kernel)
  if not patch.is_lean(kernel) then
    return 1
  end
  return kernel.target.multiprocessors <= FEW_MULTIPROCESSORS and kernel.precision.name ~= "bf16" and 4 or 3
end

-- Of those that apply, the first is chosen.
---@type FirstLayerShape[]
local SHAPES = {
  { filter = 3, rows = 16, n = 16, warp_n = 16 },
  { filter = 3, rows = 16, n = 32, warp_n = 32 },
  { filter = 7, rows = 15, n = 64, warp_n = 16, pools = true },
}

---@param cell Cell
---@return Variant[]
function tiled.variants(cell)
  return lists.map(cell.target.cp_async and SHAPES or {}, function(shape)
    local tile = patch.tile(cell, shape) --[[@as FirstLayerTile]]
    local store_bytes = CHANNEL_MULTIPLE * cell.precision.output.bytes
    local name = ("%dx%d_%d%s"):format(tile.filter, tile.filter, tile.n, tile.pools and "_pooled" or "")
    local y_rows, y_columns = extents_in_y(tile)
    return {
      name = name,
      kernel = cell.precision.is_integer and "first_layer_b8_" .. name or nil, -- the bytes' sign is a parameter
      threads = patch.THREADS,
      min_resident = min_resident,
      shared = tile.bytes + channels.table_bytes(quantized.in_floats(cell), tile.n),
      requires = lists.joined(tile.n == 16 and { { "n", at_most = tile.n } } or {}, {
        { "filter", equals = tile.filter },
        { "pools", equals = tile.pools and 1 or 0 },
        { "n", multiple_of = CHANNEL_MULTIPLE },
        { "w", multiple_of = store_bytes },
        { "y", multiple_of = store_bytes },
        { "y_pixel_bytes", multiple_of = store_bytes },
      }),
      grid = { { "n", tile.n }, { "y_width", y_columns }, { "y_height", y_rows }, { "batch", 1 } },
      body = function(kernel, args, thread)
        body(kernel, args, thread, tile)
      end,
    }
  end)
end

return tiled

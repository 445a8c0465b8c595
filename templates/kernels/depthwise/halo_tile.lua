-- The depthwise convolution of one tile of a channels-last image: 8 x 8 output pixels, and 64 bytes of channels.
-- It is the body of depthwise convolution's own kernel, and the first half of the fused separable one.
--
-- The block first copies to shared memory all that the tile reads:
--   inputs   [input_side][slots][channels]   the pixels under the tile and its halo, with zeros for the padding
--   weights  [taps][channels]                already converted to the type of the sums
--   a table of each channel's scale and shift, which stand for its bias and batch norm
-- Each thread then computes a patch of outputs, two pixels wide and one or two high, for 16 bytes of channels. The
-- windows of a patch overlap, so an input is read from shared memory and converted once for several outputs.
local channels = require("epilogue.channels")
local copy = require("common.copy")
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local memory = require("common.memory")
local window = require("common.sliding_window")

local HEIGHT, WIDTH = window.HEIGHT, window.WIDTH
local VECTOR_BYTES = memory.VECTOR_BYTES

local SIDE = 8 -- output pixels along each side of a tile
local THREADS_PER_PIXEL = 4
local MAX_PER_THREAD = 8 -- channels, whose sums and weights must fit the registers
local PATCH_COLUMNS = 2
local PATCHES_ACROSS = SIDE // PATCH_COLUMNS
local MAX_PENDING = 12 -- vectors that a thread holds in registers on their way, on a target without cp.async

-- The cost rule's figure for an instruction comes from the GEMM, whose instructions wait for each other. A tile's are
-- mostly independent multiply-adds, and on the clock take this share of that time.
local INSTRUCTION_WEIGHT = 0.55

---All that is known of a tile when baking.
---@class HaloShape
---@field size integer of the square filter
---@field stride integer
---@field patch_rows integer 1 or 2
---@field threads integer in the block
---@field channels integer in the tile
---@field per_thread integer of those channels
---@field pixel_bytes integer of an input pixel in the tile
---@field input_side integer input pixels along each side, with the halo
---@field slots integer pixels from one row of inputs to the next: input_side and some padding
---@field weights_offset integer in the tile's shared memory
---@field tap_bytes integer from one tap's weights to the next's
---@field table_offset integer in the tile's shared memory
---@field shared_bytes integer
---@field input_bytes integer that a tile loads, for the cost rule
---@field instructions number that each thread spends on a tile, for the cost rule
---@field requires Requirement[] of a variant that uses it

---How a tile reads 8-bit integers.
---@class HaloIntegers
---@field x Elements which take off the zero point
---@field padding Int a word of that zero point
---@field w_at fun(channel: Int): Elements likewise for a channel's weights
---@field fetch_channel fun(channel: Int): fun(), Register, Register as channels.fetch

---What a tile reads, and which tile it is.
---@class HaloSource
---@field integers HaloIntegers?
---@field geometry Args the kernel's group `window`
---@field weights Int the address of w[channels][taps]
---@field channel_params Args the kernel's group with the bias and the batch norm
---@field channel_count Int in x
---@field image Int
---@field top Int the output row at which the tile starts
---@field left Int the output column
---@field shared Int the address of the tile's shared memory

---One thread's view of a tile.
---@class HaloTile
---@field kernel Kernel
---@field shape HaloShape
---@field thread Int
---@field source HaloSource
---@field channel_table ChannelTable
---@field row Int where the thread's patch starts in the tile
---@field column Int
---@field channel Int
local HaloTile = { SIDE = SIDE }
HaloTile.__index = HaloTile

---@param cell Cell
---@param size integer
---@param stride integer
---@param patch_rows integer 2 reads shared memory less often; 1 spreads the tile over twice the threads
---@return HaloShape
function HaloTile.shape_for(cell, size, stride, patch_rows)
  local per_thread = math.min(MAX_PER_THREAD, cell.precision.input.per_vector)
  local tile_channels = THREADS_PER_PIXEL * per_thread
  local pixel_bytes = tile_channels * cell.precision.input.bytes
  local access_bytes = pixel_bytes // THREADS_PER_PIXEL
  local input_side = (SIDE - 1) * stride + size
  local patch_step = PATCH_COLUMNS * stride -- input columns from one patch to the next
  local run_slots = math.ceil(input_side / patch_step) | 1 -- rounded up to odd; input_offset says why
  local slots = run_slots * patch_step
  local weights_offset = input_side * slots * pixel_bytes
  local tap_bytes = tile_channels * cell.precision.sum.bytes + VECTOR_BYTES -- padded, to spread the taps over the banks
  local table_offset = weights_offset + size * size * tap_bytes
  return {
    size = size,
    stride = stride,
    patch_rows = patch_rows,
    threads = SIDE // patch_rows * PATCHES_ACROSS * THREADS_PER_PIXEL,
    channels = tile_channels,
    per_thread = per_thread,
    pixel_bytes = pixel_bytes,
    input_side = input_side,
    slots = slots,
    weights_offset = weights_offset,
    tap_bytes = tap_bytes,
    table_offset = table_offset,
    shared_bytes = table_offset + channels.table_bytes(cell, tile_channels),
    input_bytes = (input_side * input_side + size * size) * pixel_bytes,
    instructions = INSTRUCTION_WEIGHT * (270 + (20 + 7 * patch_rows) * size * size),
    requires = lists.joined(window.square(size, stride), { { "x_alignment", at_least = access_bytes } }),
  }
end

---@param kernel Kernel
---@param shape HaloShape
---@param thread Int
---@param source HaloSource
---@return HaloTile
function HaloTile.new(kernel, shape, thread, source)
  local patch, vector = thread // THREADS_PER_PIXEL, thread % THREADS_PER_PIXEL
  return setmetatable({
    kernel = kernel,
    shape = shape,
    thread = thread,
    source = source,
    channel_table = channels.table(kernel, source.shared + shape.table_offset, shape.channels),
    row = patch // PATCHES_ACROSS * shape.patch_rows,
    column = patch % PATCHES_ACROSS * PATCH_COLUMNS,
    channel = vector * shape.per_thread,
  }, HaloTile)
end

---Where an input pixel lies in the tile's shared memory.
---Neighbouring patches read pixels that are `patch_step` columns apart, which would fall in the same banks. So a row is
---stored de-interleaved, with those pixels side by side: at stride 1, the even columns and then the odd ones. Each
---of those runs has an odd length, so that the neighbouring columns of a copy fall in different banks too.
---@generic T: Operand
---@param shape HaloShape
---@param row T
---@param column T
---@return T offset in bytes
local function input_offset(shape, row, column)
  local patch_step = PATCH_COLUMNS * shape.stride
  local slot = column % patch_step * (shape.slots // patch_step) + column // patch_step
  return (row * shape.slots + slot) * shape.pixel_bytes
end

---Starts to copy some columns of the inputs, from top to bottom.
---@param tile_channel Int the tile's first in x
---@param first_column integer
---@param columns integer
---@param pending FinishCopy[] gains the copies that are not finished
function HaloTile:fetch_columns(tile_channel, first_column, columns, pending)
  local shape, source, geometry = self.shape, self.source, self.source.geometry
  local x = elements.of(self.kernel, "input")

  -- Four neighbouring threads copy one pixel, and the block copies as many rows at once as it can.
  local pixels_at_once = shape.threads // THREADS_PER_PIXEL
  local rows_at_once = pixels_at_once // columns
  local pixel = self.thread // THREADS_PER_PIXEL
  local own_row, own_column = pixel // columns, first_column + pixel % columns

  -- The same pixel in x. Its coordinates are signed, and negative in the padding.
  local x_row = window.start(geometry, source.top, HEIGHT) + own_row
  local x_column = window.start(geometry, source.left, WIDTH) + own_column
  local x_channel = tile_channel + self.channel
  local has_column = x_column:below(geometry.input[WIDTH], x_channel:lt(source.channel_count))

  local row_bytes, pixel_bytes = geometry.x_axis_bytes[HEIGHT], geometry.x_axis_bytes[WIDTH]
  local image = geometry.x + source.image * geometry.x_image_bytes
  local from = x:at(image + x_row * row_bytes + x_column * pixel_bytes, x_channel)
  local to = source.shared + input_offset(shape, own_row, own_column) + self.channel * x.bytes

  local bytes, padding = shape.per_thread * x.bytes, source.integers and source.integers.padding
  for down = 0, shape.input_side - 1, rows_at_once do
    local rows = math.min(rows_at_once, shape.input_side - down)
    local in_tile = rows * columns < pixels_at_once and own_row:lt(rows) or nil -- nil: every thread has a pixel
    local in_image = (x_row + down):below(geometry.input[HEIGHT], in_tile) & has_column
    if #pending == MAX_PENDING then -- free some registers before loading more
      local finish_oldest = table.remove(pending, 1)
      finish_oldest()
    end
    local destination = to + input_offset(shape, down, 0)
    table.insert(pending, copy.start(self.kernel.target, bytes, destination, from, in_image, in_tile, padding))
    from = from + row_bytes * rows_at_once
  end
end

---Starts to load the weights, which are transposed on their way: w is [channels][taps].
---@param tile_channel Int the tile's first in x
---@return FinishCopy
function HaloTile:fetch_weights(tile_channel)
  local shape, source = self.shape, self.source
  local w, sum = elements.of(self.kernel, "weight"), self.kernel.precision.sum

  -- Eight neighbouring threads take consecutive taps of one channel.
  local taps, taps_at_once = shape.size * shape.size, 8
  local own_channel, own_tap = self.thread // taps_at_once, self.thread % taps_at_once
  local channels_left = s32(source.channel_count - tile_channel - own_channel)
  local from = w:at(source.weights + (tile_channel + own_channel) * u64(taps * w.bytes), own_tap)
  local to = source.shared + shape.weights_offset + own_tap * shape.tap_bytes + own_channel * sum.bytes

  local pending = {}
  for tap = 0, taps - 1, taps_at_once do
    local in_filter = tap + taps_at_once > taps and own_tap:lt(taps - tap) or nil -- nil: every thread has a tap
    for channel = 0, shape.channels - 1, shape.threads // taps_at_once do
      local exists = channels_left:gt(channel, in_filter)
      local word = w:fetch("global.nc", 1, from + (channel * taps + tap) * w.bytes, exists)
      local reader = source.integers
          and source.integers.w_at((tile_channel + own_channel + channel):min(source.channel_count - 1))
        or w
      table.insert(pending, function()
        local weight = reader:unpack(word, reader:values(1))
        memory.store("shared", sum, weight, to + (tap * shape.tap_bytes + channel * sum.bytes), in_filter)
      end)
    end
  end
  return copy.all(pending)
end

---Starts to fill the tile's shared memory. To fill it again, put a barrier between `convolve` and this.
---@param tile_channel Int the tile's first in x
---@return FinishCopy # for the whole block to call; it ends with a barrier, after which `convolve` may run
function HaloTile:fetch(tile_channel)
  local kernel, shape, source = self.kernel, self.shape, self.source

  -- The columns are copied in two strips. The first is a power of two wide, so it leaves no thread idle. The second has
  -- the few columns that the halo adds.
  kiln.phase("Start to copy the inputs")
  local main_columns, pending = SIDE * shape.stride, {}
  self:fetch_columns(tile_channel, 0, main_columns, pending)
  self:fetch_columns(tile_channel, main_columns, shape.input_side - main_columns, pending)

  kiln.phase("Start to load the weights")
  table.insert(pending, self:fetch_weights(tile_channel))

  -- This is worked out now, since `tile_channel` may be a variable that the caller sets before it finishes the copy.
  local channel = (tile_channel + self.thread):min(source.channel_count - 1) -- past the end, any channel will do
  return function()
    kiln.phase("Fold the bias and the batch norm, one channel to a thread")
    flow.when(self.thread:lt(shape.channels), function()
      local fold, scale, shift
      if source.integers then
        fold, scale, shift = source.integers.fetch_channel(channel)
      else
        fold, scale, shift = channels.fetch(kernel, source.channel_params, channel)
      end
      fold()
      self.channel_table:write(self.thread, scale, shift)
    end)
    kiln.phase("Wait for the tile")
    copy.all(pending)()
    copy.commit(kernel.target)
    copy.wait(kernel.target, 0)
  end
end

---Computes the thread's patch.
---The epilogue sees y as a matrix [pixels][channels], so a Vector's `row` names a pixel of the patch.
---@return Vector[] # one for each pixel, whose `row` is SIDE * down + across from the patch's first
function HaloTile:convolve()
  kiln.phase("Convolve the patch")
  local shape, sum = self.shape, self.kernel.precision.sum
  local size, stride = shape.size, shape.stride
  local x = self.source.integers and self.source.integers.x or elements.of(self.kernel, "input")
  local count = shape.per_thread
  local first_input = input_offset(shape, self.row * stride, self.column * stride)
  local inputs = self.source.shared + first_input + self.channel * x.bytes
  local weights = self.source.shared + shape.weights_offset + self.channel * sum.bytes

  local outputs = {}
  for down = 0, shape.patch_rows - 1 do
    for across = 0, PATCH_COLUMNS - 1 do
      table.insert(outputs, { row = SIDE * down + across, column = 0, values = memory.zeros(sum, count, "value") })
    end
  end

  -- Each input under the patch is loaded once, and added to every output whose window holds it.
  local weights_of = {} -- by tap; each is loaded when it is first needed
  for row = 0, (shape.patch_rows - 1) * stride + size - 1 do
    for column = 0, (PATCH_COLUMNS - 1) * stride + size - 1 do
      local input = x:load("shared", count, inputs + input_offset(shape, row, column))
      for _, output in ipairs(outputs) do
        local tap_row, tap_column = row - output.row // SIDE * stride, column - output.row % SIDE * stride
        if 0 <= tap_row and tap_row < size and 0 <= tap_column and tap_column < size then
          local tap = tap_row * size + tap_column
          weights_of[tap] = weights_of[tap] or memory.load("shared", sum, count, weights + tap * shape.tap_bytes)
          for index, total in ipairs(output.values) do
            ptx [[ fma.rn.$sum $total, ${input[index]}, ${weights_of[tap][index]}, $total; ]]
          end
        end
      end
    end
  end
  return outputs
end

---@return Stage # of the epilogue, which applies the bias and the batch norm to what `convolve` returned
function HaloTile:channel_stage()
  return self.channel_table:stage(self.channel, "column")
end

---Finds an output of the tile in y.
---@param row Int in the tile
---@param column Int
---@return Int pixel counted over the whole batch
---@return Predicate exists
function HaloTile:pixel(row, column)
  local source, extent = self.source, self.source.geometry.output
  local y_row, y_column = source.top + row, source.left + column
  local pixel = (source.image * extent[HEIGHT] + y_row) * extent[WIDTH] + y_column
  return pixel, y_row:lt(extent[HEIGHT], y_column:lt(extent[WIDTH]))
end

return HaloTile

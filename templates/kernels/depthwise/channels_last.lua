-- Depthwise convolution of channels-last images, unrolled for one square window and a multiplier of 1.
--
-- A block of 64 threads computes one HaloTile: 8 x 8 output pixels, and 64 bytes of channels. Each thread has 2 x 2 of
-- the pixels and 16 bytes of the channels, so every access to x and y is a whole vector. Of 8-bit integers it has half
-- as many bytes. They are multiplied in f32, which holds every sum of a window this small exactly.
local HaloTile = require("kernels.depthwise.halo_tile")
local epilogue = require("epilogue.epilogue")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local output = require("epilogue.output")
local quantized = require("common.quantized")
local requantize = require("epilogue.requantize")
local window = require("common.sliding_window")

local SIDE = HaloTile.SIDE
local PATCH_ROWS = 2

-- While a block waits for its tile, only other blocks keep the multiprocessor busy. So ptxas must leave registers for
-- this many, by the window's size and then its stride. The larger tiles are limited by shared memory anyway.
local MIN_RESIDENT = { [3] = { 10, 8 }, [5] = { 4, 4 } }

---@param kernel Kernel
---@param args Args
---@return HaloIntegers
local function integers_of(kernel, args)
  local x_zero = requantize.x_zero(kernel, args)
  return {
    x = quantized.reader(kernel, quantized.unsigned(kernel.precision.input, x_zero)),
    padding = quantized.repeated(x_zero),
    w_at = function(channel)
      return quantized.reader(kernel, quantized.unsigned(kernel.precision.weight, requantize.w_zero(args, channel)))
    end,
    fetch_channel = function(channel)
      return requantize.fetch(args, channel)
    end,
  }
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param shape HaloShape
local function body(kernel, args, thread, shape)
  kiln.phase("Find the block's tile")
  local channel_tile, across, down, image = grid.position(args, 4)
  local tile_channel = channel_tile * shape.channels
  local is_integer = kernel.precision.is_integer
  local tile = HaloTile.new(is_integer and quantized.in_floats(kernel) or kernel, shape, thread, {
    integers = is_integer and integers_of(kernel, args) or nil,
    geometry = args.window,
    weights = args.w,
    channel_params = args.channel,
    channel_count = args.out_channels,
    image = image,
    top = down * SIDE,
    left = across * SIDE,
    shared = memory.shared(),
  })

  local finish_copy = tile:fetch(tile_channel)
  finish_copy()

  -- To the epilogue, y is a matrix [pixels][channels]. `offset` is a Vector's row, as HaloTile:convolve numbers them.
  local function locate_pixel(offset)
    return tile:pixel(tile.row + offset // SIDE, tile.column + offset % SIDE)
  end

  -- The only barrier has been passed, so a thread whose whole patch lies outside y may leave.
  local channel = tile_channel + tile.channel
  local _, has_pixels = locate_pixel(0)
  flow.return_if(~channel:lt(args.out_channels, has_pixels))

  local sums = tile:convolve()
  local destination = output.row_major(kernel, args.output, locate_pixel, channel, s32(args.out_channels - channel))
  local stages = is_integer and requantize.stages(kernel, args, destination, { tile:channel_stage() })
    or epilogue.stages(kernel, args, destination, tile:channel_stage())
  epilogue.run(stages, sums)
end

---@param cell Cell
---@param size integer
---@param stride integer
---@return Variant
return function(cell, size, stride)
  local shape = HaloTile.shape_for(cell, size, stride, PATCH_ROWS)
  return {
    threads = shape.threads,
    min_resident = MIN_RESIDENT[size][stride],
    shared = shape.shared_bytes,
    requires = lists.joined({ { "n", equals = 1 } }, shape.requires), -- n is the multiplier
    grid = {
      { "out_channels", shape.channels },
      { window.OUTPUT_WIDTH, SIDE },
      { window.OUTPUT_HEIGHT, SIDE },
      { "batch", 1 },
    },
    cost = {
      setup_instructions = 290,
      setup_bytes = SIDE * SIDE * shape.channels * cell.precision.output.bytes,
      step_instructions = shape.instructions,
      step_bytes = shape.input_bytes,
      steps_in_flight = 1,
    },
    body = function(kernel, args, thread)
      body(kernel, args, thread, shape)
    end,
  }
end

-- Integer depthwise convolution with any window. A thread computes one output pixel of one channel.
-- It takes the zero points off each factor, so a tap in the padding adds nothing, and is skipped.
local channels = require("epilogue.channels")
local elements = require("common.elements")
local epilogue = require("epilogue.epilogue")
local flow = require("common.flow")
local grid = require("common.grid")
local output = require("epilogue.output")
local quantized = require("common.quantized")
local requantize = require("epilogue.requantize")
local window = require("common.sliding_window")

local THREADS, TILE_CHANNELS = 128, 32
local TILE_PIXELS = THREADS // TILE_CHANNELS

---@param kernel Kernel
---@param args Args
---@param thread Thread
local function body(kernel, args, thread)
  local geometry, multiplier = args.window, args.n
  local x, w = elements.of(kernel, "input"), elements.of(kernel, "weight")
  local channel_tile, pixel_tile = grid.position(args, 2)
  local pixel, channel = pixel_tile * TILE_PIXELS + thread.warp, channel_tile * TILE_CHANNELS + thread.lane
  flow.return_if(channel:ge(args.out_channels) | pixel:ge(args.pixels))

  kiln.phase("Add up the taps that lie inside x")
  local x_zero, w_zero = requantize.x_zero(kernel, args), requantize.w_zero(args, channel)
  local corner = window.corner(geometry, pixel, geometry.x + channel // multiplier * geometry.x_channel_bytes, 3)
  local filter, sum = args.w + channel * args.w_row_bytes, s32.variable(0)
  window.each_tap(geometry, corner, function(address, tap)
    local input, weight = s32(x:load("global.nc", 1, address)[1]), s32(w:load("global.nc", 1, w:at(filter, tap))[1])
    sum:set(sum + (input - x_zero) * (weight - w_zero))
  end)

  local fold, scale, shift = requantize.fetch(args, channel)
  fold()
  local scale_and_shift = channels.stage(quantized.in_floats(kernel), function()
    return { scale }, { shift }
  end)
  local destination = output.row_major(kernel, args.output, function()
    return pixel
  end, channel, s32(1))
  local stages = requantize.stages(kernel, args, destination, { requantize.TO_FLOATS, scale_and_shift })
  epilogue.run(stages, { { row = 0, column = 0, values = { tostring(sum) } } })
end

---@return Variant
return function()
  local tiles = { { "out_channels", TILE_CHANNELS }, { "pixels", TILE_PIXELS } }
  return { name = "general", threads = THREADS, grid = tiles, body = body }
end

-- An inverted residual block of any window, sizes and alignment, without tensor cores.
--
-- A block owns some output channels of one pixel. It takes the middle channels in steps: each thread works out one of
-- them, and then adds all of the step's to its own output channel. An expanded value is computed again for every window
-- that it lies in, so this is far slower than three separate layers.
local activate = require("common.activate")
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local memory = require("common.memory")
local window = require("common.sliding_window")

local THREADS, SUM_BYTES = 64, 4

---@param kernel Kernel
---@param bias Int its address, or zero
---@param channel Int
---@return Register
local function bias_or_zero(kernel, bias, channel)
  local element = elements.of(kernel, "bias")
  return element:load("global.nc", 1, element:at(bias, channel), bias:ne(0))[1]
end

---One channel of one pixel after the expansion and its activation.
---@param kernel Kernel
---@param args Args
---@param pixel Int its address in x
---@param channel Int
---@return Register
local function expanded(kernel, args, pixel, channel)
  local input, weight = elements.of(kernel, "input"), elements.of(kernel, "weight")
  local row = weight:at(args.expand_w, channel * u64(args.in_channels))
  local sum = bias_or_zero(kernel, args.expand_bias, channel)
  flow.do_range(0, args.in_channels, 1, function(k)
    local x, w = input:load("global.nc", 1, input:at(pixel, k)), weight:load("global.nc", 1, weight:at(row, k))
    ptx [[ fma.rn.f32 $sum, ${x[1]}, ${w[1]}, $sum; ]]
  end)
  activate(kernel, args, { sum })
  return sum
end

---One channel of one pixel after the depthwise convolution and its activation.
---@param kernel Kernel
---@param args Args
---@param corner Corner
---@param channel Int
---@return Register
local function convolved(kernel, args, corner, channel)
  local weight = elements.of(kernel, "weight")
  local filter = weight:at(args.depthwise_w, channel * u64(args.taps))
  local sum = bias_or_zero(kernel, args.depthwise_bias, channel)
  window.each_tap(args.window, corner, function(pixel, tap)
    local value, w = expanded(kernel, args, pixel, channel), weight:load("global.nc", 1, weight:at(filter, tap))
    ptx [[ fma.rn.f32 $sum, $value, ${w[1]}, $sum; ]]
  end)
  activate(kernel, args, { sum })
  return sum
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
local function body(kernel, args, thread)
  local weight, y = elements.of(kernel, "weight"), elements.of(kernel, "output")
  local channel_tile, pixel = grid.position(args, 2)
  local corner = window.corner(args.window, pixel, args.window.x, 3)
  local own_channel = channel_tile * THREADS + thread
  local channel = own_channel:min(args.out_channels - 1) -- a thread past the last still works out middle channels
  local row = weight:at(args.project_w, channel * u64(args.middle_channels))
  local sum = bias_or_zero(kernel, args.project_bias, channel)

  flow.do_range(0, args.middle_channels, THREADS, function(first)
    kiln.phase("Expand and convolve a step's channels")
    local middle = convolved(kernel, args, corner, (first + thread):min(args.middle_channels - 1))
    memory.store("shared", "f32", { middle }, memory.shared(thread * SUM_BYTES))
    ptx [[ bar.sync 0; ]]

    kiln.phase("Project them")
    flow.do_range(0, (args.middle_channels - first):min(THREADS), 1, function(k)
      local value = memory.load("shared", "f32", 1, memory.shared(k * SUM_BYTES))
      local w = weight:load("global.nc", 1, weight:at(row, first + k))
      ptx [[ fma.rn.f32 $sum, ${value[1]}, ${w[1]}, $sum; ]]
    end)
    ptx [[ bar.sync 0; ]]
  end)

  kiln.phase("Add the residual and store")
  flow.return_if(own_channel:ge(args.out_channels))
  local output = args.output
  local address = y:at(output.residual + pixel * output.residual_row_bytes, channel)
  ptx [[ add.rn.f32 $sum, $sum, ${y:load("global", 1, address, output.residual:ne(0))[1]}; ]]
  y:store("global", { sum }, y:at(output.y + pixel * output.y_row_bytes, channel))
end

---@type Variant
return {
  name = "general",
  threads = THREADS,
  shared = THREADS * SUM_BYTES,
  grid = { { "out_channels", THREADS }, { "pixels", 1 } },
  body = body,
}

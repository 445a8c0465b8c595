-- The first layer for any filter and target. A thread computes one element of y, and every sum in its pool's window.
--
-- It runs an int8 layer in floats too. The factors are whole numbers that f16 holds, and their sums stay below 2^24,
-- so they are exact in f32.
local activations = require("epilogue.activation")
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local memory = require("common.memory")
local quantized = require("common.quantized")
local values = require("kernels.first_layer.values")

local CHANNELS, COLUMNS = 32, 4 -- of a block

---Starts to load a pixel of x.
---@param args Args
---@param image Int
---@param row Int signed, like the next
---@param column Int
---@return Register[] # its three channels, which are zero in the padding
local function fetch_pixel(args, image, row, column)
  local exists = column:below(args.x_width, row:below(args.x_height))
  local plane_bytes = args.x_height * args.x_row_bytes
  local address = args.x + image * values.CHANNELS * plane_bytes + row * args.x_row_bytes + column * s64(4)
  return values.channels_at(address, plane_bytes, exists)
end

---In an int8 layer, makes each value its integer less the zero point, as QuantizeLinear would round it.
---@param kernel Kernel
---@param args Args
---@param inputs Register[] rewritten in place
local function quantize(kernel, args, inputs)
  if kernel.precision.is_integer then
    values.divide_by_scale(args, inputs)
    quantized.round(inputs, "1.0", "0.0")
  end
end

---Applies the activation. In an int8 layer it then rounds to y's unsigned integers, but does not saturate them yet.
---No rounding changes which value of a pool's window is the largest.
---@param kernel Kernel
---@param args Args
---@param results Register[] rewritten in place
local function finish(kernel, args, results)
  activations.stage(quantized.in_floats(kernel), args).apply({ { row = 0, column = 0, values = results } })
  if kernel.precision.is_integer then
    local zero = kiln.register("f32", "zero")
    ptx [[ cvt.rn.f32.u32 $zero, ${args.y_bytes.zero}; ]]
    quantized.round(results, args.y_bytes.factor, zero)
  end
end

---@param kernel Kernel
---@param args Args
---@param at { image: Int, row: Int, column: Int, channel: Int } in y
---@param result Register
local function store(kernel, args, at, result)
  local y, halves = elements.of(kernel, "output"), values.halves(kernel)
  local pixel, words = (at.image * args.y_height + at.row) * args.y_width + at.column, halves:pack({ result })
  if kernel.precision.is_integer then
    words = quantized.saturate(halves:unpack(words, halves:values(1)), args.y_bytes.sign_bits)
  end
  y:store_words("global", words, 1, y:at(args.y + pixel * args.y_pixel_bytes, at.channel))
end

---@param kernel Kernel
---@param args Args
---@param at { image: Int, channel: Int }
---@param row Int of the convolution's result
---@param column Int
---@return Register sum
local function convolve(kernel, args, at, row, column)
  local w, halves, sum = elements.of(kernel, "weight"), values.halves(kernel), memory.zeros("f32", 1, "sum")[1]
  local top, left = row * values.STRIDE - args.pad, column * values.STRIDE - args.pad
  local row_taps = (args.filter + 1) & -2 -- of w, with its padding
  flow.do_range(0, args.filter, 1, function(down)
    flow.do_range(0, args.filter, 1, function(across)
      local inputs = fetch_pixel(args, at.image, s32(top + down), s32(left + across))
      local tap = u64(at.channel * args.filter + down) * row_taps + u64(across)
      quantize(kernel, args, inputs)
      for channel, input in ipairs(inputs) do
        local weight = w:load("global.nc", 1, w:at(args.w, tap * values.PADDED_CHANNELS + (channel - 1)))[1]
        local factor = kiln.register("f32", "factor")
        ptx [[
          ${kernel.precision.is_integer and "cvt.rn.f32.s32" or "mov.f32"} $factor, $weight;
          fma.rn.f32 $sum, ${halves:unpack(halves:pack({ input }))[1]}, $factor, $sum;
        ]]
      end
    end)
  end)
  return sum
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
local function body(kernel, args, thread)
  local channels, columns, row, image = grid.position(args, 4)
  local channel, column = channels * CHANNELS + thread.lane, columns * COLUMNS + thread.warp
  local at = { image = image, row = row, column = column, channel = channel }
  flow.return_if(channel:ge(args.n) | column:ge(args.y_width))

  local scale, shift = values.channel_terms(args, channel)
  local pools, largest = args.pools:ne(0), kiln.register("f32", "largest")
  local side = pools:select(values.POOL_SIDE, 1)
  local top = pools:select(row * values.POOL_STRIDE - values.POOL_PAD, row)
  local left = pools:select(column * values.POOL_STRIDE - values.POOL_PAD, column)
  ptx [[ mov.f32 $largest, 0fFF800000; ]]
  flow.do_range(0, side, 1, function(down)
    flow.do_range(0, side, 1, function(across)
      flow.when((top + down):lt(args.conv_height, (left + across):lt(args.conv_width)), function()
        local result, wins = convolve(kernel, args, at, top + down, left + across), pred.variable()
        ptx [[ fma.rn.f32 $result, $result, $scale, $shift; ]]
        finish(kernel, args, { result })
        ptx [[
          setp.nan.f32   $wins, $result, $result;
          setp.gt.or.f32 $wins, $result, $largest, $wins;
          selp.f32       $largest, $result, $largest, $wins;
        ]]
      end)
    end)
  end)
  store(kernel, args, at, largest)
end

---@type Variant
return {
  name = "general",
  threads = CHANNELS * COLUMNS,
  grid = { { "n", CHANNELS }, { "y_width", COLUMNS }, { "y_height", 1 }, { "batch", 1 } },
  body = body,
}

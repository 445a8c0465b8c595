-- The first layer for any filter and target. A thread computes one element of y, and every sum in its pool's window.
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local memory = require("common.memory")
local values = require("kernels.first_layer.values")

local CHANNELS, COLUMNS = 32, 4 -- of a block

---@param kernel Kernel
---@param args Args
---@param at { image: Int, channel: Int }
---@param row Int of the convolution's result
---@param column Int
---@return Register sum
local function convolve(kernel, args, at, row, column)
  local w, halves, sum = elements.of(kernel, "weight"), values.halves(kernel), memory.zeros("f32", 1, "sum")[1]
  local top, left = row * values.STRIDE - args.pad, column * values.STRIDE - args.pad
  local row_taps = (args.filter + 1) & -2
  flow.do_range(0, args.filter, 1, function(down)
    flow.do_range(0, row_taps, 1, function(across) -- with the padding tap, as the tiled kernels have it
      local inputs = values.pixel(args, at.image, s32(top + down), s32(left + across))
      local tap = u64(at.channel * args.filter + down) * row_taps + u64(across)
      values.quantize(kernel, args, inputs)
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
        values.finish(kernel, args, { result })
        ptx [[
          setp.nan.f32   $wins, $result, $result;
          setp.gt.or.f32 $wins, $result, $largest, $wins;
          selp.f32       $largest, $result, $largest, $wins;
        ]]
      end)
    end)
  end)
  values.store(kernel, args, at, values.halves(kernel):pack({ largest }), 1)
end

---@type Variant
return {
  name = "general",
  threads = CHANNELS * COLUMNS,
  grid = { { "n", CHANNELS }, { "y_width", COLUMNS }, { "y_height", 1 }, { "batch", 1 } },
  body = body,
}

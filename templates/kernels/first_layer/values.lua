-- What the first layer's kernels do to single values, before and after the sums.
--
-- The general kernel runs an int8 layer in floats too. Its factors are whole numbers that f16 holds, and their sums
-- stay below 2^24, so they are exact in f32.
local activations = require("epilogue.activation")
local elements = require("common.elements")
local flow = require("common.flow")
local memory = require("common.memory")
local quantized = require("common.quantized")
local types = require("tables.types")

local values = { STRIDE = 2, CHANNELS = 3, PADDED_CHANNELS = 4, POOL_SIDE = 3, POOL_STRIDE = 2, POOL_PAD = 1 }

---@param cell Cell
---@return Elements # the 16-bit type that is multiplied
function values.halves(cell)
  return elements.of(cell, cell.precision.is_integer and types.f16 or "input")
end

---@param address Int of a pixel of x, in its first plane
---@param plane_bytes Int
---@param exists Predicate
---@return Register[] # its three channels, which are zero where it does not exist
function values.channels_at(address, plane_bytes, exists)
  local channels = {}
  for channel = 0, values.CHANNELS - 1 do
    channels[channel + 1] = memory.load("global", "f32", 1, address + plane_bytes * channel, exists)[1]
  end
  return channels
end

---Starts to load a pixel of x.
---@param args Args
---@param image Int
---@param row Int signed, like the next
---@param column Int
---@return Register[] # its three channels, which are zero in the padding
function values.pixel(args, image, row, column)
  local exists = column:below(args.x_width, row:below(args.x_height))
  local plane_bytes = args.x_height * args.x_row_bytes
  local address = args.x + image * values.CHANNELS * plane_bytes + row * args.x_row_bytes + column * s64(4)
  return values.channels_at(address, plane_bytes, exists)
end

---Divides values by x's scale, within the range of x's integers.
---One correction makes a product with the reciprocal the rounded quotient, without the branches of div.rn.
---@param args Args
---@param inputs Register[] rewritten in place
local function divide_by_scale(args, inputs)
  for _, value in ipairs(inputs) do
    local quotient, rest = kiln.register("f32", "quotient"), kiln.register("f32", "rest")
    ptx [[
      max.f32    $value, $value, ${args.x_min};
      min.f32    $value, $value, ${args.x_max};
      mul.rn.f32 $quotient, $value, ${args.x_reciprocal};
      neg.f32    $rest, $quotient;
      fma.rn.f32 $rest, $rest, ${args.x_scale}, $value;
      fma.rn.f32 $value, $rest, ${args.x_reciprocal}, $quotient;
    ]]
  end
end

---In an int8 layer, makes each value its integer less the zero point, as QuantizeLinear would round it.
---@param kernel Kernel
---@param args Args
---@param inputs Register[] rewritten in place
function values.quantize(kernel, args, inputs)
  if kernel.precision.is_integer then
    divide_by_scale(args, inputs)
    quantized.round(inputs, "1.0", "0.0")
  end
end

---Quantises a pixel to unsigned bytes. The fourth byte is the same in every pixel.
---@param args Args
---@param inputs Register[] its three channels, which are overwritten
---@return Register word
function values.pixel_of_bytes(args, inputs)
  local word, zero = kiln.register("b32", "pixel"), kiln.register("f32", "zero")
  ptx [[ cvt.rn.f32.u32 $zero, ${args.x_zero}; ]]
  divide_by_scale(args, inputs)
  for _, value in ipairs(inputs) do -- a sum with 1.5 * 2^23 is rounded to a whole number, which its low byte holds
    ptx [[
      add.rn.f32 $value, $value, 0f4B400000;
      add.rn.f32 $value, $value, $zero;
    ]]
  end
  ptx [[
    prmt.b32 $word, ${inputs[1]}, ${inputs[2]}, 0x0040;
    prmt.b32 $word, $word, ${inputs[3]}, 0x7410;
  ]]
  return word
end

---@param args Args
---@param channel Int
---@return Register scale of the channel's sums
---@return Register shift
function values.channel_terms(args, channel)
  local scale = kiln.register("f32", "scale")
  ptx [[
    mov.f32 $scale, 1.0;
    ${flow.guard(args.w_scale:ne(0))}ld.global.nc.f32 $scale, [${args.w_scale + channel * u64(4)}];
    mul.rn.f32 $scale, $scale, ${args.x_scale};
  ]]
  return scale, memory.load("global.nc", "f32", 1, args.bias + channel * u64(4), args.bias:ne(0))[1]
end

---Applies the activation. In an int8 layer it then rounds to y's unsigned integers, but does not saturate them yet.
---No rounding changes which value of a pool's window is the largest.
---@param kernel Kernel
---@param args Args
---@param results Register[] rewritten in place
function values.finish(kernel, args, results)
  activations.stage(quantized.in_floats(kernel), args).apply({ { row = 0, column = 0, values = results } })
  if kernel.precision.is_integer then
    local zero = kiln.register("f32", "zero")
    ptx [[ cvt.rn.f32.u32 $zero, ${args.y_bytes.zero}; ]]
    quantized.round(results, args.y_bytes.factor, zero)
  end
end

---Stores consecutive channels of a pixel of y.
---@param kernel Kernel
---@param args Args
---@param at { image: Int, row: Int, column: Int, channel: Int }
---@param words Register[] of values.halves
---@param count integer
---@param guard Predicate?
function values.store(kernel, args, at, words, count, guard)
  local y, halves = elements.of(kernel, "output"), values.halves(kernel)
  local pixel = (at.image * args.y_height + at.row) * args.y_width + at.column
  local exists = at.channel:lt(args.n, at.column:lt(args.y_width, at.row:lt(args.y_height, guard)))
  if kernel.precision.is_integer then
    words = quantized.saturate(halves:unpack(words, halves:values(count)), args.y_bytes.sign_bits)
  end
  y:store_words("global", words, count, y:at(args.y + pixel * args.y_pixel_bytes, at.channel), exists)
end

return values

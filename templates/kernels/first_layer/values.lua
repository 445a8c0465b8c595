-- What the first layer's kernels do to single values, before and after the sums.
local elements = require("common.elements")
local flow = require("common.flow")
local memory = require("common.memory")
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

---Divides values by x's scale, within the range of x's integers.
---One correction makes a product with the reciprocal the rounded quotient, without the branches of div.rn.
---@param args Args
---@param inputs Register[] rewritten in place
function values.divide_by_scale(args, inputs)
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

---Quantises a pixel to unsigned bytes. The fourth byte is the same in every pixel.
---@param args Args
---@param inputs Register[] its three channels, which are overwritten
---@return Register word
function values.pixel_of_bytes(args, inputs)
  local word, zero = kiln.register("b32", "pixel"), kiln.register("f32", "zero")
  ptx [[ cvt.rn.f32.u32 $zero, ${args.x_zero}; ]]
  values.divide_by_scale(args, inputs)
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

return values

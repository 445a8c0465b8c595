-- The kinds of pooling. Each accumulates one window's taps, for a thread's consecutive channels.
local elements = require("common.elements")
local memory = require("common.memory")
local reduce = require("common.reduce")
local window = require("common.sliding_window")

---@class PoolAccumulator
---@field add fun(address: Int, is_inside: Predicate?) loads one tap; where it is not inside x, nothing changes
---@field store fun(address: Int) writes the result to y

---@type table<string, fun(kernel: Kernel, args: Args, count: integer, pixel: Int): PoolAccumulator> by class
local accumulators = {}

---@param x Elements
---@param count integer of elements
---@return Register[] words all minus infinity, which changes no maximum
local function minus_infinities(x, count)
  local words = x:words(count)
  for _, word in ipairs(words) do
    ptx [[ mov.b32 $word, ${reduce.MINUS_INFINITY[x.type.name]}; ]]
  end
  return words
end

---@param x Elements
---@param count integer
---@param address Int
---@param is_inside Predicate?
---@return Register[] words of one tap, or minus infinity where it lies outside x
local function fetch_tap(x, count, address, is_inside)
  local words = minus_infinities(x, count)
  x:fetch_into("global.nc", words, count, address, is_inside)
  return words
end

---Compares 16-bit numbers in pairs, as they lie in memory, so nothing is converted.
---@param x Elements
---@param count integer
---@return PoolAccumulator
local function packed_maximum(x, count)
  local maxima = minus_infinities(x, count)
  return {
    add = function(address, is_inside)
      for index, pair in ipairs(fetch_tap(x, count, address, is_inside)) do
        ptx [[ max.NaN.${x.type}x2 ${maxima[index]}, ${maxima[index]}, $pair; ]]
      end
    end,
    store = function(address)
      memory.store("global", "b32", maxima, address)
    end,
  }
end

---maximum = max(maximum, value), or a NaN if either is one.
---@param target Target
---@param maximum Register
---@param value Register
local function max_keeping_nan(target, maximum, value)
  if target.nan_min_max then
    ptx [[ max.NaN.f32 $maximum, $maximum, $value; ]]
    return
  end
  local is_number, replaces = pred.variable(), pred.variable()
  ptx [[
    setp.num.f32     $is_number, $maximum, $maximum;           // a NaN is never replaced
    setp.gtu.and.f32 $replaces, $value, $maximum, $is_number;  // the value is greater, or a NaN
    selp.f32         $maximum, $value, $maximum, $replaces;
  ]]
end

---@param x Elements of 8 bits
---@param count integer
---@return PoolAccumulator
local function integer_maximum(x, count)
  local lowest = x.type.kind == "signed" and "0x80808080" or "0"
  local maxima = x:values(count)
  for _, maximum in ipairs(maxima) do
    ptx [[ mov.s32 $maximum, ${x.type.kind == "signed" and -128 or 0}; ]]
  end
  return {
    add = function(address, is_inside)
      for index, value in ipairs(x:unpack(x:fetch("global.nc", count, address, is_inside, lowest), x:values(count))) do
        ptx [[ max.s32 ${maxima[index]}, ${maxima[index]}, $value; ]]
      end
    end,
    store = function(address)
      x:store("global", maxima, address)
    end,
  }
end

function accumulators.max(kernel, _, count)
  local x, y = elements.of(kernel, "input"), elements.of(kernel, "output")
  if kernel.precision.is_integer then
    return integer_maximum(x, count)
  elseif kernel.target.nan_min_max and x.type.bits == 16 and count > 1 then
    return packed_maximum(x, count)
  end
  local maxima = x:unpack(minus_infinities(x, count), x:values(count))
  return {
    add = function(address, is_inside)
      for index, value in ipairs(x:unpack(fetch_tap(x, count, address, is_inside), x:values(count))) do
        max_keeping_nan(kernel.target, maxima[index], value)
      end
    end,
    store = function(address)
      y:store("global", maxima, address)
    end,
  }
end

---The sums are exact, and so is their quotient wherever it is a tie, which goes to the even integer.
---@param x Elements of 8 bits
---@param count integer
---@param least_taps Int
---@return PoolAccumulator
local function integer_average(x, count, least_taps)
  local sums, taps_inside = x:zeros(count), u32.variable(0)
  return {
    add = function(address, is_inside)
      for index, value in ipairs(x:load("global.nc", count, address, is_inside)) do
        ptx [[ add.s32 ${sums[index]}, ${sums[index]}, $value; ]]
      end
      taps_inside:set(taps_inside + 1, is_inside)
    end,
    store = function(address)
      local taps, mean = kiln.register("f32", "taps"), kiln.register("f32", "mean")
      ptx [[ cvt.rn.f32.u32 $taps, ${taps_inside:max(least_taps)}; ]]
      for _, sum in ipairs(sums) do
        ptx [[
          cvt.rn.f32.s32  $mean, $sum;
          div.rn.f32      $mean, $mean, $taps;
          cvt.rni.s32.f32 $sum, $mean;
        ]]
      end
      x:store("global", sums, address)
    end,
  }
end

---@param kernel Kernel
---@param count integer
---@param least_taps Int the sum is divided by this, or by the number of taps inside x if that is more
---@return PoolAccumulator
local function average(kernel, count, least_taps)
  if kernel.precision.is_integer then
    return integer_average(elements.of(kernel, "input"), count, least_taps)
  end
  local x, y = elements.of(kernel, "input"), elements.of(kernel, "output")
  local sums, taps_inside = x:zeros(count), u32.variable(0)
  return {
    add = function(address, is_inside)
      for index, value in ipairs(x:load("global.nc", count, address, is_inside)) do -- zeros outside x
        ptx [[ add.rn.f32 ${sums[index]}, ${sums[index]}, $value; ]]
      end
      taps_inside:set(taps_inside + 1, is_inside)
    end,
    store = function(address)
      local reciprocal = kiln.register("f32", "reciprocal")
      ptx [[
        cvt.rn.f32.u32 $reciprocal, ${taps_inside:max(least_taps)};
        rcp.rn.f32     $reciprocal, $reciprocal;
      ]]
      for _, sum in ipairs(sums) do
        ptx [[ mul.rn.f32 $sum, $sum, $reciprocal; ]]
      end
      y:store("global", sums, address)
    end,
  }
end

function accumulators.average(kernel, args, count)
  return average(kernel, count, args.least_taps)
end

function accumulators.clipped_average(kernel, args, count, pixel)
  local geometry, taps = args.window, u32(1)
  local _, position = window.unflatten(pixel, geometry.output, 3)
  for axis = window.DEPTH, window.WIDTH do
    local is_last = position[axis]:eq(geometry.output[axis] - 1)
    taps = taps * (geometry.filter[axis] - is_last:select(args.clipped_taps[axis], 0))
  end
  return average(kernel, count, taps)
end

return accumulators

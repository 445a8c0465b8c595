-- The epilogue of an integer layer, from a sum of (x - x_zero) * (w - w_zero) to y:
--   z = sum * x_scale * w_scale + bias, in f32        z = dequantize(quantize(z)), if the call asks for that
--   y = quantize(activation(z + dequantize(residual)))
-- A y of floats, and its residual, are not quantised. A y of i32 gets the sums themselves.
local activation = require("epilogue.activation")
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local output = require("epilogue.output")
local quantized = require("common.quantized")
local residual = require("epilogue.residual")

local requantize = {}

-- Each tensor is null where it is absent. The bias is that of the group `channel`.
requantize.params = kiln.group("quantization", {
  { "w_scale", "ptr" },
  { "w_zero", "ptr" },
  { "w_sums", "ptr" },
  { "device_x_scale", "ptr" },
  { "device_x_zero", "ptr" },
  { "x_scale", "f32" },
  { "x_zero", "s32" },
  { "lacks_sums", "u32" }, -- a zero point needs sums over the rows of x or of w that the call does not bring
  { "inner_scale", "f32" }, -- zero if z is not quantised
  { "inner_reciprocal", "f32" },
  { "inner_min", "f32" }, -- the range of its integer, less its zero point
  { "inner_max", "f32" },
  { "residual", quantized.params, prefix = "residual_" },
  { "y", quantized.params, prefix = "y_" },
})

---Loads a number that replaces a default if its tensor is there.
---@param kind ElementType|string
---@param register Register|Int holds the default
---@param tensor Int
---@param offset Operand in bytes
local function load_if_present(kind, register, tensor, offset)
  ptx [[ ${flow.guard(tensor:ne(0))}ld.global.$kind $register, [${tensor + offset}]; ]]
end

---@param kernel Kernel
---@param args Args
---@return Int # s32
function requantize.x_zero(kernel, args)
  local zero = s32.variable(args.quantization.x_zero)
  load_if_present(kernel.precision.input, zero, args.quantization.device_x_zero, 0)
  return zero
end

---@param args Args
---@param channel Int
---@return Int # s32
function requantize.w_zero(args, channel)
  local zero = s32.variable(0)
  load_if_present("s8", zero, args.quantization.w_zero, u64(channel))
  return zero
end

---@param args Args
---@param row Int of w, counted over a batch
---@return Int # s32; zero if the call brings none
function requantize.w_sum(args, row)
  local sum = s32.variable(0)
  load_if_present("s32", sum, args.quantization.w_sums, row * u64(4))
  return sum
end

---As channels.new_fold, for what one channel's sums are scaled and shifted by.
---@param args Args
---@return ChannelFold
function requantize.new_fold(args)
  local params, scale, w_scale = args.quantization, kiln.register("f32", "scale"), kiln.register("f32", "w_scale")
  local shift = kiln.register("f32", "shift")
  local function fetch(channel)
    ptx [[
      mov.f32 $scale, ${params.x_scale};
      mov.f32 $w_scale, 1.0;
      mov.f32 $shift, 0.0;
    ]]
    load_if_present("f32", scale, params.device_x_scale, 0)
    load_if_present("f32", w_scale, params.w_scale, channel * u64(4))
    load_if_present("f32", shift, args.channel.bias, channel * u64(4))
  end
  local function finish()
    ptx [[ mul.rn.f32 $scale, $scale, $w_scale; ]]
  end
  return { fetch = fetch, finish = finish, scale = scale, shift = shift }
end

---As channels.fetch.
---@param args Args
---@param channel Int
---@return fun() fold
---@return Register scale set by `fold`
---@return Register shift
function requantize.fetch(args, channel)
  local fold = requantize.new_fold(args)
  fold.fetch(channel)
  return fold.finish, fold.scale, fold.shift
end

---The stage that turns sums of i32 into f32.
---@type Stage
requantize.TO_FLOATS = {
  apply = function(vectors)
    for _, vector in ipairs(vectors) do
      vector.values = lists.map(vector.values, function(sum)
        local value = kiln.register("f32", "value")
        ptx [[ cvt.rn.f32.s32 $value, $sum; ]]
        return value
      end)
    end
  end,
}

---@param params Args the group `quantization`
---@return Stage
local function inner_stage(params)
  local function apply(vectors)
    kiln.phase("Quantise and dequantise")
    local is_wanted = pred.variable()
    ptx [[ setp.neu.f32 $is_wanted, ${params.inner_scale}, 0.0; ]]
    flow.when(is_wanted, function()
      for _, vector in ipairs(vectors) do
        quantized.round(vector.values, params.inner_reciprocal, "0.0")
        for _, value in ipairs(vector.values) do
          ptx [[
            max.f32    $value, $value, ${params.inner_min};
            min.f32    $value, $value, ${params.inner_max};
            mul.rn.f32 $value, $value, ${params.inner_scale};
          ]]
        end
      end
    end)
  end
  return { apply = apply }
end

---@param kernel Kernel
---@return boolean # y gets the integer sums, and there is no more to the epilogue
function requantize.keeps_sums(kernel)
  return kernel.precision.output.name == "i32"
end

---@param kernel Kernel
---@param args Args with the groups `output` and `quantization`
---@param destination Destination
---@param scale_and_shift Stage[] which leave z in f32
---@return Stage[]
function requantize.stages(kernel, args, destination, scale_and_shift)
  if requantize.keeps_sums(kernel) then
    return { output.stage(kernel, destination) }
  end
  local params, floats, y = args.quantization, quantized.in_floats(kernel), elements.of(kernel, "output")
  local addend ---@type ScaledElements?
  if y.bytes == 1 then
    y = quantized.writer(kernel, params.y)
    addend = { element = quantized.reader(kernel, params.residual), scale = params.residual.factor }
  end
  local add_before, add_after = residual.stages(floats, args.output, destination, addend)
  return lists.joined(scale_and_shift, {
    inner_stage(params),
    add_before,
    activation.stage(floats, args),
    add_after,
    output.stage(floats, destination, y),
  })
end

return requantize

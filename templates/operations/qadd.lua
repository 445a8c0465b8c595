-- y = quantize(activation(dequantize(a) + dequantize(b))), for tensors of one shape.
-- Without b it changes a tensor's scale, or with a y of floats dequantises it. In the walk, x is a and z is b.
local activate = require("common.activate")
local elements = require("common.elements")
local quantized = require("common.quantized")
local walk = require("common.walk")

---@type WalkBody
local function add(kernel, args, accesses)
  local a, b = quantized.reader(kernel, args.a), quantized.reader(kernel, args.b)
  local y = kernel.precision.output.bits == 8 and quantized.writer(kernel, args.sum) or elements.of(kernel, "output")
  local access = accesses[1]
  walk.locate(args.walk, accesses, { "y", "x", "z" }, 0, 1)

  kiln.phase("Load a and b") -- not through the read-only cache, since y may be either
  local values = a:load("global", access.width, access.x)
  local addends = b:load("global", access.width, access.z, args.walk.z:ne(0)) -- a b that is absent has a scale of zero

  kiln.phase("Add, activate and store")
  for index, value in ipairs(values) do
    ptx [[
      mul.rn.f32 $value, $value, ${args.a.factor};
      fma.rn.f32 $value, ${addends[index]}, ${args.b.factor}, $value;
    ]]
  end
  activate(quantized.in_floats(kernel), args, values)
  y:store("global", values, access.y)
end

kiln.operation {
  name = "qadd",
  aliases = { "dequantize" },
  precisions = {
    "i8_to_i8", "i8_to_u8", "i8_to_f16", "i8_to_bf16", "i8_to_f32",
    "u8_to_u8", "u8_to_i8", "u8_to_f16", "u8_to_bf16", "u8_to_f32",
  },
  activations = "shared",
  params = {
    { "walk", walk.params },
    { "a", quantized.params, prefix = "a_" },
    { "b", quantized.params, prefix = "b_" },
    { "sum", quantized.params, prefix = "sum_" },
  },
  variants = function(cell)
    local output = cell.precision.output
    local variants = {
      walk.variant("vectors", { width = math.min(8, output.per_vector), unroll = 1 }, add),
      walk.variant("general", { width = 1, unroll = 1 }, add),
    }
    for _, variant in ipairs(variants) do -- the signs of the bytes are parameters
      variant.kernel = ("qadd_to_%s_%s"):format(output.bits == 8 and "b8" or output.name, variant.name)
    end
    return variants
  end,
}

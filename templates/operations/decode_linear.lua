-- A linear layer for a token or a few, with the norm before it, and the gate and the residual after it:
--   z = rms_norm(x) * transpose(w) + bias      y = z + residual, or silu(z's first half) * its second half + residual
local decode = require("kernels.packed.decode")
local flow = require("common.flow")
local real_of = require("math.real")

local MEMBERS = {
  { "y", "ptr" },
  { "y_row_bytes", "u64" },
  { "residual", "ptr" }, -- null if there is none
  { "residual_row_bytes", "u64" },
  { "is_gated", "u32" },
  { "y_is_f32", "u32" },
}

---@type FinishPair
local function finish(kernel, args, pair)
  local y = pair.output
  local is_gated = args.is_gated:ne(0) ---@type Predicate
  local first, second = table.unpack(pair.values)
  local exists = { pred(true), pair.columns[2]:ne(pair.columns[1], ~is_gated) }

  local residuals, residual_row = {}, args.residual + pair.row * args.residual_row_bytes
  for index, column in ipairs(pair.columns) do
    residuals[index] = y:load("global", 1, y:at(residual_row, column), args.residual:ne(0) & exists[index])[1]
  end
  flow.when(is_gated, function()
    local real = real_of(kernel)
    local sigmoid = real:temp("sigmoid")
    real:sigmoid(sigmoid, first)
    ptx [[
      mul.rn.f32 $first, $first, $sigmoid;
      mul.rn.f32 $first, $first, $second;
    ]]
  end)
  for index, value in ipairs(pair.values) do
    ptx [[ add.rn.f32 $value, $value, ${residuals[index]}; ]]
    y:store("global", { value }, y:at(args.y + pair.row * args.y_row_bytes, pair.columns[index]), exists[index])
  end
end

decode.operation {
  name = "decode_linear",
  precisions = { "f16", "bf16", "f16_out32", "bf16_out32" },
  members = MEMBERS,
  finish = finish,
  writes_f32 = function(args)
    return args.y_is_f32:ne(0)
  end,
}

-- Layer norm and RMS norm of each row of x + residual. kernels/rowwise/normalise.lua has the arithmetic.
local elements = require("common.elements")
local flow = require("common.flow")
local normalise = require("kernels.rowwise.normalise")
local rowwise = require("kernels.rowwise.operation")

---@type RowwiseBody
local function body(kernel, args, row)
  local input = elements.of(kernel, "input")
  normalise(kernel, args, row, function()
    local x = row:fetch(row:words(input), "global", row:address_in(args.x, args.x_row_bytes))
    flow.when(args.residual:ne(0), function()
      local residual = row:fetch(row:words(input), "global", row:address_in(args.residual, args.residual_row_bytes))
      local x_values, residual_values = row:unpack(x), row:unpack(residual)
      for index, value in ipairs(row.values) do
        ptx [[ add.rn.f32 $value, ${x_values[index]}, ${residual_values[index]}; ]]
      end
    end, function()
      row:unpack(x, row.values)
    end)
  end)
end

kiln.operation {
  name = "norm",
  precisions = { "f32", "f16", "bf16", "f16_bias32", "bf16_bias32", "f16_out32", "bf16_out32" },
  params = rowwise.PARAMS,
  variants = function(cell)
    local widens = cell.precision.output ~= cell.precision.input -- only a model's last norm does
    return (widens and rowwise.team_variants or rowwise.variants)(body)(cell)
  end,
}

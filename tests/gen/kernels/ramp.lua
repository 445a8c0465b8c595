-- y[i] = activation(first + step * (i % period)), in the fewest instructions that use each kind of parameter.
local activate = require("lib.activate")
local asm = require("lib.asm")
local elements = require("lib.elements")

local function body(kernel)
  local index = asm.value("mad.lo.u32", asm.block_position(1), 32, asm.value("mov.u32", "%tid.x"))
  ptx [[ @${asm.test("ge.u32", index, "%count")} ret; ]]
  local _, turn = asm.divide(index, "%period")
  local real, y = kernel.precision.real, elements.values(kernel, 1)
  ptx [[
    cvt.rn.$real.u32 ${y[1]}, $turn;
    fma.rn.$real     ${y[1]}, ${y[1]}, %line1, %line0;
  ]]
  activate(kernel, y)
  elements.store(kernel, "global", y, asm.offset("%y", index, kernel.precision.bytes))
end

kiln.operation {
  name = "ramp",
  activations = "shared",
  params = { { "count", "u32" }, { "period", "divisor" }, { "line", "real", 2 }, { "y", "ptr" } },
  variants = { { name = "general", threads = 32, grid = { { "count", 32 } }, body = body } },
}

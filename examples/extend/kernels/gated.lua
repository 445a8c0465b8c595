-- y = activation(gate) * x, the middle of a gated feed-forward layer.
local activate = require("lib.activate")
local asm = require("lib.asm")
local elements = require("lib.elements")

local THREADS = 256

---@param name string
---@param width integer elements for each thread
---@param requires Requirement[]?
---@return Variant
local function variant(name, width, requires)
  local function body(kernel)
    ptx [[
      .reg .u64  %at;
      .reg .pred %past;
      cvt.u64.u32  %at, %tid.x;
      mad.wide.u32 %at, ${asm.block_position(1)}, $THREADS, %at;
      mul.lo.u64   %at, %at, $width;
      setp.ge.u64  %past, %at, %count;
      @%past ret;
    ]]
    local function address(tensor)
      return asm.value("mad.lo.u64", "%at", kernel.precision.bytes, tensor)
    end
    local gate = elements.load(kernel, "global", elements.values(kernel, width), address("%gate"))
    local x = elements.load(kernel, "global", elements.values(kernel, width), address("%x"))
    activate(kernel, gate)
    for i = 1, width do
      ptx [[ mul.rn.${kernel.precision.real} ${x[i]}, ${x[i]}, ${gate[i]}; ]]
    end
    elements.store(kernel, "global", x, address("%y"))
  end
  return { name = name, threads = THREADS, grid = { { "count", THREADS * width } }, requires = requires, body = body }
end

kiln.operation {
  name = "gated",
  activations = "each",
  params = { { "count", "u64" }, { "gate", "ptr" }, { "x", "ptr" }, { "y", "ptr" } },
  variants = function(cell)
    local width = cell.precision.per_vector
    return {
      variant("vectors", width, {
        { "count", multiple_of = width },
        { "gate", multiple_of = 16 },
        { "x", multiple_of = 16 },
        { "y", multiple_of = 16 },
      }),
      variant("general", 1),
    }
  end,
}

-- The tiles of the integer layers, with the width of their copies.
local lists = require("common.lists")
local mma = require("common.mma")
local shapes = require("kernels.gemm.shapes")

local integer_shapes = {}

local FINDS_SUMS = { m = 64, n = 64, warps_m = 2, warps_n = 2, finds_sums = true }

-- It copies single bytes, each through a register, so it is small.
integer_shapes.GENERAL = { m = 32, n = 32, warps_m = 2, warps_n = 2, finds_sums = true }

-- A network stays in 8 bits for most of its layers, a transformer's layers write f16, and a classifier writes f32.
-- To keep the bundle small, the floats have only the tiles that those need.
local FOR_FLOATS = { f16 = { ["128x128"] = true, ["64x64"] = true, ["32x64"] = true }, f32 = { ["32x64"] = true } }

---@alias IntegerVariant fun(name: string, shape: Shape, width: integer): Variant

---@param cell Cell
---@param names string[] the shapes that suit the operation
---@param make IntegerVariant
---@return Variant[] # all but the general one
function integer_shapes.tuned(cell, names, make)
  local output = cell.precision.output
  local wanted = lists.map(names, function(name)
    return (output.bits == 8 or (FOR_FLOATS[output.name] or {})[name]) and name or nil
  end)
  local variants = shapes.each(cell, wanted, function(name, shape)
    return make(name, shape, 16)
  end)
  if output.bits == 8 then
    table.insert(variants, make("64x64_zeros", FINDS_SUMS, 16))
    variants[#variants + 1] = mma.is_available(cell) and make("align8", shapes.GENERAL, 8) or nil
  end
  return lists.joined(variants, { make("align4", FINDS_SUMS, 4) })
end

return integer_shapes

-- Every kernel for the integer y = x * transpose(w), where both operands are stored with the depth along their rows.
local integer_shapes = require("kernels.gemm.integer_shapes")
local lists = require("common.lists")
local plain = require("kernels.gemm.plain")
local shallow = require("kernels.gemm.shallow")

local SHAPES = { "128x128", "128x64", "64x64", "128x32", "32x64", "32x32" }

---@param cell Cell
---@return Variant[]
return function(cell)
  local tuned = integer_shapes.tuned(cell, SHAPES, function(name, shape, width)
    return plain.variant(cell, name, shape, width)
  end)
  return lists.joined(tuned, shallow.variants(cell), { plain.variant(cell, "general", integer_shapes.GENERAL, 1) })
end

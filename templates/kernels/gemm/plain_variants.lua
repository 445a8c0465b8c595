-- Every kernel for y = x * transpose(w), where both operands are stored with the depth along their rows.
local few_rows = require("kernels.gemm.few_rows")
local hopper = require("kernels.gemm.hopper")
local lists = require("common.lists")
local plain = require("kernels.gemm.plain")
local shallow = require("kernels.gemm.shallow")
local shapes = require("kernels.gemm.shapes")

local SHAPES = {
  "128x256", "128x128", "224x64", "128x96", "128x64", "64x96", "64x64", "64x64_deep",
  "128x32", "32x64", "64x32", "32x32", "64x16", "32x16",
}

---@param cell Cell
---@return Variant[]
return function(cell)
  local aligned = shapes.each(cell, SHAPES, function(name, shape)
    return plain.variant(cell, name, shape, 16)
  end)
  -- For rows that are only aligned to 4 bytes.
  local align4_shape = shapes.has_every_variant(cell) and (cell.target.cp_async and "128x128" or "128x64") or nil
  local align4 = shapes.each(cell, { align4_shape }, function(_, shape)
    return plain.variant(cell, "align4", shape, 4, { "pairs" })
  end)
  local general = plain.variant(cell, "general", shapes.GENERAL, cell.precision.input.bytes)
  local others = { few_rows(cell, 1), few_rows(cell, 4), general }
  return lists.joined(hopper(cell, false), aligned, shallow.variants(cell), align4, others)
end

-- y = activation(x * transpose(w) + bias + residual), where w has 4 or 8 bits (kernels/packed/weights.lua).
local PackedWeights = require("kernels.packed.weights")
local few_rows = require("kernels.packed.few_rows")
local lists = require("common.lists")
local mma = require("common.mma")
local plain = require("kernels.gemm.plain")
local shapes = require("kernels.gemm.shapes")
local tiled = require("kernels.packed.tiled")

local PARAMS = kiln.params("packed_gemm", lists.joined(plain.MEMBERS, { { "packing", PackedWeights.params } }))

for _, class in ipairs({ "int4", "int8" }) do
  local bits = PackedWeights.BITS[class]
  kiln.operation {
    name = "packed_linear",
    class = class,
    precisions = { "f16", "bf16", "f16_out32", "bf16_out32" },
    activations = "shared",
    params = PARAMS,
    variants = function(cell)
      local is_plain, has_mma = not cell.precision.is_mixed, mma.is_available(cell)
      local tiles = shapes.each(cell, is_plain and { "128x128", "64x64" } or {}, function(name, shape)
        return tiled(cell, bits, name, shape)
      end)
      return lists.joined(
        { few_rows(cell, bits, has_mma and 8 or 1) },
        has_mma and is_plain and { few_rows(cell, bits, 16) } or {},
        tiles,
        { tiled(cell, bits, "general", shapes.GENERAL) }
      )
    end,
  }
end

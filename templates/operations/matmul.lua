-- y = alpha * a * b for a batch of matrices, on the tiled GEMM of kernels/gemm.
-- With b stored [n][k], these are linear's kernels. With b stored [k][n], only the loader of b differs.
local hopper = require("kernels.gemm.hopper")
local lists = require("common.lists")
local plain = require("kernels.gemm.plain")
local plain_variants = require("kernels.gemm.plain_variants")
local shapes = require("kernels.gemm.shapes")

local PRECISIONS = { "f32", "f16", "bf16", "tf32" }

kiln.operation {
  name = "matmul",
  class = "transposed",
  precisions = PRECISIONS,
  params = plain.params,
  variants = plain_variants,
}

kiln.operation {
  name = "matmul",
  class = "plain",
  precisions = PRECISIONS,
  params = plain.params,
  variants = function(cell)
    local names = shapes.has_16_bit_mma(cell) and { "128x128", "64x64" } or { "64x64" }
    local tuned = shapes.each(cell, names, function(name, shape)
      return plain.variant_by_columns(cell, name, shape)
    end)
    local general = plain.variant_by_columns(cell, "general", shapes.GENERAL)
    return lists.joined(hopper(cell, true), tuned, { general })
  end,
}

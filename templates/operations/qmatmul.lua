-- Products of matrices of 8-bit integers, for a batch. With b stored [n][k], these are qlinear's kernels.
-- ldmatrix cannot transpose bytes, so a b that is stored [k][n] is gathered an element at a time.
local core = require("kernels.gemm.core")
local integer_shapes = require("kernels.gemm.integer_shapes")
local integer_variants = require("kernels.gemm.integer_variants")
local plain = require("kernels.gemm.plain")

kiln.operation {
  name = "qmatmul",
  class = "transposed",
  precisions = core.INTEGER_PRECISIONS,
  params = plain.params,
  variants = integer_variants,
}

kiln.operation {
  name = "qmatmul",
  class = "plain",
  precisions = core.INTEGER_PRECISIONS,
  params = plain.params,
  variants = function(cell)
    return { plain.variant_by_columns(cell, "general", integer_shapes.GENERAL) }
  end,
}

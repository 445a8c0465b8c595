-- A linear layer of 8-bit integers. epilogue/requantize.lua says what follows the sums.
local core = require("kernels.gemm.core")
local integer_variants = require("kernels.gemm.integer_variants")
local plain = require("kernels.gemm.plain")

kiln.operation {
  name = "qlinear",
  precisions = core.INTEGER_PRECISIONS,
  activations = "shared",
  params = plain.params,
  variants = integer_variants,
}

-- y = activation(x * transpose(w) + bias + residual)
local plain = require("lib.gemm.plain")
local plain_variants = require("lib.gemm.plain_variants")
local shapes = require("lib.gemm.shapes")

kiln.operation {
  name = "linear",
  precisions = shapes.PRECISIONS,
  activations = "shared",
  params = plain.params,
  variants = plain_variants,
}

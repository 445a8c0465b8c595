-- y = activation(x * transpose(w) + bias + residual)
local plain = require("lib.gemm.plain")
local shapes = require("lib.gemm.shapes")

kiln.operation {
  name = "linear",
  precisions = shapes.PRECISIONS,
  activations = "shared",
  params = plain.params,
  variants = plain.variants,
}

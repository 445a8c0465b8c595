-- A channels-last convolution of 8-bit integers. epilogue/requantize.lua says what follows the sums.
local core = require("kernels.gemm.core")
local depthwise = require("kernels.depthwise.depthwise")
local implicit = require("kernels.conv.implicit")
local integer_variants = require("kernels.gemm.integer_variants")
local params = require("kernels.conv.params")
local plain = require("kernels.gemm.plain")

local VARIANTS = {
  pointwise = integer_variants,
  depthwise = depthwise.integers,
  grouped = implicit.integers,
  dense = implicit.integers,
}

for _, class in ipairs({ "pointwise", "depthwise", "grouped", "dense" }) do
  kiln.operation {
    name = "qconv",
    class = class,
    layout = "nhwc",
    precisions = core.INTEGER_PRECISIONS,
    activations = "shared",
    params = class == "pointwise" and plain.params or params,
    variants = VARIANTS[class],
  }
end

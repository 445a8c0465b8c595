-- Convolution's kernels by class and layout.
local depthwise = require("lib.conv.depthwise")
local implicit = require("lib.conv.implicit")
local params = require("lib.conv.params")
local plain = require("lib.gemm.plain")
local plain_variants = require("lib.gemm.plain_variants")
local shapes = require("lib.gemm.shapes")

local VARIANTS = {
  pointwise = { nhwc = plain_variants, nchw = implicit.pointwise_channels_first },
  depthwise = { nhwc = depthwise.channels_last, nchw = depthwise.channels_first },
  grouped = { nhwc = implicit.channels_last, nchw = implicit.channels_first },
  dense = { nhwc = implicit.channels_last, nchw = implicit.channels_first },
}

---An operation that runs one class of convolution.
---@param name string
---@param class string
---@param layout string
---@return Operation
return function(name, class, layout)
  local variants = VARIANTS[class][layout]
  return {
    name = name,
    class = class,
    layout = layout,
    precisions = class ~= "depthwise" and shapes.PRECISIONS or nil,
    activations = "shared",
    params = variants == plain_variants and plain.params or params,
    variants = variants,
  }
end

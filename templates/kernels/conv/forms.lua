-- Convolution's kernels by class and layout.
local core = require("kernels.gemm.core")
local depthwise = require("kernels.depthwise.depthwise")
local implicit = require("kernels.conv.implicit")
local lists = require("common.lists")
local params = require("kernels.conv.params")
local picture = require("kernels.conv.picture")
local plain = require("kernels.gemm.plain")
local plain_variants = require("kernels.gemm.plain_variants")

---@param cell Cell
---@return Variant[]
local function dense_channels_last(cell)
  return lists.joined(picture.variants(cell), implicit.channels_last(cell))
end

local VARIANTS = {
  pointwise = { nhwc = plain_variants, nchw = implicit.pointwise_channels_first },
  depthwise = { nhwc = depthwise.channels_last, nchw = depthwise.channels_first },
  grouped = { nhwc = implicit.channels_last, nchw = implicit.channels_first },
  dense = { nhwc = dense_channels_last, nchw = implicit.channels_first },
}

---An operation that runs one class of convolution.
---@param name string
---@param class string
---@param layout string
---@param mixed_precisions string[] that it has besides the plain ones
---@return Operation
return function(name, class, layout, mixed_precisions)
  local variants = VARIANTS[class][layout]
  local precisions = class == "depthwise" and { "f32", "f16", "bf16", "f64" } or core.PRECISIONS -- tf32 needs a GEMM
  return {
    name = name,
    class = class,
    layout = layout,
    precisions = lists.joined(precisions, mixed_precisions),
    activations = "shared",
    params = variants == plain_variants and plain.params or params,
    variants = variants,
  }
end

-- MobileNetV2's block in one kernel: a pointwise expansion, a depthwise convolution and a pointwise projection.
local general = require("kernels.inverted_residual.general")
local lists = require("common.lists")
local output = require("epilogue.output")
local tiled = require("kernels.inverted_residual.tiled")
local window = require("common.sliding_window")

local PARAMS = kiln.params("inverted_residual", {
  { "in_channels", "u32" },
  { "middle_channels", "u32" },
  { "out_channels", "u32" },
  { "batch", "u32" },
  { "pixels", "u32" }, -- of y, in the whole batch
  { "taps", "u32" }, -- of the depthwise filter
  { "weight_alignment", "u32" }, -- a power of two, up to 16, that divides the address of each filter and bias
  { "expand_w", "ptr" },
  { "expand_bias", "ptr" },
  { "depthwise_w", "ptr" },
  { "depthwise_bias", "ptr" },
  { "project_w", "ptr" },
  { "project_bias", "ptr" },
  { "window", window.params },
  { "output", output.params },
})

kiln.operation {
  name = "inverted_residual",
  precisions = { "f16", "bf16" },
  activations = "shared",
  params = PARAMS,
  variants = function(cell)
    return lists.joined(tiled.variants(cell), { general })
  end,
}

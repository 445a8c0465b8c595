-- The argument block of every convolution but the channels-last pointwise one, which is a plain GEMM.
local channels = require("epilogue.channels")
local halo = require("kernels.conv.halo")
local output = require("epilogue.output")
local prefetch = require("common.prefetch")
local requantize = require("epilogue.requantize")
local window = require("common.sliding_window")

return kiln.params("conv", {
  { "pixels", "u32" }, -- of the output, over the whole batch
  { "k", "u32" }, -- group_channels * taps
  { "groups", "u32" },
  { "n", "divisor" }, -- output channels in a group
  { "batch", "u32" },
  { "out_channels", "u32" },
  { "group_channels", "divisor" }, -- input channels in a group
  { "taps", "divisor" },
  { "image_pixels", "divisor" },
  { "w", "ptr" },
  { "w_row_bytes", "u64" },
  { "window", window.params },
  { "plane", output.plane_params },
  { "channel", channels.params },
  { "output", output.params },
  { "quantization", requantize.params, prefix = "q_" },
  { "halo", halo.params },
  { "prefetch", prefetch.params, prefix = "prefetch_" },
  { "has_residual", "u32" }, -- for a variant to require, which it cannot of an address
})

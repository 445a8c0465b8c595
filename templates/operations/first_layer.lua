-- A network's first convolution, straight from a picture of three f32 planes, and the max pool that may follow it.
local general = require("kernels.first_layer.general")
local lists = require("common.lists")
local prefetch = require("common.prefetch")
local quantized = require("common.quantized")
local tiled = require("kernels.first_layer.tiled")

kiln.operation {
  name = "first_layer",
  precisions = { "f16", "bf16", "i8_to_i8", "u8_to_u8" },
  activations = "shared",
  params = {
    { "n", "u32" }, -- output channels
    { "batch", "u32" },
    { "filter", "u32" },
    { "pad", "u32" }, -- before the first row and column
    { "pools", "u32" },
    { "x_height", "u32" },
    { "x_width", "u32" },
    { "conv_height", "u32" }, -- before the pool
    { "conv_width", "u32" },
    { "y_height", "u32" },
    { "y_width", "u32" },
    { "x_scale", "f32" },
    { "x_reciprocal", "f32" },
    { "x_min", "f32" }, -- the range that x's integers stand for
    { "x_max", "f32" },
    { "x", "ptr" },
    { "w", "ptr" },
    { "w_scale", "ptr" }, -- null if it is absent, like the next
    { "bias", "ptr" },
    { "y", "ptr" },
    { "x_row_bytes", "u64" },
    { "y_pixel_bytes", "u64" },
    { "y_bytes", quantized.params, prefix = "y_" },
    { "prefetch", prefetch.params, prefix = "prefetch_" },
    { "x_zero", "u32" }, -- as an unsigned byte
  },
  variants = function(cell)
    return lists.joined(tiled.variants(cell), { general })
  end,
}

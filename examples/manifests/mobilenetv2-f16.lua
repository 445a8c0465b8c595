-- Recorded from a run on sm_87 with 8 multiprocessors. Each cell also gets its general variant.
return {
  name = "default",
  targets = { "sm_87" },
  operations = {
    { "conv", classes = "pointwise", layouts = "nhwc", precisions = "f16", activations = { "relu6" }, variants = { "64x32_shallow", "64x64", "64x64_shallow", "64x96_shallow" } },
    { "conv", classes = "dense", layouts = "nhwc", precisions = "f16", activations = { "relu6" }, variants = { "picture_3x3" } },
    { "linear", precisions = "f16", activations = { "none" }, variants = { "32x64" } },
    { "reduce", precisions = "f16", activations = { "none" }, variants = { "columns" } },
    { "separable", classes = "depthwise", layouts = "nhwc", precisions = "f16", activations = { "relu6" }, variants = { "3x3_stride1", "3x3_stride2" } },
    { "separable", classes = "pointwise", layouts = "nhwc", precisions = "f16", activations = { "none" }, variants = { "32x64", "64x32_shallow" } },
    { "separable", classes = "fused", layouts = "nhwc", precisions = "f16", activations = { "none", "relu6" }, variants = { "direct_stride1_32_warps2", "direct_stride1_96_warps4", "direct_stride1_96_warps8", "direct_stride2_32_warps2" } },
  },
}

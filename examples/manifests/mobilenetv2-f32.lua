-- Recorded from a run on sm_87 with 8 multiprocessors. Each cell also gets its general variant.
return {
  name = "default",
  targets = { "sm_87" },
  operations = {
    { "conv", classes = "pointwise", layouts = "nhwc", precisions = "f32", activations = { "relu6" }, variants = { "64x16", "64x64" } },
    { "conv", classes = "dense", layouts = "nhwc", precisions = "f32", activations = { "relu6" }, variants = {} },
    { "linear", precisions = "f32", activations = { "none" }, variants = { "rows1" } },
    { "reduce", precisions = "f32", activations = { "none" }, variants = { "columns" } },
    { "separable", classes = "depthwise", layouts = "nhwc", precisions = "f32", activations = { "relu6" }, variants = { "3x3_stride1", "3x3_stride2" } },
    { "separable", classes = "pointwise", layouts = "nhwc", precisions = "f32", activations = { "none" }, variants = { "64x16", "64x64" } },
  },
}

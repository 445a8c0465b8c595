-- Kiln's fused operations and a kernel of our own, each with an activation of our own.
return {
  templates = { "kernels" },
  targets = { "sm_87" },
  precisions = { "f32" },
  activations = { "mish" },
  operations = {
    "gated",
    { "activation", variants = {} },
    { "linear", variants = {} },
    { "conv", classes = "pointwise", layouts = "nhwc", variants = {} },
    { "separable", layouts = "nhwc", variants = {} },
    { "binary", variants = {} },
  },
}

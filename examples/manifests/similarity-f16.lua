-- Recorded from a run on sm_87 with 8 multiprocessors. Each cell also gets its general variant.
return {
  name = "default",
  targets = { "sm_87" },
  operations = {
    { "attention", precisions = "f16", activations = { "none" }, variants = { "64x32" } },
    { "binary", precisions = "f16", activations = { "none" }, variants = { "vectors" } },
    { "embedding", precisions = "f16", activations = { "none" }, variants = { "vectors" } },
    { "linear", precisions = "f16", activations = { "gelu", "none" }, variants = { "64x64", "64x64_deep" } },
    { "matmul", classes = "plain", precisions = "f16", activations = { "none" }, variants = {} },
    { "norm", precisions = "f16", activations = { "none" }, variants = { "vectors" } },
  },
}

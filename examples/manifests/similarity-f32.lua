-- Recorded from a run on sm_87 with 8 multiprocessors. Each cell also gets its general variant.
return {
  name = "default",
  targets = { "sm_87" },
  operations = {
    { "attention", precisions = "f32", activations = { "none" }, variants = {} },
    { "binary", precisions = "f32", activations = { "none" }, variants = { "vectors" } },
    { "embedding", precisions = "f32", activations = { "none" }, variants = { "vectors" } },
    { "linear", precisions = "f32", activations = { "gelu", "none" }, variants = { "64x16", "64x64" } },
    { "matmul", classes = "plain", precisions = "f32", activations = { "none" }, variants = {} },
    { "norm", precisions = "f32", activations = { "none" }, variants = { "vectors" } },
  },
}

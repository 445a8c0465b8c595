-- Recorded from a run on sm_87 with 8 multiprocessors. Each cell also gets its general variant.
return {
  name = "default",
  targets = { "sm_87" },
  operations = {
    { "conv", classes = "dense", layouts = "nhwc", precisions = "f16", activations = { "none", "relu" }, variants = { "128x128", "128x64", "64x64", "64x64_deep", "halo_192x32", "halo_224x32", "picture_7x7" } },
    { "linear", precisions = "f16", activations = { "none" }, variants = { "32x32" } },
    { "pool", classes = "max", layouts = "nhwc", precisions = "f16", activations = { "none" }, variants = { "small" } },
    { "reduce", precisions = "f16", activations = { "none" }, variants = { "columns" } },
  },
}

-- The kernels of transcribe.c. It runs Whisper in any size, so this is written and not recorded.
return {
  templates = { "kernels" },
  targets = { "sm_87" },
  precisions = { "f16" },
  activations = { "none" },
  operations = {
    { "conv", classes = "dense", layouts = "nhwc", activations = "gelu", variants = { "128x128" } },
    "embedding",
    "binary",
    "norm",
    { "linear", activations = { "none", "gelu" }, variants = { "128x128", "128x96", "32x64", "32x16", "rows1" } },
    { "linear", precisions = "f16_out32", variants = { "rows1" } },
    "cache_append",
    { "attention", variants = { "64x64", "128x64" } },
    { "extended_attention", variants = { "64x64" } },
    { "top_k", precisions = "f32" },
    { "choose_timed_token", precisions = "f32" },
  },
}

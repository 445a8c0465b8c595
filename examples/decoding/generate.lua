-- The kernels of generate.c. It runs models of many shapes, so this is written and not recorded.
return {
  templates = { "kernels" },
  targets = { "sm_87" },
  precisions = { "f16" },
  activations = { "none" },
  expressions = { swiglu = "silu(gate) * up" },
  operations = {
    "embedding",
    "norm",
    { "linear", variants = { "128x128", "128x96", "64x96", "64x64", "32x64", "32x32", "32x16", "rows1" } },
    { "linear", precisions = "f16_out32", variants = { "64x64" } },
    "packed_embedding",
    { "packed_linear", precisions = { "f16", "f16_out32" } },
    { "decode_linear", precisions = { "f16", "f16_out32" } },
    "decode_qkv",
    { "rotary", classes = "half_split" },
    "cache_append",
    { "extended_attention", variants = { "64x64", "64x128" } },
    "swiglu",
    { "top_k", precisions = "f32" },
    { "choose_token", precisions = "f32" },
  },
}

-- What layers.txt and the hot-loop targets need. It keeps every activation, so its kernels are the full matrix's.
return {
  targets = { "sm_75", "sm_87", "sm_90" },
  precisions = { "f16" },
  operations = {
    { "linear", precisions = { "f16", "f32" } },
    { "conv", layouts = { "nhwc" } },
    "activation",
    "attention",
    "binary",
    "heads",
    "norm",
    "pool",
    "reduce",
    "upsample",
  },
}

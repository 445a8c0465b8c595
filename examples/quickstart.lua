-- The kernels that quickstart.c needs, for each of the default targets.
return {
  precisions = { "f16" },
  activations = { "gelu" },
  operations = { { "linear", variants = { "64x64" } } },
}

-- The kernels that embed.c needs.
return {
  name = "embed",
  precisions = { "f32" },
  activations = { "relu" },
  operations = { "linear" },
}

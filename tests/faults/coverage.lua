-- For coverage and fuzzing: every operation, on the target whose kernels ask the most of the runtime.
return {
  targets = { "sm_90" },
  precisions = { "f16", "f32", "f64", "i8_to_i8", "u8_to_u8", "i8_to_i32" },
  activations = { "none", "relu", "gelu" },
}

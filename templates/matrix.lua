-- The manifest of the full bundle: every operation, activation and variant, for all the default targets.
-- Mixed precisions are only baked where a manifest names them, so the precisions are spelt out.
return {
  name = "default",
  precisions = {
    "f32", "f16", "bf16", "f64", "tf32", "f16_bias32", "bf16_bias32", "f16_out32", "bf16_out32",
    "i32", "i64", "u8", "i8", "bool",
    "i8_to_i8", "i8_to_u8", "i8_to_f16", "i8_to_bf16", "i8_to_f32", "i8_to_i32",
    "u8_to_u8", "u8_to_i8", "u8_to_f16", "u8_to_bf16", "u8_to_f32", "u8_to_i32",
  },
}

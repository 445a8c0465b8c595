-- The bundle of the suites in this folder. Its targets are one of each generation that the templates tell apart.

---One kernel for many formulas: the scalar `which` picks one, counting from zero.
---@param formulas string[]
---@return table
local function one_of(formulas)
  local text = formulas[#formulas]
  for index = #formulas - 1, 1, -1 do
    text = ("where(which == %d, %s, %s)"):format(index - 1, formulas[index], text)
  end
  return { text, scalars = "which" }
end

return {
  targets = { 75, 87, 90, 120 },
  precisions = { "f32", "f16", "bf16" },
  expressions = {
    swiglu = { "silu(gate) * up", epilogue = "gate" },
    masked = { "where(keep, x * scale + shift, -2)", types = { keep = "bool", shift = "f32" }, scalars = "scale" },
    gated = {
      "where(keep, sum * gain, other) - offset",
      types = { keep = "bool", gain = "f32" },
      scalars = "offset",
      epilogue = "sum",
      per_channel = "gain",
    },
    normalise = { "f16((pixel - 128) / 64.0)", types = { pixel = "u8" } },
    exact = one_of({
      "a + b", "a - b", "a * b", "a / b", "-a", "abs(a)", "sign(a)", "min(a, b)", "max(a, b)", "clamp(a, 1, 6)",
      "a == b", "a != b", "a < b", "a <= b", "a > b", "a >= b",
      "a > 0 and b > 0", "a > 0 or not b > 0", "xor(a > 0, b > 0)", "(a - b) * a",
    }),
    remainders = one_of({ "a % b", "fmod(a, b)", "a ^ b", "a ^ 3" }),
    rounding = one_of({ "floor(x)", "ceil(x)", "round(x)", "trunc(x)", "sqrt(x)", "reciprocal(x)", "isnan(x)" }),
    elementary = one_of({
      "exp(x)", "expm1(x)", "log(x)", "log1p(x)", "rsqrt(x)", "erf(x)", "sin(x)", "cos(x)",
      "gelu(x)", "tanh(x)", "leaky_relu(x)", "leaky_relu(x, 0.25)",
    }),
    casts = one_of({
      "f64(f16(x))", "f64(bf16(x))", "f64(f32(x))", "f64(i32(x))", "f64(i64(x))", "f64(u8(x))", "f64(i8(x))", "f64(bool(x))",
    }),
    wide = { "p = a * b + 9007199254740993; p % 1000003 + p / 4294967296", types = { a = "i64", b = "i32" } },
    precedence = "1 / 4 - -x ^ 2 * 2 ^ -1 ^ 2 + (3 - 2 - 1) + cast_like(not x > 1 or x > 2 and false, x)",
  },
  operations = {
    "swiglu",
    { "masked", precisions = "f16" },
    { "exact", precisions = { "f32", "f64", "i32", "i64", "u8" } },
    { "remainders", precisions = { "f32", "i32", "i64", "i8" }, variants = {} },
    { "rounding", precisions = { "f32", "f64" }, variants = {} },
    { "elementary", precisions = "f32", variants = {} },
    { "casts", precisions = { "f32", "i64" }, variants = {} },
    { "precedence", precisions = "f32", variants = {} },
    { "linear_swiglu", precisions = "f16", variants = { "64x64", "rows4", "wgmma_128x128" } },
    { "linear_gated", precisions = { "f16", "f32" }, variants = {} },
    { "linear_gated", precisions = "f16_out32", variants = { "wgmma_128x128" } }, -- whose vectors of y have 32 bytes
    { "conv_gated", precisions = "f16", variants = { "3x3_stride1", "picture_3x3", "picture_7x7" } },
  },
}

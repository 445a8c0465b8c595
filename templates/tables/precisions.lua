-- A precision gives a type to each role that a tensor can play. This is a list, which also has each row under its name.
local types = require("tables.types")

---@alias Role "input"|"weight"|"sum"|"bias"|"output"

---@class Precision
---@field name string
---@field aliases string[]?
---@field input ElementType
---@field weight ElementType
---@field sum ElementType of accumulators, and of all arithmetic after them unless that is an integer layer's
---@field bias ElementType also of a norm's gamma and beta
---@field output ElementType also of a residual that is added to the output
---@field mma string the type that tensor cores would multiply
---@field mode_of Precision? the precision with the same types, of which this is a faster and coarser math mode
---@field is_mixed boolean? its tensors differ in type. Only a manifest and an operation that name it get it.
---@field is_integer boolean only an operation that names it gets it
---@field kernels_of Precision? the precision whose kernels serve this one too, since y's sign is a parameter of theirs

local f32, f16, bf16, f64 = types.f32, types.f16, types.bf16, types.f64
local i32, i64, u8, i8, bool = types.i32, types.i64, types.u8, types.i8, types.bool

---@type table[]
local ROWS = {
  -- name         input weight sum  bias  output
  { "f32",         f32,  f32,  f32, f32,  f32 },
  { "f16",         f16,  f16,  f32, f16,  f16 },
  { "bf16",        bf16, bf16, f32, bf16, bf16 },
  { "f64",         f64,  f64,  f64, f64,  f64 },
  { "tf32",        f32,  f32,  f32, f32,  f32,  aliases = { "tensorfloat32" }, mode_of = "f32" },
  { "f16_bias32",  f16,  f16,  f32, f32,  f16 },
  { "bf16_bias32", bf16, bf16, f32, f32,  bf16 },
  { "f16_out32",   f16,  f16,  f32, f32,  f32 },
  { "bf16_out32",  bf16, bf16, f32, f32,  f32 },
  { "i32",         i32,  i32,  i32, i32,  i32 },
  { "i64",         i64,  i64,  i64, i64,  i64 },
  { "u8",          u8,   u8,   i32, u8,   u8 },
  { "i8",          i8,   i8,   i32, i8,   i8 },
  { "bool",        bool, bool, i32, bool, bool },
  { "i8_to_i8",    i8,   i8,   i32, f32,  i8 },
  { "i8_to_u8",    i8,   i8,   i32, f32,  u8,   kernels_of = "i8_to_i8" },
  { "i8_to_f16",   i8,   i8,   i32, f32,  f16 },
  { "i8_to_bf16",  i8,   i8,   i32, f32,  bf16 },
  { "i8_to_f32",   i8,   i8,   i32, f32,  f32 },
  { "i8_to_i32",   i8,   i8,   i32, f32,  i32 },
  { "u8_to_u8",    u8,   i8,   i32, f32,  u8 },
  { "u8_to_i8",    u8,   i8,   i32, f32,  i8,   kernels_of = "u8_to_u8" },
  { "u8_to_f16",   u8,   i8,   i32, f32,  f16 },
  { "u8_to_bf16",  u8,   i8,   i32, f32,  bf16 },
  { "u8_to_f32",   u8,   i8,   i32, f32,  f32 },
  { "u8_to_i32",   u8,   i8,   i32, f32,  i32 },
}

---@type table<integer|string, Precision>
local precisions = {}
for index, row in ipairs(ROWS) do
  local name, input, weight, sum, bias, output = table.unpack(row)
  precisions[index] = {
    name = name,
    aliases = row.aliases or types[name] and types[name].aliases,
    input = input,
    weight = weight,
    sum = sum,
    bias = bias,
    output = output,
    mma = row.mode_of and name or input.name,
    mode_of = precisions[row.mode_of],
    kernels_of = precisions[row.kernels_of],
    is_mixed = weight ~= input or bias ~= input or output ~= input,
    is_integer = sum.kind ~= "float",
  }
  precisions[name] = precisions[index]
end
return precisions

-- The arithmetic of the rotary embedding: (a, b) becomes (a cos - b sin, b cos + a sin).
local memory = require("common.memory")

local rotation = {}

local NAN = "0f7FFFFFFF"

---A position that the tables lack gives NaN, so that the mistake shows.
---@param args Args with cos, sin, cos_row_bytes and sin_row_bytes
---@param position Int
---@param pair Int the first of some consecutive ones
---@param count integer of them
---@param in_table Predicate
---@return Register[] cos
---@return Register[] sin
function rotation.look_up(args, position, pair, count, in_table)
  local function load(start, row_bytes)
    local values = kiln.registers("f32", count, "factor")
    for _, value in ipairs(values) do
      ptx [[ mov.f32 $value, $NAN; ]]
    end
    memory.load_into("global.nc", "f32", values, start + position * row_bytes + pair * u64(4), in_table)
    return values
  end
  return load(args.cos, args.cos_row_bytes), load(args.sin, args.sin_row_bytes)
end

---@param a Register
---@param b Register
---@param cos Register
---@param sin Register
function rotation.rotate(a, b, cos, sin)
  ptx [[
  {
    .reg .f32 %a_sin, %b_sin;
    mul.rn.f32 %a_sin, $a, $sin;
    mul.rn.f32 %b_sin, $b, $sin;
    neg.f32    %b_sin, %b_sin;
    fma.rn.f32 $a, $a, $cos, %b_sin;
    fma.rn.f32 $b, $b, $cos, %a_sin;
  }
  ]]
end

return rotation

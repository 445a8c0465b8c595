-- Loads and stores of a few bytes whose type does not matter, for kernels that only move data.
local memory = require("common.memory")

local bits = {}

---The registers that one access fills: one of 16 bits, or up to four of 32.
---@class Bits
---@field type "b8"|"b16"|"b32" of the access; a byte lies in a register of 16 bits
---@field [integer] Register

---@param bytes integer 1, 2, 4, 8 or 16
---@param allocate fun(kind: string, count: integer, stem: string): Register[]
---@return Bits
local function new_bits(bytes, allocate)
  local kind = bytes <= 2 and "b16" or "b32"
  local new = allocate(kind, math.max(bytes // 4, 1), "loaded") --[[@as Bits]]
  new.type = bytes == 1 and "b8" or kind
  return new
end

---@param bytes integer 1, 2, 4, 8 or 16
---@param pattern Int u32 or u64, in which an element is repeated
---@return Bits # that many bytes of such elements
function bits.repeated(bytes, pattern)
  local new = new_bits(bytes, kiln.registers)
  local halves = { u32(pattern), u32(pattern.type == "u32" and pattern or pattern >> 32) }
  for index, register in ipairs(new) do
    ptx [[ ${bytes <= 2 and "cvt.u16.u32" or "mov.b32"} $register, ${halves[(index - 1) % 2 + 1]}; ]]
  end
  return new
end

---@param space Space
---@param loaded Bits
---@param address Int aligned to their size
---@param guard Predicate? where it is false, nothing is read and the bits keep their values
function bits.load_into(space, loaded, address, guard)
  memory.load_into(space, loaded.type, loaded, address, guard)
end

---@param space Space
---@param bytes integer 1, 2, 4, 8 or 16
---@param address Int aligned to that many bytes
---@param guard Predicate? where it is false, nothing is read and the bits are zero
---@return Bits
function bits.load(space, bytes, address, guard)
  local loaded = new_bits(bytes, guard and memory.zeros or kiln.registers)
  bits.load_into(space, loaded, address, guard)
  return loaded
end

---@param space Space
---@param loaded Bits
---@param address Int
---@param guard Predicate?
function bits.store(space, loaded, address, guard)
  memory.store(space, loaded.type, loaded, address, guard)
end

return bits

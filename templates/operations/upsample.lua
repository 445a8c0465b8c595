-- Nearest-neighbour upsampling by a whole factor along each spatial axis.
--
-- The walk (common/walk.lua) is over x, so a thread loads once and stores to all the copies, in a loop for each outer
-- axis that grows. With channels first the innermost axis grows too, by the factor `spread`. Its copies are neighbours
-- in y, so they go to neighbouring threads, which keeps the stores dense: the walk counts each element of x that often.
--
--   vectors   a spread of 1: a vector of x is a vector of y
--   doubled   a spread of 2: half a vector of x becomes a vector of y
--   general   any spread, one element at a time
local bits = require("common.bits")
local flow = require("common.flow")
local walk = require("common.walk")

local COPY_LOOPS = 3 -- one for each spatial axis

---Stores the same bits to every copy along the outer axes, in nested loops.
---@param args Args
---@param loaded Bits
---@param address Int of the first copy
---@param guard Predicate?
---@param loops integer how many are still to be opened
local function store_copies(args, loaded, address, guard, loops)
  if loops == 0 then
    return bits.store("global", loaded, address, guard)
  end
  flow.do_range(0, args.copies[loops - 1], 1, function(copy)
    store_copies(args, loaded, address + copy * args.copy_bytes[loops - 1], guard, loops - 1)
  end)
end

---Half a vector with each element repeated.
---@param half Bits
---@param element_bytes 1|2|4
---@return Bits
local function doubled(half, element_bytes)
  local vector = { type = "b32" }
  for _, word in ipairs(half) do
    local first, second = word, word
    if element_bytes < 4 then
      first, second = kiln.register("b32", "low_twice"), kiln.register("b32", "high_twice")
      ptx [[
        prmt.b32 $first, $word, 0, ${element_bytes == 2 and "0x1010" or "0x1100"};
        prmt.b32 $second, $word, 0, ${element_bytes == 2 and "0x3232" or "0x3322"};
      ]]
    end
    table.insert(vector, first)
    table.insert(vector, second)
  end
  return vector
end

---@param spread 1|2|nil if the variant fixes it
---@return WalkBody
local function upsample(spread)
  return function(kernel, args, accesses)
    local element_bytes, inner_copy, loaded = kernel.precision.input.bytes, {}, {}
    for at, access in ipairs(accesses) do
      access.index, inner_copy[at] = access.index:divmod(spread or args.spread)
    end
    walk.locate(args.walk, accesses, { "y", "x" }, 0, 3)

    kiln.phase("Load")
    for at, access in ipairs(accesses) do
      loaded[at] = bits.load("global.nc", access.width // (spread or 1) * element_bytes, access.x, access.inside)
    end

    kiln.phase("Store every copy")
    for at, access in ipairs(accesses) do
      -- A vector holds all the inner copies of its elements. A single element is just one of them.
      local first_copy = spread and access.y or access.y + inner_copy[at] * u64(element_bytes)
      local stored = spread == 2 and doubled(loaded[at], element_bytes) or loaded[at]
      store_copies(args, stored, first_copy, access.inside, COPY_LOOPS)
    end
  end
end

kiln.operation {
  name = "upsample",
  precisions = { "f32", "f16", "bf16", "u8", "i8" },
  params = {
    { "walk", walk.params },
    { "spread", "divisor" },
    { "copies", "u32", COPY_LOOPS }, -- the factor of each outer axis that grows, innermost first; then 1
    { "copy_bytes", "u64", COPY_LOOPS }, -- from one copy to the next along it, in y
  },
  variants = function(cell)
    local shape = { width = walk.widest(cell), unroll = 1 }
    local function in_vectors(name, spread)
      local requires = { { "spread", equals = spread }, { "run", at_least = shape.width // spread } }
      return walk.variant(name, shape, upsample(spread), requires)
    end
    return walk.shared_by_size("upsample", cell, {
      in_vectors("vectors", 1),
      in_vectors("doubled", 2),
      walk.variant("general", { width = 1, unroll = 2 }, upsample(nil)),
    })
  end,
}

-- A transpose of single elements, for any alignment.
--
-- Threads count through a tile in the order of x to load it into shared memory, and in the order of y to store it.
-- The runtime shapes the tile (runtime/src/ops/permute.c): 32 by 32, or as narrow as the matrix and that much longer,
-- so that an image of three channels fills it too.
local Tile = require("kernels.transpose.tile")
local bits = require("common.bits")
local memory = require("common.memory")

local THREADS = 256
local TILE_ELEMENTS = 1024 -- at most
local SLOTS = TILE_ELEMENTS + TILE_ELEMENTS // 16 -- in shared memory, with the most padding that a shape has
local MIN_MATRIX_ELEMENTS = 128 -- a smaller matrix would leave most of a block idle

---@class TileElement
---@field address Int in global memory
---@field slot Int its address in shared memory
---@field inside Predicate whether it lies in both the tile and the matrix

---This thread's elements, when neighbouring threads take neighbours in one tensor.
---@param args Args
---@param thread Thread
---@param tile TransposeTile
---@param tensor "x"|"y"
---@param slot_bytes integer
---@return TileElement[]
local function elements_in_order_of(args, thread, tile, tensor, slot_bytes)
  local minor_axis = tensor == "y" and 0 or 1
  local major_axis, found = 1 - minor_axis, {}
  for first = 0, TILE_ELEMENTS - 1, THREADS do
    local along = {}
    along[major_axis], along[minor_axis] = (first + thread):divmod(args.side[minor_axis])
    local address, in_matrix = tile:element(tensor, along[0], along[1])
    -- One pitch has a fraction, which leaves a slot free now and then. That padding avoids bank conflicts.
    local slot = (along[0] * args.slot_pitch[0] + along[1] * args.slot_pitch[1]) // 32
    local inside = along[major_axis]:lt(args.side[major_axis], in_matrix)
    table.insert(found, { address = address, slot = memory.shared(slot * slot_bytes), inside = inside })
  end
  return found
end

---@param cell Cell
---@return Variant
return function(cell)
  local element_bytes = cell.precision.input.bytes
  local slot_bytes = math.max(element_bytes, 4) -- a narrower element gets a bank to itself

  ---@param args Args
  ---@param thread Thread
  local function body(_, args, thread)
    local tile = Tile.of_block(args, args.side[0], args.side[1])

    kiln.phase("Copy the tile from x to shared memory")
    local sources, loaded = elements_in_order_of(args, thread, tile, "x", slot_bytes), {}
    for at, element in ipairs(sources) do
      loaded[at] = bits.load("global.nc", element_bytes, element.address, element.inside)
    end
    for at, element in ipairs(sources) do
      bits.store("shared", loaded[at], element.slot, element.inside)
    end
    ptx [[ bar.sync 0; ]]

    kiln.phase("Copy it from there to y")
    for _, element in ipairs(elements_in_order_of(args, thread, tile, "y", slot_bytes)) do
      local staged = bits.load("shared", element_bytes, element.slot, element.inside)
      bits.store("global", staged, element.address, element.inside)
    end
  end

  return {
    name = "element_tiles",
    threads = THREADS,
    shared = SLOTS * slot_bytes,
    requires = { { "matrix_elements", at_least = MIN_MATRIX_ELEMENTS } },
    grid = { { "tiles0", 1 }, { "tiles1", 1 }, { "matrices", 1 } },
    body = body,
  }
end

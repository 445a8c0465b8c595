-- Reorders the axes of a tensor.
--
-- If the innermost axis stays, this is a strided copy (common/walk.lua), and both sides are dense. If it moves, one
-- side of a copy would touch a 32-byte sector for each element. Then the runtime makes y's innermost axis the walk's
-- axis 0, and x's its axis 1. Those two form matrices, which blocks transpose tile by tile through shared memory.
--
--   vectors        the innermost axis stays, and is aligned
--   tiles          a transpose with aligned rows, in vectors (kernels/transpose/vector_tiles.lua)
--   element_tiles  a transpose at any alignment (kernels/transpose/element_tiles.lua)
--   general        anything, one element at a time
local element_tiles = require("kernels.transpose.element_tiles")
local lists = require("common.lists")
local vector_tiles = require("kernels.transpose.vector_tiles")
local walk = require("common.walk")

kiln.operation {
  name = "permute",
  aliases = { "transpose" },
  precisions = { "f32", "f16", "bf16", "f64", "u8", "i8" },
  params = {
    { "walk", walk.params },
    -- The rest are zero where nothing is worth transposing.
    { "matrix_elements", "u32" },
    { "matrices", "u32" },
    { "tile_alignment", "u32" }, -- bytes, up to 16, that divide the address and the length of every row of a matrix
    -- For element_tiles, along axes 0 and 1:
    { "side", "divisor", 2 }, -- elements in a tile
    { "tiles", "u32", 2 }, -- in a matrix
    { "slot_pitch", "u32", 2 }, -- the stride in shared memory, in 32nds of a slot
  },
  variants = function(cell)
    local vectors, general = walk.variants(walk.widest(cell), walk.copy(walk.MAX_AXES))
    local tiles = cell.precision.input.bits > 8 and { vector_tiles(cell) } or {} -- of bytes, a square is too large
    return walk.shared_by_size("permute", cell, lists.joined({ vectors }, tiles, { element_tiles(cell), general }))
  end,
}

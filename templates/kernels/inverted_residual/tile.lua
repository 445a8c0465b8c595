-- The tile of an inverted residual block: which pixels a lane owns, and what lies where in shared memory.
--
-- A block owns 4 x 8 output pixels, in four patches of 2 x 4. Lane q of every quad owns patch q.
-- Shared memory holds three things, each as matrices that ldmatrix reads:
--   x        a matrix for each slice of 16 input channels, whose rows are the inputs under the patches;
--   middle   the depthwise results, with a row for each channel and a column for each output pixel;
--   weights  for each warp, those of the 16 middle channels that it is about to compute.
local Tile = {
  HEIGHT = 4,
  WIDTH = 8,
  PIXELS = 32,
  PATCH_HEIGHT = 2,
  PATCH_WIDTH = 4,
  FILTER_SIDE = 3,
  TAPS = 9,
  SLICE = 16, -- channels along the depth of one mma
  SLICE_BYTES = 32,
  CHUNK = 16, -- middle channels that a warp computes at once: the rows of one mma
  GROUP = 32, -- middle channels that a quad loads from a row of the projection's weights, with one access each
  MIDDLE_ROW_BYTES = 64,
}

Tile.FILTER_BYTES = Tile.CHUNK * Tile.TAPS * 2 -- of a chunk, like the next
Tile.BIAS_BYTES = Tile.CHUNK * 2

---@class BlockShape
---@field stride integer
---@field warps integer
---@field max_in integer input channels; a multiple of 16
---@field max_middle integer a multiple of 32
---@field warp_out 8|16 output channels that a warp projects at once
---@field min_resident integer

---@class BlockTile: BlockShape
---@field threads integer
---@field input_height integer of the inputs under a patch
---@field input_width integer
---@field input_pairs integer that many inputs, in twos: the blocks of the expansion's accumulator
---@field x_rows integer of a slice
---@field middle_offset integer in shared memory, where x comes first
---@field weights_offset integer
---@field filter_offset integer within a warp's weights, where the expansion's come first and the two biases last
---@field warp_bytes integer of a warp's weights
---@field shared_bytes integer

---Where a block's tile starts in y.
---@class BlockOrigin
---@field image Int
---@field top Int
---@field left Int

---@param shape BlockShape
---@return BlockTile
function Tile.new(shape)
  local tile, slices = setmetatable({}, { __index = shape }), shape.max_in // Tile.SLICE
  tile.threads = 32 * shape.warps
  tile.input_height = (Tile.PATCH_HEIGHT - 1) * shape.stride + Tile.FILTER_SIDE
  tile.input_width = (Tile.PATCH_WIDTH - 1) * shape.stride + Tile.FILTER_SIDE
  tile.input_pairs = (tile.input_height * tile.input_width + 1) // 2
  tile.x_rows = (tile.input_pairs + 1) // 2 * 16 -- one ldmatrix takes 16 rows
  tile.middle_offset = slices * tile.x_rows * Tile.SLICE_BYTES
  tile.weights_offset = tile.middle_offset + shape.max_middle * Tile.MIDDLE_ROW_BYTES
  tile.filter_offset = slices * Tile.CHUNK * Tile.SLICE_BYTES
  tile.warp_bytes = tile.filter_offset + Tile.FILTER_BYTES + 2 * Tile.BIAS_BYTES
  tile.shared_bytes = tile.weights_offset + shape.warps * tile.warp_bytes
  return tile --[[@as BlockTile]]
end

---The first output pixel of a patch.
---@param origin BlockOrigin
---@param patch Int from 0 to 3
---@return Int y
---@return Int x
function Tile.patch_start(origin, patch)
  local down, across = patch:divmod(Tile.WIDTH // Tile.PATCH_WIDTH)
  return origin.top + down * Tile.PATCH_HEIGHT, origin.left + across * Tile.PATCH_WIDTH
end

---The row of `middle` that holds a channel. mma expects lane q of a quad to have the channels 2q, 2q + 1, 2q + 8 and so
---on, but of the projection's weights it loads 8q to 8q + 7 of each group. The rows are permuted to match.
---@param channel Int
---@return Int
function Tile.middle_row(channel)
  local lane, place = (channel % Tile.GROUP):divmod(8)
  return channel // Tile.GROUP * Tile.GROUP + place // 2 * 8 + lane * 2 + place % 2
end

return Tile

-- Starts the copies of an inverted residual block's x and weights to shared memory. All of them are by cp.async.
local Tile = require("kernels.inverted_residual.tile")
local copy = require("common.copy")
local elements = require("common.elements")
local flow = require("common.flow")
local memory = require("common.memory")
local swizzle = require("common.swizzle")
local window = require("common.sliding_window")

local copies = {}

local HEIGHT, WIDTH = window.HEIGHT, window.WIDTH
local VECTOR_BYTES, PER_VECTOR = memory.VECTOR_BYTES, 8
local PREFETCH_BYTES = 64

---Copies the inputs under the tile, with zeros for the padding. Two neighbouring threads take a row of each slice.
---
---A row of x becomes a column of the expansion's accumulator, of which lane q of a quad gets 8j + 2q and the next. So
---those rows are the inputs 2j and 2j + 1 of patch q. An input that lies under two patches is copied twice.
---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile BlockTile
---@param origin BlockOrigin
function copies.start_x(kernel, args, thread, tile, origin)
  local geometry, input = args.window, elements.of(kernel, "input")
  local first_row, half = thread:divmod(2)
  local y, x = Tile.patch_start(origin, first_row % 8 // 2)
  local top, left = window.start(geometry, y, HEIGHT), window.start(geometry, x, WIDTH)
  local image = input:at(geometry.x + origin.image * geometry.x_image_bytes, half * PER_VECTOR)
  local to = memory.shared(swizzle(first_row, half * VECTOR_BYTES, Tile.SLICE_BYTES))

  for offset = 0, tile.x_rows - 1, tile.threads // 2 do
    local row = first_row + offset
    local down, across = (row // 8 * 2 + row % 2):divmod(tile.input_width)
    local in_tile = offset + tile.threads // 2 > tile.x_rows and row:lt(tile.x_rows) or pred(true)
    local in_patch = down:lt(tile.input_height)
    local in_image = (top + down):below(geometry.input[HEIGHT], (left + across):below(geometry.input[WIDTH], in_patch))
    local from = image + (top + down) * geometry.x_axis_bytes[HEIGHT] + (left + across) * geometry.x_axis_bytes[WIDTH]
    for slice = 0, tile.max_in // Tile.SLICE - 1 do
      local is_valid = (half * PER_VECTOR + slice * Tile.SLICE):lt(args.in_channels, in_image)
      local place = to + (slice * tile.x_rows + offset) * Tile.SLICE_BYTES
      local is_read = args.in_channels:gt(slice * Tile.SLICE, in_tile)
      copy.start(kernel.target, VECTOR_BYTES, place, from + slice * Tile.SLICE_BYTES, is_valid, is_read)
    end
  end
end

---The 16 bytes that a lane copies of a chunk's depthwise filters and two biases, which follow each other.
---@param args Args
---@param lane Int
---@return Int address in the first chunk
---@return Int channel_bytes of its tensor
---@return Int channel the first of the eight in the chunk that it belongs to
---@return Predicate is_given false for an absent bias
local function own_piece(args, lane)
  local filter_pieces = Tile.FILTER_BYTES // VECTOR_BYTES
  local is_filter = lane:lt(filter_pieces)
  local bias = lane:lt(filter_pieces + 2):select(args.expand_bias, args.depthwise_bias)
  local tensor, piece = is_filter:select(args.depthwise_w, bias), is_filter:select(lane, lane % 2)
  local channel = is_filter:select(lane // Tile.TAPS, lane % 2) * PER_VECTOR
  return tensor + piece * u64(VECTOR_BYTES), is_filter:select(2 * Tile.TAPS, 2), channel, tensor:ne(0)
end

---Works out once what a lane copies of each chunk's weights. Past the last channel they are zeros.
---
---An mma gives a lane the rows r and r + 8. They get neighbouring channels, whose filters it then reads as whole words.
---@param kernel Kernel
---@param args Args
---@param lane Int
---@param tile BlockTile
---@param weights Int the address of the warp's in shared memory
---@return fun(chunk: Int) # starts to copy those of the chunk that begins with this channel
function copies.weight_fetcher(kernel, args, lane, tile, weights)
  local weight = elements.of(kernel, "weight")
  local row, half = lane:divmod(2)
  local row_channel = row % 8 * 2 + row // 8
  local to = weights + swizzle(row, half * VECTOR_BYTES, Tile.SLICE_BYTES)
  local piece, channel_bytes, piece_channel, is_given = own_piece(args, lane)
  local has_piece = lane:lt((tile.warp_bytes - tile.filter_offset) // VECTOR_BYTES)

  return function(chunk)
    local has_row = (chunk + row_channel):lt(args.middle_channels)
    local from = weight:at(args.expand_w, (chunk + row_channel) * args.in_channels + half * PER_VECTOR)
    for slice = 0, tile.max_in // Tile.SLICE - 1 do
      local is_valid = (half * PER_VECTOR + slice * Tile.SLICE):lt(args.in_channels, has_row)
      local place = to + slice * Tile.CHUNK * Tile.SLICE_BYTES
      copy.start(kernel.target, VECTOR_BYTES, place, from + slice * Tile.SLICE_BYTES, is_valid)
    end
    local is_valid = (chunk + piece_channel):lt(args.middle_channels, is_given & has_piece)
    local place = weights + tile.filter_offset + lane * VECTOR_BYTES
    copy.start(kernel.target, VECTOR_BYTES, place, piece + chunk * u64(channel_bytes), is_valid, has_piece)
    copy.commit(kernel.target)
  end
end

---Starts the matrices of the expansion and the projection on their way from DRAM to L2, 64 bytes for each thread of
---the grid. So the first few blocks do it all, and in a very small grid the rest comes when it is read.
---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile BlockTile
function copies.prefetch_weights(kernel, args, thread, tile)
  local offset = (u32("%ctaid.x") * tile.threads + thread) * PREFETCH_BYTES -- if it wraps, the prefetch is repeated
  local middle_bytes = args.middle_channels * kernel.precision.weight.bytes
  for _, matrix in ipairs({ { args.expand_w, args.in_channels }, { args.project_w, args.out_channels } }) do
    local address, other_side = table.unpack(matrix)
    ptx [[ ${flow.guard(offset:lt(middle_bytes * other_side))}prefetch.global.L2 [${address + u64(offset)}]; ]]
  end
end

return copies

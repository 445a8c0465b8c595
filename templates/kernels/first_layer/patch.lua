-- Convolves a picture of three channels with a stride of 2, on tensor cores, from a patch of it in shared memory.
--
-- The depth is so short that a warp keeps its filters in registers. It walks down a strip of 16 columns of results, and
-- a row of that strip is the A of one mma. Lanes read A word by word straight from the patch, so no im2col is built,
-- and keep those words for the rows below, whose windows overlap. A few rows are finished while the next are summed.
--
-- Pixels come in pairs, and a window starts one pair after the window to its left. A row of the patch has a plane for
-- each word of a pair:
--   bytes           word 0 and word 1 are the two pixels, each with a spare byte;
--   16-bit values   word 0 and word 1 are the first two channels of each pixel, and word 2 has both third channels.
-- Under a 7 x 7 filter, each word is followed by a copy of the next pair's. One load then serves two columns.
local flow = require("common.flow")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")
local output = require("epilogue.output")
local values = require("kernels.first_layer.values")

local patch = { THREADS = 128, COLUMNS = 16 }
patch.QUAD = 4 -- the lanes that share a row of a fragment

local THREADS, COLUMNS, STRIDE = patch.THREADS, patch.COLUMNS, values.STRIDE
local WORD_BYTES, QUAD = 4, patch.QUAD
local START = memory.VECTOR_BYTES -- of the patch. It leaves room for the copy of the first pair's word
local THIRD = 2 -- the word with the third channels
local LOW_HALF, BOTH_HALVES = 0xffff, 0xffffffff

---@class PatchShape
---@field filter 3|7
---@field rows integer of results in a block
---@field n integer channels in a block
---@field warp_n 16|32 channels in a warp. The warps that are left share out the rows

---@class PatchTile: PatchShape
---@field is_integer boolean
---@field warp_rows integer
---@field vector integer consecutive channels in a lane
---@field x_rows integer
---@field x_columns integer
---@field pair_words integer
---@field is_doubled boolean each word is followed by the next pair's, and a lane's two columns are neighbours
---@field entry_bytes integer from one pair to the next in a plane
---@field plane_bytes integer
---@field row_bytes integer
---@field rows_at_once integer that the block copies
---@field bytes integer of the patch, which starts shared memory

---@param count integer
---@param multiple integer
---@return integer
local function rounded_up(count, multiple)
  return count + -count % multiple
end

---@param cell Cell
---@param shape PatchShape
---@return PatchTile
function patch.tile(cell, shape)
  local tile = setmetatable({ is_integer = cell.precision.is_integer }, { __index = shape }) --[[@as PatchTile]]
  tile.warp_rows, tile.vector = shape.rows * (shape.n // shape.warp_n) // (THREADS // 32), shape.warp_n // QUAD
  tile.x_rows, tile.x_columns = (shape.rows - 1) * STRIDE + shape.filter, (COLUMNS - 1) * STRIDE + shape.filter + 1
  tile.pair_words, tile.is_doubled = tile.is_integer and 2 or 3, shape.filter > 3
  tile.entry_bytes = (tile.is_doubled and 2 or 1) * WORD_BYTES
  tile.plane_bytes = tile.x_columns // 2 * tile.entry_bytes
  tile.row_bytes = tile.pair_words * tile.plane_bytes
  tile.rows_at_once = THREADS // tile.x_columns
  local stored_rows = rounded_up(tile.x_rows, tile.rows_at_once)
  tile.bytes = START + rounded_up(stored_rows * tile.row_bytes, memory.VECTOR_BYTES)
  return tile
end

---Where a thread's first result lies in its block's tile.
---@param thread Thread
---@param tile PatchTile
---@return Int row
---@return Int column
---@return Int channel
function patch.origin(thread, tile)
  local down, across = thread.warp:divmod(tile.n // tile.warp_n)
  local row = tile.warp_rows == tile.rows and u32(0) or down * tile.warp_rows
  local quad, place = thread.lane:divmod(QUAD)
  return row, quad * (tile.is_doubled and 2 or 1), across * tile.warp_n + place * tile.vector
end

---The part of x under a block's tile.
---@class Picture
---@field address Int of the image
---@field height Int
---@field width Int
---@field row_bytes Int
---@field pixel_bytes Int
---@field top Int signed, like the next: negative in the padding
---@field left Int
---@field fetch fun(address: Int, exists: Predicate): Register[] starts to load a pixel, which is zero in the padding
---@field convert fun(loaded: Register[]): Register[] gives a pixel's word, and a b16 if a channel is left

---A thread copies every third pixel of one column.
---@param thread Thread
---@param tile PatchTile
---@param picture Picture
---@return FinishCopy
function patch.fetch_picture(thread, tile, picture)
  local rows_at_once, own_row, own_column = tile.rows_at_once, thread:divmod(tile.x_columns)
  local row, column = picture.top + s32(own_row), picture.left + s32(own_column)
  local from = picture.address + row * picture.row_bytes + column * picture.pixel_bytes
  local has_column, pixels = column:below(picture.width), {}
  for first = 0, tile.x_rows - 1, rows_at_once do
    local is_needed = own_row:lt(math.min(rows_at_once, tile.x_rows - first), has_column)
    table.insert(pixels, picture.fetch(from, (row + first):below(picture.height, is_needed)))
    from = from + picture.row_bytes * rows_at_once
  end
  return function()
    flow.when(own_row:lt(rows_at_once), function()
      local pair, side = own_column:divmod(2)
      local entry = memory.shared(START + own_row * tile.row_bytes + pair * tile.entry_bytes)
      local places = { entry + side * tile.plane_bytes, entry + THIRD * tile.plane_bytes + side * 2 }
      local copies = { 0 }
      if tile.is_doubled then -- a pair's two threads store in opposite orders, and so to different banks
        copies = { side * WORD_BYTES, (side ~ 1) * WORD_BYTES }
      end
      for pass, loaded in ipairs(pixels) do
        for index, value in ipairs(picture.convert(loaded)) do
          local kind = index == 1 and "b32" or "b16"
          for _, back in ipairs(copies) do
            memory.store("shared", kind, { value }, places[index] - back + (pass - 1) * rows_at_once * tile.row_bytes)
          end
        end
      end
    end)
  end
end

---Four words of a window, one for each lane of a quad. Two such pieces are the depth of one mma.
---@class WindowPiece
---@field row integer of the window
---@field word integer of a pair
---@field lane { row: Int, pair: Int, word: Int } what the lane adds to those, and its pair within the window
---@field mask Int? the bits of the lane's word that belong to the window, unless all do

---Cuts a window into pieces. An mma wants its registers side by side, so where it can a piece has the same partner in
---every row of results that reads it. Bytes need no masks, since their filters are padded with zeros.
---@param tile PatchTile
---@param place Int the lane's, in its quad
---@return WindowPiece[]
local function window_pieces(tile, place)
  local pieces, is_last, zero = {}, place:eq(QUAD - 1), u32(0)
  local function add(row, word, lane, mask)
    table.insert(pieces, { row = row, word = word, lane = lane, mask = not tile.is_integer and mask or nil })
  end
  if tile.filter == 3 then -- a quad takes the first four words of a row. One value of each row may be left
    local pair, word = place:divmod(tile.pair_words)
    for row = 0, 2 do
      add(row, 0, { row = zero, pair = pair, word = word })
    end
    if not tile.is_integer then
      add(0, THIRD, { row = place:min(2), pair = u32(1), word = zero }, is_last:select(0, LOW_HALF))
    end
    return pieces
  end
  local lane = { row = zero, pair = place, word = zero } -- the last lane's second pixel is outside the window
  local second, third = is_last:select(0, BOTH_HALVES), is_last:select(LOW_HALF, BOTH_HALVES)
  for top = 0, tile.filter - 1, 2 do
    local bottom = math.min(top + 1, tile.filter - 1)
    for row = top, bottom do
      add(row, 0, lane)
      add(row, 1, lane, second)
    end
    for row = top, tile.is_integer and -1 or bottom do
      add(row, THIRD, lane, third)
    end
  end
  return pieces
end

---Loads the lane's word of a piece of one filter.
---@alias FilterReader fun(piece: WindowPiece): Register

---Reads a filter of 16-bit values one value at a time, so it needs no alignment.
---@param address Int
---@param row_values integer from one of its rows to the next
---@param tap_values integer and from one tap to the next
---@return FilterReader
function patch.gathered_filter(address, row_values, tap_values)
  return function(piece)
    local word, halves, lane = kiln.register("b32", "weights"), {}, piece.lane
    local is_third = (lane.word + piece.word):eq(THIRD)
    for half = 0, 1 do
      local tap, channel = 2 * lane.pair + is_third:select(half, lane.word + piece.word), is_third:select(2, half)
      local in_row = address + (lane.row * row_values + tap * tap_values + channel) * u64(2)
      local exists = piece.mask and (piece.mask & (LOW_HALF << 16 * half)):ne(0)
      halves[half + 1] = memory.load("global", "b16", 1, in_row + 2 * piece.row * row_values, exists)[1]
    end
    ptx [[ mov.b32 $word, $halves; ]]
    return word
  end
end

---A warp's filters.
---@class PatchFilters
---@field pieces WindowPiece[]
---@field b RegisterTile with a column of blocks for each piece

---The filters are taken in such an order that a lane's sums are consecutive channels.
---@param thread Thread
---@param tile PatchTile
---@param open fun(channel: Int): FilterReader for a channel of the tile
---@return PatchFilters
function patch.load_filters(thread, tile, open)
  local pieces, row, readers = window_pieces(tile, thread.lane % QUAD), thread.lane // QUAD, {}
  local first = thread.warp % (tile.n // tile.warp_n) * tile.warp_n + row // 2 * tile.vector + row % 2
  local b = mma.tile(tile.warp_n // 8, #pieces, function(i, j)
    readers[i] = readers[i] or open(first + 2 * i)
    return { readers[i](pieces[j + 1]) }
  end)
  return { pieces = pieces, b = b }
end

---sums += a * transpose(b), for the one or two pieces from `first` on.
---@param cell Cell
---@param sums RegisterTile
---@param filters PatchFilters
---@param first integer from zero
---@param words_of fun(piece: WindowPiece): Register[] for the lane's two columns
local function multiply_pieces(cell, sums, filters, first, words_of)
  local count = math.min(2, #filters.pieces - first)
  local is_shallow = count == 1 and cell.precision.mma == "f16" -- the other types get zeros for a second piece
  local zero = memory.zeros("b32", 1)
  local a = mma.tile(2, is_shallow and 1 or 2, function(i, j)
    return j < count and { words_of(filters.pieces[first + j + 1])[i + 1] } or zero
  end)
  local b = mma.tile(filters.b.down, a.across, function(i, j)
    return filters.b.blocks[i][first + j] or zero
  end)
  local target = is_shallow and setmetatable({ mma_depth_bytes = 16 }, { __index = cell.target }) or cell.target
  mma.multiply({ precision = cell.precision, target = target }, sums, a, b)
end

---@param cell Cell
---@param tile PatchTile
---@return RegisterTile # for one row of results
local function cleared_sums(cell, tile)
  local sums = mma.accumulator(COLUMNS, tile.warp_n, "sum", cell.precision.sum)
  sums:clear()
  return sums
end

---@param cell Cell
---@param tile PatchTile
---@param filters PatchFilters
---@param word Register
---@return RegisterTile # the sums of a picture that has this word everywhere
function patch.convolve_constant(cell, tile, filters, word)
  local sums = cleared_sums(cell, tile)
  for first = 0, #filters.pieces - 1, 2 do
    multiply_pieces(cell, sums, filters, first, function()
      return { word, word }
    end)
  end
  return sums
end

---@param kernel Kernel
---@return boolean # its only activation is a few instructions, and needs hardly a register
function patch.is_lean(kernel)
  local activation = #kernel.activations == 1 and kernel.activations[1]
  return activation and activation.is_cheap and not activation.is_users or false
end

---How a warp goes down its strip. Its branches skip the rows below y. They also bound how far ptxas moves instructions:
---unbounded, it delays the first stores, or loads so far ahead that it spills.
---@class PatchPace
---@field rows integer that are finished together
---@field rows_per_branch integer a multiple of that

local USUAL_PACE = { rows = 2, rows_per_branch = 2 }
local COMPACT_PACE = { rows = 4, rows_per_branch = 4 } -- for several activations, whose code each finish repeats

---@class PatchConvolution
---@field lean_pace PatchPace? for a lean kernel, in place of the usual one
---@field cell Cell whose precision has the types of the patch and of the filters
---@field filters PatchFilters
---@field first_sums RegisterTile? what every row's sums start from; default: zero
---@field reads_spare_tap boolean? a value just right of a window may be multiplied by zero, where that saves a mask
---@field rows Int signed: how many of the tile's rows are needed. It may be more than the tile has

---@param kernel Kernel
---@param thread Thread
---@param tile PatchTile
---@param work PatchConvolution
---@param finish fun(vectors: Vector[]) takes the sums of a few rows. A Vector's row is COLUMNS * down + across
function patch.convolve(kernel, thread, tile, work, finish)
  local own_row, own_column = patch.origin(thread, tile)
  local window = memory.shared(START + own_row * (STRIDE * tile.row_bytes) + own_column * tile.entry_bytes)
  local apart, held = tile.is_doubled and 1 or COLUMNS // 2, {}

  local function words_at(row, piece)
    local offset, lane = (row * STRIDE + piece.row) * tile.row_bytes + piece.word * tile.plane_bytes, piece.lane
    if held[offset] then
      return held[offset]
    end
    local own = window + lane.row * tile.row_bytes + lane.word * tile.plane_bytes + lane.pair * tile.entry_bytes
    held[offset] = tile.is_doubled and memory.load("shared", "b32", 2, own + offset)
      or lists.map({ 0, apart * tile.entry_bytes }, function(across)
        return memory.load("shared", "b32", 1, own + (offset + across))[1]
      end)
    for _, word in ipairs(piece.mask and not work.reads_spare_tap and held[offset] or {}) do
      ptx [[ and.b32 $word, $word, ${piece.mask}; ]] -- a weight of zero would let an infinity or a NaN through
    end
    return held[offset]
  end

  local function convolve_rows(top, bottom)
    kiln.phase("Convolve a few rows")
    local sums, vectors = {}, {}
    for row = top, bottom do
      sums[row] = cleared_sums(work.cell, tile)
      for index, first_sum in ipairs(work.first_sums and work.first_sums:registers() or {}) do
        ptx [[ mov.b32 ${sums[row]:registers()[index]}, $first_sum; ]]
      end
      for half = 0, 1 do
        table.insert(vectors, { row = row * COLUMNS + half * apart, column = 0, values = sums[row]:row(half) })
      end
    end
    for first = 0, #work.filters.pieces - 1, 2 do
      for row = top, bottom do
        multiply_pieces(work.cell, sums[row], work.filters, first, function(piece)
          return words_at(row, piece)
        end)
      end
    end
    finish(vectors)
  end

  local pace = patch.is_lean(kernel) and work.lean_pace or #kernel.activations > 1 and COMPACT_PACE or USUAL_PACE
  flow.block(function(leave_if)
    for bottom = (tile.warp_rows - 1) % pace.rows, tile.warp_rows - 1, pace.rows do
      local top = math.max(0, bottom - pace.rows + 1)
      if top > 0 and (tile.warp_rows - top) % pace.rows_per_branch == 0 then
        leave_if((work.rows - s32(own_row)):le(top))
      end
      convolve_rows(top, bottom)
    end
  end)
end

---A channels-last y in which every Vector is whole and aligned, and where a thread's first result lies in it.
---@class PatchOutput
---@field address Int
---@field pixel_bytes Int
---@field height Int
---@field width Int
---@field channels Int
---@field image Int
---@field row Int
---@field column Int
---@field channel Int
---@field guard Predicate? where it is false, the thread has no results

---@param cell Cell
---@param y PatchOutput
---@return Destination
function patch.destination(cell, y)
  local first = (y.image * y.height + y.row) * y.width + y.column
  local function locate(offset)
    local down, across = offset // COLUMNS, offset % COLUMNS
    return first + y.width * down + across, (y.row + down):lt(y.height, (y.column + across):lt(y.width, y.guard))
  end
  local tensor = { y = y.address, y_row_bytes = y.pixel_bytes }
  local destination = output.row_major(cell, tensor, locate, y.channel, s32(y.channels) - y.channel)
  function destination.has_whole_vectors()
    return pred(true)
  end
  return destination
end

return patch

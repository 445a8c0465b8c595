-- How a block's threads share the copying of one operand into a stage. Its Source says where the elements are.
-- Whatever lies past the end of the depth is copied as zeros, so the math needs no guards.
local copy = require("common.copy")
local elements = require("common.elements")
local lists = require("common.lists")
local memory = require("common.memory")
local swizzle = require("common.swizzle")

---Is asked before each copy of a step, and says whether to start that one. Another call of `fetch` starts the others.
---@alias IsDue fun(): boolean

---@class Loader
---@field fetch fun(stage: Int, k: Int, depth_left: Int, is_due: IsDue?): FinishCopy starts to copy the step at depth k
---to the address `stage`. depth_left counts from k to the end; it is signed, and zero or less in the steps that drain
---the pipeline.
---@field can_spread boolean? all its copies are asynchronous, and `fetch` heeds `is_due`
---@field is_transposed boolean? the stage holds B as [k][n]
---@field is_elementwise boolean? single elements pass through registers

local loaders = { PANEL_COLUMNS = 64, PANEL_ROW_BYTES = 128 } -- of a B that is stored [k][n]

local CHUNK_BYTES = memory.VECTOR_BYTES

---What the source knows of each row that a thread copies: rows first, first + step, ... of the stage.
---@param tile Tile
---@param side "a"|"b"
---@param source Source
---@param first Int
---@param step integer
---@param own_k Int
---@return any[]
local function own_rows(tile, side, source, first, step, own_k)
  local rows, count = {}, tile:operand(side)
  assert(count % step == 0 and step % 8 == 0, "the threads must cover whole groups of 8 rows")
  for row = 0, count - 1, step do
    local index = side == "b" and tile:column_in(first, row) or first + row
    rows[#rows + 1] = source.row(index, own_k)
  end
  return rows
end

---For an operand whose depth is contiguous: neighbouring lanes take neighbouring pieces of a row.
---@param tile Tile
---@param thread Thread
---@param side "a"|"b"
---@param source Source
---@param width integer bytes in a piece, which must never be cut by padding or by the depth's end
---@return Loader
function loaders.along_depth(tile, thread, side, source, width)
  local _, start = tile:operand(side)
  local element_bytes, threads_per_row = tile.precision.input.bytes, tile.row_bytes // CHUNK_BYTES
  local rows_at_once = tile.threads // threads_per_row
  local first_row, piece = thread // threads_per_row, thread % threads_per_row
  local own_k = piece * (width // element_bytes)
  local rows = own_rows(tile, side, source, first_row, rows_at_once, own_k)
  local own_offset = swizzle(first_row, piece * width, tile.row_bytes)

  local function fetch(stage, k, depth_left, is_due)
    local pending, own_depth_left = {}, depth_left - own_k
    for byte = 0, tile.row_bytes - 1, threads_per_row * width do -- pieces of 16 bytes cover the row in one go
      local ahead = byte // element_bytes
      local depth, in_depth = source.depth(k, own_k, ahead), own_depth_left:gt(ahead)
      local whole_chunks = byte - byte % CHUNK_BYTES -- only these are swizzled; the rest is added to the offset
      local to = stage + (own_offset ~ whole_chunks)
      for index, row in ipairs(rows) do
        if not is_due or is_due() then
          local offset = start + (index - 1) * rows_at_once * tile.row_bytes + byte % CHUNK_BYTES
          local from, exists = source.element(row, depth, in_depth)
          pending[#pending + 1] = copy.start(tile.target, width, to + offset, from, exists, nil, source.padding)
        end
      end
    end
    return copy.all(pending)
  end
  local is_async = copy.is_async(tile.target, width)
  return { fetch = fetch, can_spread = is_async, is_elementwise = width == element_bytes and not is_async }
end

---Packs narrow elements into words; wider ones are words already.
---@param tile Tile
---@param loaded Register[] one for each element
---@return Register[] words
local function packed(tile, loaded)
  local kind = tile.precision.input
  if kind.per_word == 1 then
    return loaded
  elseif kind.bits == 8 then
    return elements.of(tile, kind):pack(loaded)
  end
  local words = kiln.registers(kind.word, #loaded // kind.per_word, "word")
  for index, word in ipairs(words) do
    ptx [[ mov.${kind.word} $word, ${lists.slice(loaded, (index - 1) * kind.per_word, kind.per_word)}; ]]
  end
  return words
end

---For an operand whose rows are neighbours in memory. Neighbouring lanes take neighbouring rows, and each warp takes
---one 16-byte chunk of the depth, which a lane gathers in registers, an element at a time.
---@param tile Tile
---@param thread Thread
---@param side "a"|"b"
---@param source Source
---@return Loader
function loaders.across_rows(tile, thread, side, source)
  assert(tile.threads // 32 == tile.row_bytes // CHUNK_BYTES, "each warp takes one chunk of the depth")
  local _, start = tile:operand(side)
  local kind = tile.precision.input
  local own_k = thread.warp * kind.per_vector
  local rows = own_rows(tile, side, source, thread.lane, 32, own_k)
  local own_offset = swizzle(thread.lane, thread.warp * CHUNK_BYTES, tile.row_bytes)

  local function fetch(stage, k, depth_left)
    local chunks, own_depth_left = {}, depth_left - own_k
    for ahead = 0, kind.per_vector - 1 do
      local depth, in_depth = source.depth(k, own_k, ahead), own_depth_left:gt(ahead)
      for index, row in ipairs(rows) do
        local address, exists = source.element(row, depth, in_depth)
        local element = kind.bits == 8 and elements.of(tile, kind):fetch("global.nc", 1, address, exists)
          or memory.load("global.nc", "b" .. kind.bits, 1, address, exists)
        chunks[index] = lists.joined(chunks[index] or {}, element)
      end
    end
    return function()
      local to = stage + own_offset
      for index, chunk in ipairs(chunks) do
        memory.store("shared", kind.word, packed(tile, chunk), to + (start + (index - 1) * 32 * tile.row_bytes))
      end
    end
  end
  return { fetch = fetch, is_elementwise = true }
end

---For a 16-bit B whose rows are neighbours in memory, 8 to an aligned piece. It is copied as it lies, in panels of
---tile.k x 64 columns, and ldmatrix transposes it.
---@param tile Tile
---@param thread Thread
---@param source Source which must keep a piece's 8 rows together
---@return Loader
function loaders.transposed(tile, thread, source)
  local _, start = tile:operand("b")
  local pieces_per_row = loaders.PANEL_ROW_BYTES // CHUNK_BYTES
  local own_k, piece = thread // pieces_per_row, thread % pieces_per_row
  local panels = {}
  for first_column = 0, tile.n - 1, loaders.PANEL_COLUMNS do
    panels[#panels + 1] = source.row(first_column + piece * tile.precision.weight.per_vector, own_k)
  end
  local own_offset = swizzle(own_k, piece * CHUNK_BYTES, loaders.PANEL_ROW_BYTES)

  local function fetch(stage, k, depth_left)
    local pending, own_depth_left, to = {}, depth_left - own_k, stage + own_offset
    for ahead = 0, tile.k - 1, tile.threads // pieces_per_row do
      local depth, in_depth = source.depth(k, own_k, ahead), own_depth_left:gt(ahead)
      for index, panel in ipairs(panels) do
        local offset = start + ((index - 1) * tile.k + ahead) * loaders.PANEL_ROW_BYTES
        table.insert(pending, copy.start(tile.target, CHUNK_BYTES, to + offset, source.element(panel, depth, in_depth)))
      end
    end
    return copy.all(pending)
  end
  return { fetch = fetch, is_transposed = true }
end

return loaders

-- The mask tensor of `extended_attention`: [batch][heads][queries][keys], where a stride of zero broadcasts an axis.
-- It holds either numbers to add to the scores, or booleans that are true where a key is seen.
--
-- Each row of a tile may have its own row of the mask, so no two threads need the same element, and shared memory would
-- gain nothing. A thread reads straight from global memory: 8 elements at a time where it can, and else one by one.
local absorb = require("kernels.attention.absorbing")
local copy = require("common.copy")
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local mma = require("common.mma")
local reduce = require("common.reduce")
local types = require("tables.types")

local QUAD, PER_LOAD = 4, 8 -- on tensor cores, the four lanes that share a row load 32 keys of it together

---One step's part of the mask, as a thread reads it.
---@class MaskRows
---@field element Elements
---@field starts Int[] the address of the step's first key, in each of the thread's rows
---@field values Register[][] to fill, by row and key

---Takes any alignment. Gives zeros past the last key, and if there is no mask.
---@param tile QueryTile
---@param step MaskStep
---@param rows MaskRows
local function load_elements(tile, step, rows)
  local element = rows.element
  local keys_left = tile.args.mask:ne(0):select(s32(step.keys.limit - step.first_key - step.own_key), 0)
  for row_index, start in ipairs(rows.starts) do
    local own_start = element:at(start, step.own_key)
    for key_index, offset in ipairs(tile.shape.key_offsets) do
      local word = element:fetch("global.nc", 1, own_start + offset * element.bytes, keys_left:gt(offset))
      element:unpack(word, { rows.values[row_index][key_index] })
    end
  end
end

---Needs a whole step of aligned rows. A lane loads 8 consecutive keys but has the scores of 2 in every 8, so the lanes
---of a quad trade pairs.
---@param tile QueryTile
---@param rows MaskRows
local function load_vectors(tile, rows)
  local element, lane = rows.element, tile.thread.lane
  for row_index, start in ipairs(rows.starts) do
    local own_start = element:at(start, lane % QUAD * PER_LOAD)
    for key = 0, tile.shape.keys - 1, QUAD * PER_LOAD do
      local words = element:fetch("global.nc", PER_LOAD, own_start + key * element.bytes)
      if element.bytes == 1 then -- give each pair the low half of a word of its own
        words = { words[1], kiln.register("b32", "word"), words[2], kiln.register("b32", "word") }
        ptx [[
          shr.b32 ${words[2]}, ${words[1]}, 16;
          shr.b32 ${words[4]}, ${words[3]}, 16;
        ]]
      end
      mma.transpose_quad(lane, words)
      for index, word in ipairs(words) do
        element:unpack({ word }, lists.slice(rows.values[row_index], key // QUAD + 2 * (index - 1), 2))
      end
    end
  end
end

---@param tile QueryTile
---@param step MaskStep
---@param element Elements of the mask
---@param visit fun(row_index: integer, key_index: integer, value: Register)
local function each_value(tile, step, element, visit)
  local args, shape = tile.args, tile.shape
  local entry = element:at(args.mask + tile.batch % args.mask_batch * args.mask_row_bytes, step.first_key)
  local rows = { element = element, starts = {}, values = {} } ---@type MaskRows
  for index, row in ipairs(tile.rows) do
    rows.starts[index] = entry + row.head * args.mask_head_bytes + row.position * args.mask_query_bytes
    rows.values[index] = element:values(#shape.key_offsets)
  end

  local has_quads = shape.lanes == QUAD and shape.keys % (QUAD * PER_LOAD) == 0
  local is_aligned = (u32(entry | args.mask_head_bytes | args.mask_query_bytes) % (PER_LOAD * element.bytes)):eq(0)
  local is_whole = args.mask:ne(0) & (step.first_key + shape.keys):le(step.keys.limit)
  flow.when(is_aligned & is_whole & has_quads, function()
    load_vectors(tile, rows)
  end, function()
    load_elements(tile, step, rows)
  end)
  if element.bytes > 1 then -- the mask has numbers, not booleans
    absorb(tile, lists.joined(table.unpack(rows.values)))
  end

  for row_index, values in ipairs(rows.values) do
    for key_index, value in ipairs(values) do
      visit(row_index, key_index, value)
    end
  end
end

---@type MaskTensor
local row_mask = {
  shared_bytes = function()
    return 0
  end,

  loader = function()
    return function()
      return copy.all({})
    end
  end,

  each_addend = function(tile, step, visit)
    flow.when(tile.args.mask_is_boolean:ne(0), function()
      each_value(tile, step, elements.of(tile.kernel, types.bool), function(row_index, key_index, value)
        local addend, is_seen = kiln.register("f32", "addend"), s32(value):ne(0)
        ptx [[ selp.b32 $addend, 0, ${reduce.MINUS_INFINITY.f32}, $is_seen; ]]
        visit(row_index, key_index, addend)
      end)
    end, function()
      each_value(tile, step, elements.of(tile.kernel, "input"), visit)
    end)
  end,
}

return row_mask

-- The mask tensor of `attention`: [batch][keys], the same for every row of a tile.
-- Each step's part of it goes through shared memory as f32, along with K and V.
local absorb = require("kernels.attention.absorbing")
local elements = require("common.elements")
local lists = require("common.lists")
local memory = require("common.memory")

local F32_BYTES = 4

---@type MaskTensor
local key_mask = {
  shared_bytes = function(keys)
    return keys * F32_BYTES
  end,

  -- The mask may have any alignment, so a thread copies one element. Without a mask, it writes a zero.
  loader = function(tile, keys)
    local args, thread, element = tile.args, tile.thread, elements.of(tile.kernel, "input")
    local takes_part = thread:lt(tile.shape.keys)
    local from = element:at(args.mask + tile.batch * args.mask_row_bytes, thread)
    -- The thread has an element to read in the steps that start below this key.
    local own_limit = (takes_part & args.mask:ne(0)):select(s32(keys.limit - thread), 0)
    return function(first_key, to)
      local word = element:fetch("global.nc", 1, element:at(from, first_key), s32(first_key):lt(own_limit))
      return function()
        memory.store("shared", "f32", element:unpack(word, element:values(1)), to + thread * F32_BYTES, takes_part)
      end
    end
  end,

  each_addend = function(tile, step, visit)
    local shape, own_mask, addends = tile.shape, step.shared + step.own_key * F32_BYTES, {}
    for index = 1, #shape.key_offsets, shape.adjacent_keys do
      local address = own_mask + shape.key_offsets[index] * F32_BYTES
      addends = lists.joined(addends, memory.load("shared", "f32", shape.adjacent_keys, address))
    end
    absorb(tile, addends)
    for row_index = 1, #tile.rows do
      for key_index, addend in ipairs(addends) do
        visit(row_index, key_index, addend)
      end
    end
  end,
}

return key_mask

-- y = softmax(scale * q * transpose(k) + mask) * v for each head, without the scores ever reaching global memory.
--
-- As in FlashAttention, a block computes a tile of rows of y in one loop over the keys. kernels/attention has
--   tensor.lua, general.lua      the two kernels: on tensor cores, and in plain f32 arithmetic
--   query_tile.lua               which rows a block has, and which keys they see
--   key_range.lua                which keys a block visits, and which steps a warp skips
--   mask.lua                     the scale, the mask tensor, and hiding what a row does not see
--   key_mask.lua, row_mask.lua   the two ways to read the mask tensor
--   absorbing.lua                the number in an f16 mask that leaves nothing of a score
--   online_softmax.lua           the softmax, a step of keys at a time
--   split_keys.lua               several blocks that share the keys of one tile
--
-- The same templates give two operations, so that a program bakes only what it uses. `extended_attention` adds masks
-- for each head and query, boolean masks, a head size for v of its own, a sliding window, lengths in device memory, and
-- heads of 256 on tensor cores. kiln_attention chooses between the two.
local HEAD_TENSOR = require("kernels.attention.head_tensor")
local OnlineSoftmax = require("kernels.attention.online_softmax")
local QueryTile = require("kernels.attention.query_tile")
local general = require("kernels.attention.general")
local memory = require("common.memory")
local prefetch = require("common.prefetch")
local tensor = require("kernels.attention.tensor")

local PARAMS = kiln.params("attention", {
  { "rows", "u32" }, -- for each key head: the queries, times the group
  { "keys", "u32" },
  { "key_heads", "u32" },
  { "batch", "u32" },
  { "head_size", "u32" },
  { "group", "divisor" }, -- query heads that share a key head
  { "first_visible", "s64" }, -- query i sees the keys below first_visible + i; huge if nothing hides later keys
  { "scale", "f32" },
  { "alignment", "u32" }, -- bytes that divide the start and the length of every head's rows in q, k, v and y
  { "q", HEAD_TENSOR, prefix = "q_" },
  { "k", HEAD_TENSOR, prefix = "k_" },
  { "v", HEAD_TENSOR, prefix = "v_" },
  { "y", HEAD_TENSOR, prefix = "y_" },
  { "mask", "ptr" }, -- null if there is none
  { "mask_row_bytes", "u64" }, -- from one batch entry to the next

  -- Only extended_attention reads these.
  { "value_size", "u32" }, -- columns in a head of v and y
  { "keys_per_query", "u32" }, -- the most that a query sees, from which the runtime works out the cost and the splits
  { "window", "s64" }, -- a query sees only so many keys below first_visible + i; huge if there is no window
  { "lengths", "ptr" }, -- s32 for each batch entry, added to `length_offset` and to `first_visible`; null: all zero
  { "length_offset", "s64" }, -- a sequence has this many keys more than `lengths` says; `keys` without lengths
  { "mask_head_bytes", "u64" }, -- zero where the mask is broadcast
  { "mask_query_bytes", "u64" },
  { "mask_batch", "divisor" }, -- batch entry b takes entry b % mask_batch of the mask
  { "mask_is_boolean", "u32" },

  -- Both operations read these.
  { "prefetch", prefetch.params, prefix = "prefetch_" },
  { "mask_absorbs", "u32" }, -- see kernels/attention/absorbing.lua
})

local EXPS_PER_CYCLE, SOFTMAX_INSTRUCTIONS_PER_SCORE = 16, 8
local PRODUCTS_PER_MMA, BYTES_PER_LDMATRIX = 16 * 8 * 16, 512
local SETUP_INSTRUCTIONS, INSTRUCTIONS_PER_OUTPUT = 300, 4

---@param cell Cell
---@param shape AttentionShape
---@param product_cycles number of one step's two matrix products
---@param product_instructions number that each warp spends on them
---@return Cost
local function cost(cell, shape, product_cycles, product_instructions)
  local scores, row_bytes = shape.rows * shape.keys, shape.columns * cell.precision.input.bytes
  local softmax_instructions = SOFTMAX_INSTRUCTIONS_PER_SCORE * scores / QueryTile.THREADS
  return {
    step = math.max(product_cycles, scores / EXPS_PER_CYCLE),
    step_instructions = product_instructions + softmax_instructions,
    latency = product_cycles + 2 * softmax_instructions, -- within a block, the softmax and the products take turns
    step_bytes = 2 * shape.keys * row_bytes, -- of k and v
    steps_in_flight = 1,
    setup_instructions = SETUP_INSTRUCTIONS + INSTRUCTIONS_PER_OUTPUT * shape.rows * shape.columns / QueryTile.THREADS,
    setup_bytes = 2 * shape.rows * row_bytes, -- of q and y
  }
end

---Every warp reads the whole stage, so shared memory may be slower than the tensor cores.
---@param cell Cell
---@param shape TensorShape
---@return Cost
local function tensor_cost(cell, shape)
  local products = 2 * shape.rows * shape.columns * shape.keys
  local reading_cycles = QueryTile.WARPS * shape.stage_bytes / memory.SHARED_BYTES_PER_CYCLE
  local instructions = products / PRODUCTS_PER_MMA / QueryTile.WARPS + shape.stage_bytes / BYTES_PER_LDMATRIX
  return cost(cell, shape, math.max(products / cell.target.rates.tensor, reading_cycles), instructions)
end

---The loads from shared memory add half as much again to the two products.
---@param cell Cell
---@param shape AttentionShape
---@return Cost
local function general_cost(cell, shape)
  local products = 2 * shape.rows * shape.columns * shape.keys
  return cost(cell, shape, products / cell.target.rates.f32, 1.5 * products / QueryTile.THREADS)
end

---Adds to a variant what follows from its shape.
---@param shape AttentionShape
---@param body fun(kernel: Kernel, args: Args, thread: Thread, shape: any)
---@param variant table
---@return Variant
local function with_shape(shape, body, variant)
  variant.threads = QueryTile.THREADS
  variant.shared = shape.shared_bytes
  variant.grid = QueryTile.grid(shape)
  variant.depth = { shape.is_extended and "keys_per_query" or "keys", shape.keys }
  variant.partial_bytes = OnlineSoftmax.state_bytes(shape)
  variant.body = function(kernel, args, thread)
    body(kernel, args, thread, shape)
    prefetch.from_thread(args.prefetch, u32("%tid.x"), QueryTile.THREADS)
  end
  return variant
end

---@param cell Cell
---@param is_extended boolean
---@param rows integer
---@param head_size integer the largest
---@return TensorShape
local function tensor_shape(cell, is_extended, rows, head_size)
  local target = cell.target
  local function with_keys(keys)
    return tensor.shape(cell, is_extended, rows, head_size, keys)
  end
  if head_size > 128 then -- without cp.async, a step's K and V must fit the registers that O leaves
    return with_keys(target.cp_async and 32 or 16)
  end
  -- A step has 64 keys, or 32 where that is what lets two blocks of wide heads share a multiprocessor.
  local fits_twice = 2 * (with_keys(64).shared_bytes + target.shared_reserved) <= target.shared_per_sm
  return with_keys((head_size <= 64 or fits_twice) and 64 or 32)
end

---@param cell Cell
---@param is_extended boolean
---@return Variant[]
local function variants_of(cell, is_extended)
  local variants = {}
  local function add_tensor_variant(rows, head_size)
    local shape = tensor_shape(cell, is_extended, rows, head_size)
    table.insert(variants, with_shape(shape, tensor.body, {
      name = rows .. "x" .. head_size,
      requires = { { "head_size", at_most = head_size }, { "alignment", multiple_of = 16 } },
      cost = tensor_cost(cell, shape),
    }))
  end
  if tensor.is_available(cell) then
    add_tensor_variant(64, 32)
    add_tensor_variant(64, 64)
    add_tensor_variant(64, 128)
    if is_extended then
      add_tensor_variant(64, 256)
    elseif cell.target.cp_async then -- or else the copies take the registers that twice the rows would need
      add_tensor_variant(128, 64)
    end
  end
  local shape = general.shape(is_extended)
  table.insert(variants, with_shape(shape, general.body, { name = "general", cost = general_cost(cell, shape) }))
  return variants
end

for _, is_extended in ipairs({ false, true }) do
  kiln.operation {
    name = is_extended and "extended_attention" or "attention",
    precisions = { "f32", "f16", "bf16" },
    params = PARAMS,
    variants = function(cell)
      return variants_of(cell, is_extended)
    end,
  }
end

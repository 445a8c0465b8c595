-- The queries, keys and values of a token or a few: rms_norm(x) * transpose(w) + bias, whose heads are those of q, then
-- those of k, and then those of v. q and k get their rotary embedding, and k and v go straight into their caches.
local decode = require("kernels.packed.decode")
local flow = require("common.flow")
local rotation = require("kernels.cache.rotation")
local tokens = require("kernels.cache.tokens")

local MEMBERS = {
  { "heads", "u32" },
  { "key_heads", "u32" },
  { "head_pairs", "divisor" }, -- half of a head's size
  { "tokens", "divisor" }, -- rows of x for each sequence
  { "position", "u32" }, -- is added to the lengths
  { "limit", "u32" }, -- rows of each head of a cache, and of the tables
  { "lengths", "ptr" }, -- of each sequence before this step; null stands for zeros
  { "cos", "ptr" },
  { "cos_row_bytes", "u64" },
  { "sin", "ptr" },
  { "sin_row_bytes", "u64" },
  { "q", "ptr" },
  { "q_row_bytes", "u64" },
  { "k_cache", "ptr" },
  { "k_row_bytes", "u64" },
  { "v_cache", "ptr" },
  { "v_row_bytes", "u64" },
}

---@type FinishPair
local function finish(_, args, pair)
  local output = pair.output
  local batch, token = pair.row:divmod(args.tokens)
  local head, angle = pair.index:divmod(args.head_pairs)
  local position, has_room = tokens.position(args, { batch = batch, token = token })
  local first_value_head = args.heads + args.key_heads
  local is_query, is_value = head:lt(args.heads), head:ge(first_value_head)

  flow.when(~is_value, function()
    local cos, sin = rotation.look_up(args, position, angle, 1, has_room)
    rotation.rotate(pair.values[1], pair.values[2], cos[1], sin[1])
  end)

  local key_head = head - is_value:select(first_value_head, args.heads)
  local cache_row = (u64(batch) * args.key_heads + u64(key_head)) * args.limit + u64(position)
  local k_row, v_row = args.k_cache + cache_row * args.k_row_bytes, args.v_cache + cache_row * args.v_row_bytes
  local row = is_query:select(args.q + pair.row * args.q_row_bytes, is_value:select(v_row, k_row))
  local first_column = is_query:select(0, 2 * head * args.head_pairs)
  for index, value in ipairs(pair.values) do
    output:store("global", { value }, output:at(row, pair.columns[index] - first_column), is_query | has_room)
  end
end

decode.operation { name = "decode_qkv", precisions = { "f16", "bf16" }, members = MEMBERS, finish = finish }

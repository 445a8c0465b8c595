-- What rotary embedding and appending to a cache share: a step's new tokens, and their positions in their sequences.
--
-- One flat index counts through [batch][tokens][heads][columns], and each thread takes one element or vector of it.
local flow = require("common.flow")
local memory = require("common.memory")

local tokens = { THREADS = 256 }

tokens.params = kiln.group("tokens", {
  { "count", "u32" }, -- the product of the batch and these three extents
  { "columns", "divisor" }, { "heads", "divisor" }, { "tokens", "divisor" },
  { "lengths", "ptr" }, -- of each sequence before this step; null stands for zeros
  { "position", "u32" }, -- is added to them
  { "limit", "u32" }, -- the first position for which there is no room
})

---Where a thread works.
---@class TokenPlace
---@field batch Int
---@field token Int among this step's
---@field head Int
---@field column Int

---A thread that has no place ends here.
---@param params Args the tokens'
---@param thread Thread
---@param width integer columns for each thread
---@return TokenPlace
function tokens.place(params, thread, width)
  local index = (u32("%ctaid.x") * tokens.THREADS + thread) * width
  flow.return_if(index:ge(params.count))
  local row, column = index:divmod(params.columns)
  local flat_token, head = row:divmod(params.heads)
  local batch, token = flat_token:divmod(params.tokens)
  return { batch = batch, token = token, head = head, column = column }
end

---A length may be any 32 bits. Read as unsigned and cut to the limit, a negative or a huge one cannot wrap the sum.
---@param params Args the tokens'
---@param place { batch: Int, token: Int }
---@return Int position of the token in its sequence
---@return Predicate has_room
function tokens.position(params, place)
  local length = u32(memory.load("global.nc", "u32", 1, params.lengths + place.batch * u64(4), params.lengths:ne(0))[1])
  local position = length:min(params.limit) + params.position + place.token
  return position, position:lt(params.limit)
end

---@param tensor Args a head_tensor
---@param place TokenPlace
---@param row Int
---@return Int address of that row of the place's head
function tokens.row(tensor, place, row)
  return tensor.data + place.batch * tensor.batch_bytes + place.head * tensor.head_bytes + row * tensor.row_bytes
end

---@param name string
---@param width integer columns for each thread
---@param body fun(kernel: Kernel, args: Args, place: TokenPlace, width: integer)
---@return Variant # for a block with the tokens as "step", and an "alignment" in bytes
function tokens.variant(name, width, body)
  return {
    name = name,
    threads = tokens.THREADS,
    requires = width > 1 and { { "alignment", at_least = memory.VECTOR_BYTES } } or nil,
    grid = { { "count", tokens.THREADS * width } },
    body = function(kernel, args, thread)
      body(kernel, args, tokens.place(args.step, thread, width), width)
    end,
  }
end

return tokens

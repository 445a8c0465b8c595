-- Rotary position embedding (Su and others, RoFormer). Pair i of each head, (a, b), turns by the angle that the tables
-- give for the token's position: it becomes (a cos - b sin, b cos + a sin).
--
--   half_split    pair i is the elements i and i + pairs
--   interleaved   pair i is the elements 2i and 2i + 1
--
-- The columns of kernels/cache/tokens.lua count pairs. A thread loads two pieces of a head, each one element or one
-- vector, which hold whole pairs between them, so y may be x. Elements past the rotated ones are paired up as
-- neighbours, and copied.
local elements = require("common.elements")
local flow = require("common.flow")
local HEAD_TENSOR = require("kernels.attention.head_tensor")
local lists = require("common.lists")
local rotation = require("kernels.cache.rotation")
local tokens = require("kernels.cache.tokens")

local PARAMS = kiln.params("rotary", {
  { "step", tokens.params },
  { "head_size", "u32" }, { "pairs", "u32" },
  { "alignment", "u32" }, -- in bytes, of every head, of half its size, of `pairs` elements, and of the tables' rows
  { "x", HEAD_TENSOR, prefix = "x_" }, { "y", HEAD_TENSOR, prefix = "y_" },
  { "cos", "ptr" }, { "cos_row_bytes", "u64" }, { "sin", "ptr" }, { "sin_row_bytes", "u64" },
})

---@param is_half_split boolean
---@return fun(kernel: Kernel, args: Args, place: TokenPlace, width: integer)
local function rotary(is_half_split)
  return function(kernel, args, place, width)
    local data, pair = elements.of(kernel, "input"), place.column
    local is_rotated = pair:lt(args.pairs)
    flow.return_if(args.x.data:eq(args.y.data, ~is_rotated))

    kiln.phase("Load the two pieces while the length is on its way")
    local first, second = 2 * pair, 2 * pair + width
    if is_half_split then
      first, second = is_rotated:select(pair, first), is_rotated:select(pair + args.pairs, second)
    end
    local has_second = width == 1 and second:lt(args.head_size) or nil -- a head of odd size ends with half a pair
    local x, y = tokens.row(args.x, place, place.token), tokens.row(args.y, place, place.token)
    local first_words = data:fetch("global", width, data:at(x, first))
    local second_words = data:fetch("global", width, data:at(x, second), has_second)
    local position, in_table = tokens.position(args.step, place)

    local function turn()
      kiln.phase("Rotate")
      local cos, sin = rotation.look_up(args, position, pair, width, in_table)
      local first_values = data:unpack(first_words, data:values(width))
      local values = lists.joined(first_values, data:unpack(second_words, data:values(width)))
      for i = 1, width do
        local a, b = is_half_split and i or 2 * i - 1, is_half_split and i + width or 2 * i
        rotation.rotate(values[a], values[b], cos[i], sin[i])
      end
      data:store("global", lists.slice(values, 0, width), data:at(y, first))
      data:store("global", lists.slice(values, width, width), data:at(y, second))
    end
    local function copy()
      kiln.phase("Copy")
      data:store_words("global", first_words, width, data:at(y, first))
      data:store_words("global", second_words, width, data:at(y, second), has_second)
    end
    flow.when(is_rotated, turn, copy)
  end
end

for _, class in ipairs({ "half_split", "interleaved" }) do
  kiln.operation {
    name = "rotary",
    class = class,
    precisions = { "f32", "f16", "bf16" },
    params = PARAMS,
    variants = function(cell)
      local body = rotary(class == "half_split")
      return { tokens.variant("vectors", cell.precision.input.per_vector, body), tokens.variant("general", 1, body) }
    end,
  }
end

-- The first layer of BERT and its kin: the norm of w0[ids0] + w1[ids1] + w2[ids2] + addend, for each token.
-- As in `gather`, a negative id counts from the end of its table, and one that is still outside gives zeros.
--
-- It is the norm's kernel (kernels/rowwise/normalise.lua) with another way to load a row, so the sum stays in f32 and
-- never reaches memory. A thread waits for memory twice: for all its ids, and then for its part of all their rows.
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local normalise = require("kernels.rowwise.normalise")
local prefetch = require("common.prefetch")
local rowwise = require("kernels.rowwise.operation")

local LOOKUP = kiln.group("embed_norm_lookup", {
  { "w", "ptr" }, { "w_row_bytes", "u64" },
  { "ids", "ptr" }, { "ids_row_bytes", "u64" },
  { "vocabulary", "u32" },
  { "id_bytes", "u32" }, -- 4 or 8. A look-up that is left out is all zeros.
})

---One of the rows that are added.
---@class EmbeddingTerm
---@field address Int
---@field exists Predicate where it is false, the row counts as zeros

---@param lookup Args
---@param sequence Int
---@param token Int
---@param has_row Predicate
---@return Int # s64; zero where nothing is loaded
local function load_id(lookup, sequence, token, has_row)
  local id, address = s64.variable(0), lookup.ids + sequence * lookup.ids_row_bytes + token * u64(lookup.id_bytes)
  local is_wide, is_narrow = lookup.id_bytes:eq(8, has_row), lookup.id_bytes:eq(4, has_row)
  ptx [[
    ${flow.guard(is_wide)}ld.global.nc.s64 $id, [$address];
    ${flow.guard(is_narrow)}ld.global.nc.s32 $id, [$address];
  ]]
  return id
end

---@param args Args
---@param row Row
---@return EmbeddingTerm[]
local function find_terms(args, row)
  local lookups, has_row = { args.first, args.second, args.third }, row.columns:ne(0)
  local sequence, token = u32(row.team.row):divmod(args.tokens)
  local ids = lists.map(lookups, function(lookup)
    return load_id(lookup, sequence, token, has_row)
  end)
  local terms = {}
  for index, lookup in ipairs(lookups) do
    local vocabulary = s64(lookup.vocabulary)
    local from_start = ids[index] + (ids[index] >> 63 & vocabulary)
    terms[index] = { address = lookup.w + u32(from_start) * lookup.w_row_bytes, exists = from_start:below(vocabulary) }
  end
  table.insert(terms, { address = args.addend + token * args.addend_row_bytes, exists = args.addend:ne(0) })
  return terms
end

---@type RowwiseBody
local function body(kernel, args, row)
  kiln.phase("Load the token's ids, and find their rows")
  local input, terms = elements.of(kernel, "input"), find_terms(args, row)
  normalise(kernel, args, row, function()
    local fetched = lists.map(terms, function(term)
      return row:fetch(row:words(input), "global.nc", term.address, { only_if = term.exists })
    end)
    row:unpack(fetched[1], row.values)
    for term = 2, #terms do
      for index, addend in ipairs(row:unpack(fetched[term])) do
        ptx [[ add.rn.f32 ${row.values[index]}, ${row.values[index]}, $addend; ]]
      end
    end
  end)
end

kiln.operation {
  name = "embed_norm",
  precisions = { "f32", "f16", "bf16" },
  params = {
    { "rows", "u64" }, -- batch * tokens, which is below 2^31
    { "columns", "u32" },
    { "alignment", "u32" }, -- bytes, up to 16, that divide the address and the length of every row but those of ids
    { "tokens", "divisor" },
    { "first", LOOKUP, prefix = "first_" },
    { "second", LOOKUP, prefix = "second_" },
    { "third", LOOKUP, prefix = "third_" },
    { "addend", "ptr" }, { "addend_row_bytes", "u64" }, { "gamma", "ptr" }, { "beta", "ptr" }, -- each may be null
    { "y", "ptr" }, { "y_row_bytes", "u64" },
    { "epsilon", "f32" },
    { "centres", "u32" }, -- 1 for layer norm, which subtracts the mean; 0 for RMS norm
    { "prefetch", prefetch.params, prefix = "prefetch_" },
  },
  variants = rowwise.team_variants(body),
}

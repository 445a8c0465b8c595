-- Keeps masks right in 16-bit floats.
--
-- A model hides a score by adding a number such as -1e9 or -3.4e38 to it. In f32 the sum keeps nothing of the score,
-- so a row that is hidden entirely gets equal weights. Lowering keeps such numbers finite in f16; the rest is here.
local Rewriter = require("model.passes.rewriter")
local lists = require("lists")
local terms = require("model.passes.terms")

local LOWEST_BF16 = -0x1.fep127
local NEXT_LOWEST_F16 = -65472.0
local ABSORBING = -0x1p26 -- from here on, f32 rounds a score to a multiple of 8

local KEEPS_RANGE = {
  elementwise = true, reshape = true, transpose = true, slice = true, expand = true, tile = true, concat = true,
  pad = true,
}

---@param term Term a leaf
---@return number # its largest finite magnitude, if it is a number or a constant; otherwise 0
local function magnitude(term)
  local least, most = term.number, term.number
  if term.constant and terms.IS_FLOAT[term.dtype] then
    least, most = term.constant:range()
  end
  local largest = math.max(-(least or 0), most or 0)
  return largest < math.huge and largest or 0
end

---@param graph Graph
---@return fun(value: Value): boolean # whether it may be large enough to absorb a score, as a wide input may
local function absorbing_values(graph)
  local known = {}
  local function may_absorb(term)
    if known[term] == nil then
      known[term] = magnitude(term) >= -ABSORBING
    end
    return known[term]
  end
  for _, input in ipairs(graph.inputs) do
    known[input.value] = terms.IS_FLOAT[input.value.dtype] and input.value.dtype ~= "f16"
  end
  for _, node in ipairs(graph.nodes) do
    if KEEPS_RANGE[node.op] and terms.IS_FLOAT[node.outputs[1].dtype] then
      local sources = node.op == "elementwise" and terms.parts(terms.of(node)) or node.inputs
      known[node.outputs[1]] = #lists.filter(sources, may_absorb) > 0
    end
  end
  return may_absorb
end

---The attention kernel takes an f16 mask, in which `mask_absorbs` makes -65504 absorb a score. So that number is
---reserved for those that absorb one in f32, to which lowering saturates them.
---@param graph Graph
local function equalise_hidden_rows(graph)
  local may_absorb, marked = absorbing_values(graph), {}

  ---@type RewriteRule
  local function mark_absorbing(edit, _, node)
    local mask = node.inputs[4]
    if not mask or node.attrs.mask_absorbs or not may_absorb(mask) then
      return nil
    end
    local names = { mask = mask, absorbing = ABSORBING, next_lowest = NEXT_LOWEST_F16 }
    marked[mask] = marked[mask] or edit:compute("f32", "where(mask > absorbing, max(mask, next_lowest), mask)", names)
    return edit:copy(node, { [4] = marked[mask] }, { mask_absorbs = true })
  end

  Rewriter.run(graph, { attention = { mark_absorbing } })
end

---bf16 has nearly the range of f32, but rounds the lowest f32 to minus infinity. It is rounded towards zero here.
---@type RewriteRule
local function within_bf16(edit, y, node)
  local term = terms.of(node)
  for _, part in ipairs(terms.parts(term)) do
    if part.dtype ~= "f64" and y.dtype ~= "f64" and magnitude(part) > -LOWEST_BF16 then
      local names = { x = part, lowest = LOWEST_BF16 }
      local clamped = edit:compute("f32", "where(abs(x) == inf, x, clamp(x, lowest, -lowest))", names)
      return edit:value_of(terms.with_part(term, part, clamped), y.dtype)
    end
  end
end

---@param graph Graph
---@param options PassOptions
return function(graph, options)
  if options.precision == "bf16" then
    Rewriter.run(graph, { elementwise = { within_bf16 } })
  elseif options.precision ~= "f32" then
    equalise_hidden_rows(graph)
  end
end

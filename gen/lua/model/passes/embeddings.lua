-- Gives the norm of a sum of looked-up rows to one kernel, whatever the order and the grouping of the additions.
local Rewriter = require("model.passes.rewriter")
local lists = require("lists")
local shapes = require("model.shapes")
local terms = require("model.passes.terms")

local MAX_LOOKUPS = 3 -- of kiln_embed_norm
local MAX_TERMS = 8 -- which bounds the search

---@param node GraphNode?
---@return Value[]? # the values whose sum is all that it computes, each with the dtype of that sum
local function addends_of(node)
  if not node or node.op ~= "elementwise" or node.attrs.result.call ~= "add" then
    return nil
  end
  local pending, addends = { terms.of(node) }, {}
  for _, term in ipairs(pending) do
    if term.call == "add" and #pending < 2 * MAX_TERMS then
      table.move(term.arguments, 1, 2, #pending + 1, pending)
    elseif term.dtype == node.outputs[1].dtype then
      table.insert(addends, term)
    else
      return nil
    end
  end
  return addends
end

---@param edit Rewriter
---@param norm GraphNode
---@return Value[] # the terms of what it normalises. Only private sums of its own shape are taken apart.
local function terms_before(edit, norm)
  local pending, found = { norm.inputs[1], norm.inputs[4] or nil }, {}
  for _, value in ipairs(pending) do
    local may_split = #pending < 2 * MAX_TERMS and shapes.equal(value.shape, norm.outputs[1].shape)
    local addends = may_split and addends_of(edit:private_producer(value))
    if addends then
      table.move(addends, 1, #addends, #pending + 1, pending)
    else
      table.insert(found, value)
    end
  end
  return found
end

---@param addends Value[]
---@param shape integer[] of the norm
---@return boolean # their sum has whole rows, and is broadcast only along leading axes
local function repeat_with_sequences(addends, shape)
  local sum = shapes.filled(#shape, 1)
  for _, addend in ipairs(addends) do
    sum = assert(shapes.broadcast(sum, addend.shape))
  end
  local first = 0
  while first < #shape - 1 and sum[first + 1] == 1 do
    first = first + 1
  end
  return shapes.equal(shapes.part(sum, first), shapes.part(shape, first))
end

---@param graph Graph
---@param options PassOptions
return function(graph, options)
  -- A table that is also a packed layer's weights is stored once, and has a look-up of its own (lower/packing.lua).
  local packed_layers = lists.filter(options.packing and graph.nodes or {}, function(node)
    return node.op == "linear" and node.inputs[2].constant
  end)

  ---@param node GraphNode?
  ---@return boolean # it gathers whole rows of a table of floats
  local function is_lookup(node)
    local w = node and node.op == "gather" and node.attrs.axis == 0 and not node.attrs.per_element and node.inputs[1]
    return w and w.constant and #w.shape == 2 and w.shape[1] > 0 and #lists.filter(packed_layers, function(layer)
      return layer.inputs[2].constant:equals(w.constant)
    end) == 0 or false
  end

  ---@type RewriteRule
  local function embed_norm(edit, y, node)
    local lookups, others = {}, {}
    for _, term in ipairs(terms_before(edit, node)) do
      local gather = edit:private_producer(term)
      local fits = #lookups < MAX_LOOKUPS and is_lookup(gather) and term.dtype == y.dtype
      if fits and shapes.equal(term.shape, y.shape) then
        table.insert(lookups, gather)
      else
        table.insert(others, term)
      end
    end
    if #lookups == 0 or #others > 0 and not repeat_with_sequences(others, y.shape) then
      return nil
    end

    local addend = others[1]
    for index = 2, #others do
      addend = edit:compute(y.dtype, "a + b", { a = addend, b = others[index] })
    end
    local w, ids = table.unpack(lookups[1].inputs)
    local inputs = { w, ids, node.inputs[2] or false, node.inputs[3] or false, addend or false }
    for index = 2, #lookups do
      table.move(lookups[index].inputs, 1, 2, #inputs + 1, inputs)
    end
    return edit:add("embed_norm", inputs, { kind = node.attrs.kind, epsilon = node.attrs.epsilon })
  end

  Rewriter.run(graph, { norm = { embed_norm } })
end

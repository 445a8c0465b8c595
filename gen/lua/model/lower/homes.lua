-- Looks ahead to where a value will be needed, so that its producer can write it there: in an output of the model, or
-- in its part of a concatenation, with any reshapes and transposes on the way. That place is the value's home.
local View = require("model.lower.view")
local lists = require("lists")
local shapes = require("model.shapes")

---@class Homes
---@field private builder Builder
---@field private precision PrecisionPolicy
---@field private claims table<Value, Claim>
---@field private storage table<GraphNode, View> of each concatenation that has been given some
---@field private images table<Value, boolean>
local Homes = {}
Homes.__index = Homes

---The one reader that a value is written for. It has an output, or else a node.
---@class Claim
---@field output View?
---@field node GraphNode? a concatenation, a reshape or a transpose
---@field first integer? where the part starts in a concatenation
---@field views integer the reshapes and transposes between the value and its place

---@class ConcatPart
---@field value Value
---@field first integer

local MAX_VIEWS = 8 -- which bounds the time to find a home
local READS_IMAGES = { conv = true, qconv = true, conv_transpose = true, separable = true, inverted_residual = true }
local KEEPS_AXES =
  { elementwise = true, concat = true, pad = true, slice = true, pool = true, resize = true, group_norm = true }

---@param node GraphNode a transpose
---@return integer[]
function Homes.order_of(node)
  return lists.map(node.attrs.order, function(axis)
    return axis + 1
  end)
end

---@param inputs Value[]
---@param index integer
---@param axis integer
---@return Value? whole that the inputs from `index` on are all of, in order, as after a split
---@return integer? count of those inputs
local function rejoined(inputs, index, axis)
  local slice = inputs[index].producer
  if not slice or slice.op ~= "slice" then
    return nil
  end
  local whole, reached = slice.inputs[1], 0
  for at = index, #inputs do
    local part = inputs[at]
    slice = part.producer
    local is_next = slice and slice.op == "slice" and slice.inputs[1] == whole and slice.attrs.start[axis] == reached
      and shapes.equal(slice.attrs.step, shapes.filled(#part.shape, 1))
      and shapes.equal(shapes.with(part.shape, axis - 1, whole.shape[axis]), whole.shape)
    if not is_next then
      return nil
    end
    reached = reached + part.shape[axis]
    if reached == whole.shape[axis] then
      return whole, at - index + 1
    end
  end
end

---@param node GraphNode a concatenation
---@return ConcatPart[]
function Homes.parts(node)
  local parts, index, first, axis = {}, 1, 0, node.attrs.axis + 1
  while index <= #node.inputs do
    local whole, count = rejoined(node.inputs, index, axis)
    local value = whole or node.inputs[index]
    table.insert(parts, { value = value, first = first })
    index, first = index + (count or 1), first + value.shape[axis]
  end
  return parts
end

---Later nodes claim first. So in a dense block the last concatenation holds every part, and the others are views of it.
---@private
---@param node GraphNode
function Homes:claim_inputs(node)
  local claims, x, onward = self.claims, node.inputs[1], self.claims[node.outputs[1]]
  if node.op == "concat" then
    for _, part in ipairs(Homes.parts(node)) do
      claims[part.value] = claims[part.value] or { node = node, first = part.first, views = 0 }
    end
  elseif (node.op == "reshape" or node.op == "transpose") and onward and onward.views < MAX_VIEWS then
    claims[x] = claims[x] or { node = node, views = onward.views + 1 }
  end
end

---@private
---@param node GraphNode
function Homes:mark_images(node)
  local y = node.outputs[1]
  if READS_IMAGES[node.op] then
    self.images[node.inputs[1]] = true
  elseif KEEPS_AXES[node.op] and self.images[y] then
    for _, input in ipairs(node.inputs) do
      self.images[input] = self.images[input] or input and #input.shape == #y.shape
    end
  end
end

---@param graph Graph
---@param outputs View[] of the graph
---@param builder Builder
---@param precision PrecisionPolicy
---@param optimise boolean false leaves every value without a home
---@return Homes
function Homes.new(graph, outputs, builder, precision, optimise)
  local self = setmetatable({ builder = builder, precision = precision, claims = {}, storage = {}, images = {} }, Homes)
  for index, output in ipairs(optimise and graph.outputs or {}) do
    self.claims[output.value] = self.claims[output.value] or { output = outputs[index], views = 0 }
  end
  for index = #graph.nodes, 1, -1 do
    self:mark_images(graph.nodes[index])
    if optimise then
      self:claim_inputs(graph.nodes[index])
    end
  end
  return self
end

---@param value Value
---@return integer[] # channels last if a convolution will read it, and otherwise the file's order
function Homes:preferred_order(value)
  return (self.images[value] and View.channels_last or View.file_order)(#value.shape)
end

---@param node GraphNode a concatenation
---@return boolean # an expression makes each part, which can have its inputs transposed in place of its result
local function joins_expressions(node)
  return #lists.filter(node.inputs, function(part)
    return part.producer ~= nil and part.producer.op == "elementwise"
  end) == #node.inputs
end

---The first to ask decides how a concatenation lies in memory.
---@param node GraphNode a concatenation
---@param order integer[]
---@param dtype string? unless it has a home of its own; default: by the precision
---@return View
function Homes:storage_of(node, order, dtype)
  if not self.storage[node] then
    local y = node.outputs[1]
    local home = self:find(y, order)
    self.storage[node] = home and (home:follows(order) or self.claims[y].output and joins_expressions(node)) and home
      or self.builder:allocate(dtype or self.precision:of_concat(node), y.shape, order)
  end
  return self.storage[node]
end

---@param value Value
---@param order integer[] in which its producer would write it
---@return View? # which may have another order, or another float dtype
function Homes:find(value, order)
  local claim = self.claims[value]
  local node = claim and claim.node
  if not node then
    return claim and claim.output
  end
  local y = node.outputs[1]
  if node.op == "concat" then
    local axis = node.attrs.axis + 1
    local storage = self:storage_of(node, self.images[y] and self:preferred_order(y) or order)
    return storage:part(axis, claim.first, value.shape[axis])
  elseif node.op == "transpose" then
    local inverse = View.inverse(Homes.order_of(node))
    local home = self:find(y, View.picked(inverse, order))
    return home and home:transposed(inverse)
  end
  local onward = self.builder:allocate(value.dtype, value.shape, order):reshaped(y.shape)
  local home = onward and self:find(y, onward:order())
  return home and home:reshaped(value.shape)
end

return Homes

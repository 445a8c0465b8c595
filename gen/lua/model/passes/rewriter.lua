-- Applies rules to each node of a graph in order, and then to the nodes that the rules made.
-- It counts the readers of every value as the graph changes, so one walk is enough and its time is linear.
local Matcher = require("model.passes.matcher")
local lists = require("lists")
local shapes = require("model.shapes")
local terms = require("model.passes.terms")

local MAX_MOVES = 4 -- that a rule looks through

---@class Rewriter
---@field graph Graph
---@field private matcher Matcher
---@field private uses table<Value, integer> as an input of a node, or as an output of the graph
---@field private absorbed table<GraphNode, GraphNode[]> the nodes whose work a new one took over
---@field private is_relocated table<GraphNode, boolean> a copy stands for its ONNX nodes, so none absorbs it
---@field private current GraphNode
local Rewriter = {}
Rewriter.__index = Rewriter

---@param node GraphNode?
---@return boolean
local function is_move(node)
  return node ~= nil and (node.op == "reshape" or node.op == "transpose")
end

-- ---- For rules ----

---As Graph:add, for the ONNX nodes that are being rewritten.
---@param op string
---@param inputs (Value|false)[]
---@param attrs table?
---@return Value
function Rewriter:add(op, inputs, attrs)
  local nodes = self.graph.nodes
  local count = #nodes
  local value = self.graph:add(op, inputs, attrs, self.current.origins)
  if #nodes > count then
    self:count_inputs(nodes[#nodes])
  end
  return value
end

---Adds a copy of a node, with some of its inputs and attributes changed.
---@param node GraphNode
---@param inputs table<integer, Value|false>
---@param attrs table?
---@return Value
function Rewriter:copy(node, inputs, attrs)
  local all_inputs, all_attrs = shapes.part(node.inputs, 0), {} ---@type (Value|false)[], table
  for index, input in pairs(inputs) do
    for gap = #all_inputs + 1, index - 1 do
      all_inputs[gap] = false
    end
    all_inputs[index] = input
  end
  for _, source in ipairs({ node.attrs, attrs }) do
    for name, value in pairs(source) do
      all_attrs[name] = value
    end
  end
  return self:add(node.op, all_inputs, all_attrs)
end

---As `copy`, for a node whose work only changes its place. The copy stands for the same ONNX nodes as the original.
---@param node GraphNode
---@param inputs table<integer, Value|false>
---@param attrs table?
---@return Value
function Rewriter:relocate(node, inputs, attrs)
  local current = self.current
  self.current, self.is_relocated[node] = node, true
  local value = self:copy(node, inputs, attrs)
  self.current = current
  if value.producer and value.producer.origins == node.origins then
    self.absorbed[value.producer] = self.absorbed[node]
  end
  return value
end

---@param x Value
---@param shape integer[]
---@return Value
function Rewriter:reshape(x, shape)
  return self:add("reshape", { x }, { shape = shape })
end

---@param x Value
---@param order integer[]
---@return Value
function Rewriter:transpose(x, order)
  return self:add("transpose", { x }, { order = order })
end

---Adds the elementwise node that computes a term.
---@param term Term
---@param dtype string
---@return Value
function Rewriter:value_of(term, dtype)
  local result, inputs = terms.tree(term)
  return self:add("elementwise", inputs, { result = result, dtype = dtype })
end

---Adds an elementwise node, as in compute("f32", "x * gamma", { x = x, gamma = gamma }).
---@param dtype string
---@param text string in the language of docs/expressions.md
---@param names table<string, Term|number>
---@return Value
function Rewriter:compute(dtype, text, names)
  return self:value_of(terms.written(text, names), dtype)
end

---@param value Value
---@param ... string patterns, as matcher.lua describes them
---@return Bindings? # of the first that fits
function Rewriter:match(value, ...)
  return self.matcher:match(value, ...)
end

---@param value Value
---@return integer # how often it is an input of a node or an output of the graph
function Rewriter:use_count(value)
  return self.uses[value] or 0
end

---A value is private if only one node reads it, and it is no output of the graph. So it dies with that reader.
---@param value Value
---@param reader GraphNode? needed only where it may read the value twice
---@return GraphNode? # its producer, if it is private
function Rewriter:private_producer(value, reader)
  local uses = reader and 0 or 1
  for _, input in ipairs(reader and reader.inputs or {}) do
    uses = input == value and uses + 1 or uses
  end
  return self:use_count(value) == uses and value.producer or nil
end

---Looks back through private reshapes and transposes.
---@param value Value
---@return GraphNode? producer of the private value before them
---@return GraphNode[] moves in the order in which they run
function Rewriter:behind_moves(value)
  local producer, moves = self:private_producer(value), {}
  while producer and is_move(producer) and #moves < MAX_MOVES do
    table.insert(moves, 1, producer)
    producer = self:private_producer(producer.inputs[1])
  end
  return producer, moves
end

---@param value Value
---@param moves GraphNode[]
---@return Value # after the same moves
function Rewriter:redo_moves(value, moves)
  for _, move in ipairs(moves) do
    value = self:copy(move, { value })
  end
  return value
end

---@param value Value of the shape that the moves give
---@param moves GraphNode[]
---@return Value # of the shape that they take
function Rewriter:undo_moves(value, moves)
  for index = #moves, 1, -1 do
    local move, inverse = moves[index], {}
    for position, axis in ipairs(move.attrs.order or {}) do
      inverse[axis + 1] = position - 1
    end
    value = move.op == "reshape" and self:reshape(value, move.inputs[1].shape) or self:transpose(value, inverse)
  end
  return value
end

-- ---- The walk ----

---@private
---@param node GraphNode
function Rewriter:count_inputs(node)
  for _, input in ipairs(node.inputs) do
    if input then
      self.uses[input] = self:use_count(input) + 1
    end
  end
end

---@private
---@param node GraphNode
---@return boolean
function Rewriter:is_dead(node)
  for _, output in ipairs(node.outputs) do
    if self:use_count(output) > 0 then
      return false
    end
  end
  return true
end

---Takes a dead node's inputs out of the counts, and so on for the nodes that die of that.
---@private
---@param node GraphNode
---@return GraphNode[] # all that died
function Rewriter:release(node)
  local dead = { node }
  for _, each in ipairs(dead) do
    for _, input in ipairs(each.inputs) do
      if input then
        input = self.graph:resolve(input)
        self.uses[input] = self.uses[input] - 1
        dead[#dead + 1] = input.producer and self:is_dead(input.producer) and input.producer or nil
      end
    end
  end
  return dead
end

---@private
---@param old Value
---@param new Value
---@param made GraphNode[] for the new value
function Rewriter:replace(old, new, made)
  self.uses[new], self.uses[old] = self:use_count(new) + self:use_count(old), 0
  self.graph:replace(old, new)
  local dead, heir = self:release(old.producer), new.producer
  while heir and is_move(heir) and lists.find(made, heir.inputs[1].producer) do
    heir = heir.inputs[1].producer
  end
  if heir and lists.find(made, heir) then
    local taken_over = lists.filter(dead, function(node)
      return not self.is_relocated[node]
    end)
    self.absorbed[heir] = shapes.joined(taken_over, self.absorbed[heir] or {})
  end
end

---@private
---@param node GraphNode
---@param rules RewriteRule[]
function Rewriter:visit(node, rules)
  local nodes, y = self.graph.nodes, node.outputs[1]
  for index, input in ipairs(node.inputs) do
    node.inputs[index] = input and self.graph:resolve(input)
  end
  self.current = node
  for _, rule in ipairs(rules) do
    local count = #nodes
    local new = rule(self, y, node)
    if new and new ~= y then
      assert(new.dtype == y.dtype, "a rule changed a dtype")
      return self:replace(y, new, shapes.part(nodes, count))
    end
  end
end

---Gives each new node the origins of all that it absorbed, in the order in which they ran.
---@private
---@param position table<Origin, integer>
function Rewriter:gather_origins(position)
  for _, node in ipairs(self.graph.nodes) do
    if self.absorbed[node] then
      local family, origins, is_listed = { node }, {}, {}
      for _, member in ipairs(family) do
        local absorbed = self.absorbed[member] or {}
        table.move(absorbed, 1, #absorbed, #family + 1, family)
        for _, origin in ipairs(is_listed[member.origins] and {} or member.origins) do
          origins[#origins + 1], is_listed[origin] = not is_listed[origin] and origin or nil, true
        end
        is_listed[member.origins] = true
      end
      table.sort(origins, function(a, b)
        return position[a] < position[b]
      end)
      node.origins = origins
    end
  end
end

---@param graph Graph must be tidy
---@param rules table<string, RewriteRule[]>
function Rewriter.run(graph, rules)
  local self = setmetatable({ graph = graph, matcher = Matcher.new(), uses = {}, absorbed = {} }, Rewriter)
  self.is_relocated = {}
  local old_nodes, position, origin_count = graph.nodes, {}, 0
  for _, node in ipairs(old_nodes) do
    self:count_inputs(node)
    for _, origin in ipairs(node.origins) do
      origin_count = origin_count + 1
      position[origin] = position[origin] or origin_count
    end
  end
  for _, output in ipairs(graph.outputs) do
    self.uses[output.value] = self:use_count(output.value) + 1
  end

  -- New nodes follow the one that they replace, so the file's order of work, and its use of memory, are kept.
  local nodes, visited = {}, 0
  graph.nodes = nodes
  for _, old_node in ipairs(old_nodes) do
    table.insert(nodes, old_node)
    while visited < #nodes do
      visited = visited + 1
      local node = nodes[visited]
      self:visit(node, not self:is_dead(node) and rules[node.op] or {})
    end
  end
  graph:tidy()
  self:gather_origins(position)
end

return Rewriter

-- A model as a graph of primitives (primitives.lua), in ONNX's layouts and the file's dtypes.
local errors = require("errors")
local folding = require("model.folding")
local lists = require("lists")
local nibbles = require("model.reader_tensors").nibbles
local primitives = require("model.primitives")
local shapes = require("model.shapes")

---A tensor of the graph. Shapes are shared among values, so nobody may change one.
---@class Value
---@field name string? in the ONNX file
---@field dtype string
---@field shape integer[] of rank 0 for a scalar
---@field constant Tensor?
---@field producer GraphNode? neither an input of the graph nor a constant has one
---@field nibbles "i8"|"u8"|nil for a constant of int4 or of uint4, which is held as i32
---@field quantized QuantizedConstant? what a constant was dequantised from

---constant = (levels - zero) * scale. The three have one shape.
---@class QuantizedConstant
---@field bits integer 4 or 8
---@field levels Tensor of i8 or u8
---@field scale Tensor
---@field zero Tensor

---An ONNX node, as messages and reports name it.
---@class Origin
---@field name string
---@field op string
---@field why_float string? for a product in a quantised model that does not run on its integers

---@class GraphNode
---@field op string a primitive
---@field inputs Value[] an optional one that is left out is false, so that the list has no hole
---@field outputs Value[]
---@field attrs table
---@field origins Origin[] the ONNX nodes that it stands for

---@class GraphPort
---@field name string
---@field value Value

---@class Graph
---@field path string of the file, for messages
---@field inputs GraphPort[]
---@field outputs GraphPort[] one may be a constant or an input, and two may have the same value
---@field nodes GraphNode[] each after those that it reads, once the graph is tidy
---@field package replacements table<Value, Value>
local Graph = {}
Graph.__index = Graph

Graph.MAX_RANK = 8
Graph.MAX_ELEMENTS = (1 << 31) - (1 << 16) -- in one tensor: what one launch can write
local MAX_FOLDED_GROWTH = 1 << 22 -- elements that a folded constant may have beyond those of its inputs
local MAX_FOLDED_PRODUCTS = 1 << 28 -- in one matrix product
local MAX_INPUTS = 1 << 16

---@param path string?
---@return Graph
function Graph.new(path)
  return setmetatable({ path = path or "the model", inputs = {}, outputs = {}, nodes = {}, replacements = {} }, Graph)
end

---@param origin Origin
---@return string # as in node 'conv1' (Conv)
function Graph.described(origin)
  return ("node '%s' (%s)"):format(errors.shown_word(origin.name), errors.shown_word(origin.op))
end

---Stops with a message that names the file, the node and its operator.
---@param origins Origin[]
---@param format string
---@param ... any
---@return any never
function Graph:refuse(origins, format, ...)
  local node = origins[1] and Graph.described(origins[1]) .. ": " or ""
  return errors.raise(self.path, "%s%s", node, format:format(...))
end

---@param shape integer[]
---@return string? # why no tensor can have this shape
function Graph.flaw_of_shape(shape)
  local count = 1.0 -- a float, which does not wrap around
  for _, extent in ipairs(shape) do
    if extent < 0 then
      return ("the shape %s has a negative extent"):format(shapes.text(shape))
    end
    count = count * math.max(extent, 1)
  end
  if #shape > Graph.MAX_RANK then
    return ("a tensor has %d axes, past the limit of %d"):format(#shape, Graph.MAX_RANK)
  elseif count > Graph.MAX_ELEMENTS then
    return ("a tensor of %s is past the limit of %d elements"):format(shapes.text(shape), Graph.MAX_ELEMENTS)
  end
end

---Declares the graph's next input.
---@param name string
---@param dtype string
---@param shape integer[]
---@return Value
function Graph:input(name, dtype, shape)
  local value = { name = name, dtype = dtype, shape = shape }
  table.insert(self.inputs, { name = name, value = value })
  return value
end

---@param tensor Tensor
---@return Value
function Graph.constant(_, tensor)
  return { dtype = tensor.dtype, shape = tensor.shape, constant = tensor, nibbles = nibbles[tensor] }
end

---@param node GraphNode
---@return boolean # it gives its first input unchanged
local function does_nothing(node)
  local op, attrs, x, y = node.op, node.attrs, node.inputs[1], node.outputs[1]
  if not x or x.dtype ~= y.dtype or not shapes.equal(x.shape, y.shape) then
    return false
  elseif op == "transpose" then
    return shapes.equal(attrs.order, shapes.axes(0, #x.shape))
  elseif op == "slice" then
    return shapes.equal(attrs.step, shapes.filled(#x.shape, 1))
  elseif op == "elementwise" then
    local term = attrs.result.call == x.dtype and attrs.result.arguments[1] or attrs.result
    return term.input == 1
  end
  return op == "reshape" or op == "expand" or op == "tile" or op == "pad" or op == "concat"
    or op == "reduce" and attrs.kind ~= "l2"
end

---A small constant that is spread over a large tensor stays small: the device spreads it.
---@param node GraphNode
---@return Tensor?
local function folded(node)
  local tensors, elements = {}, 0
  for index, input in ipairs(node.inputs) do
    if not (input and input.constant) then
      return nil
    end
    tensors[index], elements = input.constant, elements + input.constant.count
  end
  local count = shapes.count(node.outputs[1].shape)
  local is_slow = node.op == "matmul" and count * tensors[1].shape[#tensors[1].shape] > MAX_FOLDED_PRODUCTS
  if folding[node.op] and count <= elements + MAX_FOLDED_GROWTH and not is_slow then
    return folding[node.op](node.attrs, table.unpack(tensors))
  end
end

---@param node GraphNode whose inputs are constants
---@return QuantizedConstant? # that of its result, if it only rearranges a dequantised constant
local function moved_levels(node)
  local before = (node.op == "transpose" or node.op == "reshape") and node.inputs[1].quantized
  local move = folding[node.op]
  return before and {
    bits = before.bits,
    levels = move(node.attrs, before.levels),
    scale = move(node.attrs, before.scale),
    zero = move(node.attrs, before.zero),
  } or nil
end

---Appends a node, after checking it and inferring its outputs. No node is made if its result is a constant, is empty,
---or is its own input, so the values that come back may be old ones.
---@param op string a primitive
---@param inputs (Value|false)[]
---@param attrs table? the node keeps it, with the defaults filled in
---@param origins Origin[]?
---@return Value ... the outputs
function Graph:add(op, inputs, attrs, origins)
  local node = { op = op, inputs = {}, attrs = attrs or {}, origins = origins or {} }
  local function check(condition, format, ...)
    return condition or self:refuse(node.origins, format, ...)
  end
  check(primitives[op], "there is no primitive '%s'", op)
  check(#inputs <= MAX_INPUTS, "it has %d inputs, past the limit of %d", #inputs, MAX_INPUTS)
  for index, input in ipairs(inputs) do
    node.inputs[index] = input and self:resolve(input)
  end
  node.outputs = { primitives[op](check, node.attrs, table.unpack(node.inputs)) }
  for _, output in ipairs(node.outputs) do
    local flaw = Graph.flaw_of_shape(output.shape)
    check(not flaw, "%s", flaw)
  end

  if shapes.count(node.outputs[1].shape) == 0 then
    return table.unpack(lists.map(node.outputs, function(output)
      return self:constant(host.tensor.full(output.dtype, output.shape, 0))
    end))
  elseif op == "concat" then
    node.inputs = lists.filter(node.inputs, function(input)
      return shapes.count(input.shape) > 0
    end)
  end
  if does_nothing(node) then
    return node.inputs[1] --[[@as Value]]
  end
  local tensor = folded(node)
  if tensor then
    local value = self:constant(tensor)
    value.quantized = moved_levels(node)
    return value
  end
  for _, input in ipairs(node.inputs) do
    check(not input or shapes.count(input.shape) > 0, "an input is empty, which no kernel takes")
  end
  for _, output in ipairs(node.outputs) do
    output.producer = node
  end
  table.insert(self.nodes, node)
  return table.unpack(node.outputs)
end

---Every reader of `old`, the graph's outputs included, will read `new`, which must not depend on `old`. Nodes show
---the change after `tidy`; until then `resolve` tells it.
---@param old Value
---@param new Value
function Graph:replace(old, new)
  old, new = self:resolve(old), self:resolve(new)
  assert(shapes.equal(old.shape, new.shape), "a value is replaced by one of another shape")
  if old ~= new then
    self.replacements[old], new.name = new, new.name or old.name
  end
end

---@param value Value
---@return Value # what stands for it now
function Graph:resolve(value)
  local replacements, last = self.replacements, value
  while replacements[last] do
    last = replacements[last]
  end
  while value ~= last do -- shortens the chain for the next time
    replacements[value], value = last, replacements[value]
  end
  return last
end

---Visits the nodes that the roots depend on, each after those that it reads. A stack takes the place of recursion.
---@param graph Graph
---@param roots GraphNode[]
---@return GraphNode[]
local function with_producers(graph, roots)
  local ordered, next_input, is_done = {}, {}, {}
  for _, root in ipairs(roots) do
    local stack = { not is_done[root] and root or nil }
    while #stack > 0 do
      local node = stack[#stack] --[[@as GraphNode]]
      local index = next_input[node] or 1
      next_input[node] = index + 1
      if index > #node.inputs then
        is_done[node], ordered[#ordered + 1], stack[#stack] = true, node, nil
      elseif node.inputs[index] then
        node.inputs[index] = graph:resolve(node.inputs[index])
        local producer = node.inputs[index].producer
        if producer and not is_done[producer] then
          assert(not next_input[producer], "the graph has a cycle")
          stack[#stack + 1] = producer
        end
      end
    end
  end
  return ordered
end

---Carries out the replacements, drops the nodes that no output depends on, and sorts the rest. Nodes keep their order,
---but that one which was added late moves to just before its first reader. `nodes` becomes a new list.
function Graph:tidy()
  local is_live = {}
  local last_nodes = lists.map(self.outputs, function(output)
    output.value = self:resolve(output.value)
    return output.value.producer
  end)
  for _, node in ipairs(with_producers(self, last_nodes)) do
    is_live[node] = true
  end
  local live = lists.filter(self.nodes, function(node)
    return is_live[node]
  end)
  self.nodes = with_producers(self, table.move(last_nodes, 1, #last_nodes, #live + 1, live))
  self.replacements = setmetatable(self.replacements, { __mode = "k" }) -- so that replaced weights can be freed
end

---Tidies the graph, and gives the nodes that read each value: in order, and each once. Being an output of the graph
---does not count. A value that nothing reads has an empty list.
---@return table<Value, GraphNode[]>
function Graph:readers()
  self:tidy()
  local readers = setmetatable({}, {
    __index = function(readers, value)
      readers[value] = {}
      return readers[value]
    end,
  })
  for _, node in ipairs(self.nodes) do
    for _, input in ipairs(node.inputs) do
      if input and readers[input][#readers[input]] ~= node then
        table.insert(readers[input], node)
      end
    end
  end
  return readers
end

---@param attribute any
---@return string
local function attribute_text(attribute)
  if type(attribute) ~= "table" then
    return tostring(attribute)
  elseif attribute.call then
    return ("%s(%s)"):format(attribute.call, table.concat(lists.map(attribute.arguments, attribute_text), ", "))
  elseif attribute.number or attribute.input and not attribute.member then
    return attribute.input and "$" .. attribute.input or tostring(attribute.number)
  end
  return shapes.text(lists.map(lists.keys(attribute), function(key)
    return (type(key) == "string" and key .. "=" or "") .. attribute_text(attribute[key])
  end))
end

---A line for each input, node and output, for reading.
---@return string
function Graph:text()
  local lines, numbers, count = {}, {}, 0
  local function used(value)
    value = value and self:resolve(value)
    if not value or value.constant then
      return not value and "-" or value.constant.count == 1 and tostring(value.constant:at(0))
        or value.dtype .. shapes.text(value.shape)
    elseif not numbers[value] then
      count, numbers[value] = count + 1, count
    end
    return "%" .. numbers[value]
  end
  local function defined(value)
    return ("%s %s%s"):format(used(value), value.dtype, shapes.text(value.shape))
  end
  for _, input in ipairs(self.inputs) do
    table.insert(lines, ("%s = input %s"):format(defined(input.value), input.name))
  end
  for _, node in ipairs(self.nodes) do
    local outputs, inputs = lists.map(node.outputs, defined), lists.map(node.inputs, used)
    local call = ("%s = %s(%s)"):format(table.concat(outputs, ", "), node.op, table.concat(inputs, ", "))
    local origins = table.concat(lists.names(node.origins), " ")
    table.insert(lines, ("%s %s  # %s"):format(call, attribute_text(node.attrs), origins))
  end
  for _, output in ipairs(self.outputs) do
    table.insert(lines, ("output %s = %s"):format(output.name, used(output.value)))
  end
  return table.concat(lines, "\n") .. "\n"
end

return Graph

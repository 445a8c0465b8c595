-- What an operator's rule sees of its ONNX node, and the methods with which it adds primitives to the graph.
local errors = require("errors")
local lists = require("lists")
local parse_expression = require("expression_text")
local shapes = require("model.shapes")

---@class RuleNode
---@field attributes table<string, any> each that the rule declares, with its default
---@field opset integer the version of the node's domain
---@field output_count integer
---@field wants fun(index: integer): boolean whether anything reads that output, counting from 1
---@field as fun(op: string, ...: Value?): ... builds the node as that operator of ONNX's, from other inputs
---@field inline fun(graph: OnnxGraph): ... imports a nested graph in the node's place, and gives its outputs
---@field graph Graph
---@field known Catalog
---@field origins Origin[]
local RuleNode = {}
RuleNode.__index = RuleNode

local DTYPE_OF_CODE = {
  [1] = "f32", [2] = "u8", [3] = "i8", [6] = "i32", [7] = "i64", [9] = "bool", [10] = "f16", [11] = "f64",
  [16] = "bf16",
}

---Refuses the node unless the condition holds.
---@param condition any
---@param format string
---@param ... any
function RuleNode:check(condition, format, ...)
  if not condition then
    self.graph:refuse(self.origins, format, ...)
  end
end

---@param op string a primitive
---@param inputs (Value|false)[]
---@param attrs table?
---@return Value ...
function RuleNode:add(op, inputs, attrs)
  local dense = {}
  for index = 1, math.max(0, table.unpack(lists.keys(inputs))) do
    dense[index] = inputs[index] or false
  end
  return self.graph:add(op, dense, attrs, self.origins)
end

-- ---- Constants ----

---@param tensor Tensor
---@return Value
function RuleNode:constant(tensor)
  local flaw = self.graph.flaw_of_shape(tensor.shape)
  self:check(not flaw, "%s", flaw)
  return self.graph:constant(tensor)
end

---@param value Value
---@param what string for the message, as in "the shape"
---@return Tensor
function RuleNode:tensor(value, what)
  self:check(value.constant, "%s must be known when baking, but depends on the model's inputs", what)
  return value.constant
end

---@param value Value?
---@param what string
---@return number[]? # the elements of a constant; nil if the input is left out
function RuleNode:list(value, what)
  return value and self:tensor(value, what):list()
end

---@param value Value?
---@param what string
---@return integer[]?
function RuleNode:integers(value, what)
  self:check(not value or value.dtype == "i64" or value.dtype == "i32", "%s must have an integer type", what)
  return self:list(value, what)
end

---@param value Value?
---@param what string
---@return number? # the one element of a constant; nil if the input is left out
function RuleNode:number(value, what)
  self:check(not value or shapes.count(value.shape) == 1, "%s must be one number", what)
  return value and self:tensor(value, what):at(0)
end

---@param code integer of ONNX's TensorProto.DataType
---@return string
function RuleNode:dtype(code)
  self:check(DTYPE_OF_CODE[code], "Kiln has no dtype for ONNX's type %d", code)
  return DTYPE_OF_CODE[code]
end

---@param axis integer a negative one counts from the end
---@param rank integer
---@return integer # from 0
function RuleNode:axis(axis, rank)
  self:check(axis >= -rank and axis < rank, "the axis %d is not among %d axes", axis, rank)
  return axis % rank
end

---@param axes integer[]
---@param rank integer
---@return integer[]
function RuleNode:axes(axes, rank)
  local seen = {}
  return lists.map(axes, function(axis)
    axis = self:axis(axis, rank)
    self:check(not seen[axis], "the axis %d is listed twice", axis)
    seen[axis] = true
    return axis
  end)
end

-- ---- Elementwise ----

---@type table<string, { result: Node, names: string[] }>
local parsed = {}

---Adds an elementwise node.
---@param dtype string of the result
---@param text string in the language of docs/expressions.md
---@param arguments table<string, Value|number|nil> for each name in the text; a number becomes part of the kernel
---@return Value
function RuleNode:compute(dtype, text, arguments)
  if not parsed[text] then
    local result, names = parse_expression(text, errors.script_stack()[1], "of this rule")
    parsed[text] = { result = result, names = names }
  end
  local inputs, leaves, terms = {}, {}, {}
  for _, name in ipairs(parsed[text].names) do
    local argument = arguments[name] or error(("the expression needs a value for '%s'"):format(name), 2)
    if type(argument) == "number" then
      leaves[name] = { number = argument }
    else
      table.insert(inputs, argument)
      leaves[name] = { input = #inputs }
    end
  end
  local function bound(term)
    if term.call then
      terms[term] = terms[term] or { call = term.call, arguments = lists.map(term.arguments, bound) }
    end
    return terms[term] or leaves[term.name] or term
  end
  return (self:add("elementwise", inputs, { result = bound(parsed[text].result), dtype = dtype }))
end

---@param x Value
---@param dtype string
---@return Value
function RuleNode:cast(x, dtype)
  return self:compute(dtype, dtype .. "(x)", { x = x })
end

-- ---- Moves ----

---@param x Value
---@param ... integer[]|integer parts of the shape
---@return Value
function RuleNode:reshape(x, ...)
  return (self:add("reshape", { x }, { shape = shapes.joined(...) }))
end

---@param x Value
---@param order integer[]
---@return Value
function RuleNode:transpose(x, order)
  return (self:add("transpose", { x }, { order = order }))
end

---@param x Value
---@param shape integer[]
---@return Value
function RuleNode:expand(x, shape)
  return (self:add("expand", { x }, { shape = shape }))
end

---@param x Value
---@param axis integer
---@param start integer
---@param extent integer
---@return Value # a range along one axis
function RuleNode:narrow(x, axis, start, extent)
  local starts = shapes.with(shapes.filled(#x.shape, 0), axis, start)
  return (self:add("slice", { x }, { start = starts, shape = shapes.with(x.shape, axis, extent) }))
end

---@param axis integer
---@param ... Value
---@return Value
function RuleNode:concat(axis, ...)
  return (self:add("concat", { ... }, { axis = axis }))
end

-- ---- A user's kernels ----

---Stands in `launch` for a tensor that the kernel writes.
---@param dtype string
---@param shape integer[]
---@return table
function RuleNode.output(_, dtype, shape)
  return { is_output = true, dtype = dtype, shape = shape }
end

---Adds one launch of a user's operation. Its tensors are packed, in ONNX's layout.
---@param operation string
---@param arguments table<string, any> a number, a Value or an `output` for each parameter, and perhaps `activation`
---@return Value ... the outputs, in the order of the operation's parameters
function RuleNode:launch(operation, arguments)
  local where = errors.script_stack()[1]
  local own = lists.filter(self.known.forms, function(form)
    return form.is_users and not form.expression
  end)
  local form = own[lists.find(lists.names(own), operation)]
    or errors.unknown(where, "operation of your own", operation, lists.names(own))
  local members = { table.unpack(lists.names(form.params.members), 2) } -- the runtime fills the first
  for _, name in ipairs(lists.keys(arguments)) do
    if not lists.find(members, name) and not (name == "activation" and form.activations) then
      errors.unknown(where, "parameter of " .. operation, name, members)
    end
  end
  local inputs, attrs = {}, { operation = operation, activation = arguments.activation, outputs = {}, fields = {} }
  for _, member in ipairs(members) do
    local argument, field = arguments[member], { member = member }
    if type(argument) == "number" then
      field.value = argument
    elseif type(argument) ~= "table" or not argument.shape then
      errors.raise(where, "%s needs a number or a tensor for its parameter %s", operation, member)
    elseif argument.is_output then
      table.insert(attrs.outputs, argument)
      field.output = #attrs.outputs
    else
      table.insert(inputs, argument)
      field.input = #inputs
    end
    table.insert(attrs.fields, field)
  end
  if #attrs.outputs == 0 then
    errors.raise(where, "%s writes nothing; give one of its parameters as node:output(dtype, shape)", operation)
  end
  return self:add("custom", inputs, attrs)
end

return RuleNode

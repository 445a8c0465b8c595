-- Turns the nodes of an ONNX file into a graph of primitives, each by its operator's rule in templates/onnx/.
--
-- A node that cannot be baked does not stop the import, so that one message lists them all. The nodes after it have
-- no shapes to work on, but their operators and attributes are still checked.
local Graph = require("model.graph")
local RuleNode = require("model.rule_node")
local errors = require("errors")
local input_shapes = require("model.input_shapes")
local lists = require("lists")
local operators = require("model.operators")
local sandbox = require("sandbox")
local shapes = require("model.shapes")

local import = {}

local MAX_PROBLEMS_SHOWN, MAX_NODES_SHOWN = 100, 5 -- the second is for each problem

---@class ImportOptions
---@field shapes table<string, integer[]>? of inputs, by name

---@class ImportProblem
---@field reason string
---@field op string?
---@field nodes string[] the names of those that have it

---@class Importer
---@field file OnnxFile
---@field graph Graph
---@field known Catalog
---@field rule_of fun(node: OnnxNode|{ op: string }): OperatorRule?
---@field problems table<integer|string, ImportProblem> a list, which also has each under its operator and reason
local Importer = {}
Importer.__index = Importer

---The value of each ONNX tensor; false for one whose node could not be baked.
---@alias Scope table<string, Value|false>

---@param reason string
---@param node OnnxNode?
function Importer:report(reason, node)
  local key = (node and node.op or "") .. "\0" .. reason
  if not self.problems[key] then
    self.problems[key] = { reason = reason, op = node and node.op, nodes = {} }
    table.insert(self.problems, self.problems[key])
  end
  table.insert(self.problems[key].nodes, node and node.name)
end

---@param problem ImportProblem
---@return string
local function problem_text(problem)
  local count, op, reason = #problem.nodes, problem.op, problem.reason
  if count <= 1 then
    return (op and Graph.described({ name = problem.nodes[1], op = op }) .. ": " or "") .. reason
  end
  local shown = lists.map(shapes.part(problem.nodes, 0, math.min(count, MAX_NODES_SHOWN)), errors.shown_word)
  local others = count > #shown and (" and %d more"):format(count - #shown) or ""
  return ("nodes '%s'%s (%s): %s"):format(table.concat(shown, "', '"), others, errors.shown_word(op), reason)
end

function Importer:raise_problems()
  local count = #self.problems
  local lines = lists.map(shapes.part(self.problems, 0, math.min(count, MAX_PROBLEMS_SHOWN)), problem_text)
  lines[#lines + 1] = count > #lines and ("and %d more"):format(count - #lines) or nil
  if count == 1 then
    errors.raise(self.file.path, "%s", lines[1])
  elseif count > 1 then
    errors.raise(self.file.path, "cannot be baked, for %d reasons:\n  %s", count, table.concat(lines, "\n  "))
  end
end

---Runs a rule. Kiln's own are free of the caps on templates, since folding large weights takes time.
---@param rule OperatorRule
---@param rule_node RuleNode
---@param inputs Value[] with a hole for each that is left out
---@param count integer of the inputs
---@return Value[]? outputs
---@return string? why_not
function Importer:build(rule, rule_node, inputs, count)
  local function body()
    return { rule.build(rule_node, table.unpack(inputs, 1, count)) }
  end
  local described = Graph.described(rule_node.origins[1])
  local ok, result
  if rule.folder == 1 then
    ok, result = pcall(body)
  else
    ok, result = pcall(sandbox.run, rule.where, nil, body)
  end
  local refusal = ("%s: %s: "):format(self.file.path, described)
  if ok then
    return result
  elseif type(result) == "string" then -- from a constant's method, or from a rule that a malformed node has tripped
    return nil, result
  elseif result.text:sub(1, #refusal) == refusal then
    return nil, result.text:sub(#refusal + 1)
  end
  error({ text = ("%s\n  while importing %s"):format(result.text, described) }, 0) -- a mistake in a user's rule
end

---@param node OnnxNode
---@param scope Scope
---@param is_read table<string, boolean>
---@return Value[]? outputs nil if the node, or one before it, cannot be baked
function Importer:node(node, scope, is_read)
  local rule = self.rule_of(node)
  if not rule then
    local domain = node.domain ~= "" and (" of the domain '%s'"):format(errors.shown_word(node.domain)) or ""
    return self:report("Kiln has no rule for this operator" .. domain, node)
  end
  if node.lacks_attribute then
    return nil
  end
  local attributes, flaws = operators.check(rule, node)
  for _, flaw in ipairs(flaws) do
    self:report(flaw, node)
  end
  local inputs, can_build = {}, #flaws == 0
  for index, name in ipairs(node.inputs) do
    inputs[index] = name ~= "" and scope[name] or nil
    can_build = can_build and (name == "" or inputs[index] ~= nil)
  end
  if not can_build then
    return nil
  end

  local rule_node = setmetatable({ graph = self.graph, known = self.known, attributes = attributes }, RuleNode)
  rule_node.origins = { { name = node.name, op = node.op } }
  rule_node.opset, rule_node.output_count = self.file.opsets[node.domain] or 1, #node.outputs
  function rule_node.wants(index)
    return node.outputs[index] ~= "" and is_read[node.outputs[index]] or false
  end
  function rule_node.as(op, ...)
    return assert(self.rule_of({ op = op }), "there is no rule for " .. op).build(rule_node, ...)
  end
  function rule_node.inline(nested)
    local outputs = self:nodes(nested, setmetatable({}, { __index = scope }))
    rule_node:check(#outputs == #nested.outputs, "its branch cannot be baked")
    return table.unpack(outputs)
  end
  local outputs, why_not = self:build(rule, rule_node, inputs, #node.inputs)
  if not outputs then
    return self:report(assert(why_not), node)
  end
  for index = 1, #node.outputs do
    if rule_node.wants(index) and not (type(outputs[index]) == "table" and outputs[index].shape) then
      return self:report(("Kiln does not compute its output %d"):format(index), node)
    end
  end
  return outputs
end

---@param source OnnxGraph
---@return table<string, boolean> # the tensors that a node reads or that the graph gives
local function names_read(source)
  local is_read = {}
  local function mark(names)
    for _, name in ipairs(names) do
      is_read[name] = true
    end
  end
  mark(lists.names(source.outputs))
  for _, node in ipairs(source.nodes) do
    mark(node.inputs)
    for _, attribute in pairs(node.attributes) do
      mark(type(attribute) == "table" and attribute.captures or {})
    end
  end
  return is_read
end

---@param source OnnxGraph
---@param scope Scope has its inputs
---@return Value[] # those of its outputs that can be baked
function Importer:nodes(source, scope)
  local is_read = names_read(source)
  for _, name in ipairs(lists.keys(source.initializers)) do
    local value = self.graph:constant(source.initializers[name])
    local flaw = Graph.flaw_of_shape(value.shape)
    if flaw then
      self:report(("initialiser '%s': %s"):format(errors.shown_word(name), flaw))
    end
    value.name, scope[name] = name, not flaw and value
  end
  for _, node in ipairs(source.nodes) do
    local outputs = self:node(node, scope, is_read) or {}
    for index, name in ipairs(node.outputs) do
      scope[name] = is_read[name] and name ~= "" and outputs[index] or false
      if scope[name] then
        scope[name].name = scope[name].name or name
      end
    end
  end
  return lists.map(source.outputs, function(output)
    return scope[output.name] or nil
  end)
end

---@param given table<string, integer[]>
---@return Scope
function Importer:inputs(given)
  local scope, fixed, problems = {}, input_shapes(self.file.inputs, given)
  for _, problem in ipairs(problems) do
    self:report(problem)
  end
  for _, input in ipairs(self.file.inputs) do
    local shape = fixed[input.name]
    local flaw = shape and Graph.flaw_of_shape(shape)
    if flaw then
      self:report(("input '%s': %s"):format(errors.shown_word(input.name), flaw))
    elseif shape and input.dtype then
      local value = self.graph:input(input.name, input.dtype, shape)
      local is_empty = shapes.count(shape) == 0 -- such as a cache with no past, which then drops out of the graph
      scope[input.name] = is_empty and self.graph:constant(host.tensor.full(input.dtype, shape, 0)) or value
    end
  end
  return scope
end

---@type table<Catalog, fun(node: OnnxNode): OperatorRule?>
local rules_of_catalog = setmetatable({}, { __mode = "k" })

---@param file OnnxFile
---@param options ImportOptions
---@param known Catalog its template folders hold the rules
---@return Graph
function import.graph(file, options, known)
  rules_of_catalog[known] = rules_of_catalog[known] or operators.load(known.folders)
  local graph = Graph.new(file.path)
  local importer = { file = file, graph = graph, known = known, rule_of = rules_of_catalog[known], problems = {} }
  setmetatable(importer, Importer)
  for _, problem in ipairs(file.problems) do
    importer:report(problem.reason, problem.node)
  end
  local outputs = importer:nodes(file, importer:inputs(options.shapes or {}))
  importer:raise_problems()
  for index, output in ipairs(file.outputs) do
    graph.outputs[index] = { name = output.name, value = outputs[index] }
  end
  graph:tidy()
  return graph
end

return import

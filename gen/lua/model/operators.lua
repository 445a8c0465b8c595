-- Loads the rules that turn ONNX operators into primitives, from onnx/ in each template folder, and checks a node
-- against what its rule declares. docs/onnx-operators.md shows how to write one.
local errors = require("errors")
local files = require("files")
local lists = require("lists")
local sandbox = require("sandbox")
local shapes = require("model.shapes")

local operators = {}

---A number is the default, and its Lua type the attribute's. A list holds the only values that Kiln takes, the first
---being the default. A string is a key of KINDS, for an attribute without a default, and ends in ! if it must be given.
---@alias AttributeSpec number|string|(string|integer)[]

---@class OperatorRule
---@field [1] string the operator
---@field domain string? default: ONNX's own
---@field inputs integer|[integer, number]|nil how many, or the least and the most; default: 1
---@field attributes table<string, AttributeSpec>? any other is refused
---@field attributes_of string? an operator of ONNX's own domain, whose attributes it has too
---@field build fun(node: RuleNode, ...: Value): ... gives the outputs; an input that is left out is nil
---@field where string? set when it is declared
---@field folder integer? the position of its template folder, where Kiln's own is 1

---@param kind string
---@return fun(value: any): boolean
local function list_of(kind)
  return function(list)
    return type(list) == "table"
      and not list.nodes
      and #lists.filter(list, function(item)
          return (math.type(item) or type(item)) == kind
        end)
        == #list
  end
end

---@type table<string, fun(value: any): boolean>
local KINDS = {
  integer = function(value) return math.type(value) == "integer" end,
  float = function(value) return type(value) == "number" end,
  string = function(value) return type(value) == "string" end,
  integers = list_of("integer"),
  floats = list_of("float"),
  strings = list_of("string"),
  tensor = function(value) return host.tensor.is_tensor(value) end,
  graph = function(value) return type(value) == "table" and value.nodes ~= nil end,
}

local RULE_KEYS = { "attributes", "attributes_of", "build", "domain", "inputs" }

---@param domain string?
---@param op string
---@return string
local function key_of(domain, op)
  return (domain or "") .. "\0" .. op
end

---@param rule OperatorRule
---@param where string
local function check_rule(rule, where)
  if type(rule) ~= "table" or type(rule[1]) ~= "string" or type(rule.build) ~= "function" then
    errors.raise(where, 'a rule is written onnx.operator { "Name", build = function(node, x) ... end }')
  end
  for _, key in ipairs(lists.keys(rule)) do
    if key ~= 1 and not lists.find(RULE_KEYS, key) then
      errors.unknown(where, "key of a rule", key, RULE_KEYS)
    end
  end
  for _, name in ipairs(lists.keys(rule.attributes or {})) do
    local spec = rule.attributes[name]
    if type(spec) == "string" and not KINDS[spec:gsub("!$", "")] then
      errors.unknown(where, "kind of attribute", spec, lists.keys(KINDS))
    elseif type(spec) ~= "string" and type(spec) ~= "number" and not (type(spec) == "table" and spec[1]) then
      errors.raise(where, "the attribute %s needs a default, a list of choices or a kind", name)
    end
  end
end

---@param rule OperatorRule
---@param rules table<string, OperatorRule>
local function inherit_attributes(rule, rules)
  if not rule.attributes_of then
    return
  end
  local other = rules[key_of(nil, tostring(rule.attributes_of))]
    or errors.raise(rule.where, "there is no rule for '%s' to take attributes from", rule.attributes_of)
  rule.attributes = rule.attributes or {}
  for name, spec in pairs(other.attributes or {}) do
    rule.attributes[name] = rule.attributes[name] or spec
  end
end

---@param folders string[] Kiln's own, then the user's. A rule takes the place of one from an earlier folder.
---@return fun(node: OnnxNode|{ op: string }): OperatorRule?
function operators.load(folders)
  local rules, position = {}, 1
  local onnx = { shapes = shapes, tensor = {} }
  for _, name in ipairs({ "new", "full", "arange" }) do
    onnx.tensor[name] = host.tensor[name]
  end
  function onnx.operator(rule)
    local where = errors.script_stack()[1]
    check_rule(rule, where)
    local key = key_of(rule.domain, rule[1])
    if rules[key] and rules[key].folder == position then
      errors.raise(where, "'%s' already has a rule at %s", rule[1], rules[key].where)
    end
    rules[key], rule.where, rule.folder = rule, where, position
  end
  local environment = sandbox.environment({ onnx = onnx }, "", "declare it local")
  for index, folder in ipairs(folders) do
    position = index
    for _, name in ipairs(host.real_path(folder .. "/onnx") and files.list(folder .. "/onnx") or {}) do
      local path = folder .. "/onnx/" .. name
      if name:lower():find("%.lua$") then
        sandbox.run(files.shown(path), nil, sandbox.compile(sandbox.read(path), path, environment))
      end
    end
  end
  for _, key in ipairs(lists.keys(rules)) do
    inherit_attributes(rules[key], rules)
  end
  return function(node)
    return rules[key_of(node.domain, node.op)]
  end
end

---@param name string
---@param spec AttributeSpec
---@param given any
---@return any value
---@return string? flaw
local function attribute_value(name, spec, given)
  if type(spec) == "table" then
    if given == nil or lists.find(spec, given) then
      return given or spec[1]
    end
    local shown = (type(given) == "string" or type(given) == "number") and errors.shown_word(given) or "not one value"
    return nil, ("%s is %s, and Kiln takes only %s"):format(name, shown, table.concat(spec, ", "))
  end
  local kind = type(spec) == "string" and spec:gsub("!$", "") or math.type(spec)
  if given == nil and type(spec) == "string" then
    return nil, kind ~= spec and ("the attribute %s is missing"):format(name) or nil
  elseif given ~= nil and not KINDS[kind](given) then
    return nil, ("the attribute %s is not of the kind '%s'"):format(name, kind)
  end
  return kind == "float" and (given or spec) + 0.0 or given or spec
end

---Everything about a node that can be checked without its inputs' shapes.
---@param rule OperatorRule
---@param node OnnxNode
---@return table<string, any> attributes with their defaults
---@return string[] flaws
function operators.check(rule, node)
  local specs, attributes, flaws = rule.attributes or {}, {}, {}
  for _, name in ipairs(lists.keys(node.attributes)) do
    if not specs[name] then
      table.insert(flaws, ("Kiln does not know the attribute '%s'"):format(errors.shown_word(name)))
    end
  end
  for _, name in ipairs(lists.keys(specs)) do
    attributes[name], flaws[#flaws + 1] = attribute_value(name, specs[name], node.attributes[name])
  end

  local counts = rule.inputs or 1
  local least = type(counts) == "table" and counts[1] or counts --[[@as integer]]
  local most = type(counts) == "table" and counts[2] or least
  for index = 1, math.max(least, #node.inputs) do
    local is_given = (node.inputs[index] or "") ~= ""
    if not is_given and (index <= least or most == math.huge) then
      table.insert(flaws, ("its input %d is missing"):format(index))
    elseif is_given and index > most then
      table.insert(flaws, ("Kiln takes only its first %d input(s), and it has an input %d"):format(most, index))
      break
    end
  end
  return attributes, flaws
end

return operators

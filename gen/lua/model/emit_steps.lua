-- The steps of a model as C: each fills a descriptor of kiln.h and submits it.
--
-- The text is shaped for the compiler too. Defaults and operands are set by shared functions that are never inlined, so
-- a step is a few stores and calls. Steps are grouped in short functions, so compile time grows in step with them.
local c_text = require("model.c_text")
local lists = require("lists")
local plans = require("model.plan")

local STEPS_IN_A_FUNCTION = 40

local SHARED = [[
/* Steps run when the model is opened or bound, not when it is launched, so they are compiled for size. */
#define SET_UP static __attribute__((cold, noinline))

/* Room for the descriptor of one step. */
union descriptor {
$members};
]]

local STARTER = [[

SET_UP $type *$starter(union descriptor *room)
{
    room->as_$operation = $defaults;
    return &room->as_$operation;
}
]]

local SETTER = [[

SET_UP void set_$dtype(kiln_operand *operand, uintptr_t address, size_t bytes)
{
    *operand = (kiln_operand){(void *)address, bytes, KILN_$DTYPE, 0};
}
]]

local STEP = [[
    { /* $index: $operators */
        $type *d = $starter(&room);
$statements        $submit,
            $nodes);
    }
]]

---Writes the steps of all of one model's plans, and notes the shared functions that they call.
---@class StepWriter
---@field weight_offsets table<Buffer, integer>
---@field user_forms table<string, Form> by the name of the operation's function
---@field operations table<string, boolean>
---@field dtypes table<string, boolean>
local StepWriter = {}
StepWriter.__index = StepWriter

---@param weight_offsets table<Buffer, integer>
---@param known Catalog
---@return StepWriter
function StepWriter.new(weight_offsets, known)
  local user_forms = {}
  for _, form in ipairs(known.forms) do
    if form.is_users and not form.expression then
      user_forms[form.symbol] = form
    end
  end
  local writer = { weight_offsets = weight_offsets, user_forms = user_forms, operations = {}, dtypes = {} }
  return setmetatable(writer, StepWriter)
end

---@param operation string
---@return table<string, string> parts for STARTER and STEP
function StepWriter:parts_of(operation)
  local form = self.user_forms[operation]
  local head = form and form.params.by_name.head and "kiln_desc_head" or "head"
  local is_copy = operation == "copy_bytes"
  return {
    operation = operation,
    type = is_copy and "kiln_model_copy" or ("kiln_%s_desc"):format(operation),
    starter = operation .. "_desc",
    defaults = is_copy and "(kiln_model_copy){.bytes = 0}"
      or ("kiln_%s_defaults(%s)"):format(operation, operation == "attention" and "1, 1" or ""),
    submit = is_copy and "kiln_model_submit_copy(pass, d" or ("kiln_model_submit(pass, &d->%s"):format(head),
  }
end

---@param operand PlanOperand
---@param ports table<Buffer, string> the address of each input and output
---@return string
function StepWriter:address_of(operand, ports)
  local buffer = operand.buffer
  if ports[buffer] then
    return operand.offset == 0 and ports[buffer] or ("%s + %d"):format(ports[buffer], operand.offset)
  elseif buffer.kind == "weight" then
    return ("pass->weights + %d"):format(self.weight_offsets[buffer] + operand.offset)
  end
  return ("pass->arena + %d"):format(buffer.offset + operand.offset)
end

---@param value FieldValue not a list, and not an operand
---@return string
local function constant_of(value)
  if type(value) == "number" then
    return c_text.number(value)
  elseif type(value) ~= "table" then
    return tostring(value)
  end
  return value.enum or value.activation == "none" and "KILN_NO_ACTIVATION" or "KILN_" .. value.activation:upper()
end

---@param step PlanStep
---@param field StepField
---@param ports table<Buffer, string>
---@return string statements on one line
function StepWriter:assignment_of(step, field, ports)
  local member, value = "d->" .. field.member, field.value
  if plans.is_operand(value) then
    ---@cast value PlanOperand
    local address = self:address_of(value, ports)
    if self.user_forms[step.operation] then -- its descriptor holds bare pointers
      return ("%s = (void *)(%s);"):format(member, address)
    end
    self.dtypes[value.dtype] = true
    local pitch = value.pitch ~= 0 and (" %s.pitch = %d;"):format(member, value.pitch) or ""
    return ("set_%s(&%s, %s, %d);%s"):format(value.dtype, member, address, value.bytes, pitch)
  elseif type(value) == "table" and not (value.enum or value.activation) then
    local elements = lists.map(value, function(element, index)
      return ("%s[%d] = %s;"):format(member, index - 1, constant_of(element))
    end)
    return table.concat(elements, " ")
  end
  return ("%s = %s;"):format(member, constant_of(value))
end

---@param step PlanStep
---@param index integer from 0
---@param ports table<Buffer, string>
---@return string
function StepWriter:step(step, index, ports)
  local parts = self:parts_of(step.operation)
  self.operations[step.operation] = true
  local operators = lists.map(step.origins, function(origin)
    return c_text.word(origin.op)
  end)
  local nodes = lists.map(step.origins, function(origin, position)
    return host.c_literal(origin.name .. (position < #step.origins and ", " or ""))
  end)
  parts.index = tostring(index)
  parts.operators = #operators > 0 and table.concat(operators, ", ") or "no node"
  parts.nodes = #nodes > 0 and table.concat(nodes, "\n            ") or '""'
  parts.statements = table.concat(lists.map(step.fields, function(field)
    local line = self:assignment_of(step, field, ports)
    return line ~= "" and ("        %s\n"):format(line) or nil
  end))
  local prefetch = step.prefetch
  if prefetch then
    local offset = self.weight_offsets[prefetch.operand.buffer] + prefetch.operand.offset + prefetch.first_byte
    local call = "        kiln_model_prefetch(pass, %d, %d, %d, %d);\n"
    parts.statements = parts.statements .. call:format(offset, prefetch.rows, prefetch.row_bytes, prefetch.pitch_bytes)
  end
  return c_text.filled(STEP, parts)
end

---@param plan Plan
---@param name string of the function that submits all of the plan's steps
---@return string
function StepWriter:functions(plan, name)
  local ports, text, calls = {}, {}, {}
  for side, list in pairs({ inputs = plan.inputs, outputs = plan.outputs }) do
    for index, port in ipairs(list) do
      ports[port.buffer] = ("pass->%s[%d]"):format(side, index - 1)
    end
  end
  for first = 1, #plan.steps, STEPS_IN_A_FUNCTION do
    local is_only = #plan.steps <= STEPS_IN_A_FUNCTION
    local part = is_only and name or ("%s_from_%d"):format(name, first - 1)
    calls[#calls + 1] = ("    %s(pass);\n"):format(part)
    text[#text + 1] = ("\nSET_UP void %s(kiln_model_pass *pass)\n{\n    union descriptor room;\n"):format(part)
    for position = first, math.min(#plan.steps, first + STEPS_IN_A_FUNCTION - 1) do
      text[#text + 1] = self:step(plan.steps[position], position - 1, ports)
    end
    text[#text + 1] = "}\n"
  end
  if #calls ~= 1 then
    local body = #calls > 0 and table.concat(calls) or "    (void)pass;\n"
    text[#text + 1] = ("\nSET_UP void %s(kiln_model_pass *pass)\n{\n%s}\n"):format(name, body)
  end
  return table.concat(text)
end

---@return string # what the functions written so far share
function StepWriter:shared()
  local members, text = { "    kiln_head head;\n" }, {}
  for _, operation in ipairs(lists.keys(self.operations)) do
    local parts = self:parts_of(operation)
    members[#members + 1] = c_text.filled("    $type as_$operation;\n", parts)
    text[#text + 1] = c_text.filled(STARTER, parts)
  end
  for _, dtype in ipairs(lists.keys(self.dtypes)) do
    text[#text + 1] = c_text.filled(SETTER, { dtype = dtype, DTYPE = dtype:upper() })
  end
  return c_text.filled(SHARED, { members = table.concat(members) }) .. table.concat(text)
end

return StepWriter

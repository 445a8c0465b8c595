-- A plan is a model as calls of kiln.h, on buffers that have no addresses yet. model.lower makes one from a graph.
local plan = {}

---@class Buffer
---@field kind "arena"|"weight"|"input"|"output"
---@field bytes integer
---@field tensor Tensor? of a weight, in its final layout and dtype
---@field offset integer? in the arena or among the weights, once it has been placed

---A kiln_operand. Several may lie in one buffer, and steps may write disjoint parts of it. So a buffer is live from the
---first step that names it to the last. No step writes what it reads, until model.memory lets y replace a residual.
---@class PlanOperand
---@field buffer Buffer
---@field offset integer bytes from the start of the buffer
---@field bytes integer from there to its end
---@field dtype string
---@field pitch integer elements; zero: rows are packed

---@class Enumerator
---@field enum string as kiln.h spells it, such as "KILN_NHWC"
---@field value integer

---@alias FieldValue number|boolean|number[]|PlanOperand|Enumerator|{ activation: string }

---One member of a descriptor. Those that a step leaves out keep the values of the operation's defaults function.
---@class StepField
---@field member string as in C, such as "x" or "window.stride"
---@field value FieldValue a list sets the first elements of an array; a float may be infinite or NaN

---One call. An attention step sets heads, key_heads, head_size and scale, whatever its defaults function was given.
---@class PlanStep
---@field operation string NAME of kiln_NAME. "copy_bytes" has the members `to`, `from` and `bytes`
---@field origins { name: string, op: string }[] the ONNX nodes that it stands for, or whose values it only moves
---@field fields StepField[]
---@field writes PlanOperand[] those of its fields that are results
---@field prefetch Prefetch? for a later step, set by model.prefetches
---@field expression Expression? if the operation is one. Each input states its dtype by name, so it has one precision.
---Equal expressions have one name, and in one plan they are one table.

---An input or an output of the model: packed, in the file's dtype and layout, and in a buffer of its own.
---@class Port
---@field name string
---@field dtype string
---@field shape integer[]
---@field buffer Buffer

---An ONNX tensor that exists in memory. Its element at the index i is the sum of i[a] * strides[a] elements from the
---operand's start.
---@class PlanValue
---@field name string
---@field origins { name: string, op: string }[]
---@field operand PlanOperand its pitch is that of the innermost rows in `layout`
---@field shape integer[] as in the file
---@field layout "nchw"|"nhwc" the file's order of axes, or the same with axis 1 moved to the end
---@field strides integer[] in elements
---@field step integer the position in `steps` of the one that completes it

---@class Plan
---@field inputs Port[]
---@field outputs Port[]
---@field steps PlanStep[]
---@field buffers Buffer[] of every kind
---@field values PlanValue[]
---@field arena_bytes integer? set by model.memory
---@field peak_live_bytes integer? likewise: the most that one step needs, and so the least that any arena could be

---@param value FieldValue
---@return boolean
function plan.is_operand(value)
  return type(value) == "table" and value.buffer ~= nil
end

---@param step PlanStep
---@return PlanOperand[] # all that it reads or writes
function plan.operands(step)
  local operands = {}
  for _, field in ipairs(step.fields) do
    operands[#operands + 1] = plan.is_operand(field.value) and field.value or nil
  end
  return operands
end

---@param step PlanStep
---@param member string
---@return FieldValue?
function plan.field(step, member)
  for _, field in ipairs(step.fields) do
    if field.member == member then
      return field.value
    end
  end
end

return plan

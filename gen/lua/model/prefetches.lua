-- Has each layer of a plan prefetch the weights of the next, so that DRAM works between their launches too.
local plans = require("model.plan")

---Rows of a weight, or their starts.
---@class Prefetch
---@field operand PlanOperand
---@field rows integer
---@field row_bytes integer to prefetch
---@field pitch_bytes integer

-- An Orin Nano's DRAM moves about so much between two launches. More would delay the next kernel's first loads, and
-- would push its inputs out of L2.
local BUDGET_BYTES = 448 << 10
local LINE_BYTES = 128
local MAX_STEPS_AHEAD = 4 -- after more, L2 may have dropped them again

---@param step PlanStep
---@return PlanOperand? weights if the step is a layer whose kernels prefetch, and whose own weights are worth it
---@return integer? rows
local function weights_of(step)
  local fields = {}
  for _, field in ipairs(step.fields) do
    fields[field.member:match("[^.]*$")] = field.value -- an expression's descriptor holds the layer's as a member
  end
  local w, rows = fields.w, fields.out_channels or fields.out_features
  local is_depthwise = fields.groups and fields.groups == fields.in_channels
  if rows and not is_depthwise and plans.is_operand(w) and w.buffer.kind == "weight" then
    return w, rows
  end
end

---A layer's blocks all start at the start of their rows, so those are what it needs first.
---@param w PlanOperand
---@param rows integer
---@return Prefetch
local function first_part(w, rows)
  if w.bytes <= BUDGET_BYTES then
    return { operand = w, rows = 1, row_bytes = w.bytes, pitch_bytes = w.bytes }
  end
  local row_bytes = math.max(1, BUDGET_BYTES // rows // LINE_BYTES) * LINE_BYTES
  local first_rows = math.min(rows, BUDGET_BYTES // row_bytes)
  return { operand = w, rows = first_rows, row_bytes = row_bytes, pitch_bytes = w.bytes // rows }
end

---Sets the steps' `prefetch`.
---@param plan Plan
return function(plan)
  local previous ---@type integer?
  for position, step in ipairs(plan.steps) do
    local w, rows = weights_of(step)
    if w and rows and previous and position - previous <= MAX_STEPS_AHEAD then
      plan.steps[previous].prefetch = first_part(w, rows)
    end
    previous = w and position or previous
  end
end

-- Has each layer of a plan prefetch the weights of the next, so that DRAM works between their launches too. A norm or
-- an attention, which needs little from DRAM itself, prefetches a further part.
local plans = require("model.plan")

---Rows of a weight, or the same part of each.
---@class Prefetch
---@field operand PlanOperand
---@field rows integer
---@field first_byte integer in each row
---@field row_bytes integer to prefetch
---@field pitch_bytes integer

-- An Orin Nano's DRAM moves about so much between two launches. More would delay the next kernel's first loads, and
-- would push its inputs out of L2.
local BUDGET_BYTES = 448 << 10
local LINE_BYTES = 128
local MAX_STEPS_AHEAD = 4 -- after more, L2 may have dropped them again
local MAX_PARTS = 3 -- of one weight; more would not stay in a 2 MB L2 until they are used

-- The operations without weights whose kernels prefetch. They may look past a layer that has all of its weights.
local PREFETCHES_FURTHER = { norm = true, embed_norm = true, attention = true }

---@param step PlanStep
---@return PlanOperand? weights if the step is a layer whose kernels prefetch, and whose own weights are worth it
---@return integer? rows
local function weights_of(step)
  local w, groups = plans.field(step, "w") --[[@as PlanOperand]], plans.field(step, "groups")
  local rows = plans.field(step, "out_channels") or plans.field(step, "out_features") --[[@as integer?]]
  local is_depthwise = groups and groups == plans.field(step, "in_channels")
  if rows and not is_depthwise and plans.is_operand(w) and w.buffer.kind == "weight" then
    return w, rows
  end
end

---A layer's blocks all go along their rows from the start, so that is the order in which it needs them.
---@param w PlanOperand
---@param rows integer
---@return Prefetch[] # one for each launch that has time for it
local function parts_of(w, rows)
  if w.bytes <= BUDGET_BYTES then
    return { { operand = w, rows = 1, first_byte = 0, row_bytes = w.bytes, pitch_bytes = w.bytes } }
  end
  local part_bytes, pitch_bytes = math.max(1, BUDGET_BYTES // rows // LINE_BYTES) * LINE_BYTES, w.bytes // rows
  local parts = {}
  for first_byte = 0, math.min(pitch_bytes, MAX_PARTS * part_bytes) - 1, part_bytes do
    table.insert(parts, {
      operand = w,
      rows = math.min(rows, BUDGET_BYTES // part_bytes),
      first_byte = first_byte,
      row_bytes = math.min(part_bytes, pitch_bytes - first_byte),
      pitch_bytes = pitch_bytes,
    })
  end
  return parts
end

---Sets the steps' `prefetch`.
---@param plan Plan
return function(plan)
  local layers = {} ---@type { position: integer, parts: Prefetch[] }[] with the parts that no step has taken yet
  for position, step in ipairs(plan.steps) do
    local w, rows = weights_of(step)
    if w and rows then
      table.insert(layers, { position = position, parts = parts_of(w, rows) })
    end
  end

  local next_layer = 1
  for position, step in ipairs(plan.steps) do
    local function take_part(layer)
      return layer and layer.position - position <= MAX_STEPS_AHEAD and table.remove(layer.parts, 1) or nil
    end
    if layers[next_layer] and layers[next_layer].position == position then
      next_layer = next_layer + 1
      step.prefetch = take_part(layers[next_layer])
    elseif PREFETCHES_FURTHER[step.operation] then
      step.prefetch = take_part(layers[next_layer]) or take_part(layers[next_layer + 1])
    end
  end
end

-- Joins a plan's norm and the linear layer after it into one launch of kiln_norm_linear, where that is faster on every
-- device that the model is baked for. It works on the plan, since the dtypes and the layouts decide.
local View = require("model.lower.view")
local catalog = require("catalog")
local lists = require("lists")
local plans = require("model.plan")
local shapes = require("model.shapes")

local MAX_FEATURES = 512 -- of kiln_norm_linear

-- y must fill this share of one tile on every multiprocessor. From there on the clock has the fused kernels ahead of
-- two launches, on an Orin Nano and on an AGX Orin.
local MIN_DEVICE_SHARE = 0.7

local FROM_NORM = { kind = true, epsilon = true, x = true, gamma = true, beta = true }

---@param a PlanOperand
---@param b PlanOperand
---@return boolean
local function is_same(a, b)
  return a.buffer == b.buffer and a.offset == b.offset and a.bytes == b.bytes and a.pitch == b.pitch
end

---@param step PlanStep
---@param ... string names of its tensors
---@return boolean # each is a weight, or absent
local function are_constant(step, ...)
  return #lists.filter({ ... }, function(name)
    local operand = plans.field(step, name) --[[@as PlanOperand?]]
    return operand ~= nil and operand.buffer.kind ~= "weight"
  end) == 0
end

---@param norm PlanStep
---@param linear PlanStep
---@return boolean # the second reads the rows that the first writes, and the tuned kernels take all their tensors
local function can_join(norm, linear)
  if norm.operation ~= "norm" or linear.operation ~= "linear" then
    return false
  end
  local features = plans.field(norm, "columns")
  local function is_unfit(operand)
    return operand.dtype ~= "f16" or not View.is_aligned(operand) and operand ~= linear.writes[1]
  end
  return #lists.filter(plans.operands(norm), is_unfit) == 0
    and #lists.filter(plans.operands(linear), is_unfit) == 0
    and not (plans.field(norm, "residual") or plans.field(linear, "residual"))
    and is_same(norm.writes[1], plans.field(linear, "x") --[[@as PlanOperand]])
    and features == plans.field(linear, "in_features")
    and are_constant(norm, "gamma", "beta")
    and are_constant(linear, "w", "bias")
    and plans.field(norm, "x").buffer ~= linear.writes[1].buffer
    and features % 8 == 0
    and features <= MAX_FEATURES
end

---A block's phases do not overlap, so the kernel wins only with one wave of tiles that keeps the device busy.
---@param linear PlanStep
---@param known Catalog
---@param device OfflineDevice
---@return boolean
local function wins_on(linear, known, device)
  if device.runs_fallback then
    return false -- the tuned kernels take too much shared memory for that
  end
  local rows, columns = plans.field(linear, "batch"), plans.field(linear, "out_features")
  local form, f16 = lists.named(known.forms, "norm_linear"), lists.named(known.precisions, "f16")
  for _, variant in ipairs(catalog.variants(form, f16, device.target)) do
    local tile_columns, tile_rows = variant.grid[1][2], variant.grid[2][2]
    local tiles = ((rows + tile_rows - 1) // tile_rows) * ((columns + tile_columns - 1) // tile_columns)
    local share = rows * columns / (device.multiprocessors * tile_rows * tile_columns)
    if variant.name ~= "general" and tiles <= device.multiprocessors and share >= MIN_DEVICE_SHARE then
      return true
    end
  end
  return false
end

---@param norm PlanStep
---@param linear PlanStep
---@param writes_normed boolean
---@return PlanStep
local function joined(norm, linear, writes_normed)
  local normed = writes_normed and norm.writes[1] or nil
  local fields = shapes.joined(
    lists.filter(norm.fields, function(field)
      return FROM_NORM[field.member]
    end),
    normed and { { member = "writes_normed", value = true }, { member = "normed", value = normed } } or {},
    lists.filter(linear.fields, function(field)
      return field.member ~= "x"
    end)
  )
  local origins = shapes.joined(norm.origins, linear.origins)
  return { operation = "norm_linear", origins = origins, fields = fields, writes = { linear.writes[1], normed } }
end

---@param plan Plan
---@return table<Buffer, integer> # how many operands of its steps lie in each
local function count_uses(plan)
  local uses = {}
  for _, step in ipairs(plan.steps) do
    for _, operand in ipairs(plans.operands(step)) do
      uses[operand.buffer] = (uses[operand.buffer] or 0) + 1
    end
  end
  return uses
end

---@param plan Plan whose buffers have no places yet
---@param known Catalog
---@param devices OfflineDevice[]
return function(plan, known, devices)
  local uses, steps, new_position, is_dropped = count_uses(plan), {}, {}, {}
  for position, step in ipairs(plan.steps) do
    local norm = steps[#steps]
    local joins = norm and can_join(norm, step) and #devices == #lists.filter(devices, function(device)
      return wins_on(step, known, device)
    end)
    if joins then
      local normed = norm.writes[1].buffer
      is_dropped[normed] = normed.kind == "arena" and uses[normed] == 2
      steps[#steps] = joined(norm, step, not is_dropped[normed])
    else
      table.insert(steps, step)
    end
    new_position[position] = #steps
  end

  plan.steps = steps
  plan.buffers = lists.filter(plan.buffers, function(buffer)
    return not is_dropped[buffer]
  end)
  plan.values = lists.filter(plan.values, function(value)
    value.step = new_position[value.step]
    return not is_dropped[value.operand.buffer]
  end)
end

-- Gives the buffers between a plan's steps their places in one arena. The search itself is gen/arena.c.
local errors = require("errors")
local lists = require("lists")
local plans = require("model.plan")

local memory = {}

-- A line of the GPU's caches. It is more than any kernel needs to take its fastest path.
memory.ALIGNMENT = 128

local MAX_ARENA_GIB = 256

---The steps during which a buffer must keep its contents, both ends included.
---@class Life
---@field buffer Buffer
---@field bytes integer rounded up to the alignment
---@field first integer
---@field last integer
---@field offset integer?
---@field replaced Life? whose memory this one takes over

---A buffer lives from the first step that names any part of it to the last. So the parts of a concatenation survive
---until all are written, and a step's results share no memory with its inputs, but for the residuals below.
---@param plan Plan
---@param keep_all boolean?
---@return Life[]
local function lives_of(plan, keep_all)
  local lives, life_of = {}, {}
  for position, step in ipairs(plan.steps) do
    for _, operand in ipairs(plans.operands(step)) do
      local buffer = operand.buffer
      if buffer.kind == "arena" and buffer.bytes > 0 then
        if not life_of[buffer] then
          local bytes = -(-buffer.bytes // memory.ALIGNMENT) * memory.ALIGNMENT
          life_of[buffer] = { buffer = buffer, bytes = bytes, first = position }
          lives[#lives + 1] = life_of[buffer]
        end
        life_of[buffer].last = keep_all and #plan.steps or position
      end
    end
  end
  return lives
end

local TAKES_RESIDUAL_AS_Y = { conv = true, linear = true, separable = true, qconv = true, qlinear = true }

---@param step PlanStep
---@return Buffer? residual if it is laid out as y is, and each is a whole buffer that the step names once
---@return Buffer? y
local function replaceable_residual(step)
  local residual, y = plans.field(step, "residual"), plans.field(step, "y")
  if not (TAKES_RESIDUAL_AS_Y[step.operation] and residual) then
    return nil
  end
  ---@cast residual PlanOperand
  ---@cast y PlanOperand
  for _, operand in ipairs(plans.operands(step)) do
    local is_either = operand.buffer == residual.buffer or operand.buffer == y.buffer
    local is_like_y = operand.bytes == y.bytes and operand.dtype == y.dtype and operand.pitch == y.pitch
    if is_either and not ((operand == residual or operand == y) and is_like_y and y.bytes == operand.buffer.bytes) then
      return nil
    end
  end
  return residual.buffer, y.buffer
end

---Lets a layer write y over a residual that nothing reads later. The two then take L2 once, and the dead residual is
---never written back to DRAM.
---@param plan Plan
---@param lives Life[]
---@return Life[] # those that still need a place
local function with_residuals_replaced(plan, lives)
  local life_of = {}
  for _, life in ipairs(lives) do
    life_of[life.buffer] = life
  end
  for position, step in ipairs(plan.steps) do
    local residual, y = replaceable_residual(step)
    local old, new = life_of[residual], life_of[y]
    if old and new and old ~= new and old.last == position and new.first == position then
      new.replaced = old.replaced or old
      new.replaced.last = new.last
    end
  end
  return lists.map(lives, function(life)
    return not life.replaced and life or nil
  end)
end

---@param plan Plan
---@param lives Life[]
---@return integer # the most bytes that are live during one step
local function peak_of(plan, lives)
  local change = {}
  for _, life in ipairs(lives) do
    change[life.first] = (change[life.first] or 0.0) + life.bytes -- as floats, which cannot wrap around
    change[life.last + 1] = (change[life.last + 1] or 0.0) - life.bytes
  end
  local live, peak = 0, 0
  for position, step in ipairs(plan.steps) do
    live = live + (change[position] or 0)
    peak = math.max(peak, live)
    if live > MAX_ARENA_GIB << 30 then
      local node = step.origins[1] and ("the node '%s' (%s)"):format(step.origins[1].name, step.origins[1].op)
      errors.raise(nil, "the tensors at %s take more than the limit of %d GiB", node or step.operation, MAX_ARENA_GIB)
    end
  end
  return math.floor(peak)
end

---Sets the offset of each buffer of the kind "arena", and the plan's arena_bytes and peak_live_bytes.
---@param plan Plan
---@param options { keep_all: boolean? }? keep_all: no memory is used twice, so every tensor can be read after a run
function memory.place(plan, options)
  local keep_all = options and options.keep_all
  local lives = lives_of(plan, keep_all)
  local placed = keep_all and lives or with_residuals_replaced(plan, lives)
  plan.peak_live_bytes = peak_of(plan, placed)
  plan.arena_bytes = host.place_buffers(placed, plan.peak_live_bytes)
  for _, buffer in ipairs(plan.buffers) do
    if buffer.kind == "arena" then
      buffer.offset = 0 -- which stays for one that is empty, or that no step names
    end
  end
  for _, life in ipairs(lives) do
    life.buffer.offset = (life.replaced or life).offset
  end
end

return memory

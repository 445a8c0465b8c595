-- The epilogue's stage that applies the activation: one jump for all of a thread's results.
--
-- A kernel that serves a few activations has each as straight-line code. With all eleven, that would be 60 instructions
-- for each of up to 128 results, many times the rest of the kernel. So in such a kernel only the cheap ones
-- (`is_cheap`) stay straight, and each of the others becomes a short loop of its own.
local activate = require("common.activate")
local flow = require("common.flow")
local lists = require("common.lists")

local activations = {}

local MAX_STRAIGHT = 3 -- activations in a kernel that has no loops
local MAX_PASSES, MIN_PER_PASS = 4, 8 -- more passes mean more moves, and fewer values hide less latency
local F64_PER_PASS = 2 -- its functions are long, and slow enough to make the moves negligible

---@param kernel Kernel
---@param activation Activation
---@param offered integer how many the kernel chooses among
---@param count integer of values
---@return integer
local function passes_for(kernel, activation, offered, count)
  if activation.is_cheap then
    return 1
  elseif kernel.precision.sum.bits == 64 then
    return count % F64_PER_PASS == 0 and count // F64_PER_PASS or count
  end
  local passes = (offered > MAX_STRAIGHT or activation.is_users) and MAX_PASSES or 1 -- a user's may be of any length
  while passes > 1 and (count % passes ~= 0 or count // passes < MIN_PER_PASS) do
    passes = passes // 2
  end
  return passes
end

---Registers cannot be indexed, so each pass takes the values at the front of the list and rotates them to its back.
---After the last pass every value is in its own register again.
---@param kind ElementType
---@param values Register[]
---@param passes integer
---@param apply fun(values: Register[])
local function in_passes(kind, values, passes, apply)
  local per_pass = #values // passes
  flow.do_range(0, passes, 1, function()
    local front = kiln.registers(kind, per_pass, "front")
    for index, register in ipairs(front) do
      ptx [[ mov.$kind $register, ${values[index]}; ]]
    end
    apply(front)
    for index, rotated in ipairs(lists.joined(lists.slice(values, per_pass, #values - per_pass), front)) do
      ptx [[ mov.$kind ${values[index]}, $rotated; ]]
    end
  end)
end

---@param kernel Kernel
---@param args Args
---@param selector Int? for a second activation in one kernel: chooses among all that the operation has
---@param clamps Clamps? which a later stage applies
---@return Stage
function activations.stage(kernel, args, selector, clamps)
  local offered = #(selector and kernel.all_activations or kernel.activations)
  local function apply(vectors)
    kiln.phase("Activation")
    local values = {}
    for _, vector in ipairs(vectors) do
      values = lists.joined(values, vector.values)
    end
    activate(kernel, args, values, selector, function(activation, apply_to)
      local passes = passes_for(kernel, activation, offered, #values)
      flow.when(clamps and clamps.takes(activation) and ~clamps.is_last or pred(true), function()
        if passes == 1 then
          apply_to(values)
        else
          in_passes(kernel.precision.sum, values, passes, apply_to)
        end
      end)
    end)
  end
  return { apply = apply }
end

return activations

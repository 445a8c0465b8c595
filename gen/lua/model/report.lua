-- What a bake says about a model: a summary for the terminal, and NAME.txt, which adds the steps with their nodes.
local lists = require("lists")
local products = require("model.report_products")
local words = require("words")

local report = {}

---@param text string from the model's file
---@return string
local function printable(text)
  return (text:gsub("%c", "?"))
end

---@param plan Plan
---@param outcomes Outcomes
---@return integer launches
---@return integer kernels
---@return integer kernel_bytes
---@return integer scratch_bytes
local function totals(plan, outcomes)
  local launches, kernels, kernel_bytes, scratch_bytes, seen = 0, 0, 0, 0, {}
  for _, step in ipairs(plan.steps) do
    local outcome = outcomes[step] or { launches = 0, scratch_bytes = 0, kernels = {} }
    launches, scratch_bytes = launches + outcome.launches, math.max(scratch_bytes, outcome.scratch_bytes)
    for _, kernel in ipairs(outcome.kernels) do
      local entry, module = kernel.entry, kernel.entry.module
      kernels, kernel_bytes = kernels + (seen[entry] and 0 or 1), kernel_bytes + (seen[module] and 0 or #module.cubin)
      seen[entry], seen[module] = true, true
    end
  end
  return launches, kernels, kernel_bytes, scratch_bytes
end

---@param model DeclaredModel
---@param selected Selected
---@return string
function report.summary(model, selected)
  local row = "  %-12s %-12s %6s %9s %8s %13s %12s %14s"
  local nodes = words.counted(model.node_count, "node")
  local lines = {
    ("%s: %s in %s, %d bytes of weights"):format(model.name, nodes, model.precision, model.weights_bytes),
    row:format("shapes", "device", "steps", "launches", "kernels", "kernel bytes", "arena bytes", "scratch bytes"),
  }
  for _, each in ipairs(model.plans) do
    for _, device in ipairs(selected.devices) do
      local plan = each.plan
      local launches, kernels, kernel_bytes, scratch_bytes = totals(plan, selected.outcomes[device])
      local figures = { #plan.steps, launches, kernels, kernel_bytes, plan.arena_bytes, scratch_bytes }
      table.insert(lines, row:format(each.label, printable(device.title), table.unpack(figures)))
    end
  end
  local targets = {}
  for _, device in ipairs(selected.devices) do
    lists.include(targets, device.target)
  end
  local ways = products.summary(products.verdicts(model.plans[1].plan), targets)
  return table.concat(table.move(ways, 1, #ways, #lines + 1, lines), "\n")
end

---@param lines string[]
---@param index integer from zero, as the runtime's messages count
---@param step PlanStep
---@param selected Selected
local function add_step(lines, index, step, selected)
  table.insert(lines, ("%5d %s"):format(index, step.operation))
  for _, origin in ipairs(step.origins) do
    table.insert(lines, printable(("        node %s (%s)"):format(origin.name, origin.op)))
  end
  for _, device in ipairs(selected.devices) do
    local outcome = selected.outcomes[device][step]
    local names = lists.map(outcome and outcome.kernels or {}, function(kernel)
      return kernel.entry.name .. (kernel.splits > 1 and (" in %d splits"):format(kernel.splits) or "")
    end)
    local line = ("        on %s: %s"):format(printable(device.title), table.concat(names, ", then "))
    lines[#lines + 1] = #names > 0 and line or nil
  end
end

---@param model DeclaredModel
---@param selected Selected
---@return string
function report.steps(model, selected)
  local lines = { report.summary(model, selected) }
  for index, verdict in ipairs(products.verdicts(model.plans[1].plan)) do
    lines[#lines + 1] = index == 1 and "\nThe products:" or nil
    table.insert(lines, printable(("  node %s (%s): %s"):format(verdict.origin.name, verdict.origin.op, verdict.text)))
  end
  for _, each in ipairs(model.plans) do
    local arena = "\nFor the shapes '%s' the arena has %d bytes, and at most %d are live at once."
    table.insert(lines, arena:format(each.label, each.plan.arena_bytes, each.plan.peak_live_bytes))
    table.insert(lines, "The steps:")
    for position, step in ipairs(each.plan.steps) do
      add_step(lines, position - 1, step, selected)
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

return report

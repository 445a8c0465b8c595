-- The devices that a manifest's models are baked for, and the runtime's offline handles on them.
local Graph = require("model.graph")
local bundle = require("bundle")
local lists = require("lists")

local offline = {}

---@class OfflineDevice
---@field title string for a report
---@field target Target
---@field sm integer
---@field multiprocessors integer
---@field name string? as its driver gives it, by which the runtime tells tuning files apart
---@field runs_fallback boolean? it gets the PTX, which lacks the variants that a later GPU may be unable to run

local FUTURE_SM = 999 -- only the fallback PTX serves it
local NO_ASSEMBLER = { version = "", major = math.maxinteger, driver = 0 } -- selection does not depend on it
local MAX_LISTED_REFUSALS = 20

---@param choice TargetChoice
---@param known Catalog
---@return OfflineDevice[]
local function devices_of_target(choice, known)
  local target, counts = choice.target, {}
  for _, device in ipairs(known.devices) do
    for name, count in pairs(device.multiprocessors) do
      counts[name] = count
    end
  end
  return lists.map(choice.models or { target.name }, function(name)
    return { title = name, target = target, sm = target.sm, multiprocessors = counts[name] or target.multiprocessors }
  end)
end

---Those that the manifest names, those that its tuning files were made on, and one for the fallback PTX.
---@param plan Manifest
---@param known Catalog
---@return OfflineDevice[]
function offline.devices(plan, known)
  local devices, seen = {}, {}
  local function add(device)
    local key = ("%d %d"):format(device.sm, device.multiprocessors)
    devices[#devices + 1], seen[key] = (device.name or not seen[key]) and device or nil, true
  end
  for _, tuning in ipairs(plan.tunings) do
    local file = tuning.file
    local title, target = file.device, tuning.target
    add({ title = title, target = target, sm = file.sm, multiprocessors = file.multiprocessors, name = file.device })
  end
  for _, choice in ipairs(plan.targets) do
    lists.map(devices_of_target(choice, known), add)
  end
  if plan.ptx_fallback then
    local newest = plan.targets[#plan.targets].target
    local count = newest.multiprocessors
    add({ title = "a later GPU", target = newest, sm = FUTURE_SM, multiprocessors = count, runs_fallback = true })
  end
  return devices
end

---The tables of a bundle whose modules need not be assembled yet.
---@param plan Manifest
---@param known Catalog
---@param walked Matrix
---@return BundleTables
function offline.tables(plan, known, walked)
  local assemblers = {}
  for _, choice in ipairs(plan.targets) do
    assemblers[choice.target] = NO_ASSEMBLER
  end
  return (bundle.tables(plan, known, walked, assemblers))
end

---@param tables BundleTables
---@param device OfflineDevice
---@return OfflineHandle
function offline.open(tables, device)
  return host.offline.open(tables, device.sm, device.multiprocessors, device.name)
end

---@class Refusal
---@field call StepCall
---@field message string the runtime's

---Stops with a line for each call that the runtime refused, if there are any.
---@param refusals Refusal[]
function offline.report(refusals)
  local lines = {}
  for _, refusal in ipairs(refusals) do
    local origin = refusal.call.step.origins[1]
    local node = origin and Graph.described(origin) .. ": " or ""
    lists.include(lines, ("%s: %s%s"):format(refusal.call.path, node, refusal.message))
    if #lines == MAX_LISTED_REFUSALS then
      break
    end
  end
  if #lines > 0 then
    error({ text = table.concat(lines, "\n") }, 0)
  end
end

return offline

-- Copies from global to shared memory: by cp.async where the target and the width allow, and else through registers.
--
-- Either way a copy has two halves, so that math can run between them. `start` issues the read, and returns a function
-- that finishes the copy. After cp.async that function does nothing; otherwise it stores the registers.
local bits = require("common.bits")
local flow = require("common.flow")

local copy = {}

---@alias FinishCopy fun() call it as late as possible, but before copy.commit

---@param target Target
---@param bytes integer
---@return boolean
function copy.is_async(target, bytes)
  return target.cp_async and bytes >= 4
end

---@param target Target
---@param bytes integer 1, 2, 4, 8 or 16
---@param to Int in shared memory
---@param from Int in global memory that the kernel does not write
---@param valid Predicate where it is false, nothing is read and zeros are written
---@param guard Predicate? where it is false, nothing is written either; `valid` must be false there too
---@param padding Int? a word that is written in place of the zeros
---@return FinishCopy
function copy.start(target, bytes, to, from, valid, guard, padding)
  if not copy.is_async(target, bytes) then
    local held = padding and bits.repeated(bytes, padding) or bits.load("global.nc", bytes, from, valid)
    if padding then
      bits.load_into("global.nc", held, from, valid)
    end
    return function()
      bits.store("shared", held, to, guard)
    end
  end
  local cache = bytes == 16 and "cg" or "ca" -- narrow copies share their sectors, so they keep them in L1
  if padding then
    ptx [[ ${flow.guard(valid)}cp.async.$cache.shared.global [$to], [$from], $bytes; ]]
    bits.store("shared", bits.repeated(bytes, padding), to, guard and guard & ~valid or ~valid)
  else
    ptx [[ ${flow.guard(guard)}cp.async.$cache.shared.global [$to], [$from], $bytes, ${valid:select(bytes, 0)}; ]]
  end
  return function() end
end

---@param pending FinishCopy[]
---@return FinishCopy # that finishes them all
function copy.all(pending)
  return function()
    for _, finish_copy in ipairs(pending) do
      finish_copy()
    end
  end
end

---Closes a group of copies.
---@param target Target
function copy.commit(target)
  if target.cp_async then
    ptx [[ cp.async.commit_group; ]]
  end
end

---Waits, with a barrier, until the whole block's copies have arrived, except for the newest groups.
---@param target Target
---@param groups_in_flight integer
function copy.wait(target, groups_in_flight)
  if target.cp_async then
    ptx [[ cp.async.wait_group $groups_in_flight; ]]
  end
  ptx [[ bar.sync 0; ]]
end

return copy

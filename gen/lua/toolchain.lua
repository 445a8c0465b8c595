-- Finds the assemblers on this machine and picks one for each target.
local errors = require("errors")
local files = require("files")
local lists = require("lists")

local toolchain = {}

---@class Assembler
---@field path string
---@field version string as in 12.6.85
---@field major integer
---@field minor integer
---@field help string lists the targets that it knows
---@field driver integer the oldest that loads its cubins, as cuDriverGetVersion counts

local PROBE_SECONDS = 20
local PACKAGES = { ["11"] = "nvidia-cuda-nvcc-cu11", ["12"] = "nvidia-cuda-nvcc-cu12", ["13"] = "nvidia-cuda-nvcc" }

---@param given string[] from the command line, which then are the only ones
---@return string[]
local function candidate_paths(given)
  if #given > 0 then
    return lists.map(given, function(path)
      local found, why_not = host.real_path(path)
      return found and path or errors.raise(nil, "--ptxas %s", why_not)
    end)
  end
  local paths, pinned = {}, files.installed("libexec/kiln/toolchain")
  for _, name in ipairs(files.list(pinned)) do
    paths[#paths + 1] = pinned .. "/" .. name .. "/ptxas"
  end
  for folder in (os.getenv("PATH") or ""):gmatch("[^:]+") do
    paths[#paths + 1] = folder .. "/ptxas"
  end
  paths[#paths + 1] = (os.getenv("CUDA_HOME") or "/usr/local/cuda") .. "/bin/ptxas"
  local seen = {}
  return lists.filter(paths, function(path)
    local real = host.real_path(path)
    if real and not seen[real] then
      seen[real] = true
      return true
    end
  end)
end

---@param path string
---@param scratch string a folder
---@return Assembler?
---@return string? why_not
local function probe(path, scratch)
  local answers, log = {}, scratch .. "/probe"
  path = path:find("^/") and path or host.real_path(".") .. "/" .. path -- it runs in another folder
  for _, flag in ipairs({ "--version", "--help" }) do
    local child, why_not = host.spawn({ path, flag }, scratch, log, PROBE_SECONDS)
    if not child then
      return errors.raise(nil, "cannot run %s: %s", path, why_not)
    end
    local _, failure = host.wait({ [child] = true })
    answers[flag] = files.read(log) or ""
    if failure then
      return nil, failure .. " " .. answers[flag]:match("[^\n]*")
    end
  end
  local version, major, minor = answers["--version"]:match("V((%d+)%.(%d+)%.%d+)")
  if not version then
    return nil, "does not report a ptxas version"
  end
  major, minor = math.tointeger(major), math.tointeger(minor)
  -- From CUDA 11 on, any driver of the same major will do.
  local driver = major * 1000 + (major >= 11 and 0 or minor * 10)
  return { path = path, version = version, major = major, minor = minor, help = answers["--help"], driver = driver }
end

---@param version string
---@param release string one, two or three numbers
---@return boolean
local function is_among(version, release)
  return (version .. "."):sub(1, #release + 1) == release .. "."
end

---@param choice TargetChoice
---@param found Assembler[]
---@param rejected string[]
local function explain_absence(choice, found, rejected)
  local seen = lists.map(found, function(assembler)
    return ("%s is %s"):format(files.shown(assembler.path), assembler.version)
  end)
  table.move(rejected, 1, #rejected, #seen + 1, seen)
  local release = choice.release or choice.ideal
  local lines = {
    ("%s needs ptxas %s, and there is none here that knows it"):format(choice.target.name, release),
    "found: " .. (#seen > 0 and table.concat(seen, "; ") or "no ptxas at all"),
    "pass --ptxas FILE: a CUDA toolkit, JetPack's too, has one in /usr/local/cuda/bin",
  }
  local package = PACKAGES[release:match("^%d+")]
  if package then
    local version = release:find("%..*%.") and release or release .. ".*"
    lines[#lines + 1] = ("or fetch NVIDIA's: pip install --no-deps --target DIR '%s==%s'"):format(package, version)
  end
  if is_among(choice.target.ptxas, release) then
    lines[#lines + 1] = "or, in Kiln's source folder, run `make setup`"
  end
  errors.raise(choice.where, "%s", table.concat(lines, "\n  "))
end

---@param choices TargetChoice[]
---@param given string[]
---@param scratch string
---@return table<Target, Assembler>
---@return string[] notes
function toolchain.choose(choices, given, scratch)
  local paths, found, rejected, chosen, notes = candidate_paths(given), {}, {}, {}, {}
  local function best_for(choice)
    local best
    for _, assembler in ipairs(found) do
      if
        assembler.help:find("'" .. choice.target.name .. "'", 1, true)
        and (not choice.release or is_among(assembler.version, choice.release))
      then
        if is_among(assembler.version, choice.ideal) then
          return assembler, true
        elseif not best or assembler.major * 100 + assembler.minor < best.major * 100 + best.minor then
          best = assembler -- the older, the more drivers load it
        end
      end
    end
    return best, false
  end
  for _, choice in ipairs(choices) do
    local best, is_ideal = best_for(choice)
    while not is_ideal and #paths > 0 do
      local path = table.remove(paths, 1)
      local assembler, why_not = probe(path, scratch)
      found[#found + 1] = assembler
      rejected[#rejected + 1] = why_not and files.shown(path) .. " " .. why_not
      best, is_ideal = best_for(choice)
    end
    chosen[choice.target] = best or explain_absence(choice, found, rejected)
    if not is_ideal then
      local note = "%s uses ptxas %s (%s), since %s is not here; it needs a driver for CUDA %d or later"
      notes[#notes + 1] =
        note:format(choice.target.name, best.version, files.shown(best.path), choice.ideal, best.major)
    end
  end
  return chosen, notes
end

return toolchain

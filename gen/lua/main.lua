-- One run of the generator, from options to summary.
local assemble = require("assemble")
local bundle = require("bundle")
local catalog = require("catalog")
local errors = require("errors")
local files = require("files")
local headers = require("headers")
local manifest = require("manifest")
local matrix = require("matrix")
local output = require("output")
local rewrite = require("rewrite")
local sandbox = require("sandbox")
local toolchain = require("toolchain")

---@alias Options table<string, string[]> each option's values, in the order given

local CLEAR_LINE = "\r\27[K"

---@param options Options
---@param name string
---@return string?
local function option(options, name)
  return options[name] and options[name][#options[name]]
end

---@param options Options
---@param name string
---@param default integer
---@return integer
local function count_option(options, name, default)
  local count = math.tointeger(option(options, name) or default)
  if not count or count < 1 or count > 1 << 20 then
    errors.raise(nil, "--%s takes a whole number above zero, not '%s'", name, option(options, name))
  end
  return count or default
end

---@param options Options
---@return string
local function own_templates(options)
  local given = option(options, "templates")
  local found = given and host.real_path(given .. "/targets.lua")
    or not given and files.beside_program("share/kiln/templates/targets.lua", "templates/targets.lua")
  if not found then
    errors.raise(nil, "cannot find Kiln's templates %s; name their folder with --templates", given and "in " .. given or "beside the program")
  end
  return files.parent(found or "")
end

---@param done integer
---@param total integer
---@param name string
local function show_progress(done, total, name)
  local filled = 20 * done // total
  io.stderr:write(CLEAR_LINE, ("[%s%s] %d/%d %s"):format(("#"):rep(filled), (" "):rep(20 - filled), done, total, name):sub(1, 79))
  io.stderr:write(done == total and CLEAR_LINE or "")
end

---@param path string
---@param targets BakedTarget[]
---@param assembled integer
---@param modules integer
local function summarise(path, targets, assembled, modules)
  local row, cells, kernels, bytes = "  %-12s %7s %8s %11s  %-8s %s", 0, 0, 0
  print(row:format("target", "cells", "kernels", "bytes", "ptxas", "oldest driver"))
  for _, baked in ipairs(targets) do
    local driver = ("CUDA %d.%d"):format(baked.assembler.driver // 1000, baked.assembler.driver % 1000 // 10)
    print(row:format(baked.name, baked.cells, baked.kernels, baked.bytes, baked.is_text and "(PTX)" or baked.assembler.version, driver))
    cells, kernels, bytes = cells + baked.cells, kernels + baked.kernels, bytes + baked.bytes
  end
  print(("%s: %d cells, %d kernels, %d bytes (%d modules assembled, %d from the cache)"):format(
    path, cells, kernels, bytes, assembled, modules - assembled))
end

---@param plan Manifest
---@param assemblers table<Target, Assembler>
---@param lock string? where the lock file goes
---@return string
local function digest_of_inputs(plan, assemblers, lock)
  local inputs = { files.read("/proc/self/exe") or "", lock and files.read(lock) or "", table.concat(sandbox.sources, "\0") }
  for _, choice in ipairs(plan.targets) do
    inputs[#inputs + 1] = choice.target.name .. " " .. assemblers[choice.target].version
  end
  return files.digest(table.concat(inputs, "\0"))
end

---@param options Options
---@param plan Manifest
---@param known Catalog
---@param folder string
local function bake(options, plan, known, folder)
  files.make_folders(folder)
  local locked, why_not = host.lock(folder)
  if not locked then
    errors.raise(nil, "cannot lock %s", why_not)
  end
  local scratch = host.real_path(folder) .. "/.scratch"
  files.remove_folder(scratch)
  files.make_folders(scratch)
  local _ <close> = setmetatable({}, {
    __close = function()
      files.remove_folder(scratch)
    end,
  })

  local timeout, bundle_path = count_option(options, "timeout", 300), folder .. "/kiln_bundle.c"
  local assemblers, notes = toolchain.choose(plan.targets, options.ptxas or {}, scratch, timeout)
  for _, note in ipairs(notes) do
    io.stderr:write("note: ", note, "\n")
  end
  local lock = not options.targets and option(options, "lock") or nil -- it describes the whole manifest
  if output.is_current(folder, digest_of_inputs(plan, assemblers, lock)) then
    return options.quiet or print(bundle_path .. " is up to date")
  end

  local walked = matrix.walk(plan, known)
  local assembled = assemble.all(walked.modules, {
    assemblers = assemblers, cache = option(options, "cache") or folder .. "/.cache", scratch = scratch,
    jobs = count_option(options, "jobs", host.cores()), timeout = timeout,
    progress = host.on_terminal and not options.quiet and show_progress or function() end,
  })
  local source, targets = bundle.source(plan, known, walked, assemblers)
  local products = {}
  for _, module in ipairs(walked.modules) do
    local stem = "kernels/" .. module.target.name .. "/" .. module.name
    products[#products + 1] = { name = stem .. ".ptx", contents = module.ptx }
    products[#products + 1] = { name = stem .. ".cubin", contents = module.cubin }
  end
  products[#products + 1] = { name = "kiln_bundle.h", contents = headers.bundle(plan, known), durable = true }
  products[#products + 1] = { name = "kiln_bundle.c", contents = source, durable = true }
  if lock then
    files.replace(lock, headers.lock(walked))
  end
  output.publish(folder, scratch, digest_of_inputs(plan, assemblers, lock), products)
  return options.quiet or summarise(bundle_path, targets, assembled, #walked.modules)
end

---@param options Options
local function run(options)
  local path, folder = option(options, "manifest"), option(options, "output")
  local template, args_header = option(options, "rewrite"), option(options, "args-header")
  if template then
    return io.write(rewrite(sandbox.read(template), template))
  elseif path and #options.manifest > 1 then
    errors.raise(nil, "one manifest at a time, not %s", table.concat(options.manifest, " and "))
  elseif (path or not args_header) and not (path and folder and folder ~= "") then
    errors.raise(nil, "name a manifest and an output folder: kiln-gen MANIFEST -o DIR")
  end
  local plan = path and manifest.read(path)
  local known = catalog.load({ own_templates(options), table.unpack(plan and plan.folders or {}) }, path and host.real_path(path))
  if args_header then
    files.replace(args_header, headers.args(known))
  end
  if plan and folder then
    manifest.resolve(plan, known, option(options, "targets"))
    bake(options, plan, known, folder)
  end
end

---@param options Options
---@return integer exit_status
return function(options)
  local ok, failure = xpcall(run, function(failure)
    return type(failure) == "table" and failure.text or debug.traceback("kiln-gen: internal error: " .. tostring(failure))
  end, options)
  if not ok then
    io.stderr:write(host.on_terminal and CLEAR_LINE or "", tostring(failure), "\n")
  end
  return ok and 0 or 1
end

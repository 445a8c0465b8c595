-- The drop-in: the runtime and one bundle as kiln.c and kiln.h.
local files = require("files")
local headers = require("headers")
local lists = require("lists")

local amalgamate = {}

local PUBLIC = "runtime/include/kiln.h"
local PUBLIC_FOR_MODELS = "runtime/include/kiln_model.h"

---@return string
local function opening()
  local licence = host.embedded.LICENSE
  return headers.NOTICE .. (licence and "/*\n" .. licence .. "*/\n" or "")
end

---@return string[] names of the operations that a program holds only if it uses them
local function optional_operations()
  local list = host.embedded["runtime/src/schema.h"]:match("#define KILN_OPTIONAL_OPERATIONS%(X%)(.-)\n\n")
  local names = {}
  for name in list:gmatch("X%([%w_]+, ([%w_]+)%)") do
    names[#names + 1] = name
  end
  return names
end

---@param plan Manifest
---@return boolean
function amalgamate.has_models(plan)
  return #(plan.models or {}) > 0
end

---@param plan Manifest
---@return table<string, boolean> paths of the optional parts that the manifest does not use
local function unused_files(plan)
  local baked, unused, has_expression, has_epilogue = {}, {}, false, false
  for _, request in ipairs(plan.requests) do
    baked[request.form.name] = true
    has_expression = has_expression or request.form.expression ~= nil
    has_epilogue = has_epilogue or request.form.layer ~= nil
  end
  for _, name in ipairs(optional_operations()) do
    unused[("runtime/src/ops/%s.c"):format(name)] = not baked[name]
  end
  local reads_packed_weights = baked.packed_linear or baked.packed_embedding or baked.decode_linear or baked.decode_qkv
  unused["runtime/src/pack_weights.c"] = not reads_packed_weights
  unused["runtime/src/expression.c"] = not has_expression
  unused["runtime/src/expression_walk.c"] = not has_expression
  unused["runtime/src/expression_epilogue.c"] = not has_epilogue
  for path in pairs(host.embedded) do
    unused[path] = unused[path] or path:find("^runtime/src/model_") and not amalgamate.has_models(plan)
  end
  return unused
end

---The runtime's C files in turn, with each header in the place where it is first included.
---@param unused table<string, boolean> paths to leave out
---@return string
local function runtime_text(unused)
  local unread = { ["runtime/src/kiln_args.h"] = host.embedded["generated/kiln_args.h"] }
  for path, text in pairs(host.embedded) do
    unread[path] = text
  end
  local function take(path)
    local text = unread[path]
    unread[path] = ""
    return text == "" and ""
      or ("\n/* ==== %s ==== */\n%s"):format(path:match("[^/]*$"), text):gsub('\n#include "([^"]+)"', function(name)
        local beside = (files.parent(path) .. "/" .. name):gsub("[^/]+/%.%./", "")
        local is_public = host.embedded["runtime/include/" .. name] ~= nil
        return is_public and "" or take(unread[beside] and beside or "runtime/src/" .. name)
      end)
  end
  return table.concat(lists.map(lists.keys(host.embedded), function(path)
    return path:find("^runtime/src/.*%.c$") and not unused[path] and take(path) or nil
  end))
end

---Lets several amalgamations link into one program. The linker keeps one copy of each public function, and whatever
---else could have a symbol is renamed after the bundle.
---@param plan Manifest
---@param runtime string
---@return string
local function linkage(plan, runtime)
  local lines, settled = {}, {}
  local public = host.embedded[PUBLIC] .. (amalgamate.has_models(plan) and host.embedded[PUBLIC_FOR_MODELS] or "")
  for name in public:gmatch("\nKILN_API [^(]-(kiln_[%w_]+)%(") do
    lines[#lines + 1] = "#pragma weak " .. name
  end
  for name in public:gmatch("kiln_[%w_]+") do
    settled[name] = true
  end
  for name in runtime:gmatch("#define (kiln_[%w_]+)") do
    settled[name] = true
  end
  for _, name in ipairs(optional_operations()) do -- weak too, so that any copy's kiln_run finds another's
    settled[("kiln_%s_operation"):format(name)] = true
  end
  local symbols = { "%f[%w_](kiln_[%w_]+)%(", "\nextern [^;(]-(kiln_[%w_]+)[[;]", "\nconst [%w_]+ (kiln_[%w_]+) =" }
  for _, pattern in ipairs(symbols) do
    for name in runtime:gmatch(pattern) do
      lines[#lines + 1] = not settled[name] and ("#define %s %s_in_%s"):format(name, name, plan.name) or nil
      settled[name] = true
    end
  end
  return "/* So that several of these files can link into one program. */\n" .. table.concat(lines, "\n") .. "\n"
end

---@param plan Manifest
---@param known Catalog
---@return string
function amalgamate.header(plan, known)
  return opening() .. host.embedded[PUBLIC] .. "\n" .. headers.bundle(plan, known)
end

---The text of kiln_model.h, which lies beside kiln.h if the manifest has models.
---@return string
function amalgamate.model_header()
  return opening() .. host.embedded[PUBLIC_FOR_MODELS]
end

---All of kiln.c that comes before the bundle's tables.
---@param plan Manifest
---@return string
function amalgamate.runtime(plan)
  local runtime = runtime_text(unused_files(plan))
  return table.concat({
    opening(),
    ("#define %s /* the names of a user's own templates could clash with the runtime's */"):format(headers.guard(plan)),
    ('#include "%s"\n'):format(amalgamate.has_models(plan) and "kiln_model.h" or "kiln.h"),
    linkage(plan, runtime),
    runtime,
    "/* ==== The bundle ==== */",
  }, "\n")
end

return amalgamate

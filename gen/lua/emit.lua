-- Instantiates templates: collects what their ptx statements say, and wraps it into entries and modules.
local arguments = require("arguments")
local draft = require("draft")
local lists = require("lists")

local emit = {}

---@type table<string, string[]> for a line of a template: its text and its splices in turn
local pieces_of = {}

---@param text string
---@return string[]
local function split(text)
  local pieces, copied, at = {}, 0, text:find("$", 1, true)
  while at do
    local splice = text:match("^%b{}", at + 1) or text:match("^[%a_][%w_]*", at + 1) or ""
    pieces[#pieces + 1] = text:sub(copied + 1, at - 1)
    pieces[#pieces + 1] = "$" .. splice
    copied = at + #splice
    at = text:find("$", copied + 1, true)
  end
  pieces[#pieces + 1] = text:sub(copied + 1)
  pieces_of[text] = pieces
  return pieces
end

---@param value any
---@param splice string as the template spells it
---@return string
local function spelt(value, splice)
  if type(value) == "string" then
    return value
  elseif math.type(value) == "integer" or type(value) == "table" and (getmetatable(value) or {}).__tostring then
    return tostring(value)
  elseif type(value) == "table" and #value > 0 then
    local items = {}
    for index = 1, #value do
      items[index] = spelt(value[index], splice .. "[" .. index .. "]")
    end
    return "{" .. table.concat(items, ", ") .. "}"
  end
  local found = type(value) == "number" and "the float " .. value .. " (use // to divide)"
    or type(value) == "table" and "a table with no list"
    or tostring(value)
  error(("%s is %s; a splice takes a string, an integer or a list of them"):format(splice, found), 0)
end

---One line of PTX, as the rewriter calls it.
---@param text string
---@param ... any the value of each splice
function emit.ptx(text, ...)
  local pieces, values = pieces_of[text] or split(text), { ... }
  local line = pieces[1]
  for index = 2, #pieces, 2 do
    line = line .. spelt(values[index // 2], pieces[index]) .. pieces[index + 1]
  end
  draft.write(line)
end

---The top of a kernel: its registers, and the loads of the parameters that it read from `args`.
---An outside template may also name a parameter's register in its PTX, as %count, so those are looked for in the text.
---@param entry Entry
---@param body Draft
---@return string[]
local function declarations(entry, body)
  local mentioned = {}
  for name in (entry.finds_params_in_text and table.concat(body.lines, "\n") or ""):gmatch("%%([%w_]+)") do
    mentioned[name] = true
  end
  local lines = lists.map(body.banks, function(bank)
    return ("  .reg .%s %%%s<%d>;"):format(bank.type, bank.stem, bank.count)
  end)
  for _, field in ipairs(entry.params.fields) do
    if body.used_params[field.name] or mentioned[field.name] then
      local real = entry.precision.sum.bits == 64 and not entry.precision.is_integer and "f64" or "f32"
      local kind, load = field.type.ptx or real, "  .reg .%s %%%s;  ld.param.%s %%%s, [args+%d];"
      lines[#lines + 1] = load:format(kind, field.name, kind, field.name, field.offset)
    end
  end
  return lines
end

---@param entry Entry
---@param add fun(line: string, origin: string[]?)
---@param traced boolean?
local function write_entry(entry, add, traced)
  local variant = entry.variant
  local body = draft.collect(function()
    variant.body(entry, arguments.args(entry.params), arguments.thread())
  end, traced)
  add("")
  add((".visible .entry %s(.param .align 8 .b8 args[%d]"):format(entry.name, entry.params.size))
  for index in ipairs(variant.tensor_maps or {}) do
    add((", .param .align 64 .b8 tensor_map%d[128]"):format(index - 1))
  end
  local min_resident = variant.min_resident or 1
  if type(min_resident) == "function" then
    min_resident = min_resident(entry)
  end
  add((") .maxntid %d, 1, 1 .minnctapersm %d"):format(variant.threads, min_resident))
  add("{")
  for _, line in ipairs(declarations(entry, body)) do
    add(line)
  end
  for index, line in ipairs(body.lines) do
    add(line, body.origins and body.origins[index])
  end
  add("  ret;")
  add("}")
end

---@param module Module
---@param traced boolean? also find where each line came from, which is slow
---@return string ptx
---@return table<integer, string[]> origins by line number
function emit.module(module, traced)
  local lines, origins, number, variant = {}, {}, 0, module.variant
  local function add(line, origin)
    lines[#lines + 1] = line
    for _ in (traced and line .. "\n" or ""):gmatch("\n") do -- a splice may bring line breaks
      number = number + 1
      origins[number] = origin
    end
  end
  add(".version " .. (variant.ptx_version or module.target.ptx_version))
  add(".target " .. module.arch)
  add(".address_size 64")
  if (variant.shared or 0) > 0 then
    add((".extern .shared .align %d .b8 smem[];"):format(variant.shared_alignment or 128))
  end
  for _, entry in ipairs(module.entries) do
    write_entry(entry, add, traced)
  end
  return table.concat(lines, "\n") .. "\n", origins
end

return emit

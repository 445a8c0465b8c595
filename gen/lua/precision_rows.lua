-- The templates' precisions and forms as C initialisers, which the runtime checks dtypes against.
local catalog = require("catalog")
local lists = require("lists")

local precision_rows = {}

-- In the order of kiln_role.
local ROLES = { "input", "weight", "sum", "bias", "output" }

---The runtime prefers the first row that fits, and a math mode fits only where it was asked for, so modes come first.
---@param precisions Precision[]
---@return Precision[]
local function by_preference(precisions)
  local modes, others = {}, {}
  for _, precision in ipairs(precisions) do
    table.insert(precision.mode_of and modes or others, precision)
  end
  return table.move(others, 1, #others, #modes + 1, modes)
end

---@param name string
---@param rows string[]
---@return string
local function list_macro(name, rows)
  return ("\n#define %s \\\n    %s\n"):format(name, table.concat(rows, ", \\\n    "))
end

---@param precisions Precision[]
---@param holds fun(precision: Precision): boolean
---@return integer # a bit for each row for which it holds
local function set_of(precisions, holds)
  local set = 0
  for row, precision in ipairs(precisions) do
    set = set | (holds(precision) and 1 << (row - 1) or 0)
  end
  return set
end

---@param precision Precision
---@return boolean
local function is_uniform(precision)
  return not (precision.mode_of or precision.is_mixed)
end

---@param form Form
---@param precisions Precision[]
---@return string
local function form_macro(form, precisions)
  local set = set_of(precisions, function(precision)
    return catalog.has_precision(form, precision)
  end)
  local line = '#define KILN_FORM_%s {"%s", "%s", "%s", 0x%x, %d}\n'
  local prefetch = form.params.by_name.prefetch_first
  local prefetch_offset = prefetch and prefetch.offset or 0
  return line:format(form.symbol:upper(), form.name, form.class or "", form.layout or "", set, prefetch_offset)
end

---@param known Catalog
---@return string c
function precision_rows.macros(known)
  local precisions, dtypes = by_preference(known.precisions), {}
  local rows = lists.map(precisions, function(precision)
    local constants = lists.map(ROLES, function(role)
      local number = precision[role]
      local constant = "KILN_" .. number.name:upper()
      lists.include(dtypes, ('[%s] = {"%s", %d}'):format(constant, number.name, number.bits))
      return constant
    end)
    local math_mode = precision.mode_of and precision.name:upper() or "DEFAULT"
    return ('{"%s", KILN_MATH_%s, {%s}}'):format(precision.name, math_mode, table.concat(constants, ", "))
  end)
  local forms = lists.map(known.forms, function(form)
    return not form.is_users and form_macro(form, precisions) or nil
  end)
  return table.concat({
    list_macro("KILN_DTYPE_ROWS", dtypes),
    list_macro("KILN_PRECISION_ROWS", rows),
    "\n/* A bit for each row of those whose tensors all have one dtype. Every dtype has one such row. */\n",
    ("#define KILN_UNIFORM_PRECISIONS 0x%x\n"):format(set_of(precisions, is_uniform)),
    "\n/* Operation, class, layout, and a bit for each row of KILN_PRECISION_ROWS that the form has kernels for. */\n",
    table.concat(forms),
  })
end

return precision_rows

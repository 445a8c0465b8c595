-- The shape of what templates declare, so that a misspelt key is an error and never silence.
local errors = require("errors")
local lists = require("lists")

local schema = {}

-- A type, or several with '|'; '?' marks what may be left out. A word is safe in C, in PTX and in a path, and a name is
-- a word that can also start an identifier.
local SHAPES = {
  activation = { name = "name", aliases = "texts?", is_cheap = "boolean?", apply = "function" },
  operation = {
    name = "name",
    aliases = "texts?",
    class = "word?",
    layout = "word?",
    precisions = "texts?",
    activations = "string?",
    params = "table",
    variants = "function|table",
    optional = "boolean?",
  },
  variant = {
    name = "word",
    aliases = "words?",
    kernel = "name?",
    threads = "integer",
    min_resident = "integer|function?",
    shared = "integer?",
    shared_alignment = "integer?",
    requires = "table?",
    grid = "table",
    team = "table?",
    depth = "table?",
    cost = "table?",
    partial_bytes = "integer?",
    finishes_in_splits = "boolean?",
    persistent = "boolean?",
    tensor_maps = "table?",
    arch_suffix = "word?",
    ptx_version = "version?",
    body = "function",
  },
  cost = {
    setup = "number?",
    step = "number?",
    latency = "number?",
    merge = "number?",
    setup_instructions = "number?",
    step_instructions = "number?",
    setup_bytes = "number?",
    step_bytes = "number?",
    step_weight_bytes = "number?",
    steps_in_flight = "number?",
    step_wgmma = "number?",
  },
  ["tensor map"] = {
    address = "string",
    columns = "string",
    rows = "string",
    batches = "string",
    row_bytes = "string",
    batch_bytes = "string",
    box_columns = "integer",
    box_rows = "integer",
  },
}

local PATTERNS = { word = "^[%l%d_]+$", name = "^%l[%l%d_]*$", text = "", version = "^%d+%.%d$" }
local MAX_LIST = 1000
local WORDING = {
  word = "up to 64 of a-z, 0-9 and _",
  name = "up to 64 of a-z, 0-9 and _, starting with a letter",
  words = "a list of names, each up to 64 of a-z, 0-9 and _",
  texts = "a list of strings of up to 64 characters",
  version = 'a string such as "7.4"',
  integer = "a whole number from 0 to 2^32 - 1",
  number = "a number from 0 to 1e30",
  boolean = "true or false",
}

---In the order of their codes in the bundle format.
schema.TESTS = { "multiple_of", "at_least", "at_most", "equals" }

---@param value any
---@param kind string
---@return boolean
local function is(value, kind)
  if PATTERNS[kind] then
    return type(value) == "string" and #value <= 64 and value:find(PATTERNS[kind]) ~= nil
  elseif kind == "words" or kind == "texts" then
    return type(value) == "table" and #value <= MAX_LIST and #lists.filter(value, function(item)
      return is(item, kind:sub(1, -2))
    end) == #value
  elseif kind == "number" then
    return type(value) == "number" and value >= 0 and value <= 1e30
  elseif kind == "integer" then
    return math.type(value) == "integer" and value >= 0 and value < 1 << 32
  end
  return type(value) == kind
end

---@param what "activation"|"operation"|"variant"|"cost"|"tensor map"
---@param declared any
---@param where string
function schema.check(what, declared, where)
  local shape = SHAPES[what]
  if type(declared) ~= "table" then
    errors.raise(where, "the %s must be a table, not %s", what, type(declared))
  end
  for _, key in ipairs(lists.keys(declared)) do
    if not shape[key] then
      errors.unknown(where, what .. " key", key, lists.keys(shape))
    end
  end
  for _, key in ipairs(lists.keys(shape)) do
    local value, fits = declared[key], declared[key] == nil and shape[key]:find("?", 1, true)
    for kind in shape[key]:gmatch("%a+") do
      fits = fits or is(value, kind)
    end
    if not fits then
      local needed = shape[key]:gsub("%?", ""):gsub("%a+", function(kind)
        return WORDING[kind] or ("a " .. kind)
      end)
      local found = value == nil and "missing" or type(value) == "string" and ("%q"):format(value) or value
      found = (type(value) == "table" or type(value) == "function") and "a " .. type(value) or found
      local line = value == nil and where or errors.near(where, key)
      errors.raise(line, "the %s's '%s' is %s; it takes %s", what, key, found, (needed:gsub("|", " or ")))
    end
  end
end

---@param block Params
---@param name any
---@param where string
function schema.check_field(block, name, where)
  if not (block.by_name[name] and block.by_name[name].type.unsigned) then
    errors.unknown(
      where,
      "unsigned parameter",
      name,
      lists.names(lists.filter(block.fields, function(field)
        return field.type.unsigned and field.offset >= block.members[1].group.size
      end))
    )
  end
end

---@param variant Variant with a team
---@param block Params
---@param where string
local function check_team(variant, block, where)
  local team = variant.team --[[@as TeamSize]]
  local is_complete = #lists.keys(team) == (team.max_threads and 5 or 4)
  for _, key in ipairs({ "per_access", "per_thread", "min_threads" }) do
    is_complete = is_complete and is(team[key], "integer") and team[key] > 0
  end
  if not is_complete then
    errors.raise(
      errors.near(where, "team"),
      'a team is written { "parameter", per_access = 8, per_thread = 16, min_threads = 4 }, with numbers above zero'
    )
  elseif variant.threads & variant.threads - 1 ~= 0 or variant.grid[1][2] % variant.threads ~= 0 then
    errors.raise(where, "with a team, threads must be a power of two that divides the tile of the grid's first axis")
  end
  local max_threads = team.max_threads or variant.threads
  if not is(max_threads, "integer") or max_threads == 0 or variant.threads % max_threads ~= 0 then
    errors.raise(errors.near(where, "max_threads"), "a team's max_threads must divide the block's threads")
  end
  schema.check_field(block, team[1], where)
end

---@param variant Variant
---@param block Params
---@param where string
function schema.check_variant(variant, block, where)
  schema.check("variant", variant, where)
  schema.check("cost", variant.cost or {}, where)
  if variant.threads < 1 or variant.threads > 1024 then
    errors.raise(errors.near(where, "threads"), "threads is %d; a block has 1 to 1024", variant.threads)
  elseif #variant.grid < 1 or #variant.grid > 4 then
    errors.raise(
      errors.near(where, "grid"),
      'grid has %d axes; it takes 1 to 4, each { "parameter", tile }',
      #variant.grid
    )
  elseif variant.partial_bytes and not variant.depth then
    errors.raise(where, "partial_bytes needs a depth to split")
  elseif variant.finishes_in_splits and not variant.partial_bytes then
    errors.raise(where, "finishes_in_splits needs partial_bytes")
  elseif #(variant.tensor_maps or {}) > 2 then
    errors.raise(where, "a kernel takes at most 2 tensor maps")
  end
  for _, axis in ipairs(table.move({ variant.depth }, 1, 1, #variant.grid + 1, { table.unpack(variant.grid) })) do
    if type(axis) ~= "table" or not is(axis[2], "integer") or axis[2] == 0 then
      errors.raise(where, 'an axis is written { "parameter", tile }, with a tile of 1 or more')
    end
    schema.check_field(block, axis[1], where)
  end
  if variant.team then
    check_team(variant, block, where)
  end
  for _, map in ipairs(variant.tensor_maps or {}) do
    schema.check("tensor map", map, where)
    for _, key in ipairs({ "address", "columns", "rows", "batches", "row_bytes", "batch_bytes" }) do
      schema.check_field(block, map[key], where)
    end
  end
  if #lists.keys(variant.requires or {}) ~= #(variant.requires or {}) then
    errors.raise(errors.near(where, "requires"), 'requires is a list, as in { { "parameter", multiple_of = 16 } }')
  end
  for _, rule in ipairs(variant.requires or {}) do
    if type(rule) ~= "table" or #lists.keys(rule) < 2 then
      errors.raise(where, 'a requirement is written { "parameter", multiple_of = 16 }')
    end
    schema.check_field(block, rule[1], where)
    for _, key in ipairs(lists.keys(rule)) do
      local value = rule[key]
      if key ~= 1 and not lists.find(schema.TESTS, key) then
        errors.unknown(where, "requirement", key, schema.TESTS)
      elseif key ~= 1 and (math.type(value) ~= "integer" or value < (key == "multiple_of" and 1 or 0)) then
        errors.raise(where, "the requirement %s = %s on '%s' needs a whole number", key, value, rule[1])
      end
    end
  end
end

return schema

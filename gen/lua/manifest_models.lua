-- Reads the key `models` of a manifest, and writes that key for a model that the command line names.
local c_text = require("model.c_text")
local errors = require("errors")
local files = require("files")
local lists = require("lists")
local read_frames = require("manifest_frames")
local shape = require("manifest_shape")
local words = require("words")

local manifest_models = {}

---@class ShapeSet
---@field label string
---@field shapes table<string, integer[]> by the names of inputs

---How the weights of a float model's linear layers are quantised.
---@class WeightPacking
---@field bits integer
---@field group_size integer
---@field zero_points boolean

---@class DeclaredModel: ModelToEmit
---@field where string
---@field path string of its ONNX file
---@field name string
---@field precision string
---@field shape_sets ShapeSet[]
---@field embed boolean
---@field optimise boolean
---@field keep_tensors boolean
---@field keep_variants boolean
---@field keep_f32 table<string, boolean> by the names of nodes
---@field packing WeightPacking?
---@field frames table<string, Frame> by the names of inputs
---@field file OnnxFile? set while it is baked, as are the following
---@field node_count integer
---@field plans { label: string, plan: Plan }[]
---@field bundle string the name of the one that has its kernels
---@field weights_bytes integer

local KEYS = {
  "embed_weights", "file", "frames", "group_size", "keep_f32", "keep_tensors", "keep_variants", "name", "optimise",
  "precision", "shapes", "weights", "zero_points",
}
local WEIGHTS = {
  { name = "int4", aliases = { "i4", "4", "4bit", "4-bit", "q4" }, bits = 4 },
  { name = "int8", aliases = { "i8", "8", "8bit", "8-bit", "q8" }, bits = 8 },
}
local PRECISIONS = {
  { name = "f16", aliases = { "fp16", "half", "float16" } },
  { name = "f32", aliases = { "fp32", "float", "float32" } },
  { name = "bf16", aliases = { "bfloat16" } },
}
local MAX_NAME_BYTES, MAX_EXTENT = 48, (1 << 31) - 1

-- The options that describe a model on the command line.
local OPTIONS = {
  "embed-weights", "keep-f32", "keep-tensors", "keep-variants", "model", "name", "no-optimise", "precision", "shape",
  "weights",
}

---@param name any
---@return boolean
local function is_c_name(name)
  return type(name) == "string" and #name <= MAX_NAME_BYTES and name:find("^%a[%w_]*$") ~= nil
end

---@param path string
---@return string
local function name_from_file(path)
  return c_text.model_name((path:match("[^/]*$"):gsub("%.[^.]*$", "")))
end

---@param where string
---@param written any
---@return table<string, integer[]>
local function read_shapes(where, written)
  for _, input in ipairs(lists.keys(type(written) == "table" and written or { written })) do
    if type(input) ~= "string" then
      errors.raise(where, "shapes go by the names of inputs, as in shapes = { images = { 1, 3, 640, 640 } }")
    end
    local extents = written[input]
    local is_valid = type(extents) == "table" and #lists.keys(extents) == #extents
    for _, extent in ipairs(is_valid and extents or {}) do
      is_valid = is_valid and math.type(extent) == "integer" and extent >= 0 and extent <= MAX_EXTENT
    end
    if not is_valid then
      errors.raise(where, "the shape of '%s' must be a list of whole numbers below 2^31", errors.shown_word(input))
    end
  end
  return written
end

---A table from inputs to shapes is one set, and a table of those is several.
---@param where string
---@param written any
---@return ShapeSet[]
local function read_shape_sets(where, written)
  local first = type(written) == "table" and written[lists.keys(written)[1]]
  if type(first) ~= "table" or type(lists.keys(first)[1]) ~= "string" then
    return { { label = "default", shapes = read_shapes(where, written) } }
  end
  return lists.map(lists.keys(written), function(label)
    if not is_c_name(label) then
      local rule = "use up to 48 letters, digits and _, starting with a letter"
      errors.raise(where, "'%s' names a set of shapes in C: %s", errors.shown_word(label), rule)
    end
    return { label = label, shapes = read_shapes(where, written[label]) }
  end)
end

---@param written table a model's entry
---@param precision string
---@param place fun(key: string): string
---@param zero_points boolean
---@return WeightPacking?
local function read_packing(written, precision, place, zero_points)
  if written.weights == nil then
    local stray = written.group_size ~= nil and "group_size" or written.zero_points ~= nil and "zero_points"
    return stray and errors.raise(place(stray), '%s goes with weights = "int4" or "int8"', stray) or nil
  end
  local bits = words.pick(place("weights"), "kind of weights", tostring(written.weights), WEIGHTS).bits
  local group_size = written.group_size == nil and 32 or written.group_size
  if precision == "f32" then
    errors.raise(place("weights"), "packed weights need the precision f16 or bf16, not f32")
  elseif math.type(group_size) ~= "integer" or group_size < 32 or group_size > 1 << 30 or group_size % 32 ~= 0 then
    errors.raise(place("group_size"), "group_size is a multiple of 32, without quotes, such as 32, 64 or 128")
  end
  return { bits = bits, group_size = group_size, zero_points = zero_points }
end

---@param plan Manifest
---@param written table
---@return DeclaredModel
local function read_one(plan, written)
  shape.check_keys(plan, written, KEYS, not written.file)
  local file = written.file or written[1]
  local function place(key)
    return shape.place(plan, key, "models", file)
  end
  local function setting(key, default)
    if written[key] == nil then
      return default
    elseif type(default) == "boolean" and type(written[key]) ~= "boolean" then
      errors.raise(place(key), "%s is true or false, without quotes", key)
    end
    return written[key]
  end
  if type(file) ~= "string" or file:find("%c") then
    errors.raise(shape.place(plan, "models"), 'a model names its file, as in models = { { "net.onnx", name = "net" } }')
  end

  local where, folder = shape.place(plan, file, "models"), files.parent(plan.path)
  local model = {
    where = where,
    path = (file:find("^/") or folder == ".") and file or folder .. "/" .. file,
    name = setting("name", name_from_file(file)),
    precision = words.pick(place("precision"), "precision of a model", setting("precision", "f16"), PRECISIONS).name,
    shape_sets = read_shape_sets(place("shapes"), setting("shapes", {})),
    embed = setting("embed_weights", false),
    optimise = setting("optimise", true),
    keep_tensors = setting("keep_tensors", false),
    keep_variants = setting("keep_variants", false),
    keep_f32 = {},
    frames = read_frames(plan, place("frames"), setting("frames", {})),
  }
  model.packing = read_packing(written, model.precision, place, setting("zero_points", true))
  if type(model.name) ~= "string" or c_text.model_name(model.name) ~= model.name then
    local usable = c_text.model_name(tostring(model.name))
    errors.raise(place("name"), "a model's name becomes that of C files and symbols; write '%s' or another", usable)
  end
  for _, node in ipairs(shape.as_list(plan, setting("keep_f32", {}), "keep_f32")) do
    if type(node) ~= "string" then
      errors.raise(place("keep_f32"), "keep_f32 lists the names of nodes, in quotes")
    end
    model.keep_f32[node] = true
  end
  return model
end

---@param plan Manifest
---@param entries any what the manifest has as its `models`
---@return table[]
local function entries_of(plan, entries)
  if type(entries) == "table" and #lists.keys(entries) ~= #entries then -- one model with its settings
    entries = { entries }
  end
  return lists.map(shape.as_list(plan, entries == nil and {} or entries, "models"), function(entry)
    return type(entry) == "table" and entry or { entry }
  end)
end

---@param plan Manifest
---@return DeclaredModel[]
function manifest_models.read(plan)
  local by_name = {}
  return lists.map(entries_of(plan, plan.written.models), function(entry)
    local model = read_one(plan, entry)
    local key = model.name:lower() -- macros have it in capitals
    if by_name[key] then
      errors.raise(model.where, "two models are named %s; give one another with name = \"...\"", model.name)
    end
    by_name[key] = model
    return model
  end)
end

---@param text string as in images=1,3,640,640
---@return string input
---@return integer[] extents
local function shape_option(text)
  local input, list = text:match("^(.+)=([%d,]*)$")
  if not input or list ~= "" and ("," .. list .. ","):find(",,") then
    local needed = "an input's name and extents, as in images=1,3,640,640"
    errors.raise(nil, "--shape takes %s, not '%s'", needed, errors.shown_word(text))
  end
  local extents = {}
  for digits in list:gmatch("%d+") do
    table.insert(extents, tonumber(digits))
  end
  return input, extents
end

---@param options Options
---@param name string
---@return string?
local function last(options, name)
  return options[name] and options[name][#options[name]]
end

---@param texts string[]
---@return table<string, integer[]>
local function shape_options(texts)
  local shapes = {}
  for _, text in ipairs(texts) do
    local input, extents = shape_option(text)
    if shapes[input] then
      errors.raise(nil, "--shape is given twice for '%s'; a manifest can list several sets", errors.shown_word(input))
    end
    shapes[input] = extents
  end
  return shapes
end

---Each option replaces the entry's setting, but --keep-f32 adds to it.
---@param entry table of `models`
---@param options Options
---@param kept_f32 string[] the nodes that the entry names
local function apply_options(entry, options, kept_f32)
  entry.name = last(options, "name") or entry.name
  entry.precision = last(options, "precision") or entry.precision
  if last(options, "precision") == "f32" then -- as `kiln check` asks, for the model to compare with
    entry.weights, entry.group_size, entry.zero_points = nil, nil, nil
  end
  entry.weights = last(options, "weights") or entry.weights
  entry.shapes = options.shape and shape_options(options.shape) or entry.shapes
  entry.keep_f32 = table.move(kept_f32, 1, #kept_f32, #(options["keep-f32"] or {}) + 1, options["keep-f32"] or {})
  for _, key in ipairs({ "embed_weights", "keep_tensors", "keep_variants" }) do
    entry[key] = options[key:gsub("_", "-")] and true or entry[key]
  end
  if options["no-optimise"] then
    entry.optimise = false
  end
end

---What a manifest would return for this one model. The bundle takes the model's name, so that several can be linked.
---@param path string
---@param options Options
---@return table
function manifest_models.from_options(path, options)
  if options.model then
    errors.raise(nil, "--model picks one of a manifest's models, and %s is no manifest", path)
  end
  local model = { file = path, name = name_from_file(path) }
  apply_options(model, options, {})
  return { name = c_text.model_name(model.name), models = { model } }
end

---If the command line has options for a model, narrows a manifest's `models` to the one that they are for.
---@param plan Manifest
---@param written table what the manifest returned
---@param options Options
function manifest_models.override(plan, written, options)
  local given = lists.filter(OPTIONS, function(name)
    return options[name]
  end)[1]
  if not given then
    return
  end
  local entries, wanted = entries_of(plan, written.models), last(options, "model")
  local models = lists.map(entries, function(entry)
    return read_one(plan, entry)
  end)
  local names = lists.names(models)
  if #names == 0 then
    errors.raise(plan.path, "this manifest has no `models`, and --%s goes with a model", given)
  elseif #names > 1 and not wanted then
    local advice = "name one with --model NAME, or to the kiln program with model=NAME"
    errors.raise(plan.path, "this manifest has the models %s; %s", table.concat(names, ", "), advice)
  end
  local index = wanted and (lists.find(names, wanted) or errors.unknown(plan.path, "model", wanted, names)) or 1
  apply_options(entries[index], options, lists.keys(models[index].keep_f32))
  written.models = { entries[index] }
end

return manifest_models

-- Writes a bundle as C: the tables of runtime/src/bundle_format.h, and every image once.
local CArray = require("c_array")
local c_bytes = require("c_bytes")
local errors = require("errors")
local layouts = require("layouts")
local lists = require("lists")
local manifest = require("manifest")
local schema = require("schema")

local bundle = {}

local IMAGE_ALIGNMENT = 16

-- The tables of struct kiln_bundle, and those of them that it also counts.
local ARRAYS = "targets images forms activations precisions fields rules tensor_maps kernels rows tunings winners"
local COUNTED = "target image activation kernel row form tuning"

---@alias BundleTables table<string, CArray>

local HASH = "0x%016xu"
local NO_KERNEL = CArray.spelt("KILN_NO_KERNEL", 0xffffffff)

---@return BundleTables
local function new_arrays()
  local arrays = {}
  for name in ARRAYS:gmatch("%S+") do
    local item_type = name == "precisions" and "char *const" or "kiln_bundle_" .. name:sub(1, -2)
    arrays[name] = CArray.new(item_type, name)
  end
  return arrays
end

---How many blocks fit one multiprocessor. Before the kernel is assembled, that is as many as could.
---@param entry Entry
---@return integer
local function resident_blocks(entry)
  local target, warps = entry.target, (entry.variant.threads + 31) // 32
  local warps_by_registers = 4 * (16384 // (((entry.registers or 1) + 7) // 8 * 8 * 32))
  local shared = math.max(1, (entry.variant.shared or 0) + target.shared_reserved)
  local by_warps = math.min(warps_by_registers, target.threads_per_sm // 32) // warps
  return math.max(1, math.min(by_warps, target.shared_per_sm // shared, target.blocks_per_sm))
end

---@param arrays BundleTables
---@param block Params
---@param name string
---@return integer
local function add_field(arrays, block, name)
  local field = block.by_name[name]
  return arrays.fields:add({ name, field.offset, field.type.unsigned })
end

---@param arrays BundleTables
---@param form Form
---@return integer
local function add_form(arrays, form)
  local digests = form.is_users and {} or layouts.digests(form.params) -- a user's block is declared with the bundle
  local digest = #digests > 0 and { text = digests[#digests], value = tonumber(digests[#digests]:match("0x%x+")) } or 0
  return arrays.forms:add({ form.name, form.class or "", form.layout or "", form.params.size, #digests, digest })
end

-- The members of kiln_bundle_demand and kiln_bundle_figures, in order.
local DEMANDS = {
  "setup_instructions", "step_instructions", "setup_bytes", "step_bytes", "step_weight_bytes", "steps_in_flight",
  "step_wgmma",
}
local FIGURES = {
  "l2_bytes", "dram_bytes", "l2_kib", "latency", "launch", "block", "merge", "issue", "lone_issue", "wgmma", "overlap",
}

---@param values table<string, number>
---@param names string[]
---@return number[] # a C struct of floats, with zero for a value that is absent
local function floats(values, names)
  return lists.map(names, function(name)
    return CArray.float(values[name] or 0)
  end)
end

---@param arrays BundleTables
---@param entry Entry
---@param image integer
---@return integer
local function add_kernel(arrays, entry, image)
  local variant, cost, team = entry.variant, entry.variant.cost or {}, entry.variant.team
  local function field(name)
    return add_field(arrays, entry.params, name)
  end
  local function axis(declared)
    return declared and { field(declared[1]), declared[2] } or { 0, 0 }
  end
  local rules = {}
  for _, rule in ipairs(variant.requires or {}) do
    for code, test in ipairs(schema.TESTS) do
      rules[#rules + 1] = rule[test] and { field(rule[1]), code - 1, CArray.spelt("%du", rule[test]) }
    end
  end
  local maps = lists.map(variant.tensor_maps or {}, function(map)
    local fields = lists.map({ map.address, map.columns, map.rows, map.batches, map.row_bytes, map.batch_bytes }, field)
    return table.move({ map.box_columns, map.box_rows }, 1, 2, #fields + 1, fields)
  end)
  local first_rule, first_map = arrays.rules:add_run(rules), arrays.tensor_maps:add_run(maps)
  local max_team = team and team.max_threads or variant.threads
  local team_items = team and { field(team[1]), team.per_access, team.per_thread, team.min_threads, max_team } or { 0 }
  -- Without a cost, a tuned variant beats the general one, and the first that applies wins.
  local setup = cost.setup or variant.cost and 0 or variant.name == "general" and 1e9 or 0
  return arrays.kernels:add({
    entry.name,
    variant.name,
    image,
    variant.threads,
    entry.registers or 0,
    variant.shared or 0,
    resident_blocks(entry),
    first_rule,
    #rules,
    first_map,
    #maps,
    variant.partial_bytes or 0,
    variant.persistent and 1 or 0,
    lists.map(variant.grid, axis),
    axis(variant.depth),
    lists.map({ setup, cost.step or 0, cost.latency or 0, cost.merge or 0 }, CArray.float),
    variant.aliases and table.concat(variant.aliases, "\0") .. "\0" or 0,
    team_items,
    floats(cost, DEMANDS),
    variant.finishes_in_splits and 1 or 0,
  })
end

---@param target Target
---@param known Catalog
---@return integer mask of the minors that it serves
local function served_minors(target, known)
  if target.exact then
    return 1 << target.sm % 10
  end
  local minors = 0x3ff & ~((1 << target.sm % 10) - 1)
  for _, other in ipairs(known.targets) do
    if other.exact and other.sm // 10 == target.sm // 10 then
      minors = minors & ~(1 << other.sm % 10)
    end
  end
  return minors
end

---@param activation Activation|{ name: string }
---@return integer
function bundle.activation_id(activation)
  return activation.selector == 0 and 0 or host.hash(activation.name)
end

---@class BakedTarget
---@field name string
---@field target Target
---@field choice TargetChoice
---@field assembler Assembler
---@field is_text boolean
---@field bytes integer
---@field kernels integer
---@field cells integer

---@param plan Manifest
---@param assemblers table<Target, Assembler>
---@return BakedTarget[]
local function baked_targets(plan, assemblers)
  local function baked(name, choice, is_text)
    return {
      name = name,
      target = choice.target,
      choice = choice,
      assembler = assemblers[choice.target],
      is_text = is_text,
      bytes = 0,
      kernels = 0,
      cells = 0,
    }
  end
  local targets = lists.map(plan.targets, function(choice)
    return baked(choice.target.name, choice, false)
  end)
  if plan.ptx_fallback then
    local newest = plan.targets[#plan.targets]
    table.insert(targets, baked("compute_" .. newest.target.sm, newest, true))
  end
  return targets
end

local SHARED_OF_LATER_GPUS = 99 * 1024 -- bytes for a block, on the smallest of those that exist

---@param variant Variant
---@return boolean # the fallback PTX may hold it. A cell cannot do without its general variant
local function is_portable(variant)
  return not variant.arch_suffix and ((variant.shared or 0) <= SHARED_OF_LATER_GPUS or variant.name == "general")
end

---How a recorded manifest names the target, so that what it bakes loads on the same drivers.
---@param baked BakedTarget
---@return string lua
local function manifest_entry(baked)
  if baked.choice.pinned_entry then
    return baked.choice.pinned_entry
  elseif baked.assembler.major < tonumber(baked.target.ptxas:match("^%d+")) then -- as --ptxas can bring about
    return ('{ "%s", ptxas = "%d" }'):format(baked.target.name, baked.assembler.major)
  end
  return ('"%s"'):format(baked.target.name)
end

---@param form Form
---@param activation Activation
---@param precision Precision
---@param target_name string
---@return string
local function cell_name(form, activation, precision, target_name)
  local label = ("%s.%s.%s"):format(form.name, form.class or "", form.layout or "")
  return ("%s %s %s %s"):format(label, activation.name, precision.name, target_name)
end

---@param cell Row|Winner
---@param target Target
---@param variant Variant
---@return string # that tells one row from every other
function bundle.row_name(cell, target, variant)
  return cell_name(cell.form, cell.activation, cell.precision, target.name) .. " " .. variant.name
end

local RULE_OF_CONDITION = {
  equals = CArray.spelt("KILN_RULE_EQUALS", 3),
  not_multiple_of = CArray.spelt("KILN_RULE_NOT_MULTIPLE_OF", 4),
}

---@param arrays BundleTables
---@param tuning Tuning
---@param position integer of its target
---@param kernel_of table<string, integer> by the name of the cell, and then of the variant
local function add_tuning(arrays, tuning, position, kernel_of)
  local winners = lists.map(tuning.winners, function(winner)
    local cell = cell_name(winner.form, winner.activation, winner.precision, tuning.target.name)
    local kernel = winner.variant and kernel_of[cell .. " " .. winner.variant.name] or NO_KERNEL
    local rules = lists.map(winner.conditions, function(condition)
      local field = add_field(arrays, winner.form.params, condition.field)
      return { field, RULE_OF_CONDITION[condition.test], CArray.spelt("%du", condition.value) }
    end)
    local first_rule = arrays.rules:add_run(rules)
    return { CArray.spelt(HASH, host.hash(cell)), kernel, winner.splits, first_rule, #rules }
  end)
  local file, first_winner = tuning.file, arrays.winners:add_run(winners)
  arrays.tunings:add({ file.device, file.sm, file.multiprocessors, position, first_winner, #winners })
end

---@param lines string[]
---@param pool string[]
local function add_byte_rows(lines, pool)
  local bytes = table.concat(pool)
  lines[#lines + 1] = c_bytes.opening("kiln_baked_bytes", IMAGE_ALIGNMENT)
  for first = 1, math.max(#bytes, 1), c_bytes.ROW_BYTES do -- C has no empty arrays, and a model may launch nothing
    local last = first + c_bytes.ROW_BYTES - 1
    lines[#lines + 1] = host.c_literal(bytes:sub(first, last)) .. (last < #bytes and "," or "")
  end
  lines[#lines + 1] = "};\n"
end

-- A manifest's expressions can make its settings longer than the literals that C promises.
local LONG_SETTINGS = '#pragma GCC diagnostic ignored "-Woverlength-strings"'

---@param plan Manifest
---@param arrays BundleTables
---@return string c
local function bundle_definition(plan, arrays)
  local members = {
    ".format = KILN_BUNDLE_FORMAT",
    ".name = " .. host.c_literal(plan.name),
    ".settings = " .. host.c_literal(manifest.settings_to_repeat(plan)),
    ".templates_digest = " .. host.c_literal(plan.templates_digest),
    ".bytes = (const char *)&kiln_baked_bytes",
  }
  for name in COUNTED:gmatch("%S+") do
    table.insert(members, (".%s_count = %d"):format(name, #arrays[name .. "s"].items))
  end
  for name in ARRAYS:gmatch("%S+") do
    table.insert(members, (".%s = kiln_baked_%s"):format(name, name))
  end
  return ("const struct kiln_bundle kiln_%s_bundle = {\n%s\n};\n"):format(plan.name, table.concat(members, ",\n"))
end

---@param plan Manifest
---@param known Catalog
---@param walked Matrix
---@param assemblers table<Target, Assembler>
---@return BundleTables
---@return BakedTarget[]
---@return string[] pool the images, each padded
function bundle.tables(plan, known, walked, assemblers)
  local arrays, targets = new_arrays(), baked_targets(plan, assemblers)
  local pool, pool_size, image_of, cell_of, form_index, rows = {}, 0, {}, {}, {}, {}
  local kernel_by_name = {}

  local function add_image(bytes, baked, position)
    if not image_of[bytes] then
      image_of[bytes] = arrays.images:add({ CArray.spelt(HASH, host.hash(bytes)), pool_size, #bytes, position })
      pool[#pool + 1] = bytes .. ("\0"):rep(IMAGE_ALIGNMENT - #bytes % IMAGE_ALIGNMENT) -- which also ends PTX text
      pool_size, baked.bytes = pool_size + #pool[#pool], baked.bytes + #bytes
    end
    return image_of[bytes]
  end

  local function add_row(row, baked, position, kernel)
    local form = row.form
    local cell = cell_name(form, row.activation, row.precision, baked.name)
    local key = host.hash(cell)
    kernel_by_name[cell .. " " .. row.entry.variant.name] = kernel
    if (cell_of[key] or cell) ~= cell then
      errors.raise(form.where, "the cells '%s' and '%s' have the same hash; rename one", cell, cell_of[key])
    end
    baked.cells, cell_of[key] = baked.cells + (cell_of[key] and 0 or 1), cell
    form_index[form] = form_index[form] or add_form(arrays, form)
    local precision = arrays.precisions:add(row.precision.name)
    local value = { CArray.spelt(HASH, key), kernel, form_index[form], row.activation.selector, precision, position }
    rows[#rows + 1] = { key = key, order = #rows, value = value }
  end

  local named = {}
  for _, activation in ipairs(known.activations) do
    local id = bundle.activation_id(activation)
    if named[id] then
      errors.raise(activation.where, "'%s' and '%s' have the same hash; rename one", activation.name, named[id])
    end
    named[id] = activation.name
    arrays.activations:add({ activation.name, CArray.spelt(HASH, id) })
  end
  for _, baked in ipairs(targets) do
    local position = arrays.targets:add({
      baked.name,
      baked.assembler.version,
      baked.target.sm,
      baked.assembler.driver,
      CArray.spelt("0x%x", served_minors(baked.target, known)),
      baked.is_text and 1 or 0,
      manifest_entry(baked),
      floats(baked.target.figures, FIGURES),
    })
    local kernel_of = {}
    for _, row in ipairs(walked.rows) do
      local entry, module = row.entry, row.entry.module
      if module.target == baked.target and (not baked.is_text or is_portable(module.variant)) then
        if not kernel_of[entry] then
          local image = baked.is_text and module.ptx or module.cubin or "" -- an offline handle reads none
          kernel_of[entry] = add_kernel(arrays, entry, add_image(image, baked, position))
          baked.kernels = baked.kernels + 1
        end
        add_row(row, baked, position, kernel_of[entry])
      end
    end
    for _, tuning in ipairs(plan.tunings) do
      if tuning.target.name == baked.name then
        add_tuning(arrays, tuning, position, kernel_by_name)
      end
    end
  end
  table.sort(rows, function(a, b)
    return math.ult(a.key, b.key) or a.key == b.key and a.order < b.order
  end)
  for _, row in ipairs(rows) do
    arrays.rows:append(row.value)
  end
  return arrays, targets, pool
end

---@param plan Manifest
---@param arrays BundleTables
---@param pool string[]
---@return string[] lines of C, which are too many to join more than once
function bundle.c_lines(plan, arrays, pool)
  local parts = {}
  for name in ARRAYS:gmatch("%S+") do
    parts[#parts + 1] = arrays[name]:definition()
  end
  add_byte_rows(parts, pool)
  parts[#parts + 1] = #manifest.settings_to_repeat(plan) > c_bytes.ROW_BYTES and LONG_SETTINGS or nil
  parts[#parts + 1] = bundle_definition(plan, arrays)
  return parts
end

return bundle

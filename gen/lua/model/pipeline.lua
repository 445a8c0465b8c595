-- Takes a manifest's models from their files to the products of a bake. docs/architecture.md describes the stages.
local add_frames = require("model.frames")
local add_prefetches = require("model.prefetches")
local c_names = require("c_names")
local cells = require("model.cells")
local descriptors = require("model.descriptors")
local emit = require("model.emit")
local errors = require("errors")
local files = require("files")
local import = require("model.import")
local join_norm_linears = require("model.norm_linears")
local kept_tensors = require("model.kept_tensors")
local lists = require("lists")
local lower = require("model.lower")
local memory = require("model.memory")
local offline = require("model.offline")
local passes = require("model.passes")
local progress = require("progress")
local reader = require("model.reader")
local report = require("model.report")
local shape = require("manifest_shape")

local pipeline = {}

---Reads each model's file.
---@param plan Manifest
---@param known Catalog
---@return string digest of every file that the models add to the inputs of a bake
function pipeline.read(plan, known)
  local paths = { table.unpack(plan.tuning_files) }
  for _, model in ipairs(plan.models) do
    progress.show("reading " .. model.path)
    model.file = reader.read(model.path)
    model.node_count = #model.file.nodes
    table.insert(paths, model.path)
    table.move(model.file.external_paths, 1, #model.file.external_paths, #paths + 1, paths)
  end
  for _, folder in ipairs(known.folders) do
    for _, name in ipairs(files.list(folder .. "/onnx")) do
      table.insert(paths, folder .. "/onnx/" .. name)
    end
  end
  local digests = lists.map(paths, function(path)
    return tostring(host.hash_file(path))
  end)
  progress.show("")
  return table.concat(digests, " ") .. shape.spelt(plan.written.models)
end

---@param model DeclaredModel
local function check_kept_nodes(model)
  local is_node = {}
  for _, node in ipairs(model.file.nodes) do
    is_node[node.name] = true
  end
  for _, name in ipairs(lists.keys(model.keep_f32)) do
    if not is_node[name] then
      errors.raise(model.where, "there is no node '%s' in %s to keep in f32", errors.shown_word(name), model.path)
    end
  end
end

---@param model DeclaredModel
---@param set ShapeSet
---@param known Catalog
---@param devices OfflineDevice[]
---@return Plan
local function plan_of(model, set, known, devices)
  local options = {
    shapes = set.shapes,
    precision = model.precision,
    optimise = model.optimise,
    keep_f32 = model.keep_f32,
    packing = model.packing,
    known = known,
    devices = devices,
  }
  progress.show(model.name .. ": importing")
  local graph = import.graph(model.file, options, known)
  add_frames(graph, model.frames)
  progress.show(model.name .. ": optimising")
  passes.run(graph, options)
  progress.show(model.name .. ": laying out tensors and weights")
  local plan = lower.plan(graph, options)
  if model.optimise then
    join_norm_linears(plan, known, devices)
  end
  memory.place(plan, { keep_all = model.keep_tensors })
  if model.optimise then
    add_prefetches(plan)
  end
  return plan
end

---Adds the operations of the steps' expressions to the catalog.
---@param plan Manifest
---@param known Catalog
local function declare_expressions(plan, known)
  local declared, is_declared = {}, {}
  for _, model in ipairs(plan.models) do
    for _, each in ipairs(model.plans) do
      for _, step in ipairs(each.plan.steps) do
        local expression = step.expression
        if expression and not is_declared[expression.name] then
          declared[#declared + 1], is_declared[expression.name] = expression, true
        end
      end
    end
  end
  known.declare_expressions(declared)
  c_names.check(plan, known)
end

---Gives each model its plans, and adds the cells that they need to the manifest's requests.
---@param plan Manifest whose models have been read
---@param known Catalog
---@return StepCall[]
function pipeline.lower(plan, known)
  for _, model in ipairs(plan.models) do
    check_kept_nodes(model)
    model.plans = lists.map(model.shape_sets, function(set)
      return { label = set.label, plan = plan_of(model, set, known, offline.devices(plan, known)) }
    end)
    model.file = nil -- so that the weights which were converted can be freed
  end
  progress.show("choosing kernels")
  declare_expressions(plan, known)
  local calls, layouts = {}, descriptors.layouts(known)
  for _, model in ipairs(plan.models) do
    for _, each in ipairs(model.plans) do
      local more = descriptors.calls(each.plan, model.path, layouts)
      table.move(more, 1, #more, #calls + 1, calls)
    end
  end
  cells.request(plan, known, calls)
  progress.show("")
  return calls
end

---@param plan Manifest
---@param known Catalog
---@param selected Selected
---@return Product[]
function pipeline.products(plan, known, selected)
  local products = {}
  for _, model in ipairs(plan.models) do
    progress.show(model.name .. ": writing")
    model.bundle = plan.name
    local own, baked = emit.products(model, known)
    model.weights_bytes = baked.weights.bytes
    table.move(own, 1, #own, #products + 1, products)
    local steps = report.steps(model, selected)
    table.insert(products, { name = baked.name .. ".txt", contents = steps, opening = model.name .. ": " })
    if model.keep_tensors then
      local tensors = kept_tensors(model.plans)
      table.insert(products, { name = baked.name .. ".json", contents = tensors, opening = tensors:match("^[^[]*") })
    end
  end
  return products
end

return pipeline

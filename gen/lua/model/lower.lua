-- Turns a graph into a plan: each primitive into calls of kiln.h, in the order of the graph.
--
-- Every value is a view (lower/view.lua): a buffer and strides. A reader copies it only if its operation cannot take
-- those strides or that dtype (lower/move.lua). A producer writes where the value will be needed (lower/homes.lua).
local Builder = require("model.lower.builder")
local Graph = require("model.graph")
local Homes = require("model.lower.homes")
local Precision = require("model.lower.precision")
local View = require("model.lower.view")
local lists = require("lists")
local move = require("model.lower.move")

local lower = {}

---@class LowerOptions
---@field precision "f16"|"f32"|"bf16"|nil default: f16
---@field keep_f32 table<string, boolean>? names of ONNX nodes
---@field optimise boolean? false: every result has a buffer of its own, and a first layer is left as it is
---@field packing WeightPacking? for the weights of linear layers

---@class Lowering
---@field builder Builder
---@field precision PrecisionPolicy
---@field homes Homes
---@field readers table<Value, GraphNode[]>
---@field nodes GraphNode[]
---@field optimises boolean
---@field packing WeightPacking?
---@field padded_pictures table<Value, View> with further channels of zeros, which their producers added
---@field package path string
---@field package views table<Value, View>
local Lowering = {}
Lowering.__index = Lowering

---Emits the steps of one node. It gets a view of each input that is there, and gives one of each output.
---@alias Lowerer fun(lowering: Lowering, node: GraphNode, ...: View): View, View?, View?

---@type table<string, Lowerer>
local LOWERERS = {
  attention = require("model.lower.attention"),
  custom = require("model.lower.custom"),
  elementwise = require("model.lower.elementwise").lower,
  inverted_residual = require("model.lower.inverted_residual"),
  matmul = require("model.lower.matmul"),
}
for _, family in ipairs({ "images", "integers", "layers", "moves", "norms", "reductions" }) do
  for op, lowerer in pairs(require("model.lower." .. family)) do
    LOWERERS[op] = lowerer
  end
end

---@param value Value an input, a constant, or the output of a node that has been lowered
---@return View
function Lowering:view_of(value)
  self.views[value] = self.views[value] or View.of_constant(value.constant)
  return self.views[value]
end

---@return string # the file and the node that is being lowered, for messages
function Lowering:place()
  local origin = self.builder.origins[1]
  return origin and ("%s: %s"):format(self.path, Graph.described(origin)) or self.path
end

---Lists a value for the checking mode, if a step wrote it in one of the two layouts.
---@param builder Builder
---@param value Value
---@param view View
local function record(builder, value, view)
  local rank, step = #value.shape, builder.last_writer[view.buffer]
  local orders = { nchw = View.file_order(rank), nhwc = rank > 2 and View.channels_last(rank) or nil }
  for _, layout in ipairs(value.name and step and lists.keys(orders) or {}) do
    local operand = view:operand({ order = orders[layout], row_axes = math.min(rank, 1) })
    if operand then
      local entry = { name = value.name, origins = builder.origins, operand = operand, shape = value.shape }
      entry.layout, entry.strides, entry.step = layout, view.strides, step
      return table.insert(builder.plan.values, entry)
    end
  end
end

---@param lowering Lowering
---@param node GraphNode
local function lower_node(lowering, node)
  local builder, inputs = lowering.builder, {}
  builder.origins = node.origins
  for index, input in ipairs(node.inputs) do
    inputs[index] = input and lowering:view_of(input) or nil
  end
  local results = { LOWERERS[node.op](lowering, node, table.unpack(inputs, 1, #node.inputs)) }
  for index, value in ipairs(node.outputs) do
    local view = results[index]
    if view.dtype ~= value.dtype and not Precision.IS_FLOAT[value.dtype] then -- integers always have the file's dtype
      local y = lowering.homes:find(value, view:order()) or builder:allocate(value.dtype, value.shape, view:order())
      move.copy(builder, view, y)
      view = y
    end
    lowering.views[value] = view
    record(builder, value, view)
  end
end

---@param graph Graph
---@param options LowerOptions
---@return Plan
function lower.plan(graph, options)
  local readers, builder, views = graph:readers(), Builder.new(), {}
  for _, input in ipairs(graph.inputs) do
    views[input.value] = builder:port("input", input.name, input.value)
  end
  local outputs = lists.map(graph.outputs, function(output)
    return builder:port("output", output.name, output.value)
  end)

  local precision, optimises = Precision.new(graph, options), options.optimise ~= false
  local lowering = setmetatable({
    builder = builder,
    precision = precision,
    homes = Homes.new(graph, outputs, builder, precision, optimises),
    readers = readers,
    nodes = graph.nodes,
    optimises = optimises,
    packing = options.packing,
    padded_pictures = {},
    path = graph.path,
    views = views,
  }, Lowering)
  for _, node in ipairs(graph.nodes) do
    lower_node(lowering, node)
  end

  for index, output in ipairs(graph.outputs) do
    if outputs[index]:count() > 0 then
      local producer = output.value.producer
      builder.origins = producer and producer.origins or { { name = output.name, op = "Identity" } }
      move.copy(builder, lowering:view_of(output.value), outputs[index])
    end
  end
  return builder.plan
end

return lower

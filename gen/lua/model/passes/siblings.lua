-- Layers that read one input alike become one wider layer, of which each old result is a slice: Q, K and V, above all.
local layers = require("model.passes.layers")
local lists = require("lists")
local quantization = require("model.quantization")
local shape = require("manifest_shape")
local shapes = require("model.shapes")

local CHANNEL_MULTIPLE = 8 -- so that every slice is aligned for vectors
local MAX_MERGED_BYTES = 1 << 30
local MAY_MERGE = { conv = true, linear = true, qlinear = true, packed_linear = true }
local W_ZERO, DEVICE_X_ZERO = quantization.W_ZERO, quantization.DEVICE_X_ZERO
local PER_OUTPUT = { 2, 3, quantization.W_SCALE, W_ZERO } -- the inputs that have a row or an element for each output

---@param graph Graph
---@param group GraphNode[]
---@param input integer
---@return Value|false # the layers' weights or biases, one after the other, with zeros for those that are left out
local function joined(graph, group, input)
  local dtype
  for _, layer in ipairs(group) do
    local own = layer.inputs[input]
    dtype = own and (dtype and own.dtype ~= dtype and "f32" or own.dtype) or dtype
  end
  return dtype ~= nil and graph:constant(host.tensor.concat(lists.map(group, function(layer)
    local own = layer.inputs[input]
    return own and own.constant:cast(dtype) or host.tensor.full(dtype, { layer.inputs[2].shape[1] }, 0)
  end), 0))
end

---@param graph Graph
---@param group GraphNode[]
local function merge(graph, group)
  local first, origins, inputs = group[1], {}, {}
  for _, layer in ipairs(group) do
    table.move(layer.origins, 1, #layer.origins, #origins + 1, origins)
  end
  for input = 1, DEVICE_X_ZERO do
    inputs[input] = lists.find(PER_OUTPUT, input) and joined(graph, group, input) or first.inputs[input] or false
  end
  local wide, axis, start = graph:add(first.op, inputs, first.attrs, origins), layers.channel_axis(first), 0
  for _, layer in ipairs(group) do
    local own = layer.outputs[1].shape
    local attrs = { start = shapes.with(shapes.filled(#own, 0), axis, start), shape = own }
    graph:replace(layer.outputs[1], graph:add("slice", { wide }, attrs, layer.origins))
    start = start + own[axis + 1]
  end
end

---@param layer GraphNode
---@return string # the same for the layers that can be merged
local function likeness(layer)
  local inputs = layer.inputs
  local x = ("%p %p %p"):format(inputs[1], inputs[quantization.DEVICE_X_SCALE] or nil, inputs[DEVICE_X_ZERO] or nil)
  local filter = shapes.text(shapes.part(inputs[2].shape, 2))
  return ("%s %s %s %s %s"):format(layer.op, x, filter, (inputs[W_ZERO] or {}).dtype, shape.spelt(layer.attrs))
end

---@param graph Graph
return function(graph)
  local readers, is_output = graph:readers(), {}
  for _, output in ipairs(graph.outputs) do
    is_output[output.value] = true
  end

  ---A result that must lie in a buffer of its own, or in a concatenation, would be copied there from the slice.
  ---@param layer GraphNode
  ---@return boolean
  local function may_merge(layer)
    local y, w = layer.outputs[1], layer.inputs[2]
    for _, reader in ipairs(readers[y]) do
      if reader.op == "concat" then
        return false
      end
    end
    local zeros = layer.inputs[W_ZERO]
    return layers.has_constant_weights(layer) and (not zeros or zeros.constant ~= nil)
      and #readers[w] == 1 and w.shape[1] % CHANNEL_MULTIPLE == 0
      and not layers.residual(layer) and not is_output[y] and y.dtype ~= "f64"
  end

  local groups, open_groups = {}, {}
  for _, node in ipairs(graph.nodes) do
    if MAY_MERGE[node.op] and (node.attrs.groups or 1) == 1 and may_merge(node) then
      local key = likeness(node)
      local group, bytes = open_groups[key], node.inputs[2].constant.bytes
      if not group or group.bytes + bytes > MAX_MERGED_BYTES then
        group = { bytes = 0 }
        groups[#groups + 1], open_groups[key] = group, group
      end
      group[#group + 1], group.bytes = node, group.bytes + bytes
    end
  end
  for _, group in ipairs(groups) do
    if #group > 1 then
      merge(graph, group)
    end
  end
  graph:tidy()
end

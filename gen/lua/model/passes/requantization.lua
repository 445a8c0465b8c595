-- Fuses the quantisations and dequantisations around an integer layer into its epilogue. Every rounding that the file
-- has is kept.
local Rewriter = require("model.passes.rewriter")
local epilogues = require("model.passes.epilogues")
local layers = require("model.passes.layers")
local lists = require("lists")
local quantization = require("model.quantization")
local shapes = require("model.shapes")

---@param edit Rewriter
---@param value Value
---@return GraphNode? # its producer, if that is an integer layer and the value is private
local function integer_layer_of(edit, value)
  local layer = edit:private_producer(value)
  return layer and quantization.IS_INTEGER_LAYER[layer.op] and layer or nil
end

---The layer writes the bytes itself. Its residual must then be bytes of the same type.
---@type RewriteRule
local function quantized_output(edit, y, node)
  local layer = integer_layer_of(edit, node.inputs[1])
  local residual = layer and layers.residual(layer)
  local source = quantization.dequantization_of(residual)
  if not layer or residual and not (source and source.inputs[1].dtype == y.dtype) then
    return nil
  end
  local attrs = { dtype = y.dtype, y = node.attrs.scaling, residual = source and source.attrs.scaling }
  return edit:copy(layer, { [4] = source and source.inputs[1] or false }, attrs)
end

---A layer whose bytes are only dequantised makes that round trip inside, and writes floats.
---@type RewriteRule
local function inner_round_trip(edit, y, node)
  local layer, scaling = integer_layer_of(edit, node.inputs[1]), node.attrs.scaling
  if not layer or layer.attrs.inner or layer.attrs.activation or layers.residual(layer) then
    return nil
  elseif quantization.are_equal(layer.attrs.y, scaling) and layer.attrs.dtype == layer.inputs[1].dtype then
    return edit:relocate(layer, {}, { dtype = y.dtype, inner = scaling, y = false })
  end
end

---The same for one input of an activation or a sum, which then joins that layer's epilogue. The other addend stays in
---bytes, as a residual should.
---@type RewriteRule
local function round_trip_before(edit, _, node)
  local call, a, b = node.attrs.result.call, node.inputs[1], node.inputs[2]
  local may_join = layers.IS_ACTIVATION[call] or call == "add" and b and shapes.equal(a.shape, b.shape)
  for _, input in ipairs(may_join and node.inputs or {}) do
    local source = edit:private_producer(input, node) and quantization.dequantization_of(input)
    local floats = source and inner_round_trip(edit, input, source)
    if floats then
      return edit:copy(node, lists.map(node.inputs, function(each)
        return each == input and floats or each
      end))
    end
  end
end

---Makes the remaining round trips inside their layers, wherever that saves a launch. An elementwise node needs none to
---read bytes, which are also smaller than floats and exact.
---@param graph Graph
local function spare_dequantizations(graph)
  local needs_floats = {}
  for _, output in ipairs(graph.outputs) do
    needs_floats[output.value] = true
  end
  for _, node in ipairs(graph.nodes) do
    for _, input in ipairs(node.op ~= "elementwise" and node.op ~= "quantize" and node.inputs or {}) do
      needs_floats[input] = true
    end
  end

  ---@type RewriteRule
  local function where_needed(edit, y, node)
    return needs_floats[y] and inner_round_trip(edit, y, node) or nil
  end

  Rewriter.run(graph, { dequantize = { where_needed } })
end

---@param graph Graph
---@param options PassOptions
return function(graph, options)
  local is_quantized = false
  for _, node in ipairs(graph.nodes) do
    is_quantized = is_quantized or node.op == "quantize" or node.op == "dequantize"
  end
  if not is_quantized then
    return
  end
  local fusions = { quantize = { quantized_output } }
  if options.optimise ~= false then
    fusions.elementwise = { table.unpack(epilogues.elementwise) }
    table.insert(fusions.elementwise, round_trip_before)
  end
  Rewriter.run(graph, fusions)
  spare_dequantizations(graph)
end

-- Fuses the quantisations and dequantisations around an integer layer into its epilogue. Every rounding that the file
-- has is kept. Those that no layer takes become elementwise arithmetic.
local Rewriter = require("model.passes.rewriter")
local epilogues = require("model.passes.epilogues")
local layers = require("model.passes.layers")
local terms = require("model.passes.terms")

local LOWEST = { u8 = 0, i8 = -128 }

---@param node GraphNode?
---@return boolean
local function is_integer_layer(node)
  return node ~= nil and (layers.KINDS[node.op] or {}).is_integer or false
end

---The layer writes the bytes itself. Its residual must then be bytes of the same type.
---@type RewriteRule
local function quantized_output(edit, y, node)
  local layer = edit:private_producer(node.inputs[1])
  if not (layer and is_integer_layer(layer)) then
    return nil
  end
  local residual = layers.residual(layer)
  local source = residual and residual.producer
  if residual and not (source and source.op == "dequantize" and source.inputs[1].dtype == y.dtype) then
    return nil
  end
  local attrs = { dtype = y.dtype, y = node.attrs.scaling, residual = source and source.attrs.scaling }
  return edit:copy(layer, { [4] = source and source.inputs[1] }, attrs)
end

---A layer whose bytes are only dequantised makes that round trip inside, and writes floats.
---@type RewriteRule
local function inner_round_trip(edit, y, node)
  local layer, scaling = edit:private_producer(node.inputs[1]), node.attrs.scaling
  local attrs = layer and is_integer_layer(layer) and layer.attrs
  if layer and attrs and not (attrs.inner or attrs.activation or layers.residual(layer)) then
    local is_inverse = attrs.y.scale == scaling.scale and attrs.y.zero == scaling.zero
    if is_inverse and attrs.dtype == layer.inputs[1].dtype then
      return edit:copy(layer, {}, { dtype = y.dtype, inner = scaling, y = false })
    end
  end
end

---The same for one input of an elementwise node, which may then become that layer's residual or activation. An addend
---that is left stays in bytes, as a residual should.
---@type RewriteRule
local function round_trip_before(edit, _, node)
  for index, input in ipairs(node.inputs) do
    local source = edit:private_producer(input, node)
    local floats = source and source.op == "dequantize" and inner_round_trip(edit, input, source)
    if floats then
      local inputs = {}
      for other, same in ipairs(node.inputs) do
        inputs[other] = other >= index and same == input and floats or nil
      end
      return edit:copy(node, inputs)
    end
  end
end

---A number that a kernel is passed, so that layers with different scales share it.
---@param number number
---@return Term
local function scalar(number)
  return { number = number + 0.0, is_scalar = true }
end

---@type RewriteRule
local function quantize_by_arithmetic(edit, y, node)
  local scaling, lowest = node.attrs.scaling, LOWEST[y.dtype]
  local text = scaling.zero == 0 and "round(f32(x) / scale)" or "round(f32(x) / scale) + zero"
  local whole = terms.written(text, { x = node.inputs[1], scale = scalar(scaling.scale), zero = scalar(scaling.zero) })
  return edit:compute(y.dtype, "clamp(whole, lowest, highest)", { whole = whole, lowest = lowest, highest = lowest + 255 })
end

---@type RewriteRule
local function dequantize_by_arithmetic(edit, y, node)
  local scaling = node.attrs.scaling
  local text = scaling.zero == 0 and "f32(x) * scale" or "(f32(x) - zero) * scale"
  return edit:compute(y.dtype, text, { x = node.inputs[1], scale = scalar(scaling.scale), zero = scalar(scaling.zero) })
end

---@param graph Graph
---@param options PassOptions
return function(graph, options)
  local on_elementwise = options.optimise ~= false and { table.unpack(epilogues.elementwise) } or nil
  if on_elementwise then
    table.insert(on_elementwise, round_trip_before)
  end
  Rewriter.run(graph, { quantize = { quantized_output }, elementwise = on_elementwise })
  Rewriter.run(graph, { dequantize = { inner_round_trip } })
  Rewriter.run(graph, { quantize = { quantize_by_arithmetic }, dequantize = { dequantize_by_arithmetic } })
end

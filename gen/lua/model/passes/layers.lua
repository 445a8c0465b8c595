-- What the passes need to know of the nodes that have weights. The weights are input 2, and the bias is input 3.
local shapes = require("model.shapes")
local terms = require("model.passes.terms")

local layers = {}

---@class LayerKind
---@field residual integer? the input that is added to the result
---@field has_activation boolean?
---@field has_channels_last boolean?

---@type table<string, LayerKind>
layers.KINDS = {
  conv = { residual = 4, has_activation = true },
  conv_transpose = { residual = 4, has_activation = true },
  linear = { residual = 4, has_activation = true, has_channels_last = true },
  qconv = { residual = 4, has_activation = true },
  qlinear = { residual = 4, has_activation = true, has_channels_last = true },
  qmatmul = { has_channels_last = true },
  packed_linear = { residual = 4, has_activation = true, has_channels_last = true },
  group_norm = { has_activation = true },
  norm = { has_channels_last = true },
}

-- The functions that an epilogue has.
layers.IS_ACTIVATION = {
  relu = true, relu6 = true, leaky_relu = true, sigmoid = true, tanh = true, silu = true,
  gelu = true, gelu_tanh = true, hardsigmoid = true, hardswish = true,
}

---@param layer GraphNode?
---@return LayerKind? # if it is a layer that writes floats, whose epilogue can take more
function layers.open_kind(layer)
  return layer and terms.IS_FLOAT[layer.outputs[1].dtype] and layers.KINDS[layer.op] or nil
end

---@param layer GraphNode
---@return integer # of its result
function layers.channel_axis(layer)
  return layers.KINDS[layer.op].has_channels_last and #layer.outputs[1].shape - 1 or 1
end

---@param layer GraphNode
---@return Value? # what its epilogue adds
function layers.residual(layer)
  return layer.inputs[layers.KINDS[layer.op].residual] or nil
end

---@param layer GraphNode
---@return boolean # its weights and its bias are constants, or left out
function layers.has_constant_weights(layer)
  local weights, bias = layer.inputs[2], layer.inputs[3]
  return (not weights or weights.constant ~= nil) and (not bias or bias.constant ~= nil)
end

---@param conv GraphNode
---@return boolean # it has one group and one tap, with no stride and no padding
function layers.is_pointwise(conv)
  local attrs = conv.attrs
  local pads = shapes.joined(attrs.pad_before, attrs.pad_after)
  return attrs.groups == 1 and shapes.count(conv.inputs[2].shape, 2) == 1 and shapes.count(attrs.stride) == 1
    and shapes.equal(pads, shapes.filled(#pads, 0))
end

return layers

-- The sum of two pointwise convolutions is one convolution of both inputs' channels: a ResNet block's last layer and
-- its projection shortcut. The wide shortcut is then never written or read.
-- A shortcut with a stride is left, since copying its pixels costs as much as that saves.
local layers = require("model.passes.layers")

local CHANNEL_MULTIPLE = 8 -- so that each input's part of a pixel is whole vectors

---@param layer GraphNode?
---@return boolean
local function is_projection(layer)
  if not (layer and layer.op == "conv" and layers.has_constant_weights(layer)) then
    return false
  end
  local w = layer.inputs[2]
  local widens = w.shape[2] % CHANNEL_MULTIPLE == 0 and w.shape[2] <= w.shape[1]
  return layers.is_pointwise(layer) and widens and w.dtype == "f32"
end

---@type RewriteRule
local function joined_with_shortcut(edit, _, node)
  local residual = not node.attrs.residual_after and layers.residual(node)
  local other = residual and edit:private_producer(residual) or nil
  local is_bare = other and is_projection(other) and not other.attrs.activation and not layers.residual(other)
  if not (other and is_bare and is_projection(node)) then
    return nil
  end
  local x = edit:add("concat", { node.inputs[1], other.inputs[1] }, { axis = 1 })
  local w = edit:add("concat", { node.inputs[2], other.inputs[2] }, { axis = 1 })
  local own_bias, other_bias = node.inputs[3], other.inputs[3]
  local bias = own_bias and other_bias and edit:compute("f32", "a + b", { a = own_bias, b = other_bias })
  return edit:copy(node, { x, w, bias or own_bias or other_bias or false, false })
end

return { conv = { joined_with_shortcut } }

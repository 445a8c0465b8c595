-- Joins a depthwise convolution and the pointwise one after it. The runtime fuses them where that is faster.
local layers = require("model.passes.layers")

---@type RewriteRule
local function depthwise_then_pointwise(edit, _, node)
  local attrs, w, depthwise = node.attrs, node.inputs[2], edit:private_producer(node.inputs[1])
  if not layers.is_pointwise(node) or not depthwise or depthwise.op ~= "conv" or depthwise.inputs[4] then
    return nil
  end
  local first, x, depthwise_w, depthwise_bias = depthwise.attrs, table.unpack(depthwise.inputs)
  local is_depthwise = #x.shape == 4 and first.groups > 1 and first.groups == x.shape[2] and first.groups == w.shape[2]
  local shares_slope = not first.slope or not attrs.slope or first.slope == attrs.slope
  if is_depthwise and shares_slope then
    local inputs = { x, depthwise_w, depthwise_bias or false, w, node.inputs[3] or false, node.inputs[4] or false }
    return edit:add("separable", inputs, {
      groups = first.groups,
      stride = first.stride,
      dilation = first.dilation,
      pad_before = first.pad_before,
      pad_after = first.pad_after,
      depthwise_activation = first.activation,
      activation = attrs.activation,
      slope = first.slope or attrs.slope,
      residual_after = attrs.residual_after,
    })
  end
end

return { conv = { depthwise_then_pointwise } }

-- A pad with a constant becomes the padding of the convolution or the pool that reads it.
local quantization = require("model.quantization")
local shapes = require("model.shapes")

---@param node GraphNode that slides a window over its first input
---@return GraphNode? pad of the spatial axes alone
---@return table attrs the node's padding with the pad's added
local function spatial_pad(node)
  local pad, attrs = node.inputs[1].producer, { pad_before = {}, pad_after = {} }
  if not pad or pad.op ~= "pad" or pad.attrs.border ~= "constant" then
    return nil, attrs
  end
  for index in ipairs(node.attrs.stride) do
    attrs.pad_before[index] = node.attrs.pad_before[index] + pad.attrs.before[index + 2]
    attrs.pad_after[index] = node.attrs.pad_after[index] + pad.attrs.after[index + 2]
  end
  local is_spatial = shapes.equal(shapes.part(pad.inputs[1].shape, 0, 2), shapes.part(node.inputs[1].shape, 0, 2))
  return is_spatial and pad or nil, attrs
end

---@type RewriteRule
local function into_conv(edit, _, node)
  local pad, attrs = spatial_pad(node)
  local zero = node.op == "conv" and 0 or not node.inputs[quantization.DEVICE_X_ZERO] and node.attrs.x.zero
  return pad and pad.attrs.value == zero and edit:copy(node, { pad.inputs[1] }, attrs) or nil
end

---@type RewriteRule
local function into_pool(edit, _, node)
  local pad, attrs = spatial_pad(node)
  if not pad or node.attrs.ceil_mode then
    return nil
  end
  local had_padding = false
  for index, taps in ipairs(node.attrs.window) do
    if math.max(attrs.pad_before[index], attrs.pad_after[index]) >= taps or node.attrs.dilation[index] > 1 then
      return nil -- a window might see nothing but padding
    end
    had_padding = had_padding or node.attrs.pad_before[index] + node.attrs.pad_after[index] > 0
  end

  local x, value = pad.inputs[1], pad.attrs.value
  if node.attrs.kind == "average" then
    attrs.count_pad = true
    return value == 0 and (node.attrs.count_pad or not had_padding) and edit:copy(node, { x }, attrs) or nil
  end
  local never_wins = value == -math.huge or value <= 0 and edit:match(x, "relu(x)", "relu6(x)")
  return never_wins and edit:copy(node, { x }, attrs) or nil
end

return { conv = { into_conv }, qconv = { into_conv }, pool = { into_pool } }

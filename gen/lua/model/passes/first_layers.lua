-- Gives a convolution that reads one of the model's pictures to kiln_first_layer, with the quantisation before it and
-- the max pool after it. It takes only the forms for which every target has a tiled kernel.
local Rewriter = require("model.passes.rewriter")
local layers = require("model.passes.layers")
local lists = require("lists")
local quantization = require("model.quantization")
local shapes = require("model.shapes")

local PLAIN_FILTER, POOLED_FILTER, CHANNEL_MULTIPLE = 3, 7, 8
local KEPT_ATTRIBUTES = { "groups", "stride", "dilation", "pad_before", "pad_after", "activation", "slope", "x", "y" }

---@param list integer[]
---@param entry integer
---@return boolean
local function both_are(list, entry)
  return shapes.equal(list, { entry, entry })
end

---@param edit Rewriter
---@param layer GraphNode
---@return Value? # the f32 that it reads, or whose quantisation it reads
local function floats_of(edit, layer)
  local attrs, x = layer.attrs, layer.inputs[1]
  if layer.op == "conv" then
    return x
  end
  local source = layer.op == "qconv" and edit:private_producer(x)
  local is_plain = not (attrs.inner or layer.inputs[quantization.W_ZERO] or layer.inputs[quantization.DEVICE_X_SCALE])
  local is_quantized_here = source and source.op == "quantize" and quantization.are_equal(source.attrs.scaling, attrs.x)
  return source and is_quantized_here and is_plain and attrs.dtype == x.dtype and source.inputs[1] or nil
end

---@param edit Rewriter
---@param layer GraphNode
---@param filter integer
---@return Value?
local function as_first_layer(edit, layer, filter)
  local attrs, w, x = layer.attrs, layer.inputs[2], floats_of(edit, layer)
  local is_picture = x and not (x.producer or x.constant) and x.dtype == "f32" and #x.shape == 4
  if not (x and is_picture and w.constant) or layers.residual(layer) or attrs.groups > 1 then
    return nil
  end
  local before, after = attrs.pad_before[1], attrs.pad_after[1]
  local has_window = both_are(attrs.stride, 2) and both_are(attrs.dilation, 1) and math.max(before, after) <= filter
    and both_are(attrs.pad_before, before) and both_are(attrs.pad_after, after)
  if has_window and shapes.equal(w.shape, { w.shape[1], 3, filter, filter }) and w.shape[1] % CHANNEL_MULTIPLE == 0 then
    local own = { pools = filter == POOLED_FILTER, dtype = layer.outputs[1].dtype }
    for _, name in ipairs(KEPT_ATTRIBUTES) do
      own[name] = attrs[name]
    end
    return edit:add("first_layer", { x, w, layer.inputs[3] or false, layer.inputs[quantization.W_SCALE] or false }, own)
  end
end

---@type RewriteRule
local function plain(edit, _, node)
  return as_first_layer(edit, node, PLAIN_FILTER)
end

---@type RewriteRule
local function pooled(edit, _, node)
  local attrs, layer = node.attrs, edit:private_producer(node.inputs[1])
  local is_usual = attrs.kind == "max" and not attrs.ceil_mode and both_are(attrs.window, 3)
    and both_are(attrs.stride, 2) and both_are(attrs.dilation, 1)
    and both_are(attrs.pad_before, 1) and both_are(attrs.pad_after, 1)
  return layer and is_usual and as_first_layer(edit, layer, POOLED_FILTER) or nil
end

---@param graph Graph
---@param options PassOptions
return function(graph, options)
  local older = lists.filter(options.devices or {}, function(device)
    return not device.target.cp_async
  end)
  if options.devices and #older == 0 and options.precision ~= "f32" and not next(options.keep_f32 or {}) then
    Rewriter.run(graph, { conv = { plain }, qconv = { plain }, pool = { pooled } })
  end
end

-- Joins a pointwise convolution and the separable one after it, where one kernel for all three is faster on every
-- device that the model is baked for.
local Rewriter = require("model.passes.rewriter")
local catalog = require("catalog")
local lists = require("lists")
local shapes = require("model.shapes")

local VECTOR_BYTES = 16

-- Within these bounds the clock has the fused kernels ahead of separate layers, on an Orin Nano and on an AGX Orin.
local IS_CLAMP = { none = true, relu = true, relu6 = true } -- an expanded value is activated up to three times
local MAX_OUT_CHANNELS = 96 -- a tile has only 32 pixels, so a wide projection is faster as a GEMM of its own
local MIN_TILES_PER_MULTIPROCESSOR = 1 / 8 -- a block computes all its tile's channels, so few tiles leave most idle
local MIN_TILE_SHARE = 0.7 -- of the tiles' pixels, those that lie inside y

---@param list integer[]
---@param entry integer
---@return boolean
local function all_are(list, entry)
  return shapes.equal(list, shapes.filled(#list, entry))
end

---@param node GraphNode?
---@return boolean # it is a pointwise convolution with no residual
local function is_expansion(node)
  if not node or node.op ~= "conv" or node.inputs[4] then
    return false
  end
  local attrs = node.attrs
  return attrs.groups == 1 and shapes.count(node.inputs[2].shape, 2) == 1 and all_are(attrs.stride, 1)
    and all_are(attrs.pad_before, 0) and all_are(attrs.pad_after, 0)
end

---The parameters of the kernels that their requirements and grids read. Lowering aligns x and the weights.
---@param expansion GraphNode
---@param separable GraphNode
---@return table<string, integer>
local function parameters_of(expansion, separable)
  local x, y, filter = expansion.inputs[1].shape, separable.outputs[1].shape, separable.inputs[2].shape
  local parameters = { batch = x[1], in_channels = x[2], middle_channels = filter[1], out_channels = y[2], axes = 2 }
  parameters.x_alignment, parameters.weight_alignment = VECTOR_BYTES, VECTOR_BYTES
  for axis = 1, 2 do
    parameters["output" .. axis], parameters["filter" .. axis] = y[2 + axis], filter[2 + axis]
    parameters["stride" .. axis] = separable.attrs.stride[axis]
    parameters["dilation" .. axis] = separable.attrs.dilation[axis]
  end
  return parameters
end

---@param variant Variant
---@param parameters table<string, integer>
---@return boolean
local function takes(variant, parameters)
  for _, rule in ipairs(variant.requires) do
    local value = parameters[rule[1]]
    local least, most = rule.equals or rule.at_least or value, rule.equals or rule.at_most or value
    if value < least or value > most or value % (rule.multiple_of or 1) ~= 0 then
      return false
    end
  end
  return true
end

---@param variant Variant
---@param parameters table<string, integer>
---@param device OfflineDevice
---@return boolean # its grid has enough tiles for the device, and they are full enough
local function is_well_tiled(variant, parameters, device)
  local tiles, share = 1, 1
  for _, axis in ipairs(variant.grid) do
    local extent, side = parameters[axis[1]], axis[2]
    local count = (extent + side - 1) // side
    tiles, share = tiles * count, share * extent / (count * side)
  end
  return tiles >= MIN_TILES_PER_MULTIPROCESSOR * device.multiprocessors and share >= MIN_TILE_SHARE
end

---@param options PassOptions
---@param parameters table<string, integer>
---@return boolean # every device has a tuned kernel for the problem, within the bounds above
local function wins_everywhere(options, parameters)
  local known = options.known --[[@as Catalog]]
  local form = lists.named(known.forms, "inverted_residual")
  local precision = lists.named(known.precisions, options.precision or "f16")
  if not catalog.has_precision(form, precision) or parameters.out_channels > MAX_OUT_CHANNELS then
    return false
  end
  for _, device in ipairs(options.devices) do
    local winners = lists.filter(catalog.variants(form, precision, device.target), function(variant)
      return variant.name ~= "general" and takes(variant, parameters) and is_well_tiled(variant, parameters, device)
    end)
    if #winners == 0 then
      return false
    end
  end
  return true
end

---@param options PassOptions
---@param node GraphNode a convolution or a separable one
---@param last_weight integer the index of the last input that is a filter or a bias
---@return boolean # it has the model's precision, and its filters and biases are constants
local function is_plain_layer(options, node, last_weight)
  local kept = lists.filter(node.origins, function(origin)
    return (options.keep_f32 or {})[origin.name]
  end)
  for index = 2, last_weight do
    if node.inputs[index] and not node.inputs[index].constant then
      return false
    end
  end
  return #kept == 0
end

---@param options PassOptions
---@param edit Rewriter
---@param node GraphNode a separable convolution
---@return Value?
local function join(options, edit, node)
  local attrs, expansion = node.attrs, edit:private_producer(node.inputs[1])
  if not expansion or not is_expansion(expansion) then
    return nil
  end
  local activation = expansion.attrs.activation
  local is_block = IS_CLAMP[activation or "none"] and attrs.depthwise_activation == activation and not attrs.activation
  if not is_block or not is_plain_layer(options, expansion, 3) or not is_plain_layer(options, node, 5) then
    return nil
  end
  if wins_everywhere(options, parameters_of(expansion, node)) then
    local x, expand_w, expand_bias = table.unpack(expansion.inputs)
    return edit:add("inverted_residual", { x, expand_w, expand_bias or false, table.unpack(node.inputs, 2) }, {
      groups = attrs.groups,
      stride = attrs.stride,
      dilation = attrs.dilation,
      pad_before = attrs.pad_before,
      pad_after = attrs.pad_after,
      activation = activation,
    })
  end
end

---@param graph Graph
---@param options PassOptions
return function(graph, options)
  local function rule(edit, _, node)
    return join(options, edit, node)
  end
  if options.devices then
    Rewriter.run(graph, { separable = { rule } })
  end
end

-- Lowers pooling, resizing and a camera's preprocessing. The first two take an image in either layout, as it comes.
local Call = require("model.lower.call")
local View = require("model.lower.view")
local enums = require("model.lower.enums")
local first_layer = require("model.lower.first_layer")
local set_window = require("model.lower.window")
local shapes = require("model.shapes")
local whole_factors = require("model.whole_factors")

---@type table<string, Lowerer>
local images = {}

local MAX_SPATIAL_AXES = 3

function images.pool(lowering, node, x)
  local dtype, rank, attrs = lowering.precision:of_streaming(node, x), #x.shape, node.attrs
  local channels_first = { order = View.file_order(rank), row_axes = 1 }
  local channels_last = { order = View.channels_last(rank), row_axes = 1 }
  local is_planar = View.BYTES[dtype] > 1 and x:operand(channels_first) and not x:operand(channels_last)
  local layout = is_planar and channels_first or channels_last
  local call = Call.new(lowering, "pool", {
    { "kind", enums.of(attrs.kind, "%s_pool") },
    { "layout", enums.of(layout == channels_last and "nhwc" or "nchw") },
    { "batch", x.shape[1] },
    { "channels", x.shape[2] },
    { "count_padding", attrs.count_pad or nil },
    { "ceil_mode", attrs.ceil_mode or nil },
  })
  set_window(call, shapes.part(x.shape, 2), attrs.window, attrs)
  call:read("x", x, layout, dtype)
  return call:finish(node.outputs[1], layout, dtype)
end

-- ---- Resizing ----

---@param lowering Lowering
---@param attrs table
---@param x View
---@param axes integer[]
---@return Call # which lacks the batch, the channels and the tensors
local function resizing_call(lowering, attrs, x, axes)
  local factors, is_crop = whole_factors.along(attrs, x.shape, axes), attrs.coordinates == "tf_crop_and_resize"
  if factors then
    return Call.new(lowering, "upsample", { { "factor", factors } })
  end
  return Call.new(lowering, "resize", {
    { "mode", enums.of(attrs.mode, "resize_%s") },
    { "coordinates", enums.of(attrs.coordinates) },
    { "rounding", attrs.mode == "nearest" and enums.of(attrs.rounding:gsub("^round_", ""), "round_%s") or nil },
    { "output", View.picked(attrs.size, axes) },
    { "scale", View.picked(attrs.scale, axes) },
    { "cubic_a", attrs.mode == "cubic" and attrs.cubic_a or nil },
    { "exclude_outside", attrs.mode == "cubic" and attrs.exclude_outside or nil },
    { "crop_start", is_crop and View.picked(attrs.crop_start, axes) or nil },
    { "crop_end", is_crop and View.picked(attrs.crop_end, axes) or nil },
    { "extrapolation", is_crop and attrs.extrapolation or nil },
  })
end

---Axes that are neighbours in memory are resized in one launch. Whatever lies inside them counts as channels.
function images.resize(lowering, node, x)
  local attrs, dtype, order = node.attrs, lowering.precision:of_streaming(node, x), x:order()
  local function changes(axis)
    local scale = attrs.scale[axis]
    return attrs.size[axis] ~= x.shape[axis] or scale ~= 0 and scale ~= 1
      or attrs.crop_start[axis] ~= 0 or attrs.crop_end[axis] ~= 1
  end
  local runs = {} ---@type { first: integer, last: integer }[] positions in `order`
  for position, axis in ipairs(order) do
    local run = runs[#runs]
    if changes(axis) and run and run.last == position - 1 and position - run.first < MAX_SPATIAL_AXES then
      run.last = position
    elseif changes(axis) then
      table.insert(runs, { first = position, last = position })
    end
  end

  for index, run in ipairs(runs) do
    local axes, ordered = shapes.part(order, run.first - 1, run.last), View.picked(x.shape, order)
    local outer, inner = shapes.count(ordered, 0, run.first - 1), shapes.count(ordered, run.last)
    local layout = { order = order, row_axes = #order - run.last + (inner > 1 and 0 or 1) }
    local call, shape = resizing_call(lowering, attrs, x, axes), x.shape
    call:set("layout", enums.of(inner > 1 and "nhwc" or "nchw"))
    call:set("axes", #axes)
    call:set("batch", outer)
    call:set("channels", inner)
    call:set("input", View.picked(x.shape, axes))
    call:read("x", x, layout, dtype)
    for _, axis in ipairs(axes) do
      shape = shapes.with(shape, axis - 1, attrs.size[axis])
    end
    x = call:finish(index == #runs and node.outputs[1] or { shape = shape }, layout, dtype)
  end
  return x
end

-- ---- Cameras ----

---For a first layer that gains by it, the picture gets further channels of zeros.
function images.preprocess(lowering, node, frame, chroma)
  local attrs, value, dtype = node.attrs, node.outputs[1], lowering.precision:of_layer(node)
  local readers, is_channels_last = lowering.readers[value], attrs.layout == "nhwc"
  local order = is_channels_last and View.file_order(4) or View.channels_last(4)
  local batch, height, width, colors = table.unpack(View.picked(value.shape, order))
  local is_padded = not is_channels_last and #readers == 1 and lowering.precision:of_layer(readers[1]) == dtype
    and first_layer.wants_vectors(lowering, readers[1], dtype)
  local channels = is_padded and View.VECTOR_BYTES // View.BYTES[dtype] or colors

  local call = Call.new(lowering, "preprocess", {
    { "format", enums.of(attrs.format or "rgb") },
    { "color_space", attrs.color_space and enums.of(attrs.color_space) },
    { "full_range", attrs.full_range or nil },
    { "to_bgr", attrs.to_bgr or nil },
    { "fit", attrs.fit and enums.of(attrs.fit) },
    { "batch", batch },
    { "height", attrs.height },
    { "width", attrs.width },
    { "out_height", height },
    { "out_width", width },
    { "channels", channels },
    { "pad_value", attrs.pad_value },
    { "mean", attrs.mean },
    { "stddev", attrs.stddev },
  })
  call:read("x", frame, nil, "u8")
  call:read("chroma", chroma, nil, "u8")
  local layout = { order = order, row_axes = 1 }
  if not is_padded then
    return call:finish(value, layout, dtype)
  end
  lowering.padded_pictures[value] = call:finish({ shape = shapes.with(value.shape, 1, channels) }, layout, dtype)
  return lowering.padded_pictures[value]:part(2, 0, colors)
end

return images

-- The primitives that a graph is made of: what each takes, and the dtype and shape that it gives.
--
-- Each function checks its node and returns the outputs. It also fills in the attributes that were left out, so
-- whoever reads a node finds them all. Axes count from 0 and are never negative. An optional input is `false` or nil.
local shapes = require("model.shapes")
local whole_factors = require("model.whole_factors")

local text = shapes.text

---Stops with a message about the node unless the condition holds.
---@alias Check fun(condition: any, format: string, ...: any)

---@alias Primitive fun(check: Check, attrs: table, ...: Value): ...

---@type table<string, Primitive>
local primitives = {}

local IS_FLOAT = { f32 = true, f16 = true, bf16 = true, f64 = true }
local IS_BYTE = { i8 = true, u8 = true }
local MAX_SPATIAL_AXES = 3
local MAX_STEP = 1 << 31 -- of a stride, a dilation, a padding or a repeat, so that no product of two wraps around

---@param like Value
---@param shape integer[]?
---@return Value
local function output(like, shape)
  return { dtype = like.dtype, shape = shape or like.shape }
end

---@param check Check
---@param x Value
---@param ... Value? must have x's dtype
local function check_floats(check, x, ...)
  check(IS_FLOAT[x.dtype], "it takes floats, not %s", x.dtype)
  for index = 1, select("#", ...) do
    local other = select(index, ...)
    check(not other or IS_FLOAT[other.dtype], "it takes floats, not %s", other and other.dtype)
  end
end

---@param check Check
---@param name string
---@param value Value?
---@param shape integer[]
local function check_optional(check, name, value, shape)
  if value then
    check(shapes.equal(value.shape, shape), "%s is %s, and must be %s", name, text(value.shape), text(shape))
  end
end

---@param check Check
---@param axis integer
---@param x Value
local function check_axis(check, axis, x)
  check(axis >= 0 and axis < #x.shape, "%s has no axis %d", text(x.shape), axis)
end

---@param check Check
---@param name string
---@param list integer[]
---@param length integer
---@param least integer
local function check_list(check, name, list, length, least)
  check(#list == length, "%s is %s, and must have %d entries", name, text(list), length)
  for _, entry in ipairs(list) do
    check(entry >= least and entry < MAX_STEP, "%s is %s, and must lie from %d to 2^31 - 1", name, text(list), least)
  end
end

-- ---- Elementwise ----

---attrs.result is a tree of { call = name, arguments = {...} }, with the functions of templates/expression/. Its
---leaves are { input = i }, which counts from 1, and { number = x }. Trees are shared, so nobody may change one.
---The result is converted to attrs.dtype.
function primitives.elementwise(check, attrs, ...)
  local shape = {}
  for _, input in ipairs({ ... }) do
    local both = shapes.broadcast(shape, input.shape)
    check(both, "%s and %s do not broadcast", text(shape), text(input.shape))
    shape = assert(both)
  end
  return { dtype = attrs.dtype, shape = shape }
end

-- ---- Sliding windows ----

---Fills in stride, dilation, pad_before and pad_after, which have one entry for each spatial axis.
---@param check Check
---@param attrs table
---@param x Value [N, C, ...]
---@param filter integer[]
---@return integer[] spans of the dilated filter
local function window_spans(check, attrs, x, filter)
  local axes = #x.shape - 2
  check(axes >= 1 and axes <= MAX_SPATIAL_AXES, "x is %s, and must have 1 to 3 spatial axes", text(x.shape))
  check_list(check, "the window", filter, axes, 1)
  for _, name in ipairs({ "stride", "dilation", "pad_before", "pad_after" }) do
    local least = name:find("^pad") and 0 or 1
    attrs[name] = attrs[name] or shapes.filled(axes, least)
    check_list(check, name, attrs[name], axes, least)
  end
  local spans = {}
  for index, taps in ipairs(filter) do
    spans[index] = (taps - 1) * attrs.dilation[index] + 1
  end
  return spans
end

---@param check Check
---@param attrs table
---@param x Value
---@param filter integer[]
---@param channels integer
---@return integer[]
local function windowed_shape(check, attrs, x, filter, channels)
  local shape = { x.shape[1], channels }
  for index, span in ipairs(window_spans(check, attrs, x, filter)) do
    local input, stride, before = x.shape[index + 2], attrs.stride[index], attrs.pad_before[index]
    local room = before + input + attrs.pad_after[index] - span
    local extent = (attrs.ceil_mode and room + stride - 1 or room) // stride + 1
    if attrs.ceil_mode and (extent - 1) * stride >= before + input then
      extent = extent - 1 -- the last window would start after x
    end
    check(extent >= 1, "the window %s is larger than the padded x, %s", text(filter), text(x.shape))
    shape[index + 2] = extent
  end
  return shape
end

---@param check Check
---@param y Value
---@param channels integer
---@param bias Value?
---@param residual Value?
---@return Value y
local function with_epilogue(check, y, channels, bias, residual)
  check_optional(check, "the bias", bias, { channels })
  check_optional(check, "the residual", residual, y.shape)
  return y
end

---@param check Check
---@param attrs table
---@param x Value
---@param w Value
---@param fits fun(groups: integer): boolean
local function check_groups(check, attrs, x, w, fits)
  attrs.groups = attrs.groups or 1
  local groups, has_ranks = attrs.groups, #x.shape >= 3 and #w.shape == #x.shape
  local is_valid = has_ranks and groups >= 1 and w.shape[1] % groups == 0 and fits(groups)
  check(is_valid, "the weights %s do not fit x, %s, in %d group(s)", text(w.shape), text(x.shape), groups)
end

---w is [out, in / groups, filter...].
function primitives.conv(check, attrs, x, w, bias, residual)
  check_floats(check, x, w, bias)
  check_groups(check, attrs, x, w, function(groups)
    return x.shape[2] == w.shape[2] * groups
  end)
  local y = output(x, windowed_shape(check, attrs, x, shapes.part(w.shape, 2), w.shape[1]))
  return with_epilogue(check, y, w.shape[1], bias, residual)
end

---w is [in, out / groups, filter...]. The padding is taken off y, and output_pad is added at its end.
function primitives.conv_transpose(check, attrs, x, w, bias, residual)
  check_floats(check, x, w, bias)
  check_groups(check, attrs, x, w, function()
    return x.shape[2] == w.shape[1]
  end)
  local spans = window_spans(check, attrs, x, shapes.part(w.shape, 2))
  attrs.output_pad = attrs.output_pad or shapes.filled(#spans, 0)
  check_list(check, "output_pad", attrs.output_pad, #spans, 0)
  local shape = { x.shape[1], w.shape[2] * attrs.groups }
  for index, span in ipairs(spans) do
    local whole = (x.shape[index + 2] - 1) * attrs.stride[index] + span + attrs.output_pad[index]
    shape[index + 2] = whole - attrs.pad_before[index] - attrs.pad_after[index]
    check(shape[index + 2] >= 1, "the padding leaves no output")
  end
  return with_epilogue(check, output(x, shape), shape[2], bias, residual)
end

---The window and the groups are those of the depthwise convolution.
function primitives.separable(check, attrs, x, depthwise_w, depthwise_bias, w, bias, residual)
  return primitives.conv(check, {}, primitives.conv(check, attrs, x, depthwise_w, depthwise_bias), w, bias, residual)
end

---A conv or a qconv of a picture in floats, and if `pools` a 3 x 3 max pool with a stride of 2 and a padding of 1.
function primitives.first_layer(check, attrs, x, w)
  local shape = windowed_shape(check, attrs, x, shapes.part(w.shape, 2), w.shape[1])
  for axis = 3, attrs.pools and #shape or 0 do
    shape[axis] = (shape[axis] + 1) // 2
  end
  return output(attrs, shape)
end

---A pointwise convolution, and then the inputs and attributes of a separable one. The activation follows the first two.
function primitives.inverted_residual(check, attrs, x, expand_w, expand_bias, ...)
  return primitives.separable(check, attrs, primitives.conv(check, {}, x, expand_w, expand_bias), ...)
end

---kind is "max" or "average". count_pad makes an average divide by the taps in x and its padding.
function primitives.pool(check, attrs, x)
  check(IS_FLOAT[x.dtype] or IS_BYTE[x.dtype], "it takes floats or bytes, not %s", x.dtype)
  attrs.ceil_mode, attrs.count_pad = attrs.ceil_mode or false, attrs.count_pad or false
  return output(x, windowed_shape(check, attrs, x, attrs.window, x.shape[2]))
end

---size, scale, crop_start and crop_end have an entry for every axis of x, so size is y's shape. A scale of 0 stands for
---size / extent. An axis whose extent stays, and whose scale is 0 and crop is 0 to 1, is left alone. mode, coordinates
---and rounding are ONNX's words, as the tool takes them.
function primitives.resize(check, attrs, x)
  local rank = #x.shape
  check_list(check, "the size", attrs.size, rank, 1)
  attrs.mode, attrs.coordinates = attrs.mode or "nearest", attrs.coordinates or "half_pixel"
  attrs.rounding, attrs.cubic_a = attrs.rounding or "round_prefer_floor", attrs.cubic_a or -0.75
  attrs.exclude_outside, attrs.extrapolation = attrs.exclude_outside or false, attrs.extrapolation or 0.0
  attrs.scale = attrs.scale or shapes.filled(rank, 0.0)
  attrs.crop_start = attrs.crop_start or shapes.filled(rank, 0.0)
  attrs.crop_end = attrs.crop_end or shapes.filled(rank, 1.0)
  if not (IS_BYTE[x.dtype] and whole_factors.along(attrs, x.shape, shapes.axes(1, rank + 1))) then
    check_floats(check, x)
  end
  return output(x, attrs.size)
end

-- ---- Products ----

function primitives.linear(check, _, x, w, bias, residual)
  local rank = #x.shape
  check_floats(check, x, w, bias)
  local fits = #w.shape == 2 and x.shape[rank] == w.shape[2]
  check(fits, "x, %s, does not fit the weights %s", text(x.shape), text(w.shape))
  return with_epilogue(check, output(x, shapes.with(x.shape, rank - 1, w.shape[1])), w.shape[1], bias, residual)
end

---alpha * a * b. With trans_b, b is [..., N, K].
function primitives.matmul(check, attrs, a, b)
  check_floats(check, a, b)
  attrs.trans_b, attrs.alpha = attrs.trans_b or false, attrs.alpha or 1.0
  local depth, columns = b.shape[#b.shape - 1], b.shape[#b.shape]
  if attrs.trans_b then
    depth, columns = columns, depth
  end
  local batch = shapes.broadcast(shapes.part(a.shape, 0, #a.shape - 2), shapes.part(b.shape, 0, #b.shape - 2))
  local fits = #a.shape >= 2 and #b.shape >= 2 and batch and a.shape[#a.shape] == depth
  check(fits, "%s and %s cannot be multiplied", text(a.shape), text(b.shape))
  return output(a, shapes.joined(assert(batch), a.shape[#a.shape - 1], columns))
end

---Query i stands at position i + causal_offset among the keys. A bool mask is true where a key is seen.
---`mask_absorbs` is as in kiln_attention_desc.
function primitives.attention(check, attrs, q, k, v, mask)
  check_floats(check, q, k, v)
  local fits = #q.shape == 4
    and #k.shape == 4
    and #v.shape == 4
    and shapes.equal(shapes.part(k.shape, 0, 3), shapes.part(v.shape, 0, 3))
    and q.shape[1] == k.shape[1]
    and k.shape[2] > 0
    and q.shape[2] % k.shape[2] == 0
    and q.shape[4] == k.shape[4]
  check(fits, "q %s, k %s and v %s do not fit each other", text(q.shape), text(k.shape), text(v.shape))
  if mask then
    local scores = shapes.with(q.shape, 3, k.shape[3])
    local mask_fits = #mask.shape == 4 and shapes.broadcasts_to(mask.shape, scores)
    check(mask_fits, "the mask %s does not broadcast to the scores, %s", text(mask.shape), text(scores))
    check(mask.dtype == "bool" or IS_FLOAT[mask.dtype], "the mask has %s, and must be a float or a bool", mask.dtype)
  end
  attrs.scale = attrs.scale or (1 / math.sqrt(q.shape[4]))
  attrs.causal, attrs.causal_offset = attrs.causal or false, attrs.causal_offset or 0
  return output(q, shapes.with(q.shape, 3, v.shape[4]))
end

-- ---- Quantised tensors ----

---real = (integer - zero) * scale
---@class Scaling
---@field scale number
---@field zero integer

---@param shape integer[]
---@return Value # which stands in for integers where a float primitive checks the shapes
local function floats_of(shape)
  return { dtype = "f32", shape = shape }
end

---These two have attrs.scaling, and give attrs.dtype.
function primitives.quantize(check, attrs, x)
  check_floats(check, x)
  return { dtype = attrs.dtype, shape = x.shape }
end

function primitives.dequantize(check, attrs, x)
  check_floats(check, { dtype = attrs.dtype, shape = {} })
  return { dtype = attrs.dtype, shape = x.shape }
end

---Gives the bytes, their scale and their zero point.
function primitives.dynamic_quantize(check, _, x)
  check_floats(check, x)
  return { dtype = "u8", shape = x.shape }, { dtype = "f32", shape = {} }, { dtype = "u8", shape = {} }
end

---An integer layer has the shapes and the attributes of its float one, and gives attrs.dtype. After x, w, the bias and
---the residual come w_scale, w_zero, device_x_scale and device_x_zero. attrs.x, inner, residual and y are Scalings.
---kiln_quantization describes them all.
for _, op in ipairs({ "conv", "linear", "matmul" }) do
  primitives["q" .. op] = function(check, attrs, x, w, bias, residual)
    check(IS_BYTE[x.dtype] and w.dtype == "i8", "it takes bytes and signed weights, not %s and %s", x.dtype, w.dtype)
    local y = primitives[op](check, attrs, floats_of(x.shape), floats_of(w.shape), bias, residual)
    return { dtype = attrs.dtype, shape = y.shape }
  end
end

---The mean of each channel of each image, from bytes under attrs.x to attrs.dtype under attrs.y.
function primitives.qmean(check, attrs, x)
  check(IS_BYTE[x.dtype] and #x.shape >= 3, "it takes images of bytes, not %s of %s", text(x.shape), x.dtype)
  return output(attrs, shapes.joined(shapes.part(x.shape, 0, 2), shapes.filled(#x.shape - 2, 1)))
end

---A linear layer whose weights have attrs.bits, attrs.group_size and attrs.depth. After x, the levels, the bias and the
---residual come the scales and the zero points; packed_weights.lua describes them.
function primitives.packed_linear(check, attrs, x, levels, bias, residual, scales)
  check_floats(check, scales)
  return primitives.linear(check, attrs, x, floats_of({ levels.shape[1], attrs.depth }), bias, residual)
end

-- ---- Along axes ----

---kind is sum, mean, max, min or l2. The axes ascend, and stay with an extent of 1. x may have any dtype.
function primitives.reduce(check, attrs, x)
  local shape = x.shape
  table.sort(attrs.axes)
  for index, axis in ipairs(attrs.axes) do
    check_axis(check, axis, x)
    check(axis ~= attrs.axes[index - 1], "the axis %d is listed twice", axis)
    shape = shapes.with(shape, axis, 1)
  end
  return output(x, shape)
end

function primitives.argmax(check, attrs, x)
  check_axis(check, attrs.axis, x)
  check(x.shape[attrs.axis + 1] > 0, "the axis %d of %s is empty", attrs.axis, text(x.shape))
  attrs.smallest, attrs.last_index = attrs.smallest or false, attrs.last_index or false
  return { dtype = "i64", shape = shapes.with(x.shape, attrs.axis, 1) }
end

function primitives.top_k(check, attrs, x)
  check_axis(check, attrs.axis, x)
  local extent = x.shape[attrs.axis + 1]
  check(attrs.k >= 0 and attrs.k <= extent, "k is %d, and the axis has %d elements", attrs.k, extent)
  attrs.smallest = attrs.smallest or false
  local shape = shapes.with(x.shape, attrs.axis, attrs.k)
  return output(x, shape), { dtype = "i64", shape = shape }
end

function primitives.cumsum(check, attrs, x)
  check_axis(check, attrs.axis, x)
  attrs.exclusive, attrs.reverse = attrs.exclusive or false, attrs.reverse or false
  return output(x)
end

function primitives.softmax(check, attrs, x)
  check_floats(check, x)
  check_axis(check, attrs.axis, x)
  attrs.log = attrs.log or false
  return output(x)
end

---Normalises x + residual over the last axis. kind is "layer" or "rms".
function primitives.norm(check, _, x, gamma, beta, residual)
  check_floats(check, x, gamma, beta)
  check_axis(check, 0, x)
  check_optional(check, "the scale", gamma, { x.shape[#x.shape] })
  return with_epilogue(check, output(x), x.shape[#x.shape], beta, residual)
end

---The norm of a sum of rows that are looked up. After gamma and beta come the addend, whose shape is the end of y's,
---and up to two more pairs of a table and its ids.
function primitives.embed_norm(check, attrs, w, ids, gamma, beta)
  return primitives.norm(check, attrs, primitives.gather(check, { axis = 0 }, w, ids), gamma, beta)
end

---gamma and beta have an element for each channel.
function primitives.group_norm(check, attrs, x, gamma, beta)
  check_floats(check, x, gamma, beta)
  check_axis(check, 1, x)
  local channels = x.shape[2]
  check(attrs.groups >= 1 and channels % attrs.groups == 0, "%d channels do not make %d groups", channels, attrs.groups)
  check_optional(check, "the scale", gamma, { channels })
  return with_epilogue(check, output(x), channels, beta)
end

-- ---- Moves ----

function primitives.reshape(check, attrs, x)
  local is_same_count = shapes.count(attrs.shape) == shapes.count(x.shape)
  check(is_same_count, "%s cannot be reshaped to %s", text(x.shape), text(attrs.shape))
  return output(x, attrs.shape)
end

---Axis i of y is axis order[i + 1] of x.
function primitives.transpose(check, attrs, x)
  local shape, sorted = {}, shapes.part(attrs.order, 0)
  table.sort(sorted)
  check(shapes.equal(sorted, shapes.axes(0, #x.shape)), "%s is no order of %d axes", text(attrs.order), #x.shape)
  for index, axis in ipairs(attrs.order) do
    shape[index] = x.shape[axis + 1]
  end
  return output(x, shape)
end

---y[i] = x[start + i * step] along each axis. A step may be negative.
function primitives.slice(check, attrs, x)
  attrs.step = attrs.step or shapes.filled(#x.shape, 1)
  check(#attrs.shape == #x.shape, "%s is no part of %s", text(attrs.shape), text(x.shape))
  for index, extent in ipairs(x.shape) do
    local first = attrs.start[index]
    local last = first + (attrs.shape[index] - 1) * attrs.step[index]
    local is_inside = math.min(first, last) >= 0 and math.max(first, last) < extent
    check(is_inside or attrs.shape[index] == 0, "the slice leaves axis %d of %s", index - 1, text(x.shape))
  end
  return output(x, attrs.shape)
end

function primitives.concat(check, attrs, first, ...)
  check_axis(check, attrs.axis, first)
  local others, extent = shapes.with(first.shape, attrs.axis, 0), first.shape[attrs.axis + 1]
  for _, x in ipairs({ ... }) do
    local fits = #x.shape == #others and shapes.equal(shapes.with(x.shape, attrs.axis, 0), others)
    check(fits, "%s and %s cannot be joined along axis %d", text(first.shape), text(x.shape), attrs.axis)
    check(x.dtype == first.dtype, "%s and %s cannot be joined", first.dtype, x.dtype)
    extent = extent + x.shape[attrs.axis + 1]
  end
  return output(first, shapes.with(others, attrs.axis, extent))
end

---before and after have an entry for every axis, and none is negative. border is constant, edge, reflect or wrap.
function primitives.pad(check, attrs, x)
  attrs.border, attrs.value = attrs.border or "constant", attrs.value or 0
  check_list(check, "the padding before", attrs.before, #x.shape, 0)
  check_list(check, "the padding after", attrs.after, #x.shape, 0)
  check(attrs.border == "constant" or shapes.count(x.shape) > 0, "an empty tensor has no %s", attrs.border)
  local shape = {}
  for index, extent in ipairs(x.shape) do
    shape[index] = attrs.before[index] + extent + attrs.after[index]
  end
  return output(x, shape)
end

---shape is y's, and may have more axes than x.
function primitives.expand(check, attrs, x)
  check(shapes.broadcasts_to(x.shape, attrs.shape), "%s does not broadcast to %s", text(x.shape), text(attrs.shape))
  return output(x, attrs.shape)
end

function primitives.tile(check, attrs, x)
  check_list(check, "the list of repeats", attrs.repeats, #x.shape, 0)
  local shape = {}
  for index, extent in ipairs(x.shape) do
    shape[index] = extent * attrs.repeats[index]
  end
  return output(x, shape)
end

---ONNX's Gather, or with per_element its GatherElements. A negative index counts from the end.
function primitives.gather(check, attrs, x, indices)
  check_axis(check, attrs.axis, x)
  check(indices.dtype == "i64" or indices.dtype == "i32", "the indices have %s, and must be integers", indices.dtype)
  attrs.per_element = attrs.per_element or false
  if indices.constant and indices.constant.count > 0 then
    local extent, least, most = x.shape[attrs.axis + 1], indices.constant:range()
    local outside = least < -extent and least or most >= extent and most
    check(not outside, "the index %s lies outside axis %d of %s", outside, attrs.axis, text(x.shape))
  end
  if not attrs.per_element then
    local before, after = shapes.part(x.shape, 0, attrs.axis), shapes.part(x.shape, attrs.axis + 1)
    return output(x, shapes.joined(before, indices.shape, after))
  end
  local fits = #indices.shape == #x.shape
  for index, extent in ipairs(indices.shape) do
    fits = fits and (index == attrs.axis + 1 or extent <= x.shape[index])
  end
  check(fits, "the indices %s do not fit x, %s", text(indices.shape), text(x.shape))
  return output(x, indices.shape)
end

-- ---- Those that state their outputs ----

---The other attributes are those of kiln_preprocess.
function primitives.preprocess(_, attrs)
  return { dtype = attrs.dtype or "f32", shape = attrs.shape }
end

---One launch of a user's operation.
---@class CustomAttrs
---@field operation string
---@field activation string? a Kiln name
---@field outputs { dtype: string, shape: integer[] }[]
---@field fields CustomField[] in the order of the operation's parameters

---A parameter of the operation: a number, or the address of a packed tensor in ONNX's layout.
---@class CustomField
---@field member string
---@field value number?
---@field input integer? counts the node's inputs from 1
---@field output integer? counts its outputs from 1

function primitives.custom(_, attrs)
  local outputs = {}
  for index, declared in ipairs(attrs.outputs) do
    outputs[index] = output(declared)
  end
  return table.unpack(outputs)
end

return primitives

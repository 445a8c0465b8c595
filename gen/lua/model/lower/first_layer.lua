-- Makes the pixels of a picture whole vectors, so that the convolution which reads it can use its fast kernels.
--
-- The picture has to be converted to channels last anyway, and the kernel that does so also adds channels of zeros.
-- Under a stride of s, each s pixels of a row then count as one, so that fewer zeros are needed. With a stride of 2,
-- [224][224][3] under 7x7 filters becomes [224][112][2 * 4] under 7x4 filters, with a stride of 1 along the rows.
-- Where pixels cannot be joined, a whole vector for each pays only under a large filter.
local View = require("model.lower.view")
local elementwise = require("model.lower.elementwise")
local move = require("model.lower.move")
local quantization = require("model.quantization")
local shapes = require("model.shapes")

local fn = require("model.lower.expression").call

local first_layer = {}

local CHANNELS_AT_ONCE = 4 -- that a thread of the converting kernel writes
local MAX_SMALL_FILTER = 9 -- taps

---@param dtype string
---@return integer # elements in a vector. For bytes, half of one is enough
local function vector_length(dtype)
  return View.VECTOR_BYTES // math.max(2, View.BYTES[dtype])
end

---@param lowering Lowering
---@param node GraphNode
---@param dtype string
---@return boolean # it is a convolution whose pixels are smaller than a vector, and whose filters can take zeros
local function is_narrow(lowering, node, dtype)
  local is_convolution = node.op == "conv" or node.op == "qconv" and not node.inputs[quantization.W_ZERO]
  local w = lowering.optimises and is_convolution and node.attrs.groups == 1 and node.inputs[2].constant
  return w and w.shape[2] < vector_length(dtype) or false
end

---@param lowering Lowering
---@param node GraphNode
---@param dtype string
---@return boolean # it is a convolution that is faster if each pixel is padded to a vector
function first_layer.wants_vectors(lowering, node, dtype)
  return is_narrow(lowering, node, dtype) and shapes.count(node.inputs[2].shape, 2) > MAX_SMALL_FILTER
end

---Transposes, casts and pads in one launch. Each channel is an input of the expression, which picks one by its number.
---@param lowering Lowering
---@param x View
---@param channels integer
---@param dtype string
---@return View? # nil if one launch cannot read x, as with a batch of several pictures whose channels come first
local function interleaved(lowering, x, channels, dtype)
  local order = View.channels_last(#x.shape)
  local y = lowering.builder:allocate(dtype, shapes.with(x.shape, 1, channels), order)
  local numbers = host.tensor.arange("i32", channels):reshape(shapes.with(shapes.filled(#x.shape, 1), 1, channels))
  local inputs, term = { View.of_constant(numbers):expanded(y.shape) }, { number = View.BYTES[dtype] == 1 and 0 or 0.0 }
  for channel = 0, x.shape[2] - 1 do
    table.insert(inputs, x:part(2, channel, 1):expanded(y.shape))
    term = fn("where", fn("eq", { input = 1 }, channel), { input = #inputs }, term)
  end
  return elementwise.walk({ y, table.unpack(inputs) }, order) and elementwise.write(lowering, term, inputs, y, order)
end

---@class JoinedWindow
---@field pixels integer that count as one
---@field zeros_before integer taps to add to each row of a filter
---@field zeros_after integer
---@field attrs table of the convolution over the joined pixels

---@param node GraphNode
---@return JoinedWindow? # nil if its rows cannot be divided by their stride
local function joined_window(node)
  local attrs, rank = node.attrs, #node.inputs[1].shape
  local axis, width, taps = rank - 2, node.inputs[1].shape[rank], node.inputs[2].shape[rank]
  local pixels = attrs.stride[axis]
  local zeros_before = -attrs.pad_before[axis] % pixels
  local zeros_after = -(zeros_before + taps) % pixels
  local pad_before = (attrs.pad_before[axis] + zeros_before) // pixels
  local pad_after = node.outputs[1].shape[rank] - 1 + (zeros_before + taps + zeros_after - width) // pixels - pad_before
  if width % pixels ~= 0 or attrs.dilation[axis] > 1 or taps < pixels or pad_after < 0 then
    return nil
  end
  local joined = {
    groups = 1,
    dilation = attrs.dilation,
    stride = shapes.with(attrs.stride, axis - 1, 1),
    pad_before = shapes.with(attrs.pad_before, axis - 1, pad_before),
    pad_after = shapes.with(attrs.pad_after, axis - 1, pad_after),
  }
  return { pixels = pixels, zeros_before = zeros_before, zeros_after = zeros_after, attrs = joined }
end

---@param view View images or filters, packed with their channels last
---@param pixels integer
---@return View # with so many pixels of a row as the channels of one
local function with_joined_pixels(view, pixels)
  local rank = #view.shape
  local shape = shapes.with(shapes.with(view.shape, 1, view.shape[2] * pixels), rank - 1, view.shape[rank] // pixels)
  return View.packed(view.buffer, view.dtype, shape, View.channels_last(rank))
end

---@param w Tensor
---@param channels integer
---@param window JoinedWindow
---@return View
local function padded_filters(w, channels, window)
  local none = shapes.filled(w.rank, 0)
  local after = shapes.with(shapes.with(none, 1, channels - w.shape[2]), w.rank - 1, window.zeros_after)
  local padded = w:pad(shapes.with(none, w.rank - 1, window.zeros_before), after)
  local channels_last = View.of_constant(padded:transpose(shapes.joined(0, shapes.axes(2, w.rank), 1)))
  return with_joined_pixels(channels_last:transposed(View.inverse(View.channels_last(w.rank))), window.pixels)
end

---@param lowering Lowering
---@param node GraphNode a convolution
---@param x View
---@param w View
---@param dtype string
---@return View x
---@return View w
---@return table attrs of a convolution with the same result; the node's own, if nothing is to be gained
function first_layer.aligned(lowering, node, x, w, dtype)
  local padded = lowering.padded_pictures[node.inputs[1]] ---@type View?
  local pixels = { order = View.channels_last(#x.shape), row_axes = 1 }
  local is_ready = x.dtype == dtype and x:operand(pixels)
  if not is_narrow(lowering, node, dtype) or is_ready and not padded then
    return x, w, node.attrs
  end

  local per_vector = vector_length(dtype)
  local channels, window = x.shape[2] + -x.shape[2] % CHANNELS_AT_ONCE, joined_window(node)
  if padded or channels == per_vector or not window or window.pixels * channels % per_vector ~= 0 then
    window = { pixels = 1, zeros_before = 0, zeros_after = 0, attrs = node.attrs }
    channels = first_layer.wants_vectors(lowering, node, dtype) and per_vector or channels
  end
  padded = padded or interleaved(lowering, x, channels, dtype)
  if not padded and first_layer.wants_vectors(lowering, node, dtype) then -- as many launches as without the padding
    padded = interleaved(lowering, move.arranged(lowering.builder, x, pixels, x.dtype), channels, dtype)
  end
  if not padded or window.pixels * channels % per_vector ~= 0 then
    return padded and padded:part(2, 0, x.shape[2]) or x, w, node.attrs
  end
  w = padded_filters(node.inputs[2].constant, channels, window)
  return with_joined_pixels(padded, window.pixels), w, window.attrs
end

return first_layer

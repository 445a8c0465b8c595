-- The first two layers of an inverted residual block: the expansion, and the depthwise convolution of its result.
--
-- The warps take the middle channels in turn, 16 at a time. The expansion is computed transposed, with channels for
-- rows and pixels for columns. Its accumulator then gives each lane two channels of all the inputs under its own patch,
-- so the lane convolves them where they are: in f32 registers, with no shuffle, conversion or barrier.
local Tile = require("kernels.inverted_residual.tile")
local activations = require("epilogue.activation")
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")
local swizzle = require("common.swizzle")
local window = require("common.sliding_window")

local middle = {}

local HEIGHT, WIDTH = window.HEIGHT, window.WIDTH

---@class ChunkTerms those of a lane's two channels
---@field filters Register[] the taps of one, and then those of the other
---@field expand_bias Register[]
---@field depthwise_bias Register[]

---@param kernel Kernel
---@param lane Int
---@param address Int of the chunk's filters in shared memory
---@return ChunkTerms
local function load_terms(kernel, lane, address)
  local weight, bias, pair, words = elements.of(kernel, "weight"), elements.of(kernel, "bias"), lane // 4, {}
  for index = 0, Tile.TAPS - 1 do
    words[index + 1] = weight:fetch("shared", 2, address + pair * Tile.TAPS * 4 + index * 4)[1]
  end
  return {
    filters = weight:unpack(words),
    expand_bias = bias:load("shared", 2, address + pair * 4 + Tile.FILTER_BYTES),
    depthwise_bias = bias:load("shared", 2, address + pair * 4 + (Tile.FILTER_BYTES + Tile.BIAS_BYTES)),
  }
end

---@param kernel Kernel
---@param args Args
---@param lane Int
---@param tile BlockTile
---@param weights Int the address of the warp's in shared memory
---@return fun(bias: Register[]): RegisterTile # gives the expansion of a chunk, before its activation
local function expander(kernel, args, lane, tile, weights)
  local load_w = mma.loader(lane, { role = "a", row_bytes = Tile.SLICE_BYTES, depth_bytes = Tile.SLICE_BYTES })
  local load_x = mma.loader(lane, { role = "b", row_bytes = Tile.SLICE_BYTES, depth_bytes = Tile.SLICE_BYTES })

  local function add_slice(sums, first_channel)
    local w, x = mma.operand(Tile.CHUNK, Tile.SLICE_BYTES, "w"), mma.operand(tile.x_rows, Tile.SLICE_BYTES, "x")
    load_w(w, weights + first_channel * (Tile.CHUNK * Tile.SLICE_BYTES // Tile.SLICE), 0, 0)
    load_x(x, memory.shared(first_channel * (tile.x_rows * Tile.SLICE_BYTES // Tile.SLICE)), 0, 0)
    mma.multiply(kernel, sums, w, x)
  end

  return function(bias)
    local sums = mma.accumulator(Tile.CHUNK, 8 * tile.input_pairs, "expanded")
    for channel, row in ipairs(sums:rows()) do
      for _, sum in ipairs(row) do
        ptx [[ mov.f32 $sum, ${bias[channel]}; ]]
      end
    end
    add_slice(sums, 0) -- outside the loop, its mma can read the bias itself, and ptxas drops the moves
    flow.for_range(Tile.SLICE, args.in_channels, Tile.SLICE, function(first_channel)
      add_slice(sums, first_channel)
    end)
    return sums
  end
end

---The depthwise convolution pads the expanded image with zeros, but the expansion of x's padding is the bias.
---@param geometry Args
---@param lane Int
---@param tile BlockTile
---@param origin BlockOrigin
---@return fun(channels: Register[][]) # zeroes the inputs of a patch that lie outside the image
local function padder(geometry, lane, tile, origin)
  local y, x = Tile.patch_start(origin, lane % 4)
  local has_padding = pred(false)
  local function masks_along(axis, tile_start, tile_side, patch_start, count)
    local first, extent, masks = window.start(geometry, tile_start, axis), geometry.input[axis], {}
    local last = first + ((tile_side - 1) * tile.stride + Tile.FILTER_SIDE - 1)
    has_padding = has_padding | ~last:below(extent, first:below(extent))
    for index = 0, count - 1 do
      masks[index] = (window.start(geometry, patch_start, axis) + index):below(extent):select(0xffffffff, 0)
    end
    return masks
  end
  local row_masks = masks_along(HEIGHT, origin.top, Tile.HEIGHT, y, tile.input_height)
  local column_masks = masks_along(WIDTH, origin.left, Tile.WIDTH, x, tile.input_width)

  return function(channels)
    flow.when(has_padding, function()
      for _, inputs in ipairs(channels) do
        for index = 0, tile.input_height * tile.input_width - 1 do
          local row, column = row_masks[index // tile.input_width], column_masks[index % tile.input_width]
          ptx [[ lop3.b32 ${inputs[index + 1]}, ${inputs[index + 1]}, $row, $column, 0x80; ]] -- the AND of all three
        end
      end
    end)
  end
end

---@param tile BlockTile
---@param inputs Register[] one channel of those under a patch, row by row
---@param filter Register[]
---@param bias Register
---@return Register[] # the patch's outputs, row by row
local function convolve(tile, inputs, filter, bias)
  local sums = kiln.registers("f32", Tile.PATCH_HEIGHT * Tile.PATCH_WIDTH, "convolved")
  for tap = 0, Tile.TAPS - 1 do
    for index, sum in ipairs(sums) do
      local row = (index - 1) // Tile.PATCH_WIDTH * tile.stride + tap // Tile.FILTER_SIDE
      local column = (index - 1) % Tile.PATCH_WIDTH * tile.stride + tap % Tile.FILTER_SIDE
      local input = inputs[row * tile.input_width + column + 1]
      ptx [[ fma.rn.f32 $sum, $input, ${filter[tap + 1]}, ${tap == 0 and bias or sum}; ]]
    end
  end
  return sums
end

---@param kernel Kernel
---@param args Args
---@param channels Register[][] rewritten in place
local function activate(kernel, args, channels)
  activations.stage(kernel, args).apply({ { row = 0, column = 0, values = lists.joined(table.unpack(channels)) } })
end

---The projection reads whole groups of rows. This zeroes the last group, in which the channels may end.
---@param args Args
---@param thread Thread
---@param tile BlockTile
function middle.clear_last_group(args, thread, tile)
  local zeros, bytes = memory.zeros("b32", 4), Tile.GROUP * Tile.MIDDLE_ROW_BYTES
  local group = memory.shared(tile.middle_offset) + (args.middle_channels - 1) // Tile.GROUP * bytes
  for first = 0, bytes - 1, tile.threads * memory.VECTOR_BYTES do
    local offset = thread * memory.VECTOR_BYTES + first
    memory.store("shared", "b32", zeros, group + offset, offset:lt(bytes))
  end
end

---Fills `middle` in shared memory. The block's x and the warp's first weights must have arrived.
---@param kernel Kernel
---@param args Args
---@param warp Int
---@param lane Int
---@param tile BlockTile
---@param origin BlockOrigin
---@param weights Int the address of the warp's in shared memory
---@param fetch_weights fun(chunk: Int)
function middle.compute(kernel, args, warp, lane, tile, origin, weights, fetch_weights)
  local step = tile.warps * Tile.CHUNK
  local expand, pad = expander(kernel, args, lane, tile, weights), padder(args.window, lane, tile, origin)

  flow.for_range(warp * Tile.CHUNK, args.middle_channels, step, function(chunk)
    kiln.phase("Expand a chunk")
    local terms = load_terms(kernel, lane, weights + tile.filter_offset)
    local expanded = expand(terms.expand_bias):rows()

    kiln.phase("Start to copy the next chunk's weights")
    ptx [[ bar.warp.sync -1; ]] -- wait until every lane has read this one's
    fetch_weights(chunk + step)
    activate(kernel, args, expanded)

    kiln.phase("Convolve a patch")
    pad(expanded)
    local convolved = {}
    for index, inputs in ipairs(expanded) do
      local filter = lists.slice(terms.filters, (index - 1) * Tile.TAPS, Tile.TAPS)
      convolved[index] = convolve(tile, inputs, filter, terms.depthwise_bias[index])
    end
    activate(kernel, args, convolved)

    kiln.phase("Round and store the patch")
    local channel = chunk + lane // 4 * 2
    local offset = swizzle(Tile.middle_row(channel), lane % 4 * memory.VECTOR_BYTES, Tile.MIDDLE_ROW_BYTES)
    for index, values in ipairs(convolved) do -- the rows of two neighbouring channels are swizzled alike
      local address = memory.shared(tile.middle_offset) + offset + (index - 1) * Tile.MIDDLE_ROW_BYTES
      elements.of(kernel, "input"):store("shared", values, address, channel:lt(args.middle_channels))
    end
    ptx [[
      cp.async.wait_group 0;
      bar.warp.sync       -1;
    ]]
  end)
end

return middle

-- The last layer of an inverted residual block: y = middle * transpose(project_w) + bias + residual.
--
-- The warps take the output channels in turn, each for all of the tile's pixels. A block reads each weight only once,
-- so the weights go from global memory straight into fragments.
local Tile = require("kernels.inverted_residual.tile")
local elements = require("common.elements")
local flow = require("common.flow")
local memory = require("common.memory")
local mma = require("common.mma")
local output = require("epilogue.output")
local residual = require("epilogue.residual")
local window = require("common.sliding_window")

local projection = {}

local HEIGHT, WIDTH = window.HEIGHT, window.WIDTH
local LANE_CHANNELS = 8 -- of a group
local RING_SLOTS = 4 -- groups whose weights are on their way at once

---@type SharedOperand
local MIDDLE = { role = "a", is_transposed = true, row_bytes = Tile.MIDDLE_ROW_BYTES, depth_bytes = Tile.SLICE_BYTES }

---Row 8q + i of the sums is pixel i of patch q, so a lane has the same pixel of every patch.
---@param kernel Kernel
---@param args Args
---@param lane Int
---@param origin BlockOrigin
---@param channel Int the lane's first
---@return Destination # whose rows are the patches
local function destination_of(kernel, args, lane, origin, channel)
  local extent = args.window.output
  local down, across = (lane // 4):divmod(Tile.PATCH_WIDTH)
  local function locate(patch)
    local top, left = Tile.patch_start(origin, u32(patch))
    local y, x = top + down, left + across
    return (origin.image * extent[HEIGHT] + y) * extent[WIDTH] + x, y:lt(extent[HEIGHT], x:lt(extent[WIDTH]))
  end
  return output.row_major(kernel, args.output, locate, channel, s32(args.out_channels) - channel)
end

---A lane's part of the next few groups of the weights. Each slot is loaded again as soon as it has been multiplied.
---@class WeightRing
---@field slots RegisterTile[] from zero
---@field fetch fun(slot: integer, first: Operand) starts to load the group that lies `slot` groups past that channel

---@param kernel Kernel
---@param args Args
---@param lane Int
---@param tile BlockTile
---@param first_out Int the warp's first output channel
---@return WeightRing # whose slots are zero past the last row or channel
local function weight_ring(kernel, args, lane, tile, first_out)
  local weight, slots, rows = elements.of(kernel, "weight"), {}, {}
  local lane_channel = lane % 4 * LANE_CHANNELS
  for block = 0, tile.warp_out // 8 - 1 do
    local row = first_out + lane // 4 + 8 * block
    rows[block] = {
      address = weight:at(args.project_w, row * u64(args.middle_channels) + u64(lane_channel)),
      length = s32(row:lt(args.out_channels):select(args.middle_channels, 0)) - lane_channel,
    }
  end
  for slot = 0, RING_SLOTS - 1 do
    slots[slot] = mma.operand(tile.warp_out, 2 * Tile.GROUP, "w")
  end

  local function fetch(slot, first)
    for block = 0, #rows do
      local row = rows[block]
      local address, words = weight:at(row.address, first) + slot * Tile.GROUP * weight.bytes, slots[slot]:row(block)
      for _, word in ipairs(words) do
        ptx [[ mov.b32 $word, 0; ]]
      end
      weight:fetch_into("global.nc", words, LANE_CHANNELS, address, (row.length - first):gt(slot * Tile.GROUP))
    end
  end
  return { slots = slots, fetch = fetch }
end

---@param kernel Kernel
---@param args Args
---@param lane Int
---@param tile BlockTile
---@param ring WeightRing with its first groups on their way
---@param sums RegisterTile is set to the product
local function multiply(kernel, args, lane, tile, ring, sums)
  local load_middle, step = mma.loader(lane, MIDDLE), RING_SLOTS * Tile.GROUP
  sums:clear()
  flow.do_range(0, args.middle_channels, step, function(first, continue_if)
    for slot = 0, RING_SLOTS - 1 do
      continue_if((first + slot * Tile.GROUP):ge(args.middle_channels))
      local a = mma.operand(Tile.PIXELS, 2 * Tile.GROUP, "middle")
      load_middle(a, memory.shared(tile.middle_offset) + first * Tile.MIDDLE_ROW_BYTES, slot * Tile.GROUP, 0)
      mma.multiply(kernel, sums, a, ring.slots[slot])
      ring.fetch(slot, first + step)
    end
  end)
end

---Starts to load the bias under each vector.
---@param kernel Kernel
---@param args Args
---@param channel Int the lane's first
---@param vectors Vector[]
---@return fun() # adds it
local function fetch_bias(kernel, args, channel, vectors)
  local bias, words = elements.of(kernel, "bias"), {}
  for _, vector in ipairs(vectors) do
    if not words[vector.column] then
      local own = channel + vector.column
      local exists = own:lt(args.out_channels, args.project_bias:ne(0))
      words[vector.column] = bias:fetch("global.nc", 2, bias:at(args.project_bias, own), exists)
    end
  end
  return function()
    for _, vector in ipairs(vectors) do
      for index, term in ipairs(bias:unpack(words[vector.column])) do
        ptx [[ add.rn.f32 ${vector.values[index]}, ${vector.values[index]}, $term; ]]
      end
    end
  end
end

---Waits until all the warps have filled `middle`, and writes the block's tile of y.
---@param kernel Kernel
---@param args Args
---@param warp Int
---@param lane Int
---@param tile BlockTile
---@param origin BlockOrigin
function projection.compute(kernel, args, warp, lane, tile, origin)
  local step = tile.warps * tile.warp_out
  flow.do_range(warp * tile.warp_out, args.out_channels, step, function(first_out)
    kiln.phase("Start to load the weights, the bias and the residual")
    local ring = weight_ring(kernel, args, lane, tile, first_out)
    for slot = 0, RING_SLOTS - 1 do
      ring.fetch(slot, 0)
    end
    local sums, vectors = mma.accumulator(Tile.PIXELS, tile.warp_out, "projected"), {}
    for patch = 0, sums.down - 1 do
      for block = 0, sums.across - 1 do
        table.insert(vectors, { row = patch, column = 8 * block, values = sums.blocks[patch][block] })
      end
    end
    local channel = first_out + lane % 4 * 2
    local add_bias = fetch_bias(kernel, args, channel, vectors)
    local destination = destination_of(kernel, args, lane, origin, channel)
    local add_residual = residual.stages(kernel, args.output, destination)
    add_residual.load(vectors)

    -- Every warp takes the first pass, even with no channel of its own, so those loads wait beside the barrier.
    ptx [[ ${flow.guard(first_out:lt(step))}bar.sync 0; ]]
    flow.return_if(first_out:ge(args.out_channels))

    kiln.phase("Project")
    multiply(kernel, args, lane, tile, ring, sums)
    add_bias()
    add_residual.apply(vectors)
    output.stage(kernel, destination).apply(vectors)
  end)
end

return projection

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
local GROUPS_AT_ONCE = 6 -- whose weights wait for memory together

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

---Starts to load a lane's part of one group of the weights. It is zero past the last row or channel.
---@param kernel Kernel
---@param args Args
---@param tile BlockTile
---@param first_row Int the lane's
---@param channel Int the lane's first
---@return RegisterTile
local function fetch_weights(kernel, args, tile, first_row, channel)
  local weight, words = elements.of(kernel, "weight"), {}
  for block = 0, tile.warp_out // 8 - 1 do
    local row = first_row + 8 * block
    local address = weight:at(args.project_w, row * u64(args.middle_channels) + u64(channel))
    local exists = channel:lt(args.middle_channels, row:lt(args.out_channels))
    words[block] = weight:fetch("global.nc", LANE_CHANNELS, address, exists)
  end
  return mma.tile(tile.warp_out // 8, LANE_CHANNELS // 2, function(block, word)
    return { words[block][word + 1] }
  end)
end

---@param kernel Kernel
---@param args Args
---@param lane Int
---@param tile BlockTile
---@param first_out Int the warp's first output channel
---@param sums RegisterTile is set to the product
local function multiply(kernel, args, lane, tile, first_out, sums)
  local load_middle =
    mma.loader(lane, { role = "a", is_transposed = true, row_bytes = Tile.MIDDLE_ROW_BYTES, depth_bytes = 32 })
  sums:clear()
  flow.do_range(0, args.middle_channels, GROUPS_AT_ONCE * Tile.GROUP, function(first, continue_if)
    local w = {}
    for group = 0, GROUPS_AT_ONCE - 1 do
      local channel = first + lane % 4 * LANE_CHANNELS + group * Tile.GROUP
      w[group] = fetch_weights(kernel, args, tile, first_out + lane // 4, channel)
    end
    for group = 0, GROUPS_AT_ONCE - 1 do
      continue_if((first + group * Tile.GROUP):ge(args.middle_channels))
      local a = mma.operand(Tile.PIXELS, 2 * Tile.GROUP, "middle")
      load_middle(a, memory.shared(tile.middle_offset) + first * Tile.MIDDLE_ROW_BYTES, group * Tile.GROUP, 0)
      mma.multiply(kernel, sums, a, w[group])
    end
  end)
end

---Writes the block's tile of y. All of `middle` must be in shared memory.
---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile BlockTile
---@param origin BlockOrigin
function projection.compute(kernel, args, thread, tile, origin)
  local lane, bias = thread.lane, elements.of(kernel, "bias")
  flow.for_range(thread.warp * tile.warp_out, args.out_channels, tile.warps * tile.warp_out, function(first_out)
    kiln.phase("Start to load the bias and the residual")
    local channel = first_out + lane % 4 * 2
    local sums, vectors, bias_words = mma.accumulator(Tile.PIXELS, tile.warp_out, "projected"), {}, {}
    for column = 0, tile.warp_out - 1, 8 do
      local has_bias = (channel + column):lt(args.out_channels, args.project_bias:ne(0))
      bias_words[column] = bias:fetch("global.nc", 2, bias:at(args.project_bias, channel + column), has_bias)
      for patch = 0, sums.down - 1 do
        table.insert(vectors, { row = patch, column = column, values = sums.blocks[patch][column // 8] })
      end
    end
    local destination = destination_of(kernel, args, lane, origin, channel)
    local add_residual = residual.stages(kernel, args.output, destination)
    add_residual.load(vectors)

    kiln.phase("Project")
    multiply(kernel, args, lane, tile, first_out, sums)
    for _, vector in ipairs(vectors) do
      for index, term in ipairs(bias:unpack(bias_words[vector.column])) do
        ptx [[ add.rn.f32 ${vector.values[index]}, ${vector.values[index]}, $term; ]]
      end
    end
    add_residual.apply(vectors)
    output.stage(kernel, destination).apply(vectors)
  end)
end

return projection

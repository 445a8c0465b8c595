-- Pooling: y is the maximum or the average of x under a window that slides over one to three axes.
--
-- Threads follow y in the order of its memory. Each computes one element or, where channels come last and are aligned,
-- 16 bytes of channels. Where channels come first, the runtime presents each plane as an image of one channel.
-- Nothing goes through shared memory: windows that overlap find their inputs in the cache.
--
-- In ceil mode the last window along an axis may reach past the padding. That only matters to an average that counts
-- the padding, which then runs as the class `clipped_average`.
local accumulators = require("kernels.pool.accumulators")
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local window = require("common.sliding_window")

local THREADS = 128
local SMALL = 3 -- the largest side of a window that is unrolled

local PARAMS = kiln.params("pool", {
  { "count", "u32" }, -- elements in y
  { "columns", "divisor" }, -- in a row of y: its channels if they come last, and otherwise its width
  { "y", "ptr" },
  { "y_row_bytes", "u64" },
  { "y_alignment", "u32" },
  { "least_taps", "u32" }, -- an average divides by at least this: the whole window if the padding counts, and else zero
  { "window", window.params },
  { "clipped_taps", "u32", 3 }, -- along each axis, the last window's taps that lie past the padding
})

local ALIGNED = { { "x_alignment", at_least = memory.VECTOR_BYTES }, { "y_alignment", at_least = memory.VECTOR_BYTES } }
local SMALL_WINDOW = { { "axes", at_most = 2 }, { "filter1", at_most = SMALL }, { "filter2", at_most = SMALL } }

---Visits all the taps of a SMALL x SMALL window without a branch, so that their loads wait for memory together.
---@param geometry Args
---@param corner Corner with two axes
---@param visit fun(address: Int, is_inside: Predicate) the predicate holds if both the real window and x have the tap
local function each_small_tap(geometry, corner, visit)
  local function advance(axis, index, address, is_inside)
    local distance = geometry.dilation[axis] * index
    local in_window = geometry.filter[axis]:gt(index, is_inside)
    local in_image = (corner.start[axis] + distance):below(geometry.input[axis], in_window)
    return address + distance * geometry.x_axis_bytes[axis], in_image
  end
  for row = 0, SMALL - 1 do
    local row_address, has_row = advance(window.HEIGHT, row, corner.address)
    for column = 0, SMALL - 1 do
      visit(advance(window.WIDTH, column, row_address, has_row))
    end
  end
end

---@alias PoolClass "max"|"average"|"clipped_average"

---@class PoolOptions
---@field class PoolClass
---@field layout "nhwc"|"nchw"
---@field per_thread integer elements of y
---@field is_small boolean the window is unrolled

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param options PoolOptions
local function body(kernel, args, thread, options)
  kiln.phase("Find the thread's window")
  local geometry, x, y = args.window, elements.of(kernel, "input"), elements.of(kernel, "output")
  local index = (grid.position(args, 1) * THREADS + thread) * options.per_thread
  flow.return_if(index:ge(args.count))
  local row, column = index:divmod(args.columns)
  local pixel, first_channel = index, geometry.x
  if options.layout == "nhwc" then -- a row of y is a pixel, and a column is a channel
    pixel, first_channel = row, x:at(geometry.x, column)
  end

  kiln.phase("Pool the taps that lie inside x")
  local accumulator = accumulators[options.class](kernel, args, options.per_thread, pixel)
  if options.is_small then
    each_small_tap(geometry, window.corner(geometry, pixel, first_channel, 2), accumulator.add)
  else
    window.each_tap(geometry, window.corner(geometry, pixel, first_channel, 3), function(address)
      accumulator.add(address)
    end)
  end

  kiln.phase("Store")
  accumulator.store(y:at(args.y + row * args.y_row_bytes, column))
end

---@param cell Cell
---@param class PoolClass
---@param layout "nhwc"|"nchw"
---@return Variant[]
local function variants(cell, class, layout)
  local function variant(name, per_thread, is_small)
    local options = { class = class, layout = layout, per_thread = per_thread, is_small = is_small }
    return {
      name = name,
      kernel = ("pool_%s_%s_%s_%s"):format(cell.precision.name, class, layout, name),
      threads = THREADS,
      requires = lists.joined(per_thread > 1 and ALIGNED or {}, is_small and SMALL_WINDOW or {}),
      grid = { { "count", THREADS * per_thread } },
      body = function(kernel, args, thread)
        body(kernel, args, thread, options)
      end,
    }
  end
  local is_channels_last, vector = layout == "nhwc", cell.precision.input.per_vector
  local small = variant("small", is_channels_last and vector or 1, true)
  return lists.joined(
    class ~= "clipped_average" and { small } or {}, -- that class is too rare to earn the bytes
    is_channels_last and { variant("vectors", vector, false) } or {},
    { variant("general", 1, false) }
  )
end

for _, class in ipairs({ "max", "average", "clipped_average" }) do
  for _, layout in ipairs({ "nhwc", "nchw" }) do
    kiln.operation {
      name = "pool",
      class = class,
      layout = layout,
      precisions = lists.joined({ "f32", "f16", "bf16" }, layout == "nhwc" and { "u8", "i8" } or {}),
      params = PARAMS,
      variants = function(cell)
        return variants(cell, class, layout)
      end,
    }
  end
end

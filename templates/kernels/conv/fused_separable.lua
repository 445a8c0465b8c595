-- A depthwise convolution and the pointwise one after it, in one kernel, for channels-last images.
--
-- This is the tiled GEMM of the pointwise convolution, with a loader that computes A instead of copying it. The GEMM's
-- 64 rows are the 8 x 8 pixels of one HaloTile, and a step of its depth is that tile's channels. So the depthwise
-- result goes from registers to a stage in shared memory, and never to global memory.
local HaloTile = require("kernels.depthwise.halo_tile")
local activations = require("epilogue.activation")
local channels = require("epilogue.channels")
local core = require("kernels.gemm.core")
local cost = require("kernels.gemm.cost")
local elements = require("common.elements")
local epilogue = require("epilogue.epilogue")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local memory = require("common.memory")
local output = require("epilogue.output")
local prefetch = require("common.prefetch")
local results = require("kernels.gemm.results")
local shapes = require("kernels.gemm.shapes")
local sources = require("kernels.gemm.sources")
local split = require("common.split")
local swizzle = require("common.swizzle")
local window = require("common.sliding_window")

local fused = {}

local SIDE = HaloTile.SIDE

fused.params = kiln.params("separable", {
  { "n", "u32" }, -- output channels
  { "k", "u32" }, -- channels between the two convolutions
  { "batch", "u32" },
  { "multiplier", "u32" },
  { "w", "ptr" },
  { "w_row_bytes", "u64" },
  { "depthwise_w", "ptr" },
  { "depthwise_activation", "u32" },
  { "window", window.params },
  { "depthwise_channel", channels.params, prefix = "depthwise_" },
  { "channel", channels.params },
  { "output", output.params },
  { "prefetch", prefetch.params, prefix = "prefetch_" },
})

---The row of A that a pixel of the HaloTile becomes. A thread has two neighbouring pixels, so with the even columns
---first, neighbouring threads store neighbouring rows, in different banks.
---@param y Int
---@param x Int
---@return Int
local function row_of_pixel(y, x)
  return y * SIDE + x % 2 * (SIDE // 2) + x // 2
end

---@param row Int of A
---@return Int y
---@return Int x
local function pixel_of_row(row)
  local is_odd, pair = (row % SIDE):divmod(SIDE // 2)
  return row // SIDE, pair * 2 + is_odd
end

---The last stage of the depthwise epilogue: rounds a thread's results, and stores them as rows of A.
---@param tile Tile
---@param halo HaloTile
---@param ring_stage Int the address of the stage of the GEMM's ring that is being filled
---@param has_channels Predicate false past the end of the depth, where A must be zero
---@return Stage
local function store_as_a(tile, halo, ring_stage, has_channels)
  local input = elements.of(tile, "input")
  local function apply(vectors)
    kiln.phase("Store the depthwise results as A")
    for _, vector in ipairs(vectors) do
      local words = input:pack(vector.values)
      for _, word in ipairs(words) do
        ptx [[ selp.b32 $word, $word, 0, $has_channels; ]]
      end
      local row = row_of_pixel(halo.row + vector.row // SIDE, halo.column + vector.row % SIDE)
      memory.store("shared", "b32", words, ring_stage + swizzle(row, halo.channel * input.bytes, tile.row_bytes))
    end
  end
  return { apply = apply }
end

---A's loader. To start a copy, it starts to fill the HaloTile. To finish it, it convolves that into the ring's stage.
---@param kernel Kernel
---@param args Args
---@param tile Tile
---@param halo HaloTile
---@return Loader
local function depthwise_loader(kernel, args, tile, halo)
  local function fetch(ring_stage, k, depth_left)
    local finish_halo = halo:fetch(k)
    return function()
      flow.when(depth_left:gt(0), function()
        finish_halo()
        epilogue.run({
          halo:channel_stage(),
          activations.stage(kernel, args, args.depthwise_activation),
          store_as_a(tile, halo, ring_stage, depth_left:gt(s32(halo.channel))),
        }, halo:convolve())
      end)
    end
  end
  return { fetch = fetch }
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param halo_shape HaloShape
---@return Problem
local function problem(kernel, args, thread, tile, halo_shape)
  local channel_tile, across, down, image = grid.position(args, 4)
  local columns = { first = channel_tile * tile.n, count = args.n }
  local _, channel_limit = split.range(args, args.k)
  local halo = HaloTile.new(kernel, halo_shape, thread, {
    geometry = args.window,
    weights = args.depthwise_w,
    channel_params = args.depthwise_channel,
    channel_count = channel_limit, -- the step that drains the pipeline then copies nothing
    image = image,
    top = down * SIDE,
    left = across * SIDE,
    shared = memory.shared(tile.shared_bytes),
  })
  local function locate_rows(first_row)
    return function(offset)
      return halo:pixel(pixel_of_row(first_row + offset))
    end
  end
  local w = sources.row_major(kernel.precision.weight, args.w, args.w_row_bytes, columns)
  return {
    depth = args.k,
    a = depthwise_loader(kernel, args, tile, halo),
    b = loaders.along_depth(tile, thread, "b", w, 16),
    output = results.row_major(kernel, args.output, locate_rows, columns, 0),
  }
end

---@param cell Cell
---@param size integer of the depthwise filter
---@param stride integer
---@param names string[] of the GEMM's shapes
---@return Variant[]
local function for_window(cell, size, stride, names)
  local halo_shape = HaloTile.shape_for(cell, size, stride, 1)
  return shapes.each(cell, names, function(_, shape)
    return core.variant(cell, {
      name = ("fused_%dx%d_stride%d_%d"):format(size, size, stride, shape.n),
      family = "separable",
      prefetches = true,
      shape = shape,
      is_async = false,
      extra_shared = halo_shape.shared_bytes,
      requires = lists.joined(halo_shape.requires, { { "multiplier", equals = 1 }, { "w", multiple_of = 16 } }),
      grid = { { "n", shape.n }, { window.OUTPUT_WIDTH, SIDE }, { window.OUTPUT_HEIGHT, SIDE }, { "batch", 1 } },
      cost = function(tile)
        return cost.separable(tile, halo_shape)
      end,
      problem = function(kernel, args, thread, tile)
        return problem(kernel, args, thread, tile, halo_shape)
      end,
    })
  end)
end

---@param cell Cell
---@return Variant[]
function fused.variants(cell)
  return lists.joined(
    for_window(cell, 3, 1, { "64x64", "64x128" }),
    for_window(cell, 3, 2, { "64x64", "64x128" }),
    for_window(cell, 5, 1, { "64x64" }),
    for_window(cell, 5, 2, { "64x64" })
  )
end

return fused

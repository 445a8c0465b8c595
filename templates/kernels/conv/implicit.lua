-- Dense and grouped convolution as an implicit GEMM for each group: y = im2col(x) * transpose(w).
--
-- Channels last, a tile's rows are pixels and its columns are channels. Channels first, the operands change places, so
-- that in both layouts a thread's consecutive results are consecutive in y.
local copy = require("common.copy")
local core = require("kernels.gemm.core")
local cost = require("kernels.gemm.cost")
local halo = require("kernels.conv.halo")
local im2col = require("kernels.conv.im2col")
local integer_shapes = require("kernels.gemm.integer_shapes")
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local output = require("epilogue.output")
local quantized = require("common.quantized")
local requantize = require("epilogue.requantize")
local results = require("kernels.gemm.results")
local shapes = require("kernels.gemm.shapes")
local sources = require("kernels.gemm.sources")

local implicit = {}

---How some variants read their operands.
---@class ConvPlan
---@field width integer bytes in one copy of w, and channels last of x too
---@field axes integer spatial ones, at most
---@field suffix string? of the variants' names
---@field released_suffix string? the suffix in Kiln 0.1, kept as an alias since recorded manifests hold it
---@field is_transposed boolean? channels first and pointwise: x is a plain matrix, copied in vectors
---@field is_general boolean? it takes every problem

---A block's part of one group's GEMM.
---@class ConvTile
---@field pixels Span
---@field channels Span within the group
---@field first_channel Int the group's, in y
---@field x Int the address of the group's first channel
---@field weights Source

---@param kernel Kernel
---@param args Args
---@param tile_pixels integer
---@param tile_channels integer
---@return ConvTile
local function locate(kernel, args, tile_pixels, tile_channels)
  local across, down, group = core.tile_position(args)
  local channels, first_channel = { first = across * tile_channels, count = args.n }, group * args.n
  local w = args.w + first_channel * args.w_row_bytes
  return {
    pixels = { first = down * tile_pixels, count = args.pixels },
    channels = channels,
    first_channel = first_channel,
    x = args.window.x + group * args.group_channels * args.window.x_channel_bytes,
    weights = sources.row_major(kernel.precision.weight, w, args.w_row_bytes, channels),
  }
end

---@param args Args
---@param at ConvTile
---@param plan ConvPlan
---@param decode fun(k: Int): Int, Int the tap and the channel at a depth
---@return Source
local function windows_of_x(args, at, plan, decode)
  return im2col(args.window, {
    base = at.x,
    pixel_of = function(index)
      return sources.clamped(at.pixels, index)
    end,
    decode = decode,
    axes = plan.axes,
    has_small_offsets = not plan.is_general,
  })
end

---@param cell Cell
---@param plan ConvPlan
---@param x_width integer? bytes in one copy of x, unless it is gathered
---@return Requirement[]?
local function requirements(cell, plan, x_width)
  if plan.is_general then
    return nil
  end
  local all = plan.is_transposed and {} or { { "axes", at_most = plan.axes }, { "x_reach", at_most = (1 << 32) - 1 } }
  if plan.width > cell.precision.input.bytes then
    all = lists.joined(all, { { "w", multiple_of = plan.width }, { "w_row_bytes", multiple_of = plan.width } })
    all[#all + 1] = x_width and { "x_alignment", at_least = x_width }
  end
  return all
end

---@param cell Cell
---@param plan ConvPlan
---@param name string
---@param shape Shape
---@return Variant
local function channels_last(cell, plan, name, shape)
  local function problem(kernel, args, thread, tile)
    local at = locate(kernel, args, tile.m, tile.n)
    local x = windows_of_x(args, at, plan, function(k) -- the depth is [taps][channels], as in w
      return k:divmod(args.group_channels)
    end)
    local x_zero = kernel.precision.is_integer and requantize.x_zero(kernel, args) or nil
    x.padding = x_zero and quantized.repeated(x_zero)
    return {
      depth = args.k,
      x_zero = x_zero,
      a = loaders.along_depth(tile, thread, "a", x, plan.width),
      b = loaders.along_depth(tile, thread, "b", at.weights, plan.width),
      output = results.row_major(kernel, args.output, function(row)
        return results.within(at.pixels, row)
      end, at.channels, at.first_channel),
    }
  end
  return core.variant(cell, {
    name = name,
    family = "conv_nhwc",
    prefetches = true,
    shape = shape,
    is_async = copy.is_async(cell.target, plan.width),
    requires = requirements(cell, plan, plan.width),
    grid = { { "n", shape.n }, { "pixels", shape.m }, { "groups", 1 } },
    cost = function(tile)
      return cost.conv_channels_last(tile, plan)
    end,
    problem = problem,
  })
end

---@param kernel Kernel
---@param args Args
---@param at ConvTile
---@return TileOutput
local function output_in_planes(kernel, args, at)
  return {
    channel_axis = "row",
    spare_registers = 32, -- finding a pixel in y takes two divisions, and registers for them
    channel = function(index)
      return at.first_channel + sources.clamped(at.channels, index)
    end,
    destination = function(row, column)
      local channel_in_group = results.within(at.channels, row)
      return output.planes(kernel, args, function(offset)
        local channel, exists = channel_in_group(offset)
        return at.first_channel + channel, exists
      end, results.within(at.pixels, column))
    end,
  }
end

---The loader of a channels-first x, which is the GEMM's B.
---@param args Args
---@param thread Thread
---@param tile Tile
---@param at ConvTile
---@param plan ConvPlan
---@return Loader
local function load_planes(args, thread, tile, at, plan)
  local input = tile.precision.input
  if plan.is_transposed then
    local x = sources.column_major(function(pixel)
      local image, position = pixel:divmod(args.image_pixels)
      return at.x + image * args.window.x_image_bytes + position * u64(input.bytes)
    end, args.window.x_channel_bytes, at.pixels, input.per_vector)
    return loaders.transposed(tile, thread, x)
  end
  local x = windows_of_x(args, at, plan, function(k) -- the depth is [channels][taps], as in w
    local channel, tap = k:divmod(args.taps)
    return tap, channel
  end)
  return loaders.across_rows(tile, thread, "b", x)
end

---@param cell Cell
---@param plan ConvPlan
---@param name string
---@param shape Shape
---@return Variant
local function channels_first(cell, plan, name, shape)
  local function problem(kernel, args, thread, tile)
    local at = locate(kernel, args, tile.n, tile.m)
    return {
      depth = args.k,
      a = loaders.along_depth(tile, thread, "a", at.weights, plan.width),
      b = load_planes(args, thread, tile, at, plan),
      output = output_in_planes(kernel, args, at),
    }
  end
  return core.variant(cell, {
    name = name,
    family = "conv_nchw",
    prefetches = true,
    shape = shape,
    is_async = plan.is_transposed and cell.target.cp_async or false,
    requires = requirements(cell, plan, plan.is_transposed and 16 or nil),
    grid = { { "n", shape.m }, { "pixels", shape.n }, { "groups", 1 } },
    cost = function(tile)
      return cost.conv_channels_first(tile, plan)
    end,
    problem = problem,
  })
end

---@alias ConvLayout fun(cell: Cell, plan: ConvPlan, name: string, shape: Shape): Variant

---A variant for each named shape that the cell has.
---@param cell Cell
---@param layout ConvLayout
---@param plan ConvPlan
---@param names string[]
---@return Variant[]
local function tuned(cell, layout, plan, names)
  return shapes.each(cell, names, function(name, shape)
    local variant = layout(cell, plan, name .. (plan.suffix or ""), shape)
    variant.aliases = plan.released_suffix and not shape.has_one_step and { name .. plan.released_suffix } or nil
    return variant
  end)
end

---@param cell Cell
---@param layout ConvLayout
---@return Variant[]
local function general(cell, layout)
  local plan = { width = cell.precision.input.bytes, axes = 3, is_general = true }
  return { layout(cell, plan, "general", shapes.GENERAL) }
end

local ALIGNED = { width = 16, axes = 2 }
local THREE_AXES = { width = 16, axes = 3, suffix = "_3d" }
local ALIGN4 = { width = 4, axes = 2, suffix = "_align4", released_suffix = "_pairs" } -- narrow groups
local ALIGN2 = { width = 2, axes = 2, suffix = "_align2", released_suffix = "_singles" } -- a first layer's 3 channels
local PLANES = { width = 16, axes = 2, suffix = "_planes", is_transposed = true }

---@param cell Cell
---@return Variant[]
function implicit.channels_last(cell)
  local names = { "128x128", "224x64", "128x64", "64x64", "64x64_deep", "128x32", "64x16" }
  local variants = tuned(cell, channels_last, ALIGNED, names)
  if shapes.has_every_variant(cell) then
    variants = lists.joined(
      variants,
      halo.variants(cell),
      tuned(cell, channels_last, THREE_AXES, { "64x64" }),
      tuned(cell, channels_last, ALIGN4, { "64x16" }),
      tuned(cell, channels_last, ALIGN2, { "128x64", "128x32", "128x32_shallow" })
    )
  end
  return lists.joined(variants, general(cell, channels_last))
end

---@param cell Cell
---@return Variant[]
function implicit.integers(cell)
  local names = { "128x128", "128x64", "64x64", "128x32" }
  local variants = integer_shapes.tuned(cell, names, function(name, shape, width)
    return channels_last(cell, { width = width, axes = 2 }, name, shape)
  end)
  local plan = { width = 1, axes = 3, is_general = true }
  local halos = cell.precision.output.bits == 8 and halo.variants(cell) or {}
  return lists.joined(variants, halos, { channels_last(cell, plan, "general", integer_shapes.GENERAL) })
end

---@param cell Cell
---@return Variant[]
function implicit.channels_first(cell)
  local names = cell.precision.is_mixed and {} or { "128x64", "64x64" }
  return lists.joined(tuned(cell, channels_first, ALIGNED, names), general(cell, channels_first))
end

---@param cell Cell
---@return Variant[]
function implicit.pointwise_channels_first(cell)
  local names = shapes.has_every_variant(cell) and { "128x128", "64x64" } or {}
  return lists.joined(tuned(cell, channels_first, PLANES, names), implicit.channels_first(cell))
end

return implicit

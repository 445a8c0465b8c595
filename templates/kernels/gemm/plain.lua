-- The GEMM of plain matrices, y = alpha * x * transpose(w), for each of a batch.
-- Linear, matmul and channels-last pointwise convolution share its parameters and its way of finding a tile.
local channels = require("epilogue.channels")
local copy = require("common.copy")
local core = require("kernels.gemm.core")
local cost = require("kernels.gemm.cost")
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local output = require("epilogue.output")
local quantized = require("common.quantized")
local prefetch = require("common.prefetch")
local requantize = require("epilogue.requantize")
local results = require("kernels.gemm.results")
local shapes = require("kernels.gemm.shapes")
local sources = require("kernels.gemm.sources")

local plain = {}

plain.MEMBERS = {
  { "m", "u32" },
  { "n", "u32" },
  { "k", "u32" },
  { "batches", "u32" },
  { "x", "ptr" },
  { "w", "ptr" },
  { "x_row_bytes", "u64" },
  { "w_row_bytes", "u64" },
  { "x_batch_bytes", "u64" }, -- these three are whole numbers of rows
  { "w_batch_bytes", "u64" },
  { "y_batch_bytes", "u64" },
  { "alpha", "real" },
  { "channel", channels.params },
  { "output", output.params },
}
plain.params = kiln.params("gemm", lists.joined(plain.MEMBERS, {
  { "quantization", requantize.params, prefix = "q_" },
  { "prefetch", prefetch.params, prefix = "prefetch_" },
}))

---What copying an operand in aligned pieces requires.
---@param cell Cell
---@param width integer bytes in a piece
---@param only_x boolean? w is read in some other way
---@return Requirement[]
function plain.aligned(cell, width, only_x)
  return lists.joined({
    { "k", multiple_of = width // cell.precision.input.bytes },
    { "x", multiple_of = width },
    { "x_row_bytes", multiple_of = width },
  }, only_x and {} or { { "w", multiple_of = width }, { "w_row_bytes", multiple_of = width } })
end

---@param shape { m: integer, n: integer }
---@return Axis[]
function plain.grid(shape)
  return { { "n", shape.n }, { "m", shape.m }, { "batches", 1 } }
end

---@param args Args
---@param batch Int
---@return Args # the group `output`, with y moved on to one matrix of the batch (which never has a residual)
function plain.output_of(args, batch)
  return setmetatable({ y = args.output.y + batch * args.y_batch_bytes }, { __index = args.output })
end

---@class PlainTile
---@field rows Span
---@field columns Span
---@field batch Int
---@field output TileOutput

---@param kernel Kernel
---@param args Args
---@param first_row Int
---@param first_column Int
---@param batch Int
---@return PlainTile
function plain.tile_at(kernel, args, first_row, first_column, batch)
  local rows, columns = { first = first_row, count = args.m }, { first = first_column, count = args.n }
  local tile_output = results.row_major(kernel, plain.output_of(args, batch), function(row)
    return results.within(rows, row)
  end, columns, 0)
  tile_output.gain = args.alpha
  return { rows = rows, columns = columns, batch = batch, output = tile_output }
end

---Finds a tile in the problem.
---@param kernel Kernel
---@param args Args
---@param tile { m: integer, n: integer }
---@param number Int? default: this block's
---@return PlainTile
function plain.locate(kernel, args, tile, number)
  local across, down, batch = core.tile_position(args, number)
  return plain.tile_at(kernel, args, down * tile.m, across * tile.n, batch)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param width integer bytes in one copy of x
---@param load_w fun(w: Int, columns: Span): Loader
---@return Problem
function plain.problem(kernel, args, thread, tile, width, load_w)
  local at = plain.locate(kernel, args, tile)
  local x = sources.row_major(kernel.precision.input, args.x + at.batch * args.x_batch_bytes, args.x_row_bytes, at.rows)
  local x_zero = kernel.precision.is_integer and requantize.x_zero(kernel, args) or nil
  x.padding = x_zero and tile.finds_sums and quantized.repeated(x_zero) or nil
  return {
    depth = args.k,
    x_zero = x_zero,
    rows_of_w_before = x_zero and at.batch * args.n,
    a = loaders.along_depth(tile, thread, "a", x, width),
    b = load_w(args.w + at.batch * args.w_batch_bytes, at.columns),
    output = at.output,
  }
end

---A tiled variant for a w that is stored [n][k].
---@param cell Cell
---@param name string
---@param shape Shape
---@param width integer bytes that one copy moves
---@param aliases string[]?
---@return Variant
function plain.variant(cell, name, shape, width, aliases)
  return core.variant(cell, {
    name = name,
    aliases = aliases,
    family = "linear",
    prefetches = true,
    shape = shape,
    is_async = copy.is_async(cell.target, width),
    requires = name ~= "general" and plain.aligned(cell, width) or nil,
    grid = plain.grid(shape),
    cost = function(tile)
      return cost.linear(tile, width)
    end,
    problem = function(kernel, args, thread, tile)
      return plain.problem(kernel, args, thread, tile, width, function(w, columns)
        local weights = sources.row_major(kernel.precision.weight, w, args.w_row_bytes, columns)
        return loaders.along_depth(tile, thread, "b", weights, width)
      end)
    end,
  })
end

---A tiled variant for a w that is stored [k][n]. 16-bit data is copied as it lies and transposed by ldmatrix, and
---anything else is gathered an element at a time.
---@param cell Cell
---@param name string
---@param shape Shape
---@return Variant
function plain.variant_by_columns(cell, name, shape)
  local weight, is_general = cell.precision.weight, name == "general"
  local is_transposed = shapes.has_16_bit_mma(cell) and not is_general
  local requires = plain.aligned(cell, 16, not is_transposed)
  requires[#requires + 1] = is_transposed and { "n", multiple_of = weight.per_vector } or nil

  local function problem(kernel, args, thread, tile)
    local a_width = is_general and kernel.precision.input.bytes or 16
    return plain.problem(kernel, args, thread, tile, a_width, function(w, columns)
      local b = sources.column_major(function(column)
        return w + column * u64(weight.bytes)
      end, args.w_row_bytes, columns, is_transposed and weight.per_vector or 1)
      return is_transposed and loaders.transposed(tile, thread, b) or loaders.across_rows(tile, thread, "b", b)
    end)
  end

  return core.variant(cell, {
    name = name,
    family = "matmul",
    prefetches = true,
    shape = shape,
    is_async = is_transposed and cell.target.cp_async,
    requires = not is_general and requires or nil,
    grid = plain.grid(shape),
    cost = function(tile)
      return cost.matmul(tile, is_transposed, is_general)
    end,
    problem = problem,
  })
end

return plain

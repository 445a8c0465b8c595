-- The GEMM of plain matrices, y = x * transpose(w), which linear, matmul and pointwise convolution share.
local Tile = require("lib.gemm.tile")
local asm = require("lib.asm")
local copy = require("lib.copy")
local core = require("lib.gemm.core")
local epilogue = require("lib.epilogue")
local few_rows = require("lib.gemm.few_rows")
local loaders = require("lib.gemm.loaders")
local shapes = require("lib.gemm.shapes")
local sources = require("lib.gemm.sources")

local plain = {}

plain.params = kiln.params("gemm", {
  { "m", "u32" }, { "n", "u32" }, { "k", "u32" }, { "batches", "u32" },
  { "x", "ptr" }, { "w", "ptr" }, { "x_row_bytes", "u64" }, { "w_row_bytes", "u64" },
  { "x_batch_bytes", "u64" }, { "w_batch_bytes", "u64" }, { "y_batch_bytes", "u64" }, -- whole numbers of rows
  { "alpha", "real" },
  { "channel", epilogue.channel_params },
  { "output", epilogue.output_params },
})

---@param cell Cell
---@param width integer bytes
---@param only_x boolean?
---@return Requirement[]
function plain.aligned(cell, width, only_x)
  return asm.joined(
    { { "k", multiple_of = width // cell.precision.bytes }, { "x", multiple_of = width }, { "x_row_bytes", multiple_of = width } },
    only_x and {} or { { "w", multiple_of = width }, { "w_row_bytes", multiple_of = width } })
end

---@param shape { m: integer, n: integer }
---@return Axis[]
function plain.grid(shape)
  return { { "n", shape.n }, { "m", shape.m }, { "batches", 1 } }
end

---@param kernel Kernel
---@param tile Tile
---@param width integer bytes in a piece of x
---@param load_w fun(w: Register, columns: Span): Loader
---@return Problem
function plain.problem(kernel, tile, width, load_w)
  local across, down, batch = asm.block_position(3)
  across, down = core.banded(across, down)
  local rows = { first = asm.value("mul.lo.u32", down, tile.m), count = "%m" }
  local columns = { first = asm.value("mul.lo.u32", across, tile.n), count = "%n" }
  local output = core.row_major(kernel, rows, columns, nil, asm.offset("%y", batch, "%y_batch_bytes"))
  output.gain = "%alpha"
  return {
    depth = "%k",
    output = output,
    loaders = function()
      local x = sources.rows(kernel, asm.offset("%x", batch, "%x_batch_bytes"), "%x_row_bytes", rows)
      return loaders.along_depth(tile, "a", x, width), load_w(asm.offset("%w", batch, "%w_batch_bytes"), columns)
    end,
  }
end

---@param cell Cell
---@param name string
---@param shape Shape
---@param width integer bytes that one copy moves
---@return Variant
local function variant(cell, name, shape, width)
  local asynchronous = copy.is_async(cell.target, width)
  return core.variant(cell, {
    name = name,
    family = "linear",
    shape = shape,
    asynchronous = asynchronous,
    copy_instructions = 16 // width * (asynchronous and 3 or 5),
    requires = name ~= "general" and plain.aligned(cell, width) or nil,
    grid = plain.grid(shape),
    problem = function(kernel, tile)
      return plain.problem(kernel, tile, width, function(w, columns)
        return loaders.along_depth(tile, "b", sources.rows(kernel, w, "%w_row_bytes", columns), width)
      end)
    end,
  })
end

---@param cell Cell
---@return Variant[]
function plain.variants(cell)
  local tiled = shapes.each(cell, { "128x256", "128x128", "128x64", "64x64", "128x32", "32x64" }, function(name, shape)
    return variant(cell, name, shape, 16)
  end)
  local pair_shapes = Tile.has_halves(cell) and { cell.target.cp_async and "128x128" or "128x64" } or {}
  local in_pairs = shapes.each(cell, pair_shapes, function(_, shape)
    return variant(cell, "pairs", shape, 4)
  end)
  local narrow = { few_rows(cell, 1, plain.aligned(cell, 16)), few_rows(cell, 4, plain.aligned(cell, 16)) }
  return asm.joined(tiled, in_pairs, narrow, { variant(cell, "general", shapes.GENERAL, cell.precision.bytes) })
end

return plain

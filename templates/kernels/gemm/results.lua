-- Takes a tile's sums to y: the epilogue of every tiled GEMM.
local channels = require("epilogue.channels")
local epilogue = require("epilogue.epilogue")
local expression = require("epilogue.expression")
local flow = require("common.flow")
local output = require("epilogue.output")
local residual = require("epilogue.residual")
local sources = require("kernels.gemm.sources")

local results = {}

---Where a block's results go. Rows and columns count within the tile.
---@class TileOutput
---@field channel_axis "row"|"column" along which the output channel changes
---@field channel fun(index: Int): Int the output channel of a row or column, kept inside the tensor
---@field gain Register? multiplies every sum, as BLAS's alpha does
---@field spare_registers integer? as for epilogue.run
---@field destination fun(row: Int, column: Int): Destination for a thread whose first result lies there

---Locates a thread's rows or columns in a span, with the bounds check at its end.
---@param span Span
---@param index Int of a thread's first result, within the tile
---@return Locate
function results.within(span, index)
  local first = span.first + index
  return function(offset)
    local position = first + offset
    return position, position:lt(span.count)
  end
end

---The usual output: y[rows][columns], whose columns are channels.
---@param cell Cell
---@param params Args the kernel's group `output`
---@param locate_rows fun(row: Int): Locate
---@param columns Span
---@param first_channel Operand of y and of the bias, that the span's column zero stands for
---@return TileOutput
function results.row_major(cell, params, locate_rows, columns, first_channel)
  return {
    channel_axis = "column",
    channel = function(index)
      return first_channel + sources.clamped(columns, index)
    end,
    destination = function(row, column_in_tile)
      local column = columns.first + column_in_tile
      return output.row_major(cell, params, locate_rows(row), first_channel + column, s32(columns.count) - column)
    end,
  }
end

local PREFETCH_BYTES = 64

---Starts the tensors that a tile's epilogue reads on their way to L2, so that they cross from memory while the main loop
---runs.
---@param kernel Kernel
---@param args Args
---@param thread Int
---@param tile { m: integer, n: integer, threads: integer }
---@param tile_output TileOutput
function results.prefetch_inputs(kernel, args, thread, tile, tile_output)
  local function prefetch(tensor, element_bytes)
    local columns_per_piece = math.min(tile.n, PREFETCH_BYTES // element_bytes)
    local pieces_per_row = tile.n // columns_per_piece
    flow.for_range(thread, tile.m * pieces_per_row, tile.threads, function(index)
      local row, piece = index:divmod(pieces_per_row)
      output.prefetch(tile_output.destination(row, piece * columns_per_piece), tensor)
    end)
  end
  kiln.phase("Prefetch the residual")
  flow.when(args.output.residual:ne(0), function()
    prefetch(residual.tensor(args.output), kernel.precision.output.bytes)
  end)
  for _, input in ipairs(expression.loaded_inputs(kernel, args)) do
    if not input.is_per_channel then
      kiln.phase("Prefetch an input of the expression")
      prefetch(input, input.element.bytes)
    end
  end
end

---@param tile { m: integer, n: integer }
---@param tile_output TileOutput
---@return integer
function results.channel_count(tile, tile_output)
  return tile_output.channel_axis == "row" and tile.m or tile.n
end

---Thread i takes the bias and batch norm of the tile's channel i.
---@param thread Int
---@param tile { m: integer, n: integer }
---@param tile_output TileOutput
---@return Int
local function own_channel(thread, tile, tile_output)
  return tile_output.channel(thread:min(results.channel_count(tile, tile_output) - 1))
end

---What a block can do for its epilogue before the sums are ready. The prefetch stands between the loads of the bias and
---batch norm and their use, which keeps ptxas from issuing the loads late.
---@param kernel Kernel
---@param args Args
---@param thread Int
---@param tile { m: integer, n: integer, threads: integer }
---@param tile_output TileOutput
---@param folded Register[] two registers, which get the scale and the shift
function results.prepare(kernel, args, thread, tile, tile_output, folded)
  kiln.phase("Load the bias and batch norm")
  local channel = own_channel(thread, tile, tile_output)
  local fold, scale, shift = channels.fetch(kernel, args.channel, channel, tile_output.gain)
  results.prefetch_inputs(kernel, args, thread, tile, tile_output)
  fold()
  ptx [[
    mov.${kernel.precision.sum} ${folded[1]}, $scale;
    mov.${kernel.precision.sum} ${folded[2]}, $shift;
  ]]
end

---@param kernel Kernel
---@param args Args
---@param tile_output TileOutput
---@param channel_table ChannelTable
---@param row Int of a thread's first result, within the tile
---@param column Int
---@return Stage[]
local function stages_of(kernel, args, tile_output, channel_table, row, column)
  local axis = tile_output.channel_axis
  local scale_and_shift = channel_table:stage(axis == "row" and row or column, axis)
  return epilogue.stages(kernel, args, tile_output.destination(row, column), scale_and_shift)
end

---@param tile_output TileOutput
---@param vectors Vector[] a thread's sums
---@return integer? # as epilogue.run takes them
function results.spare_registers(tile_output, vectors)
  local has_many_rows = vectors[#vectors].row >= 64 -- whose addresses take registers too
  return tile_output.spare_registers or has_many_rows and 32 or nil
end

---Runs the whole epilogue on a thread's sums.
---@param kernel Kernel
---@param args Args
---@param tile_output TileOutput
---@param channel_table ChannelTable written, and a barrier passed
---@param vectors Vector[] a thread's sums
---@param row Int of the first, within the tile
---@param column Int
function results.store(kernel, args, tile_output, channel_table, vectors, row, column)
  local stages = stages_of(kernel, args, tile_output, channel_table, row, column)
  epilogue.run(stages, vectors, results.spare_registers(tile_output, vectors))
end

---What a tiled GEMM does besides its main loop.
---@class TileEnding
---@field prepare fun() starts to load the channels' numbers
---@field share fun() waits for the channels' numbers, and writes them to shared memory
---@field stages fun(row: Int, column: Int): Stage[] for a thread whose first result lies there. They read those numbers,
---so a barrier comes between

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param problem Problem
---@param address Int in shared memory, for the channels' numbers
---@return TileEnding
function results.ending(kernel, args, thread, tile, problem, address)
  local fold = channels.new_fold(kernel, args.channel, problem.output.gain)
  local channel_table = channels.table(kernel, address, results.channel_count(tile, problem.output))
  return {
    prepare = function()
      kiln.phase("Load the bias and batch norm")
      fold.fetch(own_channel(thread, tile, problem.output))
    end,
    share = function()
      fold.finish()
      channel_table:write(thread, fold.scale, fold.shift)
    end,
    stages = function(row, column)
      return stages_of(kernel, args, problem.output, channel_table, row, column)
    end,
  }
end

return results

-- A linear layer with packed weights for a few rows of x, as in decoding. A block streams 16 rows of the weights
-- (stream.lua), and then each thread finishes one column of one or two rows of y.
local PackedWeights = require("kernels.packed.weights")
local channels = require("epilogue.channels")
local elements = require("common.elements")
local epilogue = require("epilogue.epilogue")
local grid = require("common.grid")
local memory = require("common.memory")
local output = require("epilogue.output")
local plain = require("kernels.gemm.plain")
local results = require("kernels.gemm.results")
local sources = require("kernels.gemm.sources")
local stream = require("kernels.packed.stream")

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param bits integer
---@param tile_rows integer
local function body(kernel, args, thread, bits, tile_rows)
  local across, down = grid.position(args, 2)
  local columns, rows = { first = across * stream.COLUMNS, count = args.n }, { first = down * tile_rows, count = args.m }
  local own_row, own_column = thread:divmod(stream.COLUMNS)
  local fold, scale, shift = channels.fetch(kernel, args.channel, sources.clamped(columns, own_column))

  local x = elements.of(kernel, "input")
  local sum_at = stream.multiply(kernel, thread, {
    rows = tile_rows,
    depth = args.k,
    weights = PackedWeights.new(kernel, args, bits),
    row_of = function(column)
      return sources.clamped(columns, column)
    end,
    x_at = function(row)
      local start = args.x + sources.clamped(rows, row) * args.x_row_bytes
      return function(k, exists)
        return x:fetch("global.nc", x.per_vector, x:at(start, k), exists)
      end
    end,
    shared = memory.shared(),
  })

  fold()
  local vectors = {}
  for row = 0, tile_rows - 1, stream.ROWS_AT_ONCE do
    table.insert(vectors, { row = row, column = 0, values = { sum_at(own_row + row, own_column) } })
  end
  local scale_and_shift = channels.stage(kernel, function()
    return { scale }, { shift }
  end)
  local column = columns.first + own_column
  local destination = output.row_major(kernel, args.output, results.within(rows, own_row), column, s32(args.n - column))
  epilogue.run(epilogue.stages(kernel, args, destination, scale_and_shift), vectors)
end

---@param cell Cell
---@param bits integer
---@param rows integer of x in a block: 8 or 16
---@return Variant
return function(cell, bits, rows)
  local requires = plain.aligned(cell, memory.VECTOR_BYTES)
  table.insert(requires, { "m", at_most = 2 * rows }) -- beyond that, it reads the weights too often
  return {
    name = "rows" .. rows,
    kernel = ("packed_linear_int%d_%s_rows%d"):format(bits, cell.precision.name, rows),
    threads = stream.THREADS,
    shared = stream.shared_bytes(rows),
    requires = requires,
    grid = { { "n", stream.COLUMNS }, { "m", rows } },
    depth = { "k", stream.step_depth(bits) },
    cost = stream.cost(bits, rows),
    body = function(kernel, args, thread)
      body(kernel, args, thread, bits, rows)
    end,
  }
end

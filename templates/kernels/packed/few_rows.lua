-- A linear layer with packed weights for a few rows of x, as in decoding. A block streams some neighbouring rows of the
-- weights (stream.lua), and then each thread finishes two columns of y.
local PackedWeights = require("kernels.packed.weights")
local channels = require("epilogue.channels")
local epilogue = require("epilogue.epilogue")
local flow = require("common.flow")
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
---@param shape StreamShape
local function body(kernel, args, thread, shape)
  local across, down = grid.position(args, 2)
  local columns = { first = across * (2 * stream.PAIRS), count = args.n }
  local rows = { first = down * shape.rows, count = args.m }
  local rows_here = (args.m - rows.first):min(shape.rows)
  local function columns_of(pair)
    return sources.clamped(columns, 2 * pair), sources.clamped(columns, 2 * pair + 1)
  end

  local sums_at = stream.multiply(kernel, thread, shape, {
    depth = args.k,
    weights = PackedWeights.new(kernel, args, shape.bits),
    rows_of = columns_of,
    rows = rows_here,
    x_row = function(row)
      return args.x + (rows.first + row) * args.x_row_bytes
    end,
    shared = memory.shared(),
  })

  local own_row, own_pair = thread:divmod(stream.PAIRS)
  flow.return_if(own_row:ge(rows_here))
  local vectors = {}
  for row = 0, shape.rows - 1, stream.THREADS // stream.PAIRS do
    table.insert(vectors, { row = row, column = 0, values = sums_at(own_row + row, own_pair) })
  end
  local scales, shifts = {}, {}
  for index, column in ipairs({ columns_of(own_pair) }) do
    scales[index], shifts[index] = channels.fold(kernel, args.channel, column, args.alpha)
  end
  local scale_and_shift = channels.stage(kernel, function()
    return scales, shifts
  end)
  local column = columns.first + 2 * own_pair
  local destination = output.row_major(kernel, args.output, results.within(rows, own_row), column, s32(args.n - column))
  epilogue.run(epilogue.stages(kernel, args, destination, scale_and_shift), vectors)
end

---@param cell Cell
---@param bits integer
---@param rows integer of x in a block: 8 or 16 on tensor cores, and else 1
---@return Variant
return function(cell, bits, rows)
  local shape = stream.shape(bits, rows, true)
  local requires = plain.aligned(cell, memory.VECTOR_BYTES)
  table.insert(requires, { "m", at_most = math.max(2 * rows, 4) }) -- beyond that, it reads the weights too often
  return {
    name = "rows" .. rows,
    kernel = ("packed_linear_int%d_%s_rows%d"):format(bits, cell.precision.name, rows),
    threads = stream.THREADS,
    shared = shape.shared_bytes,
    requires = requires,
    grid = { { "n", 2 * stream.PAIRS }, { "m", rows } },
    depth = { "k", shape.step_depth },
    cost = stream.cost(cell, shape),
    body = function(kernel, args, thread)
      body(kernel, args, thread, shape)
    end,
  }
end

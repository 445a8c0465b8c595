-- What the two layers for decoding share: rms_norm(x) * transpose(w) + bias, with weights of 4, 8 or 16 bits.
--
-- A thread ends up with the results for a pair of rows of w, which lie `distance` apart. So it has both the gate and
-- what it gates, or both elements that a rotary embedding turns. The operation says what becomes of them.
local FusedNorm = require("kernels.packed.rms_norm")
local PackedWeights = require("kernels.packed.weights")
local PlainWeights = require("kernels.packed.plain_weights")
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local lists = require("common.lists")
local memory = require("common.memory")
local mma = require("common.mma")
local stream = require("kernels.packed.stream")
local types = require("tables.types")

local decode = {}

---@type { [1]: string, [2]: integer }[]
local CLASSES = { { "plain", 16 }, { "int4", 4 }, { "int8", 8 } } -- each with the bits of a weight

decode.params = kiln.group("projection", {
  { "m", "u32" },
  { "pairs", "u32" }, -- half of n, rounded up
  { "k", "u32" },
  { "n", "u32" }, -- rows of w
  { "distance", "divisor" }, -- w is cut into runs of twice this many rows, whose halves are paired up
  { "alignment", "u32" }, -- in bytes, of gamma, of every row of x and w, and of the length of x's rows
  { "epsilon", "f32" },
  { "reciprocal_k", "f32" },
  { "x", "ptr" },
  { "x_row_bytes", "u64" },
  { "gamma", "ptr" }, -- null if there is no norm
  { "w", "ptr" },
  { "w_row_bytes", "u64" },
  { "bias", "ptr" }, -- null if there is none
  { "packing", PackedWeights.params },
})

---A thread's two results.
---@class DecodedPair
---@field row Int of x
---@field index Int among the pairs
---@field columns Int[] their rows of w. If n is odd, the last pair has the last row twice.
---@field values Register[]
---@field output Elements the type of the bias and of the results

---@alias FinishPair fun(kernel: Kernel, args: Args, pair: DecodedPair)

---@class DecodeOperation
---@field name string
---@field precisions string[]
---@field members table[] the parameters that follow those of the projection
---@field finish FinishPair
---@field writes_f32? fun(args: Args): Predicate a branch on it lets one kernel serve two precisions

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param shape StreamShape
---@param operation DecodeOperation
local function body(kernel, args, thread, shape, operation)
  local layer = args.projection
  local across, down = grid.position(args, 2)
  local first_pair, first_row = across * stream.PAIRS, down * shape.rows
  local rows = (layer.m - first_row):min(shape.rows)
  local function columns_of(pair)
    local run, place = (first_pair + pair):min(layer.pairs - 1):divmod(layer.distance)
    local first = 2 * run * layer.distance + place
    return first, (first + layer.distance):min(layer.n - 1)
  end
  local function x_row(row)
    return layer.x + (first_row + row) * layer.x_row_bytes
  end

  local norm = FusedNorm.new(kernel, layer, shape, memory.shared(shape.shared_bytes))
  local sums_at = stream.multiply(kernel, thread, shape, {
    depth = layer.k,
    weights = shape.bits == 16 and PlainWeights.new(kernel, layer) or PackedWeights.new(kernel, layer, shape.bits),
    rows_of = columns_of,
    rows = rows,
    x_row = x_row,
    meanwhile = function()
      norm:add_squares(thread, rows, x_row)
    end,
    prepare = function(row, length)
      return norm:scaler(row:min(rows - 1), length)
    end,
    shared = memory.shared(),
  })

  kiln.phase("Finish a pair")
  local row, pair = thread:divmod(stream.PAIRS)
  flow.return_if(row:ge(rows) | (first_pair + pair):ge(layer.pairs))
  local values, columns = sums_at(row, pair), { columns_of(pair) }
  norm:finish(row, values)
  local function finish_as(kind)
    return function()
      local output = elements.of(kernel, kind)
      for index, value in ipairs(values) do
        local term = output:load("global.nc", 1, output:at(layer.bias, columns[index]), layer.bias:ne(0))[1]
        ptx [[ add.rn.f32 $value, $value, $term; ]]
      end
      local index = first_pair + pair
      local decoded = { row = first_row + row, index = index, columns = columns, values = values, output = output }
      operation.finish(kernel, args, decoded)
    end
  end
  local writes_f32 = operation.writes_f32 and operation.writes_f32(args) or pred(false)
  flow.when(writes_f32, finish_as(types.f32), finish_as(kernel.precision.input))
end

---@param operation DecodeOperation
---@param cell_name string which the kernel's name starts with
---@param shape StreamShape
---@return Variant
local function variant(operation, cell_name, shape)
  local name = shape.is_aligned and "rows" .. shape.rows or "general"
  return {
    name = name,
    kernel = cell_name .. "_" .. name,
    threads = stream.THREADS,
    shared = shape.shared_bytes + FusedNorm.shared_bytes(shape),
    requires = shape.is_aligned and { { "alignment", at_least = memory.VECTOR_BYTES } } or nil,
    grid = { { "pairs", stream.PAIRS }, { "m", shape.rows } },
    depth = { "k", shape.step_depth },
    body = function(kernel, args, thread)
      body(kernel, args, thread, shape, operation)
    end,
  }
end

---Declares an operation, with a class for each kind of weights.
---@param operation DecodeOperation
function decode.operation(operation)
  local params = kiln.params(operation.name, lists.joined({ { "projection", decode.params } }, operation.members))
  for _, row in ipairs(CLASSES) do
    local class, bits = row[1], row[2]
    kiln.operation {
      name = operation.name,
      class = class,
      precisions = operation.precisions,
      params = params,
      variants = function(cell)
        local cell_name = ("%s_%s_%s"):format(operation.name, class, cell.precision.input.name)
        return {
          variant(operation, cell_name, stream.shape(bits, mma.is_available(cell) and 2 or 1, true)),
          variant(operation, cell_name, stream.shape(bits, 1, false)),
        }
      end,
    }
  end
end

return decode

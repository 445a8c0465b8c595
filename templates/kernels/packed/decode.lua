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

local decode = {}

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

---@alias FinishPair fun(kernel: Kernel, args: Args, pair: DecodedPair)

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param shape StreamShape
---@param finish FinishPair
local function body(kernel, args, thread, shape, finish)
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
  local own_row, pair = thread:divmod(stream.PAIRS)
  flow.return_if((first_pair + pair):ge(layer.pairs))
  flow.for_range(own_row, rows, stream.THREADS // stream.PAIRS, function(row)
    local values, columns, bias = sums_at(row, pair), { columns_of(pair) }, elements.of(kernel, "bias")
    norm:finish(row, values)
    for index, value in ipairs(values) do
      local term = bias:load("global.nc", 1, bias:at(layer.bias, columns[index]), layer.bias:ne(0))[1]
      ptx [[ add.rn.f32 $value, $value, $term; ]]
    end
    finish(kernel, args, { row = first_row + row, index = first_pair + pair, columns = columns, values = values })
  end)
end

---@param name string
---@param shape StreamShape
---@param finish FinishPair
---@return Variant
local function variant(name, shape, finish)
  return {
    name = name,
    threads = stream.THREADS,
    shared = shape.shared_bytes + FusedNorm.shared_bytes(shape),
    requires = shape.is_aligned and { { "alignment", at_least = memory.VECTOR_BYTES } } or nil,
    grid = { { "pairs", stream.PAIRS }, { "m", shape.rows } },
    depth = { "k", shape.step_depth },
    body = function(kernel, args, thread)
      body(kernel, args, thread, shape, finish)
    end,
  }
end

---Declares an operation, with a class for each kind of weights.
---@param name string
---@param precisions string[]
---@param members table[] the parameters that `finish` needs
---@param finish FinishPair
function decode.operation(name, precisions, members, finish)
  local params = kiln.params(name, lists.joined({ { "projection", decode.params } }, members))
  for _, row in ipairs(CLASSES) do
    local class, bits = table.unpack(row)
    kiln.operation {
      name = name,
      class = class,
      precisions = precisions,
      params = params,
      variants = function(cell)
        local rows = mma.is_available(cell) and 2 or 1
        return {
          variant("rows" .. rows, stream.shape(bits, rows, true), finish),
          variant("general", stream.shape(bits, 1, false), finish),
        }
      end,
    }
  end
end

return decode

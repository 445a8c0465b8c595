-- y[i] = w[ids[i]], or zeros for an id outside the table, where w has 4 or 8 bits (kernels/packed/weights.lua).
-- A thread unpacks 8 features of one row.
local PackedWeights = require("kernels.packed.weights")
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local memory = require("common.memory")
local output = require("epilogue.output")

local THREADS, PER_THREAD = 64, 8

local PARAMS = kiln.params("packed_embedding", {
  { "count", "u32" },
  { "features", "u32" },
  { "vocabulary", "u32" },
  { "ids", "ptr" },
  { "w", "ptr" },
  { "w_row_bytes", "u64" },
  { "packing", PackedWeights.params },
  { "output", output.params },
})

for _, class in ipairs({ "int4", "int8" }) do
  local function body(kernel, args, thread)
    local across, row = grid.position(args, 2)
    local column = (across * THREADS + thread) * PER_THREAD
    flow.return_if(column:ge(args.features))

    local id = u32(memory.load("global.nc", "u32", 1, args.ids + row * u64(4))[1]) -- a negative one is too large
    local weights = PackedWeights.new(kernel, args, PackedWeights.BITS[class])
    local piece = weights:fetch(weights:row(id), column, PER_THREAD, id:lt(args.vocabulary), false)
    local values = elements.of(kernel, "weight"):unpack(weights:unpack(piece))

    local destination = output.row_major(kernel, args.output, function()
      return row
    end, column, s32(args.features - column))
    output.stage(kernel, destination).apply({ { row = 0, column = 0, values = values } })
  end

  kiln.operation {
    name = "packed_embedding",
    class = class,
    precisions = { "f16", "bf16" },
    params = PARAMS,
    variants = {
      {
        name = "general",
        threads = THREADS,
        grid = { { "features", THREADS * PER_THREAD }, { "count", 1 } },
        body = body,
      },
    },
  }
end

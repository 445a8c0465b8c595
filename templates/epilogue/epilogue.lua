-- What follows the sums in every fused operation, as a list of stages:
--   y = activation(sum * scale + shift + residual)    or    y = activation(sum * scale + shift) + residual
-- A manifest's expression may take the activation's place.
--
-- Each stage is straight-line code over all of a thread's results. What a stage learns at run time (whether there is a
-- residual, which activation, whether y is aligned) it decides once, with one branch around its whole code.
-- First every stage starts its loads, so that they all wait for memory together. Then the stages are applied in order.
local activation = require("epilogue.activation")
local clamps = require("epilogue.clamps")
local expression = require("epilogue.expression")
local lists = require("common.lists")
local output = require("epilogue.output")
local residual = require("epilogue.residual")

local epilogue = {}

---Consecutive results of one thread.
---@class Vector
---@field row integer from the thread's first result; the Destination says where that is in y
---@field column integer of the first value, likewise
---@field values Register[] in the type of the sums
---@field a_sum Register? in a GEMM's tile that finds sums: that of the vector's row of A
---@field b_sums Register[]? and those of its values' rows of B

---@class Stage
---@field load fun(vectors: Vector[])? starts to load what `apply` will need
---@field apply fun(vectors: Vector[]) rewrites the values in place, or stores them
---@field loaded_bytes integer? that `load` holds in registers for each value

local SPARE_REGISTERS = 64 -- that a thread with 128 sums can still give to loads

---The stages of Kiln's linear and convolution, from the residual to the store.
---@param kernel Kernel
---@param args Args with the group `output`
---@param destination Destination
---@param first Stage? comes before them, as channels.stage does
---@return Stage[]
function epilogue.stages(kernel, args, destination, first)
  local add_before, add_after = residual.stages(kernel, args.output, destination)
  local packed = not kernel.fused and clamps.of(kernel, args) or nil
  return lists.joined({ first }, {
    add_before,
    kernel.fused and expression.new(kernel, args, destination) or activation.stage(kernel, args, nil, packed),
    add_after,
    output.stage(kernel, destination, nil, packed and packed.round),
  })
end

---Runs stages over a thread's results. If what they load would not fit the registers, it takes the results in parts.
---@param stages Stage[]
---@param vectors Vector[] all of one length
---@param spare_registers integer? for a kernel that has fewer than usual
---@param while_loading fun()? runs once the first loads have started, and may be what computes the values
function epilogue.run(stages, vectors, spare_registers, while_loading)
  local loaded_bytes = 0
  for _, stage in ipairs(stages) do
    loaded_bytes = loaded_bytes + (stage.loaded_bytes or 0) * #vectors * #vectors[1].values
  end
  local parts = math.max(1, math.ceil(loaded_bytes / 4 / (spare_registers or SPARE_REGISTERS)))
  local per_part = math.ceil(#vectors / parts)
  for first = 0, #vectors - 1, per_part do
    local part = lists.slice(vectors, first, per_part)
    for _, stage in ipairs(stages) do
      if stage.load then
        stage.load(part)
      end
    end
    if while_loading and first == 0 then
      while_loading()
    end
    for _, stage in ipairs(stages) do
      stage.apply(part)
    end
  end
end

return epilogue

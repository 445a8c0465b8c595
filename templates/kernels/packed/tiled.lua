-- A linear layer with packed weights for many rows: the tiled GEMM, whose loader of B unpacks the weights in registers
-- on their way to shared memory. So each is unpacked once for a tile, however many warps multiply it.
local PackedWeights = require("kernels.packed.weights")
local copy = require("common.copy")
local core = require("kernels.gemm.core")
local cost = require("kernels.gemm.cost")
local lists = require("common.lists")
local memory = require("common.memory")
local plain = require("kernels.gemm.plain")
local sources = require("kernels.gemm.sources")
local swizzle = require("common.swizzle")

local WORDS_PER_CHUNK = memory.VECTOR_BYTES // 4
local INSTRUCTIONS_PER_CHUNK = 11 -- of a stage, on average over A's and B's

---Neighbouring threads share a row of the stage.
---@param tile Tile
---@param thread Thread
---@param weights PackedWeights
---@param columns Span
---@param is_aligned boolean
---@return Loader
local function loader(tile, thread, weights, columns, is_aligned)
  local _, start = tile:operand("b")
  local threads_per_row = tile.threads // tile.n
  local count = tile.k // threads_per_row
  local stage_row, own_k = thread // threads_per_row, thread % threads_per_row * count
  local row = weights:row(sources.clamped(columns, tile:column_in(stage_row, 0)))
  local own_offset = swizzle(stage_row, own_k * tile.precision.weight.bytes, tile.row_bytes)

  local function fetch(stage, k, depth_left)
    local piece = weights:fetch(row, k + own_k, count, depth_left:gt(s32(own_k)), is_aligned)
    return function()
      local unpacked = weights:unpack(piece)
      for first = 0, #unpacked - 1, WORDS_PER_CHUNK do
        local chunk = lists.slice(unpacked, first, WORDS_PER_CHUNK)
        memory.store("shared", "b32", chunk, stage + (own_offset ~ (4 * first)) + start)
      end
    end
  end
  return { fetch = fetch, is_elementwise = true }
end

---@param cell Cell
---@param bits integer
---@param name string
---@param shape Shape
---@return Variant
return function(cell, bits, name, shape)
  local is_general = name == "general"
  local x_width = is_general and cell.precision.input.bytes or memory.VECTOR_BYTES
  return core.variant(cell, {
    name = name,
    family = ("packed_linear_int%d"):format(bits),
    shape = shape,
    is_async = copy.is_async(cell.target, x_width),
    requires = not is_general and plain.aligned(cell, x_width) or nil,
    grid = plain.grid(shape),
    cost = function(tile)
      local demands = cost.tiled(tile, INSTRUCTIONS_PER_CHUNK * (is_general and 3 or 1))
      demands.step_weight_bytes, demands.steps_in_flight = tile.k * bits / 8, 1
      demands.step_bytes = tile.m * tile.row_bytes + tile.n * demands.step_weight_bytes
      return demands
    end,
    problem = function(kernel, args, thread, tile)
      return plain.problem(kernel, args, thread, tile, x_width, function(_, columns)
        return loader(tile, thread, PackedWeights.new(kernel, args, bits), columns, not is_general)
      end)
    end,
  })
end

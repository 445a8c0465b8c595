-- What a block of each GEMM variant demands of a multiprocessor. docs/selection.md defines the entries.
-- The counts of instructions are rounded from those of the machine code.
local copy = require("common.copy")
local memory = require("common.memory")

local cost = {}

local PROLOGUE_INSTRUCTIONS, LOOP_INSTRUCTIONS, EPILOGUE_INSTRUCTIONS_PER_SUM = 250, 18, 7
local SHALLOW_PROLOGUE_INSTRUCTIONS = 100 -- a tile of one stage has no ring to set up, and no split
local DP4A_RATE = 256 -- multiply-adds a cycle
local INTEGER_EPILOGUE_INSTRUCTIONS_PER_SUM = 10
local MMA_BITS = 16 * 8 * 256 -- one mma multiplies 16 x 8 pairs of rows, each 256 bits long

---@param tile Tile
---@return number
local function epilogue_instructions(tile)
  local per_sum = tile.precision.is_integer and INTEGER_EPILOGUE_INSTRUCTIONS_PER_SUM or EPILOGUE_INSTRUCTIONS_PER_SUM
  return per_sum * tile.m * tile.n / tile.threads
end

---Any variant of the tiled GEMM.
---@param tile Tile
---@param instructions_per_chunk integer that its loaders spend on each 16 bytes of a stage
---@return Cost
function cost.tiled(tile, instructions_per_chunk)
  local precision, rates, warps = tile.precision, tile.target.rates, tile.threads // 32
  local products = tile.m * tile.n * tile.k
  local tensor_rate = rates.tensor * 16 // precision.input.bits -- the target's figure is for 16-bit types
  local rate = tile.uses_mma and tensor_rate or rates[precision.sum.name] or DP4A_RATE
  local fragment_bytes = (tile.warp_m + tile.warp_n) * tile.row_bytes -- that each warp reads from a stage
  local math_instructions = products / warps / (tile.uses_mma and MMA_BITS / precision.input.bits or 32)
  local load_instructions = fragment_bytes / (32 * memory.VECTOR_BYTES) -- each gives every lane 16 bytes
  local copy_instructions = instructions_per_chunk * tile.stage_bytes / memory.VECTOR_BYTES / tile.threads
  local steps_in_flight = math.max(1, tile.stages - 1)
  math_instructions = math_instructions + (tile.finds_sums and 4 * load_instructions or 0) -- a dp4a for each word
  return {
    step = math.max(products / rate, (tile.stage_bytes + warps * fragment_bytes) / memory.SHARED_BYTES_PER_CYCLE),
    step_instructions = LOOP_INSTRUCTIONS + math_instructions + load_instructions + copy_instructions,
    step_bytes = tile.stage_bytes,
    step_weight_bytes = tile.row_bytes,
    steps_in_flight = steps_in_flight,
    setup_instructions = (tile.stages == 1 and SHALLOW_PROLOGUE_INSTRUCTIONS or PROLOGUE_INSTRUCTIONS)
      + (tile.stages - 1) * copy_instructions
      + epilogue_instructions(tile),
    setup_bytes = tile.m * tile.n * precision.output.bytes,
  }
end

---@param tile Tile
---@param width integer bytes in one copy
---@return integer
local function instructions_per_copy(tile, width)
  return copy.is_async(tile.target, width) and 3 or 5
end

---@param tile Tile
---@param width integer bytes in one copy
---@return Cost
function cost.linear(tile, width)
  return cost.tiled(tile, 16 // width * instructions_per_copy(tile, width))
end

local NORMALISING_INSTRUCTIONS = 70 -- for each 16 bytes of x

---@param tile Tile
---@param width integer bytes in one access
---@return Cost
function cost.norm_linear(tile, width)
  local demands, x_bytes = cost.linear(tile, width), tile.m * tile.row_bytes
  demands.step_bytes = demands.step_bytes + x_bytes
  local chunks_per_thread = x_bytes / memory.VECTOR_BYTES / tile.threads
  demands.step_instructions = demands.step_instructions + NORMALISING_INSTRUCTIONS * chunks_per_thread
  return demands
end

local SHALLOW_INSTRUCTIONS = { tile = 100, copy = 2 }

---A tile of a persistent block that keeps its w. What the block does only once is left out.
---@param tile Tile
---@return Cost
function cost.shallow(tile)
  local demands = cost.tiled(tile, SHALLOW_INSTRUCTIONS.copy * tile.m / (tile.m + tile.n))
  demands.step_instructions = demands.step_instructions - LOOP_INSTRUCTIONS
  demands.step_bytes = tile.m * tile.row_bytes
  demands.setup_instructions = SHALLOW_INSTRUCTIONS.tile + epilogue_instructions(tile)
  return demands
end

---@param tile Tile
---@param is_transposed boolean ldmatrix transposes b; otherwise it is gathered
---@param is_general boolean
---@return Cost
function cost.matmul(tile, is_transposed, is_general)
  return cost.tiled(tile, is_transposed and 4 or tile.precision.input.per_vector * (is_general and 6 or 3))
end

local PIXEL_INSTRUCTIONS = 60 -- to find a row's pixel, which takes two divisions

---@param tile Tile
---@param plan ConvPlan
---@return Cost
function cost.conv_channels_last(tile, plan)
  local addressing = plan.is_general and 12 or 2 * plan.axes
  local demands = cost.tiled(tile, 16 // plan.width * (instructions_per_copy(tile, plan.width) + addressing))
  demands.setup_instructions = demands.setup_instructions + PIXEL_INSTRUCTIONS * tile.m / 32
  return demands
end

---@param tile Tile
---@param plan ConvPlan
---@return Cost
function cost.conv_channels_first(tile, plan)
  local gathering = tile.precision.input.per_vector * (plan.is_general and 22 or 12)
  return cost.tiled(tile, 4 + (plan.is_transposed and 0 or gathering * tile.n // (tile.m + tile.n)))
end

local HALO_CONV_INSTRUCTIONS = { prologue = 150, copy = 3 }

---A step has nine taps. The halo is taken to be half as large as it may be.
---@param tile HaloConvTile
---@return Cost
function cost.halo_conv(tile)
  local demands, per = cost.tiled(tile, 0), HALO_CONV_INSTRUCTIONS
  local w_bytes = 9 * tile.n * tile.row_bytes
  local bytes = (tile.m + tile.halo_positions) / 2 * tile.row_bytes + w_bytes
  local copy_instructions = per.copy * tile.stage_bytes / memory.VECTOR_BYTES / tile.threads
  local products, loads = 9 * tile.run * tile.warp_n / 8, 3 * (tile.run + 2) + 9 * tile.warp_n / 16
  demands.step = 9 * tile.m * tile.n * tile.k / (tile.target.rates.tensor * 16 // tile.precision.input.bits)
  demands.step_instructions = LOOP_INSTRUCTIONS + products + loads + copy_instructions
  demands.latency = tile.stages == 2 and demands.step or 0 -- a lone block's copies and math then mostly take turns
  demands.step_bytes, demands.step_weight_bytes = bytes, w_bytes / tile.n
  local own_setup = per.prologue + PIXEL_INSTRUCTIONS * 2 * tile.run
  demands.setup_instructions = demands.setup_instructions - PROLOGUE_INSTRUCTIONS + own_setup
  return demands
end

local HALO_LATENCY = 3000 -- cycles on the clock for a lone block to load a halo tile, and only then convolve it

---Computing A takes the place of copying it.
---@param tile Tile
---@param halo HaloShape
---@return Cost
function cost.separable(tile, halo)
  local demands = cost.tiled(tile, 3)
  demands.step_instructions = demands.step_instructions + halo.instructions
  demands.step_bytes = halo.input_bytes + tile.n * tile.row_bytes
  demands.latency = HALO_LATENCY
  return demands
end

local DIRECT_INSTRUCTIONS = { step = 320, input_column = 35, output_channel = 1.2 }
local DIRECT_ISSUE_RATIO = 0.7 -- of a GEMM's time for an instruction on the clock: most are independent multiply-adds

---@param cell Cell
---@param tile DirectTile
---@param pixels integer of the tile
---@return Cost
function cost.direct_separable(cell, tile, pixels)
  local depth_bytes = tile.k * cell.precision.input.bytes
  local per = DIRECT_INSTRUCTIONS
  local instructions = per.step + per.input_column * tile.input_columns + per.output_channel * tile.n
  return {
    step_instructions = DIRECT_ISSUE_RATIO * instructions,
    step_bytes = (tile.input_side * tile.input_side + tile.n) * depth_bytes,
    step_weight_bytes = depth_bytes,
    steps_in_flight = 1,
    setup_instructions = PROLOGUE_INSTRUCTIONS,
    setup_bytes = pixels * tile.n * cell.precision.output.bytes,
  }
end

---@param cell Cell
---@param rows integer of x
---@param columns integer rows of w that a block takes
---@param depth integer of a step
---@param threads integer
---@return Cost
function cost.few_rows(cell, rows, columns, depth, threads)
  local precision = cell.precision
  return {
    step = columns * depth * rows / cell.target.rates[precision.sum.name],
    step_instructions = LOOP_INSTRUCTIONS + 2 * columns * depth * (rows + 1) / threads, -- to widen and to multiply
    step_bytes = columns * depth * precision.weight.bytes,
    step_weight_bytes = depth * precision.weight.bytes,
    steps_in_flight = 1,
    setup_instructions = 150 + 40 * rows,
  }
end

---One thread feeds the ring, and the math is a few instructions. A tile's epilogue overlaps only the next one's copies.
---@param cell Cell
---@param tile HopperTile
---@return Cost
function cost.hopper(cell, tile)
  return {
    step_wgmma = tile.m * tile.n * tile.k / cell.target.rates.wgmma,
    step_instructions = LOOP_INSTRUCTIONS,
    step_bytes = tile.stage_bytes,
    step_weight_bytes = tile.k * cell.precision.weight.bytes,
    setup_instructions = PROLOGUE_INSTRUCTIONS + EPILOGUE_INSTRUCTIONS_PER_SUM * tile.m * tile.n / tile.threads,
    setup_bytes = tile.m * tile.n * cell.precision.output.bytes,
  }
end

return cost

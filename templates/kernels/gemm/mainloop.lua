-- The main loop of a GEMM: sums += A * transpose(B) over a range of the depth, as in CUTLASS's multistage pipeline.
--
-- The math reads one stage of the ring while copies fill the others. A stage is multiplied in slices (CUTLASS's
-- k-blocks), and each slice is loaded into registers while the one before is multiplied, from one stage to the next
-- too. So a step's one barrier comes before its last slice. It says both that the next stage has arrived and that this
-- one may be overwritten.
--
-- All its state is passed in or local, so a kernel may run it several times, anywhere in shared memory.
local copy = require("common.copy")
local flow = require("common.flow")
local fma_math = require("kernels.gemm.fma_math")
local mma_math = require("kernels.gemm.mma_math")

local mainloop = {}

---A thread's sums, and the way to multiply a stage into them.
---@class TileMath
---@field slices integer parts of one stage's depth. No slice may share registers with the one before, nor the first
---with the last
---@field sums Register[]
---@field load fun(slice: integer, stage: Int, a_stage: Int?) from shared memory into registers; A may lie elsewhere
---@field multiply fun(slice: integer)
---@field results fun(): Vector[], Int, Int the finished sums, and the row and column of the first within the tile

---@class Mainloop
---@field tile Tile
---@field a Loader
---@field b Loader
---@field math TileMath from mainloop.new_math
---@field ring Int the address of tile.shared_bytes of shared memory, aligned to 128. It is free again afterwards.
---@field first Int of the depth
---@field last Int one past it; the range is not empty
---@field while_filling fun()? work to do while the first stage is on its way

---@param tile Tile
---@param thread Thread
---@param b Loader
---@return TileMath # with sums of zero
function mainloop.new_math(tile, thread, b)
  return tile.uses_mma and mma_math.new(tile, thread, b.is_transposed) or fma_math.new(tile, thread)
end

---Keeps math between the global loads before it and the shared stores after it. Where the loads hold many registers, or
---the math is long, ptxas would move them down past the math that should hide their latency. It moves nothing across a
---loop, so this wraps the math in a loop that runs once.
---@param k Int above zero, which ptxas cannot know
---@param multiply fun()
local function fence_scheduling(k, multiply)
  flow.do_while(function()
    multiply()
    return k:eq(0)
  end, true)
end

---@param period integer
---@param first integer from zero
---@return IsDue # for that copy, and then for one in every `period`
local function every(period, first)
  local number = -1
  return function()
    number = number + 1
    return number % period == first
  end
end

---For a depth of one step at most, where there is nothing to overlap.
---@param loop Mainloop
local function run_one_step(loop)
  local tile, tile_math, depth = loop.tile, loop.math, s32(loop.last) - loop.first
  kiln.phase("Copy the only stage")
  local pending = { loop.a.fetch(loop.ring, loop.first, depth), loop.b.fetch(loop.ring, loop.first, depth) }
  if loop.while_filling then
    loop.while_filling()
  end
  copy.all(pending)()
  copy.commit(tile.target)
  copy.wait(tile.target, 0)

  kiln.phase("Multiply it")
  for slice = 0, tile_math.slices - 1 do
    flow.when(slice == 0 and pred(true) or depth:gt(slice * tile.k // tile_math.slices), function()
      tile_math.load(slice, loop.ring)
      tile_math.multiply(slice)
    end)
  end
  ptx [[ bar.sync 0; ]]
end

---@param loop Mainloop
local function run_pipeline(loop)
  local tile, tile_math, target = loop.tile, loop.math, loop.tile.target
  local k = u32.variable(loop.first) -- of the next step to copy
  local read_stage, write_stage = u32.variable(loop.ring), u32.variable(loop.ring)

  ---Starts to copy the step at k.
  ---@param is_due IsDue?
  ---@return FinishCopy
  local function fetch_step(is_due)
    local step_k, depth_left = u32(k), s32(loop.last) - k -- k itself moves on before the copies finish
    local finish_a = loop.a.fetch(write_stage, step_k, depth_left, is_due)
    return copy.all({ finish_a, loop.b.fetch(write_stage, step_k, depth_left, is_due) })
  end

  local function multiply_all_but_last_slice()
    for slice = 0, tile_math.slices - 2 do
      if slice > 0 then -- slice 1 was loaded at the top of the step, before the copies were issued
        tile_math.load(slice + 1, read_stage)
      end
      tile_math.multiply(slice)
    end
  end

  ---A step up to its barrier, which starts all its copies at the top. Past the end of the depth it copies zeros, which
  ---costs less than a branch among the math.
  local function copy_and_multiply()
    tile_math.load(1, read_stage)
    local finish_copies = fetch_step()
    k:set(k + tile.k)
    if loop.a.is_elementwise or loop.b.is_elementwise or not (tile.uses_mma or target.cp_async) then
      fence_scheduling(k, multiply_all_but_last_slice)
    else
      multiply_all_but_last_slice()
    end
    finish_copies()
  end

  ---The same with a share of the copies before each slice. All at once, they would fill the queue of the load and
  ---store unit, and the math would wait behind them.
  local function spread_copies_and_multiply()
    local shares = tile_math.slices - 1
    for slice = 0, shares - 1 do
      tile_math.load(slice + 1, read_stage)
      fetch_step(every(shares, slice))
      tile_math.multiply(slice)
    end
    k:set(k + tile.k)
  end

  kiln.phase("Fill all stages but one")
  flow.do_range(0, tile.stages - 1, 1, function()
    flow.when(k:lt(loop.last), function() -- a short depth does not fill them all
      local finish_copies = fetch_step()
      finish_copies()
    end)
    copy.commit(target)
    k:set(k + tile.k)
    write_stage:set(write_stage + tile.stage_bytes)
  end)
  if loop.while_filling then
    loop.while_filling()
  end

  kiln.phase("Main loop")
  local has_time = tile.stages > 2 -- with two, a step waits for the copies that it starts
  local spreads = tile.uses_mma and has_time and loop.a.can_spread and loop.b.can_spread
  local start_step = spreads and spread_copies_and_multiply or copy_and_multiply
  local last_stage = loop.ring + (tile.stages - 1) * tile.stage_bytes
  local k_end = loop.last + (tile.stages - 1) * tile.k -- the copies run this far ahead of the math
  copy.wait(target, tile.stages - 2)
  tile_math.load(0, read_stage)
  flow.do_while(function()
    start_step()
    copy.commit(target)
    copy.wait(target, tile.stages - 2)
    write_stage:set(read_stage)
    read_stage:set(read_stage:eq(last_stage):select(loop.ring, read_stage + tile.stage_bytes))
    tile_math.load(0, read_stage)
    tile_math.multiply(tile_math.slices - 1)
    return k:lt(k_end)
  end, true)
  copy.wait(target, 0) -- the last copies were of zeros, but they must not overwrite the ring's next user
end

---@param loop Mainloop
function mainloop.run(loop)
  if loop.tile.stages == 1 then
    run_one_step(loop)
  else
    run_pipeline(loop)
  end
end

return mainloop

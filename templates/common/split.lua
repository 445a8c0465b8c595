-- Split-K: several blocks share the depth of one tile, for problems with too few tiles to fill the device.
-- Each block leaves its partial sums in scratch memory. A second launch of the same kernel adds them up in a fixed
-- order, so the result has the same bits on every run. In the first launch, %ctaid.y counts the splits.
local flow = require("common.flow")
local lists = require("common.lists")
local memory = require("common.memory")

local split = {}

---@return Int # which split this block works on, in the first launch
function split.index()
  return u32("%ctaid.y")
end

---The part of the depth that this block covers: all of it, unless it is split.
---@param args Args
---@param depth Int a u32 or a u64
---@return Int first
---@return Int last one past it
function split.range(args, depth)
  local share = depth.type == "u32" and u32(args.launch.split_depth) or args.launch.split_depth
  local first = split.index() * share
  return first, first + share:min(depth - first)
end

---The address of one split's partial results for this block's tile.
---@param args Args
---@param block_bytes integer the variant's partial_bytes
---@param index Int which split's
---@return Int
function split.partials(args, block_bytes, index)
  return args.launch.partials + (u32("%ctaid.x") * args.launch.splits + index) * u64(block_bytes)
end

---What each thread accumulates over the depth.
---@class SplitReduction
---@field state Register[] in the type of the sums, set to the result for an empty depth
---@field accumulate fun() takes this block's part of the depth into the state
---@field merge fun(partials: Register[], pass: integer) takes one split's state into it
---@field merge_passes integer? default: 1. A state that does not fit the registers twice is merged a part at a time, in
---several passes over the splits. ptxas drops the loads that a pass does not use.
---@field is_needed Predicate? where it is false, the thread's state is neither stored nor merged

---Computes a tile's state, however its depth is split. Only threads whose state is complete go on past this.
---@param kernel Kernel
---@param args Args
---@param thread Int
---@param threads integer in the block
---@param reduction SplitReduction
function split.reduce(kernel, args, thread, threads, reduction)
  local kind, launch, state = kernel.precision.sum, args.launch, reduction.state
  local per_vector = math.min(#state, kind.per_vector)
  assert(#state % per_vector == 0, "a split's state must be whole vectors of 16 bytes, or less than one")

  -- Neighbouring threads' vectors lie side by side, so that every access of a warp is dense.
  local function each_vector(index, visit)
    local own = split.partials(args, threads * #state * kind.bytes, index) + thread * u64(per_vector * kind.bytes)
    for first = 0, #state - 1, per_vector do
      visit(lists.slice(state, first, per_vector), own + first * kind.bytes * threads)
    end
  end

  flow.when(launch.finishing:eq(0), function()
    reduction.accumulate()
    flow.when(launch.splits:gt(1), function()
      kiln.phase("Store the partial results")
      each_vector(split.index(), function(vector, address)
        memory.store("global", kind, vector, address, reduction.is_needed)
      end)
      ptx [[ ret; ]]
    end)
  end, function()
    kiln.phase("Merge the partial results")
    flow.block(function(leave_if)
      if reduction.is_needed then
        leave_if(~reduction.is_needed)
      end
      for pass = 1, reduction.merge_passes or 1 do
        flow.do_range(0, launch.splits, 1, function(index)
          local partials = {}
          each_vector(index, function(_, address)
            partials = lists.joined(partials, memory.load("global.nc", kind, per_vector, address))
          end)
          reduction.merge(partials, pass)
        end)
      end
    end)
  end)
end

---The same for plain sums.
---@param kernel Kernel
---@param args Args
---@param thread Int
---@param threads integer in the block
---@param sums Register[] each thread's; zero so far
---@param accumulate fun() adds this block's part of the depth to them
function split.sums(kernel, args, thread, threads, sums, accumulate)
  local rounding = kernel.precision.is_integer and "" or ".rn"
  local function add(partials)
    for position, sum in ipairs(sums) do
      ptx [[ add$rounding.${kernel.precision.sum} $sum, $sum, ${partials[position]}; ]]
    end
  end
  split.reduce(kernel, args, thread, threads, { state = sums, accumulate = accumulate, merge = add })
end

return split

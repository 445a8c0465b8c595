-- Takes a tile's integer sums to y. The math multiplies the integers as they are stored, so the zero points come off
-- here, by sums over the rows of the operands:
--
--   sum of (x - x_zero) * (w - w_zero)  =  sum of x * w  -  x_zero * sum of w  -  w_zero * sum of (x - x_zero)
--
-- Weights are usually symmetric and constant, so the last term is zero and the call brings the sums of w. Otherwise
-- it needs a tile that finds both sums in its main loop. All of this wraps around, and so is exact if the result fits.
local channels = require("epilogue.channels")
local flow = require("common.flow")
local lists = require("common.lists")
local quantized = require("common.quantized")
local requantize = require("epilogue.requantize")

---@param tile Tile
---@param problem Problem
---@param integers ChannelTable of each column's sum of w, and its zero point
---@param first_column Int the thread's
---@return Stage
local function zero_point_stage(tile, problem, integers, first_column)
  local minus_x_zero = s32(0) - problem.x_zero
  local function apply(vectors)
    kiln.phase("Take off the zero points")
    local read = {}
    for _, vector in ipairs(vectors) do
      read[vector.column] = read[vector.column] or { integers:read(first_column + vector.column, #vector.values) }
      local w_sums, w_zeros = table.unpack(read[vector.column])
      for index, sum in ipairs(vector.values) do
        ptx [[ mad.lo.s32 $sum, $minus_x_zero, ${(vector.b_sums or w_sums)[index]}, $sum; ]]
        if vector.a_sum then -- x reads as x_zero up to the end of the last step
          local terms = s32((problem.depth + (tile.k - 1)) & -tile.k)
          ptx [[ mad.lo.s32 $sum, ${terms * problem.x_zero - s32(vector.a_sum)}, ${w_zeros[index]}, $sum; ]]
        end
      end
    end
  end
  return {
    apply = function(vectors)
      flow.when(tile.finds_sums and pred(true) or problem.x_zero:ne(0), function()
        apply(vectors)
      end)
    end,
  }
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param tile Tile
---@param problem Problem
---@param address Int in shared memory, for two tables of the channels' numbers
---@return TileEnding
return function(kernel, args, thread, tile, problem, address)
  local tile_output = problem.output
  local fold, w_sum, w_zero = requantize.new_fold(args), s32.variable(), s32.variable()
  local reals = channels.table(quantized.in_floats(kernel), address, tile.n)
  local integers = channels.table(kernel, address + channels.table_bytes(kernel, tile.n), tile.n)

  local function prepare()
    kiln.phase("Load the scales, the bias and the zero points")
    local channel = tile_output.channel(thread:min(tile.n - 1))
    fold.fetch(channel)
    w_sum:set(tile.finds_sums and 0 or requantize.w_sum(args, channel + (problem.rows_of_w_before or 0)))
    w_zero:set(tile.finds_sums and requantize.w_zero(args, channel) or 0)
  end

  local function share()
    fold.finish()
    reals:write(thread, fold.scale, fold.shift)
    integers:write(thread, tostring(w_sum), tostring(w_zero))
  end

  local function stages(row, column)
    local scale_and_shift = { requantize.TO_FLOATS, reals:stage(column, "column") }
    local requantizing = requantize.stages(kernel, args, tile_output.destination(row, column), scale_and_shift)
    return lists.joined({ zero_point_stage(tile, problem, integers, column) }, requantizing)
  end

  return { prepare = prepare, share = share, stages = stages }
end

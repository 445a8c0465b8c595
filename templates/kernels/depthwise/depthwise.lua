-- Depthwise convolution: each output channel filters one input channel.
--
--   sum[pixel][c] = the sum over the taps of x[pixel * stride - pad + tap * dilation][c // multiplier] * w[c][tap]
--
-- The argument block calls the multiplier `n`, since it is the number of output channels in a group. The usual epilogue
-- follows the sums. Nothing is summed over channels, so tensor cores have no part, and the kernels differ in how they
-- avoid loading an input again for each window that holds it:
--   channels_last.lua    3 x 3 and 5 x 5 windows, through a tile in shared memory
--   channels_first.lua   the same windows, by sliding down a column in registers
--   general.lua          any window, in either layout, relying on the cache
--   integer_general.lua  the same for 8-bit integers
local channels_first = require("kernels.depthwise.channels_first")
local channels_last = require("kernels.depthwise.channels_last")
local general = require("kernels.depthwise.general")
local integer_general = require("kernels.depthwise.integer_general")
local lists = require("common.lists")

local depthwise = {}

---The variants for the windows that networks use most. To keep the bundle small, mixed floats have only 3 x 3.
---@param cell Cell
---@param variant_for fun(cell: Cell, size: integer, stride: integer): Variant
---@return Variant[]
local function unrolled(cell, variant_for)
  local variants = {}
  for _, size in ipairs(cell.precision.is_mixed and cell.precision.output.bits > 8 and { 3 } or { 3, 5 }) do
    for stride = 1, 2 do
      local variant = variant_for(cell, size, stride)
      variant.name = ("%dx%d_stride%d"):format(size, size, stride)
      table.insert(variants, variant)
    end
  end
  return variants
end

---Gives each kernel a name without its operation's, so that conv and separable share it.
---@param cell Cell
---@param layout string
---@param variants Variant[]
---@return Variant[]
local function shared_by_operations(cell, layout, variants)
  local precision = cell.precision.kernels_of or cell.precision
  local operation = precision.is_integer and "qconv" or "conv"
  for _, variant in ipairs(variants) do
    variant.kernel = ("%s_depthwise_%s_%s_%s"):format(operation, layout, precision.name, variant.name)
  end
  return variants
end

---@param cell Cell
---@return Variant[]
function depthwise.channels_last(cell)
  local vectors = cell.precision.is_mixed and {} or { general.vectors(cell) }
  local variants = lists.joined(unrolled(cell, channels_last), vectors, { general.channels_last() })
  return shared_by_operations(cell, "nhwc", variants)
end

---@param cell Cell
---@return Variant[]
function depthwise.channels_first(cell)
  return shared_by_operations(cell, "nchw", lists.joined(unrolled(cell, channels_first), { general.channels_first() }))
end

---@param cell Cell
---@return Variant[]
function depthwise.integers(cell)
  local output = cell.precision.output
  local tuned = (output.bits == 8 or output.name == "f16") and unrolled(cell, channels_last) or {}
  return shared_by_operations(cell, "nhwc", lists.joined(tuned, { integer_general() }))
end

return depthwise

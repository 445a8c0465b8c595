-- The epilogue's stage for the bias and the batch norm, which are folded per output channel into sum * scale + shift.
local elements = require("common.elements")
local flow = require("common.flow")
local memory = require("common.memory")
local real_of = require("math.real")

local channels = {}

-- Each tensor is null where it is absent. Batch norm has the type of the sums.
channels.params = kiln.group("channel", {
  { "bias", "ptr" },
  { "gamma", "ptr" },
  { "beta", "ptr" },
  { "mean", "ptr" },
  { "variance", "ptr" },
  { "epsilon", "real" },
})

---Starts to load one channel's parameters. The function that it returns waits for them, and folds them:
---  scale = gamma / sqrt(variance + epsilon)      shift = (bias - mean) * scale + beta
---@param kernel Kernel
---@param params Args the kernel's group of them, such as args.channel
---@param channel Int
---@param gain Register? the scale where there is no batch norm; default 1
---@return fun() fold
---@return Register scale set by `fold`
---@return Register shift likewise
function channels.fetch(kernel, params, channel, gain)
  local kind, has_batch_norm = kernel.precision.sum, params.gamma:ne(0)
  local statistic, bias = elements.of(kernel, "sum"), elements.of(kernel, "bias")

  -- The five loads should be in flight together, so they are predicated and not branched over. They are not .nc either,
  -- since ptxas would move such loads down past a barrier.
  local function load(tensor)
    return memory.load("global", kind, 1, statistic:at(tensor, channel), has_batch_norm)[1]
  end
  local gamma, beta, mean, variance = load(params.gamma), load(params.beta), load(params.mean), load(params.variance)
  local bias_word = bias:fetch("global", 1, bias:at(params.bias, channel), params.bias:ne(0))

  local scale, shift = kiln.register(kind, "scale"), kiln.register(kind, "shift")
  local function fold()
    bias:unpack(bias_word, { shift })
    ptx [[ mov.$kind $scale, ${gain or "1.0"}; ]]
    flow.when(has_batch_norm, function()
      ptx [[ add.rn.$kind $scale, $variance, ${params.epsilon}; ]]
      real_of(kernel):rsqrt(scale, scale)
      ptx [[
        mul.rn.$kind $scale, $scale, $gamma;
        sub.rn.$kind $shift, $shift, $mean;
        fma.rn.$kind $shift, $shift, $scale, $beta;
      ]]
    end)
  end
  return fold, scale, shift
end

---Fetches and folds at once.
---@param kernel Kernel
---@param params Args
---@param channel Int
---@param gain Register?
---@return Register scale
---@return Register shift
function channels.fold(kernel, params, channel, gain)
  local fold, scale, shift = channels.fetch(kernel, params, channel, gain)
  fold()
  return scale, shift
end

---One channel's parameters on their way to a scale and a shift.
---@class ChannelFold
---@field fetch fun(channel: Int) starts to load them. It may be written into several branches
---@field finish fun() waits for them, and folds them
---@field scale Register set by `finish`
---@field shift Register

---A fold that a main loop can stand within. In a network the weights are often prefetched and the bias is not, so the
---loop should not wait for it. A batch norm is folded at once all the same, since it would hold three more registers.
---@param kernel Kernel
---@param params Args
---@param gain Register?
---@return ChannelFold
function channels.new_fold(kernel, params, gain)
  local kind, bias = kernel.precision.sum, elements.of(kernel, "bias")
  local scale, shift = kiln.register(kind, "scale"), kiln.register(kind, "shift")
  local bits, word = "b" .. kind.bits, bias:words(1)[1] -- the bias as it is stored, or else the folded shift

  local function fetch(channel)
    flow.when(params.gamma:ne(0), function()
      local folded_scale, folded_shift = channels.fold(kernel, params, channel)
      ptx [[
        mov.$kind $scale, $folded_scale;
        mov.$bits $word, $folded_shift;
      ]]
    end, function()
      ptx [[
        mov.$kind $scale, ${gain or "1.0"};
        mov.$bits $word, 0;
      ]]
      bias:fetch_into("global", { word }, 1, bias:at(params.bias, channel), params.bias:ne(0))
    end)
  end

  local function finish()
    bias:unpack({ word }, { shift })
    ptx [[ @${params.gamma:ne(0)} mov.$bits $shift, $word; ]]
  end
  return { fetch = fetch, finish = finish, scale = scale, shift = shift }
end

---@param kernel Kernel
---@param factors_of fun(vector: Vector): Register[], Register[] scales and shifts: one for each value, or one for all
---@return Stage
function channels.stage(kernel, factors_of)
  local function apply(vectors)
    kiln.phase("Scale and shift")
    for _, vector in ipairs(vectors) do
      local scales, shifts = factors_of(vector)
      for index, value in ipairs(vector.values) do
        local scale, shift = scales[index] or scales[1], shifts[index] or shifts[1]
        ptx [[ fma.rn.${kernel.precision.sum} $value, $value, $scale, $shift; ]]
      end
    end
  end
  return { apply = apply }
end

---A block's folded channels in shared memory, all the scales and then all the shifts. One thread folds each channel,
---and after a barrier every thread reads those that it needs.
---@class ChannelTable
---@field kernel Kernel
---@field address Int
---@field count integer
local ChannelTable = {}
ChannelTable.__index = ChannelTable

---@param cell Cell
---@param count integer of channels
---@return integer
function channels.table_bytes(cell, count)
  return 2 * count * cell.precision.sum.bytes
end

---@param kernel Kernel
---@param address Int in shared memory, aligned to 16 bytes
---@param count integer of channels
---@return ChannelTable
function channels.table(kernel, address, count)
  return setmetatable({ kernel = kernel, address = address, count = count }, ChannelTable)
end

---@param entry Int past the table's end in threads that have none to write
---@param scale Register
---@param shift Register
function ChannelTable:write(entry, scale, shift)
  local kind, exists = self.kernel.precision.sum, entry:lt(self.count)
  local address = self.address + entry * kind.bytes
  memory.store("shared", kind, { scale }, address, exists)
  memory.store("shared", kind, { shift }, address + self.count * kind.bytes, exists)
end

---@param first Int an entry
---@param count integer
---@return Register[] scales
---@return Register[] shifts
function ChannelTable:read(first, count)
  local kind = self.kernel.precision.sum
  local address = self.address + first * kind.bytes
  return memory.load("shared", kind, count, address),
    memory.load("shared", kind, count, address + self.count * kind.bytes)
end

---The stage that scales and shifts by this table. It reads each entry once, however many vectors share it.
---@param first Int the entry of the thread's first result
---@param axis "row"|"column" along which a thread's results change their channel
---@return Stage
function ChannelTable:stage(first, axis)
  local function apply(vectors)
    local read = {} -- for these vectors only, so that no register stays taken until the next part of the tile
    local function factors_of(vector)
      local offset = vector[axis]
      read[offset] = read[offset] or { self:read(first + offset, axis == "column" and #vector.values or 1) }
      return table.unpack(read[offset])
    end
    channels.stage(self.kernel, factors_of).apply(vectors)
  end
  return { apply = apply }
end

return channels

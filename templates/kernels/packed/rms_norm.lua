-- The RMS norm of the rows of x, fused into a streamed product.
--
--   sum(x * r * gamma * w) = r / s * sum(x * s * gamma * w),   where r = 1 / sqrt(mean(x^2) + epsilon)
--
-- s is the power of two next below r. So x * s is exact in 16 bits, and of the size of the normalised x, whereas
-- x * gamma could overflow. The main loop then needs two multiplications for two elements, and rounds only once.
local elements = require("common.elements")
local flow = require("common.flow")
local halves = require("kernels.packed.halves")
local memory = require("common.memory")
local reduce = require("common.reduce")
local stream = require("kernels.packed.stream")

local F32_BYTES = 4
local ROW_BYTES = stream.WARPS * F32_BYTES -- in shared memory: each warp's part of a row's sum of squares
local FRACTION_BITS, EXPONENT_BIAS = 23, 127 -- of f32
local MIN_EXPONENT, MAX_EXPONENT = EXPONENT_BIAS - 14, EXPONENT_BIAS + 15 -- of the normal numbers of f16

---@class FusedNorm
---@field kernel Kernel
---@field args Args with k, gamma and epsilon
---@field shape StreamShape
---@field shared Int
---@field is_wanted Predicate
local FusedNorm = {}
FusedNorm.__index = FusedNorm

---@param shape StreamShape
---@return integer
function FusedNorm.shared_bytes(shape)
  return shape.rows * ROW_BYTES
end

---@param kernel Kernel
---@param args Args
---@param shape StreamShape
---@param shared Int the address of FusedNorm.shared_bytes
---@return FusedNorm # whose methods do nothing if the call has no gamma
function FusedNorm.new(kernel, args, shape, shared)
  local norm = { kernel = kernel, args = args, shape = shape, shared = shared, is_wanted = args.gamma:ne(0) }
  return setmetatable(norm, FusedNorm)
end

---The whole block calls this, before the other methods.
---@param thread Thread
---@param rows Int of x in the block
---@param x_row fun(row: Int): Int the address of one
function FusedNorm:add_squares(thread, rows, x_row)
  kiln.phase("Add up the squares of x")
  local kernel, args, shape, shared = self.kernel, self.args, self.shape, self.shared
  local input = elements.of(kernel, "input")
  flow.when(self.is_wanted, function()
    flow.do_range(0, rows, 1, function(row)
      local x, sum = { address = x_row(row), length = args.k, is_aligned = shape.is_aligned }, input:zeros(1)[1]
      flow.do_range(0, args.k, stream.THREADS * halves.PER_VECTOR, function(first)
        local k = first + thread * halves.PER_VECTOR
        for _, value in ipairs(input:unpack(halves.fetch(kernel, x, k, halves.PER_VECTOR))) do
          ptx [[ fma.rn.f32 $sum, $value, $value, $sum; ]]
        end
      end)
      reduce.across_lanes(reduce.SUM, { sum }, 32)
      memory.store("shared", "f32", { sum }, shared + row * ROW_BYTES + thread.warp * F32_BYTES, thread.lane:eq(0))
    end)
    ptx [[ bar.sync 0; ]]
  end)
end

---@param row Int one that the block has
---@return Register s
---@return Register r_over_s
function FusedNorm:factors(row)
  local r = reduce.in_thread(reduce.SUM, memory.load("shared", "f32", stream.WARPS, self.shared + row * ROW_BYTES))
  local bits, s, inverse = u32.variable(), kiln.register("f32", "s"), kiln.register("f32", "inverse")
  ptx [[
    fma.rn.f32       $r, $r, ${self.args.reciprocal_k}, ${self.args.epsilon};
    rsqrt.approx.f32 $r, $r;
    mov.b32          $bits, $r;
  ]]
  local exponent = (bits >> FRACTION_BITS):max(MIN_EXPONENT):min(MAX_EXPONENT)
  ptx [[
    mov.b32    $s, ${exponent << FRACTION_BITS};
    mov.b32    $inverse, ${(2 * EXPONENT_BIAS - exponent) << FRACTION_BITS};
    mul.rn.f32 $r, $r, $inverse;
  ]]
  return s, r
end

---@param row Int one that the block has
---@param length Int of the part of it that the lane reads
---@return RewriteRuns # multiplies parts of that row by s and gamma
function FusedNorm:scaler(row, length)
  local kernel, args = self.kernel, self.args
  local both_s = memory.zeros("b32", 1, "both_s")[1]
  flow.when(self.is_wanted, function()
    local s = self:factors(row)
    ptx [[ mov.b32 $both_s, ${elements.of(kernel, "input"):pack({ s, s })[1]}; ]]
  end)
  local gamma = { address = args.gamma, length = self.is_wanted:select(length, 0), is_aligned = self.shape.is_aligned }
  return function(places, runs)
    for run, words in ipairs(runs) do
      local factors = halves.fetch(kernel, gamma, places[run], 2 * #words) -- before the branch, so that it starts early
      flow.when(self.is_wanted, function()
        for index, word in ipairs(words) do
          halves.multiply(kernel, word, both_s)
          halves.multiply(kernel, word, factors[index])
        end
      end)
    end
  end
end

---Multiplies finished sums by r / s.
---@param row Int
---@param sums Register[]
function FusedNorm:finish(row, sums)
  flow.when(self.is_wanted, function()
    local _, r_over_s = self:factors(row)
    for _, sum in ipairs(sums) do
      ptx [[ mul.rn.f32 $sum, $sum, $r_over_s; ]]
    end
  end)
end

return FusedNorm

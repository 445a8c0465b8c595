-- Layer norm and RMS norm of a row v, wherever that comes from:
--   y = (v - mean) / sqrt(variance + epsilon) * gamma + beta
-- RMS norm is the same with the mean taken as zero, so one kernel does both.
--
-- A team of threads holds the row in registers, chunk by chunk (row.lua). It reads the row once for the mean and the
-- variance (moments.lua), and then rewrites it. All arithmetic is in f32.
-- Gamma and beta have the precision's bias type, which may be f32 beside 16-bit data.
--
-- A row whose squares leave the range of f32 goes through a second copy of the code, which scales it by a power of two
-- (scaling.lua).
local Moments = require("kernels.rowwise.moments")
local elements = require("common.elements")
local flow = require("common.flow")
local prefetch = require("common.prefetch")
local real_of = require("math.real")
local scaling = require("kernels.rowwise.scaling")

---@alias LoadNormInput fun() fills the row's values with the present chunk of v

---One attempt at a row.
---@class Norm
---@field kernel Kernel
---@field args Args
---@field real Real
---@field row Row
---@field load_input LoadNormInput
---@field scale Register? what v is multiplied by, in the second attempt
---@field gamma RowWords
---@field beta RowWords
local Norm = {}
Norm.__index = Norm

---@param kernel Kernel
---@param args Args
---@param row Row
---@param load_input LoadNormInput
---@param scale Register?
---@return Norm
function Norm.new(kernel, args, row, load_input, scale)
  local bias = elements.of(kernel, "bias")
  local norm = { kernel = kernel, args = args, real = real_of(kernel), row = row, load_input = load_input, scale = scale }
  norm.gamma, norm.beta = row:words(bias), row:words(bias)
  return setmetatable(norm, Norm)
end

---Fills the row's values with the present chunk of v.
function Norm:load_chunk()
  self.load_input()
  for _, value in ipairs(self.scale and self.row.values or {}) do
    ptx [[ mul.rn.f32 $value, $value, ${self.scale}; ]]
  end
end

---Starts to load the present chunk of gamma and beta. An absent gamma is all ones, and an absent beta all zeros.
function Norm:fetch_weights()
  local args, row = self.args, self.row
  row:fetch(self.gamma, "global.nc", args.gamma, { only_if = args.gamma:ne(0), padding = self.gamma.elements:ones() })
  row:fetch(self.beta, "global.nc", args.beta, { only_if = args.beta:ne(0) })
end

---@param epsilon Register
---@return Register mean
---@return Register variance with epsilon added
function Norm:statistics(epsilon)
  local args, real, row = self.args, self.real, self.row
  kiln.phase("Each thread's mean and sum of squares")
  local moments = Moments.new(real, args.centres:ne(0))
  row:read_forwards(function()
    self:load_chunk()
    moments:add(row:pieces())
  end)

  kiln.phase("The row's mean and variance")
  self:fetch_weights() -- they arrive while the team reduces
  local inverse_columns, variance = Moments.inverse_of(real, args.columns), real:temp("variance")
  moments:merge_team(row.team, inverse_columns)
  ptx [[ fma.rn.f32 $variance, ${moments.m2}, $inverse_columns, $epsilon; ]]
  return moments.mean, variance
end

---Writes y, and ends the thread.
---@param mean Register
---@param variance Register with epsilon added
function Norm:write(mean, variance)
  local args, row, inverse_deviation = self.args, self.row, self.real:temp("inverse_deviation")
  kiln.phase("Normalise and store")
  ptx [[ rsqrt.approx.f32 $inverse_deviation, $variance; ]]
  local function finish()
    local gamma, beta = row:unpack(self.gamma), row:unpack(self.beta)
    for index, value in ipairs(row.values) do
      ptx [[
        sub.rn.f32 $value, $value, $mean;
        mul.rn.f32 $value, $value, $inverse_deviation;
        fma.rn.f32 $value, $value, ${gamma[index]}, ${beta[index]};
      ]]
    end
  end
  local function reload()
    self:load_chunk()
    self:fetch_weights()
  end
  local y = row:address_in(args.y, args.y_row_bytes)
  row:write_backwards(elements.of(self.kernel, "output"), y, finish, reload, function()
    prefetch.from_thread(args.prefetch, u32("%tid.x"), u32("%ntid.x"))
  end)
end

---The second attempt. Rows that were in range come along, since they share shuffles or barriers, with a scale of 1.
---@param kernel Kernel
---@param args Args
---@param row Row
---@param load_input LoadNormInput
---@param first FirstAttempt
local function normalise_scaled(kernel, args, row, load_input, first)
  kiln.phase("A row is out of range: scale it and start again")
  local scale, epsilon = scaling.choose(real_of(kernel), first, args.epsilon)
  local norm = Norm.new(kernel, args, row, load_input, scale)
  norm:write(norm:statistics(epsilon))
end

---Writes the row of y, and ends the thread.
---@param kernel Kernel
---@param args Args with columns, centres, epsilon, gamma, beta, y, y_row_bytes and prefetch, as in rowwise.PARAMS
---@param row Row
---@param load_input LoadNormInput
return function(kernel, args, row, load_input)
  local norm = Norm.new(kernel, args, row, load_input)
  local mean, variance = norm:statistics(args.epsilon)
  if not scaling.may_be_needed(kernel) then
    return norm:write(mean, variance)
  end

  local first = scaling.examine(norm.real, mean, variance)
  flow.when(~row.team:any(first.overflowed | first.underflowed), function()
    norm:write(mean, variance)
  end)
  normalise_scaled(kernel, args, row, load_input, first)
end

-- Weights of 16 bits, with the methods of weights.lua, so that stream.lua reads either kind.
local halves = require("kernels.packed.halves")

---@class PlainWeights
---@field cell Cell
---@field args Args with k, w and w_row_bytes
local PlainWeights = {}
PlainWeights.__index = PlainWeights

---@param cell Cell
---@param args Args
---@return PlainWeights
function PlainWeights.new(cell, args)
  return setmetatable({ cell = cell, args = args }, PlainWeights)
end

---@param index Int
---@return Int address
function PlainWeights:row(index)
  return self.args.w + index * self.args.w_row_bytes
end

---A piece has 8 weights. A row has no padding, so its length says which of them exist.
---@param row Int
---@param k Int
---@param is_aligned boolean
---@return Register[] words
function PlainWeights:fetch(row, k, _, _, is_aligned) -- luacheck: no redefined
  return halves.fetch(self.cell, row, k, self.args.k, is_aligned)
end

---@param words Register[]
---@return Register[]
function PlainWeights.unpack(_, words)
  return words
end

return PlainWeights

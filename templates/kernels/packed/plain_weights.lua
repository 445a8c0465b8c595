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

---A row has no padding, so its length says which of the weights exist.
---@param address Int
---@param k Int
---@param count integer
---@param is_aligned boolean
---@return { words: Register[] }
function PlainWeights:fetch(address, k, count, _, is_aligned)
  local row = { address = address, length = self.args.k, is_aligned = is_aligned }
  return { words = halves.fetch(self.cell, row, k, count) }
end

---@param piece { words: Register[] }
---@return Register[]
function PlainWeights.unpack(_, piece)
  return piece.words
end

return PlainWeights

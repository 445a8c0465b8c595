-- Where the elements of a GEMM's operand lie in global memory. These are the plain matrices; kernels/conv/im2col.lua
-- has the operand of a convolution.
local sources = {}

---A matrix of rows by depth. A thread copies the same few rows in every step, so an element's address is worked out in
---three parts, each as seldom as possible. The element lies at depth k + own_k + ahead: k is the step's, own_k the
---thread's place within a step, and `ahead` a constant that counts the thread's further pieces.
---@class Source
---@field row fun(index: Int, own_k: Int): any once, for a row of the tile
---@field depth fun(k: Int, own_k: Int, ahead: integer): any in each step, once for all of the thread's rows
---@field element fun(row: any, depth: any, valid: Predicate): Int, Predicate its address, and `valid` if it exists
---@field padding Int? a word of the elements that stand for those which do not exist; default: zeros

---The rows of an operand that a block works on.
---@class Span
---@field first Int
---@field count Int rows in the whole operand

---A row of the operand. Rows past its end repeat the last one, so they need no guard; their results are never stored.
---@param span Span
---@param index Operand in the tile
---@param group integer? rows that are read as one piece, and so must be repeated together; default 1
---@return Int
function sources.clamped(span, index, group)
  return (span.first + index):min(span.count - (group or 1))
end

---A matrix that is stored [rows][depth].
---@param kind ElementType
---@param base Int
---@param row_bytes Int
---@param span Span
---@return Source
function sources.row_major(kind, base, row_bytes, span)
  return {
    row = function(index, own_k)
      return base + sources.clamped(span, index) * row_bytes + own_k * u64(kind.bytes)
    end,
    depth = function(k, _, ahead)
      return { k = k, ahead = ahead }
    end,
    element = function(row, depth, valid)
      return row + depth.k * u64(kind.bytes) + depth.ahead * kind.bytes, valid
    end,
  }
end

---A matrix that is stored [depth][rows].
---@param address_of fun(row: Int): Int of a row's element at depth zero
---@param depth_bytes Int from one depth to the next
---@param span Span
---@param group integer? as for sources.clamped
---@return Source
function sources.column_major(address_of, depth_bytes, span, group)
  return {
    row = function(index, own_k)
      return address_of(sources.clamped(span, index, group)) + own_k * depth_bytes
    end,
    depth = function(k, _, ahead)
      return (k + ahead) * depth_bytes
    end,
    element = function(row, depth, valid)
      return row + depth, valid
    end,
  }
end

return sources

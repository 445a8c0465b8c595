-- Matrices in a warp's registers, and the tensor-core instructions that load and multiply them.
--
-- A register tile is a grid of blocks of 8 rows. In every block, lane L holds a piece of row L // 4:
--   an accumulator's block is 8 columns wide, and the lane has two registers, for columns 2 * (L % 4) and the next;
--   an operand's block is 16 bytes of the depth wide, and the lane has one register, for word L % 4.
-- Both operands have the depth along their rows, so `multiply` computes accumulator += A * transpose(B).
local lists = require("common.lists")
local swizzle = require("common.swizzle")

local mma = {}

local BLOCK_ROWS, BLOCK_BYTES = 8, 16

---@class RegisterTile
---@field down integer blocks
---@field across integer blocks
---@field blocks Register[][][] by row and column, from zero
local RegisterTile = {}
RegisterTile.__index = RegisterTile

---@param down integer
---@param across integer
---@param block fun(i: integer, j: integer): Register[]
---@return RegisterTile
function mma.tile(down, across, block)
  local blocks = {}
  for i = 0, down - 1 do
    blocks[i] = {}
    for j = 0, across - 1 do
      blocks[i][j] = block(i, j)
    end
  end
  return setmetatable({ down = down, across = across, blocks = blocks }, RegisterTile)
end

---@param rows integer a multiple of 16
---@param columns integer a multiple of 8
---@param stem string
---@param kind ElementType? default: f32
---@return RegisterTile # not yet set
function mma.accumulator(rows, columns, stem, kind)
  return mma.tile(rows // BLOCK_ROWS, columns // 8, function()
    return kiln.registers(kind or "f32", 2, stem)
  end)
end

---@param rows integer
---@param depth_bytes integer
---@param stem string
---@return RegisterTile # not yet set
function mma.operand(rows, depth_bytes, stem)
  return mma.tile(rows // BLOCK_ROWS, depth_bytes // BLOCK_BYTES, function()
    return { kiln.register("b32", stem) }
  end)
end

---Some columns of blocks, in the same registers.
---@param first integer
---@param count integer
---@return RegisterTile
function RegisterTile:columns(first, count)
  return mma.tile(self.down, count, function(i, j)
    return self.blocks[i][first + j]
  end)
end

---The lane's part of row 8 * i + lane // 4, from left to right.
---@param i integer
---@return Register[]
function RegisterTile:row(i)
  return lists.joined(table.unpack(self.blocks[i], 0, self.across - 1))
end

---@return Register[][] # the lane's part of each of its rows
function RegisterTile:rows()
  local rows = {}
  for i = 0, self.down - 1 do
    rows[i + 1] = self:row(i)
  end
  return rows
end

---@return Register[] # all of the lane's, row by row
function RegisterTile:registers()
  return lists.joined(table.unpack(self:rows()))
end

---Sets an accumulator to zero.
function RegisterTile:clear()
  for _, sum in ipairs(self:registers()) do
    ptx [[ mov.b32 $sum, 0; ]]
  end
end

---An accumulator rounded to a 16-bit type, as an operand. The two layouts agree, so nothing moves between lanes.
---@param halves Elements
---@return RegisterTile
function RegisterTile:rounded(halves)
  return mma.tile(self.down, self.across, function(i, j)
    return halves:pack(self.blocks[i][j])
  end)
end

---The registers of 16 rows, in the order in which mma.sync and wgmma list them: down first, then across.
---@param i integer the upper row of blocks
---@param first integer column
---@param count integer of columns
---@return Register[]
function RegisterTile:fragment(i, first, count)
  local registers = {}
  for j = first, first + count - 1 do
    registers = lists.joined(registers, self.blocks[i][j], self.blocks[i + 1][j])
  end
  return registers
end

---Four sums that one mma.sync writes are neighbours in this list, so that they can be stored without being moved.
---@return Register[]
function RegisterTile:in_mma_order()
  local all = {}
  for i = 0, self.down - 1, 2 do
    all = lists.joined(all, self:fragment(i, 0, self.across))
  end
  return all
end

---@param cell Cell
---@return boolean
function mma.is_available(cell)
  return cell.target.mma[cell.precision.mma] == true
end

---sums += a * transpose(b)
---@param cell Cell
---@param sums RegisterTile
---@param a RegisterTile
---@param b RegisterTile
function mma.multiply(cell, sums, a, b)
  local precision, depth_bytes = cell.precision, cell.target.mma_depth_bytes
  local k, depth_blocks = 8 * depth_bytes // precision.input.bits, depth_bytes // BLOCK_BYTES
  local operand_types = precision.is_integer and ("s32.%s.%s.s32"):format(precision.input, precision.weight)
    or ("f32.%s.%s.f32"):format(precision.mma, precision.mma)
  for depth = 0, a.across - 1, depth_blocks do
    for j = 0, sums.across - 1 do
      local b_fragment = b:columns(depth, depth_blocks):row(j)
      for step = 0, sums.down - 2, 2 do
        local i = j % 2 == 0 and step or sums.down - 2 - step -- down and up in turn, so each mma reuses an operand
        local c, a_fragment = sums:fragment(i, j, 1), a:fragment(i, depth, depth_blocks)
        if precision.is_integer and depth_blocks == 1 then -- Turing multiplies integers 8 rows at a time
          for half = 0, 1 do
            local rows, a_rows = sums.blocks[i + half][j], { a_fragment[half + 1] }
            ptx [[ mma.sync.aligned.m8n8k$k.row.col.$operand_types $rows, $a_rows, $b_fragment, $rows; ]]
          end
        else
          ptx [[ mma.sync.aligned.m16n8k$k.row.col.$operand_types $c, $a_fragment, $b_fragment, $c; ]]
        end
      end
    end
  end
end

---A swizzled matrix in shared memory, as one warp reads it.
---@class SharedOperand
---@field role "a"|"b"
---@field is_transposed boolean? the depth runs down the stored rows; only for 16-bit types
---@field row_bytes integer of a stored row
---@field depth_bytes 16|32 that one ldmatrix covers
---@field first_row Operand? stored row at which the warp's part starts
---@field first_byte Operand? within the row; a multiple of the width of the warp's part

---Fills an operand from the matrix at `base`, starting `row` stored rows and `byte` bytes into the warp's part.
---@alias LoadOperand fun(tile: RegisterTile, base: Int, row: integer, byte: integer)

---Works out once where a lane points ldmatrix. One ldmatrix.x4 loads four blocks, and 8 lanes name the rows of each.
---@param lane Int
---@param operand SharedOperand
---@return LoadOperand
function mma.loader(lane, operand)
  local across = operand.depth_bytes // BLOCK_BYTES
  local down = 4 // across

  -- The four are numbered as mma.sync wants its registers: A's down first, and B's along the depth first.
  local function block_of(number)
    if operand.role == "a" then
      return number % down, number // down
    end
    return number // across, number % across
  end
  local function stored_at(i, j)
    if operand.is_transposed then
      return j * BLOCK_ROWS, i * BLOCK_BYTES
    end
    return i * BLOCK_ROWS, j * BLOCK_BYTES
  end

  local block_row, block_byte = stored_at(block_of(lane // 8))
  local own_row, own_byte = (operand.first_row or 0) + block_row + lane % 8, (operand.first_byte or 0) + block_byte
  local own_offset = swizzle(own_row, own_byte, operand.row_bytes)
  local transpose = operand.is_transposed and ".trans" or ""

  return function(tile, base, first_row, first_byte)
    local address_at = {} -- by the byte within the row
    for j = 0, tile.across - 1, across do
      for i = 0, tile.down - 1, down do
        local registers = {}
        for number = 0, 3 do
          local di, dj = block_of(number)
          registers[number + 1] = tile.blocks[i + di][j + dj][1]
        end
        local row, byte = stored_at(i, j)
        address_at[byte] = address_at[byte] or base + (own_offset ~ (first_byte + byte))
        local offset = (first_row + row) * operand.row_bytes
        ptx [[ ldmatrix.sync.aligned.m8n8.x4$transpose.shared.b16 $registers, [${address_at[byte]}+$offset]; ]]
      end
    end
  end
end

---Transposes 4 x 4 pieces among the four lanes that share a row. A lane comes with its piece of each of four blocks,
---and leaves with the whole row of one block, which it can store as a vector. Doing it again undoes it.
---@param lane Int
---@param registers Register[] the four pieces in turn: 4 words of an operand, or 8 sums
function mma.transpose_quad(lane, registers)
  local per_piece = #registers // 4
  for _, bit in ipairs({ 1, 2 }) do
    local is_upper = (lane & bit):ne(0)
    for index = 0, #registers - 1 do
      if (index // per_piece) & bit == 0 then
        local low, high = registers[index + 1], registers[index + bit * per_piece + 1]
        local traded = kiln.register("b32", "traded")
        ptx [[
          selp.b32           $traded, $low, $high, $is_upper;
          shfl.sync.bfly.b32 $traded, $traded, $bit, 31, -1;
          selp.b32           $low, $traded, $low, $is_upper;
          selp.b32           $high, $high, $traded, $is_upper;
        ]]
      end
    end
  end
end

return mma

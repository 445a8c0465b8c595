-- The math of a tile on tensor cores: ldmatrix and mma.sync, 32 bytes of the depth at a time.
local Tile = require("lib.gemm.tile")
local asm = require("lib.asm")

---A way to multiply the operands of a stage.
---@class MathUnit
---@field slices integer parts of one stage's depth; even, so that two sets of fragments can take turns
---@field sums Register[]
---@field load fun(slice: integer, stage: Register) fragments, from shared memory
---@field multiply fun(slice: integer)
---@field results Results[]
---@field origin fun(): Register, Register the row and column in the tile of the thread's first result
---@field arrange fun(values: Register[])? makes results consecutive where B's rows could not be shuffled

local tensor_unit = {}

local PANEL_BYTES = 128 -- a B that is stored [k][n] lies in panels of 64 columns

---@param cell Cell
---@param sums Register[] 16 x 8
---@param a Register[] 16 x 32 bytes
---@param b Register[] 8 x 32 bytes
function tensor_unit.mma(cell, sums, a, b)
  local kind = cell.precision.name
  if cell.target.sm >= 80 then
    ptx [[ mma.sync.aligned.m16n8k${32 // cell.precision.bytes}.row.col.f32.$kind.$kind.f32 $sums, $a, $b, $sums; ]]
  else
    ptx [[
      mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 $sums, {${a[1]}, ${a[2]}}, {${b[1]}}, $sums;
      mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 $sums, {${a[3]}, ${a[4]}}, {${b[2]}}, $sums;
    ]]
  end
end

---Each lane of a quad comes with one pair from each of four 8-column blocks, and leaves with one whole block.
---@param values Register[] 8
function tensor_unit.transpose_quad(values)
  for _, bit in ipairs({ 1, 2 }) do
    local upper = asm.test("ne.u32", asm.value("and.b32", "%lane", bit), 0)
    for index = 0, 7 do
      if index // 2 & bit == 0 then
        local low, high = values[index + 1], values[index + 2 * bit + 1]
        local traded = asm.value("selp.f32", low, high, upper)
        ptx [[
          shfl.sync.bfly.b32 $traded, $traded, $bit, 31, -1;
          selp.f32           $low, $traded, $low, $upper;
          selp.f32           $high, $high, $traded, $upper;
        ]]
      end
    end
  end
end

---Groups a warp's sums, which lie block by block of 16 x 8, into each thread's vectors.
---@param sums Register[]
---@param rows integer
---@param columns integer
---@param vector integer
---@return Results[]
function tensor_unit.results(sums, rows, columns, vector)
  local all = {}
  for row = 0, rows - 8, 8 do
    for column = 0, columns - 1, 4 * vector do
      local values = {}
      for index = 0, vector - 1 do
        local block = row // 16 * (columns // 8) + column // 8 + index // 2
        values[index + 1] = sums[4 * block + row % 16 // 4 + index % 2 + 1]
      end
      all[#all + 1] = { row = row, column = column, values = values }
    end
  end
  return all
end

---@param tile Tile
---@param b_is_transposed boolean? B's stage is [k][n], not [n][k]
---@return MathUnit
function tensor_unit.new(tile, b_is_transposed)
  local down, across, row_bytes = tile.warp_m // 16, tile.warp_n // 8, tile.row_bytes
  local sums = asm.registers("f32", "sum", 4 * down * across)
  local a = { asm.registers("b32", "a_even", 4 * down), asm.registers("b32", "a_odd", 4 * down) }
  local b = { asm.registers("b32", "b_even", 2 * across), asm.registers("b32", "b_odd", 2 * across) }
  local warp_row, warp_column = tile:warp_origin()

  -- Each group of 8 lanes points ldmatrix at one 8 x 16-byte matrix of the four.
  local row_in_16, second_half = asm.value("and.b32", "%lane", 15), asm.value("and.b32", "%lane", 16)
  local a_lane = Tile.swizzled(asm.value("add.u32", warp_row, row_in_16), second_half, row_bytes)
  local b_lane
  if b_is_transposed then
    local byte = asm.value("mad.lo.u32", asm.value("and.b32", warp_column, 63), 2, second_half)
    local row = asm.value("mad.lo.u32", asm.value("shr.u32", warp_column, 6), tile.k, row_in_16)
    b_lane = Tile.swizzled(row, byte, PANEL_BYTES)
  else
    local row = asm.value("add.u32", asm.value("and.b32", "%lane", 7), asm.value("shr.u32", second_half, 1))
    local byte = asm.value("shl.b32", asm.value("and.b32", "%lane", 8), 1)
    b_lane = Tile.swizzled(asm.value("add.u32", warp_column, row), byte, row_bytes)
  end

  ---@param lane Register
  ---@param chunk_pair integer
  ---@param stage Register
  local function address(lane, chunk_pair, stage)
    return asm.value("add.u32", asm.value("xor.b32", lane, 32 * chunk_pair), stage)
  end

  local unit = { slices = row_bytes // 32, sums = sums }
  unit.results = tensor_unit.results(sums, tile.warp_m, tile.warp_n, tile.vector)
  unit.arrange = b_is_transposed and tensor_unit.transpose_quad or nil

  function unit.load(slice, stage)
    local a_set, b_set, b_start = a[slice % 2 + 1], b[slice % 2 + 1], tile.m * row_bytes
    local from = address(a_lane, slice, stage)
    for i = 0, down - 1 do
      ptx [[ ldmatrix.sync.aligned.m8n8.x4.shared.b16 ${asm.slice(a_set, 4 * i, 4)}, [$from+${16 * i * row_bytes}]; ]]
    end
    from = address(b_lane, slice, stage)
    for j = 0, across // 2 - 1 do
      local two_blocks = asm.slice(b_set, 4 * j, 4)
      if b_is_transposed then
        from = address(b_lane, j, stage)
        ptx [[ ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 $two_blocks, [$from+${b_start + 16 * slice * PANEL_BYTES}]; ]]
      else
        ptx [[ ldmatrix.sync.aligned.m8n8.x4.shared.b16 $two_blocks, [$from+${b_start + 16 * j * row_bytes}]; ]]
      end
    end
  end

  function unit.multiply(slice)
    for j = 0, across - 1 do
      for turn = 0, down - 1 do
        local i = j % 2 == 0 and turn or down - 1 - turn -- back and forth, so that each mma reuses an operand
        local block = asm.slice(sums, 4 * (i * across + j), 4)
        tensor_unit.mma(tile, block, asm.slice(a[slice % 2 + 1], 4 * i, 4), asm.slice(b[slice % 2 + 1], 2 * j, 2))
      end
    end
  end

  function unit.origin()
    local row, column = tile:warp_origin()
    return asm.value("add.u32", row, asm.value("shr.u32", "%lane", 2)),
      asm.value("mad.lo.u32", asm.value("and.b32", "%lane", 3), tile.vector, column)
  end

  return unit
end

return tensor_unit

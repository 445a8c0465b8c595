-- The math of a tile in fused multiply-adds, or dp4a for bytes, for precisions and targets without tensor cores.
--
-- A warp is 4 x 8 lanes. Of every 8 rows of A a lane takes two neighbours, and of every 8 rows of B it takes one, so
-- all of a lane's rows have the same swizzle. It loads 16 bytes of the depth from each, and multiplies every pair.
local elements = require("common.elements")
local lists = require("common.lists")
local memory = require("common.memory")
local operand_sums = require("kernels.gemm.operand_sums")
local quantized = require("common.quantized")
local swizzle = require("common.swizzle")

local fma_math = {}

local LANES_DOWN, LANES_ACROSS = 4, 8
local SLICE_BYTES = memory.VECTOR_BYTES

---@param i integer one of a lane's rows of A, from zero
---@return integer # how far below the lane's first it lies
local function a_row(i)
  return i // 2 * 8 + i % 2
end

---@param tile Tile
---@param thread Thread
---@return TileMath
function fma_math.new(tile, thread)
  assert(tile.row_bytes == 64, "a pair of rows shares its swizzle only in rows of 64 bytes")
  local input, kind = elements.of(tile, "input"), tile.precision.sum
  local down, across = tile.warp_m // LANES_DOWN, tile.warp_n // LANES_ACROSS
  local sums = memory.zeros(kind, down * across, "sum")

  ---@return Register[][] words for each row
  local function new_rows(count)
    local rows = {}
    for index = 1, count do
      rows[index] = input:words(input.per_vector)
    end
    return rows
  end
  -- Two sets of each: one is loaded while the other is multiplied.
  local a, b = { [0] = new_rows(down), new_rows(down) }, { [0] = new_rows(across), new_rows(across) }

  local warp_row, warp_column = tile:warp_origin(thread.warp)
  local first_row, lane_column = warp_row + thread.lane // LANES_ACROSS * 2, thread.lane % LANES_ACROSS
  local a_offset = swizzle(first_row, 0, tile.row_bytes)
  local b_offset = swizzle(warp_column + lane_column, 0, tile.row_bytes)
  local _, b_start = tile:operand("b")

  local function load(slice, stage, a_stage)
    local a_first = (a_stage or stage) + (a_offset ~ (slice * SLICE_BYTES))
    local b_first = stage + (b_offset ~ (slice * SLICE_BYTES))
    for i, words in ipairs(a[slice % 2]) do
      memory.load_into("shared", input.type.word, words, a_first + a_row(i - 1) * tile.row_bytes)
    end
    for j, words in ipairs(b[slice % 2]) do
      memory.load_into("shared", input.type.word, words, b_first + (b_start + (j - 1) * LANES_ACROSS * tile.row_bytes))
    end
  end

  local is_integer, found = tile.precision.is_integer, tile.finds_sums and operand_sums.new(tile, down, across)
  local products_per_word = is_integer and 1 or input.type.per_word -- dp4a takes a whole word

  ---@return Register[][] values that one word of each row holds
  local function factors(rows, word)
    return lists.map(rows, function(words)
      return products_per_word == 1 and { words[word] } or input:unpack({ words[word] })
    end)
  end

  local function multiply(slice)
    for word = 1, input.per_vector // input.type.per_word do
      local x, w = factors(a[slice % 2], word), factors(b[slice % 2], word)
      for k = 1, products_per_word do
        for i = 1, down do
          for step = 1, across do
            local j = i % 2 == 1 and step or across + 1 - step -- right and left in turn, so each fma reuses an operand
            local sum = sums[(i - 1) * across + j]
            if is_integer then
              quantized.dot4(input.type, sum, x[i][k], w[j][k])
            else
              ptx [[ fma.rn.$kind $sum, ${x[i][k]}, ${w[j][k]}, $sum; ]]
            end
          end
        end
      end
    end
    if found then
      found:add(a[slice % 2], b[slice % 2])
    end
  end

  local function results()
    local vectors = {}
    for i = 0, down - 1 do
      for j = 0, across - 1, tile.vector do
        local values = lists.slice(sums, i * across + j, tile.vector)
        local vector = { row = a_row(i), column = LANES_ACROSS * j, values = values }
        if found then
          vector.a_sum, vector.b_sums = found.a[i + 1], lists.slice(found.b, j, tile.vector)
        end
        table.insert(vectors, vector)
      end
    end
    return vectors, first_row, warp_column + lane_column * tile.vector
  end

  return { slices = tile.row_bytes // SLICE_BYTES, sums = sums, load = load, multiply = multiply, results = results }
end

return fma_math

-- A GEMM's rows of x, whole in shared memory, where they become their layer or RMS norm while the ring fills with w.
--
-- They lie as the A of one stage after another (tile.lua). Half a warp normalises a row, in registers. A lane has the
-- same columns in every row: 16 bytes out of each span of 256. So it loads its gamma and beta only once.
local copy = require("common.copy")
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local memory = require("common.memory")
local reduce = require("common.reduce")
local sources = require("kernels.gemm.sources")
local swizzle = require("common.swizzle")

---@class NormalisedRows
---@field args Args with the group `norm`
---@field thread Thread
---@field tile Tile
---@field at PlainTile
---@field width integer bytes that divide where any row starts, and its length
---@field address Int in shared memory
---@field element Elements
---@field column Int the lane's first, in any span
local NormalisedRows = {}
NormalisedRows.__index = NormalisedRows

-- Each tensor is null where it is absent.
NormalisedRows.params = kiln.group("normalised_rows", {
  { "gamma", "ptr" },
  { "beta", "ptr" },
  { "normed", "ptr" }, -- gets the normalised rows
  { "normed_row_bytes", "u64" },
  { "epsilon", "f32" },
  { "centres", "u32" }, -- zero for RMS norm
})

NormalisedRows.MAX_DEPTH = 512 -- as in runtime/src/ops/norm_linear.c

local MAX_DEPTH = NormalisedRows.MAX_DEPTH
local ROW_LANES, LANE_COLUMNS = 16, 8
local SPAN_COLUMNS = ROW_LANES * LANE_COLUMNS

---A spare row after each step puts a row's neighbouring steps in different banks.
---@param tile Tile
---@return integer # bytes from one step to the next
function NormalisedRows.step_bytes(tile)
  return (tile.m + 1) * tile.row_bytes
end

---@param tile Tile
---@return integer # bytes of shared memory. The main loop loads one step past the end, and does not use it
function NormalisedRows.bytes(tile)
  return (MAX_DEPTH // tile.k + 1) * NormalisedRows.step_bytes(tile)
end

---@param args Args
---@param thread Thread
---@param tile Tile
---@param at PlainTile
---@param width integer
---@param address Int
---@return NormalisedRows
function NormalisedRows.new(args, thread, tile, at, width, address)
  local rows = { args = args, thread = thread, tile = tile, at = at, width = width, address = address }
  rows.element, rows.column = elements.of(tile, "input"), thread % ROW_LANES * LANE_COLUMNS
  return setmetatable(rows, NormalisedRows)
end

---@private
---@param row Int of the tile
---@param column Int a multiple of LANE_COLUMNS
---@return Int address
function NormalisedRows:place_of(row, column)
  local step, in_step = column:divmod(self.tile.k)
  local offset = swizzle(row, in_step * self.element.bytes, self.tile.row_bytes)
  return self.address + step * NormalisedRows.step_bytes(self.tile) + offset
end

---Visits the spans that have any column, the first always.
---@private
---@param visit fun(span: integer, first: integer, offset: integer) with the span's number from one, its first column,
---and the bytes from the first span to it in shared memory
function NormalisedRows:each_span(visit)
  flow.block(function(leave_if)
    for first = 0, MAX_DEPTH - 1, SPAN_COLUMNS do
      leave_if(first > 0 and self.args.k:le(first) or pred(false))
      visit(first // SPAN_COLUMNS + 1, first, first // self.tile.k * NormalisedRows.step_bytes(self.tile))
    end
  end)
end

---Starts to load the lane's columns of gamma or beta.
---@private
---@param tensor Int
---@param absent string the bits of a word of it, if it is null and past the depth
---@return fun(): Register[][] # gives them in f32, by the span
function NormalisedRows:fetch_weights(tensor, absent)
  local element, length, spans = self.element, self.width // self.element.bytes, {}
  for first = 0, MAX_DEPTH - 1, SPAN_COLUMNS do
    local pieces = {}
    for ahead = 0, LANE_COLUMNS - 1, length do
      local column = self.column + (first + ahead)
      local exists = column:lt(self.args.k, tensor:ne(0))
      table.insert(pieces, element:fetch("global", length, element:at(tensor, column), exists, absent))
    end
    table.insert(spans, pieces)
  end
  return function()
    return lists.map(spans, function(pieces)
      return lists.joined(table.unpack(lists.map(pieces, function(words)
        return element:unpack(words, element:values(length))
      end)))
    end)
  end
end

---Starts to copy whole spans of x, with zeros past the depth, as one group of copies.
---@private
function NormalisedRows:fetch_x()
  local args, tile = self.args, self.tile
  local copiers = setmetatable({ threads = tile.m * tile.row_bytes // memory.VECTOR_BYTES }, { __index = tile })
  flow.when(self.thread:lt(copiers.threads), function()
    local x = sources.row_major(tile.precision.input, args.x, args.x_row_bytes, self.at.rows)
    local loader = loaders.along_depth(copiers, self.thread, "a", x, self.width)
    flow.do_range(0, args.k, SPAN_COLUMNS, function(first)
      local pending = {}
      for ahead = 0, SPAN_COLUMNS - 1, tile.k do
        local k, step = first + ahead, first // tile.k + ahead // tile.k
        table.insert(pending, loader.fetch(self.address + step * NormalisedRows.step_bytes(tile), k, s32(args.k) - k))
      end
      copy.all(pending)()
    end)
  end)
  copy.commit(tile.target)
end

---Two passes, so nothing cancels however far the row lies from zero. The sum of a constant row is exact in f32, and
---one correction of the quotient makes its mean exact too.
---@private
---@param address Int of the lane's first value
---@param inverse_columns Register
---@return Register[][] centred the lane's values less the mean, by the span; zero past the depth
---@return Register inverse_deviation
function NormalisedRows:centre(address, inverse_columns)
  local args, length, spans = self.args, self.width // self.element.bytes, {}
  local sum, squares, mean, rest = table.unpack(memory.zeros("f32", 4))
  self:each_span(function(span, _, offset)
    spans[span] = self.element:load("shared", LANE_COLUMNS, address + offset)
    ptx [[ add.rn.f32 $sum, $sum, ${reduce.in_thread(reduce.SUM, spans[span])}; ]]
  end)
  reduce.across_lanes(reduce.SUM, { sum }, ROW_LANES)
  ptx [[
    cvt.rn.f32.s32 $rest, ${-s32(args.k)};
    mul.rn.f32     $mean, $sum, $inverse_columns;
    fma.rn.f32     $rest, $rest, $mean, $sum;
    fma.rn.f32     $mean, $rest, $inverse_columns, $mean;
    selp.f32       $mean, $mean, 0.0, ${args.norm.centres:ne(0)};
  ]]

  local columns_left = s32(args.k) - self.column
  self:each_span(function(span, first)
    for index, value in ipairs(spans[span]) do
      local inside = columns_left:gt(first + (index - 1) // length * length)
      ptx [[
        @$inside sub.rn.f32 $value, $value, $mean;
        fma.rn.f32          $squares, $value, $value, $squares;
      ]]
    end
  end)
  reduce.across_lanes(reduce.SUM, { squares }, ROW_LANES)
  local inverse_deviation = kiln.register("f32", "inverse_deviation")
  ptx [[
    fma.rn.f32       $inverse_deviation, $squares, $inverse_columns, ${args.norm.epsilon};
    rsqrt.approx.f32 $inverse_deviation, $inverse_deviation;
  ]]
  return spans, inverse_deviation
end

---Starts to load x, gamma and beta.
---@return fun() normalise rewrites the rows in place. The copies of x must have arrived, and a barrier must follow
function NormalisedRows:fetch()
  local args, tile, element = self.args, self.tile, self.element
  kiln.phase("Load gamma and beta, and copy the rows of x")
  local finish_gamma = self:fetch_weights(args.norm.gamma, element:ones())
  local finish_beta = self:fetch_weights(args.norm.beta, "0")
  self:fetch_x()
  local gamma, beta = finish_gamma(), finish_beta() -- any later, they would wait for the bias too

  return function()
    kiln.phase("Normalise")
    local inverse_columns = kiln.register("f32", "inverse_columns")
    ptx [[
      cvt.rn.f32.u32     $inverse_columns, ${args.k};
      rcp.approx.ftz.f32 $inverse_columns, $inverse_columns;
    ]]
    local row, rows_at_once = u32.variable(self.thread // ROW_LANES), tile.threads // ROW_LANES
    local address = u32.variable(self:place_of(row, self.column))
    assert(rows_at_once % 8 == 0, "the swizzle repeats after 8 rows")
    flow.do_while(function()
      local spans, inverse_deviation = self:centre(address, inverse_columns)
      self:each_span(function(span, _, offset)
        for index, value in ipairs(spans[span]) do
          ptx [[
            mul.rn.f32 $value, $value, $inverse_deviation;
            fma.rn.f32 $value, $value, ${gamma[span][index]}, ${beta[span][index]};
          ]]
        end
        element:store("shared", spans[span], address + offset)
      end)
      row:set(row + rows_at_once)
      address:set(address + rows_at_once * tile.row_bytes)
      return row:lt(tile.m)
    end, true)
  end
end

---Copies the normalised rows to `normed`. All the blocks of a row of tiles have them, so they take turns by steps.
---This comes last, since a store that had to wait for room in L2 would hold up the loads behind it.
function NormalisedRows:write_normed()
  local args, tile, element, length = self.args, self.tile, self.element, self.width // self.element.bytes
  kiln.phase("Write the normalised rows")
  local own_row, piece = self.thread:divmod(tile.k // LANE_COLUMNS)
  local row = self.at.rows.first + own_row
  flow.when(args.norm.normed:ne(0, row:lt(args.m, own_row:lt(tile.m))), function()
    local normed = args.norm.normed + row * args.norm.normed_row_bytes
    local first = self.at.columns.first // tile.n * tile.k + piece * LANE_COLUMNS
    flow.for_range(first, args.k, args.launch.blocks[0]:min(MAX_DEPTH) * tile.k, function(column)
      for ahead = 0, LANE_COLUMNS - 1, length do
        local words = element:fetch("shared", length, self:place_of(own_row, column) + ahead * element.bytes)
        element:store_words("global", words, length, element:at(normed, column + ahead), (column + ahead):lt(args.k))
      end
    end)
  end)
end

return NormalisedRows

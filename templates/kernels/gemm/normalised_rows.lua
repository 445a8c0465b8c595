-- A GEMM's rows of x, whole in shared memory, where they become their layer or RMS norm while the ring fills with w.
--
-- They lie as the A of one stage after another (tile.lua), and then come gamma and beta.
-- Four neighbouring threads share a row, and each takes 16 bytes of a step. Any further threads have no part in it.
local Moments = require("kernels.rowwise.moments")
local Team = require("common.team")
local copy = require("common.copy")
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local loaders = require("kernels.gemm.loaders")
local memory = require("common.memory")
local real_of = require("math.real")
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
---@field takes_part Predicate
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

local MAX_DEPTH = 512 -- as in runtime/src/ops/norm_linear.c
local THREADS_PER_ROW = 4
local STEPS_AT_ONCE = 4 -- so that a thread has other work while it waits for shared memory

---@param tile Tile
---@return integer # bytes of shared memory
function NormalisedRows.bytes(tile)
  return MAX_DEPTH * (tile.m + 2) * tile.precision.input.bytes + tile.m * tile.row_bytes
end

---@param args Args
---@param thread Thread
---@param tile Tile
---@param at PlainTile
---@param width integer
---@param address Int
---@return NormalisedRows
function NormalisedRows.new(args, thread, tile, at, width, address)
  local threads = tile.m * THREADS_PER_ROW
  assert(tile.row_bytes == THREADS_PER_ROW * memory.VECTOR_BYTES and threads <= tile.threads)
  local rows = { args = args, thread = thread, tile = tile, at = at, width = width, address = address }
  rows.element, rows.takes_part = elements.of(tile, "input"), threads == tile.threads and pred(true) or thread:lt(threads)
  return setmetatable(rows, NormalisedRows)
end

---@param k Operand a multiple of tile.k
---@return Int # the address of that step's rows
function NormalisedRows:step_at(k)
  return self.address + k * (self.tile.m * self.element.bytes)
end

---@private
---@param index Int of a column
---@return Int gamma its address
---@return Int beta
function NormalisedRows:weights_at(index)
  local gamma = self:step_at(MAX_DEPTH) + index * self.element.bytes
  return gamma, gamma + MAX_DEPTH * self.element.bytes
end

---Runs `visit` on the first columns of a few steps at a time, until they cover the depth.
---@private
---@param visit fun(steps: Int[])
function NormalisedRows:each_few_steps(visit)
  flow.do_range(0, self.args.k, STEPS_AT_ONCE * self.tile.k, function(k)
    local steps = {}
    for step = 1, STEPS_AT_ONCE do
      steps[step] = k + (step - 1) * self.tile.k
    end
    visit(steps)
  end)
end

---Starts to copy x, with zeros past the depth, as one group of copies. Meanwhile it stores gamma and beta: an
---absent gamma as ones, and an absent beta as zeros.
function NormalisedRows:fetch()
  local args, tile, element = self.args, self.tile, self.element
  kiln.phase("Copy the rows of x")
  local finishers = {}
  for first = 0, MAX_DEPTH - 1, tile.threads do
    local index = self.thread + first
    local function fetch_weight(tensor, padding)
      return element:fetch("global", 1, element:at(tensor, index), index:lt(args.k, tensor:ne(0)), padding)
    end
    local words = { fetch_weight(args.norm.gamma, element:ones()), fetch_weight(args.norm.beta) }
    table.insert(finishers, function()
      for which, address in ipairs({ self:weights_at(index) }) do
        element:store_words("shared", words[which], 1, address, index:lt(MAX_DEPTH))
      end
    end)
  end

  flow.when(self.takes_part, function()
    local copiers = setmetatable({ threads = tile.m * THREADS_PER_ROW }, { __index = tile })
    local x = sources.row_major(tile.precision.input, args.x, args.x_row_bytes, self.at.rows)
    local loader = loaders.along_depth(copiers, self.thread, "a", x, self.width)
    self:each_few_steps(function(steps)
      copy.all(lists.map(steps, function(k)
        return loader.fetch(self:step_at(k), k, s32(args.k) - k)
      end))()
    end)
  end)
  copy.commit(tile.target)
  copy.all(finishers)()
end

---The thread's values in one step.
---@class RowPart
---@field first Int the column of the first
---@field address Int in shared memory
---@field values Register[]

---@private
---@param steps Int[]
---@return RowPart[]
function NormalisedRows:load_parts(steps)
  local element, row, piece = self.element, self.thread:divmod(THREADS_PER_ROW)
  local own_offset = swizzle(row, piece * memory.VECTOR_BYTES, self.tile.row_bytes)
  return lists.map(steps, function(k)
    local address = self:step_at(k) + own_offset
    local values = element:load("shared", element.per_vector, address)
    return { first = k + piece * element.per_vector, address = address, values = values }
  end)
end

---Cuts a part into the pieces that lie wholly inside the row or wholly outside.
---@private
---@param part RowPart
---@return { first: Int, values: Register[], inside: Predicate }[]
function NormalisedRows:pieces_of(part)
  local pieces, length = {}, self.width // self.element.bytes
  for ahead = 0, #part.values - 1, length do
    local first, values = part.first + ahead, lists.slice(part.values, ahead, length)
    table.insert(pieces, { first = first, values = values, inside = first:lt(self.args.k) })
  end
  return pieces
end

---@private
---@return Register mean
---@return Register inverse_deviation
function NormalisedRows:statistics()
  local args, real = self.args, real_of(self.tile)
  local moments = Moments.new(real, args.norm.centres:ne(0))
  self:each_few_steps(function(steps)
    local pieces = {}
    for _, part in ipairs(self:load_parts(steps)) do
      pieces = lists.joined(pieces, self:pieces_of(part))
    end
    moments:add(pieces)
  end)
  local inverse_columns, inverse_deviation = Moments.inverse_of(real, args.k), real:temp("inverse_deviation")
  moments:merge_team(Team.of_lanes(self.thread, THREADS_PER_ROW, self.tile.threads), inverse_columns)
  ptx [[
    fma.rn.f32       $inverse_deviation, ${moments.m2}, $inverse_columns, ${args.norm.epsilon};
    rsqrt.approx.f32 $inverse_deviation, $inverse_deviation;
  ]]
  return moments.mean, inverse_deviation
end

---Rewrites the rows in place, and leaves the zeros past the depth. The blocks of the first column also write `normed`.
---The copies must have arrived, and a barrier must follow.
function NormalisedRows:normalise()
  local args, element, at = self.args, self.element, self.at
  flow.when(self.takes_part, function()
    kiln.phase("Each row's mean and variance")
    local mean, inverse_deviation = self:statistics()

    kiln.phase("Normalise")
    local row = at.rows.first + self.thread // THREADS_PER_ROW
    local normed = args.norm.normed + row * args.norm.normed_row_bytes
    local writes_normed = args.norm.normed:ne(0, at.columns.first:eq(0, row:lt(args.m)))
    self:each_few_steps(function(steps)
      local parts = self:load_parts(steps)
      for _, part in ipairs(parts) do
        local gamma_address, beta_address = self:weights_at(part.first)
        local gamma = element:load("shared", #part.values, gamma_address)
        local beta = element:load("shared", #part.values, beta_address)
        for index, value in ipairs(part.values) do
          ptx [[
            sub.rn.f32 $value, $value, $mean;
            mul.rn.f32 $value, $value, $inverse_deviation;
            fma.rn.f32 $value, $value, ${gamma[index]}, ${beta[index]};
          ]]
        end
      end
      for _, part in ipairs(parts) do
        for index, piece in ipairs(self:pieces_of(part)) do
          local words, count = element:pack(piece.values), #piece.values
          element:store_words("shared", words, count, part.address + (index - 1) * self.width, piece.inside)
          element:store_words("global", words, count, element:at(normed, piece.first), piece.inside & writes_normed)
        end
      end
    end)
  end)
end

return NormalisedRows

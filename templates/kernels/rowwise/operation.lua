-- The parameters and variants that softmax and the norms share.
--
--   variant        threads  a thread holds          a row belongs to
--   vectors        256      16 elements in vectors  a team that the runtime sizes
--   long_vectors   512      16 elements in vectors  the block
--   general        256      8 single elements       a team that the runtime sizes
--   long           1024     8 single elements       the block
local Row = require("kernels.rowwise.row")
local Team = require("common.team")
local lists = require("common.lists")
local prefetch = require("common.prefetch")
local retired = require("tables.retired_params")

local rowwise = {}

---@alias RowwiseBody fun(kernel: Kernel, args: Args, row: Row)

local TEAMS_THREADS = 256 -- in a block of several teams

rowwise.PARAMS = kiln.params("rowwise", {
  { "rows", "u64" }, { "columns", "u32" },
  { "alignment", "u32" }, -- bytes, up to 16, that divide the address of every row of every operand, and its length
  { "team", retired.team },
  { "x", "ptr" }, { "x_row_bytes", "u64" }, { "y", "ptr" }, { "y_row_bytes", "u64" },
  -- Only the norms have the rest. The residual, gamma and beta may be null.
  { "residual", "ptr" }, { "residual_row_bytes", "u64" }, { "gamma", "ptr" }, { "beta", "ptr" },
  { "epsilon", "f32" },
  { "centres", "u32" }, -- 1 for layer norm, which subtracts the mean; 0 for RMS norm
  { "prefetch", prefetch.params, prefix = "prefetch_" },
})

---Several rows to a block.
---@param name string
---@param shape RowShape
---@param min_threads integer in a team, if the row has that many pieces, so that a load takes whole sectors
---@param requires Requirement[]
---@param body RowwiseBody
---@return Variant
local function team_per_row(name, shape, min_threads, requires, body)
  return {
    name = name,
    threads = TEAMS_THREADS,
    shared = Team.shared_bytes(TEAMS_THREADS),
    requires = requires,
    grid = { { "rows", TEAMS_THREADS } },
    team = { "columns", per_access = shape.piece, per_thread = shape.held, min_threads = min_threads },
    body = function(kernel, args, thread)
      body(kernel, args, Row.new(args, Team.sized_by_runtime(args, thread, TEAMS_THREADS), shape))
    end,
  }
end

---A larger block for each row, where the largest of those teams could not hold it.
---@param name string
---@param shape RowShape
---@param threads integer
---@param requires Requirement[]
---@param body RowwiseBody
---@return Variant
local function block_per_row(name, shape, threads, requires, body)
  return {
    name = name,
    threads = threads,
    shared = Team.shared_bytes(threads),
    requires = lists.joined(requires, { { "columns", at_least = TEAMS_THREADS * shape.held + 1 } }),
    grid = { { "rows", 1 } },
    body = function(kernel, args, thread)
      body(kernel, args, Row.new(args, Team.whole_block(thread, threads), shape))
    end,
  }
end

---@param body RowwiseBody
---@return fun(cell: Cell): Variant[] # in order of preference
function rowwise.variants(body)
  return function(cell)
    local vectors, scalars = { piece = cell.precision.input.per_vector, held = 16 }, { piece = 1, held = 8 }
    local aligned = { { "alignment", multiple_of = 16 } }
    return {
      block_per_row("long_vectors", vectors, 512, aligned, body),
      team_per_row("vectors", vectors, 4, aligned, body),
      block_per_row("long", scalars, 1024, {}, body),
      team_per_row("general", scalars, 32, {}, body),
    }
  end
end

---Only `vectors` and `general`, for kernels whose rows are too rarely long to earn the other two. These take any row.
---@param body RowwiseBody
---@return fun(cell: Cell): Variant[]
function rowwise.team_variants(body)
  return function(cell)
    local _, vectors, _, general = table.unpack(rowwise.variants(body)(cell))
    return { vectors, general }
  end
end

return rowwise

-- A team is the threads that share one row of a tensor: a power of two of them, from one lane to a whole block.
--
-- A variant with a `team` entry gets several teams to a block. The runtime sizes them to the length of the rows, so one
-- kernel keeps all its threads busy on short rows and long ones. docs/templates.md gives the rule.
local flow = require("common.flow")
local memory = require("common.memory")
local reduce = require("common.reduce")

---@class Team
---@field thread Thread
---@field block_threads integer
---@field size Int threads in the team; the same in the whole grid
---@field member Int this thread's number in the team
---@field row Int u64, the team's number in the grid. The last block may have teams beyond the last row.
local Team = {}
Team.__index = Team

local SLOT_BYTES = 8 -- of shared memory, for each warp in each round

---The shared memory that a block needs for two rounds of Team:reduce.
---@param block_threads integer
---@return integer
function Team.shared_bytes(block_threads)
  return 2 * SLOT_BYTES * block_threads // 32
end

---This thread's team, in a variant that has a `team` entry.
---@param args Args
---@param thread Thread
---@param block_threads integer
---@param block Int? the block's place along the grid's first axis; default: its number, for a grid of one axis
---@return Team
function Team.sized_by_runtime(args, thread, block_threads, block)
  local log2_size = args.launch.log2_team_size
  local size = u32(1) << log2_size
  local row = ((block or u32("%ctaid.x")) * u64(block_threads) + u64(thread)) >> log2_size
  local team = { thread = thread, block_threads = block_threads, size = size, member = thread & (size - 1), row = row }
  return setmetatable(team, Team)
end

---This thread's team, where a block is cut into the largest teams of which there are at least `count`.
---Their numbers start anew in each block.
---@param count Int from 1 to block_threads, and the same in the whole grid
---@param thread Thread
---@param block_threads integer a power of two
---@return Team
function Team.at_least(count, thread, block_threads)
  local leading_zeros = u32.variable()
  ptx [[ clz.b32 $leading_zeros, ${count - 1}; ]]
  local log2_size = leading_zeros - (32 - math.floor(math.log(block_threads, 2)))
  local size = u32(1) << log2_size
  local row, member = thread >> log2_size, thread & (size - 1)
  local team = { thread = thread, block_threads = block_threads, size = size, member = member, row = u64(row) }
  return setmetatable(team, Team)
end

---Each thread as a team of its own.
---@param thread Thread
---@param block_threads integer
---@param block Int the block's place along the grid's first axis
---@return Team
function Team.one_thread(thread, block_threads, block)
  local row = block * u64(block_threads) + u64(thread)
  local team = { thread = thread, block_threads = block_threads, size = u32(1), member = u32(0), row = row }
  return setmetatable(team, Team)
end

---The whole block as one team.
---@param thread Thread
---@param block_threads integer a power of two
---@return Team
function Team.whole_block(thread, block_threads)
  local size, row = u32(block_threads), u64(u32("%ctaid.x"))
  return setmetatable({ thread = thread, block_threads = block_threads, size = size, member = thread, row = row }, Team)
end

---Reduces each value, in place, over the team. All its members end up with the same bits. The whole block takes part.
---@param op ReduceOp
---@param values Register[] each is reduced on its own; 8 bytes at most
---@param round 0|1 two calls in a row use different shared memory, and so need no barrier between them
function Team:reduce(op, values, round)
  reduce.across_lanes(op, values, self.size)

  -- In a team of several warps, each warp leaves its total in a slot of shared memory. Then every warp reads its team's
  -- slots, one to a lane, and reduces those. The exclusive or stays among them, since teams are aligned to their size.
  flow.when(self.size:gt(32), function()
    local thread, block_warps, team_warps = self.thread, self.block_threads // 32, self.size // 32
    local slots = memory.shared(round * block_warps * SLOT_BYTES)
    memory.store("shared", op.type, values, slots + thread.warp * SLOT_BYTES, thread.lane:eq(0))
    ptx [[ bar.sync 0; ]]
    local other_warp = thread.warp ~ (thread.lane & (team_warps - 1))
    memory.load_into("shared", op.type, values, slots + other_warp * SLOT_BYTES)
    reduce.across_lanes(op, values, team_warps, block_warps)
  end)
end

---A vote before a branch that holds another Team:reduce. All the threads that take part in the same shuffles or
---barriers must go the same way: the warp if teams are no larger, and otherwise the block. The whole block takes part.
---@param predicate Predicate
---@return Predicate # whether it holds in any of those threads
function Team:any(predicate)
  local any = pred.variable()
  flow.when(self.size:gt(32), function()
    local votes = u32.variable()
    ptx [[ bar.red.popc.u32 $votes, 0, $predicate; ]]
    any:set(votes:ne(0))
  end, function()
    ptx [[ vote.sync.any.pred $any, $predicate, -1; ]]
  end)
  return any
end

return Team

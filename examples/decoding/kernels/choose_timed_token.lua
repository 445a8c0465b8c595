-- The end of Whisper's step: the greedy choice under its rules for timestamps, after which the position advances.
--
-- The vocabulary is text, then special tokens from `first_special` on, then timestamps from `first_timestamp` on.
-- A segment is a timestamp, some text and a later timestamp. So what may follow depends on the timestamps in a row:
--   0  anything, but only a later timestamp than the last
--   1  a segment has ended: the next may start, at the same time or later, or a special token may end the window
--   2  a segment has started: no timestamp
-- A timestamp is chosen if all that are allowed are together likelier than any other token.
--
-- kiln_top_k has found the likeliest text, and one warp looks through the rest. To decode without timestamps, count the
-- whole vocabulary as text.
local flow = require("common.flow")
local reduce = require("common.reduce")

local LANES = 32
local LOG2_E = "1.4426950408889634"
local LOWEST = "-1.0e30" -- stands for minus infinity, which cannot be subtracted from itself

---@class Candidate
---@field logit Register
---@field id Int a variable

---Improves `best` by the logits from `first` up to `limit`. All lanes get the same, and a tie keeps the lower id.
---@param best Candidate
---@param logits Int their address
---@param first Int
---@param limit Int
---@param visit fun(logit: Register)? sees each logit, in one of the lanes
local function find_best(best, logits, first, limit, visit)
  local logit, is_better = kiln.register("f32", "logit"), pred.variable()
  flow.for_range(first + u32("%laneid"), limit, LANES, function(id)
    ptx [[
      ld.global.f32 $logit, [${logits + id * u64(4)}];
      setp.gt.f32   $is_better, $logit, ${best.logit};
      max.f32       ${best.logit}, ${best.logit}, $logit;
    ]]
    best.id:set(id, is_better)
    if visit then
      visit(logit)
    end
  end)

  -- The lowest id among the lanes that hold the maximum is the largest negated one. An f32 holds any id exactly.
  local negated, has_max = kiln.register("f32", "negated"), pred.variable()
  ptx [[ mov.f32 $logit, ${best.logit}; ]]
  reduce.across_lanes(reduce.MAX, { best.logit }, LANES)
  ptx [[
    setp.eq.f32    $has_max, $logit, ${best.logit};
    cvt.rn.f32.u32 $negated, ${best.id};
    neg.f32        $negated, $negated;
    selp.f32       $negated, $negated, $LOWEST, $has_max;
  ]]
  reduce.across_lanes(reduce.MAX, { negated }, LANES)
  ptx [[
    neg.f32         $negated, $negated;
    cvt.rzi.u32.f32 ${best.id}, $negated;
  ]]
end

local function body(_, args, thread)
  local position, last_timestamp, in_a_row = u32.variable(), u32.variable(), u32.variable()
  local other = { logit = kiln.register("f32", "other"), id = u32.variable() }
  local is_broken = pred.variable()
  ptx [[
    ld.global.u32 $position, [${args.position}];
    ld.global.u32 $last_timestamp, [${args.timestamps}];
    ld.global.u32 $in_a_row, [${args.timestamps} + 4];
    ld.global.f32 ${other.logit}, [${args.text_logit}];
    ld.global.u32 ${other.id}, [${args.text_id}];
    setp.nan.f32  $is_broken, ${other.logit}, ${other.logit};
  ]]

  kiln.phase("Find the likeliest token that is no timestamp")
  ptx [[
    max.f32  ${other.logit}, ${other.logit}, $LOWEST;
    selp.f32 ${other.logit}, $LOWEST, ${other.logit}, ${in_a_row:eq(1)};
  ]]
  find_best(other, args.logits, args.first_special, args.first_timestamp)

  kiln.phase("Find the likeliest timestamp, and the odds of them all against that token")
  local timestamp = { logit = kiln.register("f32", "timestamp"), id = u32.variable(0) }
  local odds, weight = kiln.register("f32", "odds"), kiln.register("f32", "weight")
  ptx [[
    mov.f32 ${timestamp.logit}, $LOWEST;
    mov.f32 $odds, 0.0;
  ]]
  local earliest = in_a_row:eq(0):select(last_timestamp + 1, last_timestamp)
  find_best(timestamp, args.logits, in_a_row:ge(2):select(args.vocabulary, earliest), args.vocabulary, function(logit)
    ptx [[
      sub.rn.f32         $weight, $logit, ${other.logit};
      mul.rn.f32         $weight, $weight, $LOG2_E;
      ex2.approx.ftz.f32 $weight, $weight;
      add.rn.f32         $odds, $odds, $weight;
    ]]
  end)
  reduce.across_lanes(reduce.SUM, { odds }, LANES)

  kiln.phase("Set the inputs of the next step")
  local is_timestamp = pred.variable()
  ptx [[
    setp.gt.f32   $is_timestamp, $odds, 1.0;
    bar.warp.sync 0xffffffff;  // every lane has read the state that the first now changes
  ]]
  flow.return_if(thread:ne(0))
  local token = is_timestamp:select(timestamp.id, other.id)
  ptx [[
    st.global.s32 [${args.token}], ${is_broken:select(s32(-1), s32(token))};
    st.global.u32 [${args.position}], ${position + 1};
    st.global.u32 [${args.timestamps}], ${is_timestamp:select(token, last_timestamp)};
    st.global.u32 [${args.timestamps} + 4], ${is_timestamp:select(in_a_row + 1, u32(0))};
  ]]
end

kiln.operation {
  name = "choose_timed_token",
  precisions = { "f32" },
  params = {
    { "logits", "ptr" }, -- [vocabulary]
    { "text_logit", "ptr" }, -- the largest before first_special
    { "text_id", "ptr" },
    { "token", "ptr" }, -- gets the choice, or -1 if a logit of the text is NaN
    { "position", "ptr" },
    { "timestamps", "ptr" }, -- two i32: the last one, and how many came in a row
    { "first_special", "u32" },
    { "first_timestamp", "u32" },
    { "vocabulary", "u32" },
  },
  -- No vocabulary fills a tile of this size, so the grid is one block.
  variants = { { name = "general", threads = LANES, grid = { { "vocabulary", 1 << 30 } }, body = body } },
}

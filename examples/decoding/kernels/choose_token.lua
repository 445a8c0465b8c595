-- The end of a language model's step: draws one of the likeliest tokens, and advances the position.
-- kiln_top_k has sorted the few candidates, so one thread is enough. With one candidate the choice is greedy.
local flow = require("common.flow")

local LOG2_E = "1.4426950408889634"
local RANDOM_BITS = 24 -- as many as an f32 holds exactly

---SplitMix64's output number `index`. It needs no state, so a replay depends only on the seed and the position.
---@param seed Int
---@param index Int
---@return Register # uniform from 0 up to 1
local function random_fraction(seed, index)
  local mixed = seed + u64(index) * u64(0x9e3779b97f4a7c15)
  mixed = (mixed ~ (mixed >> 30)) * u64(0xbf58476d1ce4e5b9)
  mixed = (mixed ~ (mixed >> 27)) * u64(0x94d049bb133111eb)
  local fraction = kiln.register("f32", "fraction")
  ptx [[
    cvt.rn.f32.u32 $fraction, ${u32(mixed >> (64 - RANDOM_BITS))};
    div.rn.f32     $fraction, $fraction, ${1 << RANDOM_BITS}.0;
  ]]
  return fraction
end

local function body(_, args)
  local max, weight, sum = kiln.register("f32", "max"), kiln.register("f32", "weight"), kiln.register("f32", "sum")
  local position, token, is_broken = u32.variable(), s32.variable(), pred.variable()
  ptx [[
    ld.global.u32 $position, [${args.position}];
    ld.global.f32 $max, [${args.logits}];
  ]]

  ---sum += exp((logit - max) / temperature)
  ---@param rank Int
  local function add_weight(rank)
    ptx [[
      ld.global.f32      $weight, [${args.logits + rank * u64(4)}];
      sub.rn.f32         $weight, $weight, $max;
      div.rn.f32         $weight, $weight, ${args.temperature};
      mul.rn.f32         $weight, $weight, $LOG2_E;
      ex2.approx.ftz.f32 $weight, $weight;
      add.rn.f32         $sum, $sum, $weight;
    ]]
  end

  kiln.phase("Draw a point below the sum of all the weights")
  local point = random_fraction(args.seed, position + 1)
  ptx [[ mov.f32 $sum, 0.0; ]]
  flow.for_range(0, args.count, 1, add_weight)
  ptx [[ mul.rn.f32 $point, $point, $sum; ]]

  kiln.phase("Count the candidates whose weights end before that point")
  local chosen, is_before = u32.variable(0), pred.variable()
  ptx [[ mov.f32 $sum, 0.0; ]]
  flow.for_range(0, args.count - 1, 1, function(rank)
    add_weight(rank)
    ptx [[ setp.le.f32 $is_before, $sum, $point; ]]
    chosen:set(rank + 1, is_before)
  end)

  kiln.phase("Set the inputs of the next step")
  ptx [[
    ld.global.s32 $token, [${args.ids + chosen * u64(4)}];
    setp.nan.f32  $is_broken, $max, $max;
    st.global.s32 [${args.token}], ${is_broken:select(s32(-1), token)};
    st.global.u32 [${args.position}], ${position + 1};
  ]]
end

kiln.operation {
  name = "choose_token",
  precisions = { "f32" },
  params = {
    { "logits", "ptr" }, -- [count], in falling order
    { "ids", "ptr" }, -- [count]
    { "token", "ptr" }, -- gets one of the ids, or -1 if a logit is NaN
    { "position", "ptr" },
    { "seed", "u64" },
    { "count", "u32" },
    { "temperature", "f32" },
  },
  -- No count fills a tile of this size, so the grid is one block.
  variants = { { name = "general", threads = 1, grid = { { "count", 1 << 30 } }, body = body } },
}

-- Splits, merges, extracts or inserts attention heads.
-- Each is a strided copy (common/walk.lua) along four axes: the head's elements, the sequence, the heads and the batch.
local walk = require("common.walk")

kiln.operation {
  name = "heads",
  precisions = { "f32", "f16", "bf16", "f64", "u8", "i8" },
  params = { { "walk", walk.params } },
  variants = function(cell)
    return walk.shared_by_size("heads", cell, { walk.variants(walk.widest(cell), walk.copy(4)) })
  end,
}

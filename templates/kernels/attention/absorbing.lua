-- Models hide a key by adding the lowest number of their type to its score. In f32 and bf16 the sum keeps nothing of
-- the score, so a row that is hidden entirely gets equal weights. The lowest f16 is too small for that, since the sum
-- is taken in f32. With `mask_absorbs` it therefore counts as the lowest f32.
local flow = require("common.flow")

local LOWEST_F16, LOWEST_F32 = "0fC77FE000", "0fFF7FFFFF"

---Rewrites values of the mask in place.
---@param tile QueryTile
---@param addends Register[] in f32
return function(tile, addends)
  if tile.kernel.precision.input.name ~= "f16" then
    return
  end
  flow.when(tile.args.mask_absorbs:ne(0), function()
    for _, addend in ipairs(addends) do
      local is_lowest = pred.variable()
      ptx [[
        setp.eq.f32 $is_lowest, $addend, $LOWEST_F16;
        selp.f32    $addend, $LOWEST_F32, $addend, $is_lowest;
      ]]
    end
  end)
end

-- ReLU and ReLU6 as part of the rounding to a 16-bit y, two values at a time: ReLU is then free, and ReLU6 takes a
-- quarter of the instructions. The results are the same, since rounding keeps the order of numbers and both bounds.
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")

local clamps = {}

local UPPER_BOUNDS = { relu = math.huge, relu6 = 6 }

---@class Clamps
---@field takes fun(activation: Activation): boolean
---@field is_last Predicate no residual follows the activation. If one does, the activation's own stage must clamp
---@field round Round

---@param kernel Kernel
---@param args Args with the group `output`
---@return Clamps? # nil if the kernel has no use for them
function clamps.of(kernel, args)
  local y = elements.of(kernel, "output")
  local taken = lists.map(kernel.activations, function(activation)
    return UPPER_BOUNDS[activation.name] and activation or nil
  end)
  if #taken == 0 or y.type.bits ~= 16 or not kernel.target.packed_cvt then
    return nil
  end
  local is_last = args.output.residual:eq(0) | args.output.residual_after:eq(0)

  local function is_chosen(activation)
    return #kernel.activations == 1 and pred(true) or args.launch.activation:eq(activation.selector)
  end

  local function round(vectors)
    local words_of, is_clamped = {}, pred(false)
    for _, vector in ipairs(vectors) do
      words_of[vector] = y:words(#vector.values)
    end
    for _, activation in ipairs(taken) do
      is_clamped = is_clamped | is_chosen(activation)
    end
    local function each_word(visit)
      for _, vector in ipairs(vectors) do
        for index, word in ipairs(words_of[vector]) do
          visit(word, vector.values[2 * index - 1], vector.values[2 * index] or "0.0")
        end
      end
    end

    flow.when(is_last & is_clamped, function()
      each_word(function(word, low, high)
        ptx [[ cvt.rn.relu.${y.type}x2.f32 $word, $high, $low; ]]
      end)
      for _, activation in ipairs(taken) do
        local upper = UPPER_BOUNDS[activation.name]
        flow.when(upper < math.huge and is_chosen(activation) or pred(false), function()
          local bounds = y:pack({ upper .. ".0", upper .. ".0" })[1]
          each_word(function(word)
            ptx [[ min.NaN.${y.type}x2 $word, $word, $bounds; ]]
          end)
        end)
      end
    end, function()
      each_word(function(word, low, high)
        ptx [[ cvt.rn.${y.type}x2.f32 $word, $high, $low; ]]
      end)
    end)
    return words_of
  end

  return {
    takes = function(activation)
      return UPPER_BOUNDS[activation.name] ~= nil
    end,
    is_last = is_last,
    round = round,
  }
end

return clamps

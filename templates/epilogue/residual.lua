-- The epilogue's stages that add the residual, which has y's type and shape, and may be y itself.
local elements = require("common.elements")
local flow = require("common.flow")
local memory = require("common.memory")
local output = require("epilogue.output")

local residual = {}

---@param params Args the kernel's group `output`
---@return OutputTensor
function residual.tensor(params)
  return { address = params.residual, row_bytes = params.residual_row_bytes }
end

---@class ScaledElements
---@field element Elements
---@field scale Register of their values

---A call adds its residual either before the activation or after it, so there are two stages, of which one acts.
---The first loads for both.
---@param kernel Kernel
---@param params Args the kernel's group `output`
---@param destination Destination
---@param scaled ScaledElements? how to read a residual that is quantised
---@return Stage before
---@return Stage after
function residual.stages(kernel, params, destination, scaled)
  local element = scaled and scaled.element or elements.of(kernel, "output")
  local words_of = {} ---@type table<Vector, Register[]>

  local function load(vectors)
    kiln.phase("Load the residual")
    -- The words are set on every path. If they were not, ptxas would keep them in registers around any enclosing loop.
    for _, vector in ipairs(vectors) do
      local count = math.max(1, #vector.values // element.type.per_word)
      words_of[vector] = memory.zeros(element.type.word, count, "residual")
    end
    flow.when(params.residual:ne(0), function()
      output.each_access(destination, residual.tensor(params), vectors, {
        whole = function(vector, address, exists)
          element:fetch_into("global", words_of[vector], #vector.values, address, exists)
        end,
        next_value = function(vector, address, exists) -- registers cannot be indexed, so each value is shifted in
          element:shift(words_of[vector], element:fetch("global", 1, address, exists)[1], #vector.values)
        end,
      })
    end)
  end

  local function add(vectors, is_wanted)
    kiln.phase("Add the residual")
    flow.when(params.residual:ne(0, is_wanted), function()
      for _, vector in ipairs(vectors) do
        local addends = element:unpack(words_of[vector], element:values(#vector.values))
        for index, value in ipairs(vector.values) do
          if scaled then
            ptx [[ fma.rn.f32 $value, ${addends[index]}, ${scaled.scale}, $value; ]]
          else
            ptx [[ add.rn.${kernel.precision.sum} $value, $value, ${addends[index]}; ]]
          end
        end
      end
    end)
  end

  local function add_before(vectors)
    add(vectors, params.residual_after:eq(0))
  end
  local function add_after(vectors)
    add(vectors, params.residual_after:ne(0))
  end
  return { load = load, loaded_bytes = element.bytes, apply = add_before }, { apply = add_after }
end

return residual

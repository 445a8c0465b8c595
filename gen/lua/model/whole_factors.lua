-- Recognises a resizing that only repeats each pixel, which kiln_upsample does.
local lists = require("lists")
local shapes = require("model.shapes")

local whole_factors = {}

---@param attrs table of a resize
---@param shape integer[] its input's
---@param axes integer[] counted from 1
---@return integer[]? # the factor along each of those axes, if it only repeats
function whole_factors.along(attrs, shape, axes)
  local is_centred = attrs.coordinates == "half_pixel" or attrs.coordinates == "pytorch_half_pixel"
  local repeats = is_centred and attrs.rounding:find("^round")
    or attrs.coordinates == "asymmetric" and attrs.rounding == "floor"
  local factors = lists.map(axes, function(axis)
    local factor = attrs.size[axis] // shape[axis]
    local is_the_scale = attrs.scale[axis] == 0 or attrs.scale[axis] == factor
    return is_the_scale and factor * shape[axis] == attrs.size[axis] and factor or nil
  end)
  return attrs.mode == "nearest" and repeats and #factors == #axes and factors or nil
end

---@param node GraphNode
---@return integer[]?
function whole_factors.of_node(node)
  local shape = node.inputs[1].shape
  return whole_factors.along(node.attrs, shape, shapes.axes(1, #shape + 1))
end

return whole_factors

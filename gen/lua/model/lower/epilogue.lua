-- Ends the step of a layer: its activation, its bias, its residual and y.
local enums = require("model.lower.enums")

---@param call Call
---@param node GraphNode
---@param tensors { bias: View?, residual: View?, bias_dtype: string? } the bias has y's dtype by default
---@param layout RowLayout of y
---@param dtype string of y
---@return View y
return function(call, node, tensors, layout, dtype)
  call:set("activation", enums.activation(node.attrs.activation))
  call:set("slope", node.attrs.slope)
  call:set("residual_after", tensors.residual and node.attrs.residual_after or nil)
  call:read("bias", tensors.bias, nil, tensors.bias_dtype or dtype)
  call:read("residual", tensors.residual, layout, dtype)
  return call:finish(node.outputs[1], layout, dtype)
end

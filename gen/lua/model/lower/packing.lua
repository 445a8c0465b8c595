-- Which float weights are packed because the manifest asks for it, and the steps that read packed weights.
local Call = require("model.lower.call")
local View = require("model.lower.view")
local elementwise = require("model.lower.elementwise")
local errors = require("errors")
local packed_weights = require("model.packed_weights")

local fn = require("model.lower.expression").call

local packing = {}

local LARGEST_F16 = 65504

---@param lowering Lowering
---@param node GraphNode
---@return boolean # it is a linear layer whose weights are to be packed
function packing.is_asked_of(lowering, node)
  local w = lowering.packing and node.op == "linear" and node.inputs[2].constant
  if not w or lowering.precision:of_layer(node) == "f32" then
    return false
  end
  local least, most, all_finite = w:range()
  if not all_finite or math.max(-least, most) > LARGEST_F16 then
    errors.raise(lowering:place(), "its weights pass the range of f16, and cannot be packed; add it to keep_f32")
  end
  return true
end

---@param lowering Lowering
---@param w Tensor
---@return PackedTensors
function packing.of_floats(lowering, w)
  return packed_weights.of_floats(w, assert(lowering.packing), lowering.precision.dtype)
end

---@param call Call
---@param packed PackedTensors
---@param dtype string of the scales
function packing.read(call, packed, dtype)
  call:set("w.bits", packed.bits)
  call:set("w.group_size", packed.group_size)
  call:read("w.words", View.of_constant(packed.words), nil, "i32")
  call:read("w.scales", View.of_constant(packed.scales), nil, dtype)
  call:read("w.zeros", packed.zeros and View.of_constant(packed.zeros), nil, "u8")
end

---Looks rows up in a table that a packed linear layer has as its weights, so that the model stores it once.
---@param lowering Lowering
---@param node GraphNode a gather
---@param indices View
---@return View? # nil for any other gather
function packing.tied_embedding(lowering, node, indices)
  local rows = lowering.packing and node.attrs.axis == 0 and not node.attrs.per_element and node.inputs[1].constant
  local is_tied = false
  for _, other in ipairs(rows and rows.rank == 2 and lowering.nodes or {}) do
    local w = other.op == "linear" and other.inputs[2].constant
    is_tied = is_tied or w and w:equals(rows) and packing.is_asked_of(lowering, other) or false
  end
  if not (rows and is_tied) then
    return nil
  end
  local value, dtype, vocabulary, id = node.outputs[1], lowering.precision.dtype, rows.shape[1], { input = 1 }
  local from_start = fn("clamp", fn("where", fn("lt", id, 0), fn("add", id, vocabulary), id), -1, vocabulary)
  local call = Call.new(lowering, "packed_embedding", {
    { "count", indices:count() },
    { "vocabulary", vocabulary },
    { "features", rows.shape[2] },
  })
  call:read("ids", elementwise.apply(lowering, "i32", from_start, indices), nil, "i32")
  packing.read(call, packing.of_floats(lowering, rows), dtype)
  return call:finish(value, { order = View.file_order(#value.shape), row_axes = 1 }, dtype)
end

return packing

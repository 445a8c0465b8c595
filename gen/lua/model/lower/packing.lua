-- Which weights are packed, because the file has them so or the manifest asks for it, and the steps that read them.
local Call = require("model.lower.call")
local Precision = require("model.lower.precision")
local View = require("model.lower.view")
local elementwise = require("model.lower.elementwise")
local errors = require("errors")
local packed_weights = require("model.packed_weights")
local quantization = require("model.quantization")

local fn = require("model.lower.expression").call

local packing = {}

---@param lowering Lowering
---@param node GraphNode
---@return boolean # it is a linear layer whose float weights are to be packed
local function is_asked_of(lowering, node)
  local w = lowering.packing and node.op == "linear" and node.inputs[2].constant
  return w and lowering.precision:of_layer(node) ~= "f32" or false
end

---@param lowering Lowering
---@param w Tensor
---@return PackedTensors
local function of_floats(lowering, w)
  local least, most, all_finite = w:range()
  if not all_finite or math.max(-least, most) > Precision.F16_MAX then
    errors.raise(lowering:place(), "its weights pass the range of f16, and cannot be packed; add it to keep_f32")
  end
  return packed_weights.of_floats(w, assert(lowering.packing), lowering.precision.dtype)
end

---@param lowering Lowering
---@param node GraphNode a packed_linear
---@return string? # why kiln_packed_linear cannot run it
local function why_not_packed(lowering, node)
  local bits, group_size, zeros = node.attrs.bits, node.attrs.group_size, node.inputs[quantization.W_ZERO]
  local least, most, all_finite = packed_weights.scales(node):range()
  local largest = all_finite and math.max(-least, most) or math.huge
  if lowering.precision:of_layer(node) == "f32" then
    return "it is computed in f32, and packed weights need f16 or bf16"
  elseif bits < 4 or group_size % packed_weights.GROUP_MULTIPLE ~= 0 then
    return ("its weights have %d bits in blocks of %d, and Kiln packs 4 or 8 in 32 or more"):format(bits, group_size)
  elseif zeros and zeros.dtype ~= "u8" then
    return "its zero points are floats"
  elseif largest * (1 << bits) > Precision.F16_MAX or largest < Precision.F16_LEAST_NORMAL then
    return "its scales are too large or too small for f16"
  end
end

---@param lowering Lowering
---@param node GraphNode a linear layer, packed or not
---@return PackedTensors? # nil if it is to multiply by floats
function packing.of_layer(lowering, node)
  if node.op == "linear" then
    return is_asked_of(lowering, node) and of_floats(lowering, node.inputs[2].constant) or nil
  end
  local why_not = why_not_packed(lowering, node)
  if why_not then
    return quantization.leave_in_floats(node, why_not)
  end
  return packed_weights.of_node(node)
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

---@param lowering Lowering
---@param rows Tensor
---@return boolean # the manifest has a linear layer's weights packed, and they are these
local function is_tied(lowering, rows)
  for _, node in ipairs(lowering.nodes) do
    if is_asked_of(lowering, node) and node.inputs[2].constant:equals(rows) then
      return true
    end
  end
  return false
end

---Looks rows up in a table that a packed linear layer has as its weights, so that the model stores it once.
---@param lowering Lowering
---@param node GraphNode a gather
---@param indices View
---@return View? # nil for any other gather
function packing.tied_embedding(lowering, node, indices)
  local rows = lowering.packing and node.attrs.axis == 0 and not node.attrs.per_element and node.inputs[1].constant
  if not rows or lowering.precision:of_layer(node) == "f32" or not is_tied(lowering, rows) then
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
  packing.read(call, of_floats(lowering, rows), dtype)
  return call:finish(value, { order = View.file_order(#value.shape), row_axes = 1 }, dtype)
end

return packing

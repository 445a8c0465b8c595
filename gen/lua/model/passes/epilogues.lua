-- Fuses a residual and an activation into the layer before them, and a residual that is left into the norm after it.
local layers = require("model.passes.layers")
local shapes = require("model.shapes")
local terms = require("model.passes.terms")

---@param node GraphNode?
---@return Value? a
---@return Value? b both of the shape and the dtype of their sum, which is all that the node computes
local function addends(node)
  if node and node.op == "elementwise" and node.attrs.result.call == "add" then
    local y, a, b = node.outputs[1], table.unpack(terms.of(node).arguments)
    local function is_like_y(x)
      return x.dtype == y.dtype and shapes.equal(x.shape, y.shape)
    end
    if a ~= b and is_like_y(a) and is_like_y(b) then
      return a, b
    end
  end
end

---A layer that has no activation yet is taken first, since it can also take one that follows the sum.
---@type RewriteRule
local function residual(edit, _, node)
  local pair = { addends(node) }
  for _, is_activated in ipairs({ false, true }) do
    for index, x in ipairs(pair) do
      local layer, moves = edit:behind_moves(x)
      local slot = (layers.open_kind(layer) or {}).residual
      if layer and slot and not layer.inputs[slot] and (layer.attrs.activation ~= nil) == is_activated then
        local inputs = { [slot] = edit:undo_moves(pair[3 - index], moves) }
        return edit:redo_moves(edit:copy(layer, inputs, { residual_after = is_activated }), moves)
      end
    end
  end
end

---@type RewriteRule
local function activation(edit, y, node)
  local name = node.attrs.result.call
  if not layers.IS_ACTIVATION[name] then
    return nil
  end
  local x, slope = table.unpack(terms.of(node).arguments)
  local layer, moves = edit:behind_moves(x)
  local kind = layer and not layer.attrs.activation and layers.open_kind(layer)
  local is_plain = x.dtype == y.dtype and shapes.equal(x.shape, y.shape) and (not slope or terms.number(slope))
  if layer and kind and kind.has_activation and is_plain then
    local attrs = { activation = name, slope = slope and terms.number(slope) + 0.0, residual_after = false }
    return edit:redo_moves(edit:copy(layer, {}, attrs), moves)
  end
end

---@type RewriteRule
local function residual_before_norm(edit, _, node)
  local a, b = addends(edit:private_producer(node.inputs[1]))
  return b and not node.inputs[4] and edit:copy(node, { assert(a), [4] = b }) or nil
end

return { elementwise = { residual, activation }, norm = { residual_before_norm } }

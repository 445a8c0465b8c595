-- Folds a constant scale or shift of each channel into the layer or the norm before it: a bias, a batch norm, a gamma.
local layers = require("model.passes.layers")
local lists = require("lists")
local quantization = require("model.quantization")
local shapes = require("model.shapes")
local terms = require("model.passes.terms")

local apply = host.tensor.apply

local LARGEST_F16 = 65504
local MAX_COPIED_ELEMENTS = 1 << 16 -- of weights that other layers share
local IS_AFFINE = { add = true, sub = true, mul = true, div = true }

---Follows an axis back through reshapes and transposes.
---@param axis integer?
---@param moves GraphNode[]
---@return integer? # nil if a reshape splits it or joins it with another
local function axis_before(axis, moves)
  for index = #moves, 1, -1 do
    local move, after = moves[index], axis
    local from, to = move.inputs[1].shape, move.outputs[1].shape
    axis = after and move.op == "transpose" and move.attrs.order[after + 1] or nil
    for candidate = 0, after and move.op == "reshape" and #from - 1 or -1 do
      local is_same = from[candidate + 1] == to[after + 1] and shapes.count(from, candidate) == shapes.count(to, after)
      axis = is_same and candidate or axis
    end
  end
  return axis
end

---@param operand Term is broadcast against the layer's result after the moves
---@param layer GraphNode
---@param moves GraphNode[]
---@return Tensor? # an element for each channel, if the operand is a constant that varies along no other axis
local function per_channel(operand, layer, moves)
  local y, axis = layer.outputs[1], layers.channel_axis(layer)
  local shape, channels = (moves[#moves] or layer).outputs[1].shape, y.shape[axis + 1]
  local number = terms.number(operand)
  if number then
    return host.tensor.full("f64", { channels }, number)
  elseif operand.constant and operand.constant.count == channels then
    local position = lists.find(shapes.of_rank(operand.shape, #shape), channels)
    return position and axis_before(position - 1, moves) == axis and operand.constant:reshape({ channels }) or nil
  end
end

---@param layer GraphNode
---@param call "mul"|"div"
---@param scale Tensor
---@param dtype Dtype
---@return Tensor
local function scaled_weights(layer, call, scale, dtype)
  local w = layer.inputs[2] and layer.inputs[2].constant or host.tensor.full(dtype, scale.shape, 1)
  local groups = layer.op == "conv_transpose" and layer.attrs.groups
  if groups then -- w is [groups][in / groups][out / groups][taps]
    local grouped = w:reshape({ groups, w.shape[1] // groups, w.shape[2], shapes.count(w.shape, 2) })
    return apply(call, dtype, grouped, scale:reshape({ groups, 1, w.shape[2], 1 })):reshape(w.shape)
  end
  return apply(call, dtype, w, scale:reshape(shapes.with(shapes.filled(w.rank, 1), 0, scale.count)))
end

---@param tensor Tensor?
---@return boolean
local function fits_f16(tensor)
  if not tensor then
    return true
  end
  local least, most, all_finite = tensor:range()
  return all_finite and math.max(-least, most) <= LARGEST_F16
end

---@param layer GraphNode
---@param is_scale boolean else it is a shift
---@return boolean
local function can_take(layer, is_scale)
  if layer.op == "qmatmul" then -- it has a scale for each column, but no bias
    return is_scale
  end
  return layers.has_constant_weights(layer) and not (is_scale and layer.op == "packed_linear")
end

---@param edit Rewriter
---@param call string
---@param x Term its first argument
---@param operand Term its second
---@return Value? # the call's result, from a layer that has taken it in
local function folded(edit, call, x, operand)
  local layer, moves = edit:behind_moves(x)
  local is_scale = call == "mul" or call == "div"
  if not (layer and layers.open_kind(layer) and can_take(layer, is_scale)) then
    return nil
  end
  local constant = not layer.attrs.activation and not layers.residual(layer) and per_channel(operand, layer, moves)
  if not constant then
    return nil
  end

  -- The new weights are kept wide, so that they are rounded to the model's precision only once.
  local dtype, old_w, old_bias = x.dtype == "f64" and "f64" or "f32", layer.inputs[2], layer.inputs[3]
  local scaled_input, w, bias = 2, nil, nil
  if is_scale and quantization.IS_INTEGER_LAYER[layer.op] then
    scaled_input = quantization.W_SCALE
    w = apply(call, "f32", layer.inputs[scaled_input].constant, constant)
  elseif is_scale and old_w and edit:use_count(old_w) > 1 and old_w.constant.count > MAX_COPIED_ELEMENTS then
    return nil
  elseif is_scale then
    w = scaled_weights(layer, call, constant, dtype)
  end
  if old_bias or not is_scale then
    bias = apply(call, dtype, old_bias and old_bias.constant or 0.0, constant)
  end
  if fits_f16(w) and fits_f16(bias) then
    local inputs = { [scaled_input] = w and edit.graph:constant(w), [3] = bias and edit.graph:constant(bias) }
    return edit:redo_moves(edit:copy(layer, inputs), moves)
  end
end

---Folds the first call that an elementwise node applies to a layer's result. The rest of the node then gets its turn.
---@type RewriteRule
local function scale_or_shift(edit, y, node)
  local term = terms.of(node)
  local reads = terms.read_counts(term)
  for _, part in ipairs(terms.parts(term)) do
    for index, x in ipairs(IS_AFFINE[part.call] and part.arguments or {}) do
      local may_be_first = index == 1 or part.call == "add" or part.call == "mul"
      local is_whole = may_be_first and reads[x] == 1 and x.dtype == y.dtype and shapes.equal(x.shape, y.shape)
      local result = is_whole and folded(edit, part.call, x, part.arguments[3 - index])
      if result then
        return edit:value_of(terms.with_part(term, part, result), y.dtype)
      end
    end
  end
end

---@type RewriteRule
local function scaled_product(edit, y, node)
  local x, factor = terms.as_scaling(node)
  local product = x and edit:private_producer(x)
  if product and product.op == "matmul" and y.dtype ~= "f64" then
    return edit:copy(product, {}, { alpha = product.attrs.alpha * factor })
  end
end

return { elementwise = { scale_or_shift, scaled_product } }

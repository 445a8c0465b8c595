-- Lowers the primitives that only move elements. Most are views, which launch nothing.
local Call = require("model.lower.call")
local Homes = require("model.lower.homes")
local Precision = require("model.lower.precision")
local View = require("model.lower.view")
local enums = require("model.lower.enums")
local lines = require("model.lower.lines")
local lists = require("lists")
local move = require("model.lower.move")
local packing = require("model.lower.packing")
local shapes = require("model.shapes")

---@type table<string, Lowerer>
local moves = {}

function moves.transpose(_, node, x)
  return x:transposed(Homes.order_of(node))
end

function moves.slice(_, node, x)
  return x:sliced(node.attrs.start, node.attrs.step, node.attrs.shape)
end

function moves.expand(_, node, x)
  return x:expanded(node.attrs.shape)
end

---Where strides cannot say it, x is copied once: to the result's home, or in the order that its readers prefer.
function moves.reshape(lowering, node, x)
  local value, builder = node.outputs[1], lowering.builder
  local view = x:reshaped(value.shape)
  if view then
    return view
  end
  local order = lowering.homes:preferred_order(value)
  local y = lowering.homes:find(value, order)
  if not (y and y:reshaped(x.shape)) then
    y = builder:allocate(x.dtype, value.shape, order)
    y = y:reshaped(x.shape) and y or builder:allocate(x.dtype, value.shape)
  end
  move.copy(builder, x, assert(y:reshaped(x.shape)))
  return y
end

-- ---- Concatenation ----

---@param parts ConcatPart[]
---@param views View[]
---@param axis integer
---@param shape integer[]
---@return View? # of all the parts, if they lie side by side already
local function side_by_side(parts, views, axis, shape)
  local first = views[1]
  local stride = first.shape[axis] > 1 and first.strides[axis] or (views[2] or first).offset - first.offset
  local whole = first:with(shape, shapes.with(first.strides, axis - 1, stride))
  for index, view in ipairs(views) do
    if not view:equals(whole:part(axis, parts[index].first, view.shape[axis])) then
      return nil
    end
  end
  return whole
end

---Parts that no producer wrote in place are copied as they lie, in the order and the dtype of the largest.
function moves.concat(lowering, node)
  local parts, axis, value = Homes.parts(node), node.attrs.axis + 1, node.outputs[1]
  local views = lists.map(parts, function(part)
    return lowering:view_of(part.value)
  end)
  local y = side_by_side(parts, views, axis, value.shape)
  if y then
    return y
  end

  local largest = views[1]
  for _, view in ipairs(views) do
    largest = (largest:is_constant() or not view:is_constant() and view:count() > largest:count()) and view or largest
  end
  local order = largest:follows(lowering.homes:preferred_order(value)) and lowering.homes:preferred_order(value)
    or largest:order()
  y = lowering.homes:storage_of(node, order, largest.dtype == "f32" and "f32" or nil)
  for index, view in ipairs(views) do
    move.copy(lowering.builder, view, y:part(axis, parts[index].first, view.shape[axis]))
  end
  return y
end

-- ---- Borders ----

---@param lowering Lowering
---@param x View
---@param attrs { before: integer[], after: integer[], border: string, value: number? }
---@param result Value
---@return View
local function bordered(lowering, x, attrs, result)
  local order, x_shape, start, shape = x:order(), {}, {}, {}
  local last_padded, row_axes = nil, 0
  for _, axis in ipairs(order) do -- neighbours without a border are joined
    local is_padded = result.shape[axis] > x.shape[axis]
    if is_padded or #shape == 0 or shape[#shape] > x_shape[#shape] then
      x_shape[#shape + 1], start[#shape + 1], shape[#shape + 1], row_axes = 1, -attrs.before[axis], 1, 0
    end
    x_shape[#shape], shape[#shape] = x_shape[#shape] * x.shape[axis], shape[#shape] * result.shape[axis]
    last_padded, row_axes = is_padded and axis or last_padded, row_axes + 1
  end

  if #shape > View.MAX_RANK then -- one axis now, and the rest afterwards
    local alone = shapes.with(shapes.filled(#order, 0), last_padded - 1, attrs.before[last_padded])
    local between = { shape = shapes.with(x.shape, last_padded - 1, result.shape[last_padded]) }
    x = bordered(lowering, x, { before = alone, border = attrs.border, value = attrs.value }, between)
    local rest = shapes.with(attrs.before, last_padded - 1, 0)
    return bordered(lowering, x, { before = rest, border = attrs.border, value = attrs.value }, result)
  end

  local value = attrs.border == "constant" and attrs.value + 0.0 or nil
  if value and x.dtype == "f16" and math.abs(value) < math.huge then
    value = math.max(-Precision.F16_MAX, math.min(value, Precision.F16_MAX))
  end
  local call = Call.new(lowering, "copy", {
    { "rank", #shape },
    { "x_shape", x_shape },
    { "start", start },
    { "shape", shape },
    { "border", enums.of(attrs.border, "border_%s") },
    { "value", value },
  })
  local layout = { order = order, row_axes = row_axes }
  call:read("x", x, layout, x.dtype)
  return call:finish(result, layout, x.dtype)
end

function moves.pad(lowering, node, x)
  return bordered(lowering, x, node.attrs, node.outputs[1])
end

function moves.tile(lowering, node, x)
  local value = node.outputs[1]
  if shapes.broadcasts_to(x.shape, value.shape) then
    return x:expanded(value.shape)
  end
  return bordered(lowering, x, { before = shapes.filled(#x.shape, 0), border = "wrap" }, value)
end

-- ---- Gathering ----

function moves.gather(lowering, node, x, indices)
  local value, axis = node.outputs[1], node.attrs.axis + 1
  local dtype, looked_up = x.dtype, packing.tied_embedding(lowering, node, indices)
  if looked_up then
    return looked_up
  elseif x:is_constant() and Precision.IS_FLOAT[dtype] then -- a table of embeddings is a weight like any other
    local precision = lowering.precision
    dtype = (precision:must_be_wide(value) or precision:is_exact(value)) and "f32" or precision:of_layer(node)
  end
  if node.attrs.per_element then
    return lines.gather_elements(lowering, x, indices, axis, value, dtype)
  end

  local along = lines.along(x, { axis })
  local added = #indices.shape - 1 -- the axes of the indices take the place of one of x
  local y_order = shapes.joined(table.unpack(lists.map(along.layout.order, function(each)
    return each == axis and shapes.axes(axis, axis + added + 1) or each < axis and each or each + added
  end)))
  local y_row_axes = along.layout.row_axes + (along.inner == 1 and added or 0)

  local call = Call.new(lowering, "gather", lines.members(along, { "count", indices:count() }))
  call:read("x", x, along.layout, dtype)
  call:read("indices", indices, nil, indices.dtype)
  return call:finish(value, { order = y_order, row_axes = y_row_axes }, dtype)
end

return moves

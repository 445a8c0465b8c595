-- Lowers elementwise nodes. Each becomes one expression, which walks its tensors in the order that most of them have.
local View = require("model.lower.view")
local expression = require("model.lower.expression")
local lists = require("lists")
local move = require("model.lower.move")
local shapes = require("model.shapes")

local elementwise = {}

---@class ExpressionWalk
---@field shape integer[]
---@field shapes integer[][] of y and then each input
---@field operands RowsOperand[] likewise

---An expression's tensors are packed, but for a pitch between their rows. A row is the last axis, or a single element.
---@param views View[] y, then the inputs, merged
---@param row_axes integer
---@return ExpressionWalk?
---@return integer? misfit the last of the views that is in the way
local function walk_in_rows(views, row_axes)
  local shape = shapes.joined(views[1].shape, shapes.filled(1 - row_axes, 1))
  local walk, layout = { shape = shape, shapes = {}, operands = {} }, { order = View.file_order(#shape), row_axes = 1 }
  for index = #views, 1, -1 do
    local view = assert(views[index]:reshaped(shape)):unexpanded()
    walk.shapes[index], walk.operands[index] = view.shape, view:operand(layout)
    if not walk.operands[index] then
      return nil, index
    end
  end
  for index = 2, #views do
    if View.overlap(walk.operands[1], walk.operands[index]) then
      return nil, 1
    end
  end
  return #shape <= View.MAX_RANK and walk or nil
end

---@param views View[] y, then the inputs, all of y's shape
---@param order integer[]
---@return ExpressionWalk?
---@return integer? misfit nil if there are too many axes
function elementwise.walk(views, order)
  local merged = View.merged(views, order)
  local walk, misfit = walk_in_rows(merged, 1)
  return walk or walk_in_rows(merged, 0), misfit
end

---@param views View[] of one shape
---@param preferred integer[]
---@return integer[] # the order in which the fewest elements need a transposition first
local function best_order(views, preferred)
  local best, least = preferred, math.huge
  local candidates = lists.map(views, function(view)
    return not view:is_constant() and view:unexpanded():count() == view:count() and view:order() or nil
  end)
  table.insert(candidates, 1, preferred)
  for _, order in ipairs(candidates) do
    local moved = 0
    for _, view in ipairs(views) do
      moved = moved + ((view:is_constant() or view:follows(order)) and 0 or view:unexpanded():count())
    end
    if moved < least then
      best, least = order, moved
    end
  end
  return best
end

---@param views View[]
---@param order integer[]
---@return integer # the bytes of those that would have to be transposed
local function bytes_against(views, order)
  local bytes = 0
  for _, view in ipairs(views) do
    local is_moved = not (view:is_constant() or view:follows(order))
    bytes = bytes + (is_moved and view:unexpanded():count() * View.BYTES[view.dtype] or 0)
  end
  return bytes
end

---Launches one expression, after copying those of its inputs that it cannot walk.
---@param lowering Lowering
---@param term LoweredTerm
---@param inputs View[] which broadcast to y's shape
---@param y View where the result should go
---@param order integer[]
---@return View # y, or a packed tensor if it cannot be written
function elementwise.write(lowering, term, inputs, y, order)
  local builder, packed = lowering.builder, View.packed_layout(order)
  local expanded = lists.map(inputs, function(input)
    return input:expanded(y.shape)
  end)
  local declared, views, numbers = expression.declare(builder, term, expanded, y.dtype, lowering:place())
  table.insert(views, 1, y)

  local walk, misfit = elementwise.walk(views, order)
  while not walk do
    for index = misfit or 1, misfit or #views do -- with too many axes, even the broadcasts are written out
      local view = misfit and views[index]:unexpanded() or views[index]
      views[index] = index == 1 and builder:allocate(y.dtype, y.shape, order)
        or move.arranged(builder, view, packed, view.dtype):expanded(y.shape)
    end
    walk, misfit = elementwise.walk(views, order)
  end

  local members = { { "rank", #walk.shape }, { "shape", walk.shape } }
  for index, input in ipairs(declared.inputs) do
    local shape = walk.shapes[index + 1]
    table.insert(members, { input.name, walk.operands[index + 1] })
    table.insert(members, { input.name .. "_shape", not shapes.equal(shape, walk.shape) and shape or nil })
  end
  for index, name in ipairs(declared.scalars) do
    table.insert(members, { name, numbers[index] })
  end
  table.insert(members, { "y", walk.operands[1] })
  builder:emit(declared.name, members, { walk.operands[1] }, declared)
  return views[1]
end

---For the steps within another primitive.
---@param lowering Lowering
---@param dtype string of the result
---@param term LoweredTerm
---@param first View which has the result's shape
---@param ... View
---@return View
function elementwise.apply(lowering, dtype, term, first, ...)
  local order = first:order()
  return elementwise.write(lowering, term, { first, ... }, lowering.builder:allocate(dtype, first.shape, order), order)
end

---@type Lowerer
function elementwise.lower(lowering, node, ...)
  local value, precision = node.outputs[1], lowering.precision
  local views = lists.map({ ... }, function(view)
    return view:expanded(value.shape)
  end)
  local order = best_order(views, lowering.homes:preferred_order(value))

  local y = lowering.homes:find(value, order)
  if y and bytes_against(views, y:order()) < bytes_against({ y }, order) then -- as where it widens f16 for an output
    order = y:order()
  end
  if not (y and y:follows(order)) or precision:is_exact(value) and View.BYTES[y.dtype] == 2 then
    local shape = {} -- along an axis on which every input is broadcast, so is the result
    for _, view in ipairs(views) do
      shape = assert(shapes.broadcast(shape, view:unexpanded().shape))
    end
    y = lowering.builder:allocate(precision:of_elementwise(node), shape, order)
  end

  for index, view in ipairs(views) do
    views[index] = view:unexpanded()
    if view:is_constant() then
      local dtype = precision:of_constant(view.buffer.tensor, node, views, y.dtype)
      views[index] = move.arranged(lowering.builder, views[index], View.packed_layout(order), dtype)
    end
  end
  local term = expression.as_in_file(node.attrs.result, node.inputs, views)
  if y.dtype == "f16" and value.dtype ~= "f16" and precision:is_huge(value) then
    term = expression.saturated(expression.call("f32", term))
  end
  return elementwise.write(lowering, term, views, y, order):expanded(value.shape)
end

return elementwise

-- Brings a tensor from any strides and dtype to others.
--
-- A constant is rearranged when baking. Anything else takes a cast, a permutation or a strided copy. Where no single
-- launch can do it, it goes by way of a packed tensor, from which each half is simpler.
local View = require("model.lower.view")
local lists = require("lists")
local region_of = require("model.lower.region")
local shapes = require("model.shapes")

local move = {}

local MOVED_AS = { [1] = "u8", [4] = "f32", [8] = "f64" } -- kiln_permute takes no wide integers, and keeps every bit
local IS_FLOAT = require("model.lower.precision").IS_FLOAT

---@param view View
---@param order integer[]
---@param dtype string
---@return View? # a packed constant; nil unless the view has each element of a constant once
local function baked(view, order, dtype)
  local tensor, own_order = view.buffer.tensor, view:order()
  if not tensor or view:count() ~= tensor.count or not view:operand(View.packed_layout(own_order)) then
    return nil
  end
  local stored_shape = View.picked(view.shape, own_order)
  tensor = shapes.equal(tensor.shape, stored_shape) and tensor or tensor:reshape(stored_shape)
  tensor = tensor:transpose(lists.map(View.picked(View.inverse(own_order), order), function(position)
    return position - 1
  end))
  return View.of_constant(tensor:cast(dtype, IS_FLOAT[dtype])):transposed(View.inverse(order))
end

---@param builder Builder
---@param from View
---@param to View
---@param dtype string of the packed tensor between them
---@param order integer[]?
local function by_way_of(builder, from, to, dtype, order)
  local between = builder:allocate(dtype, from.shape, order)
  move.copy(builder, from, between)
  move.copy(builder, between, to)
end

---@param views View[] of one shape, merged
---@return RowsOperand[]? # if all are matrices in the file's order, or all are columns
---@return integer? columns
local function as_matrices(views)
  local shape = views[1].shape
  for row_axes = 1, 0, -1 do
    local operands = lists.map(views, function(view)
      return view:operand({ order = View.file_order(#shape), row_axes = row_axes })
    end)
    if #operands == #views then
      return operands, shapes.count(shape, #shape - row_axes)
    end
  end
end

---@param view View
---@return boolean # a cast can read or write it
local function is_matrix(view)
  return as_matrices(View.merged({ view }, view:order())) ~= nil
end

---@param builder Builder
---@param from View
---@param to View
local function cast(builder, from, to)
  local operands, columns = as_matrices({ from, to })
  if operands then
    local x, y = table.unpack(operands)
    local rows = from:count() // columns
    return builder:emit("cast", { { "rows", rows }, { "columns", columns }, { "x", x }, { "y", y } }, { y })
  end
  local from_size, to_size = View.BYTES[from.dtype], View.BYTES[to.dtype]
  if is_matrix(from) and (to_size < from_size or not is_matrix(to)) then
    return by_way_of(builder, from, to, to.dtype, from:order())
  end
  by_way_of(builder, from, to, from.dtype)
end

---The last resort, which serves any strides at the price of a table with every element's place.
---@param builder Builder
---@param from View
---@param to View
local function gather(builder, from, to)
  local y = to:operand(View.packed_layout(to:order()))
  if not y or from.buffer == to.buffer then
    return by_way_of(builder, from, to, from.dtype)
  end
  local lowest, highest = from:bounds()
  local places = host.tensor.full("i32", {}, from.offset - lowest)
  for axis, extent in ipairs(from.shape) do
    local along = host.tensor.arange("i32", extent, 0, from.strides[axis])
    along = along:reshape(shapes.joined(extent, shapes.filled(#from.shape - axis, 1)))
    places = host.tensor.apply("add", "i32", places, along)
  end
  builder:emit("gather", {
    { "extent", highest - lowest + 1 },
    { "count", from:count() },
    { "x", from:with({ highest - lowest + 1 }, { 1 }, lowest):operand(View.packed_layout({ 1 })) },
    { "indices", View.of_constant(places):operand(View.packed_layout(to:order())) },
    { "y", y },
  }, { y })
end

---@param builder Builder
---@param from View
---@param to View
local function permute(builder, from, to)
  local order = from:order()
  local x, y = from:operand({ order = order, row_axes = 1 }), to:operand({ order = to:order(), row_axes = 1 })
  if #order > View.MAX_RANK then
    return gather(builder, from, to)
  elseif not x then
    return by_way_of(builder, from, to, from.dtype, order)
  elseif not y or View.overlap(x, y) then
    return by_way_of(builder, from, to, from.dtype)
  end
  x.dtype = IS_FLOAT[x.dtype] and x.dtype or MOVED_AS[View.BYTES[x.dtype]]
  y.dtype = x.dtype
  local positions = lists.map(View.inverse(order), function(position)
    return position - 1
  end)
  builder:emit("permute", {
    { "rank", #order },
    { "order", positions },
    { "shape", View.picked(from.shape, order) },
    { "x", x },
    { "y", y },
  }, { y })
end

---@param builder Builder
---@param from View
---@param to View
local function copy_region(builder, from, to)
  local packed = View.packed_layout(View.file_order(#from.shape))
  local all_of_x, all_of_y = from:operand(packed), to:operand(packed)
  if all_of_x and all_of_y then
    local members = { { "to", all_of_y }, { "from", all_of_x }, { "bytes", all_of_y.bytes } }
    return builder:emit("copy_bytes", members, { all_of_y })
  end

  local shape = to.strides[#to.shape] == 1 and to.shape or shapes.joined(to.shape, 1) -- y has no step
  local x, y = region_of(assert(from:reshaped(shape)), true), region_of(assert(to:reshaped(shape)))
  if all_of_x and (not y or #shape > View.MAX_RANK) then
    for index = 0, to.shape[1] - 1 do
      move.copy(builder, from:part(1, index, 1), to:part(1, index, 1))
    end
  elseif not x or #shape > View.MAX_RANK then
    gather(builder, from, to)
  elseif not y or View.overlap(x.operand, y.operand) then
    by_way_of(builder, from, to, from.dtype)
  else
    builder:emit("copy", {
      { "rank", #shape },
      { "x_shape", x.shape },
      { "start", not x.is_whole and x.start or nil },
      { "step", not x.is_whole and x.step or nil },
      { "shape", shape },
      { "inserts", not y.is_whole or nil },
      { "y_shape", not y.is_whole and y.shape or nil },
      { "y_start", not y.is_whole and y.start or nil },
      { "x", x.operand },
      { "y", y.operand },
    }, { y.operand })
  end
end

---@param builder Builder
---@param from View
---@param to View of the same shape, with positive strides
function move.copy(builder, from, to)
  if from:equals(to) then
    return
  end
  local order = to:order()
  local constant = baked(from:unexpanded(), order, to.dtype)
  from, to = table.unpack(View.merged({ constant and constant:expanded(to.shape) or from, to }, order))
  if from.dtype ~= to.dtype then
    cast(builder, from, to)
  elseif from:follows(to:order()) then
    copy_region(builder, from, to)
  else
    permute(builder, from, to)
  end
end

---The view itself if it has this layout and dtype, and otherwise a packed copy, which later readers share.
---@param builder Builder
---@param view View
---@param layout RowLayout
---@param dtype string
---@return View
function move.arranged(builder, view, layout, dtype)
  if view.dtype == dtype and view:operand(layout) then
    return view
  end
  local key = table.concat(shapes.joined(view.offset, view.shape, view.strides, layout.order), " ") .. dtype
  local copies = builder.conversions[view.buffer] or {}
  builder.conversions[view.buffer] = copies
  copies[key] = copies[key] or baked(view, layout.order, dtype)
  if not copies[key] then
    copies[key] = builder:allocate(dtype, view.shape, layout.order)
    move.copy(builder, view, copies[key])
  end
  return copies[key]
end

return move

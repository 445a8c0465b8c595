-- Writes one step. Its inputs are brought to the layouts that it needs, and its results go to their homes if they can.
local View = require("model.lower.view")
local move = require("model.lower.move")
local plans = require("model.plan")

---A value of the graph, or just the shape of a tensor between two steps of one node.
---@alias CallResult Value|{ shape: integer[] }

---@class Call
---@field private lowering Lowering
---@field private operation string
---@field private members table[]
---@field private writes PlanOperand[]
local Call = {}
Call.__index = Call

---@param lowering Lowering
---@param operation string
---@param members { [1]: string, [2]: FieldValue? }[]
---@return Call
function Call.new(lowering, operation, members)
  return setmetatable({ lowering = lowering, operation = operation, members = members, writes = {} }, Call)
end

---@param member string
---@param value FieldValue?
function Call:set(member, value)
  table.insert(self.members, { member, value })
end

---@param member string
---@param view View? nil leaves the member out
---@param layout RowLayout? default: packed, in the file's order
---@param dtype string
function Call:read(member, view, layout, dtype)
  if view then
    layout = layout or View.packed_layout(View.file_order(#view.shape))
    self:set(member, move.arranged(self.lowering.builder, view, layout, dtype):operand(layout))
  end
end

---@private
---@param operand RowsOperand
---@return boolean
function Call:overlaps(operand)
  for _, member in ipairs(self.members) do
    if plans.is_operand(member[2]) and View.overlap(member[2], operand) then
      return true
    end
  end
  return false
end

---Comes after every `read`.
---@param member string
---@param value CallResult
---@param layout RowLayout
---@param dtype string
---@return View
function Call:write(member, value, layout, dtype)
  local view = self.lowering.builder:allocate(dtype, value.shape, layout.order)
  local operand = assert(view:operand(layout))
  local home = self.lowering.homes:find(value, layout.order)
  local at_home = home and home.dtype == dtype and home:operand(layout)
  if home and at_home and not self:overlaps(at_home) then
    local needs_alignment = #self.lowering.readers[value] > 1 or self.operation == "first_layer" -- to be fast
    if not needs_alignment or View.is_aligned(at_home) or not View.is_aligned(operand) then
      view, operand = home, at_home
    end
  end
  self:set(member, operand)
  table.insert(self.writes, operand)
  return view
end

function Call:emit()
  self.lowering.builder:emit(self.operation, self.members, self.writes)
end

---Writes y, and emits the step.
---@param value CallResult
---@param layout RowLayout
---@param dtype string
---@return View
function Call:finish(value, layout, dtype)
  local y = self:write("y", value, layout, dtype)
  self:emit()
  return y
end

return Call

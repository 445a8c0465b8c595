-- Turns the tree of an elementwise node into an expression (templates/expression/typing.lua) for one set of dtypes.
local Precision = require("model.lower.precision")
local lists = require("lists")

local expression = {}

---A tree as model.primitives describes it.
---@class LoweredTerm
---@field input integer?
---@field number number?
---@field is_scalar boolean? the number is passed to the kernel, if there is room, and so is no part of it
---@field call string?
---@field arguments LoweredTerm[]?

local MAX_NAMED_FUNCTIONS = 3
local MAX_SCALARS = 8
local MAX_STEM = 32 -- characters of a name before its digest
local LACKS_F64 = { "pow", "mod", "fmod", "expm1", "log", "log1p", "erf", "sin", "cos" }
local ENDS_F64 = { "f32", "f16", "bf16", "i32", "i64", "u8", "i8", "bool", "eq", "ne", "lt", "le", "gt", "ge", "isnan" }

---@param name string
---@param ... LoweredTerm|number
---@return LoweredTerm
function expression.call(name, ...)
  local arguments = lists.map({ ... }, function(argument)
    return type(argument) == "number" and { number = argument } or argument
  end)
  return { call = name, arguments = arguments }
end

local call = expression.call

---@param term LoweredTerm
---@return LoweredTerm # which stays finite in f16 wherever it was finite
function expression.saturated(term)
  local is_infinite = call("eq", call("abs", term), math.huge)
  return call("where", is_infinite, term, call("clamp", term, -Precision.F16_MAX, Precision.F16_MAX))
end

---Makes a tree compute in the file's dtypes, however its inputs are stored. What Kiln lacks in f64 is done in f32.
---@param term LoweredTerm
---@param inputs Value[]
---@param views View[]
---@return LoweredTerm
function expression.as_in_file(term, inputs, views)
  local rewritten, is_f64 = {}, {}
  local function rewrite(old)
    if rewritten[old] then
      return rewritten[old]
    end
    local new, dtype = old, old.input and inputs[old.input].dtype ---@type LoweredTerm, string?
    if (dtype == "f32" or dtype == "f64") and views[old.input].dtype ~= dtype then
      new = call(dtype, old)
    elseif old.call then
      local lacks_f64 = lists.find(LACKS_F64, old.call)
      new = { call = old.call, arguments = lists.map(old.arguments, rewrite) }
      for index, argument in ipairs(new.arguments) do
        dtype = is_f64[argument] and "f64" or dtype
        new.arguments[index] = lacks_f64 and is_f64[argument] and call("f32", argument) or argument
      end
      new = lacks_f64 and dtype and call("f64", new) or new
      dtype = old.call == "f64" and "f64" or not lists.find(ENDS_F64, old.call) and dtype or nil
    end
    rewritten[old], is_f64[new] = new, dtype == "f64"
    return new
  end
  return rewrite(term)
end

---Equal parts are computed once, and the tensors are numbered as they are met, so equal trees give one expression.
---@param builder Builder
---@param term LoweredTerm
---@param views View[] of one shape
---@param dtype string of the result
---@param where string to blame
---@return Expression
---@return View[] # those that it reads, in the order of its inputs
---@return number[] # its scalars
function expression.declare(builder, term, views, dtype, where)
  local inputs, read, functions, numbers = {}, {}, {}, {}
  local lines, nodes, line_of, visited = {}, {}, {}, {}

  local function tensor(view)
    for index, other in ipairs(read) do
      if other:equals(view) then
        return inputs[index].name
      end
    end
    table.insert(inputs, { name = "x" .. #inputs, type = view.dtype })
    table.insert(read, view)
    return inputs[#inputs].name
  end

  local function visit(each)
    if not visited[each] then
      local node, line
      if each.input then
        node = { name = tensor(views[each.input]) }
        line = node.name .. " " .. views[each.input].dtype
      elseif each.is_scalar and #numbers < MAX_SCALARS then
        table.insert(numbers, each.number)
        node, line = { name = "s" .. #numbers - 1 }, "scalar " .. #numbers
      elseif each.number then
        node, line = { number = each.number }, ("%q"):format(each.number)
      else
        local arguments = lists.map(each.arguments, visit)
        node = { call = each.call, arguments = lists.map(arguments, function(argument)
          return nodes[argument]
        end) }
        line = ("%s(%s)"):format(each.call, table.concat(arguments, ","))
        lists.include(functions, not Precision.IS_FLOAT[each.call] and each.call or nil)
      end
      if not line_of[line] then
        table.insert(lines, line)
        line_of[line], nodes[#lines] = #lines, node
      end
      visited[each] = line_of[line]
    end
    return visited[each]
  end

  local result = nodes[visit(term.call == dtype and term or call(dtype, term))]
  local stem = #functions > 0 and table.concat(functions, "_", 1, math.min(#functions, MAX_NAMED_FUNCTIONS)) or dtype
  local name = ("%s_%012x"):format(stem:sub(1, MAX_STEM), host.hash(table.concat(lines, "\n")) >> 16)
  local scalars = lists.map(numbers, function(_, index)
    return "s" .. index - 1
  end)
  builder.expressions[name] = builder.expressions[name]
    or { name = name, where = where, result = result, inputs = inputs, scalars = scalars }
  return builder.expressions[name], read, numbers
end

return expression

-- Small helpers on tables.
local lists = {}

---@generic T, U
---@param list T[]
---@param change fun(item: T, index: integer): U? nil drops the item
---@return U[]
function lists.map(list, change)
  local result = {}
  for index, item in ipairs(list) do
    result[#result + 1] = change(item, index)
  end
  return result
end

---@generic T
---@param list T[]
---@param keep fun(item: T): any
---@return T[]
function lists.filter(list, keep)
  return lists.map(list, function(item)
    return keep(item) and item or nil
  end)
end

---@param list { name: string }[]
---@return string[]
function lists.names(list)
  return lists.map(list, function(item)
    return item.name
  end)
end

---@param list any[]
---@param wanted any
---@return integer? position
function lists.find(list, wanted)
  for index, item in ipairs(list) do
    if item == wanted then
      return index
    end
  end
end

---@generic T
---@param list T[] whose items have names
---@param name string of one of them
---@return T
function lists.named(list, name)
  return list[lists.find(lists.names(list), name)]
end

---Appends the item unless the list has it.
---@param list any[]
---@param item any
function lists.include(list, item)
  list[lists.find(list, item) or #list + 1] = item
end

---Keys in a fixed order, numbers first: Lua's own order changes from run to run.
---@param map table
---@return any[]
function lists.keys(map)
  local keys = {}
  for key in next, map do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b)
    if type(a) == "number" and type(b) == "number" then
      return a < b
    end
    return type(a) .. tostring(a) < type(b) .. tostring(b)
  end)
  return keys
end

return lists

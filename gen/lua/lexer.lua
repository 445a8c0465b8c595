-- Just enough of Lua's syntax to tell names, strings and comments apart.

---@class Token
---@field kind "name"|"number"|"string"|"long string"|"comment"|"symbol"
---@field first integer
---@field last integer
---@field text string without quotes or brackets
---@field line integer

---@param source string
---@param at integer
---@return integer? last
---@return string text
local function long_bracket(source, at)
  local level, inside = source:match("^%[(=*)%[()", at)
  if not level then
    return nil, ""
  end
  local close, last = source:find("]" .. level .. "]", inside, true)
  return last or #source, source:sub(inside, (close or 0) - 1)
end

---@param source string
---@param at integer
---@return string kind
---@return integer last
---@return string text
local function scan(source, at)
  local first = source:sub(at, at)
  local word = source:match("^[%a_][%w_]*", at) or source:match("^%d[%w_.]*", at)
  if word then
    return first:match("%d") and "number" or "name", at + #word - 1, word
  elseif source:sub(at, at + 1) == "--" then
    return "comment", long_bracket(source, at + 2) or source:match("^[^\n]*()", at) - 1, ""
  elseif first == '"' or first == "'" then
    local last = at + 1
    while last < #source and not source:sub(last, last):match("[\n" .. first .. "]") do
      last = last + (source:sub(last, last) == "\\" and 2 or 1)
    end
    return "string", last, source:sub(at + 1, last - 1)
  end
  local last, text = long_bracket(source, at)
  return last and "long string" or "symbol", last or at, last and text or first
end

---@param source string
---@return Token[]
return function(source)
  local tokens, line, counted = {}, 1, 1
  local at = source:find("%S")
  while at do
    local kind, last, text = scan(source, at)
    line, counted = line + select(2, source:sub(counted, at):gsub("\n", "")), at
    tokens[#tokens + 1] = { kind = kind, first = at, last = last, text = text, line = line }
    at = source:find("%S", last + 1)
  end
  return tokens
end

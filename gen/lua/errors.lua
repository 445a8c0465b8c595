-- Mistakes that the user can mend: where, what was found, and what was needed.
local errors = {}

---@class Mistake
---@field text string

---Stops the run.
---@param where string? a file, or file:line
---@param format string
---@param ... any
function errors.raise(where, format, ...)
  error({ text = (where or "kiln-gen") .. ": " .. format:format(...) }, 0)
end

---The lines of manifests and templates that are running now, innermost first.
---@return string[]
function errors.script_stack()
  local places = {}
  for level = 2, 200 do
    local frame = debug.getinfo(level, "Sl")
    if not frame then
      break
    elseif frame.source:sub(1, 1) == "@" then
      places[#places + 1] = frame.source:sub(2) .. ":" .. frame.currentline
    end
  end
  return places
end

---@param places string[] a stack, whose first place has been named already
---@return string
function errors.callers(places)
  local text = ""
  for i = 2, math.min(#places, 12) do
    text = text .. "\n  from " .. places[i]
  end
  return text
end

---Edits between two words; swapping neighbours is one.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    local row = { [0] = i }
    for j = 1, #b do
      if i == 0 then
        row[j] = j
      else
        local above = rows[i - 1]
        row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
        if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
          row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
        end
      end
    end
    rows[i] = row
  end
  return rows[#a][#b]
end

---@param where string
---@param what string the kind of thing
---@param found any
---@param choices string[]
function errors.unknown(where, what, found, choices)
  local word = tostring(found):sub(1, 64)
  local nearest, least = nil, math.huge
  for _, choice in ipairs(choices) do
    local edits = distance(word:lower(), choice)
    if edits < least then
      nearest, least = choice, edits
    end
  end
  if not nearest then
    errors.raise(where, "unknown %s '%s': there are none to choose from", what, word)
  end
  local listed = table.concat(choices, ", ")
  errors.raise(where, "unknown %s '%s'; did you mean '%s'?\n  valid: %s", what, word, nearest, listed)
end

return errors

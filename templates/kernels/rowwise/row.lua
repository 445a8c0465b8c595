-- How a team of threads holds a row, for the operations that first take statistics of it and then rewrite it.
--
-- A piece is the elements of one access: 16 bytes of x, or one element where rows are not aligned. Neighbouring members
-- take neighbouring pieces, and each holds a few pieces in registers. What the whole team holds at once is a chunk:
--
--   | member 0 | member 1 | ... | member 0 | member 1 | ... | member 0 | ...
--   |       first pieces        |       second pieces       |
--   |                      one chunk                        |   the next chunk
--
-- A row of one chunk is read once. A longer one is read forwards for its statistics, and then rewritten backwards: its
-- last chunk is still in registers, and those before it are the likeliest to be in cache.
-- A thread reads only the elements that it will write itself, so y may be an input.
local flow = require("common.flow")
local lists = require("common.lists")

---@class RowShape
---@field piece integer elements in one access
---@field held integer elements that one thread holds

---One thread's view of its team's row.
---@class Row: RowShape
---@field team Team
---@field columns Int zero in a team that has no row, which therefore loads and stores nothing
---@field values Register[] what the thread holds, in f32
---@field first_column Int a variable: the column of the thread's first piece in the present chunk
local Row = {}
Row.__index = Row

---@param args Args
---@param team Team
---@param shape RowShape
---@return Row
function Row.new(args, team, shape)
  return setmetatable({
    team = team,
    piece = shape.piece,
    held = shape.held,
    columns = team.row:lt(args.rows):select(args.columns, 0),
    values = kiln.registers("f32", shape.held, "value"),
    first_column = u32.variable(),
  }, Row)
end

---The address of the team's row in a tensor.
---@param tensor Int
---@param row_bytes Int
---@return Int
function Row:address_in(tensor, row_bytes)
  return tensor + self.team.row * row_bytes
end

---@class Piece
---@field values Register[] its part of Row.values
---@field column Int of its first element
---@field inside Predicate whether the row is that long

---The thread's pieces of the present chunk.
---@return Piece[]
function Row:pieces()
  local pieces = {}
  for first = 0, self.held - 1, self.piece do
    local column = self.first_column + self.team.size * first
    local values = lists.slice(self.values, first, self.piece)
    pieces[#pieces + 1] = { values = values, column = column, inside = column:lt(self.columns) }
  end
  return pieces
end

---Registers for the thread's part of a tensor, packed as it is in memory.
---@class RowWords
---@field elements Elements the tensor's type
---@field [integer] Register[] the words of each piece

---@param elements Elements
---@return RowWords
function Row:words(elements)
  local words = { elements = elements }
  for index = 1, self.held // self.piece do
    words[index] = elements:words(self.piece)
  end
  return words
end

---@class FetchOptions
---@field padding string? the bits of a word that is not loaded; default zero
---@field only_if Predicate? where it is false, nothing is loaded

---Starts to load the thread's part of the present chunk of a tensor. Nothing waits for it until it is unpacked.
---@param words RowWords
---@param space Space
---@param address Int of the tensor's row
---@param options FetchOptions?
---@return RowWords words
function Row:fetch(words, space, address, options)
  local elements, padding, only_if = words.elements, options and options.padding, options and options.only_if
  for index, piece in ipairs(self:pieces()) do
    for _, word in ipairs(words[index]) do
      ptx [[ mov.b32 $word, ${padding or 0}; ]]
    end
    local guard = piece.inside & (only_if or true)
    elements:fetch_into(space, words[index], self.piece, elements:at(address, piece.column), guard)
  end
  return words
end

---@param words RowWords
---@param values Register[]? to fill; default: new ones
---@return Register[] values
function Row:unpack(words, values)
  values = values or words.elements:values(self.held)
  for index, piece_words in ipairs(words) do
    words.elements:unpack(piece_words, lists.slice(values, (index - 1) * self.piece, self.piece))
  end
  return values
end

---Runs `visit` on each chunk in which the thread has a piece, or on one if it has none, and stays on the last.
---@param visit fun()
function Row:read_forwards(visit)
  local chunk_columns = self.team.size * self.held
  self.first_column:set(self.team.member * self.piece)
  flow.do_while(function()
    visit()
    self.first_column:set(self.first_column + chunk_columns)
    return self.first_column:lt(self.columns)
  end)
  self.first_column:set(self.first_column - chunk_columns)
end

---Goes back over those chunks and stores each one's values. This ends the thread.
---@param elements Elements the type of y
---@param address Int of y's row
---@param finish fun() turns the values into those of y
---@param reload fun() fills the values with an earlier chunk, as read_forwards left them for the last
---@param before_end fun()? what the thread does after its last store
function Row:write_backwards(elements, address, finish, reload, before_end)
  local chunk_columns = self.team.size * self.held
  flow.do_while(function(break_if)
    finish()
    for _, piece in ipairs(self:pieces()) do
      elements:store("global", piece.values, elements:at(address, piece.column), piece.inside)
    end
    local leave_if = before_end and break_if or flow.return_if
    leave_if(self.first_column:lt(chunk_columns))
    self.first_column:set(self.first_column - chunk_columns)
    reload()
  end)
  if before_end then
    before_end()
    ptx [[ ret; ]]
  end
end

return Row

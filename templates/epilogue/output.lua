-- Where a thread's results lie in y and in the residual, and the epilogue's last stage, which rounds and stores them.
local elements = require("common.elements")
local flow = require("common.flow")
local memory = require("common.memory")

local output = {}

output.params = kiln.group("output", {
  { "y", "ptr" },
  { "residual", "ptr" },
  { "y_row_bytes", "u64" },
  { "residual_row_bytes", "u64" },
  { "residual_after", "u32" }, -- it is added after the activation
  { "y_alignment", "u32" }, -- a power of two, up to 16, that divides where any row of y or the residual starts
})

-- How a channels-first y is cut into lines of consecutive pixels: its rows if it has a pitch, else whole planes.
output.plane_params = kiln.group("plane", { { "line", "divisor" }, { "lines", "divisor" } })

---y, or a tensor of its shape such as the residual.
---@class OutputTensor
---@field element Elements? default: y's
---@field address Int
---@field row_bytes Int

---A result's address is the sum of a part for its row and a part for its column, and it exists if both do.
---Rows and columns are a Vector's: they count from the thread's first result.
---@class Destination
---@field y OutputTensor
---@field row fun(tensor: OutputTensor, row: integer): Int, Predicate?
---@field column fun(tensor: OutputTensor, column: Operand): Operand, Predicate?
---@field channel_of_row Locate? where rows are channels; otherwise columns are
---@field has_whole_vectors fun(length: integer, columns: integer): Predicate whether, among that many columns, every
---vector of that length is aligned, and lies wholly inside y or wholly outside

---The row or pixel of y that lies at an offset from the thread's first, and whether y has it (nil: it always does).
---@alias Locate fun(offset: Operand): Int, Predicate?

---@param cell Cell
---@param params Args
---@param length integer
---@return Predicate
local function is_aligned(cell, params, length)
  return params.y_alignment:ge(math.min(length * cell.precision.output.bytes, memory.VECTOR_BYTES))
end

---y[rows][columns], as in linear and channels-last convolution.
---@param cell Cell
---@param params Args the kernel's group `output`
---@param locate_row Locate
---@param first_column Int the thread's; a multiple of a vector's length past an aligned one
---@param columns_left Int from there to the end; signed, and zero or less if the thread has none
---@return Destination
function output.row_major(cell, params, locate_row, first_column, columns_left)
  local y = elements.of(cell, "output")
  return {
    y = { address = params.y, row_bytes = params.y_row_bytes },
    row = function(tensor, offset)
      local row, exists = locate_row(offset)
      return (tensor.element or y):at(tensor.address, first_column) + row * tensor.row_bytes, exists
    end,
    column = function(tensor, offset)
      return offset * u64((tensor.element or y).bytes), columns_left:gt(s32(offset))
    end,
    has_whole_vectors = function(length, columns)
      return is_aligned(cell, params, length) & (columns_left:ge(columns) | (columns_left % length):eq(0))
    end,
  }
end

---y[images][channels][pixels], where a Vector's row is a channel and its columns are pixels, counted over the batch.
---Consecutive pixels may cross into the next line or image. The runtime's y_alignment divides the length of a line, so
---an aligned vector never does.
---@param cell Cell
---@param args Args with the groups `output` and `plane`, and out_channels
---@param locate_channel Locate
---@param locate_pixel Locate
---@return Destination
function output.planes(cell, args, locate_channel, locate_pixel)
  local y, plane = elements.of(cell, "output"), args.plane
  return {
    y = { address = args.output.y, row_bytes = args.output.y_row_bytes },
    row = function(tensor, offset)
      local channel, exists = locate_channel(offset)
      return tensor.address + channel * (plane.lines * tensor.row_bytes), exists
    end,
    column = function(tensor, offset)
      local pixel, exists = locate_pixel(offset)
      local lines_before, position = pixel:divmod(plane.line)
      local image, line = lines_before:divmod(plane.lines)
      local first_plane = u64(image) * args.out_channels
      return (tensor.element or y):at((first_plane * plane.lines + u64(line)) * tensor.row_bytes, position), exists
    end,
    channel_of_row = locate_channel,
    has_whole_vectors = function(length)
      return is_aligned(cell, args.output, length)
    end,
  }
end

---The conjunction of two guards, where nil means always.
---@param a Predicate?
---@param b Predicate?
---@return Predicate?
function output.both(a, b)
  return a and b and a & b or a or b
end

---Starts the element of a tensor that lies under a thread's first result on its way to L2, with the rest of its sector.
---@param destination Destination
---@param tensor OutputTensor
function output.prefetch(destination, tensor)
  local row, has_row = destination.row(tensor, 0)
  local offset, has_column = destination.column(tensor, 0)
  ptx [[ ${flow.guard(output.both(has_row, has_column))}prefetch.global.L2 [${row + offset}]; ]]
end

---How a stage reads or writes one vector's memory. `exists` is nil where it is known to hold.
---@class VectorAccess
---@field whole fun(vector: Vector, address: Int, exists: Predicate?)
---@field next_value fun(vector: Vector, address: Int, exists: Predicate?) runs once for each value, from the first on

---Visits the memory under some vectors. If the destination allows it, each takes one access. Otherwise a short loop
---takes one value of every vector in each pass, which costs far less code than unrolling a path that is seldom run.
---@param destination Destination
---@param tensor OutputTensor
---@param vectors Vector[]
---@param access VectorAccess
function output.each_access(destination, tensor, vectors, access)
  local length, columns, row_address, has_row = #vectors[1].values, 0, {}, {}
  for _, vector in ipairs(vectors) do
    columns = math.max(columns, vector.column + length)
    if not row_address[vector.row] then
      row_address[vector.row], has_row[vector.row] = destination.row(tensor, vector.row)
    end
  end

  local function each_vector(position, visit)
    local offset, has_column = {}, {}
    for _, vector in ipairs(vectors) do
      local row, column = vector.row, vector.column
      if not offset[column] then
        offset[column], has_column[column] = destination.column(tensor, column + position)
      end
      visit(vector, row_address[row] + offset[column], output.both(has_row[row], has_column[column]))
    end
  end

  flow.when(length == 1 and pred(true) or destination.has_whole_vectors(length, columns), function()
    each_vector(0, access.whole)
  end, function()
    flow.do_range(0, length, 1, function(position)
      each_vector(position, access.next_value)
    end)
  end)
end

---@alias Round fun(vectors: Vector[]): table<Vector, Register[]> gives each vector's words of y

---@param kernel Kernel
---@param destination Destination
---@param y Elements? default: the precision's
---@param round Round? default: y's own packing
---@return Stage
function output.stage(kernel, destination, y, round)
  y = y or elements.of(kernel, "output")
  local function apply(vectors)
    kiln.phase("Round and store")
    local words_of = round and round(vectors) or {}
    for _, vector in ipairs(round and {} or vectors) do
      words_of[vector] = y:pack(vector.values)
    end
    output.each_access(destination, destination.y, vectors, {
      whole = function(vector, address, exists)
        y:store_words("global", words_of[vector], #vector.values, address, exists)
      end,
      next_value = function(vector, address, exists)
        y:store_words("global", { words_of[vector][1] }, 1, address, exists)
        y:shift(words_of[vector], words_of[vector][1]) -- brings the next to the front; what comes in is never stored
      end,
    })
  end
  return { apply = apply }
end

return output

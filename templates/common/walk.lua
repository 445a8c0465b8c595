-- The skeleton of the kernels that copy or combine strided tensors element by element.
--
-- A walk counts through up to six nested axes with one flat index. Neighbouring threads take neighbouring indices, and
-- each thread makes a few accesses, a block's width apart, of one element or one vector. From an index follow the
-- position along each axis and, by each tensor's own strides, an address in y, in x and in a second input z.
-- The runtime merges the axes that it can (runtime/src/ops/walk.c), so most problems have only one or two.
local bits = require("common.bits")
local flow = require("common.flow")

local walk = { MAX_AXES = 6, THREADS = 256 }

walk.params = kiln.group("walk", {
  { "count", "u32" }, -- of elements
  { "axes", "u32" },
  { "run", "u32" }, -- elements, up to 16 bytes, that are consecutive and aligned in every tensor; z may repeat one
  { "extent", "divisor", walk.MAX_AXES }, -- innermost first; 1 beyond `axes`
  { "y", "ptr" }, { "x", "ptr" }, { "z", "ptr" },
  -- The strides along each axis.
  { "y_bytes", "u64", walk.MAX_AXES }, { "x_bytes", "u64", walk.MAX_AXES }, { "z_bytes", "u64", walk.MAX_AXES },
})

---@class WalkShape
---@field width integer elements in one access
---@field unroll integer accesses that a thread has in flight

---One access of one thread.
---@class Access
---@field width integer elements
---@field index Int of the first in the walk
---@field inside Predicate? whether the walk is that long; nil where it is known to be
---@field y Int? its address in each tensor, once walk.locate has found it
---@field x Int?
---@field z Int?

---@alias WalkBody fun(kernel: Kernel, args: Args, accesses: Access[])

---Gives each access its address in each of the tensors.
---@param params Args the walk's
---@param accesses { index: Int }[]
---@param tensors ("y"|"x"|"z")[]
---@param first_axis integer the one along which an index counts in steps of 1
---@param last_axis integer the outermost that the operation can have
function walk.locate(params, accesses, tensors, first_axis, last_axis)
  kiln.phase("Find the addresses")
  local outer_index = {} -- of each access, what remains of its index for the axes still to come
  for at, access in ipairs(accesses) do
    outer_index[at] = access.index
    for _, tensor in ipairs(tensors) do
      access[tensor] = u64.variable(params[tensor])
    end
  end
  flow.block(function(leave_if)
    for axis = first_axis, last_axis do
      if axis > 0 then
        leave_if(params.axes:le(axis))
      end
      for at, access in ipairs(accesses) do
        local position = outer_index[at]
        if axis < last_axis then
          outer_index[at], position = position:divmod(params.extent[axis])
        end
        for _, tensor in ipairs(tensors) do
          access[tensor]:set(access[tensor] + position * params[tensor .. "_bytes"][axis])
        end
      end
    end
  end)
end

---This thread's accesses. A thread that has none ends here.
---@param params Args the walk's
---@param thread Thread
---@param shape WalkShape
---@return Access[]
local function accesses_of(params, thread, shape)
  local first = (u32("%ctaid.x") * (walk.THREADS * shape.unroll) + thread) * shape.width
  flow.return_if(first:ge(params.count))
  local accesses = { { width = shape.width, index = first } }
  for unrolled = 1, shape.unroll - 1 do
    local index = first + unrolled * walk.THREADS * shape.width
    table.insert(accesses, { width = shape.width, index = index, inside = index:lt(params.count) })
  end
  return accesses
end

---A variant of an operation whose parameters have a walk named "walk".
---@param name string
---@param shape WalkShape
---@param body WalkBody
---@param requires Requirement[]? default: that an access's elements are consecutive and aligned
---@return Variant
function walk.variant(name, shape, body, requires)
  return {
    name = name,
    threads = walk.THREADS,
    requires = requires or shape.width > 1 and { { "run", at_least = shape.width } } or nil,
    grid = { { "count", walk.THREADS * shape.unroll * shape.width } },
    body = function(kernel, args, thread)
      body(kernel, args, accesses_of(args.walk, thread, shape))
    end,
  }
end

---@param cell Cell
---@return integer # elements of the input in the widest access, of which a walk's run has at most 8
function walk.widest(cell)
  return math.min(8, cell.precision.input.per_vector)
end

---The usual two variants.
---@param width integer elements in a vector
---@param body WalkBody
---@return Variant vectors
---@return Variant general
function walk.variants(width, body)
  return walk.variant("vectors", { width = width, unroll = 2 }, body),
    walk.variant("general", { width = 1, unroll = 4 }, body)
end

---For an operation that only moves bits: names the kernels by the element's size, so that f16 and bf16 share them.
---@param operation string
---@param cell Cell
---@param variants Variant[]
---@return Variant[] variants
function walk.shared_by_size(operation, cell, variants)
  for _, variant in ipairs(variants) do
    variant.kernel = ("%s_b%d_%s"):format(operation, cell.precision.input.bits, variant.name)
  end
  return variants
end

---The body of a kernel that copies x to y.
---@param max_axes integer the most that the operation can have
---@return WalkBody
function walk.copy(max_axes)
  return function(kernel, args, accesses)
    walk.locate(args.walk, accesses, { "y", "x" }, 0, max_axes - 1)
    kiln.phase("Issue every load, then store")
    local loaded = {}
    for at, access in ipairs(accesses) do
      loaded[at] = bits.load("global.nc", access.width * kernel.precision.input.bytes, access.x, access.inside)
    end
    for at, access in ipairs(accesses) do
      bits.store("global", loaded[at], access.y, access.inside)
    end
  end
end

return walk

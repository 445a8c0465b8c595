-- Keeps a network in 8 bits. Dequantisations move later and quantisations earlier, past whatever only picks or moves
-- elements. Where the two meet with the same scaling they cancel, and elsewhere they have come up to the layers.
local lists = require("lists")
local quantization = require("model.quantization")
local shapes = require("model.shapes")
local whole_factors = require("model.whole_factors")

local dequantization_of = quantization.dequantization_of

local MOVES = { "reshape", "transpose", "slice", "gather", "concat", "pad", "pool", "resize" }

-- The threads of kiln_qmean lie across the channels, and one block takes all of an image's pixels. Outside these bounds
-- too few of them would have work, and a reduction of floats is the better way.
local MIN_MEAN_CHANNELS, MAX_MEAN_PIXELS = 32, 1024

---@param node GraphNode a quantisation or a dequantisation
---@return string
local function dtype_of_bytes(node)
  return (node.op == "quantize" and node.outputs or node.inputs)[1].dtype
end

---@param a GraphNode a quantisation or a dequantisation
---@param b GraphNode another
---@return boolean
local function are_alike(a, b)
  return quantization.are_equal(a.attrs.scaling, b.attrs.scaling) and dtype_of_bytes(a) == dtype_of_bytes(b)
end

---@param node GraphNode
---@param scaling Scaling
---@return table? # the attributes that change if the node is given integers in place of reals; nil if it cannot be
local function on_integers(node, scaling)
  local op, attrs = node.op, node.attrs
  if op == "pad" then
    return (attrs.border ~= "constant" or attrs.value == 0) and { value = scaling.zero } or nil
  end
  local computes = op == "pool" and attrs.kind ~= "max" or op == "resize" and not whole_factors.of_node(node)
  return lists.find(MOVES, op) and not computes and {} or nil
end

---@param node GraphNode
---@return Value[]
local function data_inputs(node)
  return node.op == "concat" and node.inputs or { node.inputs[1] }
end

---@type RewriteRule
local function dequantize_later(edit, _, node)
  local first = dequantization_of(node.inputs[1])
  local attrs = first and on_integers(node, first.attrs.scaling)
  if not (first and attrs) then
    return nil
  end
  local integers = {}
  for index, input in ipairs(data_inputs(node)) do
    local other = dequantization_of(input)
    if not (other and are_alike(first, other)) then
      return nil
    end
    integers[index] = other.inputs[1]
  end
  return edit:relocate(first, { edit:relocate(node, integers, attrs) })
end

---A slice or a gather is left as it is, since more elements would be quantised before it.
---@type RewriteRule
local function quantize_earlier(edit, _, node)
  local move = edit:private_producer(node.inputs[1])
  local attrs = move and move.op ~= "slice" and move.op ~= "gather" and on_integers(move, node.attrs.scaling)
  if move and attrs then
    local integers = lists.map(data_inputs(move), function(input)
      return edit:relocate(node, { input })
    end)
    return edit:relocate(move, integers, attrs)
  end
end

---@type RewriteRule
local function round_trip(_, _, node)
  local before = dequantization_of(node.inputs[1])
  return before and are_alike(before, node) and before.inputs[1] or nil
end

---Clamping and rounding may change places, so a round trip before a ReLU adds nothing to the quantisation after it.
---@type RewriteRule
local function round_trip_before_relu(edit, _, node)
  local relu = edit:private_producer(node.inputs[1])
  local found = relu and #relu.inputs == 1 and edit:match(node.inputs[1], "relu(x)", "relu6(x)")
  local back = found and dequantization_of(found.x)
  local there = back and back.inputs[1].producer
  if relu and back and there and there.op == "quantize" and are_alike(there, back) and are_alike(back, node) then
    return edit:copy(node, { edit:relocate(relu, { there.inputs[1] }) })
  end
end

---An average of integers has their scaling. Padding that counts would have to read as the zero point.
---@type RewriteRule
local function integer_average(edit, _, node)
  local pool = edit:private_producer(node.inputs[1])
  local before = pool and pool.op == "pool" and dequantization_of(pool.inputs[1])
  if pool and before and are_alike(before, node) and (node.attrs.scaling.zero == 0 or not pool.attrs.count_pad) then
    return edit:copy(pool, { before.inputs[1] })
  end
end

---Global average pooling between any two scalings is one kernel.
---@type RewriteRule
local function integer_mean(edit, y, node)
  local mean = edit:private_producer(node.inputs[1])
  local before = mean and mean.op == "reduce" and mean.attrs.kind == "mean" and dequantization_of(mean.inputs[1])
  if not (mean and before) then
    return nil
  end
  local x = before.inputs[1]
  local is_global = #x.shape >= 3 and shapes.equal(mean.attrs.axes, shapes.axes(2, #x.shape))
  if is_global and x.shape[2] >= MIN_MEAN_CHANNELS and shapes.count(x.shape, 2) <= MAX_MEAN_PIXELS then
    return edit:add("qmean", { x }, { x = before.attrs.scaling, y = node.attrs.scaling, dtype = y.dtype })
  end
end

local rules = { quantize = { round_trip, round_trip_before_relu, quantize_earlier, integer_average, integer_mean } }
for _, op in ipairs(MOVES) do
  rules[op] = { dequantize_later }
end
return rules

-- Decides which floats are stored in f32 although the model's precision has 16 bits.
--
-- An elementwise kernel reads and writes any dtype, and most others have one. So a value stays in f32 where its readers
-- gain by that, and no cast has to be launched for it. Angles and what becomes an integer stay in f32 even so.
local lists = require("lists")
local quantization = require("model.quantization")
local terms = require("model.passes.terms")

---@class PrecisionPolicy
---@field dtype string the model's
---@field private keep_f32 table<string, boolean>
---@field private demands table<Value, integer>
---@field private huge table<Value, boolean>
---@field private exact table<Value, boolean> a reader needs digits of it that 16 bits may lack
---@field private counted table<Value, boolean> it comes from wide integers and constants alone
local Precision = {}
Precision.__index = Precision

Precision.IS_FLOAT = { f32 = true, f16 = true, bf16 = true, f64 = true }
Precision.F16_MAX = 65504.0
Precision.F16_LEAST_NORMAL = 2.0 ^ -14
local F16_WHOLE_NUMBERS = 2048 -- it holds each up to here
local MAX_EXACT_DEPTH = 4 -- of a product that may give angles, as positions times frequencies does

-- What a value's readers ask of it. The least demand of any reader counts.
local NARROW = 0 -- f32 would need a cast
local EITHER = 1
local RATHER_WIDE = 2 -- f32 would be more accurate
local WIDE = 3 -- 16 bits would need a cast

-- These give their first input's dtype, so they hand on their result's demand.
local HANDS_ON =
  { reshape = true, transpose = true, slice = true, concat = true, pad = true, expand = true, tile = true }
-- So do these, but a layer before them should not write all its result in f32 for their sake.
local TAKES_ANY_FLOAT = { gather = true, top_k = true, cumsum = true }

-- The error of these grows with their argument, and not with their result.
local MAGNIFIES =
  { sin = true, cos = true, floor = true, ceil = true, round = true, trunc = true, mod = true, fmod = true }
local IS_WIDE_INTEGER = { i32 = true, i64 = true }

---@param node GraphNode
---@return boolean # it is no layer, and its result has the digits and the range of its inputs
local function keeps_digits(node)
  return HANDS_ON[node.op] or TAKES_ANY_FLOAT[node.op] or node.op == "elementwise"
end

---@param node GraphNode
---@return boolean
function Precision:keeps(node)
  for _, origin in ipairs(node.origins) do
    if self.keep_f32[origin.name] then
      return true
    end
  end
  local shape = (node.op == "matmul" or node.op == "linear") and self.exact[node.outputs[1]] and node.inputs[1].shape
  return shape and shape[#shape] <= MAX_EXACT_DEPTH or false
end

---@private
---@param node GraphNode
---@return boolean # its inputs must not be rounded to 16 bits
function Precision:reads_exactly(node)
  for _, part in ipairs(node.op == "elementwise" and terms.parts(node.attrs.result) or {}) do
    if MAGNIFIES[part.call] or IS_WIDE_INTEGER[part.call] then
      return true
    end
  end
  local result = node.outputs[1]
  return self.exact[result] and Precision.IS_FLOAT[result.dtype]
    and (keeps_digits(node) or node.op == "reduce" or self:keeps(node)) or false
end

---@private
---@param node GraphNode
---@return boolean
function Precision:gives_counted(node)
  local has_count = false
  for index, input in ipairs(keeps_digits(node) and node.inputs or {}) do
    local is_data = not input.constant and input.dtype ~= "bool" and (index == 1 or node.op ~= "gather")
    if is_data and not (IS_WIDE_INTEGER[input.dtype] or self.counted[input]) then
      return false
    end
    has_count = has_count or is_data
  end
  return has_count
end

---@param node GraphNode an elementwise one
---@return boolean # it has a number that f16 may round to zero, as an epsilon that guards a division
local function has_tiny_number(node)
  for _, part in ipairs(terms.parts(terms.of(node))) do
    local number = part.number or part.constant and part.constant.count == 1 and part.constant:at(0)
    if number and number ~= 0 and math.abs(number) < Precision.F16_LEAST_NORMAL then
      return true
    end
  end
  return false
end

---@private
---@param node GraphNode
---@return integer # on its inputs
function Precision:demand_of(node)
  local result = node.outputs[1]
  local on_result = Precision.IS_FLOAT[result.dtype] and self.demands[result] or RATHER_WIDE
  if self:keeps(node) then
    return node.op == "elementwise" and RATHER_WIDE or WIDE
  elseif node.op == "elementwise" or node.op == "argmax" then
    return on_result >= RATHER_WIDE and RATHER_WIDE or EITHER
  elseif node.op == "reduce" then -- squares overflow f16 long before their mean does
    return on_result >= EITHER and RATHER_WIDE or NARROW
  elseif TAKES_ANY_FLOAT[node.op] then
    return math.min(on_result, RATHER_WIDE)
  end
  return (HANDS_ON[node.op] or node.op == "softmax") and on_result or NARROW
end

---@param number number?
---@return boolean
local function overflows_f16(number)
  return number ~= nil and math.abs(number) > Precision.F16_MAX and math.abs(number) < math.huge
end

---@param term table of an elementwise node
---@param seen table<table, boolean>
---@return boolean
local function has_huge_number(term, seen)
  seen[term] = true
  for _, argument in ipairs(term.arguments or {}) do
    if not seen[argument] and has_huge_number(argument, seen) then
      return true
    end
  end
  return overflows_f16(term.number)
end

---Whether a value comes from a constant that is finite and too large for f16, as a mask's is.
---@param value Value
---@return boolean
function Precision:is_huge(value)
  if self.huge[value] == nil and value.constant and Precision.IS_FLOAT[value.dtype] then
    local least, most = value.constant:range()
    self.huge[value] = overflows_f16(least) or overflows_f16(most)
  end
  return self.huge[value] == true
end

---@private
---@param node GraphNode
---@return boolean
function Precision:gives_huge(node)
  if not Precision.IS_FLOAT[node.outputs[1].dtype] or not keeps_digits(node) then
    return false
  end
  local huge_inputs = lists.filter(node.inputs, function(input)
    return self:is_huge(input)
  end)
  return #huge_inputs > 0 or has_huge_number(node.attrs.result or { number = node.attrs.value }, {})
end

---@param graph Graph
---@param options LowerOptions
---@return PrecisionPolicy
function Precision.new(graph, options)
  local demands = {}
  local self = { dtype = options.precision or "f16", keep_f32 = options.keep_f32 or {}, demands = demands, huge = {} }
  self.exact, self.counted = {}, {}
  setmetatable(self, Precision)
  local is_wide_output = {}
  for _, output in ipairs(graph.outputs) do
    is_wide_output[output.value] = output.value.dtype == "f32" or output.value.dtype == "f64"
    demands[output.value] = is_wide_output[output.value] and WIDE or EITHER
  end
  for index = #graph.nodes, 1, -1 do
    local node = graph.nodes[index]
    local demand, is_exact = self:demand_of(node), self:reads_exactly(node)
    for _, input in ipairs(node.inputs) do
      self.exact[input] = self.exact[input] or is_exact
      if demand == NARROW or not is_wide_output[input] then -- an output needs its cast, whoever else can do without
        demands[input] = math.min(demands[input] or demand, demand)
      end
    end
    local x_scale = quantization.IS_INTEGER_LAYER[node.op] and node.inputs[quantization.DEVICE_X_SCALE]
    if x_scale then
      self.exact[x_scale] = true
    end
  end
  for _, node in ipairs(graph.nodes) do
    self.huge[node.outputs[1]] = self.dtype == "f16" and self:gives_huge(node)
    self.counted[node.outputs[1]] = self:gives_counted(node)
    if node.op == "dynamic_quantize" then -- the product of two scales may be too small for f16
      self.counted[node.outputs[2]] = true
    end
  end
  return self
end

---@param node GraphNode
---@return string # in which a layer takes its inputs and weights
function Precision:of_layer(node)
  return self:keeps(node) and "f32" or self.dtype
end

---A memory-bound kernel takes f32 as it comes, since a cast before it would cost as much as one after it.
---@param node GraphNode
---@param x View
---@return string
function Precision:of_streaming(node, x)
  if x.dtype == "i8" or x.dtype == "u8" then
    return (node.op == "pool" or node.op == "resize") and x.dtype or "f32"
  end
  return x.dtype == self.dtype and self:of_layer(node) or "f32"
end

---A long sum is worth a cast before it, since it may pass the range of f16, or count further than f16 can.
---@param node GraphNode
---@param x View
---@param extent integer of each sum
---@return string
function Precision:of_sum(node, x, extent)
  local value = node.outputs[1]
  local is_wide = self:is_exact(value) or extent > F16_WHOLE_NUMBERS and self.demands[value] >= EITHER
  return is_wide and "f32" or self:of_streaming(node, x)
end

---@param value Value
---@return boolean # some reader needs it in f32, and the file has it so
function Precision:is_exact(value)
  return self.exact[value] and (value.dtype == "f32" or value.dtype == "f64") or false
end

---@param value Value
---@return boolean # every reader needs it in f32
function Precision:must_be_wide(value)
  return self.demands[value] == WIDE
end

---@param node GraphNode an elementwise one
---@return string # in which its result is stored
function Precision:of_elementwise(node)
  local value = node.outputs[1]
  local demand = self.demands[value]
  if not Precision.IS_FLOAT[value.dtype] or value.dtype == "f64" and demand >= EITHER then
    return value.dtype
  end
  local may_not_fit = self:is_huge(value) or self.counted[value]
    or self.dtype == "f16" and node.op == "elementwise" and (node.attrs.result.call == "exp" or has_tiny_number(node))
  return (demand >= (may_not_fit and EITHER or RATHER_WIDE) or self:is_exact(value)) and "f32" or self:of_layer(node)
end

---@param node GraphNode a concatenation
---@return string # in which its parts are to be written
function Precision:of_concat(node)
  local value = node.outputs[1]
  for _, part in ipairs(node.inputs) do
    if part.producer and part.producer.op == "elementwise" and self.demands[value] == RATHER_WIDE then
      return self:of_elementwise(node)
    end
  end
  local float = (self:must_be_wide(value) or self:is_exact(value)) and "f32" or self:of_layer(node)
  return Precision.IS_FLOAT[value.dtype] and float or value.dtype
end

---@param constant Tensor
---@param node GraphNode the elementwise one that reads it
---@param views View[] of all its inputs
---@param result string the dtype that it writes
---@return string # in which the constant is stored: 16 bits only where the rest is as coarse, and its range fits
function Precision:of_constant(constant, node, views, result)
  local finer = lists.filter(views, function(view)
    return not view:is_constant() and (view.dtype == "f32" or view.dtype == "f64" or IS_WIDE_INTEGER[view.dtype])
  end)
  if constant.dtype ~= "f32" or result ~= "f16" and result ~= "bf16" or #finer > 0 or self:reads_exactly(node) then
    return constant.dtype
  end
  local least, most = constant:range()
  local largest = math.max(-(least or 0), most or 0)
  local keeps_its_digits = largest == 0 or largest >= Precision.F16_LEAST_NORMAL * 2 ^ 10
  return largest <= Precision.F16_MAX and keeps_its_digits and result or "f32"
end

return Precision

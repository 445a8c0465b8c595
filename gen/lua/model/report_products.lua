-- Says, for a model that has anything quantised, how each of its products runs.
local lists = require("lists")
local plans = require("model.plan")
local quantization = require("model.quantization")
local words = require("words")

local products = {}

local IS_PRODUCT = {}
for op in ([[Conv ConvTranspose Gemm MatMul Einsum Attention LSTM GRU RNN
  QLinearConv QLinearMatMul QGemm ConvInteger MatMulInteger MatMulNBits
  MatMulIntegerToFloat DynamicQuantizeMatMul MultiHeadAttention]]):gmatch("%S+") do
  IS_PRODUCT[op] = true
end
local IS_FLOAT = {
  linear = true, conv = true, matmul = true, separable = true, conv_transpose = true, attention = true,
  first_layer = true, inverted_residual = true, norm_linear = true,
}
local ON_TENSOR_CORES = "on integer tensor cores"

---@param step PlanStep
---@param origin Origin
---@return string? verdict
---@return boolean? is_about_quantization
local function verdict_on(step, origin)
  if quantization.IS_INTEGER_LAYER[step.operation] then
    local groups = plans.field(step, "groups")
    local is_depthwise = groups and groups == plans.field(step, "in_channels")
    return is_depthwise and "in integers, without tensor cores, since it is depthwise" or ON_TENSOR_CORES, true
  elseif step.operation == "packed_linear" then
    return ("with %d-bit weights, multiplied in 16-bit floats"):format(plans.field(step, "w.bits")), true
  elseif step.operation == "first_layer" and plans.field(step, "w").dtype == "i8" then
    return ON_TENSOR_CORES, true
  elseif IS_FLOAT[step.operation] then
    return "in floats, since " .. (origin.why_float or "neither factor is quantised"), origin.why_float ~= nil
  end
end

---@class ProductVerdict
---@field origin Origin
---@field text string

---@param plan Plan
---@return ProductVerdict[] # in the order of the steps; empty if nothing is quantised
function products.verdicts(plan)
  local verdicts, is_listed, has_quantization = {}, {}, false
  for _, step in ipairs(plan.steps) do
    for _, origin in ipairs(step.origins) do
      local text, is_about_quantization = verdict_on(step, origin)
      if text and IS_PRODUCT[origin.op] and not is_listed[origin] then
        is_listed[origin], has_quantization = true, has_quantization or is_about_quantization or false
        table.insert(verdicts, { origin = origin, text = text })
      end
    end
  end
  return has_quantization and verdicts or {}
end

---@param verdicts ProductVerdict[]
---@param targets Target[]
---@return string[] # a line for each way of running, with the number of products that take it
function products.summary(verdicts, targets)
  local counts, texts = {}, {}
  for _, verdict in ipairs(verdicts) do
    counts[verdict.text] = (counts[verdict.text] or 0) + 1
    lists.include(texts, verdict.text)
  end
  local lines = lists.map(texts, function(text)
    return ("  %s %s"):format(words.counted(counts[text], "product"), text)
  end)
  for _, target in ipairs(counts[ON_TENSOR_CORES] and targets or {}) do
    lines[#lines + 1] = not target.mma.i8 and ("  %s has no such cores, and uses dp4a"):format(target.name) or nil
  end
  return lines
end

return products

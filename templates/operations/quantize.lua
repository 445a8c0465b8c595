-- y = saturate(round(x / scale) + zero), as ONNX's QuantizeLinear, from floats to either 8-bit type.
--
-- The class `dynamic` first finds the scale and the zero point from the range of x, as DynamicQuantizeLinear does.
-- Its one tile has all of x as its depth. If the runtime splits that, each block leaves the range of its part, and in
-- the second launch each block merges those and quantises its part.
local elements = require("common.elements")
local flow = require("common.flow")
local lists = require("common.lists")
local memory = require("common.memory")
local quantized = require("common.quantized")
local reduce = require("common.reduce")
local split = require("common.split")
local walk = require("common.walk")

local PRECISIONS = { "f32", "f16", "bf16" }
local THREADS, UNROLL = 256, 4
local WARPS = THREADS // 32
local RANGE_BYTES = 8 -- the largest of x and the largest of -x

local PARAMS = kiln.params("quantize", {
  { "walk", walk.params },
  { "bytes", quantized.params }, -- here its factor is the scale itself
  { "tiles", "u32" }, -- 1
  { "found_scale", "ptr" },
  { "found_zero", "ptr" },
})

---@param kernel Kernel
---@param args Args
---@param access Access
---@param values Register[] overwritten
---@param scale Register
---@param zero Register f32, of the unsigned byte
local function store_quantized(kernel, args, access, values, scale, zero)
  for _, value in ipairs(values) do
    ptx [[ div.rn.f32 $value, $value, $scale; ]]
  end
  quantized.round(values, "1.0", zero)
  local words = quantized.saturate(values, args.bytes.sign_bits)
  quantized.writer(kernel, args.bytes):store_words("global", words, #values, access.y, access.inside)
end

---@param kernel Kernel
---@param args Args
---@param accesses Access[]
---@return Register[][] values of each access, which are zero outside x
local function load(kernel, args, accesses)
  walk.locate(args.walk, accesses, { "y", "x" }, 0, 1)
  return lists.map(accesses, function(access)
    return elements.of(kernel, "input"):load("global.nc", access.width, access.x, access.inside)
  end)
end

---@type WalkBody
local function quantize_statically(kernel, args, accesses)
  local zero = kiln.register("f32", "zero")
  ptx [[ cvt.rn.f32.u32 $zero, ${args.bytes.zero}; ]]
  for at, values in ipairs(load(kernel, args, accesses)) do
    store_quantized(kernel, args, accesses[at], values, args.bytes.factor, zero)
  end
end

---Gives every thread of the block the largest of each of two values.
---@param thread Thread
---@param range Register[]
local function share_range(thread, range)
  reduce.across_lanes(reduce.MAX, range, 32)
  memory.store("shared", "f32", range, memory.shared(thread.warp * RANGE_BYTES), thread.lane:eq(0))
  ptx [[ bar.sync 0; ]]
  memory.load_into("shared", "f32", range, memory.shared(thread % WARPS * RANGE_BYTES))
  reduce.across_lanes(reduce.MAX, range, WARPS)
end

---@param args Args
---@param thread Thread
---@param range Register[]
---@return Register scale
---@return Register zero
local function scale_and_zero(args, thread, range)
  local scale, zero, is_flat = kiln.register("f32", "scale"), kiln.register("f32", "zero"), pred.variable()
  ptx [[
    add.rn.f32  $scale, ${range[1]}, ${range[2]};
    div.rn.f32  $scale, $scale, 255.0;
    setp.eq.f32 $is_flat, $scale, 0.0;
    selp.f32    $scale, 1.0, $scale, $is_flat;
    div.rn.f32  $zero, ${range[2]}, $scale;
    min.f32     $zero, $zero, 255.0;
    cvt.rni.f32.f32 $zero, $zero;
  ]]
  local is_first = thread:eq(0, split.index():eq(0))
  memory.store("global", "f32", { scale }, args.found_scale, is_first)
  memory.store("global", "u8", quantized.saturate({ zero }, args.bytes.sign_bits), args.found_zero, is_first)
  return scale, zero
end

---@param name string
---@param width integer elements in one access
---@return Variant
local function dynamic_variant(name, width)
  local step = THREADS * UNROLL * width
  local function body(kernel, args, thread)
    local launch, range = args.launch, memory.zeros("f32", 2, "range") -- it always includes zero
    local first, last = split.range(args, args.walk.count)
    local function each_access(visit)
      flow.do_range(first, last, step, function(start)
        local accesses = {}
        for unrolled = 1, UNROLL do
          local index = start + (thread + (unrolled - 1) * THREADS) * width
          accesses[unrolled] = { width = width, index = index, inside = index:lt(last) }
        end
        for at, values in ipairs(load(kernel, args, accesses)) do
          visit(accesses[at], values)
        end
      end)
    end

    flow.when(launch.finishing:eq(0), function()
      kiln.phase("Find the range of the block's part")
      each_access(function(_, values)
        for _, value in ipairs(values) do
          local negated = kiln.register("f32", "negated")
          ptx [[ neg.f32 $negated, $value; ]]
          reduce.MAX.combine(range[1], value)
          reduce.MAX.combine(range[2], negated)
        end
      end)
    end, function()
      kiln.phase("Merge the ranges of all parts")
      flow.for_range(thread, launch.splits, THREADS, function(index)
        for side, bound in ipairs(memory.load("global.nc", "f32", 2, split.partials(args, RANGE_BYTES, index))) do
          reduce.MAX.combine(range[side], bound)
        end
      end)
    end)
    share_range(thread, range)
    flow.when(launch.splits:gt(1, launch.finishing:eq(0)), function()
      memory.store("global", "f32", range, split.partials(args, RANGE_BYTES, split.index()), thread:eq(0))
      ptx [[ ret; ]]
    end)

    kiln.phase("Quantise the block's part")
    local scale, zero = scale_and_zero(args, thread, range)
    each_access(function(access, values)
      store_quantized(kernel, args, access, values, scale, zero)
    end)
  end
  return {
    name = name,
    threads = THREADS,
    shared = WARPS * RANGE_BYTES,
    requires = width > 1 and { { "run", at_least = width } } or nil,
    grid = { { "tiles", 1 } },
    depth = { "count", step },
    partial_bytes = RANGE_BYTES,
    finishes_in_splits = true,
    cost = { -- a step stands for both passes, each of which waits for its loads
      setup_instructions = 120,
      step_instructions = UNROLL * (50 + 16 * width),
      step_bytes = 5 * step,
      steps_in_flight = 0.5,
    },
    body = body,
  }
end

kiln.operation {
  name = "quantize",
  class = "static",
  precisions = PRECISIONS,
  params = PARAMS,
  variants = function(cell)
    return { walk.variants(cell.precision.input.per_vector, quantize_statically) }
  end,
}

kiln.operation {
  name = "quantize",
  class = "dynamic",
  precisions = PRECISIONS,
  params = PARAMS,
  variants = function(cell)
    return { dynamic_variant("vectors", cell.precision.input.per_vector), dynamic_variant("general", 1) }
  end,
}

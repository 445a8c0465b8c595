-- Optimises a graph. docs/model-passes.md describes the passes. Each is right alone, and leaves the graph tidy.
local Rewriter = require("model.passes.rewriter")

local passes = {}

---@class PassOptions
---@field optimise boolean? false runs only the passes that 16-bit floats and quantised models need
---@field precision string? of the floats inside the model; default: f16
---@field keep_f32 table<string, boolean>? names of ONNX nodes
---@field packing WeightPacking? for the weights of linear layers
---@field devices OfflineDevice[]? that the model is baked for; without them, no pass counts on a tuned kernel
---@field known Catalog? comes with the devices

---Gives what replaces y, the first output of its node, or nothing if the rule does not apply.
---@alias RewriteRule fun(edit: Rewriter, y: Value, node: GraphNode): Value?

---The rules for each primitive, which are tried in order. Or, a function that changes the graph itself.
---@alias Pass table<string, RewriteRule[]>|fun(graph: Graph, options: PassOptions)

---@type { name: string, guards_range: boolean?, always: boolean? }[]
local ORDER = {
  { name = "no_ops" },
  { name = "moves" },
  { name = "duplicates" },
  { name = "pads" },
  { name = "activations" },
  { name = "norms", guards_range = true },
  { name = "quantized_moves" },
  { name = "integer_layers", always = true },
  { name = "pads" },
  { name = "attention" },
  { name = "weights" },
  { name = "embeddings" },
  { name = "epilogues" },
  { name = "requantization", always = true },
  { name = "first_layers" },
  { name = "quantized_arithmetic", always = true },
  { name = "separable" },
  { name = "inverted_residual" },
  { name = "shortcuts" },
  { name = "siblings" },
  { name = "duplicates" },
  { name = "masks", guards_range = true },
  { name = "chains" },
}

---@param graph Graph
---@param options PassOptions
function passes.run(graph, options)
  graph:tidy()
  for _, entry in ipairs(ORDER) do
    if options.optimise ~= false or entry.always or entry.guards_range and options.precision ~= "f32" then
      local pass = require("model.passes." .. entry.name) ---@type Pass
      if type(pass) == "function" then
        pass(graph, options)
      else
        Rewriter.run(graph, pass)
      end
    end
  end
end

return passes

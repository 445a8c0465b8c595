---@meta
-- What the generator gives templates, and what they give it. docs/templates.md explains how they fit together.

---@alias Register string as PTX spells it, with its %

---@class Activation
---@field name string
---@field aliases string[]?
---@field apply fun(v: Register, real: Real, slope: Register) rewrites the register in place
---@field is_cheap boolean? it takes only a few instructions, so an epilogue never saves code by looping over it
---@field selector integer? set by the generator: what a kernel with several activations branches on
---@field where string? set by the generator
---@field is_users boolean? set by the generator

---@class Cell
---@field precision Precision
---@field target Target

---One entry point, as a variant's body sees it.
---@class Kernel: Cell
---@field name string
---@field activations Activation[] those of the cells that it serves
---@field all_activations Activation[] all that the manifest gives the operation
---@field fused FusedExpression? takes the activation's place in its epilogue

---@alias Axis { [1]: string, [2]: integer } a parameter, and how much of it one block or step covers

---@class Requirement
---@field [1] string a parameter
---@field multiple_of integer?
---@field at_least integer?
---@field at_most integer?
---@field equals integer?

---What one block demands; docs/selection.md defines each.
---@class Cost
---@field setup number?
---@field step number?
---@field latency number?
---@field merge number?
---@field setup_instructions number?
---@field step_instructions number?
---@field setup_bytes number?
---@field step_bytes number?
---@field step_weight_bytes number?
---@field steps_in_flight number?
---@field step_wgmma number?

---The parameters that describe a tensor read by TMA, and the box that one copy moves.
---@class TensorMap
---@field address string
---@field columns string
---@field rows string
---@field batches string
---@field row_bytes string
---@field batch_bytes string
---@field box_columns integer
---@field box_rows integer

---How many threads share a row, where a block takes several rows. docs/templates.md gives the rule.
---@class TeamSize
---@field [1] string the parameter with a row's length
---@field per_access integer elements in one load
---@field per_thread integer the most elements for one thread, until a team is as large as it can be
---@field min_threads integer in a team, if the row has a load for each
---@field max_threads integer? in a team; default: the whole block

---@class Variant
---@field name string "general" must take every problem
---@field aliases string[]? former names, which manifests and kiln_force_variant still take
---@field kernel string? its entry's name, for variants that several operations or precisions share
---@field threads integer
---@field min_resident (integer|fun(kernel: Kernel): integer)? blocks that ptxas must leave registers for
---@field shared integer? bytes of `smem`
---@field shared_alignment integer?
---@field requires Requirement[]?
---@field grid Axis[] fastest first
---@field team TeamSize? divides the tile of the grid's first axis by the size of a team
---@field depth Axis? what one block loops over
---@field partial_bytes integer? per block, if the depth may be split among blocks
---@field finishes_in_splits boolean? the second launch of a split depth has a block for each split too
---@field persistent boolean?
---@field tensor_maps TensorMap[]?
---@field arch_suffix string?
---@field ptx_version string?
---@field cost Cost?
---@field body fun(kernel: Kernel, args: Args, thread: Thread)

---@class Operation
---@field name string
---@field aliases string[]?
---@field class string?
---@field layout string?
---@field precisions string[]? default: f32, f16, bf16 and f64
---@field activations "shared"|"each"|nil one kernel branches among them, or each gets its own
---@field optional boolean? the runtime has another way, so no general variant is needed
---@field params Params|table[]
---@field variants Variant[]|fun(cell: Cell): Variant[]

---@class Kiln
---@field activation fun(activation: Activation)
---@field operation fun(operation: Operation)
---@field params fun(name: string, fields: table[]): Params an argument block that several operations share
---@field group fun(name: string, fields: table[]): Params fields that several blocks embed
---@field extended fun(block: Params, field: table): Params a new argument block with one more field at its end
---@field unique fun(stem: string): string a name that nothing else in the kernel has
---@field register fun(kind: string|ElementType, stem: string?): Register a new one, for floating-point math or raw bits
---@field registers fun(kind: string|ElementType, count: integer, stem: string?): Register[]
---@field phase fun(title: string) writes a comment, with the template's line, into the PTX
kiln = {}

---@type IntegerType, IntegerType, IntegerType, IntegerType
u32, s32, u64, s64 = nil, nil, nil, nil

---@type PredicateType
pred = nil

---@param text string
---@param ... any
function ptx(text, ...) end

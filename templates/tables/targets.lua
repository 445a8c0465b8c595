-- The GPUs that Kiln can bake for, oldest first.

---@class Target
---@field name string
---@field aliases string[]?
---@field sm integer
---@field default boolean? baked when a manifest names no targets
---@field exact boolean? a Tegra: it loads only its own cubins, and no other device gets them
---@field ptxas string the pinned release: 12.6 is JetPack 6's, and 13.0 serves what that does not know
---@field ptx_version string the lowest that has all that the templates use there
---@field shared_per_sm integer
---@field shared_per_block integer
---@field portable_shared integer of that, what every GPU has that loads its cubins: those of sm_80 also serve 8.6 and 8.9
---@field shared_reserved integer bytes that the driver takes from each block
---@field threads_per_sm integer
---@field blocks_per_sm integer
---@field multiprocessors integer of a typical device, for which a model's kernels are chosen unless a manifest names one
---@field rates { tensor: integer, f32: integer, f64: integer, wgmma: integer? } nominal multiply-adds a cycle
---@field figures table<string, number> for the cost rule
---@field cp_async boolean it copies from global to shared memory without registers
---@field nan_min_max boolean min and max have the .NaN form, for f32 and for pairs of 16-bit values
---@field packed_cvt boolean cvt rounds to bf16, and rounds two values into one word
---@field mma table<string, boolean> the types that mma.sync multiplies
---@field mma_depth_bytes integer? of each row of A that one mma.sync takes
---@field wgmma boolean it has Hopper's warpgroup mma, and TMA to feed it

local KIB = 1024

---@type table[]
local ROWS = {
  -- sm  ptxas   PTX    shared threads blocks tensor f32  f64
  {  72, "12.6", "6.5",  96,   2048,   32,       0,  64,  2, exact = true },
  {  75, "12.6", "6.5",  64,   1024,   16,     512,  64,  2, default = true },
  {  80, "12.6", "7.4", 164,   2048,   32,    1024,  64, 32, default = true },
  {  86, "12.6", "7.4", 100,   1536,   16,     512, 128,  2, default = true },
  {  87, "12.6", "7.4", 164,   1536,   16,    1024, 128,  2, default = true, exact = true },
  {  89, "12.6", "7.8", 100,   1536,   24,     512, 128,  2 },
  {  90, "12.6", "7.8", 228,   2048,   32,    1280, 128, 64, default = true, wgmma = 2048, aliases = { "sm_90a" } },
  { 100, "13.0", "8.6", 228,   2048,   32,    1024, 128, 64, default = true },
  { 103, "13.0", "8.8", 228,   2048,   32,    1024, 128,  2 },
  { 110, "13.0", "9.0", 228,   1536,   24,    1024, 128,  2, default = true },
  { 120, "13.0", "8.7", 100,   1536,   24,     512, 128,  2, default = true },
  { 121, "13.0", "8.8", 100,   1536,   24,     512, 128,  2 },
}

-- Of AGX Xavier, T4, A100, RTX 3090, Orin Nano, RTX 4090, H100, B200, B300, Thor, RTX 5090 and DGX Spark.
local MULTIPROCESSORS = {
  [72] = 8, [75] = 40, [80] = 108, [86] = 82, [87] = 8, [89] = 128, [90] = 132, [100] = 148, [103] = 148, [110] = 20,
  [120] = 170, [121] = 48,
}

-- What the cost rule takes each target's hardware to be; docs/selection.md defines the figures.
-- `make calibrate` writes a target's row from timings. A target that has none yet takes the nominal one.
local FIGURE_NAMES =
  { "l2_bytes", "dram_bytes", "l2_kib", "latency", "launch", "block", "merge", "issue", "lone_issue", "wgmma", "overlap" }

---@type table<string, number[]>
local FIGURE_ROWS = {
  nominal = { 32, 10, 256, 600, 5000, 1500, 300, 2, 3, 1, 0.3 },
  sm_87 = { 38, 8.80, 256, 800, 2750, 1318, 292, 2.36, 3.60, 1.00, 0.15 }, -- from modelled times
}

---@param name string
---@return table<string, number>
local function figures_of(name)
  local figures = {}
  for index, value in ipairs(FIGURE_ROWS[name] or FIGURE_ROWS.nominal) do
    figures[FIGURE_NAMES[index]] = value
  end
  return figures
end

---@type Target[]
local targets = {}
for index, row in ipairs(ROWS) do
  local sm, ptxas, ptx_version, shared, threads, blocks, tensor, f32, f64 = table.unpack(row)
  local since_turing, since_ampere = sm >= 75, sm >= 80
  local reserved = since_ampere and KIB or 0
  targets[index] = {
    name = "sm_" .. sm,
    aliases = row.aliases,
    sm = sm,
    default = row.default,
    exact = row.exact,
    ptxas = ptxas,
    ptx_version = ptx_version,
    shared_per_sm = shared * KIB,
    shared_per_block = shared * KIB - reserved,
    portable_shared = (sm == 80 and 100 or shared) * KIB - reserved,
    shared_reserved = reserved,
    threads_per_sm = threads,
    blocks_per_sm = blocks,
    multiprocessors = MULTIPROCESSORS[sm],
    rates = { tensor = tensor, f32 = f32, f64 = f64, wgmma = row.wgmma },
    figures = figures_of("sm_" .. sm),
    cp_async = since_ampere,
    nan_min_max = since_ampere,
    packed_cvt = since_ampere,
    mma = { f16 = since_turing, bf16 = since_ampere, tf32 = since_ampere, i8 = since_turing, u8 = since_turing },
    mma_depth_bytes = since_ampere and 32 or since_turing and 16 or nil,
    wgmma = row.wgmma ~= nil,
  }
end
return targets

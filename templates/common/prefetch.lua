-- Starts what kiln_prefetch asked for, such as the next layer's weights, on its way to L2. DRAM would otherwise be idle
-- from the end of a kernel's last loads until the next kernel has started.
local flow = require("common.flow")

local prefetch = { LINE_BYTES = 128 }

prefetch.params = kiln.group("prefetch", {
  { "first", "ptr" },
  { "pitch_bytes", "u32" },
  { "lines", "u32" }, -- of all the rows
  { "row_lines", "divisor" },
})

local SHARING_BLOCKS = 8

---One thread's share, after its own stores. Only the grid's last blocks take part, since an earlier one would delay
---the others.
---@param params Args the kernel's group of these
---@param thread Int
---@param threads Operand in the block
function prefetch.from_thread(params, thread, threads)
  local blocks = u32("%nctaid.x")
  local from_end = blocks - 1 - u32("%ctaid.x")
  local first = from_end:lt(SHARING_BLOCKS):select(from_end * threads + thread, params.lines)
  flow.for_range(first, params.lines, blocks:min(SHARING_BLOCKS) * threads, function(index)
    local row, line = index:divmod(params.row_lines)
    local address = params.first + row * u64(params.pitch_bytes) + line * u64(prefetch.LINE_BYTES)
    ptx [[ prefetch.global.L2 [$address]; ]]
  end)
end

---Comes after a kernel's stores, where every thread of the block arrives.
---@param params Args the kernel's group of these
---@param thread Int
---@param threads integer in the block
function prefetch.for_next_kernel(params, thread, threads)
  kiln.phase("Prefetch for the next kernel")
  ptx [[ bar.sync 0; ]] -- so that none of the block's stores waits behind it
  prefetch.from_thread(params, thread, threads)
end

return prefetch

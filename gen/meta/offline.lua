---@meta
-- host.offline: the runtime itself, which says what a descriptor would launch on a device that is not here.

---How to fill one operation's descriptor. The blank one points into the layout, which must outlive its copies.
---@class DescriptorLayout
---@field blank string the bytes that the defaults function gives
---@field members table<string, { offset: integer, type: string }> by their names in C

---What a kiln_expression holds, but for the offsets.
---@class ExpressionTable
---@field function_name string
---@field layer string?
---@field layer_args_sizes integer[]
---@field tensors { name: string, is_per_channel: boolean? }[]
---@field signatures integer[] their rows, one after another
---@field scalars string[]

---@class ChosenKernel
---@field row string as bundle.row_name spells it
---@field blocks integer
---@field splits integer
---@field cycles number modelled; zero if the variant states no cost

---@class Prepared: ChosenKernel[]
---@field scratch_bytes integer

---@class OfflineHandle
---@field prepare fun(self: OfflineHandle, descriptor: string): Prepared?, string?, string? or the error and status

---@class Offline
---@field dtypes table<string, integer> each kiln_dtype by name
---@field open fun(tables: BundleTables, sm: integer, multiprocessors: integer, name: string?): OfflineHandle
---@field operation_layout fun(name: string): DescriptorLayout? of kiln_NAME_desc
---@field expression_layout fun(table: ExpressionTable): DescriptorLayout
---@field user_layout fun(name: string, class: string, layout: string, args_size: integer): DescriptorLayout, integer
---The second result is where the argument block starts; its members are for the caller to add.
---@field pack_weights fun(w: Tensor, bits: integer, group_size: integer, zero_points: boolean, dtype: string): ...
---The words, the scales in that dtype, and perhaps the zeros, that kiln_pack_weights makes of a matrix.
---@field words_of_levels fun(bytes: Tensor, bits: integer): Tensor the same words, from levels that lie in order

---@class Host
---@field offline Offline

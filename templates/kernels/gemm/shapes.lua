-- The tiles that GEMM variants are built from, and which of them a precision and a target get.
local lists = require("common.lists")
local mma = require("common.mma")

local shapes = {}

---@type table<string, Shape>
local FOR_MMA = {
  ["128x256"] = { m = 128, n = 256, warps_m = 2, warps_n = 4 },
  ["128x128"] = { m = 128, n = 128, warps_m = 2, warps_n = 2 },
  ["224x64"] = { m = 224, n = 64, warps_m = 2, warps_n = 2 }, -- 14 x 14 pixels or patches, and their multiples
  ["128x96"] = { m = 128, n = 96, warps_m = 4, warps_n = 1 }, -- many networks' widths are multiples of 96
  ["64x96"] = { m = 64, n = 96, warps_m = 4, warps_n = 1 },
  ["128x64"] = { m = 128, n = 64, warps_m = 2, warps_n = 2 },
  ["64x128"] = { m = 64, n = 128, warps_m = 2, warps_n = 2 },
  ["64x64"] = { m = 64, n = 64, warps_m = 2, warps_n = 2 },
  -- Twice the bytes in flight, for a block that has a multiprocessor to itself.
  ["64x64_deep"] = { m = 64, n = 64, warps_m = 2, warps_n = 2, row_bytes = 128 },
  ["128x32"] = { m = 128, n = 32, warps_m = 4, warps_n = 1 },
  ["32x64"] = { m = 32, n = 64, warps_m = 2, warps_n = 2, row_bytes = 128 },
  ["64x32"] = { m = 64, n = 32, warps_m = 4, warps_n = 1 },
  ["32x32"] = { m = 32, n = 32, warps_m = 2, warps_n = 2, row_bytes = 128 },
  ["32x16"] = { m = 32, n = 16, warps_m = 2, warps_n = 1, row_bytes = 128 },
  ["64x16"] = { m = 64, n = 16, warps_m = 2, warps_n = 1 },
  ["128x32_shallow"] = { m = 128, n = 32, warps_m = 4, warps_n = 1, has_one_step = true }, -- a 3 x 3 first layer
}

-- It has half as many barriers, for half as much shared memory again.
local LARGEST_WITH_LONG_STEPS = { m = 128, n = 256, warps_m = 2, warps_n = 4, row_bytes = 128 }

---@type table<string, Shape>
local FOR_FMA = {
  ["128x128"] = { m = 128, n = 128, warps_m = 4, warps_n = 2 },
  ["64x64"] = FOR_MMA["64x64"],
  ["64x16"] = FOR_MMA["64x16"],
}

-- One large tile, one medium and one narrow, for the less common precisions, to keep the bundle small.
local BASIC = { ["128x128"] = true, ["64x64"] = true, ["64x16"] = true }

shapes.GENERAL = FOR_MMA["64x64"]

---@param cell Cell
---@return boolean
function shapes.has_16_bit_mma(cell)
  return cell.precision.input.bits == 16 and mma.is_available(cell)
end

---Plain f16 and bf16 on tensor cores are what most networks run in, so they get every shape and every special variant.
---@param cell Cell
---@return boolean
function shapes.has_every_variant(cell)
  return shapes.has_16_bit_mma(cell) and not cell.precision.is_mixed
end

---@param cell Cell
---@param name string
---@return Shape? # nil if the cell does without it
function shapes.named(cell, name)
  local target = cell.target
  if not mma.is_available(cell) then
    return (name ~= "128x128" or cell.precision.input.bits == 32) and FOR_FMA[name] or nil
  elseif (name == "224x64" or name == "64x64_deep") and not target.cp_async then
    return nil -- its copies would not fit the registers
  elseif name == "128x256" and (target.shared_per_sm < 128 * 1024 or target.wgmma) then
    return nil -- it would not fit, or wgmma does its work
  elseif name == "128x256" and target.portable_shared >= 160 * 1024 then
    return shapes.has_every_variant(cell) and LARGEST_WITH_LONG_STEPS or nil
  end
  return (BASIC[name] or shapes.has_every_variant(cell) or cell.precision.is_integer) and FOR_MMA[name] or nil
end

---Makes a variant of each named shape that the cell has.
---@param cell Cell
---@param names string[]
---@param make fun(name: string, shape: Shape): Variant
---@return Variant[]
function shapes.each(cell, names, make)
  return lists.map(names, function(name)
    local shape = shapes.named(cell, name)
    return shape and make(name, shape)
  end)
end

return shapes

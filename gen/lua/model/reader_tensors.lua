-- ONNX's element types, and its TensorProto as a Tensor.
local tensors = {}

---The tensors that were int4 or uint4 in the file, each with the byte type of its sign.
---@type table<Tensor, "i8"|"u8">
tensors.nibbles = setmetatable({}, { __mode = "k" })

local MAX_RANK = 16
local MAX_ELEMENTS = 1 << 40
local EXTERNAL = 1 -- a value of TensorProto.data_location

---@class OnnxElementType
---@field name string ONNX's
---@field dtype string? Kiln's, if constants of this type can be read
---@field bytes integer? of an element in raw data
---@field list string? the field of TensorProto that holds the elements if raw_data does not
---@field is_signed boolean? for an integer that gets wider
---@field nibbles "i8"|"u8"|nil two elements share a byte, lowest bits first; this is the byte type of their sign
---@field is_widened boolean? Kiln has no such type, so a constant gets a wider one and an input or output is refused

---By their numbers in TensorProto.DataType.
---@type OnnxElementType[]
local TYPES = {
  { name = "float", dtype = "f32", bytes = 4, list = "float_data" },
  { name = "uint8", dtype = "u8", bytes = 1, list = "int32_data" },
  { name = "int8", dtype = "i8", bytes = 1, list = "int32_data" },
  { name = "uint16", dtype = "i32", bytes = 2, list = "int32_data", is_widened = true },
  { name = "int16", dtype = "i32", bytes = 2, list = "int32_data", is_widened = true, is_signed = true },
  { name = "int32", dtype = "i32", bytes = 4, list = "int32_data" },
  { name = "int64", dtype = "i64", bytes = 8, list = "int64_data" },
  { name = "string" },
  { name = "bool", dtype = "bool", bytes = 1, list = "int32_data" },
  { name = "float16", dtype = "f16", bytes = 2, list = "int32_data" },
  { name = "double", dtype = "f64", bytes = 8, list = "double_data" },
  { name = "uint32", dtype = "i64", bytes = 4, list = "uint64_data", is_widened = true },
  { name = "uint64", dtype = "i64", bytes = 8, list = "uint64_data", is_widened = true },
  { name = "complex64" },
  { name = "complex128" },
  { name = "bfloat16", dtype = "bf16", bytes = 2, list = "int32_data" },
  { name = "float8e4m3fn" },
  { name = "float8e4m3fnuz" },
  { name = "float8e5m2" },
  { name = "float8e5m2fnuz" },
  { name = "uint4", dtype = "i32", bytes = 1, list = "int32_data", is_widened = true, nibbles = "u8" },
  { name = "int4", dtype = "i32", bytes = 1, list = "int32_data", is_widened = true, nibbles = "i8" },
  { name = "float4e2m1" },
  { name = "float8e8m0" },
  { name = "uint2" },
  { name = "int2" },
}
local BYTES_IN_LIST = { float_data = 4, int32_data = 4, int64_data = 8, double_data = 8, uint64_data = 8 }

---@param number integer?
---@return OnnxElementType
local function element_type(number)
  return TYPES[number] or { name = ("number %d"):format(number or 0) }
end

---@param element OnnxElementType
---@return nil
---@return string why_not
local function unsupported(element)
  return nil, ("has the element type %s, which Kiln does not support"):format(element.name)
end

---The type of an input or an output.
---@param number integer?
---@return string? dtype
---@return string? why_not
function tensors.dtype(number)
  local element = element_type(number)
  if not element.dtype or element.is_widened then
    return unsupported(element)
  end
  return element.dtype
end

---@param shape integer[]
---@return integer? count
---@return string? why_not
local function count_of(shape)
  if #shape > MAX_RANK then
    return nil, ("has %d axes, and the limit is %d"):format(#shape, MAX_RANK)
  end
  local count, bound = 1, 1.0
  for _, extent in ipairs(shape) do
    count, bound = count * extent, bound * math.max(extent, 1)
    if extent < 0 or bound > MAX_ELEMENTS then
      return nil, ("has the impossible shape [%s]"):format(table.concat(shape, ", "))
    end
  end
  return count
end

---@param text string?
---@return integer?
local function whole_number(text)
  return text and #text <= 18 and text:find("^%d+$") and math.tointeger(tonumber(text)) or nil
end

---@param proto table
---@param bytes integer that the tensor takes
---@param external ExternalFiles
---@return FileSpan?
---@return integer|string? offset or else why not
---@return boolean? is_about_file
local function external_data(proto, bytes, external)
  local keys = {}
  for _, entry in ipairs(proto.external_data or {}) do
    keys[entry.key or ""] = entry.value
  end
  local location = keys.location or ""
  local offset = whole_number(keys.offset or "0")
  local length = whole_number(keys.length or "0") -- some writers give zero for "as long as the tensor"
  if location == "" or not offset or not length then
    return nil, "has external data without a valid location, offset and length"
  elseif length ~= 0 and length ~= bytes then
    return nil, ("has %d bytes of external data, but its shape needs %d"):format(length, bytes)
  end
  local span, why_not = external:open(location)
  if span and offset + bytes <= #span then
    return span, offset
  end
  why_not = why_not or ("it ends after %d bytes; was it cut short?"):format(#span)
  return nil, ("is stored in '%s', but %s"):format(location:sub(1, 200), why_not), true
end

---@param make fun(...): Tensor which raises an error if the tensor passes a limit on constants
---@param ... any
---@return Tensor?
---@return string? why_not
local function within_limits(make, ...)
  local is_made, result = pcall(make, ...)
  return is_made and result or nil, not is_made and ("cannot be read: %s"):format(result) or nil
end

---@param bytes Tensor of one axis
---@param element OnnxElementType
---@param count integer
---@param shape integer[]
---@return Tensor
local function unpacked_nibbles(bytes, element, count, shape)
  local apply, places = host.tensor.apply, host.tensor.new("i32", { 2 }, { 1, 16 })
  local offset = element.nibbles == "i8" and 8 or 0
  local shifted = apply("div", "u8", bytes:reshape({ bytes.count, 1 }), places):reshape({ 2 * bytes.count })
  local unsigned = apply("mod", "u8", apply("add", "u8", shifted:slice({ 0 }, { 1 }, { count }), offset), 16)
  local tensor = apply("sub", "i32", unsigned, offset):reshape(shape)
  tensors.nibbles[tensor] = element.nibbles
  return tensor
end

---@param proto table a TensorProto
---@param external ExternalFiles
---@return Tensor?
---@return string? why_not what is wrong with it, to follow its name in a sentence
---@return boolean? is_about_file the fault lies with a file of external data, which others may share
function tensors.read(proto, external)
  local element, shape = element_type(proto.data_type), proto.dims or {}
  local count, why_not = count_of(shape)
  if not element.dtype then
    return unsupported(element)
  elseif not count then
    return nil, why_not
  elseif count == 0 then
    return within_limits(host.tensor.full, element.dtype, shape, 0)
  end

  local stored = element.nibbles and (count + 1) // 2 or count
  local span, offset, width = proto.raw_data, 0, element.bytes --[[@as integer]]
  if proto.data_location == EXTERNAL then
    local file, place, is_about_file = external_data(proto, stored * width, external)
    if not file then
      return nil, tostring(place), is_about_file
    end
    span, offset = file, place --[[@as integer]]
  else
    if proto[element.list] and (not span or #span == 0) then
      span, width = proto[element.list], BYTES_IN_LIST[element.list]
    end
    local found = span and #span or 0
    if found ~= stored * width then
      local mismatch = "holds %d elements, but its shape [%s] needs %d"
      return nil, mismatch:format(found // width * (element.nibbles and 2 or 1), table.concat(shape, ", "), count)
    end
  end

  if element.nibbles then
    return within_limits(function()
      return unpacked_nibbles(host.onnx.tensor(span, offset, width, false, "u8", { stored }), element, count, shape)
    end)
  end
  local tensor, refusal = within_limits(host.onnx.tensor, span, offset, width, element.is_signed, element.dtype, shape)
  if tensor and element.name == "uint64" and tensor:range() < 0 then
    return nil, "holds a uint64 that is too large for an int64"
  end
  return tensor, refusal
end

return tensors

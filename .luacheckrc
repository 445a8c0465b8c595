std = "lua54"
max_line_length = 120

files["gen"] = { read_globals = { "host" } }

-- Rewriting a PTX block lengthens its lines and pads them with spaces.
local notation = { "ptx", "kiln", "u32", "s32", "u64", "s64", "pred" }
local template = { read_globals = notation, max_line_length = false, ignore = { "61[1-4]" } }
files["templates"] = template
files["templates/onnx"] = { read_globals = { "onnx" }, max_line_length = 120 }
files["tests"] = template
files["tests/host"] = { read_globals = { "host" } }
files["tests/fuzz/model.lua"] = { read_globals = { "host" } }
files["examples/decoding/kernels"] = template
files["examples/extend"] = template
files["examples/extend/kernels/onnx"] = { read_globals = { "onnx" } }

-- These declare the globals for lua-language-server, with empty bodies.
local meta = { globals = { "host", "onnx" }, ignore = { "121", "212", "241" } }
files["gen/meta"] = meta
files["templates/meta"] = meta

-- A recorded manifest gives each cell one line.
files["examples/manifests"] = { max_line_length = false }

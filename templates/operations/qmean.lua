-- y = quantize(mean of dequantize(x) over each image's pixels): global average pooling on bytes, with channels last.
--
-- A block takes a strip of 32 pieces of one image's channels. A piece is a word, or in `general` one byte. A warp's
-- lanes lie across the strip, and the warps take the pixels in turn. At the end of a network an image is so small that
-- a thread issues all its loads at once. The warps then exchange their sums, and one thread finishes each channel.
local elements = require("common.elements")
local flow = require("common.flow")
local grid = require("common.grid")
local memory = require("common.memory")
local quantized = require("common.quantized")
local types = require("tables.types")

local WARPS = 8
local UNROLL = 8 -- loads that a thread has in flight
local SUM_BYTES = 4

---@param kernel Kernel
---@param args Args
---@param top Int the address of the thread's piece in the image's first pixel
---@param first_pixel Int
---@param sums Register[] gain the piece's bytes, read as unsigned, in every WARPS-th pixel
local function add_pixels(kernel, args, top, first_pixel, sums)
  local bytes, sign_bits = elements.of(kernel, types.u8), args.from.sign_bits
  flow.for_range(first_pixel, args.pixels, WARPS * UNROLL, function(start)
    local words = {}
    for index = 1, UNROLL do
      local pixel = start + WARPS * (index - 1)
      words[index] = bytes:words(#sums)
      ptx [[ mov.b32 ${words[index][1]}, $sign_bits;  // past the last pixel, this comes to zeros ]]
      bytes:fetch_into("global.nc", words[index], #sums, top + pixel * args.x_row_bytes, pixel:lt(args.pixels))
    end
    for _, word in ipairs(words) do
      local unsigned = u32(word[1]) ~ sign_bits
      for byte, sum in ipairs(sums) do
        quantized.dot4(types.u8, sum, tostring(unsigned), 1 << 8 * (byte - 1))
      end
    end
  end)
end

---@param kernel Kernel
---@param args Args
---@param thread Thread
---@param piece integer channels that a lane loads at once
local function body(kernel, args, thread, piece)
  kiln.phase("Each warp sums its pixels of the strip")
  local strip_channels = 32 * piece
  local strip, image = grid.position(args, 2)
  local first_channel, sums = strip * strip_channels, memory.zeros("s32", piece, "sum")
  local own_channel = first_channel + thread.lane * piece
  flow.when(own_channel:lt(args.channels), function()
    add_pixels(kernel, args, args.x + image * args.x_image_bytes + u64(own_channel), thread.warp, sums)
  end)
  memory.store("shared", "s32", sums, memory.shared(thread * (piece * SUM_BYTES)))
  ptx [[ bar.sync 0; ]]

  kiln.phase("Thread t adds up channel t of the strip, and stores its mean")
  local channel = first_channel + thread
  flow.return_if(thread:ge(strip_channels) | channel:ge(args.channels))
  local total = s32(0) - s32(args.pixels * args.from.zero)
  for warp = 0, WARPS - 1 do
    total = total + s32(memory.load("shared", "s32", 1, memory.shared((thread + warp * strip_channels) * SUM_BYTES))[1])
  end
  local mean, pixels = kiln.register("f32", "mean"), kiln.register("f32", "pixels")
  ptx [[
    cvt.rn.f32.s32 $mean, $total;         // exact, since it is below 2^24
    cvt.rn.f32.u32 $pixels, ${args.pixels};
    div.rn.f32     $mean, $mean, $pixels;  // a true division, so that a tie between equal scales stays one
  ]]
  quantized.writer(kernel, args.to):store("global", { mean }, args.y + image * args.y_row_bytes + u64(channel))
end

---@param name string
---@param piece integer
---@return Variant
local function variant(name, piece)
  return {
    name = name,
    kernel = "qmean_" .. name, -- the signs of the bytes are parameters
    threads = 32 * WARPS,
    shared = 32 * WARPS * piece * SUM_BYTES,
    requires = piece > 1 and { { "alignment", multiple_of = piece } } or nil,
    grid = { { "channels", 32 * piece }, { "batch", 1 } },
    body = function(kernel, args, thread)
      body(kernel, args, thread, piece)
    end,
  }
end

kiln.operation {
  name = "qmean",
  precisions = { "i8_to_i8", "i8_to_u8", "u8_to_u8", "u8_to_i8" },
  params = {
    { "batch", "u32" }, { "pixels", "u32" }, { "channels", "u32" },
    { "alignment", "u32" }, -- bytes, up to 16, that divide the address and the length of every row of x
    { "x", "ptr" }, { "x_row_bytes", "u64" }, { "x_image_bytes", "u64" },
    { "y", "ptr" }, { "y_row_bytes", "u64" },
    { "from", quantized.params, prefix = "from_" },
    { "to", quantized.params, prefix = "to_" }, -- whose factor is x's scale over y's
  },
  variants = { variant("words", 4), variant("general", 1) },
}

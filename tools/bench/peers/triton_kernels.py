"""Usage: triton_kernels.py WORK SM OUT.cubin

Compiles Triton's kernel for one hot-loop target. It needs no GPU.
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

# The kernels are in Triton's language, where an annotation changes what is compiled.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators


@triton.jit
def finish(sums, bias, y, rows, columns, m, n):
    result = tl.maximum(sums + tl.load(bias + columns, mask=columns < n)[None, :], 0)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(y + rows[:, None] * n + columns[None, :], result.to(y.dtype.element_ty), mask=inside)


@triton.jit
def linear(x, w, bias, y, m, n, k, STEP: tl.constexpr, K_MULTIPLE: tl.constexpr):
    k = k // K_MULTIPLE * K_MULTIPLE  # tells the compiler how wide a copy may be
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 128 + tl.arange(0, 128)
    depth = tl.arange(0, STEP)
    a, b = x + (rows % m)[:, None] * k + depth[None, :], w + (columns % n)[None, :] * k + depth[:, None]
    sums = tl.zeros((128, 128), tl.float32)
    for done in range(0, k, STEP):
        left = depth < k - done
        sums = tl.dot(tl.load(a, left[None, :], 0), tl.load(b, left[:, None], 0), sums, input_precision="ieee")
        a += STEP
        b += STEP
    finish(sums, bias, y, rows, columns, m, n)


@triton.jit
def convolution(x, w, bias, y, m, n, channels, height, width, STEP: tl.constexpr):
    """3x3 with stride 1 and padding 1, channels last."""
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 128 + tl.arange(0, 128)
    depth, down, across = tl.arange(0, STEP), rows // width % height, rows % width
    a, b = x + rows[:, None] * channels + depth[None, :], w + (columns % n)[None, :] * 9 * channels + depth[:, None]
    sums = tl.zeros((128, 128), tl.float32)
    for step in range(9 * tl.cdiv(channels, STEP)):
        tap, done = step % 9, step // 9 * STEP
        dy, dx, left = tap // 3 - 1, tap % 3 - 1, depth < channels - done
        inside = (rows < m) & (down + dy >= 0) & (down + dy < height) & (across + dx >= 0) & (across + dx < width)
        pixels = tl.load(a + ((dy * width + dx) * channels + done), inside[:, None] & left[None, :], 0)
        sums = tl.dot(pixels, tl.load(b + (tap * channels + done), left[:, None], 0), sums)
    finish(sums, bias, y, rows, columns, m, n)


WORK = {  # the kernel, its element, its warps and its constants
    "linear": (linear, "fp16", 4, {"STEP": 32, "K_MULTIPLE": 1}),
    "pairs": (linear, "fp16", 4, {"STEP": 32, "K_MULTIPLE": 2}),
    "turing": (linear, "fp16", 4, {"STEP": 32, "K_MULTIPLE": 1}),
    "single": (linear, "fp32", 8, {"STEP": 16, "K_MULTIPLE": 1}),
    "convolution": (convolution, "fp16", 4, {"STEP": 32}),
}


def main(work: str, sm: str, output: str) -> None:
    kernel, element, warps, constants = WORK[work]
    pointers = ["x", "w", "bias", "y"]
    types = dict.fromkeys(pointers, f"*{element}") | dict.fromkeys(constants, "constexpr")
    aligned = [*pointers, "m", "n", "channels"] + ([] if work == "pairs" else ["k"])
    hints = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(kernel.arg_names) if name in aligned}
    source = ASTSource(kernel, {name: types.get(name, "i32") for name in kernel.arg_names}, constants, hints)
    compiled = triton.compile(source, GPUTarget("cuda", int(sm), 32), {"num_warps": warps, "num_stages": 3})
    Path(output).write_bytes(compiled.asm["cubin"])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Witnesses for a warp-specialised TMA ring. They are in Gluon, which Triton 3.1 lacks, and so apart from the rest.

Gluon names the steps; the descriptors, swizzles, barrier numbers and register counts are the compiler's.
"""

import numpy as np
import triton
import triton.language as tl
from build import In, Map, Out, from_triton, rounded
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)


@triton.jit
def box_in(x, out, ROWS: tl.constexpr):
    box = x.load([tl.program_id(0), 0, 0]).reshape(ROWS * 64)
    tl.store(out + tl.program_id(0) * ROWS * 64 + tl.arange(0, ROWS * 64), box + 1)


@gluon.jit
def fill_ring(a, b, a_ring, b_ring, full, empty, batches, k, BT: gl.constexpr):
    stages: gl.constexpr = a_ring.shape[0]
    turn = 0
    for batch in range(batches):
        for p in range(0, k, 64):
            stage = turn % stages
            mbarrier.wait(empty.index(stage), (turn // stages & 1) ^ 1)
            mbarrier.expect(full.index(stage), a.block_type.nbytes + b.block_type.nbytes)
            tma.async_copy_global_to_shared(a, [batch, 0, p], full.index(stage), a_ring.index(stage))
            if BT:
                tma.async_copy_global_to_shared(b, [batch, 0, p], full.index(stage), b_ring.index(stage))
            else:
                tma.async_copy_global_to_shared(b, [batch, p, 0], full.index(stage), b_ring.index(stage))
            turn += 1


@gluon.jit
def drain_ring(c, a_ring, b_ring, full, empty, batches, m, n, k, TN: gl.constexpr, BT: gl.constexpr):
    stages: gl.constexpr = a_ring.shape[0]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, TN, 16])
    rows = gl.arange(0, 128, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, TN, gl.SliceLayout(0, layout))[None, :]
    turn = 0
    for batch in range(batches):
        total = warpgroup_mma_init(gl.zeros([128, TN], gl.float32, layout))
        for p in range(0, k, 64):
            stage = turn % stages
            if BT:
                right = b_ring.index(stage).reshape([TN, 64]).permute([1, 0])
            else:
                right = b_ring.index(stage).reshape([64, TN])
            mbarrier.wait(full.index(stage), turn // stages & 1)
            total = warpgroup_mma(a_ring.index(stage).reshape([128, 64]), right, total, is_async=True)
            total = warpgroup_mma_init(warpgroup_mma_wait(1, deps=(total,)))
            gl.thread_barrier()
            mbarrier.arrive(empty.index((turn + stages - 1) % stages), pred=p > 0)
            turn += 1
        sums = warpgroup_mma_wait(0, deps=(total,))
        gl.thread_barrier()
        mbarrier.arrive(empty.index((turn + stages - 1) % stages))
        gl.store(c + (batch * m + rows) * n + columns, sums.to(gl.float16), (rows < m) & (columns < n))


@gluon.jit
def ring_product(a, b, c, batches, m, n, k, TN: gl.constexpr, BT: gl.constexpr, STAGES: gl.constexpr):
    a_ring = gl.allocate_shared_memory(a.dtype, [STAGES] + a.block_type.shape, a.layout)
    b_ring = gl.allocate_shared_memory(b.dtype, [STAGES] + b.block_type.shape, b.layout)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=1)
    gl.warp_specialize(
        [
            (drain_ring, (c, a_ring, b_ring, full, empty, batches, m, n, k, TN, BT)),
            (fill_ring, (a, b, a_ring, b_ring, full, empty, batches, k, BT)),
        ],
        [1],
        [40],
    )


def boxes(name, dtype, x, box, in_gluon=True):
    """A 3-D map over x, which lies in a larger array of NaN so that a missing zero fill shows."""
    element = {"f16": gl.float16, "bf16": gl.bfloat16}[dtype]
    layout = gl.NVMMASharedLayout.get_default_for(box, element) if in_gluon else ""
    return Map(In(name, dtype, np.pad(x, ((0, 0), (0, 2), (0, 8)), constant_values=np.nan)), box, x.shape, layout)


def ring_case(rng, dtype, shape, tn, bt):
    m, n, k = shape
    a, b = (rng.integers(-4, 5, (2, *size)).astype(np.float64) for size in ((m, k), (k, n)))
    assert (rounded(a @ b, "f16") == a @ b).all()
    right = boxes("b", dtype, b.transpose(0, 2, 1), [1, tn, 64]) if bt else boxes("b", dtype, b, [1, 64, tn])
    args = [boxes("a", dtype, a, [1, 128, 64]), right, Out("c", "f16", a @ b), 2, m, n, k]
    return from_triton(ring_product, 90, [1], args, warps=8, TN=tn, BT=bt, STAGES=2)


def hopper_ring_n256_kmajor(rng):
    """Two 72x232x136 f16 products: a producer warp, setmaxnreg, full and empty mbarriers that wrap, 3-D TMA, n256."""
    return ring_case(rng, "f16", (72, 232, 136), 256, True)


def hopper_ring_n256_transposed(rng):
    """The same ring in bf16, with an N-major B of four 64-column panels."""
    return ring_case(rng, "bf16", (72, 216, 136), 256, False)


def hopper_ring_n128_kmajor(rng):
    """The same ring in bf16 with n128, and rows in every warp."""
    return ring_case(rng, "bf16", (123, 88, 136), 128, True)


def hopper_tma_load_3d(rng):
    """3-D TMA boxes of 256 rows read back by plain loads: zeros past each axis, never the next batch's rows."""
    x = rng.integers(-1000, 1001, (2, 203, 40)).astype(np.float64)
    want = np.pad(x, ((0, 1), (0, 53), (0, 24))) + 1
    args = [boxes("x", "f16", x, [1, 256, 64], in_gluon=False), Out("out", "f16", want)]
    return from_triton(box_in, 90, [3], args, warps=8, ROWS=256)

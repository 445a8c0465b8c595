"""The witnesses: Triton kernels first, then one function for each case."""

import math

import numpy as np
import triton
import triton.language as tl
from build import In, Map, Out, cdiv, from_cuda, from_triton, padded, rounded
from triton.language.extra import libdevice


@triton.jit
def scale_add(x, y, out, gain, n, SPAN: tl.constexpr):
    at = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    v = gain * tl.load(x + at, at < n) + tl.load(y + at, at < n)
    tl.store(out + at, tl.where(v < 0, v * 0.25, v), at < n)


@triton.jit
def special(x, out, n, SPAN: tl.constexpr):
    at = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    v = tl.load(x + at, at < n, 0.0)
    tl.store(out + at, libdevice.erf(v), at < n)
    tl.store(out + n + at, libdevice.exp(v), at < n)
    tl.store(out + 2 * n + at, libdevice.tanh(v), at < n)


@triton.jit
def softmax(x, out, cols, SPAN: tl.constexpr):
    c = tl.arange(0, SPAN)
    at = tl.program_id(0) * cols + c
    v = tl.load(x + at, c < cols, -float("inf"))
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + at, e / tl.sum(e, 0), c < cols)


@triton.jit
def layernorm(x, gain, bias, out, rows, cols, eps, ROWS: tl.constexpr, SPAN: tl.constexpr):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    c = tl.arange(0, SPAN)[None, :]
    live = (r < rows) & (c < cols)
    v = tl.load(x + r * cols + c, live, 0.0).to(tl.float32)
    d = tl.where(live, v - tl.sum(v, 1)[:, None] / cols, 0.0)
    d = d / tl.sqrt(tl.sum(d * d, 1)[:, None] / cols + eps)
    tl.store(out + r * cols + c, d * tl.load(gain + c, c < cols) + tl.load(bias + c, c < cols), live)


@triton.jit
def product(
    a,
    b,
    c,
    m,
    n,
    k,
    lda,
    ldb,
    TM: tl.constexpr,
    TN: tl.constexpr,
    TK: tl.constexpr,
    AT: tl.constexpr,
    BT: tl.constexpr,
    ACC: tl.constexpr,
):
    i = tl.program_id(0) * TM + tl.arange(0, TM)[:, None]
    j = tl.program_id(1) * TN + tl.arange(0, TN)[None, :]
    total = tl.zeros((TM, TN), ACC)
    for step in range(tl.cdiv(k, TK)):
        p = step * TK + tl.arange(0, TK)
        pa, pb = p[None, :], p[:, None]
        if AT:
            left = tl.load(a + pa * lda + i, (i < m) & (pa < k), 0)
        else:
            left = tl.load(a + i * lda + pa, (i < m) & (pa < k), 0)
        if BT:
            right = tl.load(b + j * ldb + pb, (j < n) & (pb < k), 0)
        else:
            right = tl.load(b + pb * ldb + j, (j < n) & (pb < k), 0)
        total = tl.dot(left, right, total, out_dtype=ACC)
    tl.store(c + i * n + j, total, (i < m) & (j < n))


@triton.jit
def attention(q, k, v, out, queries, keys, scale, TQ: tl.constexpr, TK: tl.constexpr, D: tl.constexpr):
    i = tl.program_id(0) * TQ + tl.arange(0, TQ)[:, None]
    d = tl.arange(0, D)[None, :]
    mine = tl.load(q + i * D + d, i < queries, 0.0)
    peak = tl.full((TQ,), -1e30, tl.float32)
    mass = tl.zeros((TQ,), tl.float32)
    total = tl.zeros((TQ, D), tl.float32)
    for first in range(0, keys, TK):
        j = first + tl.arange(0, TK)
        at, live = j[:, None] * D + d, j[:, None] < keys
        score = tl.dot(mine, tl.trans(tl.load(k + at, live, 0.0))) * scale
        score = tl.where(j[None, :] < keys, score, -1e30)
        higher = tl.maximum(peak, tl.max(score, 1))
        weight, fade = tl.exp(score - higher[:, None]), tl.exp(peak - higher)
        mass = mass * fade + tl.sum(weight, 1)
        total = tl.dot(weight.to(tl.float16), tl.load(v + at, live, 0.0), total * fade[:, None])
        peak = higher
    tl.store(out + i * D + d, total / mass[:, None], i < queries)


@triton.jit
def chain(a, b, c, out, m, TM: tl.constexpr, K: tl.constexpr, H: tl.constexpr, N: tl.constexpr):
    i = tl.program_id(0) * TM + tl.arange(0, TM)[:, None]
    p, h, j = tl.arange(0, K), tl.arange(0, H), tl.arange(0, N)[None, :]
    inner = tl.dot(tl.load(a + i * K + p[None, :], i < m, 0.0), tl.load(b + p[:, None] * H + h[None, :]))
    inner = tl.maximum(inner, 0.0).to(tl.float16)
    tl.store(out + i * N + j, tl.dot(inner, tl.load(c + h[:, None] * N + j)), i < m)


@triton.jit
def tile_in(source, out, pitch, TM: tl.constexpr, TN: tl.constexpr):
    top, left = tl.program_id(0) * TM, tl.program_id(1) * TN
    at = (top + tl.arange(0, TM)[:, None]) * pitch + left + tl.arange(0, TN)[None, :]
    tl.store(out + at, source.load([top, left]) + 1)


@triton.jit
def tile_out(x, target, rows, cols, TM: tl.constexpr, TN: tl.constexpr):
    top, left = tl.program_id(0) * TM, tl.program_id(1) * TN
    i, j = top + tl.arange(0, TM)[:, None], left + tl.arange(0, TN)[None, :]
    target.store([top, left], tl.load(x + i * cols + j, (i < rows) & (j < cols), 0.0) + 1)


@triton.jit
def tile_product(a, b, c, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, BT: tl.constexpr, CT: tl.constexpr):
    top, left = tl.program_id(0) * TM, tl.program_id(1) * TN
    total = tl.zeros((TM, TN), tl.float32)
    for p in range(0, k, TK):
        if BT:
            right = tl.trans(b.load([left, p]))
        else:
            right = b.load([p, left])
        total = tl.dot(a.load([top, p]), right, total)
    if CT:
        c.store([left, top], tl.trans(total.to(c.dtype)))
    else:
        c.store([top, left], total.to(c.dtype))


def small(rng, limit, *shape):
    return rng.integers(-limit, limit + 1, shape).astype(np.float64)


def cuda(*args, **more):
    return from_cuda("cases.cu", *args, **more)


def core_elementwise_tail(rng):
    """leaky(gain * x + y) over 1003 elements; the last block is partly masked."""
    x, y = small(rng, 99, 2, 1003)
    v = 1.5 * x + y
    return from_triton(
        scale_add,
        80,
        [4],
        [In("x", "f32", x), In("y", "f32", y), Out("out", "f32", np.where(v < 0, v / 4, v)), 1.5, 1003],
        SPAN=256,
    )


def core_int_ops(rng):
    """Signed and unsigned division, remainder, high multiply, shifts and bit operations, 32 and 64 bits."""
    n, low = 150, 2**32 - 1
    xs = rng.integers(-(2**31) + 1, 2**31, n)
    ys = rng.integers(-(2**31) + 1, 2**31, n) >> rng.integers(0, 30, n)
    ys[ys == 0] = 5

    def quot(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    narrow, wide = [], []
    for i, (x, y) in enumerate(zip(xs.tolist(), ys.tolist(), strict=True)):
        u, v = x & low, y & low
        both = v << 32 | u
        picked = sum((both >> 8 * s & 255) << 8 * t for t, s in enumerate((5, 0, 7, 2)))
        narrow.append(
            [
                r & low
                for r in (
                    quot(x, y),
                    x - 37 * quot(x, 37),
                    u // v,
                    v % (u | 1),
                    x * y >> 32,
                    u * v >> 32,
                    u.bit_count(),
                    32 - v.bit_length(),
                    int(f"{u:032b}"[::-1], 2),
                    x >> (v & 31),
                    u >> (v & 31),
                    u << (v & 31),
                    picked,
                    both << (i & 31) >> 32,
                    both >> (i & 31),
                    min(x, y),
                    max(u, v),
                    abs(y),
                    (x & ~y) ^ (y | 0x5A5),
                    u >> 7 & 0x1FF,
                    ((u >> 11 & 0xFFF) ^ 0x800) - 0x800,
                )
            ]
        )
        p, q = x * y, u * v
        wide.append([r % 2**64 for r in (p, quot(p, i + 3), q % (i + 1000003), q * (p % 2**64) >> 64, p >> (i & 63))])
    return cuda(
        "int_ops",
        75,
        [3],
        [64],
        [
            In("x", "s32", xs),
            In("y", "s32", ys),
            Out("narrow", "u32", np.array(narrow, np.uint64).T),
            Out("wide", "u64", np.array(wide, np.uint64).T),
            n,
        ],
    )


def core_convert(rng):
    """Conversions among f16, bf16, f32, f64 and integers, with ties, subnormals and saturation."""
    n = 141
    x = rounded(rng.normal(size=n) * 10.0 ** rng.integers(-6, 4, n), "f32")
    x[:12] = [0.5, 1.5, 2.5, -0.5, -3.5, 2049, 2051, -2053, 257, 259, 2.0**-25, 3 * 2.0**-25]
    d = rng.normal(size=n) * 100
    d[:2] = [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-24]
    h, b = rounded(x[::-1], "f16"), rounded(d, "bf16")
    s = rng.integers(-(2**31), 2**31, n)
    near = x.astype(np.float16)
    cut = np.where(abs(near.astype(np.float64)) > abs(x), np.nextafter(near, np.float16(0)), near)
    return cuda(
        "convert",
        80,
        [2],
        [96],
        [
            In("x", "f32", x),
            In("d", "f64", d),
            In("h", "f16", h),
            In("b", "bf16", b),
            In("s", "s32", s),
            Out("to_f16", "f16", [x, cut, d]),
            Out("to_bf16", "bf16", x),
            Out("to_f16x2", "f16", np.stack([x, x[::-1]], 1)),
            Out("to_f32", "f32", [h, b, d, s, s % 2**32, x.clip(0, 1)]),
            Out("to_f64", "f64", [x, s]),
            Out(
                "to_s32",
                "s32",
                [np.rint(x), np.trunc(x), np.floor(x), np.ceil(x), np.trunc(d * 2**24).clip(-(2**31), 2**31 - 1)],
            ),
            n,
        ],
    )


def core_packed_math(rng):
    """f16x2 add, multiply, fused multiply-add, max and half swaps; bf16x2 fused multiply-add."""
    n = 117
    a, b = rounded(rng.normal(size=(2, n, 2)) * 4, "f16")
    c = small(rng, 40, n, 2)
    h = [a + b, a * b, a * b + a[:, ::-1], np.maximum(a, b) - b[:, 1:], -np.stack([a[:, 0], b[:, 0]], 1)]
    return cuda(
        "packed_math",
        80,
        [2],
        [64],
        [
            In("a", "f16", a),
            In("b", "f16", b),
            In("c", "bf16", c),
            Out("h", "f16", h),
            Out("g", "bf16", c * c[::-1] + np.roll(c, -5, 0)),
            n,
        ],
    )


def libdevice_case(rng, dtype, rtol):
    x = rounded(np.concatenate([rng.normal(size=200) * 2, rng.normal(size=60) * 0.01, rng.uniform(-30, 30, 41)]), dtype)
    want = [[math.erf(v) for v in x], np.exp(x), np.tanh(x)]
    return from_triton(special, 80, [3], [In("x", dtype, x), Out("out", dtype, want, 0, rtol), 301], SPAN=128)


def core_libdevice_f32(rng):
    """libdevice erf, exp and tanh in f32."""
    return libdevice_case(rng, "f32", 2e-6)


def core_libdevice_f64(rng):
    """libdevice erf, exp and tanh in f64."""
    return libdevice_case(rng, "f64", 4e-15)


def core_divergent_loops(rng):
    """Loops whose trip counts differ in every lane (3x+1 steps, then gcd), with early exits."""
    n = 107
    xs = (rng.integers(1, 300, n) * rng.integers(1, 13, n)).tolist()

    def steps(x, count=0):
        return count if x == 1 or count == 90 else steps(3 * x + 1 if x & 1 else x // 2, count + 1)

    gcds = [a + b if i % 3 == 1 else math.gcd(a, b) for i, (a, b) in enumerate(zip(xs, xs[::-1], strict=True))]
    return cuda(
        "divergent_loops",
        75,
        [3],
        [48],
        [In("x", "u32", xs), Out("steps", "s32", [steps(x) for x in xs]), Out("divisor", "u32", gcds), n],
    )


def core_tree_reduce(rng):
    """Grid-stride sum, then a tree in dynamic shared memory with barriers and a counting barrier."""
    x = small(rng, 50, 2501)
    mine = np.pad(x, (0, 4 * 640 - 2501)).reshape(4, 5, 128).sum(0)
    return cuda(
        "tree_reduce",
        75,
        [5],
        [128],
        [In("x", "f32", x), Out("sums", "f32", mine.sum(1)), Out("positive", "s32", (mine > 0).sum(1)), 2501],
        shared=512,
    )


def core_shuffle(rng):
    """Butterfly and down reductions, an up scan, and all four shuffles in segments narrower than a warp."""
    x, lane = rng.integers(-9999, 9999, (6, 32)), np.arange(32)
    down = x
    for step in (16, 8, 4, 2, 1):
        down = down + down[:, np.where(lane + step < 32, lane + step, lane)]
    sources = [
        (lane * 7 + 3) % 32,
        lane // 8 * 8 + 3,
        np.where(lane % 8 + 3 < 8, lane + 3, lane),
        np.where(lane % 16 >= 5, lane - 5, lane),
        np.where((lane ^ 9) // 8 > lane // 8, lane, lane ^ 9),
    ]
    want = [x.sum(1, keepdims=True) + 0 * x, down, x.cumsum(1)] + [x[:, s] for s in sources]
    return cuda("shuffle", 75, [2], [96], [In("x", "s32", x), Out("out", "s32", want), 192])


def core_vote(rng):
    """Ballot, any and all over whole warps, and a ballot among the lanes of a divergent branch."""
    x = rng.integers(0, 100, (12, 32))

    def ballot(p):
        return (p.astype(np.int64) << np.arange(32)).sum(1, keepdims=True)

    want = [
        ballot(x & 1),
        (x > 97).any(1, keepdims=True),
        (x > 1).all(1, keepdims=True),
        ballot((x & 1) * (x > 50)) * (x & 1),
    ]
    return cuda("vote", 75, [3], [128], [In("x", "s32", x), Out("out", "u32", [w + 0 * x for w in want]), 384])


def core_atomics(rng):
    """Shared and global atomics (add, min, max, xor, cas) whose results do not depend on order."""
    n = 777
    x, bins, sums = rng.integers(-500, 500, n), rng.integers(0, 9, 19), small(rng, 9, 19)
    u = x % 2**32
    return cuda(
        "atomics",
        75,
        [7],
        [128],
        [
            In("x", "s32", x),
            Out("bins", "s32", bins + np.bincount(u % 19, minlength=19), start=bins),
            Out("sums", "f32", sums + np.bincount(u % 19, x, 19), start=sums),
            Out(
                "extremes",
                "s32",
                [x.max(), x.min(), np.bitwise_xor.reduce(x), n, n * (n - 1) // 2, 77, 1],
                start=[0] * 7,
            ),
            Out("wide", "u64", [u.sum() + 5], start=[5]),
            n,
        ],
    )


def core_vector_loads(rng):
    """Two- and four-element loads and stores of 8, 16, 32 and 64 bits, with sign and zero extension."""
    n = 83
    a, b = small(rng, 999, 4, n), rng.integers(-128, 128, (4, n))
    u, e = rng.integers(0, 65536, (2, n)), rng.normal(size=(2, n))
    return cuda(
        "vector_loads",
        75,
        [2],
        [64],
        [
            In("a", "f32", a.T),
            In("b", "s8", b.T),
            In("u", "u16", u.T),
            In("e", "f64", e.T),
            Out("f", "f32", np.stack([a[3], a[0] + a[1], a[2] * 2, a[0] - a[3]], 1)),
            Out("w", "s32", np.stack([b[0] + u[1], b[1] * b[2], b[3], u[0]], 1)),
            Out("c", "u8", np.stack([b[3], b[0], u[0], u[1] >> 8], 1) & 255),
            Out("d", "f64", np.stack([e[1], e[0] - e[1]], 1)),
            n,
        ],
    )


def core_transpose(rng):
    """37x59 transpose through padded shared tiles, with a 24x4 block whose rows straddle warps."""
    x = rng.permutation(37 * 59).reshape(37, 59)
    return cuda("transpose", 75, [3, 3], [24, 4], [In("x", "f32", x), Out("out", "f32", x.T), 37, 59])


def core_softmax(rng):
    """Row softmax of 7x333, reduced across four warps."""
    x = rounded(rng.normal(size=(7, 333)) * 3, "f32")
    e = np.exp(x - x.max(1, keepdims=True))
    return from_triton(
        softmax, 80, [7], [In("x", "f32", x), Out("out", "f32", e / e.sum(1, keepdims=True), 0, 2e-5), 333], SPAN=512
    )


def core_layernorm(rng):
    """Layer normalisation of 11x208 f16 rows into f32, four rows to a block."""
    x, (gain, bias) = rounded(rng.normal(1, 2, (11, 208)), "f16"), rounded(rng.normal(size=(2, 208)), "f32")
    want = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 2.0**-10) * gain + bias
    return from_triton(
        layernorm,
        80,
        [3],
        [
            In("x", "f16", x),
            In("gain", "f32", gain),
            In("bias", "f32", bias),
            Out("out", "f32", want, 1e-5, 1e-5),
            11,
            208,
            2.0**-10,
        ],
        ROWS=4,
        SPAN=256,
    )


def product_case(rng, sm, dtype, out, shape, tile, limit, at=False, bt=False, acc=tl.float32, **options):
    (m, n, k), junk = shape, 127 if dtype == "s8" else np.nan
    a, b = small(rng, limit, m, k), small(rng, limit, k, n)
    assert (rounded(a @ b, out) == a @ b).all()
    left, right = padded(a.T if at else a, 3, 16, junk), padded(b.T if bt else b, 3, 16, junk)
    return from_triton(
        product,
        sm,
        [cdiv(m, tile[0]), cdiv(n, tile[1])],
        [In("a", dtype, left), In("b", dtype, right), Out("c", out, a @ b), m, n, k, left.shape[1], right.shape[1]],
        **options,
        TM=tile[0],
        TN=tile[1],
        TK=tile[2],
        AT=at,
        BT=bt,
        ACC=acc,
    )


def mma_f16(rng):
    """Pipelined 75x80x112 f16 product, both operands row-major, ragged in all three sizes."""
    return product_case(rng, 80, "f16", "f32", (75, 80, 112), (64, 64, 32), 8)


def mma_f16_accumulator(rng):
    """48x80x80 f16 product with A stored transposed, an f16 accumulator and narrow tiles."""
    return product_case(rng, 80, "f16", "f16", (48, 80, 80), (32, 16, 16), 4, at=True, acc=tl.float16, stages=2)


def mma_bf16(rng):
    """Pipelined 83x45x144 bf16 product with B stored as N rows of K."""
    return product_case(rng, 80, "bf16", "f32", (83, 45, 144), (64, 32, 64), 8, bt=True)


def mma_tf32(rng):
    """Pipelined 41x48x80 tf32 product; the inputs are exact in tf32."""
    return product_case(rng, 80, "f32", "f32", (41, 48, 80), (32, 32, 32), 99, warps=2)


def mma_s8(rng):
    """Pipelined 70x53x176 s8 product into s32, with B stored as N rows of K."""
    return product_case(rng, 80, "s8", "s32", (70, 53, 176), (64, 32, 64), 127, bt=True, acc=tl.int32)


def mma_f64(rng):
    """Pipelined 37x48x48 f64 product whose sums need more than 24 bits."""
    return product_case(rng, 80, "f64", "f64", (37, 48, 48), (32, 32, 32), 99999, acc=tl.float64, warps=2, stages=2)


def mma_sm75_f16(rng):
    """75x48x80 f16 product on sm_75 (m16n8k8, no cp.async)."""
    return product_case(rng, 75, "f16", "f32", (75, 48, 80), (64, 32, 32), 8, stages=2)


def mma_partial_fill(rng):
    """cp.async of 16 bytes from sources of 0, 3, 10 and 16 bytes, over stale shared memory."""
    x = rng.integers(1, 256, (4, 40, 16))
    want = x * (np.arange(16) < np.array([0, 3, 10, 16])[:, None, None])
    return cuda("partial_fill", 80, [1], [40], [In("x", "u8", x), Out("out", "u8", want[:, ::-1])])


def attention_case(rng, sm, queries, keys, tq, tk, d):
    q, k, v = (rounded(rng.normal(size=(n, d)), "f16") for n in (queries, keys, keys))
    e = np.exp(q @ k.T * 0.25)
    return from_triton(
        attention,
        sm,
        [cdiv(queries, tq)],
        [
            In("q", "f16", q),
            In("k", "f16", padded(k, 3, 0)),
            In("v", "f16", padded(v, 3, 0)),
            Out("out", "f32", e / e.sum(1, keepdims=True) @ v, 3e-3, 0),
            queries,
            keys,
            0.25,
        ],
        stages=2,
        TQ=tq,
        TK=tk,
        D=d,
    )


def mma_attention(rng):
    """Online-softmax attention, 70 queries by 91 keys; the first product's result is the second's A operand."""
    return attention_case(rng, 80, 70, 91, 64, 32, 32)


def hopper_wgmma_128b_kmajor(rng):
    """75x77x208 f16 wgmma product fed by cp.async; both operands K-major with the 128-byte swizzle."""
    return product_case(rng, 90, "f16", "f32", (75, 77, 208), (64, 64, 64), 8, bt=True)


def hopper_wgmma_128b_transposed(rng):
    """70x144x80 f16 wgmma product; B is N-major and two 128-byte swizzle atoms wide; f16 result."""
    return product_case(rng, 90, "f16", "f16", (70, 144, 80), (64, 128, 64), 5)


def hopper_wgmma_64b_kmajor(rng):
    """139x45x112 bf16 wgmma product on two warpgroups; both operands K-major with the 64-byte swizzle."""
    return product_case(rng, 90, "bf16", "f32", (139, 45, 112), (128, 32, 32), 8, bt=True, warps=8)


def hopper_wgmma_64b_transposed(rng):
    """80x48x112 f16 wgmma product; A is M-major (128-byte swizzle) and B is N-major (64-byte swizzle)."""
    return product_case(rng, 90, "f16", "f32", (80, 48, 112), (64, 32, 32), 8, at=True)


def hopper_wgmma_registers(rng):
    """relu(A B) C for 100 rows; the second wgmma takes A from registers."""
    a, b, c = small(rng, 4, 100, 32), small(rng, 4, 32, 64), small(rng, 4, 64, 16)
    return from_triton(
        chain,
        90,
        [2],
        [In("a", "f16", a), In("b", "f16", b), In("c", "f16", c), Out("out", "f32", np.maximum(a @ b, 0) @ c), 100],
        TM=64,
        K=32,
        H=64,
        N=16,
    )


def hopper_tma_load(rng):
    """TMA loads (128-byte swizzle, zeros past the edges) read back by plain shared loads: no wgmma to cancel a slip."""
    x = small(rng, 1000, 45, 104)
    return from_triton(
        tile_in,
        90,
        [2, 2],
        [Map(In("x", "f16", padded(x, 2, 8)), [32, 64], x.shape), Out("out", "f16", padded(x, 19, 24, 0) + 1), 128],
        TM=32,
        TN=64,
    )


def hopper_tma_store(rng):
    """Global loads staged by stmatrix and written out by TMA (64-byte swizzle), clipped at the edges; the margin keeps its -7."""  # noqa: E501
    x = small(rng, 9999, 45, 37)
    out = Out("out", "f32", padded(padded(x, 0, 3, 0) + 1, 2, 4, -7), start=np.full((47, 44), -7))
    return from_triton(tile_out, 90, [2, 3], [In("x", "f32", x), Map(out, [32, 16], (45, 40)), 45, 37], TM=32, TN=16)


def tile_product_case(rng, dtype, out, shape, tile, bt, ct=False, **options):
    (m, n, k), (tm, tn, tk) = shape, tile
    a, b = small(rng, 4, m, k), small(rng, 4, k, n)
    assert (rounded(a @ b, out) == a @ b).all()
    stored = b.T if bt else b
    return from_triton(
        tile_product,
        90,
        [cdiv(m, tm), cdiv(n, tn)],
        [
            Map(In("a", dtype, padded(a, 2, 8)), [tm, tk], a.shape),
            Map(In("b", dtype, padded(stored, 2, 8)), [tn, tk] if bt else [tk, tn], stored.shape),
            Map(Out("c", out, (a @ b).T if ct else a @ b), [tn, tm] if ct else [tm, tn]),
            k,
        ],
        **options,
        TM=tm,
        TN=tn,
        TK=tk,
        BT=bt,
        CT=ct,
    )


def hopper_tma_wgmma_128b(rng):
    """75x88x296 f16 product: a TMA and mbarrier ring that wraps, wgmma, stmatrix and a TMA store."""
    return tile_product_case(rng, "f16", "f16", (75, 88, 296), (64, 64, 64), True)


def hopper_tma_wgmma_64b(rng):
    """100x56x136 bf16 product by TMA with the 64-byte swizzle and N-major B; f32 TMA store."""
    return tile_product_case(rng, "bf16", "f32", (100, 56, 136), (64, 32, 32), False, stages=2)


def hopper_tma_wgmma_32b(rng):
    """72x43x56 f16 product by TMA with the 32-byte swizzle; the result is stored transposed."""
    return tile_product_case(rng, "f16", "f16", (72, 43, 56), (64, 32, 16), True, ct=True)

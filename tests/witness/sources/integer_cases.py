"""The witnesses for integer products, whose kernels are in integer_cases.cu."""

import numpy as np
from build import In, Out, from_cuda


def product_case(rng, entry, sm, dtype, low):
    a, b = rng.integers(low, low + 256, (32, 64)), rng.integers(-128, 128, (16, 64))
    tensors = [In("a", dtype, a), In("b", "s8", b), Out("c", "s32", a @ b.T)]
    return from_cuda("integer_cases.cu", entry, sm, [1], [32], tensors)


def mma_u8_s8(rng):
    """32x16x64 product of u8 by s8 (m16n8k32), in CuTe's layouts."""
    return product_case(rng, "unsigned_by_signed", 80, "u8", 0)


def mma_turing_s8(rng):
    """32x16x64 s8 product on sm_75 (m8n8k16), in CuTe's layouts."""
    return product_case(rng, "turing_bytes", 75, "s8", -128)


def core_dot_and_pack(rng):
    """dp4a, and CUTLASS's saturating conversion of four s32 to u8 (cvt.pack)."""
    a, b = rng.integers(-128, 128, (2, 64, 4))
    wide = rng.integers(-200, 456, (64, 4))
    inputs = [In("a", "s8", a), In("b", "s8", b), In("wide", "s32", wide)]
    outputs = [Out("dots", "s32", (a * b).sum(1) + np.arange(64)), Out("bytes", "u8", wide.clip(0, 255))]
    return from_cuda("integer_cases.cu", "dot_and_pack", 75, [1], [64], inputs + outputs)

/* Floating-point formats and rounding. Every format converts to double exactly, so double is the common currency. */
#ifndef SIM_NUMERIC_H
#define SIM_NUMERIC_H

#include "ptx/kernel.h"

#include <math.h>
#include <string.h>

double unpack_float(uint64_t bits, enum type type);
uint64_t pack_float(double value, enum type type, enum rounding rounding); /* a NaN comes out canonical */
uint64_t largest_finite(enum type type);
uint64_t flush_subnormal(uint64_t bits, enum type type);

/* An operand and a result, under the instruction's .ftz, .sat, .relu and .satfinite. */
double float_operand(const struct instr *in, uint64_t bits, enum type type);
uint64_t float_result(const struct instr *in, double value);

/* The host's own double arithmetic under a rounding mode. */
enum arithmetic { ARITHMETIC_FMA, ARITHMETIC_DIVIDE, ARITHMETIC_ROOT };
double directed(enum arithmetic operation, enum rounding rounding, double a, double b, double c);

#define BIT_CAST(name, to, from)                \
    INLINE to name(from value)                  \
    {                                           \
        to result;                              \
        memcpy(&result, &value, sizeof result); \
        return result;                          \
    }
BIT_CAST(f32_of, float, uint32_t)
BIT_CAST(f64_of, double, uint64_t)
BIT_CAST(bits_of_f32, uint32_t, float)
BIT_CAST(bits_of_f64, uint64_t, double)
#undef BIT_CAST

INLINE uint64_t sign_bit(enum type type)
{
    return UINT64_C(1) << (types[type].bits - 1);
}

/* What rounding dropped from sum = a + b, exactly (Knuth's two-sum). */
#define SUM_ERROR(a, b, sum) (((a) - ((sum) - ((sum) - (a)))) + ((b) - ((sum) - (a))))

/* a + b rounded to odd, which a narrower format then rounds just as it would the exact sum. */
INLINE double sticky_sum(double a, double b)
{
    double sum = a + b, error = SUM_ERROR(a, b, sum);
    uint64_t bits = bits_of_f64(sum), inexact = (error < 0) | (error > 0);
    return f64_of((bits - (inexact & (bits ^ bits_of_f64(error)) >> 63)) | inexact);
}

/* The rest are branch-free, for vector code. */

INLINE uint32_t canonical_f32(float value)
{
    return isnan(value) ? 0x7fffffff : bits_of_f32(value);
}

INLINE uint32_t flush_f32(uint32_t bits)
{
    return bits & 0x7f800000 ? bits : bits & 0x80000000;
}

INLINE float f32_of_f16(uint32_t half)
{
    uint32_t magnitude = (half & 0x7fff) << 13, rebiased = magnitude + (112U << 23);
    uint32_t subnormal = bits_of_f32(f32_of(rebiased + (1U << 23)) - 0x1p-14F);
    uint32_t bits = magnitude < 1U << 23 ? subnormal : magnitude >= 31U << 23 ? magnitude | 0x7f800000 : rebiased;
    return f32_of(bits | (half & 0x8000) << 16);
}

INLINE uint32_t nearest_f16(uint32_t bits)
{
    uint32_t magnitude = bits & 0x7fffffff;
    uint32_t subnormal = bits_of_f32(f32_of(magnitude) + 0.5F) - bits_of_f32(0.5F); /* whose last place is 2^-24 */
    uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t half = magnitude < 113U << 23 ? subnormal : MIN(normal, 0x7c00);
    return magnitude > 0x7f800000 ? 0x7fff : half | (bits >> 16 & 0x8000);
}

INLINE uint32_t nearest_bf16(uint32_t bits)
{
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#endif

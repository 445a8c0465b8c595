#include "isa/numeric.h"

#include <fenv.h>

/* tf32 sits in the top 19 bits of its word. */
static unsigned padding_of(enum type type)
{
    return types[type].bits - 1 - types[type].exponent_bits - types[type].fraction_bits;
}

static uint64_t exponent_mask(enum type type)
{
    return low_bits(types[type].exponent_bits) << (types[type].fraction_bits + padding_of(type));
}

uint64_t largest_finite(enum type type)
{
    return type == E4M3 ? 0x7e : exponent_mask(type) - (UINT64_C(1) << padding_of(type));
}

uint64_t flush_subnormal(uint64_t bits, enum type type)
{
    return bits & exponent_mask(type) ? bits : bits & sign_bit(type);
}

double unpack_float(uint64_t bits, enum type type)
{
    switch (type) {
    case F64: return f64_of(bits);
    case F32: return f32_of((uint32_t)bits);
    case TF32: return f32_of((uint32_t)bits & 0xffffe000);
    case BF16: return f32_of((uint32_t)bits << 16);
    case F16: return f32_of_f16((uint32_t)bits);
    case E5M2: return f32_of_f16((uint32_t)bits << 8);
    default: /* e4m3 has no infinity, and only its last code is NaN */
        return (bits & 0x7f) == 0x7f ? NAN : 256 * f32_of_f16((uint32_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7));
    }
}

static bool rounds_away(enum rounding rounding, bool negative, uint64_t kept, uint64_t dropped, uint64_t half)
{
    switch (rounding) {
    case ROUND_NEAREST: return dropped + (kept & 1) > half;
    case ROUND_AWAY: return dropped >= half;
    case ROUND_DOWN: return dropped && negative;
    case ROUND_UP: return dropped && !negative;
    default: return false;
    }
}

uint64_t pack_float(double value, enum type type, enum rounding rounding)
{
    uint64_t bits = bits_of_f64(value);
    if (type == F64)
        return bits;
    if (isnan(value))
        return (sign_bit(type) - 1) & ~low_bits(padding_of(type));
    bool negative = bits >> 63;
    uint64_t sign = negative ? sign_bit(type) : 0, infinity = largest_finite(type) + (UINT64_C(1) << padding_of(type));
    if (isinf(value))
        return sign | infinity;

    unsigned fraction_bits = types[type].fraction_bits;
    int stored = (int)(bits >> 52 & 0x7ff), exponent = stored - 1023 + (int)low_bits(types[type].exponent_bits - 1);
    uint64_t significand = (bits & low_bits(52)) | (uint64_t)(stored != 0) << 52;
    unsigned shift = MIN(52 - fraction_bits + (unsigned)MAX(1 - exponent, 0), 62);
    uint64_t kept = significand >> shift;
    kept += rounds_away(rounding, negative, kept, significand & low_bits(shift), UINT64_C(1) << (shift - 1));
    uint64_t magnitude = (((uint64_t)MAX(exponent - 1, 0) << fraction_bits) + kept) << padding_of(type);
    if (magnitude >= infinity)
        magnitude = rounds_away(rounding, negative, 0, 2, 1) ? infinity : largest_finite(type);
    return sign | magnitude;
}

double float_operand(const struct instr *in, uint64_t bits, enum type type)
{
    return unpack_float(in->flags & FLAG_FTZ ? flush_subnormal(bits, type) : bits, type);
}

uint64_t float_result(const struct instr *in, double value)
{
    if (in->flags & FLAG_SAT)
        value = value > 0 ? MIN(value, 1) : 0;
    if ((in->flags & FLAG_RELU) && value <= 0)
        value = 0;
    uint64_t bits = pack_float(value, in->type, in->rounding), sign = bits & sign_bit(in->type);
    if ((in->flags & FLAG_SATFINITE) && !isnan(value))
        bits = sign | MIN(bits ^ sign, largest_finite(in->type));
    return in->flags & FLAG_FTZ ? flush_subnormal(bits, in->type) : bits;
}

double directed(enum arithmetic operation, enum rounding rounding, double a, double b, double c)
{
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    volatile double first = a, result; /* pins the arithmetic between the changes of mode */
    if (rounding != ROUND_NEAREST)
        fesetround(modes[rounding]);
    result = operation == ARITHMETIC_FMA ? fma(first, b, c) : operation == ARITHMETIC_DIVIDE ? first / b : sqrt(first);
    if (rounding != ROUND_NEAREST)
        fesetround(FE_TONEAREST);
    return result;
}

/* The .approx instructions. Each errs by as much as the ISA allows, in a direction that is a hash of its operands: as
 * on hardware, equal operands give equal results. */
#include "isa/isa.h"

static double exact_value(enum function function, double x, double y)
{
    switch (function) {
    case FUNCTION_EX2: return exp2(x);
    case FUNCTION_LG2: return log2(x);
    case FUNCTION_SIN: return sin(x);
    case FUNCTION_COS: return cos(x);
    case FUNCTION_TANH: return tanh(x);
    case FUNCTION_RSQRT: return 1 / sqrt(x);
    case FUNCTION_SQRT: return sqrt(x);
    case FUNCTION_RCP: return 1 / x;
    case FUNCTION_DIV: return fabs(y) > 0x1p126 ? x * copysign(0, y) : x / y;
    default: return x / y;
    }
}

static double f32_ulp(double value)
{
    double power = f64_of(bits_of_f64(value) & 0x7ff0000000000000);
    return MAX(power, 0x1p-126) * 0x1p-23;
}

static double error_bound(const struct instr *in, double x, double exact)
{
    double size = fabs(exact);
    if (in->type != F32) {
        if (in->mode == FUNCTION_TANH)
            return in->type == F16 ? 4.927e-4 /* 2^-10.987 */ : 0x1p-8;
        return size * (in->type == F16 ? 1.0466e-3 /* 2^-9.9 */ : 0x1p-7);
    }
    switch (in->mode) {
    case FUNCTION_LG2: return x > 0.5 && x < 2 ? 0x1p-22 : size * 0x1p-22;
    case FUNCTION_SIN:
    case FUNCTION_COS: return fabs(x) <= 2 * M_PI ? 6.743e-7 /* 2^-20.5 */ : 3.757e-5 /* 2^-14.7 */;
    case FUNCTION_TANH: return size * 0x1p-11;
    case FUNCTION_RSQRT: return size * 1.2776e-7; /* 2^-22.9 */
    case FUNCTION_SQRT: return size * 0x1p-23;
    case FUNCTION_RCP: return f32_ulp(exact);
    default: return 2 * f32_ulp(exact);
    }
}

/* count is whether ex2 of an integer is exact. */
SCALAR(approximation)
{
    double x = float_operand(in, a, in->type), exact = exact_value(in->mode, x, float_operand(in, b, in->type));
    uint64_t nearest = float_result(in, exact);
    double rounded = unpack_float(nearest, in->type);
    bool is_tabulated = x == 0 || !isfinite(x) || !isfinite(rounded) || (rounded == 0 && in->mode != FUNCTION_LG2) ||
                        (in->mode == FUNCTION_TANH && !(flush_subnormal(a, in->type) & (sign_bit(in->type) - 1)));
    if (is_tabulated || (in->count && x == floor(x)))
        return nearest;

    uint64_t operands = (a & low_bits(types[in->type].bits)) | b << 32;
    bool above = scramble(operands + in->mode) & 1;
    double bound = error_bound(in, x, exact), furthest = above ? exact + bound : exact - bound;
    uint64_t bits = pack_float(furthest, in->type, above ? ROUND_DOWN : ROUND_UP);
    double result = unpack_float(bits, in->type);
    bool keeps_sign =
        in->mode == FUNCTION_LG2 || in->mode == FUNCTION_SIN || in->mode == FUNCTION_COS || result * exact > 0;
    if (!keeps_sign || fabs(result - exact) > bound)
        return nearest;
    return in->flags & FLAG_FTZ ? flush_subnormal(bits, in->type) : bits;
}

/* The .ftz forms see and give only the upper word. The ISA gives the other form no bound. */
SCALAR(approximation_f64)
{
    const uint64_t upper_word = ~(uint64_t)UINT32_MAX;
    if (!(in->flags & FLAG_FTZ))
        return bits_of_f64(exact_value(in->mode, f64_of(a), 0));
    double result = exact_value(in->mode, float_operand(in, a & upper_word, F64), 0);
    return isnan(result) || isnan(f64_of(a)) ? 0x7fffffff00000000
                                             : flush_subnormal(bits_of_f64(result), F64) & upper_word;
}

void decode_approximate(struct decoder *d, int function)
{
    bool takes_halves = function == FUNCTION_EX2 || function == FUNCTION_TANH;
    bool takes_f64 = function == FUNCTION_RCP || function == FUNCTION_RSQRT;
    enum type type = need_type(d, T(F32) | (takes_halves ? HALF_TYPES : 0) | (takes_f64 ? T(F64) : 0));
    if (function != FUNCTION_DIV_FULL)
        need_choice(d, "approx");
    struct instr in = scalar_step(type == F64 ? approximation_f64 : approximation, type);
    in.mode = function;
    in.count = function == FUNCTION_EX2 && (d->kernel->tolerances & ALLOW_EXACT_EX2);
    if (function != FUNCTION_TANH && in.type != F16)
        in.flags = take_flag(d, "ftz", FLAG_FTZ);
    emit_with_operands(d, in, type, type, function >= FUNCTION_DIV ? type : NO_TYPE, NO_TYPE);
}

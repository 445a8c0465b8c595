/* The .approx instructions. Each errs by as much as the ISA allows, in a direction that is a hash of its operands: as
 * on hardware, equal operands give equal results. mode is the function, and count whether ex2 of an integer is exact.
 */
#include "isa/isa.h"

/* 2^x as scale * (1 + rest), to 13 digits. Unlike libm's, this runs in vectors. */
struct power {
    double scale, rest;
};

INLINE struct power power_of_two(double x)
{
    static const double taylor[] = {1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720,
                                    1.0 / 120,      1.0 / 24,      1.0 / 6,      1.0 / 2,     1};
    x = copysign(MIN(200, fabs(x)), x);
    double shifted = x + 0x1.8p52, r = (x - (shifted - 0x1.8p52)) * M_LN2, rest = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < COUNT(taylor); i++)
        rest = (rest + taylor[i]) * r;
    return (struct power){f64_of((bits_of_f64(shifted) + 1023) << 52), rest};
}

INLINE double exact_value(enum function function, double x, double y)
{
    struct power power = power_of_two(function == FUNCTION_TANH ? 2 * M_LOG2E * fabs(x) : x);
    double less_one = power.scale * power.rest + (power.scale - 1);
    switch (function) {
    case FUNCTION_EX2: return power.scale * (1 + power.rest);
    case FUNCTION_LG2: return log2(x);
    case FUNCTION_SIN: return sin(x);
    case FUNCTION_COS: return cos(x);
    case FUNCTION_TANH: return copysign(less_one / (less_one + 2), x);
    case FUNCTION_RSQRT: return 1 / sqrt(x);
    case FUNCTION_SQRT: return sqrt(x);
    case FUNCTION_RCP: return 1 / x;
    case FUNCTION_DIV: return fabs(y) > 0x1p126 ? x * copysign(0, y) : x / y;
    default: return x / y;
    }
}

INLINE double f32_bound(enum function function, double x, double exact)
{
    double size = fabs(exact), binade = f64_of(bits_of_f64(exact) & 0x7ff0000000000000),
           ulp = MAX(binade, 0x1p-126) * 0x1p-23;
    switch (function) {
    case FUNCTION_LG2: return x > 0.5 && x < 2 ? 0x1p-22 : size * 0x1p-22;
    case FUNCTION_SIN:
    case FUNCTION_COS: return fabs(x) <= 2 * M_PI ? 6.743e-7 /* 2^-20.5 */ : 3.757e-5 /* 2^-14.7 */;
    case FUNCTION_TANH: return fabs(x) < 0x1p-126 ? 0 : size * 0x1p-11;
    case FUNCTION_RSQRT: return size * 1.2776e-7; /* 2^-22.9 */
    case FUNCTION_SQRT: return size * 0x1p-23;
    case FUNCTION_RCP: return ulp;
    default: return 2 * ulp;
    }
}

INLINE bool errs_upwards(uint32_t a, uint32_t b)
{
    uint32_t hash = (a + b * 0x85ebca6bU) * 0x9e3779b1U;
    return (hash ^ hash >> 15) * 0xc2b2ae35U >> 31;
}

/* Whether the result may differ from the nearest value. The ISA tabulates those at and of zero and infinity. */
INLINE bool is_inexact(enum function function, double x, double nearest, bool exact_integers)
{
    return (x != 0) & (fabs(x) < INFINITY) & (fabs(nearest) < INFINITY) &
           ((nearest != 0) | (function == FUNCTION_LG2)) & !(exact_integers & (x + 0x1.8p52 - 0x1.8p52 == x));
}

INLINE uint32_t approximate_f32(enum function function, uint32_t a, uint32_t b, bool flushes, bool exact_integers)
{
    double x = f32_of(flushes ? flush_f32(a) : a), exact = exact_value(function, x, f32_of(flushes ? flush_f32(b) : b));
    double bound = f32_bound(function, x, exact);
    float nearest = (float)exact, furthest = (float)(errs_upwards(a, b) ? exact + bound : exact - bound);
    uint32_t step_back = fabs((double)furthest) > fabs(exact) ? UINT32_MAX : 1;
    float result = f32_of(bits_of_f32(furthest) + (fabs(furthest - exact) > bound ? step_back : 0));
    bool may_change_sign = function == FUNCTION_LG2 || function == FUNCTION_SIN || function == FUNCTION_COS;
    bool usable = is_inexact(function, x, nearest, exact_integers) & (fabs(result - exact) <= bound) &
                  (may_change_sign | (result * exact > 0));
    uint32_t bits = canonical_f32(usable ? result : nearest);
    return flushes ? flush_f32(bits) : bits;
}

/* For f32, mode holds these instead. */
enum { FLUSHES = 1, EXACT_INTEGERS = 2 };
#define APPROXIMATE(name, function) \
    COMPUTE32(name, approximate_f32(function, a, b, (mode & FLUSHES), (mode & EXACT_INTEGERS)))
APPROXIMATE(ex2_f32, FUNCTION_EX2)
APPROXIMATE(lg2_f32, FUNCTION_LG2)
APPROXIMATE(sin_f32, FUNCTION_SIN)
APPROXIMATE(cos_f32, FUNCTION_COS)
APPROXIMATE(tanh_f32, FUNCTION_TANH)
APPROXIMATE(rsqrt_f32, FUNCTION_RSQRT)
APPROXIMATE(sqrt_f32, FUNCTION_SQRT)
APPROXIMATE(rcp_f32, FUNCTION_RCP)
APPROXIMATE(div_f32, FUNCTION_DIV)
APPROXIMATE(div_full_f32, FUNCTION_DIV_FULL)

SCALAR(approximate_half)
{
    double x = float_operand(in, a, in->type), exact = exact_value(in->mode, x, 0), bound;
    if (in->mode == FUNCTION_TANH)
        bound = in->type == F16 ? 4.927e-4 /* 2^-10.987 */ : 0x1p-8;
    else
        bound = exact * (in->type == F16 ? 1.0466e-3 /* 2^-9.9 */ : 0x1p-7);
    bool upwards = errs_upwards(a & 0xffff, 0);
    double nearest = unpack_float(float_result(in, exact), in->type);
    double result = unpack_float(
        pack_float(upwards ? exact + bound : exact - bound, in->type, upwards ? ROUND_DOWN : ROUND_UP), in->type);
    bool usable = is_inexact(in->mode, x, nearest, in->count) && fabs(result - exact) <= bound && result * exact > 0;
    return float_result(in, usable ? result : nearest);
}

/* The .ftz forms see and give only the upper word. The ISA gives the other form no bound. */
SCALAR(approximate_f64)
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
    static compute_fn *const f32_forms[] = {
        [FUNCTION_EX2] = ex2_f32,           [FUNCTION_LG2] = lg2_f32,   [FUNCTION_SIN] = sin_f32,
        [FUNCTION_COS] = cos_f32,           [FUNCTION_TANH] = tanh_f32, [FUNCTION_RSQRT] = rsqrt_f32,
        [FUNCTION_SQRT] = sqrt_f32,         [FUNCTION_RCP] = rcp_f32,   [FUNCTION_DIV] = div_f32,
        [FUNCTION_DIV_FULL] = div_full_f32,
    };
    bool takes_halves = function == FUNCTION_EX2 || function == FUNCTION_TANH;
    bool takes_f64 = function == FUNCTION_RCP || function == FUNCTION_RSQRT;
    enum type type = need_type(d, T(F32) | (takes_halves ? HALF_TYPES : 0) | (takes_f64 ? T(F64) : 0));
    if (function != FUNCTION_DIV_FULL)
        need_choice(d, "approx");
    struct instr in = scalar_step(type == F64 ? approximate_f64 : approximate_half, type);
    in.mode = function;
    in.count = function == FUNCTION_EX2 && (d->kernel->tolerances & ALLOW_EXACT_EX2);
    if (function != FUNCTION_TANH && in.type != F16)
        in.flags = take_flag(d, "ftz", FLAG_FTZ);
    if (type == F32) {
        in.compute = f32_forms[function];
        in.mode = (in.flags ? FLUSHES : 0) | (in.count ? EXACT_INTEGERS : 0);
    }
    emit_with_operands(d, in, type, type, function >= FUNCTION_DIV ? type : NO_TYPE, NO_TYPE);
}

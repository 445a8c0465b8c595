/* Correctly rounded floating-point arithmetic, in every format and rounding mode. */
#include "isa/isa.h"

/* a * b + c, ready to be rounded to the instruction's type. Products of the narrower formats are exact in double. */
static double fused(const struct instr *in, double a, double b, double c)
{
    if (in->type == F64)
        return directed(ARITHMETIC_FMA, in->rounding, a, b, c);
    double sum = sticky_sum(a * b, c);
    return sum == 0 && in->rounding == ROUND_DOWN ? -(-(a * b) - c) : sum;
}

/* Double has more than twice the digits of f32, so rounding a quotient or root twice does no harm. */
static double divided(const struct instr *in, enum arithmetic operation, double a, double b)
{
    return directed(operation, in->type == F64 ? in->rounding : ROUND_NEAREST, a, b, 0);
}

/* The factors have source_type, which in mixed precision is narrower than the addend and the result. */
SCALAR(arithmetic)
{
    bool is_sum = in->mode == ADD || in->mode == SUBTRACT;
    double x = float_operand(in, a, in->source_type), y = float_operand(in, b, is_sum ? in->type : in->source_type);
    switch (in->mode) {
    case ADD: return float_result(in, fused(in, x, 1, y));
    case SUBTRACT: return float_result(in, fused(in, x, 1, -y));
    case MULTIPLY: return float_result(in, fused(in, x, y, in->rounding == ROUND_DOWN ? 0.0 : -0.0));
    case MULTIPLY_ADD: return float_result(in, fused(in, x, y, float_operand(in, c, in->type)));
    case DIVIDE: return float_result(in, divided(in, ARITHMETIC_DIVIDE, x, y));
    case RECIPROCAL: return float_result(in, divided(in, ARITHMETIC_DIVIDE, 1, x));
    case ROOT: return float_result(in, divided(in, ARITHMETIC_ROOT, x, 0));
    case ABSOLUTE: return float_result(in, fabs(x));
    default: return float_result(in, -x);
    }
}

static double extreme_of(const struct instr *in, double x, double y)
{
    if (isnan(x) || isnan(y))
        return in->flags & FLAG_NAN ? NAN : isnan(x) ? y : x;
    bool x_is_less = x < y || (x == y && signbit(x));
    return x_is_less == (in->mode == MINIMUM) ? x : y;
}

/* count is whether there is a third operand. */
uint64_t float_extreme(const struct instr *in, uint64_t a, uint64_t b, uint64_t c)
{
    uint64_t kept = in->flags & FLAG_ABS ? sign_bit(in->type) - 1 : UINT64_MAX;
    double result = extreme_of(in, float_operand(in, a & kept, in->type), float_operand(in, b & kept, in->type));
    if (in->count)
        result = extreme_of(in, result, float_operand(in, c & kept, in->type));
    return float_result(in, (in->flags & FLAG_XORSIGN) && ((a ^ b) & sign_bit(in->type)) ? -result : result);
}

/* Flipping a negative float's magnitude makes the bits order as signed integers, with -0 below +0. */
INLINE uint32_t extreme_f32(uint32_t a, uint32_t b, bool maximum, bool keeps_nan)
{
    int32_t a_rank = (int32_t)(a ^ (-(a >> 31) >> 1)), b_rank = (int32_t)(b ^ (-(b >> 31) >> 1));
    uint32_t a_nan = (a & 0x7fffffff) > 0x7f800000, b_nan = (b & 0x7fffffff) > 0x7f800000;
    uint32_t takes_b = a_nan | (~b_nan & (uint32_t)(maximum ? a_rank < b_rank : b_rank < a_rank));
    return (keeps_nan ? a_nan | b_nan : a_nan & b_nan) ? 0x7fffffff : takes_b ? b : a;
}

/* mode is whether to flush subnormals. */
#define F32_IN(bits) f32_of(mode ? flush_f32(bits) : (bits))
#define COMPUTE_F32(name, expression) \
    COMPUTE32(name, mode ? flush_f32(canonical_f32(expression)) : canonical_f32(expression))
COMPUTE_F32(add_f32, F32_IN(a) + F32_IN(b))
COMPUTE_F32(subtract_f32, F32_IN(a) - F32_IN(b))
COMPUTE_F32(multiply_f32, F32_IN(a) * F32_IN(b))
COMPUTE_F32(fma_f32, fmaf(F32_IN(a), F32_IN(b), F32_IN(c)))
COMPUTE_F32(divide_f32, F32_IN(a) / F32_IN(b))
COMPUTE_F32(reciprocal_f32, 1 / F32_IN(a))
COMPUTE_F32(root_f32, sqrtf(F32_IN(a)))
COMPUTE_F32(absolute_f32, fabsf(F32_IN(a)))
COMPUTE_F32(negate_f32, -F32_IN(a))
COMPUTE32(minimum_f32, extreme_f32(a, b, false, false))
COMPUTE32(maximum_f32, extreme_f32(a, b, true, false))
COMPUTE32(minimum_nan_f32, extreme_f32(a, b, false, true))
COMPUTE32(maximum_nan_f32, extreme_f32(a, b, true, true))
COMPUTE64(add_f64, bits_of_f64(f64_of(a) + f64_of(b)))
COMPUTE64(subtract_f64, bits_of_f64(f64_of(a) - f64_of(b)))
COMPUTE64(multiply_f64, bits_of_f64(f64_of(a) * f64_of(b)))
COMPUTE64(fma_f64, bits_of_f64(fma(f64_of(a), f64_of(b), f64_of(c))))
COMPUTE64(divide_f64, bits_of_f64(f64_of(a) / f64_of(b)))
COMPUTE64(reciprocal_f64, bits_of_f64(1 / f64_of(a)))
COMPUTE64(root_f64, bits_of_f64(sqrt(f64_of(a))))
COMPUTE64(absolute_f64, bits_of_f64(fabs(f64_of(a))))
COMPUTE64(negate_f64, bits_of_f64(-f64_of(a)))

/* f32 has more than twice the digits of f16, so rounding a sum or a product twice does no harm. */
#define F16_RESULT(x, operator, y) nearest_f16(bits_of_f32(f32_of_f16(x) operator f32_of_f16(y)))
#define COMPUTE_F16X2(name, operator) \
    COMPUTE32(name, F16_RESULT(a >> 16, operator, b>> 16) << 16 | F16_RESULT(a, operator, b))
COMPUTE_F16X2(add_f16x2, +)
COMPUTE_F16X2(subtract_f16x2, -)
COMPUTE_F16X2(multiply_f16x2, *)

static void use_vector_form(struct instr *in, enum type type)
{
    if (type == F16X2 && !in->flags && (in->mode == ADD || in->mode == SUBTRACT || in->mode == MULTIPLY))
        in->compute = in->mode == ADD ? add_f16x2 : in->mode == SUBTRACT ? subtract_f16x2 : multiply_f16x2;
    static compute_fn *const forms[][2] = {
        [ADD] = {add_f32, add_f64},
        [SUBTRACT] = {subtract_f32, subtract_f64},
        [MULTIPLY] = {multiply_f32, multiply_f64},
        [MULTIPLY_ADD] = {fma_f32, fma_f64},
        [DIVIDE] = {divide_f32, divide_f64},
        [ABSOLUTE] = {absolute_f32, absolute_f64},
        [NEGATE] = {negate_f32, negate_f64},
        [RECIPROCAL] = {reciprocal_f32, reciprocal_f64},
        [ROOT] = {root_f32, root_f64},
    };
    if ((type != F32 && type != F64) || in->source_type != type || in->rounding != ROUND_NEAREST ||
        (in->flags & ~FLAG_FTZ))
        return;
    in->compute = forms[in->mode][type == F64];
    in->mode = in->flags & FLAG_FTZ;
}

static void decode_extreme(struct decoder *d, struct instr in, enum type type)
{
    in.scalar = float_extreme;
    if (type != F64) {
        in.flags |= take_flag(d, "NaN", FLAG_NAN) | take_flag(d, "abs", FLAG_ABS);
        in.flags |= in.flags & FLAG_ABS ? take_flag(d, "xorsign", FLAG_XORSIGN) : 0;
    }
    if ((in.flags & FLAG_NAN) || types[in.type].bits == 16)
        need_sm(d, 80);
    read_operands(d, &in, type, type, type, NO_TYPE);
    in.count = type == F32 && operands_left(d);
    if (in.count)
        set_source(&in, SRC_C, read_source(d, type));
    else if (type == F32 && in.flags == 0)
        in.compute = in.mode == MINIMUM ? minimum_f32 : maximum_f32;
    else if (type == F32 && in.flags == FLAG_NAN)
        in.compute = in.mode == MINIMUM ? minimum_nan_f32 : maximum_nan_f32;
    emit(d, in);
}

static void take_modifiers(struct decoder *d, struct instr *in, enum type type)
{
    bool is_half = types[in->type].bits == 16, is_sum = in->mode == ADD || in->mode == SUBTRACT;
    if (in->mode == ABSOLUTE || in->mode == NEGATE)
        return;
    if (!(is_half ? take(d, "rn") : take_rounding(d, in)) && !is_sum && in->mode != MULTIPLY)
        reject(d, "needs a rounding mode");
    if (in->mode <= MULTIPLY_ADD && (type == F32 || in->type == F16))
        in->flags |= take_flag(d, "sat", FLAG_SAT);
    if (in->mode == MULTIPLY_ADD && is_half)
        in->flags |= take_flag(d, "relu", FLAG_RELU);
    if (type == F32 && (is_sum || in->mode == MULTIPLY_ADD) && has_type(d, T(F16) | T(BF16))) {
        need_sm(d, 100);
        in->source_type = need_type(d, ALL_TYPES);
    }
}

void decode_float(struct decoder *d, int operation)
{
    bool is_special = operation == DIVIDE || operation == RECIPROCAL || operation == ROOT;
    if (is_special)
        d->statement.counter = KILN_SIM_SPECIAL;
    if (is_special && !has_modifier(d, "rn rz rm rp")) {
        bool full = operation == DIVIDE && take(d, "full");
        decode_approximate(d, full                  ? FUNCTION_DIV_FULL
                              : operation == DIVIDE ? FUNCTION_DIV
                              : operation == ROOT   ? FUNCTION_SQRT
                                                    : FUNCTION_RCP);
        return;
    }
    enum type type =
        need_type(d, is_special ? T(F32) | T(F64) : FLOAT_TYPES | (operation <= MULTIPLY_ADD ? T(F32X2) : 0));
    if (!is_special)
        d->statement.counter = type == F64 ? KILN_SIM_DOUBLE : KILN_SIM_FLOAT;
    struct instr in = scalar_step(arithmetic, type);
    in.mode = operation;
    in.source_type = in.type;
    if (in.type == F32 || in.type == F16)
        in.flags = take_flag(d, "ftz", FLAG_FTZ);
    if (in.type == BF16)
        need_sm(d, operation < MULTIPLY_ADD ? 90 : 80);
    if (operation == MINIMUM || operation == MAXIMUM) {
        decode_extreme(d, in, type);
        return;
    }
    take_modifiers(d, &in, type);
    enum type factor = in.source_type == in.type ? type : in.source_type;
    use_vector_form(&in, type);
    if (operation == MULTIPLY_ADD)
        emit_with_operands(d, in, type, factor, factor, type);
    else
        emit_with_operands(d, in, type, factor, operation <= DIVIDE ? type : NO_TYPE, NO_TYPE);
}

COMPUTE32(copysign_f32, (a & 0x80000000) | (b & 0x7fffffff))
COMPUTE64(copysign_f64, (a & ~(uint64_t)INT64_MAX) | (b & INT64_MAX))

void decode_copysign(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, T(F32) | T(F64));
    emit_with_operands(d, (struct instr){.compute = type == F32 ? copysign_f32 : copysign_f64}, type, type, type,
                       NO_TYPE);
}

SCALAR(test_property)
{
    double x = unpack_float(a, in->type);
    bool subnormal = flush_subnormal(a, in->type) != a; /* so the ISA counts zero as normal */
    const bool holds[] = {isfinite(x), isinf(x), !isnan(x), isnan(x), isfinite(x) && !subnormal, subnormal};
    return holds[in->mode] ? UINT32_MAX : 0;
}

void decode_testp(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = scalar_step(test_property, need_type(d, T(F32) | T(F64)));
    in.mode = need_choice(d, "finite infinite number notanumber normal subnormal");
    emit_with_operands(d, in, PRED, in.type, NO_TYPE, NO_TYPE);
}

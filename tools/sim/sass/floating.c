/* Floating-point instructions of every width in machine code. They run only where a branch or an address depends on
 * them, so they are written for plainness: each goes through double. */
#include "isa/numeric.h"
#include "sass/compute.h"

/* The instructions on 16-bit floats work on two at once, unless they widen their result to f32. */
static enum type operand_type(const struct sass_instruction *in)
{
    return in->types[0] == BF16 ? BF16 : in->opcode->type;
}

static enum type result_type(const struct sass_instruction *in)
{
    return in->types[0] ? in->types[0] : in->opcode->type;
}

static unsigned element_count(const struct sass_instruction *in)
{
    return types[result_type(in)].bits == 16 ? 2 : 1;
}

static double read_as(const struct sass_instruction *in, const struct sass_values *values, int source, unsigned lane,
                      unsigned element, enum type type)
{
    const struct sass_operand *operand = &in->sources[source];
    uint64_t bits = source_bits(in, values, source, lane) >> (element ? operand->upper_shift : operand->shift);
    if (operand->kind == OPERAND_IMMEDIATE && type == F64) /* it holds the upper word */
        bits <<= 32;
    bits &= low_bits(types[type].bits);
    double value = unpack_float(HAS(in, FTZ) ? flush_subnormal(bits, type) : bits, type);
    value = operand->is_absolute ? fabs(value) : value;
    return operand->is_negated ? -value : value;
}

static uint64_t rounded(const struct sass_instruction *in, double value, enum type type)
{
    if (HAS(in, SAT))
        value = value > 0 ? MIN(value, 1) : 0;
    if (HAS(in, RELU) && value <= 0)
        value = 0;
    uint64_t bits = pack_float(value, type, in->rounding);
    return HAS(in, FTZ) ? flush_subnormal(bits, type) : bits;
}

typedef double element_function(const struct sass_instruction *in, const double operands[3], bool condition);

static void for_each_element(const struct sass_instruction *in, struct sass_values *values, element_function *function)
{
    EACH_LANE () {
        uint64_t result = 0;
        for (unsigned element = 0; element < element_count(in); element++) {
            double operands[3] = {0};
            for (int i = 0; i < MIN(in->source_count, 3); i++)
                operands[i] = read_as(in, values, i, lane, element, operand_type(in));
            double value = function(in, operands, values->conditions[0] >> lane & 1);
            result |= rounded(in, value, result_type(in)) << 16 * element;
        }
        set_wide_result(values, lane, result);
    }
}

#define ELEMENTWISE(name, expression)                                                                         \
    static double name##_element(const struct sass_instruction *in, const double operands[3], bool condition) \
    {                                                                                                         \
        double a = operands[0], b = operands[1], c = operands[2];                                             \
        (void)b, (void)c, (void)condition;                                                                    \
        return expression;                                                                                    \
    }                                                                                                         \
    void name(const struct sass_instruction *in, struct sass_values *values)                                  \
    {                                                                                                         \
        for_each_element(in, values, name##_element);                                                         \
    }

/* The product of narrower floats is exact in double, so only the result's own rounding remains. */
static double fused(const struct sass_instruction *in, double a, double b, double c)
{
    if (result_type(in) == F64)
        return directed(ARITHMETIC_FMA, in->rounding, a, b, c);
    double sum = ldexp(a, in->scale_exponent) * b + c;
    return isfinite(sum) ? sticky_sum(ldexp(a, in->scale_exponent) * b, c) : sum;
}

static double min_max(const struct sass_instruction *in, double a, double b, bool wants_min)
{
    if (HAS(in, NAN) && (isnan(a) || isnan(b)))
        return NAN;
    return wants_min ? fmin(a, b) : fmax(a, b);
}

static double to_integer(const struct sass_instruction *in, double value)
{
    switch (in->rounding) {
    case ROUND_ZERO: return trunc(value);
    case ROUND_DOWN: return floor(value);
    case ROUND_UP: return ceil(value);
    default: return nearbyint(value);
    }
}

ELEMENTWISE(sass_add, fused(in, a, 1, b))
ELEMENTWISE(sass_multiply, fused(in, a, b, -0.0))
ELEMENTWISE(sass_fma, fused(in, a, b, c))
ELEMENTWISE(sass_min_max, min_max(in, a, b, condition))

void sass_round(const struct sass_instruction *in, struct sass_values *values)
{
    EACH_LANE () {
        double value = to_integer(in, read_as(in, values, 0, lane, 0, result_type(in)));
        set_wide_result(values, lane, pack_float(value, result_type(in), ROUND_NEAREST));
    }
}

static bool holds(const struct sass_instruction *in, double a, double b)
{
    unsigned outcome = a < b ? OUTCOME_LESS : a == b ? OUTCOME_EQUAL : a > b ? OUTCOME_GREATER : OUTCOME_UNORDERED;
    return HAS(in, NAN) ? outcome == OUTCOME_UNORDERED : (in->comparison & outcome) != 0;
}

/* DSETP.MIN and DSETP.MAX say whether to pick a, and in their second predicate whether neither is a number. */
static void compare_for_min_max(const struct sass_instruction *in, struct sass_values *values)
{
    EACH_LANE () {
        double a = read_as(in, values, 0, lane, 0, F64), b = read_as(in, values, 1, lane, 0, F64);
        bool picks_a = isnan(b) || (in->function == FUNCTION_MIN ? a < b : a > b);
        values->predicates[0] |= (lane_mask)picks_a << lane;
        values->predicates[1] |= (lane_mask)(isnan(a) && isnan(b)) << lane;
    }
}

/* A pair of halves gives a predicate for each. The SET forms write ones, or 1.0 with .BF, where the comparison holds.
 */
void sass_compare(const struct sass_instruction *in, struct sass_values *values)
{
    if (in->function == FUNCTION_MIN || in->function == FUNCTION_MAX) {
        compare_for_min_max(in, values);
        return;
    }
    enum type type = operand_type(in);
    unsigned elements = element_count(in);
    lane_mask outcomes[2] = {0};
    EACH_LANE ()
        for (unsigned i = 0; i < elements; i++)
            outcomes[i] |=
                (lane_mask)holds(in, read_as(in, values, 0, lane, i, type), read_as(in, values, 1, lane, i, type))
                << lane;
    if (HAS(in, H_AND))
        set_comparison(in, values, outcomes[0] & outcomes[1], ~(outcomes[0] & outcomes[1]));
    else
        set_comparison(in, values, outcomes[0], elements == 2 ? outcomes[1] : ~outcomes[0]);

    uint32_t truth = (uint32_t)(HAS(in, BF) ? pack_float(1, type, ROUND_NEAREST) : low_bits(types[type].bits));
    EACH_LANE () {
        values->result[0].lane[lane] = 0;
        for (unsigned i = 0; i < elements; i++)
            values->result[0].lane[lane] |= (values->predicates[i] >> lane & 1) * truth << 16 * i;
    }
}

/* Whether a / b needs the slow path of a division. NVIDIA does not publish the rule: this one sends there every
 * operand and quotient that is near the ends of the range. */
void sass_fchk(const struct sass_instruction *in, struct sass_values *values)
{
    EACH_LANE () {
        double a = fabs(read_as(in, values, 0, lane, 0, F32)), b = fabs(read_as(in, values, 1, lane, 0, F32));
        bool is_ordinary = MIN(MIN(a, b), a / b) > 0x1p-100 && MAX(MAX(a, b), a / b) < 0x1p100 && !isnan(a + b);
        values->predicates[0] |= (lane_mask)!is_ordinary << lane;
    }
}

/* The exact value of the function, where the hardware approximates it. Angles are in whole turns. */
static double special_function(enum sass_function function, double x)
{
    switch (function) {
    case FUNCTION_RCP:
    case FUNCTION_RCP64H: return 1 / x;
    case FUNCTION_RSQ:
    case FUNCTION_RSQ64H: return 1 / sqrt(x);
    case FUNCTION_SQRT: return sqrt(x);
    case FUNCTION_EX2: return exp2(x);
    case FUNCTION_LG2: return log2(x);
    case FUNCTION_SIN: return sin(2 * M_PI * x);
    case FUNCTION_COS: return cos(2 * M_PI * x);
    default: return tanh(x);
    }
}

void sass_mufu(const struct sass_instruction *in, struct sass_values *values)
{
    bool on_upper_word = in->function == FUNCTION_RCP64H || in->function == FUNCTION_RSQ64H;
    enum type type = result_type(in);
    EACH_LANE () {
        double x =
            on_upper_word ? f64_of(source_bits(in, values, 0, lane) << 32) : read_as(in, values, 0, lane, 0, type);
        double y = special_function(in->function, x);
        values->result[0].lane[lane] = (uint32_t)(on_upper_word ? bits_of_f64(y) >> 32 : rounded(in, y, type));
    }
}

static uint64_t saturated(double value, enum type type)
{
    unsigned magnitude_bits = types[type].bits - is_signed(type);
    double limit = ldexp(1, (int)magnitude_bits), lowest = is_signed(type) ? -limit : 0;
    if (isnan(value))
        return types[type].bits == 64 ? UINT64_C(1) << 63 : 0;
    if (value >= limit)
        return low_bits(magnitude_bits);
    return value < 0 ? (uint64_t)(int64_t)MAX(value, lowest) : (uint64_t)value;
}

/* A 64-bit integer is split in two, since a plain cast to double would round it before the instruction does. */
static double from_integer(const struct sass_instruction *in, uint64_t bits, enum type type)
{
    uint64_t value = extend(bits, type);
    double upper = is_signed(type) ? (double)((int64_t)value >> 32) : (double)(value >> 32), lower = (uint32_t)value;
    return in->types[0] == F64 ? directed(ARITHMETIC_FMA, in->rounding, upper, 0x1p32, lower)
                               : sticky_sum(upper * 0x1p32, lower);
}

/* From types[1] to types[0], either of which may be an integer. */
void sass_convert(const struct sass_instruction *in, struct sass_values *values)
{
    enum type to = in->types[0], from = in->types[1];
    EACH_LANE () {
        double value = is_float(from)
                           ? read_as(in, values, 0, lane, 0, from)
                           : from_integer(in, source_bits(in, values, 0, lane) >> in->sources[0].shift, from);
        set_wide_result(values, lane, is_float(to) ? rounded(in, value, to) : saturated(to_integer(in, value), to));
    }
}

/* Two f32 values become the upper and the lower half of one register. */
void sass_pack(const struct sass_instruction *in, struct sass_values *values)
{
    EACH_LANE () {
        uint64_t upper = rounded(in, read_as(in, values, 0, lane, 0, F32), result_type(in));
        uint64_t lower = rounded(in, read_as(in, values, 1, lane, 0, F32), result_type(in));
        values->result[0].lane[lane] = (uint32_t)(upper << 16 | lower);
    }
}

/* Two values of types[1] are saturated to bytes of types[0], below the lower half of a third source. */
void sass_pack_bytes(const struct sass_instruction *in, struct sass_values *values)
{
    enum type from = in->types[1];
    EACH_LANE () {
        uint64_t packed = source_bits(in, values, 2, lane);
        for (int source = 0; source < 2; source++) {
            double value = is_float(from) ? read_as(in, values, source, lane, 0, from)
                                          : (int32_t)source_bits(in, values, source, lane);
            packed = packed << 8 | (uint8_t)saturated(to_integer(in, value), in->types[0]);
        }
        values->result[0].lane[lane] = (uint32_t)packed;
    }
}

/* Integer arithmetic. */
#include "isa/isa.h"

enum product { PRODUCT_LOW, PRODUCT_HIGH, PRODUCT_WIDE };
typedef __int128 exact;

static exact value_of(uint64_t bits, enum type type)
{
    return is_signed(type) ? (exact)(int64_t)extend(bits, type) : (exact)extend(bits, type);
}

static uint64_t saturated(const struct instr *in, exact value)
{
    if (in->flags & FLAG_SAT)
        value = MAX(MIN(value, INT32_MAX), INT32_MIN);
    return (uint64_t)((in->flags & FLAG_RELU) && value < 0 ? 0 : value);
}

static uint64_t product(const struct instr *in, uint64_t a, uint64_t b)
{
    unsigned __int128 whole = (unsigned __int128)value_of(a, in->type) * (unsigned __int128)value_of(b, in->type);
    return (uint64_t)(in->count == PRODUCT_HIGH ? whole >> types[in->type].bits : whole);
}

/* mode is the operation, and count the part of a product. */
SCALAR(arithmetic)
{
    exact x = value_of(a, in->type), y = value_of(b, in->type);
    switch (in->mode) {
    case ADD: return saturated(in, x + y);
    case SUBTRACT: return saturated(in, x - y);
    case MULTIPLY:
    case MULTIPLY_ADD:
        return in->flags & FLAG_SAT ? saturated(in, value_of(product(in, a, b), S32) + value_of(c, S32))
                                    : product(in, a, b) + c;
    case DIVIDE: return y ? (uint64_t)(x / y) : UINT64_MAX; /* the ISA leaves division by zero open */
    case REMAINDER: return y ? (uint64_t)(x % y) : UINT64_MAX;
    case MINIMUM: return saturated(in, MIN(x, y));
    case MAXIMUM: return saturated(in, MAX(x, y));
    case ABSOLUTE: return (uint64_t)(x < 0 ? -x : x);
    default: return (uint64_t)-x;
    }
}

/* Doubles divide 32-bit integers exactly, and unlike integers they do so in vectors. */
INLINE uint32_t quotient_u32(uint32_t a, uint32_t b)
{
    double quotient = (double)a / (double)MAX(b, 2);
    return b > 1 ? (uint32_t)(int32_t)quotient : b ? a : UINT32_MAX;
}

COMPUTE32(add32, a + b)
COMPUTE32(subtract32, a - b)
COMPUTE32(multiply_add32, (a * b) + c)
COMPUTE32(high_u32, (uint32_t)((uint64_t)a *b >> 32) + c)
COMPUTE32(divide_u32, quotient_u32(a, b))
COMPUTE32(remainder_u32, b ? a - quotient_u32(a, b) * b : UINT32_MAX)
COMPUTE32(minimum_u32, MIN(a, b))
COMPUTE32(maximum_u32, MAX(a, b))
COMPUTE32(minimum_s32, (uint32_t)MIN((int32_t)a, (int32_t)b))
COMPUTE32(maximum_s32, (uint32_t)MAX((int32_t)a, (int32_t)b))
COMPUTE64(add64, a + b)
COMPUTE64(subtract64, a - b)
COMPUTE64(multiply_add64, (a * b) + c)
COMPUTE64(wide_u32, (uint64_t)(uint32_t)a *(uint32_t)b + c)
COMPUTE64(wide_s32, (uint64_t)((int64_t)(int32_t)a *(int32_t)b) + c)
COMPUTE64(minimum_u64, MIN(a, b))
COMPUTE64(maximum_u64, MAX(a, b))
COMPUTE64(minimum_s64, (uint64_t)MIN((int64_t)a, (int64_t)b))
COMPUTE64(maximum_s64, (uint64_t)MAX((int64_t)a, (int64_t)b))

static compute_fn *vector_form(const struct instr *in, enum type type)
{
    bool wide = types[type].bits == 64;
    if (in->flags || is_pair(type))
        return NULL;
    switch (in->mode) {
    case ADD: return wide ? add64 : add32;
    case SUBTRACT: return wide ? subtract64 : subtract32;
    case MULTIPLY:
    case MULTIPLY_ADD:
        if (in->count == PRODUCT_LOW)
            return wide ? multiply_add64 : multiply_add32;
        if (in->count == PRODUCT_HIGH)
            return type == U32 ? high_u32 : NULL;
        return type == U32 ? wide_u32 : type == S32 ? wide_s32 : NULL;
    case DIVIDE: return type == U32 ? divide_u32 : NULL;
    case REMAINDER: return type == U32 ? remainder_u32 : NULL;
    case MINIMUM:
        return ((compute_fn *[TYPE_COUNT]){
            [U32] = minimum_u32, [S32] = minimum_s32, [U64] = minimum_u64, [S64] = minimum_s64})[type];
    case MAXIMUM:
        return ((compute_fn *[TYPE_COUNT]){
            [U32] = maximum_u32, [S32] = maximum_s32, [U64] = maximum_u64, [S64] = maximum_s64})[type];
    default: return NULL;
    }
}

void emit_add64(struct decoder *d, struct value to, struct value a, uint64_t b)
{
    emit_computation(d, (struct instr){.compute = add64}, to, a, constant(d, b), NO_VALUE);
}

SCALAR(product_only)
{
    return product(in, a, b);
}

/* a + b + carry or a - b - borrow, with the carry or borrow out above the type's bits. */
static exact sum_with_carry(const struct instr *in, uint64_t a, uint64_t b, uint64_t c)
{
    uint64_t mask = low_bits(types[in->type].bits);
    return in->mode == SUBTRACT ? (exact)(a & mask) - (b & mask) - c : (exact)(a & mask) + (b & mask) + c;
}

SCALAR(carried_sum)
{
    return (uint64_t)sum_with_carry(in, a, b, c);
}

SCALAR(carry_out)
{
    return sum_with_carry(in, a, b, c) >> types[in->type].bits & 1;
}

static void decode_extended(struct decoder *d, enum operation operation, bool carries_in, bool carries_out)
{
    enum type type = need_type(d, T(U32) | T(S32) | T(U64) | T(S64));
    struct value to = read_destination(d, type), a = read_source(d, type), b = read_source(d, type);
    if (operation == MULTIPLY_ADD) {
        struct instr multiply = scalar_step(product_only, type);
        multiply.count = need_choice(d, "lo hi");
        struct value part = temporary(d);
        emit_computation(d, multiply, part, a, b, NO_VALUE);
        a = part;
        b = read_source(d, type);
    }
    struct instr in = scalar_step(carry_out, type);
    in.mode = operation;
    struct value carry = carries_in ? narrow(ROW_CARRY) : NO_VALUE, next_carry = narrow(temporary(d).low);
    if (carries_out)
        emit_computation(d, in, next_carry, a, b, carry);
    in.scalar = carried_sum;
    emit_computation(d, in, to, a, b, carry);
    if (carries_out)
        emit_move(d, narrow(ROW_CARRY), next_carry);
}

void decode_with_carry(struct decoder *d, int operation)
{
    decode_extended(d, operation, true, take(d, "cc"));
}

void decode_integer(struct decoder *d, int operation)
{
    bool is_sum = operation == ADD || operation == SUBTRACT,
         is_product = operation == MULTIPLY || operation == MULTIPLY_ADD;
    bool is_extreme = operation == MINIMUM || operation == MAXIMUM,
         is_unary = operation == ABSOLUTE || operation == NEGATE;
    if ((is_sum || operation == MULTIPLY_ADD) && take(d, "cc")) {
        decode_extended(d, operation, false, true);
        return;
    }
    type_set pairs = operation == ADD || is_extreme ? T(U16X2) | T(S16X2) : 0;
    enum type type = need_type(d, is_unary ? SIGNED_TYPES : INTEGER_TYPES | pairs), result = type;
    struct instr in = scalar_step(arithmetic, type);
    in.mode = operation;
    if (is_product)
        in.count = need_choice(d, types[type].bits == 64 ? "lo hi" : "lo hi wide");
    if (in.count == PRODUCT_WIDE)
        result = types[type].bits == 16 ? B32 : B64;
    if (type == S32 && (is_sum || (operation == MULTIPLY_ADD && in.count == PRODUCT_HIGH)))
        in.flags |= take_flag(d, "sat", FLAG_SAT);
    if (is_extreme && (type == S32 || type == S16X2))
        in.flags |= take_flag(d, "relu", FLAG_RELU);
    compute_fn *vector = vector_form(&in, type);
    if (vector)
        in.compute = vector;
    emit_with_operands(d, in, result, type, is_unary ? NO_TYPE : type, operation == MULTIPLY_ADD ? result : NO_TYPE);
}

SCALAR(multiply24)
{
    int64_t whole =
        is_signed(in->type) ? sign_extend(a, 24) * sign_extend(b, 24) : (int64_t)((a & 0xffffff) * (b & 0xffffff));
    return saturated(in, value_of(whole >> (in->count == PRODUCT_HIGH ? 16 : 0), in->type) + value_of(c, in->type));
}

void decode_mul24(struct decoder *d, int operation)
{
    struct instr in = scalar_step(multiply24, need_type(d, T(U32) | T(S32)));
    in.count = need_choice(d, "lo hi");
    if (operation == MULTIPLY_ADD && in.type == S32 && in.count == PRODUCT_HIGH)
        in.flags = take_flag(d, "sat", FLAG_SAT);
    emit_with_operands(d, in, in.type, in.type, in.type, operation == MULTIPLY_ADD ? in.type : NO_TYPE);
}

SCALAR(absolute_difference)
{
    exact difference = value_of(a, in->type) - value_of(b, in->type);
    return c + (uint64_t)(difference < 0 ? -difference : difference);
}

void decode_sad(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, INTEGER_TYPES);
    emit_with_operands(d, scalar_step(absolute_difference, type), type, type, type, type);
}

/* count products, of elements of a and of the bytes of b from bit mode on. */
SCALAR(dot_product)
{
    for (unsigned i = 0; i < in->count; i++)
        c += extend(a >> types[in->source_type].bits * i, in->source_type) *
             extend(b >> (in->mode + 8 * i), in->second_type);
    return c;
}

void decode_dot_product(struct decoder *d, int count)
{
    struct instr in = scalar_step(dot_product, B32);
    bool a_signed = need_type(d, T(U32) | T(S32)) == S32, b_signed = need_type(d, T(U32) | T(S32)) == S32;
    in.source_type = count == 4 ? (a_signed ? S8 : U8) : (a_signed ? S16 : U16);
    in.second_type = b_signed ? S8 : U8;
    in.count = count;
    in.mode = count == 2 ? 16 * need_choice(d, "lo hi") : 0;
    emit_with_operands(d, in, B32, B32, B32, B32);
}

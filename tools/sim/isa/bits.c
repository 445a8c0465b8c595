/* Logic, shifts and bit fields. */
#include "isa/isa.h"

COMPUTE32(and32, (a & b))
COMPUTE32(or32, a | b)
COMPUTE32(xor32, a ^ b)
COMPUTE64(and64, (a & b))
COMPUTE64(or64, a | b)
COMPUTE64(xor64, a ^ b)

static struct instr bit_step(scalar_fn *scalar, enum type type)
{
    struct instr in = scalar_step(scalar, type);
    in.spread = SPREAD_PROBED;
    return in;
}

void emit_logic(struct decoder *d, enum logic logic, struct value to, struct value a, struct value b)
{
    static compute_fn *const forms[][2] = {
        [LOGIC_AND] = {and32, and64}, [LOGIC_OR] = {or32, or64}, [LOGIC_XOR] = {xor32, xor64}};
    emit_computation(d, (struct instr){.compute = forms[logic][to.high != ROW_ZERO], .spread = SPREAD_PROBED}, to, a, b,
                     NO_VALUE);
}

void decode_logic(struct decoder *d, int logic)
{
    enum type type = need_type(d, BIT_TYPES | T(PRED));
    struct value to = read_destination(d, type), a = read_source(d, type);
    if (logic == LOGIC_NOT)
        emit_logic(d, LOGIC_XOR, to, a, ONES_VALUE);
    else
        emit_logic(d, logic, to, a, read_source(d, type));
}

SCALAR(logical_not)
{
    return extend(a, in->type) == 0;
}

void decode_cnot(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, BIT_TYPES);
    emit_with_operands(d, scalar_step(logical_not, type), type, type, NO_TYPE, NO_TYPE);
}

INLINE uint32_t choose(uint32_t condition, uint32_t yes, uint32_t no)
{
    return (condition & yes) | (~condition & no);
}

/* A function of b and c, from the low four bits of a truth table. */
INLINE uint32_t look_up(uint32_t table, uint32_t b, uint32_t c)
{
    return choose(b, choose(c, -(table >> 3 & 1), -(table >> 2 & 1)), choose(c, -(table >> 1 & 1), -(table & 1)));
}

COMPUTE32(three_way_logic, choose(a, look_up(mode >> 4, b, c), look_up(mode, b, c)))

void decode_lop3(struct decoder *d, int variant)
{
    (void)variant;
    need_type(d, T(B32));
    int logic = take_choice(d, "and or");
    struct value to = narrow(read_destination(d, B32).low), predicate = narrow(read_second_destination(d));
    struct value a = read_source(d, B32), b = read_source(d, B32), c = read_source(d, B32);
    start_operand(d);
    struct instr in = {
        .compute = three_way_logic, .spread = SPREAD_PROBED, .mode = (uint8_t)expect_literal(&d->lexer).bits};
    emit_computation(d, in, to, a, b, c);
    if (logic >= 0) {
        struct value nonzero = narrow(temporary(d).low);
        emit_is_nonzero(d, nonzero, to);
        emit_logic(d, logic, predicate, nonzero, read_source(d, PRED));
    }
}

COMPUTE32(left16, b < 16 ? a << b & 0xffff : 0)
COMPUTE32(right_u16, b < 16 ? (a & 0xffff) >> b : 0)
COMPUTE32(right_s16, (uint32_t)((int16_t)a >> MIN(b, 15)) & 0xffff)
COMPUTE32(left32, b < 32 ? a << b : 0)
COMPUTE32(right_u32, b < 32 ? a >> b : 0)
COMPUTE32(right_s32, (uint32_t)((int32_t)a >> MIN(b, 31)))
COMPUTE64(left64, b < 64 ? a << b : 0)
COMPUTE64(right_u64, b < 64 ? a >> b : 0)
COMPUTE64(right_s64, (uint64_t)((int64_t)a >> MIN(b, 63)))

void decode_shift(struct decoder *d, int leftwards)
{
    static compute_fn *const forms[][3] = {
        {left16, right_u16, right_s16}, {left32, right_u32, right_s32}, {left64, right_u64, right_s64}};
    enum type type = need_type(d, leftwards ? BIT_TYPES : BIT_TYPES | INTEGER_TYPES);
    struct instr in = {.compute = forms[types[type].bits / 32][leftwards ? 0 : 1 + is_signed(type)],
                       .spread = SPREAD_PROBED};
    emit_with_operands(d, in, type, type, U32, NO_TYPE);
}

/* mode is whether the count wraps. */
COMPUTE32(funnel_left, (uint32_t)(((uint64_t)b << 32 | a) << (uint64_t)(mode ? c & 31 : MIN(c, 32)) >> 32))
COMPUTE32(funnel_right, (uint32_t)(((uint64_t)b << 32 | a) >> (uint64_t)(mode ? c & 31 : MIN(c, 32))))

void decode_shf(struct decoder *d, int variant)
{
    (void)variant;
    need_type(d, T(B32));
    struct instr in = {.compute = need_choice(d, "l r") ? funnel_right : funnel_left, .spread = SPREAD_PROBED};
    in.mode = need_choice(d, "clamp wrap");
    emit_with_operands(d, in, B32, B32, B32, U32);
}

INLINE uint32_t pick_byte(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
    return selector & 8 ? -(byte >> 7) & 0xff : byte;
}

INLINE uint32_t permuted(uint32_t a, uint32_t b, uint32_t c)
{
    return pick_byte(a, b, c) | pick_byte(a, b, c >> 4) << 8 | pick_byte(a, b, c >> 8) << 16 |
           pick_byte(a, b, c >> 12) << 24;
}

COMPUTE32(permute, permuted(a, b, c))

SCALAR(permute_by_mode)
{
    static const uint16_t selectors[][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123}, {0x0000, 0x1111, 0x2222, 0x3333},
        {0x3210, 0x3211, 0x3222, 0x3333}, {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232},
    };
    return permuted((uint32_t)a, (uint32_t)b, selectors[in->mode][c & 3]);
}

void emit_permute(struct decoder *d, row_id to, row_id a, row_id b, uint32_t selector)
{
    emit_computation(d, (struct instr){.compute = permute, .spread = SPREAD_PROBED}, narrow(to), narrow(a), narrow(b),
                     constant(d, selector));
}

void decode_prmt(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = bit_step(permute_by_mode, need_type(d, T(B32)));
    int mode = take_choice(d, "f4e b4e rc8 ecl ecr rc16");
    if (mode < 0)
        in.compute = permute;
    in.mode = MAX(mode, 0);
    emit_with_operands(d, in, B32, B32, B32, B32);
}

static unsigned bit_length(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

/* mode is an enum bit_count, and count is whether bfind gives a shift amount. */
SCALAR(count_bits)
{
    unsigned bits = types[in->type].bits;
    a = extend(a, in->type);
    if (in->mode == COUNT_ONES)
        return __builtin_popcountll(a);
    if (in->mode == COUNT_LEADING_ZEROS)
        return bits - bit_length(a);
    unsigned length = bit_length(is_signed(in->type) && a >> 63 ? ~a : a);
    return length && in->count ? bits - length : length - 1;
}

void decode_bit_count(struct decoder *d, int what)
{
    bool finds = what == FIND_LEADING_BIT;
    struct instr in =
        scalar_step(count_bits, need_type(d, finds ? T(U32) | T(S32) | T(U64) | T(S64) : T(B32) | T(B64)));
    in.mode = what;
    in.count = finds && take(d, "shiftamt");
    emit_with_operands(d, in, U32, in.type, NO_TYPE, NO_TYPE);
}

SCALAR(reverse_bits)
{
    uint64_t reversed = 0;
    for (unsigned i = 0; i < types[in->type].bits; i++)
        reversed = reversed << 1 | (a >> i & 1);
    return reversed;
}

void decode_brev(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, T(B32) | T(B64));
    emit_with_operands(d, bit_step(reverse_bits, type), type, type, NO_TYPE, NO_TYPE);
}

SCALAR(extract_field)
{
    unsigned position = b & 0xff, length = c & 0xff;
    if (!length)
        return 0;
    if (is_signed(in->type))
        return (uint64_t)sign_extend((uint64_t)((int64_t)extend(a, in->type) >> MIN(position, 63)), length);
    return position < 64 ? a >> position & low_bits(length) : 0;
}

COMPUTE32(extract_u32,
          ((b & 0xff) < 32 ? a >> (b & 0xff) : 0) & ((c & 0xff) < 32 ? ~(UINT32_MAX << (c & 0xff)) : UINT32_MAX))

void decode_bfe(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = bit_step(extract_field, need_type(d, T(U32) | T(S32) | T(U64) | T(S64)));
    if (in.type == U32)
        in.compute = extract_u32;
    emit_with_operands(d, in, in.type, in.type, U32, U32);
}

/* The length rides in the high word of c. */
SCALAR(insert_field)
{
    unsigned position = c & 0xff, length = c >> 32 & 0xff;
    return position < 64 ? b ^ ((b ^ a << position) & low_bits(length) << position) : b;
}

void decode_bfi(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = bit_step(insert_field, need_type(d, T(B32) | T(B64)));
    read_operands(d, &in, in.type, in.type, in.type, U32);
    in.src[SRC_HIGH + SRC_C] = read_source(d, U32).low;
    emit(d, in);
}

SCALAR(find_nth_bit)
{
    int64_t offset = sign_extend(c, 32), wanted = offset < 0 ? -offset : offset;
    if (offset == 0)
        return b < 32 && (a >> b & 1) ? b : UINT32_MAX;
    for (; b < 32; b += offset < 0 ? UINT64_MAX : 1)
        if ((a >> b & 1) && --wanted == 0)
            return b;
    return UINT32_MAX;
}

void decode_fns(struct decoder *d, int variant)
{
    (void)variant;
    emit_with_operands(d, scalar_step(find_nth_bit, need_type(d, T(B32))), B32, B32, B32, S32);
}

static unsigned wrap_or_clamp(const struct instr *in, uint64_t count)
{
    return (unsigned)(in->mode ? count & 31 : MIN(count, 32));
}

SCALAR(extend_field)
{
    return extract_field(in, a, 0, wrap_or_clamp(in, b));
}

void decode_szext(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = bit_step(extend_field, need_type(d, T(U32) | T(S32)));
    in.mode = need_choice(d, "clamp wrap");
    emit_with_operands(d, in, in.type, in.type, U32, NO_TYPE);
}

SCALAR(field_mask)
{
    return low_bits(wrap_or_clamp(in, b)) << wrap_or_clamp(in, a);
}

void decode_bmsk(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = scalar_step(field_mask, need_type(d, T(B32)));
    in.mode = need_choice(d, "clamp wrap");
    emit_with_operands(d, in, B32, U32, U32, NO_TYPE);
}

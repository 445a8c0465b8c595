/* Moves between registers, and between the forms of an address. */
#include "isa/isa.h"

COMPUTE32(move32, a)
COMPUTE32(high_half, a >> 16)
COMPUTE32(low_half, a & 0xffff)
COMPUTE32(join_halves, (a & 0xffff) | b << 16)

VECTORISED static void move64(const struct instr *in, const struct row *rows, struct row *out, lane_mask lanes)
{
    (void)lanes;
    const struct row low = rows[in->src[SRC_A]], high = rows[in->src[SRC_HIGH + SRC_A]];
    out[0] = low;
    out[1] = high;
}

static void emit_bit_move(struct decoder *d, compute_fn *compute, struct value to, struct value a, struct value b)
{
    emit_computation(d, (struct instr){.compute = compute, .spread = compute == move32 ? SPREAD_HALVES : SPREAD_PROBED},
                     to, a, b, NO_VALUE);
}

void emit_move(struct decoder *d, struct value to, struct value from)
{
    bool wide = to.high != ROW_ZERO;
    emit_bit_move(d, wide ? move64 : move32, to, wide ? from : narrow(from.low), NO_VALUE);
}

/* Reads a vector that fills the type, and returns the type of its parts. */
static enum type read_parts(struct decoder *d, enum type type, bool is_destination, struct value parts[4])
{
    struct lexer ahead = d->lexer;
    accept(&ahead, ",");
    unsigned count = 1;
    for (struct word word; !word_is(word = advance(&ahead), "}");)
        count += word_is(word, ",");
    unsigned bits = types[type].bits / count;
    if (count == 3 || count > 4 || bits < 8 || bits > 32 || types[type].kind != KIND_BITS)
        reject(d, "cannot have %u parts", count);
    enum type part = bits == 8 ? B8 : bits == 16 ? B16 : B32;
    read_vector(d, part, count, is_destination, parts);
    return part;
}

static void decode_unpack(struct decoder *d, enum type type)
{
    struct value parts[4];
    unsigned bits = types[read_parts(d, type, true, parts)].bits;
    struct value whole = read_source(d, type);
    for (unsigned i = 0; i * bits < types[type].bits; i++) {
        struct value to = narrow(parts[i].low), word = narrow(i * bits < 32 ? whole.low : whole.high);
        if (bits == 8)
            emit_permute(d, to.low, word.low, ROW_ZERO, 0x4440 + i);
        else
            emit_bit_move(d, bits == 32 ? move32 : i % 2 ? high_half : low_half, to, word, NO_VALUE);
    }
}

static void decode_pack(struct decoder *d, enum type type, struct value to)
{
    struct value parts[4];
    unsigned bits = types[read_parts(d, type, false, parts)].bits;
    for (; 2 * bits < types[type].bits; bits *= 2) { /* four parts become two */
        struct value joined = temporary(d);
        emit_permute(d, joined.low, parts[0].low, parts[1].low, bits == 8 ? 0x4040 : 0x5410);
        emit_permute(d, joined.high, parts[2].low, parts[3].low, bits == 8 ? 0x4040 : 0x5410);
        parts[0] = narrow(joined.low);
        parts[1] = narrow(joined.high);
    }
    if (bits == types[type].bits)
        emit_move(d, to, parts[0]);
    else if (bits == 32)
        emit_move(d, to, (struct value){parts[0].low, parts[1].low});
    else if (bits == 16)
        emit_bit_move(d, join_halves, narrow(to.low), parts[0], parts[1]);
    else
        emit_permute(d, to.low, parts[0].low, parts[1].low, 0x4040);
}

void decode_mov(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, PLAIN_TYPES | T(PRED));
    if (next_is(&d->lexer, "{")) {
        decode_unpack(d, type);
        return;
    }
    struct value to = read_destination(d, type);
    struct lexer ahead = d->lexer;
    if (accept(&ahead, ",") && next_is(&ahead, "{"))
        decode_pack(d, type, to);
    else
        emit_move(d, to, read_source(d, type));
}

enum space take_space(struct decoder *d)
{
    static const enum space spaces[] = {SPACE_GENERIC, SPACE_GLOBAL, SPACE_GLOBAL, SPACE_SHARED, SPACE_SHARED,
                                        SPACE_SHARED,  SPACE_LOCAL,  SPACE_PARAM,  SPACE_PARAM,  SPACE_PARAM};
    return spaces[1 + take_choice(
                          d, "global const shared shared::cta shared::cluster local param param::entry param::func")];
}

static enum space need_space(struct decoder *d)
{
    enum space space = take_space(d);
    if (space == SPACE_GENERIC)
        reject(d, "needs a state space");
    return space;
}

void decode_cvta(struct decoder *d, int variant)
{
    (void)variant;
    uint64_t window = window_of(need_space(d));
    need_type(d, T(U64));
    struct value to = read_destination(d, U64);
    emit_add64(d, to, read_source(d, U64), take(d, "to") ? -window : window);
}

SCALAR(is_in_space)
{
    return space_of(a) == in->space ? UINT32_MAX : 0;
}

void decode_isspacep(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = scalar_step(is_in_space, U64);
    in.space = need_space(d);
    emit_with_operands(d, in, PRED, U64, NO_TYPE, NO_TYPE);
}

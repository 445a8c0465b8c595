/* Comparison and selection. A comparison's mode is the set of outcomes that make it true. */
#include "isa/isa.h"

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

#define OUTCOME(x, y) ((x) < (y) ? LESS : (x) == (y) ? EQUAL : (x) > (y) ? GREATER : UNORDERED)
#define HOLDS(x, y) (OUTCOME(x, y) & mode ? UINT32_MAX : 0)
COMPUTE32(compare_u16, HOLDS(a & 0xffff, b & 0xffff))
COMPUTE32(compare_s16, HOLDS((int32_t)(a << 16), (int32_t)(b << 16)))
COMPUTE32(compare_u32, HOLDS(a, b))
COMPUTE32(compare_s32, HOLDS((int32_t)a, (int32_t)b))
COMPUTE32(compare_f32, HOLDS(f32_of(a), f32_of(b)))
COMPUTE32_FROM64(compare_u64, HOLDS(a, b))
COMPUTE32_FROM64(compare_s64, HOLDS((int64_t)a, (int64_t)b))
COMPUTE32_FROM64(compare_f64, HOLDS(f64_of(a), f64_of(b)))

SCALAR(compare_floats)
{
    double x = float_operand(in, a, in->type), y = float_operand(in, b, in->type);
    return OUTCOME(x, y) & in->mode ? UINT32_MAX : 0;
}

static struct instr comparison_step(enum type type, unsigned outcomes, unsigned flags)
{
    static compute_fn *const forms[TYPE_COUNT] = {
        [B16] = compare_u16, [U16] = compare_u16, [S16] = compare_s16, [B32] = compare_u32,
        [U32] = compare_u32, [S32] = compare_s32, [F32] = compare_f32, [B64] = compare_u64,
        [U64] = compare_u64, [S64] = compare_s64, [F64] = compare_f64,
    };
    struct instr in = scalar_step(compare_floats, types[type].element);
    in.mode = outcomes;
    in.flags = flags;
    if (forms[type] && !flags)
        in.compute = forms[type];
    return in;
}

void emit_is_nonzero(struct decoder *d, struct value to, struct value a)
{
    emit_computation(d, comparison_step(U32, GREATER, 0), to, a, NO_VALUE, NO_VALUE);
}

static struct instr take_comparison(struct decoder *d, enum type type)
{
    unsigned outcomes;
    int unsigned_name = is_float(type) || is_signed(type) ? -1 : take_choice(d, "lo ls hi hs");
    if (is_float(type))
        outcomes = 1 + need_choice(d, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
    else if (unsigned_name >= 0)
        outcomes = (unsigned_name & 2 ? GREATER : LESS) | (unsigned_name & 1 ? EQUAL : 0);
    else
        outcomes = 1 + need_choice(d, "lt eq le gt ne ge");
    bool flushes = types[type].element == F32 || types[type].element == F16;
    return comparison_step(type, outcomes, flushes ? take_flag(d, "ftz", FLAG_FTZ) : 0);
}

/* Reads the sources and leaves predicates in temporaries: one for each element, or else the result and its opposite. */
static void emit_comparisons(struct decoder *d, enum type type, struct value results[2])
{
    struct instr in = take_comparison(d, type);
    int logic = take_choice(d, "and or xor");
    struct value a = read_source(d, type), b = read_source(d, type), both = temporary(d);
    results[0] = narrow(both.low);
    results[1] = narrow(both.high);
    if (is_pair(type)) {
        struct value halves = temporary(d);
        for (int i = 0; i < 2; i++) {
            emit_permute(d, halves.low, a.low, ROW_ZERO, i ? 0x4432 : 0x4410);
            emit_permute(d, halves.high, b.low, ROW_ZERO, i ? 0x4432 : 0x4410);
            emit_computation(d, in, results[i], narrow(halves.low), narrow(halves.high), NO_VALUE);
        }
    } else {
        emit_computation(d, in, results[0], a, b, NO_VALUE);
        emit_logic(d, LOGIC_XOR, results[1], results[0], ONES_VALUE);
    }
    if (logic >= 0) {
        struct value c = read_source(d, PRED);
        for (int i = 0; i < 2; i++)
            emit_logic(d, logic, results[i], results[i], c);
    }
}

void decode_setp(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, PLAIN_TYPES | HALF_TYPES);
    struct value p = narrow(read_destination(d, PRED).low), q = narrow(read_second_destination(d)), results[2];
    if (q.low == ROW_SINK && !is_pair(type) && !has_modifier(d, "and or xor")) {
        struct value a = read_source(d, type), b = read_source(d, type);
        emit_computation(d, take_comparison(d, type), p, a, b, NO_VALUE);
        return;
    }
    emit_comparisons(d, type, results);
    bool p_last = p.low == d->statement.guard; /* the guard must outlive the first move */
    emit_move(d, p_last ? q : p, results[p_last]);
    if (p_last || q.low != ROW_SINK)
        emit_move(d, p_last ? p : q, results[!p_last]);
}

void decode_set(struct decoder *d, int variant)
{
    (void)variant;
    enum type result = need_type(d, T(U16) | T(S16) | T(U32) | T(S32) | T(F32) | HALF_TYPES);
    enum type type = need_type(d, PLAIN_TYPES | HALF_TYPES);
    struct value to = narrow(read_destination(d, result).low), results[2];
    emit_comparisons(d, type, results);
    uint64_t truth = is_float(result) ? pack_float(1, types[result].element, ROUND_NEAREST) : UINT32_MAX;
    if (is_pair(type))
        emit_permute(d, results[0].low, results[0].low, results[1].low, 0x5410);
    emit_logic(d, LOGIC_AND, to, results[0], constant(d, is_pair(result) ? truth << 16 | truth : truth));
}

COMPUTE32(select32, (a & c) | (b & ~c))
COMPUTE64(select64, (a & (c | c << 32)) | (b & ~(c | c << 32)))

static void emit_select(struct decoder *d, struct value to, struct value a, struct value b, struct value predicate)
{
    struct instr in = {.compute = to.high != ROW_ZERO ? select64 : select32, .spread = SPREAD_PROBED};
    emit_computation(d, in, to, a, b, narrow(predicate.low));
}

void decode_selp(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, PLAIN_TYPES);
    struct value to = read_destination(d, type), a = read_source(d, type), b = read_source(d, type);
    emit_select(d, to, a, b, read_source(d, PRED));
}

void decode_slct(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, PLAIN_TYPES), condition = need_type(d, T(S32) | T(F32));
    struct value to = read_destination(d, type), a = read_source(d, type), b = read_source(d, type);
    struct value predicate = narrow(temporary(d).low);
    struct instr test =
        comparison_step(condition, GREATER | EQUAL, condition == F32 ? take_flag(d, "ftz", FLAG_FTZ) : 0);
    emit_computation(d, test, predicate, read_source(d, condition), NO_VALUE, NO_VALUE);
    emit_select(d, to, a, b, predicate);
}

#include "isa/isa.h"

void compute_each_lane(const struct instr *in, const struct row *rows, struct row *out, lane_mask lanes)
{
    FOR_LANES (lanes) {
        uint64_t result = in->scalar(in, wide_source(in, rows, SRC_A, lane), wide_source(in, rows, SRC_B, lane),
                                     wide_source(in, rows, SRC_C, lane));
        for (int word = 0; word <= in->wide; word++)
            out[word].lane[lane] = (uint32_t)(result >> 32 * word);
    }
}

void compute_each_element(const struct instr *in, const struct row *rows, struct row *out, lane_mask lanes)
{
    unsigned bits = types[in->type].bits;
    uint64_t mask = low_bits(bits);
    FOR_LANES (lanes) {
        uint64_t a = wide_source(in, rows, SRC_A, lane), b = wide_source(in, rows, SRC_B, lane),
                 c = wide_source(in, rows, SRC_C, lane);
        uint64_t result = (in->scalar(in, a & mask, b & mask, c & mask) & mask) |
                          in->scalar(in, a >> bits, b >> bits, c >> bits) << bits;
        for (int word = 0; word <= in->wide; word++)
            out[word].lane[lane] = (uint32_t)(result >> 32 * word);
    }
}

struct instr scalar_step(scalar_fn *scalar, enum type type)
{
    return (struct instr){.compute = is_pair(type) ? compute_each_element : compute_each_lane,
                          .scalar = scalar,
                          .type = types[type].element,
                          .spread = is_pair(type) && types[type].bits == 32 ? SPREAD_HALVES : SPREAD_ALL};
}

struct instr collective_step(effect_fn *effect, row_id members)
{
    return (struct instr){.step = STEP_COLLECTIVE, .effect = effect, .src[SRC_MEMBERS] = members};
}

void read_operands(struct decoder *d, struct instr *in, enum type result, enum type a, enum type b, enum type c)
{
    in->dst[0] = read_destination(d, result).low;
    in->wide = types[result].bits == 64;
    const enum type sources[] = {a, b, c};
    for (int i = 0; i < 3 && sources[i]; i++)
        set_source(in, i, read_source(d, sources[i]));
}

void emit_with_operands(struct decoder *d, struct instr in, enum type result, enum type a, enum type b, enum type c)
{
    read_operands(d, &in, result, a, b, c);
    emit(d, in);
}

void emit_computation(struct decoder *d, struct instr in, struct value to, struct value a, struct value b,
                      struct value c)
{
    in.dst[0] = to.low;
    in.wide = to.high != ROW_ZERO;
    set_source(&in, SRC_A, a);
    set_source(&in, SRC_B, b);
    set_source(&in, SRC_C, c);
    emit(d, in);
}

bool take_rounding(struct decoder *d, struct instr *in)
{
    int mode = take_choice(d, "rn rz rm rp");
    in->rounding = (enum rounding)MAX(mode, ROUND_NEAREST);
    return mode >= 0;
}

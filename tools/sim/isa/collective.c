/* Instructions by which the lanes of a warp exchange registers. None of them orders memory. */
#include "isa/isa.h"
#include "machine/machine.h"

static lane_mask junk_lanes(const struct warp *warp, const struct instr *in, int source)
{
    return either_half(warp->taint[in->src[source]] | warp->taint[in->src[SRC_HIGH + source]]);
}

/* Writes a value and a predicate, which are uninitialised in the junk lanes. */
static void write_results(struct warp *warp, const struct instr *in, const struct row results[2], lane_mask junk,
                          lane_mask lanes)
{
    for (int i = 0; i < 2; i++)
        write_row(warp, in->dst[i], &results[i], both_halves(junk), lanes);
}

enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX };

VECTORISED static void shuffle(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    const uint32_t *a = warp->rows[in->src[SRC_A]].lane, *b = warp->rows[in->src[SRC_B]].lane,
                   *c = warp->rows[in->src[SRC_C]].lane;
    const uint32_t *members = warp->rows[in->src[SRC_MEMBERS]].lane, mode = in->mode;
    struct row from, values, in_range;
    FOR_ALL_LANES () {
        int step = (int)(b[lane] & 31), segment = (int)(c[lane] >> 8 & 31);
        int limit = (lane & segment) | (int)(c[lane] & 31 & ~segment);
        int source = mode == SHUFFLE_UP          ? lane - step
                     : mode == SHUFFLE_DOWN      ? lane + step
                     : mode == SHUFFLE_BUTTERFLY ? lane ^ step
                                                 : (lane & segment) | (step & ~segment);
        bool valid = mode == SHUFFLE_UP ? source >= limit : source <= limit;
        from.lane[lane] = valid ? source : lane;
        in_range.lane[lane] = valid ? UINT32_MAX : 0;
    }
    lane_mask from_absent = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        values.lane[lane] = a[from.lane[lane]];
        from_absent |= (~(lanes & members[lane]) >> from.lane[lane] & 1) << lane;
    }
    taint_mask unknown_source = both_halves(either_half(warp->taint[in->src[SRC_B]] | warp->taint[in->src[SRC_C]]));
    taint_mask taint = unknown_source | both_halves(from_absent), offered = warp->taint[in->src[SRC_A]];
    FOR_LANES (offered ? lanes : 0)
        taint |= (offered >> from.lane[lane] & both_halves(1)) << lane;
    write_row(warp, in->dst[0], &values, taint, lanes);
    write_row(warp, in->dst[1], &in_range, unknown_source, lanes);
}

static struct instr start_collective(struct decoder *d, effect_fn *effect, enum type result)
{
    need_choice(d, "sync");
    struct instr in = collective_step(effect, ROW_ZERO);
    in.dst[0] = read_destination(d, result).low;
    in.dst[1] = read_second_destination(d);
    return in;
}

static void finish_collective(struct decoder *d, struct instr in)
{
    in.src[SRC_MEMBERS] = read_source(d, B32).low;
    emit(d, in);
}

void decode_shfl(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = start_collective(d, shuffle, need_type(d, T(B32)));
    in.mode = need_choice(d, "up down bfly idx");
    for (int source = SRC_A; source <= SRC_C; source++)
        in.src[source] = read_source(d, B32).low;
    finish_collective(d, in);
}

static lane_mask team_of(const struct warp *warp, const struct instr *in, unsigned lane, lane_mask lanes)
{
    return warp->rows[in->src[SRC_MEMBERS]].lane[lane] & lanes;
}

/* The lanes whose team has an uninitialised source. */
static lane_mask spoiled_lanes(const struct warp *warp, const struct instr *in, lane_mask lanes)
{
    lane_mask spoiled = 0;
    FOR_LANES (junk_lanes(warp, in, SRC_A) & lanes)
        spoiled |= team_of(warp, in, lane, lanes);
    return spoiled;
}

static void vote(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    lane_mask yes = true_lanes(&warp->rows[in->src[SRC_A]]);
    struct row results[2] = {0};
    FOR_LANES (lanes) {
        lane_mask team = team_of(warp, in, lane, lanes), votes = yes & team;
        const uint32_t by_mode[] = {-(votes == team), -(votes != 0), -(votes == team || !votes), votes};
        results[0].lane[lane] = by_mode[in->mode];
    }
    write_results(warp, in, results, spoiled_lanes(warp, in, lanes), lanes);
}

void decode_vote(struct decoder *d, int variant)
{
    (void)variant;
    enum type type = need_type(d, T(PRED) | T(B32));
    struct instr in = start_collective(d, vote, type);
    in.mode = type == PRED ? need_choice(d, "all any uni") : 3 + need_choice(d, "ballot");
    in.src[SRC_A] = read_source(d, PRED).low;
    finish_collective(d, in);
}

/* mode is whether all must match. */
static void match(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    struct row results[2] = {0};
    FOR_LANES (lanes) {
        lane_mask team = team_of(warp, in, lane, lanes), same = 0;
        for (unsigned other = 0; other < WARP_SIZE; other++)
            if (wide_source(in, warp->rows, SRC_A, other) == wide_source(in, warp->rows, SRC_A, lane))
                same |= lane_bit(other) & team;
        results[0].lane[lane] = in->mode && same != team ? 0 : same;
        results[1].lane[lane] = same == team ? UINT32_MAX : 0;
    }
    write_results(warp, in, results, spoiled_lanes(warp, in, lanes), lanes);
}

void decode_match(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = start_collective(d, match, B32);
    in.mode = need_choice(d, "any all");
    in.type = need_type(d, T(B32) | T(B64));
    set_source(&in, SRC_A, read_source(d, in.type));
    finish_collective(d, in);
}

enum { REDUCE_MIN, REDUCE_MAX, REDUCE_ADD, REDUCE_AND, REDUCE_OR, REDUCE_XOR };

static uint32_t reduced(const struct instr *in, uint32_t a, uint32_t b)
{
    if (in->type == F32)
        return (uint32_t)float_extreme(&(struct instr){.type = F32, .flags = in->flags, .mode = MINIMUM + in->mode}, a,
                                       b, 0);
    bool less = in->type == S32 ? (int32_t)a < (int32_t)b : a < b;
    const uint32_t by_mode[] = {less ? a : b, less ? b : a, a + b, a & b, a | b, a ^ b};
    return by_mode[in->mode];
}

static void reduce(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    const uint32_t *a = warp->rows[in->src[SRC_A]].lane;
    struct row results[2] = {0};
    for (lane_mask waiting = lanes; waiting;) {
        lane_mask team = team_of(warp, in, first_lane(waiting), lanes);
        uint32_t total = a[first_lane(team)];
        FOR_LANES (in->type == F32 ? team : team & (team - 1))
            total = reduced(in, total, a[lane]);
        FOR_LANES (team)
            results[0].lane[lane] = total;
        waiting &= ~team;
    }
    write_results(warp, in, results, spoiled_lanes(warp, in, lanes), lanes);
}

void decode_redux(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = start_collective(d, reduce, B32);
    in.mode = need_choice(d, "min max add and or xor");
    in.type = need_type(d, in.mode >= REDUCE_AND ? T(B32) : T(U32) | T(S32) | (in.mode == REDUCE_ADD ? 0 : T(F32)));
    if (in.type == F32) {
        need_sm(d, 100);
        in.flags = take_flag(d, "abs", FLAG_ABS) | take_flag(d, "NaN", FLAG_NAN);
    }
    in.src[SRC_A] = read_source(d, in.type).low;
    finish_collective(d, in);
}

static void elect(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    struct row results[2] = {0};
    FOR_LANES (lanes) {
        results[0].lane[lane] = first_lane(team_of(warp, in, lane, lanes));
        results[1].lane[lane] = results[0].lane[lane] == lane ? UINT32_MAX : 0;
    }
    write_results(warp, in, results, 0, lanes);
}

void decode_elect(struct decoder *d, int variant)
{
    (void)variant;
    finish_collective(d, start_collective(d, elect, B32));
}

static void active_mask(const struct instr *in, const struct row *rows, struct row *out, lane_mask lanes)
{
    (void)in, (void)rows;
    FOR_ALL_LANES ()
        out->lane[lane] = lanes;
}

void decode_activemask(struct decoder *d, int variant)
{
    (void)variant;
    emit_with_operands(d, (struct instr){.compute = active_mask}, need_type(d, T(B32)), NO_TYPE, NO_TYPE, NO_TYPE);
}

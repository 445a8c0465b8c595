/* ld and st. */
#include "isa/transfer.h"

/* The taint of a row that holds `size` bytes from byte `at` of each lane's data. */
static taint_mask taint_of(const struct access *access, unsigned at, unsigned size, bool is_signed)
{
    taint_mask taint = 0;
    FOR_LANES (access->junk_lanes) {
        uint32_t junk = access->junk[lane] >> at & low_bits(size);
        taint |= (taint_mask)((junk & 3) != 0) << lane | (taint_mask)(junk >> 2 || (junk && is_signed && size < 4))
                                                             << (32 + lane);
    }
    return taint;
}

INLINE void unpack_words(struct warp *warp, const struct access *access, const row_id *rows, unsigned size)
{
    const unsigned words = MAX(size / 4, 1);
    struct row values[MAX_ACCESS / 4];
    for (int lane = 0; lane < WARP_SIZE; lane++)
        for (unsigned word = 0; word < words; word++)
            values[word].lane[lane] = access->words[lane * words + word];

    enum type type = access->in->type;
    if (types[type].bits >= 32) {
        for (unsigned word = 0; word < words; word++)
            write_row(warp, rows[word], &values[word], access->junk_lanes ? taint_of(access, 4 * word, 4, false) : 0,
                      access->lanes);
        return;
    }
    const unsigned bytes = types[type].bits / 8;
    const uint32_t mask = (uint32_t)low_bits(8 * bytes), sign = is_signed(type) ? (uint32_t)sign_bit(type) : 0;
    for (unsigned at = 0; at < size; at += bytes) {
        struct row element;
        FOR_ALL_LANES ()
            element.lane[lane] = ((values[at / 4].lane[lane] >> at % 4 * 8 & mask) ^ sign) - sign;
        write_row(warp, *rows++, &element, taint_of(access, at, bytes, sign), access->lanes);
    }
}

VECTORISED void access_to_rows(struct warp *warp, struct access *access, const row_id *rows)
{
    WITH_CONSTANT_SIZE(access->size, unpack_words, warp, access, rows)
}

INLINE void pack_words(const struct warp *warp, struct access *access, const row_id *rows, unsigned size)
{
    const unsigned words = MAX(size / 4, 1), bytes = MIN(types[access->in->type].bits / 8, 4);
    const uint32_t mask = (uint32_t)low_bits(8 * bytes);
    struct row values[MAX_ACCESS / 4];
    memset(values, 0, words * sizeof(struct row));
    for (unsigned at = 0; at < size; at += bytes, rows++) {
        const struct row *element = &warp->rows[*rows];
        FOR_ALL_LANES ()
            values[at / 4].lane[lane] |= (element->lane[lane] & mask) << at % 4 * 8;
        taint_mask taint = warp->taint[*rows];
        FOR_LANES (either_half(taint) & access->lanes)
            mark_junk(access, lane,
                      (((taint >> lane & 1) * 0x3 | (taint >> (32 + lane) & 1) * 0xc) & low_bits(bytes)) << at);
    }
    for (int lane = 0; lane < WARP_SIZE; lane++)
        for (unsigned word = 0; word < words; word++)
            access->words[lane * words + word] = values[word].lane[lane];
}

VECTORISED void rows_to_access(const struct warp *warp, struct access *access, const row_id *rows)
{
    WITH_CONSTANT_SIZE(access->size, pack_words, warp, access, rows)
}

/* The lock orders strong accesses between host threads as a GPU's L2 cache does between SMs. */
static void run_access(struct warp *warp, struct access *access, void (*run)(struct warp *, struct access *))
{
    const struct instr *in = access->in;
    access_locate(warp, access, in->space, SRC_A, in->offset);
    if (in->flags & FLAG_STRONG)
        lock_launch(warp->block);
    run(warp, access);
    if (in->flags & FLAG_STRONG)
        unlock_launch(warp->block);
}

static void load(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    struct access access;
    access_begin(&access, in, lanes, access_size(in));
    run_access(warp, &access, memory_read);
    access_to_rows(warp, &access, list_of(warp, in));
}

static void store(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    struct access access;
    access_begin(&access, in, lanes, access_size(in));
    rows_to_access(warp, &access, list_of(warp, in));
    run_access(warp, &access, memory_write);
}

/* Runs in the lanes that a load's guard turned off: what they never wrote becomes plain poison. */
static void forgive_skipped_load(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    const row_id *rows = list_of(warp, in);
    for (unsigned i = 0; i < in->count * (types[in->type].bits == 64 ? 2U : 1U); i++) {
        taint_mask taint = warp->taint[rows[i]];
        write_row(warp, rows[i], &warp->rows[ROW_ONES], 0, lanes & (lane_mask)taint & (lane_mask)(taint >> 32));
    }
}

bool take_cache_hints(struct decoder *d)
{
    take_choice(d, "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate");
    take_choice(d, "L2::evict_normal L2::evict_first L2::evict_last");
    take_choice(d, "L2::64B L2::128B L2::256B");
    return take(d, "L2::cache_hint");
}

void skip_cache_policy(struct decoder *d, bool present)
{
    if (present)
        read_source(d, B64);
}

void take_vector_size(struct decoder *d, struct instr *in)
{
    in->count = 1 << (1 + take_choice(d, "v2 v4 v8"));
    in->list = d->kernel->list_count;
    if (access_size(in) > MAX_ACCESS)
        reject(d, "moves more than %d bytes", MAX_ACCESS);
}

void read_elements(struct decoder *d, const struct instr *in, bool is_destination, struct value *elements)
{
    read_vector(d, in->type, in->count, is_destination, elements);
    for (unsigned i = 0; i < in->count; i++)
        add_to_list(d, elements[i], in->type);
}

static struct instr take_access(struct decoder *d, effect_fn *effect, const char *strengths,
                                const char *cache_operators)
{
    struct instr in = {
        .step = STEP_EFFECT, .effect = effect, .type = need_type(d, MEMORY_TYPES), .space = take_space(d)};
    take_vector_size(d, &in);
    if (in.space == SPACE_SHARED)
        d->statement.counter = KILN_SIM_SHARED;
    if (in.space == SPACE_PARAM)
        d->statement.counter = KILN_SIM_MOVE;
    if (take_choice(d, strengths) > 0) {
        in.flags |= FLAG_STRONG;
        take(d, "mmio");
        take_choice(d, "cta cluster gpu sys");
    }
    take_choice(d, cache_operators);
    return in;
}

/* Parameters are the same for every block, so they wait in rows. */
static bool emit_parameter_moves(struct decoder *d, const struct instr *in)
{
    unsigned size = access_size(in);
    if (in->space != SPACE_PARAM || in->src[SRC_A] != ROW_ZERO || types[in->type].bits < 32 || in->offset < 0 ||
        in->offset % size || (uint64_t)in->offset + size > d->kernel->param_bytes)
        return false;
    const row_id *rows = d->kernel->lists + in->list;
    for (unsigned word = 0; word < size / 4; word++)
        emit_move(d, narrow(rows[word]), narrow(input_row(d, INPUT_PARAM, (uint32_t)in->offset + 4 * word)));
    return true;
}

void decode_ld(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = take_access(d, load, "weak volatile relaxed acquire", "ca cg cs lu cv");
    if (in.space == SPACE_GLOBAL)
        in.flags |= take_flag(d, "nc", FLAG_NONCOHERENT);
    struct value elements[8];
    read_elements(d, &in, true, elements);
    read_address(d, &in);
    skip_cache_policy(d, take_cache_hints(d));
    if (!emit_parameter_moves(d, &in))
        emit(d, in);
    for (unsigned i = 0; i < in.count; i++)
        if (types[in.type].bits < 64 && elements[i].high != ROW_ZERO)
            emit_extension(d, elements[i], elements[i].low, in.type);
    if (d->statement.guard && (d->kernel->tolerances & ALLOW_SKIPPED_LOAD)) {
        d->statement.guard_negated = !d->statement.guard_negated;
        in.effect = forgive_skipped_load;
        emit(d, in);
    }
}

void decode_st(struct decoder *d, int variant)
{
    (void)variant;
    if (has_modifier(d, "const"))
        reject(d, "writes constant memory");
    struct instr in = take_access(d, store, "weak volatile relaxed release", "wb cg cs wt");
    struct value elements[8];
    read_address(d, &in);
    read_elements(d, &in, false, elements);
    skip_cache_policy(d, take_cache_hints(d));
    emit(d, in);
}

void decode_prefetch(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = {.space = take_space(d)};
    need_choice(d, "L1 L2 L2::evict_last L2::evict_normal");
    read_address(d, &in);
    emit_nothing(d);
}

void decode_createpolicy(struct decoder *d, int variant)
{
    (void)variant;
    need_choice(d, "fractional");
    need_choice(d, "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged");
    take_choice(d, "L2::evict_first L2::evict_unchanged");
    emit_move(d, read_destination(d, need_type(d, T(B64))), NO_VALUE);
    if (operands_left(d))
        read_source(d, F32);
}

/* atom and red. The list holds the rows of the result, then those of the operand; source c is what cas stores. */
#include "isa/transfer.h"

enum {
    ATOMIC_ADD,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_INC,
    ATOMIC_DEC,
    ATOMIC_EXCH,
    ATOMIC_CAS
};

static uint64_t updated_float(const struct instr *in, enum space space, uint64_t old, uint64_t operand)
{
    /* Global memory's f32 adder flushes subnormals. */
    struct instr step = {.type = types[in->type].element,
                         .mode = in->mode == ATOMIC_MIN ? MINIMUM : MAXIMUM,
                         .flags = in->type == F32 && space == SPACE_GLOBAL ? FLAG_FTZ : 0};
    unsigned bits = types[step.type].bits;
    uint64_t result = 0;
    for (unsigned at = 0; at < types[in->type].bits; at += bits) {
        uint64_t a = old >> at & low_bits(bits), b = operand >> at & low_bits(bits);
        double x = float_operand(&step, a, step.type), y = float_operand(&step, b, step.type);
        result |= (in->mode == ATOMIC_ADD ? float_result(&step, bits == 64 ? x + y : sticky_sum(x, y))
                                          : float_extreme(&step, a, b, 0))
                  << at;
    }
    return result;
}

static uint64_t updated(const struct instr *in, enum space space, uint64_t old, uint64_t b, uint64_t c)
{
    if (is_float(in->type))
        return updated_float(in, space, old, b);
    bool less = is_signed(in->type) ? (int64_t)extend(old, in->type) < (int64_t)extend(b, in->type) : old < b;
    switch (in->mode) {
    case ATOMIC_ADD: return old + b;
    case ATOMIC_MIN: return less ? old : b;
    case ATOMIC_MAX: return less ? b : old;
    case ATOMIC_AND: return old & b;
    case ATOMIC_OR: return old | b;
    case ATOMIC_XOR: return old ^ b;
    case ATOMIC_INC: return less ? old + 1 : 0;
    case ATOMIC_DEC: return old == 0 || old > b ? b : old - 1;
    case ATOMIC_EXCH: return b;
    default: return old == b ? c : old;
    }
}

static void update_lane(const struct warp *warp, struct access *old, struct access *next, unsigned lane)
{
    const struct instr *in = old->in;
    enum space space = in->space == SPACE_GENERIC ? space_of(old->address[lane]) : in->space;
    unsigned size = types[in->type].bits / 8;
    for (unsigned at = 0; at < old->size; at += size) {
        uint64_t value = 0, operand = 0;
        memcpy(&value, lane_bytes(old, old->size, lane) + at, size);
        memcpy(&operand, lane_bytes(next, old->size, lane) + at, size);
        value = updated(in, space, value, operand, wide_source(in, warp->rows, SRC_C, lane));
        memcpy(lane_bytes(next, old->size, lane) + at, &value, size);
    }
    lane_mask swaps_in_junk = either_half(warp->taint[in->src[SRC_C]] | warp->taint[in->src[SRC_HIGH + SRC_C]]);
    if (junk_of(next, lane) || (in->mode != ATOMIC_EXCH && junk_of(old, lane)) || (swaps_in_junk >> lane & 1))
        mark_junk(next, lane, (uint32_t)low_bits(old->size));
}

static void atomic(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    const row_id *results = list_of(warp, in), *operands = results + in->count * (types[in->type].bits == 64 ? 2 : 1);
    struct access old, next;
    access_begin(&old, in, lanes, access_size(in));
    access_begin(&next, in, lanes, old.size);
    access_locate(warp, &old, in->space, SRC_A, in->offset);
    memcpy(next.address, old.address, sizeof next.address);
    rows_to_access(warp, &next, operands);

    unsigned first = (unsigned)(scramble(warp->block->random + in->line) % WARP_SIZE); /* the ISA promises no order */
    lock_launch(warp->block);
    for (unsigned i = 0; i < WARP_SIZE; i++) {
        unsigned lane = (first + i) % WARP_SIZE;
        old.lanes = next.lanes = lanes & lane_bit(lane);
        if (old.lanes) {
            memory_read(warp, &old);
            update_lane(warp, &old, &next, lane);
            memory_write(warp, &next);
        }
    }
    unlock_launch(warp->block);
    old.lanes = lanes;
    access_to_rows(warp, &old, results);
}

void decode_atomic(struct decoder *d, int returns)
{
    struct instr in = {.step = STEP_EFFECT, .effect = atomic, .flags = FLAG_STRONG, .space = take_space(d)};
    in.mode = need_choice(d, returns ? "add min max and or xor inc dec exch cas" : "add min max and or xor inc dec");
    type_set integers = T(U32) | T(S32) | T(U64) | T(S64),
             floats = HALF_TYPES | (in.mode == ATOMIC_ADD ? FLOAT_TYPES : 0);
    in.type = need_type(d, in.mode <= ATOMIC_MAX ? integers | floats : integers | BIT_TYPES);
    take_vector_size(d, &in);
    take_choice(d, "relaxed acquire release acq_rel");
    take_choice(d, "cta cluster gpu sys");
    if (T(in.type) & HALF_TYPES)
        need_choice(d, "noftz");

    struct value elements[8];
    if (returns)
        read_elements(d, &in, true, elements);
    for (unsigned i = 0; i < in.count && !returns; i++)
        add_to_list(d, (struct value){ROW_SINK, ROW_SINK}, in.type);
    read_address(d, &in);
    read_elements(d, &in, false, elements);
    if (in.mode == ATOMIC_CAS)
        set_source(&in, SRC_C, read_source(d, in.type));
    skip_cache_policy(d, take_cache_hints(d));
    emit(d, in);
}

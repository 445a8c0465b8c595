/* The mbarrier instructions. Source a is the address, and source b a count, a parity or a state, which is a phase. */
#include "isa/isa.h"
#include "machine/async.h"

enum { INIT, INVALIDATE, ARRIVE, TEST, TRY, EXPECT, ARRIVE_EXPECTING, TEST_STATE };

static uint32_t address_of(const struct warp *warp, const struct instr *in, unsigned lane)
{
    uint64_t address = wide_source(in, warp->rows, SRC_A, lane) + (uint64_t)in->offset;
    if (in->space == SPACE_GENERIC && space_of(address) != SPACE_SHARED)
        fault(warp, in, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "an mbarrier must be in shared memory");
    return (uint32_t)address;
}

static uint32_t operate(struct warp *warp, const struct instr *in, unsigned lane, uint32_t address, uint32_t operand)
{
    if (in->mode == INIT) {
        mbarrier_create(warp, in, lane, address, operand);
        return 0;
    }
    if (in->mode == INVALIDATE) {
        mbarrier_destroy(warp, in, lane, address);
        return 0;
    }
    struct mbarrier *mbarrier = mbarrier_at(warp, in, lane, address);
    if (in->type == PRED)
        return -(uint32_t)mbarrier_test(warp, in, lane, mbarrier, in->mode == TEST_STATE ? operand % 2 : operand);
    uint32_t phase = mbarrier->phase;
    if (in->mode != ARRIVE)
        mbarrier_expect(warp, in, lane, mbarrier, operand);
    if (in->mode != EXPECT)
        mbarrier_arrive(warp, in, lane, mbarrier, in->mode == ARRIVE ? operand : 1);
    return phase;
}

static void operate_in_lanes(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    need_initialised(warp, in, in->src[SRC_A], lanes, "the address");
    need_initialised(warp, in, in->src[SRC_B], lanes, "the mbarrier's operand");
    struct row results = {0};
    uint64_t last_question = UINT64_MAX;
    uint32_t result = 0;
    FOR_LANES (lanes) {
        uint32_t address = address_of(warp, in, lane), operand = warp->rows[in->src[SRC_B]].lane[lane];
        uint64_t question = (uint64_t)address << 32 | operand;
        if (in->type != PRED || question != last_question) /* a warp mostly waits as one */
            result = operate(warp, in, lane, address, operand);
        last_question = question;
        results.lane[lane] = result;
    }
    write_row(warp, in->dst[0], &results, 0, lanes);
    if (in->wide)
        write_row(warp, in->dst[0] + 1, &warp->rows[ROW_ZERO], 0, lanes);
}

void decode_mbarrier(struct decoder *d, int variant)
{
    (void)variant;
    d->kernel->is_asynchronous = true;
    struct instr in = {.step = STEP_EFFECT, .effect = operate_in_lanes, .dst[0] = ROW_SINK};
    in.mode = need_choice(d, "init inval arrive test_wait try_wait expect_tx");
    if (in.mode == ARRIVE && take(d, "expect_tx"))
        in.mode = ARRIVE_EXPECTING;
    if (in.mode == TRY || in.mode == EXPECT || in.mode == ARRIVE_EXPECTING)
        need_sm(d, 90);
    bool tests = in.mode == TEST || in.mode == TRY, may_time_out = in.mode == TRY;
    if (tests && !take(d, "parity"))
        in.mode = TEST_STATE;
    in.flags = take_flag(d, "relaxed", FLAG_RELAXED);
    take(d, tests ? "acquire" : "release");
    take_choice(d, "cta cluster");
    in.space = take_choice(d, "shared shared::cta shared::cluster") >= 0 ? SPACE_SHARED : SPACE_GENERIC;
    need_type(d, T(B64));

    in.type = tests ? PRED : B64;
    in.wide = in.mode == ARRIVE || in.mode == ARRIVE_EXPECTING;
    if (tests || in.wide)
        in.dst[0] = read_destination(d, in.type).low;
    read_address(d, &in);
    if (in.mode == ARRIVE && !operands_left(d))
        in.src[SRC_B] = constant(d, 1).low;
    else if (in.mode != INVALIDATE)
        in.src[SRC_B] = read_source(d, in.mode == TEST_STATE ? B64 : U32).low;
    if (may_time_out && operands_left(d))
        read_source(d, U32);
    emit(d, in);
}

/* The block's barriers, and the order that they put between accesses. */
#include "machine/machine.h"

#include <string.h>

VECTORISED void clock_merge(struct clock *into, const struct clock *from)
{
    for (int i = 0; i < CLOCK_ENTRIES; i++)
        into->seen[i] = MAX(into->seen[i], from->seen[i]);
}

void sync_lanes(struct warp *warp, lane_mask lanes)
{
    uint32_t now = ++warp->block->now;
    if (lanes == warp->live) {
        warp->clock.seen[warp->index] = now;
        return;
    }
    if (!warp->synced_in_part)
        memset(warp->lane_seen, 0, sizeof warp->lane_seen);
    warp->synced_in_part = true;
    uint32_t seen[WARP_SIZE] = {0};
    FOR_LANES (lanes) {
        for (int other = 0; other < WARP_SIZE; other++)
            seen[other] = MAX(seen[other], warp->lane_seen[lane][other]);
        seen[lane] = now;
    }
    FOR_LANES (lanes)
        memcpy(warp->lane_seen[lane], seen, sizeof seen);
}

static void complete_if_ready(struct block *block, struct barrier *barrier)
{
    bool whole_block = barrier->threads == 0;
    if (whole_block ? !barrier->arrived || (block->live_warps & ~barrier->arrived)
                    : (uint32_t)__builtin_popcount(barrier->arrived) * WARP_SIZE < barrier->threads)
        return;
    for (uint32_t waiting = barrier->waiting; waiting; waiting &= waiting - 1) {
        struct warp *warp = &block->warps[__builtin_ctz(waiting)];
        if (whole_block && block->first_exited >= 0 && !(block->kernel->tolerances & ALLOW_EARLY_EXIT))
            fault(warp, warp->waiting_at, first_lane(warp->live), CUDA_ERROR_LAUNCH_FAILED,
                  "thread %s never reaches this barrier: it has exited", thread_name(block, block->first_exited).text);
        clock_merge(&warp->clock, &barrier->clock);
        /* The votes for, and in the high half those against. */
        FOR_ALL_LANES ()
            warp->rows[ROW_BARRIER_RESULT].lane[lane] = barrier->votes | (barrier->voters - barrier->votes) << 16;
        warp->waiting_at = NULL;
    }
    if (whole_block)
        block->settled = ++block->now;
    *barrier = (struct barrier){0};
}

void barrier_arrive(struct warp *warp, const struct instr *in, unsigned id, uint32_t threads, bool wait,
                    lane_mask votes)
{
    struct block *block = warp->block;
    struct barrier *barrier = &block->barriers[id];
    uint32_t self = 1U << warp->index;
    unsigned lane = first_lane(warp->live);
    if (barrier->arrived & self)
        fault(warp, in, lane, CUDA_ERROR_LAUNCH_FAILED, "the warp arrives at barrier %u twice before it completes", id);
    if (barrier->arrived && barrier->threads != threads)
        fault(warp, in, lane, CUDA_ERROR_LAUNCH_FAILED, "barrier %u is given %u threads here and %u by another warp",
              id, threads ? threads : block->launch->threads,
              barrier->threads ? barrier->threads : block->launch->threads);
    sync_lanes(warp, warp->live);
    clock_merge(&barrier->clock, &warp->clock);
    barrier->threads = threads;
    barrier->arrived |= self;
    barrier->votes += __builtin_popcount(votes);
    barrier->voters += __builtin_popcount(warp->live);
    if (wait) {
        barrier->waiting |= self;
        warp->waiting_at = in;
    }
    complete_if_ready(block, barrier);
}

void barriers_notice_exit(struct block *block)
{
    for (int id = 0; id < BARRIERS; id++)
        if (block->barriers[id].arrived)
            complete_if_ready(block, &block->barriers[id]);
}

void report_deadlock(const struct block *block)
{
    const struct barrier *barrier = block->barriers;
    while (!barrier->waiting)
        barrier++;
    const struct warp *warp = &block->warps[__builtin_ctz(barrier->waiting)];
    fault(warp, warp->waiting_at, first_lane(warp->live), CUDA_ERROR_LAUNCH_TIMEOUT,
          "deadlock: barrier %d has %u of its %u threads, and all others have exited or wait elsewhere",
          (int)(barrier - block->barriers), barrier->voters,
          barrier->threads ? barrier->threads : block->launch->threads);
}

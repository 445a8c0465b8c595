/* Reads of shared memory that outlast their instruction, and what a block must have finished when it ends. */
#include "machine/async.h"

#include <stdlib.h>
#include <string.h>

static const char *const reader_names[QUEUE_KINDS] = {"wgmma", "bulk store"};

void async_destroy(struct block *block)
{
    for (unsigned index = 0; block->async && index < block->launch->warp_count; index++) {
        struct async_warp *state = &block->async->warps[index];
        for (int kind = 0; kind < QUEUE_KINDS; kind++) {
            free(state->queues[kind].reads);
            free(state->queues[kind].last_reader);
        }
        free(state->registers);
    }
    free(block->async);
}

void async_start_block(struct block *block)
{
    async_destroy(block);
    block->async = allocate(sizeof *block->async);
    for (unsigned index = 0; index < block->launch->warp_count; index++) {
        block->async->warps[index].registers = allocate(block->kernel->row_count * sizeof(struct wgmma_register));
        block->async->warps[index].register_limit = (uint32_t)align_up(block->kernel->registers, 8);
    }
}

struct read_queue *async_begin_read(struct warp *warp, enum queue_kind kind, const struct instr *in, unsigned lane)
{
    struct read_queue *queue = &async_of(warp)->queues[kind];
    if (!queue->last_reader)
        queue->last_reader = allocate(warp->block->shared.chunk_count * sizeof *queue->last_reader);
    struct async_read read = {in, lane, queue->groups_committed[lane], 0};
    APPEND(queue->reads, queue->count, read);
    return queue;
}

void async_commit(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    FOR_LANES (lanes)
        async_of(warp)->queues[in->mode].groups_committed[lane]++;
}

void async_wait(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    struct read_queue *queue = &async_of(warp)->queues[in->mode];
    for (uint32_t i = queue->ended; i < queue->count; i++) {
        struct async_read *read = &queue->reads[i];
        if (!read->ended_at && (lanes >> read->lane & 1) &&
            queue->groups_committed[read->lane] - read->group > in->count)
            read->ended_at = warp->block->now;
        queue->ended += i == queue->ended && read->ended_at;
    }
}

static void check_readers(const struct warp *warp, const struct access *access, unsigned reader, enum queue_kind kind)
{
    const struct block *block = warp->block;
    const struct read_queue *queue = &block->async->warps[reader].queues[kind];
    FOR_LANES (queue->count ? access->lanes : 0) {
        uint32_t number = queue->last_reader[access->address[lane] / BULK_CHUNK];
        if (!number)
            continue;
        const struct async_read *read = &queue->reads[number - 1];
        if (!read->ended_at || (reader != warp->index && read->ended_at >= warp->clock.seen[reader]))
            fault(warp, access->in, access->by_warp ? first_lane(access->lanes) : lane, CUDA_ERROR_LAUNCH_FAILED,
                  "shared race: overwrites address %#x, which the %s of line %u in warp %u may still be reading",
                  (uint32_t)access->address[lane], reader_names[kind], read->in->line, reader);
    }
}

void async_check_write(const struct warp *warp, const struct access *access)
{
    const struct async_block *async = warp->block->async;
    for (unsigned reader = 0; reader < warp->block->launch->warp_count; reader++)
        for (int kind = 0; kind < QUEUE_KINDS; kind++)
            check_readers(warp, access, reader, kind);
    for (unsigned slot = 0; slot < async->mbarrier_count; slot++) {
        uint32_t address = async->mbarriers[slot].address;
        FOR_LANES (address ? access->lanes : 0)
            if (access->address[lane] < address + sizeof(uint64_t) && address < access->address[lane] + access->size)
                fault(warp, access->in, lane, CUDA_ERROR_LAUNCH_FAILED,
                      "overwrites the mbarrier at %#x before mbarrier.inval", address);
    }
}

/* Covers the warp's own writes, and all others that are ordered before the fence. */
void fence_async_proxy(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    (void)in, (void)lanes;
    memcpy(&warp->clock.seen[FENCED], warp->clock.seen, MAX_WARPS * sizeof *warp->clock.seen);
    warp->clock.seen[FENCED + warp->index] = ++warp->block->now;
}

static void need_copies_awaited(const struct block *block, unsigned slot)
{
    const struct mbarrier *mbarrier = &block->async->mbarriers[slot];
    uint32_t seen = 0;
    for (unsigned index = 0; index < block->launch->warp_count; index++)
        seen = MAX(seen, block->warps[index].clock.seen[COPIED + slot]);
    if (mbarrier->last_copy && seen <= mbarrier->copied_at)
        fault(&block->warps[mbarrier->copying_thread / WARP_SIZE], mbarrier->last_copy,
              mbarrier->copying_thread % WARP_SIZE, CUDA_ERROR_LAUNCH_FAILED,
              "the block ends before any thread has waited for this copy");
}

void async_end_block(const struct block *block)
{
    for (unsigned slot = 0; slot < block->async->mbarrier_count; slot++)
        need_copies_awaited(block, slot);
    for (const struct warp *warp = block->warps; warp < block->warps + block->launch->warp_count; warp++) {
        const struct async_warp *state = async_of(warp);
        for (int kind = 0; kind < QUEUE_KINDS; kind++) {
            const struct read_queue *queue = &state->queues[kind];
            if (queue->ended < queue->count)
                fault(warp, queue->reads[queue->ended].in, queue->reads[queue->ended].lane, CUDA_ERROR_LAUNCH_FAILED,
                      "the block ends before this %s has been waited for", reader_names[kind]);
        }
        unsigned first = warp->index / WARPGROUP * WARPGROUP;
        for (unsigned other = first; state->last_shared && other < first + WARPGROUP; other++)
            if (block->async->warps[other].history != state->history)
                fault(warp, state->last_shared, 0, CUDA_ERROR_LAUNCH_FAILED,
                      "warps %u and %u of one warpgroup differ in their wgmma, descriptors or setmaxnreg", warp->index,
                      other);
    }
}

void report_async_deadlock(const struct block *block)
{
    if (!block->async)
        return;
    const struct warp *end = block->warps + block->launch->warp_count;
    for (const struct warp *warp = block->warps; warp < end; warp++)
        if (async_of(warp)->wants_registers)
            fault(warp, warp->waiting_at, 0, CUDA_ERROR_LAUNCH_TIMEOUT,
                  "deadlock: setmaxnreg needs %u more registers a thread, but the block's pool has %u",
                  warp->waiting_at->count - async_of(warp)->register_limit, block->async->spare_registers);
    for (const struct warp *warp = block->warps; warp < end; warp++) {
        const struct async_warp *state = async_of(warp);
        if (state->polling && warp->live && !warp->waiting_at)
            fault(warp, state->polling, state->polling_lane, CUDA_ERROR_LAUNCH_TIMEOUT,
                  "deadlock: phase %u of the mbarrier at %#x still lacks %u arrivals and %d bytes",
                  state->polled->phase, state->polled->address, state->polled->pending, state->polled->bytes_due);
    }
}

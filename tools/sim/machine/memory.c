/* Addresses, the choice of state space, and the two simple spaces: local memory and parameters. */
#include "machine/memory.h"

#include <inttypes.h>
#include <string.h>

void access_begin(struct access *access, const struct instr *in, lane_mask lanes, unsigned size)
{
    access->in = in;
    access->lanes = lanes;
    access->size = size;
    access->lengths = NULL;
    access->by_warp = access->in_flight = false;
    access->junk_lanes = 0;
}

VECTORISED void access_locate(struct warp *warp, struct access *access, enum space space, int source, int64_t offset)
{
    const struct instr *in = access->in;
    need_initialised(warp, in, in->src[source], access->lanes, "the address");
    need_initialised(warp, in, in->src[SRC_HIGH + source], access->lanes, "the address");
    const uint32_t *low = warp->rows[in->src[source]].lane, *high = warp->rows[in->src[SRC_HIGH + source]].lane;
    uint64_t width = space == SPACE_GLOBAL || space == SPACE_GENERIC ? UINT64_MAX : UINT32_MAX;
    FOR_ALL_LANES ()
        access->address[lane] = ((low[lane] | (uint64_t)high[lane] << 32) + (uint64_t)offset) & width;

    lane_mask misaligned = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        misaligned |= (uint32_t)(((low[lane] + (uint32_t)offset) & (access->size - 1)) != 0) << lane;
    misaligned &= access->lanes;
    if (misaligned)
        fault(warp, in, first_lane(misaligned), CUDA_ERROR_MISALIGNED_ADDRESS,
              "address %#" PRIx64 " is misaligned for an access of %u bytes", access->address[first_lane(misaligned)],
              access->size);
}

static void check_bounds(const struct warp *warp, const struct access *access, uint32_t limit, const char *space)
{
    FOR_LANES (access->lanes)
        if (access->address[lane] + access->size > limit)
            fault(warp, access->in, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                  "uses %u bytes out of bounds, at offset %d of %u bytes of %s", access->size,
                  (int32_t)access->address[lane], limit, space);
}

static void local_access(struct warp *warp, struct access *access, bool is_write)
{
    struct block *block = warp->block;
    check_bounds(warp, access, block->kernel->local_bytes, "local memory");
    FOR_LANES (access->lanes) {
        size_t start = (size_t)thread_of(warp, lane) * block->kernel->local_bytes + access->address[lane];
        uint8_t *bytes = lane_bytes(access, access->size, lane);
        for (unsigned i = 0; i < access->size; i++) {
            if (is_write) {
                block->local[start + i] = bytes[i];
                block->local_defined[start + i] = !(junk_of(access, lane) >> i & 1);
            } else {
                bytes[i] = block->local_defined[start + i] ? block->local[start + i] : POISON;
                mark_junk(access, lane, (uint32_t)!block->local_defined[start + i] << i);
            }
        }
    }
}

static void param_access(struct warp *warp, struct access *access, bool is_write)
{
    if (is_write)
        fault(warp, access->in, first_lane(access->lanes), CUDA_ERROR_ILLEGAL_ADDRESS, "writes a kernel parameter");
    check_bounds(warp, access, warp->block->kernel->param_bytes, "parameters");
    FOR_LANES (access->lanes)
        memcpy(lane_bytes(access, access->size, lane), warp->block->launch->request.params + access->address[lane],
               access->size);
}

static void access_space(struct warp *warp, struct access *access, enum space space, bool is_write)
{
    if (space == SPACE_GLOBAL)
        (is_write ? global_write : global_read)(warp, access);
    else if (access->size > 16)
        fault(warp, access->in, first_lane(access->lanes), CUDA_ERROR_ILLEGAL_ADDRESS,
              "only global memory takes accesses of %u bytes", access->size);
    else if (space == SPACE_SHARED)
        (is_write ? shared_write : shared_read)(warp, access);
    else
        (space == SPACE_LOCAL ? local_access : param_access)(warp, access, is_write);
}

static void access_any_space(struct warp *warp, struct access *access, bool is_write)
{
    if (access->in->space != SPACE_GENERIC) {
        access_space(warp, access, access->in->space, is_write);
        return;
    }
    lane_mask all = access->lanes, lanes_in[SPACE_GLOBAL + 1] = {0};
    FOR_LANES (all)
        lanes_in[space_of(access->address[lane])] |= lane_bit(lane);
    for (int space = SPACE_SHARED; space <= SPACE_GLOBAL; space++) {
        access->lanes = lanes_in[space];
        FOR_LANES (access->lanes)
            access->address[lane] -= window_of(space);

        if (access->lanes)
            access_space(warp, access, space, is_write);
        FOR_LANES (access->lanes)
            access->address[lane] += window_of(space);
    }
    access->lanes = all;
}

void memory_read(struct warp *warp, struct access *access)
{
    access_any_space(warp, access, false);
}

void memory_write(struct warp *warp, struct access *access)
{
    access_any_space(warp, access, true);
}

/* What a launch asks of the memory system, and the table that KILN_SIM_PROFILE prints. */
#include "machine/memory.h"

#include <inttypes.h>
#include <stdio.h>

enum { SECTOR = 32, BANKS = 32, BANK_BYTES = 4 };

/* Adds the item to a small set, and says whether it is new. */
static bool insert(uint64_t *set, unsigned *count, uint64_t item)
{
    for (unsigned i = *count; i-- > 0;)
        if (set[i] == item)
            return false;
    set[(*count)++] = item;
    return true;
}

void count_global(kiln_sim_traffic *traffic, const struct access *access)
{
    uint64_t sectors[WARP_SIZE];
    unsigned count = 0;
    FOR_LANES (access->lanes) {
        traffic->bytes += access->lengths ? access->lengths[lane] : access->size;
        insert(sectors, &count, access->address[lane] / SECTOR);
    }
    traffic->requests++;
    traffic->sectors += count;
}

/* The banks serve 128 bytes a pass: a warp of 4-byte accesses, a half of 8-byte or a quarter of 16-byte ones. */
void count_shared(struct block *block, const struct access *access)
{
    unsigned width = MAX(access->size, BANK_BYTES), lanes_a_pass = BANKS * BANK_BYTES / width, conflicts = 0;
    for (unsigned first = 0; first < WARP_SIZE; first += lanes_a_pass) {
        uint64_t seen[WARP_SIZE];
        unsigned count = 0, demand[BANKS] = {0}, passes = 1;
        FOR_LANES (access->lanes &(lane_mask)low_bits(lanes_a_pass) << first) {
            uint64_t unit = access->address[lane] / width;
            demand[unit % lanes_a_pass] += insert(seen, &count, unit);
            passes = MAX(passes, demand[unit % lanes_a_pass]);
        }
        conflicts += passes - 1;
    }
    block->counters.shared_requests++;
    block->counters.bank_conflicts += conflicts;
    if (conflicts)
        block->launch->conflicts_by_step[access->in - block->kernel->code] += conflicts;
}

static void add_traffic(kiln_sim_traffic *total, const kiln_sim_traffic *part)
{
    total->requests += part->requests;
    total->bytes += part->bytes;
    total->sectors += part->sectors;
}

void counters_add(kiln_sim_counters *total, const kiln_sim_counters *part)
{
    total->blocks += part->blocks;
    for (int i = 0; i < KILN_SIM_CLASS_COUNT; i++)
        total->instructions[i] += part->instructions[i];
    add_traffic(&total->global_loads, &part->global_loads);
    add_traffic(&total->global_stores, &part->global_stores);
    total->shared_requests += part->shared_requests;
    total->bank_conflicts += part->bank_conflicts;
}

static void print_traffic(const char *name, const kiln_sim_traffic *traffic)
{
    fprintf(stderr, "  %-18s %12" PRIu64 "  %" PRIu64 " bytes in %" PRIu64 " sectors", name, traffic->requests,
            traffic->bytes, traffic->sectors);
    if (traffic->bytes)
        fprintf(stderr, ": %.2f touched for each byte asked",
                (double)traffic->sectors * SECTOR / (double)traffic->bytes);
    fputc('\n', stderr);
}

void counters_print(const struct launch_request *request, const kiln_sim_counters *counters)
{
    static const char *const names[KILN_SIM_CLASS_COUNT] = {
        [KILN_SIM_INTEGER] = "integer",
        [KILN_SIM_FLOAT] = "float",
        [KILN_SIM_DOUBLE] = "double",
        [KILN_SIM_SPECIAL] = "special",
        [KILN_SIM_COMPARE] = "compare",
        [KILN_SIM_CONVERT] = "convert",
        [KILN_SIM_MOVE] = "move",
        [KILN_SIM_TENSOR] = "tensor",
        [KILN_SIM_GLOBAL] = "global",
        [KILN_SIM_SHARED] = "shared",
        [KILN_SIM_ASYNC_COPY] = "async copy",
        [KILN_SIM_ATOMIC] = "atomic",
        [KILN_SIM_WARP] = "warp",
        [KILN_SIM_SYNC] = "sync",
        [KILN_SIM_BRANCH] = "branch",
    };
    const uint32_t *grid = request->grid, *block = request->block;
    fprintf(stderr, "kiln-sim: %s: grid %ux%ux%u, block %ux%ux%u, %u shared bytes\n", request->kernel->name, grid[0],
            grid[1], grid[2], block[0], block[1], block[2], request->kernel->static_shared + request->dynamic_shared);
    uint64_t total = 0;
    for (int i = 0; i < KILN_SIM_CLASS_COUNT; i++)
        total += counters->instructions[i];
    fprintf(stderr, "  %-18s %12" PRIu64 "\n", "warp instructions", total);
    for (int i = 0; i < KILN_SIM_CLASS_COUNT; i++)
        if (counters->instructions[i])
            fprintf(stderr, "    %-16s %12" PRIu64 "  %4.1f%%\n", names[i], counters->instructions[i],
                    100.0 * (double)counters->instructions[i] / (double)total);
    print_traffic("global loads", &counters->global_loads);
    print_traffic("global stores", &counters->global_stores);
    fprintf(stderr, "  %-18s %12" PRIu64 "  %" PRIu64 " bank conflicts", "shared accesses", counters->shared_requests,
            counters->bank_conflicts);
    if (counters->bank_conflicts)
        fprintf(stderr, ", most at %s:%" PRIu64, request->kernel->file, counters->most_conflict_line);
    fputc('\n', stderr);
}

/* The grid that a kernel needs for an argument block, from the axes and the team that its variant declares. */
#include "internal.h"

uint32_t kiln_log2_team_size(kiln_bundle_team team, uint64_t row_length)
{
    const uint64_t accesses = kiln_divide_up(row_length, team.per_access);
    const uint64_t for_sectors = accesses < team.min_threads ? accesses : team.min_threads;
    const uint64_t for_length = kiln_divide_up(row_length, team.per_thread);
    uint32_t log2 = 0;
    for (uint32_t size = 1; size < team.max_threads && (size < for_sectors || size < for_length); size *= 2)
        log2++;
    return log2;
}

KILN_COLD kiln_grid kiln_grid_of(const kiln_bundle *bundle, const kiln_bundle_kernel *kernel, const void *args)
{
    kiln_grid grid = {.blocks = 1, .tile_share = 1};
    if (kernel->team.per_thread)
        grid.log2_team_size = kiln_log2_team_size(kernel->team, kiln_read_field(bundle, args, kernel->team.field));
    for (int i = 0; i < KILN_GRID_AXES && kernel->grid[i].tile; i++) {
        const uint64_t extent = kiln_read_field(bundle, args, kernel->grid[i].field);
        const uint32_t tile = kernel->grid[i].tile >> (i == 0 ? grid.log2_team_size : 0);
        grid.tiles[i] = kiln_divide_up(extent, tile);
        grid.blocks *= (double)grid.tiles[i];
        grid.tile_share *= extent ? (double)extent / ((double)grid.tiles[i] * tile) : 1;
    }
    return grid;
}

/* Dozens of callers would each hold a copy, and the division costs more than the call. */
__attribute__((noinline)) kiln_divisor kiln_divisor_of(uint64_t value)
{
    uint32_t shift = value > 1 ? 64 - (uint32_t)__builtin_clzll(value - 1) : 0;
    kiln_divisor divisor = {(uint32_t)value, (uint32_t)((((UINT64_C(1) << shift) - value) << 32) / value + 1), shift};
    return divisor;
}

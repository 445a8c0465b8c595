/* The cost rule: how many cycles a launch takes on its busiest multiprocessor. A variant says what one block demands,
 * and its target's figures say what that costs. docs/selection.md explains the rule, and how it is calibrated. */
#include "internal.h"

#define KILN_SCHEDULERS 4.0

/* A prologue's and an epilogue's instructions also wait for memory, so they take this much longer than a loop's. */
#define KILN_SETUP_SLOWNESS 1.3

/* The time of two activities that run side by side: the longer one, and more the nearer the other comes to it. */
static double overlapped(double overlap, double a, double b)
{
    double longer = a > b ? a : b, shorter = a > b ? b : a;
    return longer > 0 ? longer + overlap * shorter * shorter / longer : 0;
}

const kiln_bundle_figures *kiln_figures(const kiln_context *ctx)
{
    return &ctx->bundle->targets[ctx->target].figures;
}

double kiln_dram_cycles(const kiln_context *ctx, double bytes)
{
    return bytes / kiln_figures(ctx)->dram_bytes / ctx->device.sm_count;
}

/* All that one block does. Instructions are those of each warp. */
typedef struct kiln_block_work {
    double pipe_cycles, setup_instructions, loop_instructions, bytes;
    double waiting_cycles; /* for loads, if nothing else is running */
} kiln_block_work;

/* A multiprocessor's main loops are bound by the work of all its blocks, by the latency of those that fit at once, or
 * by the `dram_cycles` of the whole launch. Before and after its loop a block leaves the pipes idle. */
static double launch_cycles(const kiln_context *ctx, const kiln_bundle_kernel *kernel, uint64_t blocks,
                            kiln_block_work work, double dram_cycles)
{
    const kiln_bundle_figures *figures = kiln_figures(ctx);
    const double warps = (double)kiln_divide_up(kernel->threads, 32), warps_per_scheduler = warps / KILN_SCHEDULERS;
    const uint64_t blocks_each = kiln_divide_up(blocks, (uint64_t)ctx->device.sm_count);
    const double load = (double)blocks_each, waves = (double)kiln_divide_up(blocks_each, kernel->resident_blocks);
    const double together = waves > 1 ? kernel->resident_blocks : load, overlap = figures->overlap;

    /* While other multiprocessors are idle, the busy ones get up to twice their share of L2. */
    const double busy_share = (double)blocks / (load * ctx->device.sm_count);
    const double l2_cycles = work.bytes / figures->l2_bytes * (busy_share > 0.5 ? busy_share : 0.5);
    const double issue_cycles =
        (work.setup_instructions + work.loop_instructions) * warps_per_scheduler * figures->issue;
    const double busy = overlapped(overlap, overlapped(overlap, work.pipe_cycles, issue_cycles), l2_cycles);

    const double own_pipe_cycles = warps_per_scheduler < 1 ? work.pipe_cycles / warps_per_scheduler : work.pipe_cycles;
    const double computing = overlapped(overlap, own_pipe_cycles, work.loop_instructions * figures->lone_issue);
    const double alone = overlapped(overlap, computing, work.waiting_cycles);
    const double loops = overlapped(overlap * (1 - 1 / together), load * busy, waves * alone); /* one never contends */

    /* Nothing hides the launch's first prologue and its last epilogue. Between two waves, the other blocks do. */
    const double ends = figures->block + KILN_SETUP_SLOWNESS * work.setup_instructions * figures->lone_issue;
    return overlapped(overlap, loops, dram_cycles) + ends * (1 + (waves - 1) / together);
}

/* Inside a network a layer's input is often still in L2, but its weights never are. No split makes them come faster. */
static double weight_cycles(const kiln_context *ctx, const kiln_bundle_kernel *kernel, const void *args)
{
    const double rows = (double)kiln_read_field(ctx->bundle, args, kernel->grid[0].field);
    const double depth =
        kernel->depth.tile ? (double)kiln_read_field(ctx->bundle, args, kernel->depth.field) / kernel->depth.tile : 1;
    return kiln_dram_cycles(ctx, rows * depth * kernel->demand.step_weight_bytes);
}

KILN_COLD double kiln_cost(const kiln_context *ctx, const kiln_bundle_kernel *kernel, const void *args,
                           const kiln_candidate *candidate, uint64_t splits)
{
    const kiln_bundle_figures *figures = kiln_figures(ctx);
    const kiln_bundle_cost *cost = &kernel->cost;
    const kiln_bundle_demand *demand = &kernel->demand;
    const uint64_t blocks = (uint64_t)candidate->blocks;
    if (!blocks)
        return 0;

    /* A tile at the edge skips the results outside the problem, but still loads one of its two operands whole. */
    const double steps = (double)kiln_divide_up(kiln_step_count(ctx->bundle, kernel, args), splits),
                 share = candidate->tile_share;
    const double step_bytes = demand->step_bytes * (1 + share) / 2, setup_bytes = demand->setup_bytes * share;
    const double load_wait = demand->steps_in_flight > 0 ? figures->latency / demand->steps_in_flight : 0;
    const kiln_block_work work = {
        .pipe_cycles = cost->setup + steps * (cost->step + demand->step_wgmma * figures->wgmma),
        .setup_instructions = demand->setup_instructions,
        .loop_instructions = steps * demand->step_instructions,
        .bytes = (splits > 1 ? kernel->partial_bytes : setup_bytes) + steps * step_bytes,
        .waiting_cycles = steps * (cost->latency + load_wait),
    };
    const double cycles = launch_cycles(ctx, kernel, blocks * splits, work, weight_cycles(ctx, kernel, args));
    if (splits == 1)
        return cycles;
    if (kernel->finishes_in_splits) /* its steps stand for both launches, and the second merges all splits at once */
        return cycles + figures->launch + figures->block + figures->latency;

    const kiln_block_work merge = {
        .pipe_cycles = cost->setup + (double)splits * cost->merge,
        .setup_instructions = demand->setup_instructions,
        .bytes = setup_bytes + (double)splits * kernel->partial_bytes,
        .waiting_cycles = (double)splits * figures->merge,
    };
    return cycles + figures->launch + launch_cycles(ctx, kernel, blocks, merge, 0);
}

/* Times one problem by graph replay: as the cost rule runs it, and with each variant and split in its place. */
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "bench.h"

/* tools/bench/versus.py times the peers by the same method. */
enum { ROUNDS = 5, MOST_CALLS_IN_GRAPH = 32, MOST_REPLAYS = 1000 };
#define GRAPH_SECONDS 1e-3 /* several calls share a graph, so that its own launch does not count */
#define ROUND_SECONDS 2e-3
#define WARM_UP_SECONDS 0.05 /* for the clocks to rise after the host has kept the device idle */
#define HOPELESS 8           /* a variant so many times slower than the chosen one is timed once */

enum { MAX_VARIANTS = 64 };

struct variants {
    kiln_candidate each[MAX_VARIANTS];
    int count;
};

struct stopwatch {
    kiln_context *ctx;
    const kiln_head *desc;
    const struct options *options;
};

double wall_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

json_t *reported_time(double seconds, const struct options *options)
{
    return options->rehearse ? json_null() : json_real(seconds);
}

static int times_within(const struct stopwatch *watch, double budget, double each, int most)
{
    return watch->options->rehearse ? 1 : (int)fmax(1, fmin(most, budget / each));
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median time of a call over `rounds`, each of which replays a graph of `calls` calls `replays` times. */
static kiln_status replay(const struct stopwatch *watch, int calls, int replays, int rounds, double *seconds)
{
    kiln_status status = kiln_capture_begin(watch->ctx);
    if (status != KILN_OK)
        return status;
    for (int i = 0; status == KILN_OK && i < calls; i++)
        status = kiln_run(watch->ctx, watch->desc);
    kiln_graph *graph;
    kiln_status ended = kiln_capture_end(watch->ctx, &graph);
    status = status == KILN_OK ? ended : status;
    if (status == KILN_OK)
        status = kiln_graph_launch(watch->ctx, graph); /* the first replay also uploads the graph */
    double times[ROUNDS] = {0};
    for (int round = 0; status == KILN_OK && round < rounds; round++)
        status = kiln_graph_time(watch->ctx, graph, replays, &times[round]);
    kiln_graph_free(watch->ctx, graph);
    qsort(times, rounds, sizeof *times, ascending);
    *seconds = times[rounds / 2] / calls;
    return status;
}

static kiln_status time_call(const struct stopwatch *watch, double give_up_seconds, double *seconds)
{
    kiln_status status = replay(watch, 1, 1, 1, seconds);
    if (status != KILN_OK || *seconds > give_up_seconds)
        return status;
    int calls = times_within(watch, GRAPH_SECONDS, *seconds, MOST_CALLS_IN_GRAPH);
    int replays = times_within(watch, ROUND_SECONDS, *seconds * calls, MOST_REPLAYS);
    return replay(watch, calls, replays, watch->options->rehearse ? 1 : ROUNDS, seconds);
}

static void collect_variant(const kiln_candidate *candidate, void *user)
{
    struct variants *variants = user;
    if (!candidate->refusal && variants->count < MAX_VARIANTS)
        variants->each[variants->count++] = *candidate;
}

/* Tries the cost rule's split of the variant and then fixed ones, each once: a short depth gives fewer than asked. */
static kiln_status time_variant(const struct stopwatch *watch, const kiln_candidate *variant, double give_up_seconds,
                                json_t *timings)
{
    static const int asked[] = {0, 1, 2, 4, 8, 16};
    enum { CHOICES = sizeof asked / sizeof *asked };
    int tried[CHOICES] = {0};
    for (int i = 0; i < (variant->kernel.can_split ? CHOICES : 1); i++) {
        const kiln_plan *plan;
        kiln_status status = kiln_force_variant(watch->ctx, variant->kernel.variant, asked[i]);
        if (status == KILN_OK)
            status = kiln_prepare(watch->ctx, watch->desc, &plan);
        if (status == KILN_INVALID_ARGUMENT) /* another step has a variant of this name, which does not apply */
            return KILN_OK;
        if (status != KILN_OK)
            return status;
        kiln_candidate step = *plan->steps[variant->step < plan->step_count ? variant->step : 0];
        bool is_new = true;
        for (int earlier = 0; earlier < i; earlier++)
            is_new &= tried[earlier] != step.splits;
        tried[i] = step.splits;
        if (!is_new)
            continue;

        double seconds;
        status = time_call(watch, give_up_seconds, &seconds);
        if (status != KILN_OK)
            return status;
        json_array_append_new(timings, json_pack("{ss si sf so}", "variant", variant->kernel.variant, "splits",
                                                 step.splits, "modelled_cycles", step.cycles, "seconds",
                                                 reported_time(seconds, watch->options)));
        /* Further splits cannot help once the blocks are many, and their scratch memory grows without need. */
        int64_t room = (int64_t)kiln_get_device(watch->ctx)->sm_count * step.kernel.resident_blocks;
        if ((i > 0 || step.splits == 1) && step.blocks * step.splits >= 4 * room)
            break;
    }
    return KILN_OK;
}

int time_layer(kiln_context *ctx, const struct problem *p, const struct options *options, json_t *report)
{
    const struct stopwatch watch = {ctx, &p->desc.head, options};
    struct variants variants = {.count = 0};
    double once = 0, chosen = 0;
    kiln_status status = kiln_explain(ctx, watch.desc, collect_variant, &variants);
    for (double end = wall_seconds() + WARM_UP_SECONDS; status == KILN_OK;) {
        status = time_call(&watch, INFINITY, &chosen);
        if (options->rehearse || wall_seconds() > end)
            break;
    }
    if (status == KILN_OK)
        status = replay(&watch, 1, 1, 1, &once);

    json_t *timings = json_array();
    for (int i = 0; status == KILN_OK && i < variants.count; i++)
        status = time_variant(&watch, &variants.each[i], HOPELESS * once, timings);
    json_object_set_new(report, "seconds", reported_time(chosen, options));
    json_object_set_new(report, "variants", timings);
    return check_status(ctx, status);
}

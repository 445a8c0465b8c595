/* Works out a kernel's edges along each axis of a sweep, and runs a problem at each. */
#include "sweep.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "driver.h"

enum {
    BAND = 8,            /* tile rows that the GEMM's blocks take together */
    MAX_STEPS = 6,       /* the longest ring of stages; the neighbour past it wraps around */
    VECTOR = 8,          /* elements in the widest access */
    MAX_GRANULE = 16,    /* the largest multiple that a variant may need without stating it for the field itself */
    MAX_LIMIT = 1 << 16, /* larger limits guard against overflow, and have tests of their own */
    MAX_DEPTH = 1 << 15, /* steps end early where each is thousands of elements long */
    MAX_SIZES = 512
};

/* One sweep of one kernel. */
struct run {
    struct trial *t;
    const struct sweep *sweep;
    int axis_count;
    struct limits limits[MAX_SWEEP_AXES];
    int64_t usual[MAX_SWEEP_AXES];
    int64_t granule[MAX_SWEEP_AXES]; /* from a size that the kernel takes to the next, in t->placement */
};

struct sizes {
    int64_t values[MAX_SIZES];
    int count;
};

/* In units of the axis's size; 0 if the tiling is along another field. */
static int64_t tile_on(const struct run *run, int axis, const struct tiling *tiling)
{
    const struct sweep_axis *spec = &run->sweep->axes[axis];
    return is_listed(tiling->field, spec->fields) ? howmany(tiling->tile, MAX(spec->scale, 1)) : 0;
}

static int64_t largest_tile_on(const struct run *run, int axis, bool with_depth)
{
    const struct kernel *kernel = run->t->kernel;
    int64_t largest = 0;
    for (const struct tiling *tiling = kernel->tilings; tiling < kernel->tilings + kernel->tiling_count; tiling++)
        if (with_depth || !tiling->is_depth)
            largest = MAX(largest, tile_on(run, axis, tiling));
    return largest;
}

static bool is_allowed(const struct run *run, int axis, int64_t size)
{
    const struct limits *limits = &run->limits[axis];
    return size >= limits->min && size <= limits->max && size % limits->multiple == 0;
}

/* Returns whether the kernel took the problem. */
static bool try_sizes(const struct run *run, const int64_t *size)
{
    const int before = run->t->judged;
    const enum placement placement = run->t->placement;
    run->sweep->check(run->t, size);
    run->t->placement = placement;
    return run->t->judged > before;
}

static bool try_one_size(const struct run *run, const int64_t *others, int axis, int64_t value)
{
    int64_t size[MAX_SWEEP_AXES];
    memcpy(size, others, sizeof size);
    size[axis] = value;
    return is_allowed(run, axis, value) && try_sizes(run, size);
}

/* Alignment is mostly required of a row's bytes, not of the size that decides them, so it is found by trying. */
static int64_t find_granule(const struct run *run, int axis)
{
    const int64_t usual = run->usual[axis];
    for (int64_t granule = 1; granule <= MAX_GRANULE; granule *= 2)
        if (try_one_size(run, run->usual, axis,
                         usual + granule <= run->limits[axis].max ? usual + granule : usual - granule))
            return granule;
    return 1;
}

static void add_size(struct sizes *sizes, int64_t size)
{
    for (int i = 0; i < sizes->count; i++)
        if (sizes->values[i] == size)
            return;
    assert_in_range(sizes->count, 0, MAX_SIZES - 1);
    sizes->values[sizes->count++] = size;
}

static void add_with_neighbours(struct sizes *sizes, int64_t boundary, int64_t granule)
{
    add_size(sizes, (boundary - 1) / granule * granule);
    add_size(sizes, roundup(boundary, granule));
    add_size(sizes, (boundary / granule + 1) * granule);
}

/* Vectors, fragments, warps and the pieces that threads copy all end at a power of two or at a part of the tile. */
static void add_boundaries_within(struct sizes *sizes, int64_t tile, int64_t granule)
{
    for (int64_t power = 4; power < tile; power *= 2)
        add_with_neighbours(sizes, power, granule);
    add_with_neighbours(sizes, tile / 2, granule);
    add_with_neighbours(sizes, tile * 3 / 4, granule);
    if (tile > VECTOR)
        add_with_neighbours(sizes, tile, MAX(granule, VECTOR));
}

static void sweep_boundaries(const struct run *run, int axis)
{
    const struct kernel *kernel = run->t->kernel;
    const struct sweep_axis *spec = &run->sweep->axes[axis];
    const int64_t granule = run->granule[axis];
    struct sizes sizes = {.count = 0};
    for (const struct tiling *tiling = kernel->tilings; tiling < kernel->tilings + kernel->tiling_count; tiling++) {
        const int64_t tile = tile_on(run, axis, tiling);
        if (!tile)
            continue;
        add_boundaries_within(&sizes, tile, granule);
        const int64_t count = tiling->is_depth ? MAX(MIN(MAX_STEPS, MAX_DEPTH / tile), 2) : 2;
        for (int64_t end = tile; end <= count * tile; end += tile)
            add_with_neighbours(&sizes, end, granule);
    }
    for (int64_t size = granule; size <= spec->every_up_to; size += granule)
        add_size(&sizes, size);
    for (int64_t power = 2; power <= spec->powers_up_to; power *= 2)
        add_with_neighbours(&sizes, power, granule);
    add_with_neighbours(&sizes, run->limits[axis].min, granule);
    if (run->limits[axis].max <= MAX_LIMIT)
        add_with_neighbours(&sizes, run->limits[axis].max, granule);
    for (int i = 0; i < sizes.count; i++)
        try_one_size(run, run->usual, axis, sizes.values[i]);
}

/* With padded rows a kernel may move vectors although the last one of a row is not whole. */
static void sweep_ragged_vectors(const struct run *run, int axis)
{
    const int64_t tile = largest_tile_on(run, axis, true);
    struct sizes sizes = {.count = 0};
    add_with_neighbours(&sizes, tile, run->granule[axis]);
    for (int64_t size = run->granule[axis]; size < MIN(tile, VECTOR); size += run->granule[axis])
        add_size(&sizes, size);
    for (int i = 0; i < sizes.count; i++)
        try_one_size(run, run->usual, axis, sizes.values[i]);
}

/* Every tiled axis at once: just short of a tile, at it, and just past it. */
static void sweep_corners(const struct run *run)
{
    for (int side = -1; side <= 1; side++) {
        int64_t size[MAX_SWEEP_AXES] = {0};
        for (int axis = 0; axis < run->axis_count; axis++) {
            const int64_t tile = largest_tile_on(run, axis, true), corner = tile + side * run->granule[axis];
            size[axis] = tile && is_allowed(run, axis, corner) ? corner : run->usual[axis];
        }
        int64_t volume = 1;
        for (int axis = 0; axis < run->axis_count; axis++)
            volume *= largest_tile_on(run, axis, true) ? size[axis] : 1;
        if (volume < 1 << 22)
            try_sizes(run, size);
    }
}

/* The last tile holds as little as it can, which keeps the problem small. */
static void try_tile_count(const struct run *run, const int64_t *others, int axis, int64_t count)
{
    const int64_t granule = run->granule[axis];
    try_one_size(run, others, axis, ((count - 1) * largest_tile_on(run, axis, false) / granule + 1) * granule);
}

static void sweep_tile_counts(const struct run *run, int axis)
{
    int64_t others[MAX_SWEEP_AXES];
    memcpy(others, run->usual, sizeof others);
    for (int other = 0; run->sweep->axes[axis].banded && other < run->axis_count; other++) {
        const int64_t tile = largest_tile_on(run, other, false);
        if (tile > 1 && is_allowed(run, other, tile + run->granule[other]))
            others[other] = tile + run->granule[other];
    }
    for (int64_t count = 1; count <= 2 * BAND; count++)
        try_tile_count(run, others, axis, count);
}

/* A persistent block takes several tiles only once they outnumber the blocks that fit the device. With a step for each
 * tile, the last count takes every block around its ring of stages. */
static void sweep_waves(const struct run *run)
{
    const int64_t wave = (int64_t)run->t->kernel->resident_blocks * kiln_get_device(run->t->ctx)->sm_count;
    const int64_t counts[] = {wave - 1, wave, wave + 1, MAX_STEPS * wave + 1};
    int finest = 0;
    for (int axis = 1; axis < run->axis_count; axis++) {
        const int64_t tile = largest_tile_on(run, axis, false);
        if (tile && (tile < largest_tile_on(run, finest, false) || !largest_tile_on(run, finest, false)))
            finest = axis;
    }
    for (size_t i = 0; i < COUNT(counts); i++)
        try_tile_count(run, run->usual, finest, counts[i]);
}

/* Of one whole tile, with so many steps. */
static kiln_sim_counters count_traffic(const struct run *run, int64_t steps)
{
    int64_t size[MAX_SWEEP_AXES] = {0};
    for (int axis = 0; axis < run->axis_count; axis++) {
        const int64_t whole = largest_tile_on(run, axis, true) * (largest_tile_on(run, axis, false) ? 1 : steps);
        size[axis] = is_allowed(run, axis, whole) ? whole : run->usual[axis];
    }
    kiln_sim_counters counters = {0};
    run->t->counters = &counters;
    CALL(kiln_sim_count_traffic)(true);
    const bool was_run = try_sizes(run, size);
    CALL(kiln_sim_count_traffic)(false);
    run->t->counters = NULL;
    if (!was_run)
        fail_because("%s refuses one whole tile: %s", run->t->kernel->name, run->t->refusal);
    return counters;
}

/* A wrong swizzle or padding still gives the right numbers, so only the simulator's counters can show it. */
static void require_no_bank_conflicts(const struct run *run)
{
    const struct kernel *kernel = run->t->kernel;
    const bool has_loop = kernel->tilings[kernel->tiling_count - 1].is_depth;
    const kiln_sim_counters longer = count_traffic(run, 4);
    const uint64_t outside_loop = has_loop ? count_traffic(run, 2).bank_conflicts : 0;
    if (longer.bank_conflicts > outside_loop)
        fail_because("%s has %" PRIu64 " bank conflicts in %s; line %" PRIu64 " of its PTX has the most", kernel->name,
                     longer.bank_conflicts - outside_loop, has_loop ? "two steps" : "one tile",
                     longer.most_conflict_line);
}

static struct run begin_run(struct trial *t, const struct sweep *sweep)
{
    struct run run = {.t = t, .sweep = sweep};
    for (; run.axis_count < MAX_SWEEP_AXES && sweep->axes[run.axis_count].fields; run.axis_count++) {
        const struct sweep_axis *spec = &sweep->axes[run.axis_count];
        struct limits limits = limits_of(t->kernel, spec->fields);
        if (spec->scale > 1)
            limits = (struct limits){howmany(limits.min, spec->scale), limits.max / spec->scale, 1};
        run.limits[run.axis_count] = limits;
        const int64_t usual = spec->usual < limits.min ? roundup(limits.min, MAX_GRANULE) : spec->usual;
        run.usual[run.axis_count] = MIN(roundup(usual, limits.multiple), limits.max);
    }
    return run;
}

/* Returns false if the kernel refuses the usual sizes in t->placement. */
static bool sweep_each_axis(struct run *run, void (*sweep_axis)(const struct run *run, int axis))
{
    if (!try_sizes(run, run->usual))
        return false;
    for (int axis = 0; axis < run->axis_count; axis++) {
        run->granule[axis] = find_granule(run, axis);
        sweep_axis(run, axis);
    }
    return true;
}

static bool run_sweep(struct trial *t, const struct sweep *sweep)
{
    if ((sweep->kind && strcmp(sweep->kind, t->kernel->kind) != 0) ||
        (sweep->layout && strcmp(sweep->layout, t->kernel->layout) != 0) ||
        (sweep->variants && strncmp(sweep->variants, t->kernel->variant, strlen(sweep->variants)) != 0))
        return false;
    struct run run = begin_run(t, sweep);
    t->placement = PADDED_ROWS;
    sweep_each_axis(&run, sweep_ragged_vectors);
    t->placement = PACKED;
    if (!sweep_each_axis(&run, sweep_boundaries))
        return false;
    sweep_corners(&run);
    t->bare = true;
    for (int axis = 0; axis < run.axis_count; axis++)
        if (largest_tile_on(&run, axis, false))
            sweep_tile_counts(&run, axis);
    if (t->kernel->is_persistent)
        sweep_waves(&run);
    if (sweep->avoids_bank_conflicts && strcmp(t->kernel->variant, "general") != 0 && is_simulated())
        require_no_bank_conflicts(&run);
    t->bare = false;
    return true;
}

static bool names_field(const struct sweep *sweep, const char *field)
{
    for (const struct sweep_axis *axis = sweep->axes; axis < sweep->axes + MAX_SWEEP_AXES && axis->fields; axis++)
        if (is_listed(field, axis->fields))
            return true;
    return false;
}

struct sweep_list {
    const struct sweep *sweeps;
    size_t count;
};

static void sweep_kernel(struct trial *t, const void *user)
{
    const struct sweep_list *list = user;
    const struct kernel *kernel = t->kernel;
    bool was_run = false, was_swept[MAX_TILINGS] = {false};
    for (const struct sweep *sweep = list->sweeps; sweep < list->sweeps + list->count; sweep++) {
        if (!run_sweep(t, sweep))
            continue;
        was_run = true;
        for (int i = 0; i < kernel->tiling_count; i++)
            was_swept[i] |= names_field(sweep, kernel->tilings[i].field);
    }
    if (!was_run)
        fail_because("%s accepts the usual sizes of no sweep: %s", kernel->name, t->refusal);
    for (int i = 0; i < kernel->tiling_count; i++)
        if (!was_swept[i] && kernel->tilings[i].tile > 1)
            fail_because("%s has tiles of %" PRId64 " along '%s'; add that field to an axis of this test's SWEEP",
                         kernel->name, kernel->tilings[i].tile, kernel->tilings[i].field);
}

void each_distinct_kernel(struct trial *t, const char *operation, void (*visit)(struct trial *t, const void *user),
                          const void *user)
{
    require_cell(operation, NULL, NULL);
    int count = 0;
    if (settings.sweeps)
        t->kernels = distinct_kernels(operation, &count);
    if (count == 0)
        skip_test();
    for (t->kernel = t->kernels; t->kernel < t->kernels + count; t->kernel++) {
        set_precision(t, t->kernel->precision);
        visit(t, user);
    }
    t->kernel = NULL;
}

void sweep_operation(struct trial *t, const char *operation, const struct sweep *sweeps, size_t count)
{
    each_distinct_kernel(t, operation, sweep_kernel, &(struct sweep_list){sweeps, count});
}

int64_t tile_along(const struct trial *t, const char *field)
{
    for (int i = 0; i < t->kernel->tiling_count; i++)
        if (strcmp(t->kernel->tilings[i].field, field) == 0)
            return t->kernel->tilings[i].tile;
    return 0;
}

#include "job.h"

#define TRY(call)                    \
    do {                             \
        kiln_status status = (call); \
        if (status != KILN_OK)       \
            return status;           \
    } while (0)

job_step *const whole_life[] = {open_handle,  allocate,      upload,        split_in_two, run,    check,
                                clear,        split_in_four, prepare,       record,       replay, check,
                                time_replays, free_graph,    free_operands, close_handle, NULL};

struct job new_job(kiln_options options, int salt)
{
    require_cell("linear", "f16", "none");
    struct job job = {.bundle = &kiln_default_bundle, .options = options, .salt = salt, .desc = kiln_linear_defaults()};
    job.desc.batch = ROWS;
    job.desc.in_features = DEPTH;
    job.desc.out_features = COLUMNS;
    return job;
}

void take_steps(struct job *job, job_step *const *steps)
{
    for (; *steps; steps++) {
        kiln_status status = (*steps)(job);
        assert_ok(job->ctx, status);
    }
    assert_int_equal(job->wrong_results, 0);
}

kiln_status open_handle(struct job *job)
{
    kiln_close(job->ctx);
    return kiln_open(&job->ctx, job->bundle, &job->options);
}

kiln_status close_handle(struct job *job)
{
    kiln_close(job->ctx);
    job->ctx = NULL;
    return KILN_OK;
}

static kiln_status allocate_once(struct job *job, kiln_operand *operand, int count)
{
    return operand->data ? KILN_OK : kiln_alloc(job->ctx, operand, KILN_F16, count);
}

kiln_status allocate(struct job *job)
{
    TRY(allocate_once(job, &job->desc.x, ROWS * DEPTH));
    TRY(allocate_once(job, &job->desc.w, COLUMNS * DEPTH));
    return allocate_once(job, &job->desc.y, ROWS * COLUMNS);
}

kiln_status free_operands(struct job *job)
{
    TRY(kiln_free(job->ctx, &job->desc.x));
    TRY(kiln_free(job->ctx, &job->desc.w));
    return kiln_free(job->ctx, &job->desc.y);
}

/* x and w are the first rows of one matrix. */
static int element(const struct job *job, int row, int column)
{
    return ((row + job->salt + 1) * column / 3 + row) % 5 - 2;
}

kiln_status upload(struct job *job)
{
    uint16_t matrix[COLUMNS * DEPTH];
    for (int i = 0; i < COLUMNS * DEPTH; i++)
        encode(KILN_F16, element(job, i / DEPTH, i % DEPTH), &matrix[i]);
    TRY(kiln_upload(job->ctx, job->desc.x, matrix, job->desc.x.bytes));
    return kiln_upload(job->ctx, job->desc.w, matrix, job->desc.w.bytes);
}

static void note_splitter(const kiln_candidate *candidate, void *variant)
{
    if (candidate->kernel.can_split && !candidate->refusal && !*(const char **)variant)
        *(const char **)variant = candidate->kernel.variant;
}

kiln_status split(struct job *job, int parts)
{
    const char *variant = NULL;
    TRY(kiln_explain(job->ctx, &job->desc.head, note_splitter, &variant));
    return variant ? kiln_force_variant(job->ctx, variant, parts) : KILN_NOT_IN_BUNDLE;
}

kiln_status split_in_two(struct job *job)
{
    return split(job, 2);
}

/* Outgrows the scratch memory of two parts. */
kiln_status split_in_four(struct job *job)
{
    return split(job, 4);
}

kiln_status prepare(struct job *job)
{
    return kiln_prepare(job->ctx, &job->desc.head, NULL);
}

kiln_status run(struct job *job)
{
    TRY(kiln_linear(job->ctx, &job->desc));
    return kiln_wait(job->ctx);
}

kiln_status clear(struct job *job)
{
    const uint16_t zeros[ROWS * COLUMNS] = {0};
    return kiln_upload(job->ctx, job->desc.y, zeros, sizeof zeros);
}

kiln_status check(struct job *job)
{
    uint16_t y[ROWS * COLUMNS];
    TRY(kiln_download(job->ctx, y, job->desc.y, sizeof y));
    bool is_right = true;
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int sum = 0;
        for (int k = 0; k < DEPTH; k++)
            sum += element(job, i / COLUMNS, k) * element(job, i % COLUMNS, k);
        is_right &= decode(KILN_F16, &y[i]) == sum;
    }
    job->wrong_results += !is_right;
    return KILN_OK;
}

kiln_status record(struct job *job)
{
    TRY(free_graph(job));
    TRY(kiln_capture_begin(job->ctx));
    kiln_status recorded = kiln_linear(job->ctx, &job->desc), ended = kiln_capture_end(job->ctx, &job->graph);
    return recorded != KILN_OK ? recorded : ended;
}

kiln_status replay(struct job *job)
{
    return kiln_graph_launch(job->ctx, job->graph);
}

kiln_status time_replays(struct job *job)
{
    double seconds;
    return kiln_graph_time(job->ctx, job->graph, 1, &seconds);
}

kiln_status free_graph(struct job *job)
{
    TRY(kiln_graph_free(job->ctx, job->graph));
    job->graph = NULL;
    return KILN_OK;
}

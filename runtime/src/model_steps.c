/* Walks over the steps that a model's C file lists: to prepare them, to queue or record them, or to show them. */
#include "model.h"

typedef struct kiln_model_walk {
    kiln_model_pass pass; /* first, so that the pointer which the steps hand back is also the walk's */
    kiln_model *model;
    kiln_status (*visit)(const kiln_model_step *step, void *user);
    void *user;
    int index;
    bool has_failed;
} kiln_model_walk;

/* The list of steps has no branches, so those after a failure arrive here too, and are dropped. */
static void visit_model_step(kiln_model_pass *pass, const kiln_head *desc, const kiln_model_copy *copy,
                             const char *nodes)
{
    kiln_model_walk *walk = (kiln_model_walk *)pass;
    if (walk->has_failed)
        return;
    const kiln_model_step step = {walk->index++, nodes, desc, copy};
    const kiln_status status = walk->visit(&step, walk->user);
    walk->has_failed = status != KILN_OK;
    if (walk->has_failed)
        kiln_fail(&walk->model->call, status, "step %d of %s (%.120s): %s", step.index, walk->model->spec->name, nodes,
                  kiln_error(walk->model->ctx));
}

void kiln_model_submit(kiln_model_pass *pass, const kiln_head *desc, const char *nodes)
{
    visit_model_step(pass, desc, NULL, nodes);
}

void kiln_model_submit_copy(kiln_model_pass *pass, const kiln_model_copy *copy, const char *nodes)
{
    visit_model_step(pass, NULL, copy, nodes);
}

void kiln_model_prefetch(kiln_model_pass *pass, size_t offset, size_t rows, size_t row_bytes, size_t pitch_bytes)
{
    const kiln_model_walk *walk = (kiln_model_walk *)pass;
    if (!walk->has_failed)
        kiln_prefetch(walk->model->ctx, (const void *)(pass->weights + offset), rows, row_bytes, pitch_bytes);
}

bool kiln_model_visit_steps(kiln_model *model, const kiln_model_shapes *shapes, const uintptr_t *addresses,
                            kiln_status (*visit)(const kiln_model_step *step, void *user), void *user)
{
    kiln_model_walk walk = {.pass = {model->arena, model->weights, addresses, addresses + model->spec->input_count},
                            .model = model,
                            .visit = visit,
                            .user = user};
    shapes->submit_steps(&walk.pass);
    model->ctx->prefetch.lines = 0; /* a visitor that runs nothing leaves the last hint unused */
    return !walk.has_failed;
}

static kiln_status prepare_model_step(const kiln_model_step *step, void *ctx)
{
    return step->desc ? kiln_prepare(ctx, step->desc, NULL) : KILN_OK;
}

KILN_COLD bool kiln_model_prepare_steps(kiln_model *model, const kiln_model_shapes *shapes, const uintptr_t *addresses)
{
    return kiln_model_visit_steps(model, shapes, addresses, prepare_model_step, model->ctx);
}

static kiln_status queue_model_step(const kiln_model_step *step, void *ctx)
{
    const kiln_model_copy *copy = step->copy;
    return copy ? kiln_copy_bytes(ctx, copy->to, copy->from, copy->bytes) : kiln_run(ctx, step->desc);
}

bool kiln_model_queue_steps(kiln_model *model, const kiln_model_shapes *shapes, const uintptr_t *addresses)
{
    return kiln_model_visit_steps(model, shapes, addresses, queue_model_step, model->ctx);
}

KILN_COLD bool kiln_model_record_steps(kiln_model *model, const kiln_model_shapes *shapes, const uintptr_t *addresses,
                                       kiln_graph **graph)
{
    if (!kiln_model_check(model, kiln_capture_begin(model->ctx)))
        return false;
    if (kiln_model_queue_steps(model, shapes, addresses))
        return kiln_model_check(model, kiln_capture_end(model->ctx, graph));
    kiln_capture_end(model->ctx, NULL); /* discards the recording */
    return false;
}

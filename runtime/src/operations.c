/* The public way into each operation. */
#include "operations.h"

bool kiln_check_head(kiln_call *call, const kiln_head *head, kiln_op op, size_t size)
{
    if (!head)
        return kiln_invalid(call, "desc is NULL");
    if (head->op != (uint32_t)op || head->size < size)
        return kiln_invalid(call, "the descriptor's head is not this operation's; start from its defaults function");
    return head->size == size || kiln_invalid(call,
                                              "the descriptor has %" PRIu32 " bytes, and Kiln " KILN_VERSION
                                              " knows %zu; link a newer runtime",
                                              head->size, size);
}

#define KILN_DEFINE_OPERATION(op, name)                                        \
    kiln_status kiln_##name(kiln_context *ctx, const kiln_##name##_desc *desc) \
    {                                                                          \
        kiln_call call;                                                        \
        if (kiln_enter(&call, ctx, "kiln_" #name, KILN_RUNNING) &&             \
            kiln_check_head(&call, (const kiln_head *)desc, op, sizeof *desc)) \
            kiln_lower_##name(&call, desc);                                    \
        return kiln_leave(&call);                                              \
    }
KILN_OPERATIONS(KILN_DEFINE_OPERATION)

static bool lower_any(kiln_call *call, const kiln_head *head)
{
    if (!head)
        return kiln_invalid(call, "desc is NULL");
    call->ctx->plan = (kiln_plan){0};
    switch (head->op) {
#define KILN_LOWERING_CASE(op, operation)                                          \
    case op:                                                                       \
        call->name = "kiln_" #operation;                                           \
        return kiln_check_head(call, head, op, sizeof(kiln_##operation##_desc)) && \
               kiln_lower_##operation(call, (const kiln_##operation##_desc *)head);
        KILN_OPERATIONS(KILN_LOWERING_CASE)
    default: return kiln_invalid(call, "the descriptor's head names no operation; start from a defaults function");
    }
}

kiln_status kiln_run(kiln_context *ctx, const kiln_head *desc)
{
    kiln_call call;
    if (kiln_enter(&call, ctx, "kiln_run", KILN_RUNNING))
        lower_any(&call, desc);
    return kiln_leave(&call);
}

kiln_status kiln_prepare(kiln_context *ctx, const kiln_head *desc, const kiln_plan **plan)
{
    kiln_call call;
    bool is_ready = kiln_enter(&call, ctx, "kiln_prepare", KILN_PREPARING) && lower_any(&call, desc);
    if (plan)
        *plan = is_ready ? &ctx->plan : NULL;
    return kiln_leave(&call);
}

kiln_status kiln_explain(kiln_context *ctx, const kiln_head *desc, void (*visit)(const kiln_candidate *, void *),
                         void *user)
{
    kiln_call call;
    if (kiln_enter(&call, ctx, "kiln_explain", KILN_EXPLAINING) && (visit || kiln_invalid(&call, "visit is NULL"))) {
        call.visit = visit;
        call.user = user;
        lower_any(&call, desc);
    }
    return kiln_leave(&call);
}

kiln_status kiln_run_template(kiln_context *ctx, const char *operation, const char *kind, const char *layout,
                              kiln_dtype dtype, kiln_activation activation, double slope, void *args, size_t size,
                              const kiln_plan **prepare_only)
{
    kiln_call call;
    kiln_form form = {operation, kind, layout};
    kiln_step step = {.form = &form,
                      .args = args,
                      .args_size = size,
                      .dtype = dtype,
                      .activation = activation,
                      .slope = slope,
                      .is_users = true};
    bool is_done = kiln_enter(&call, ctx, operation ? operation : "kiln_run_template",
                              prepare_only ? KILN_PREPARING : KILN_RUNNING) &&
                   ((operation && kind && layout && args) || kiln_invalid(&call, "a name or args is NULL")) &&
                   kiln_check_dtype(&call, "the call", dtype, true) && kiln_submit(&call, &step);
    if (prepare_only)
        *prepare_only = is_done ? &ctx->plan : NULL;
    return kiln_leave(&call);
}

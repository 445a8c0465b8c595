/* The public way into each operation. */
#include "operations.h"

void kiln_refuse_head(kiln_call *call, const kiln_head *head, kiln_op op, size_t size)
{
    if (!head)
        kiln_fail(call, KILN_INVALID_ARGUMENT, "desc is NULL");
    else if (head->op != (uint32_t)op || head->size < size)
        kiln_fail(call, KILN_INVALID_ARGUMENT,
                  "the descriptor's head is not this operation's; start from its defaults function");
    else
        kiln_fail(call, KILN_INVALID_ARGUMENT,
                  "the descriptor has %" PRIu32 " bytes, and Kiln " KILN_VERSION " knows %zu; link a newer runtime",
                  head->size, size);
}

typedef struct kiln_operation {
    const char *name;
    kiln_op op;
    uint32_t size;
    bool (*lower)(kiln_call *call, const kiln_head *head);
} kiln_operation;

static bool lower_operation(kiln_call *call, const kiln_operation *operation, const kiln_head *head)
{
    return kiln_check_head(call, head, operation->op, operation->size) && operation->lower(call, head);
}

__attribute__((noinline, flatten)) static kiln_status run_operation(kiln_context *ctx, const kiln_head *head,
                                                                    const kiln_operation *operation)
{
    kiln_call call;
    if (kiln_enter(&call, ctx, operation->name, KILN_RUNNING))
        lower_operation(&call, operation, head);
    return kiln_leave(&call);
}

#define KILN_DEFINE_OPERATION(op, name)                                                            \
    static bool lower_##name##_head(kiln_call *call, const kiln_head *head)                        \
    {                                                                                              \
        return kiln_lower_##name(call, (const kiln_##name##_desc *)head);                          \
    }                                                                                              \
    static const kiln_operation name##_operation = {"kiln_" #name, op, sizeof(kiln_##name##_desc), \
                                                    lower_##name##_head};                          \
    kiln_status kiln_##name(kiln_context *ctx, const kiln_##name##_desc *desc)                     \
    {                                                                                              \
        return run_operation(ctx, (const kiln_head *)desc, &name##_operation);                     \
    }
KILN_OPERATIONS(KILN_DEFINE_OPERATION)

static bool lower_any(kiln_call *call, const kiln_head *head)
{
#define KILN_OPERATION_ENTRY(op, name) [op] = &name##_operation,
    static const kiln_operation *const operations[] = {KILN_OPERATIONS(KILN_OPERATION_ENTRY)};
    if (!head)
        return kiln_invalid(call, "desc is NULL");
    if (head->op >= sizeof operations / sizeof(void *) || !operations[head->op])
        return kiln_invalid(call, "the descriptor's head names no operation; start from a defaults function");
    call->ctx->plan = (kiln_plan){0};
    call->name = operations[head->op]->name;
    return lower_operation(call, operations[head->op], head);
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

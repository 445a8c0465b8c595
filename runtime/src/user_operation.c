/* Runs a user's own templates. Their argument blocks are filled by the functions in the bundle's header. */
#include "check.h"

static bool submit_user_call(kiln_call *call, const kiln_user_call *user)
{
    if (!user->operation || !user->kind || !user->layout || !user->args)
        return kiln_invalid(call, "a name or args is NULL");
    const kiln_form form = {.operation = user->operation, .kind = user->kind, .layout = user->layout};
    kiln_step step = {.form = &form,
                      .args = user->args,
                      .args_size = user->args_size,
                      .activation = user->activation,
                      .slope = user->slope,
                      .is_users = true};
    return kiln_choose_uniform_precision(call, user->dtype, &step.precisions) && kiln_submit(call, &step);
}

bool kiln_submit_user_desc(kiln_call *call, const kiln_head *desc)
{
    const kiln_user_head *head = (const kiln_user_head *)desc;
    if (desc->size < sizeof *head || !head->describe)
        return kiln_invalid(call, "the descriptor's head is not complete; start from its defaults function");
    uint64_t args[KILN_MAX_ARGS_SIZE / sizeof(uint64_t)];
    kiln_user_call user = {.args = args};
    head->describe(desc, &user);
    call->name = user.operation ? user.operation : call->name;
    return submit_user_call(call, &user);
}

kiln_status kiln_run_template(kiln_context *ctx, const char *operation, const char *kind, const char *layout,
                              kiln_dtype dtype, kiln_activation activation, double slope, void *args, size_t size,
                              const kiln_plan **prepare_only)
{
    const kiln_user_call user = {operation, kind, layout, dtype, activation, slope, args, size};
    kiln_call call;
    bool is_done = kiln_enter(&call, ctx, operation ? operation : "kiln_run_template",
                              prepare_only ? KILN_PREPARING : KILN_RUNNING) &&
                   submit_user_call(&call, &user);
    if (prepare_only)
        *prepare_only = is_done ? &ctx->plan : NULL;
    return kiln_leave(&call);
}

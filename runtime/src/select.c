/* Chooses the kernel for a step. */
#include <stdio.h>

#include "memo.h"

static bool refuse_missing_cell(kiln_call *call, const kiln_form *form, const char *activation, const char *precision)
{
    char kind[100] = "", layout[100] = "";
    if (*form->kind)
        snprintf(kind, sizeof kind, " classes = { \"%s\" },", form->kind);
    if (*form->layout)
        snprintf(layout, sizeof layout, " layouts = { \"%s\" },", form->layout);
    return kiln_refuse(call, KILN_NOT_IN_BUNDLE,
                       "the bundle has no such kernel; add this to the manifest's operations and bake again: "
                       "{ \"%s\",%s%s precisions = { \"%s\" }, activations = { \"%s\" } }",
                       form->operation, kind, layout, precision, activation);
}

/* Takes the first of the step's precisions that the bundle has: for example f32, if tf32 was allowed but not baked. */
static bool find_step_cell(kiln_call *call, const kiln_step *step, kiln_activation id, kiln_cell *cell)
{
    const kiln_bundle *bundle = call->ctx->bundle;
    const kiln_bundle_activation *activation = kiln_find_activation(bundle, id);
    if (!activation)
        return kiln_invalid(call, "the activation 0x%016" PRIx64 " is not one that the bundle's templates define", id);
    const char *asked = kiln_first_precision(step->precisions)->name;
    *cell = (kiln_cell){0, 0};
    for (kiln_precision_set rest = step->precisions; rest && !cell->count; rest &= rest - 1)
        *cell = kiln_find_cell(call->ctx, step->form, activation->name, kiln_first_precision(rest)->name);
    if (!cell->count)
        return step->is_optional || refuse_missing_cell(call, step->form, activation->name, asked);
    uint32_t baked_size = bundle->forms[bundle->rows[cell->first].form].args_size;
    return baked_size <= step->args_size ||
           kiln_refuse(call, KILN_BAD_BUNDLE,
                       "the bundle's %s kernels take %" PRIu32 " bytes of arguments, and the caller knows only %zu; "
                       "the bundle is newer than the code that runs it",
                       step->form->operation, baked_size, step->args_size);
}

bool kiln_second_activation(kiln_call *call, const kiln_step *step, kiln_activation activation, uint32_t *selector)
{
    kiln_cell cell;
    const kiln_bundle_row *rows = call->ctx->bundle->rows;
    if (!find_step_cell(call, step, activation, &cell) || !cell.count)
        return false;
    *selector = rows[cell.first].activation;
    call->ctx->row_use[cell.first] |= call->mode == KILN_EXPLAINING ? 0 : KILN_CELL_USED;
    return true;
}

static void settle_choice(const kiln_context *ctx, const kiln_step *step, const kiln_candidate *best,
                          kiln_choice *choice)
{
    const kiln_bundle *bundle = ctx->bundle;
    const kiln_bundle_kernel *kernel = choice->kernel = &bundle->kernels[bundle->rows[choice->row].kernel];
    kiln_launch_args *launch = &choice->launch;
    const kiln_grid grid = kiln_grid_of(bundle, kernel, step->args);
    for (int i = 0; i < KILN_GRID_AXES && kernel->grid[i].tile && best->blocks; i++)
        launch->blocks[i] = kiln_divisor_of(grid.tiles[i]);
    launch->log2_team_size = grid.log2_team_size;
    if (kernel->depth.tile) {
        uint64_t steps = kiln_divide_up(kiln_read_field(bundle, step->args, kernel->depth.field), kernel->depth.tile);
        launch->split_depth = kiln_divide_up(steps, (uint64_t)best->splits) * kernel->depth.tile;
    }
    launch->splits = (uint32_t)best->splits;
    launch->activation = bundle->rows[choice->row].activation;

    uint32_t resident = kernel->resident_blocks * (uint32_t)ctx->device.sm_count;
    choice->blocks = kernel->is_persistent && best->blocks > resident ? resident : (uint32_t)best->blocks;
    choice->scratch_bytes = kiln_partials_bytes(kernel, best);
    choice->cycles = best->cycles;
}

bool kiln_is_forced(const kiln_context *ctx, uint32_t index)
{
    const kiln_bundle_row *row = &ctx->bundle->rows[index];
    return kiln_has_variant_name(&ctx->bundle->kernels[row->kernel], ctx->forced_variant) &&
           (!*ctx->forced_class || strcmp(ctx->forced_class, ctx->bundle->forms[row->form].kind) == 0);
}

bool kiln_is_winner(const kiln_context *ctx, const kiln_step *step, uint32_t row)
{
    return step->choice.winner && step->choice.winner->kernel == ctx->bundle->rows[row].kernel;
}

uint32_t kiln_asked_splits(const kiln_context *ctx, const kiln_step *step, uint32_t row)
{
    if (kiln_is_winner(ctx, step, row))
        return step->choice.winner->splits;
    return kiln_is_forced(ctx, row) ? (uint32_t)ctx->forced_splits : 0;
}

/* Makes the row the step's choice, if its variant applies. */
static bool choose_row(const kiln_context *ctx, kiln_step *step, uint32_t row)
{
    kiln_candidate candidate = kiln_assess(ctx, step, row, NULL);
    if (candidate.refusal)
        return false;
    step->choice.row = row;
    settle_choice(ctx, step, &candidate, &step->choice);
    return true;
}

static bool refuse_row(kiln_call *call, const kiln_step *step, uint32_t row, kiln_status status)
{
    char refusal[KILN_ERROR_SIZE];
    const char *variant = kiln_assess(call->ctx, step, row, refusal).kernel.variant;
    return kiln_refuse(call, status, "the variant %s does not apply: %s", variant, refusal);
}

/* False if the tuning has no winner for the problem, or one that does not apply, as to a tensor less well aligned. */
static bool choose_by_tuning(const kiln_context *ctx, kiln_step *step)
{
    kiln_choice *choice = &step->choice;
    choice->winner = kiln_find_winner(ctx, step);
    if (!choice->winner)
        return false;
    if (choice->winner->kernel == KILN_NO_KERNEL && step->is_optional)
        return true;
    for (uint32_t row = choice->cell.first; row < choice->cell.first + choice->cell.count; row++)
        if (kiln_is_winner(ctx, step, row) && choose_row(ctx, step, row))
            return true;
    choice->winner = NULL;
    return false;
}

static bool choose_by_cost(const kiln_context *ctx, kiln_step *step)
{
    kiln_choice *choice = &step->choice;
    kiln_candidate best = {0};
    for (uint32_t row = choice->cell.first; row < choice->cell.first + choice->cell.count; row++) {
        kiln_candidate candidate = kiln_assess(ctx, step, row, NULL);
        if (!candidate.refusal && (!best.splits || kiln_beats(&candidate, &best))) {
            best = candidate;
            choice->row = row;
        }
    }
    if (best.splits)
        settle_choice(ctx, step, &best, choice);
    return best.splits != 0;
}

/* A forced variant comes before a tuning file's winner, and that before the cost rule. */
KILN_COLD static bool choose_afresh(kiln_call *call, kiln_step *step)
{
    const kiln_context *ctx = call->ctx;
    step->choice = (kiln_choice){0};
    if (!find_step_cell(call, step, step->activation, &step->choice.cell))
        return false;
    const uint32_t first = step->choice.cell.first, end = first + step->choice.cell.count;
    for (uint32_t row = first; row < end; row++)
        if (kiln_is_forced(ctx, row))
            return choose_row(ctx, step, row) || refuse_row(call, step, row, KILN_INVALID_ARGUMENT);
    return choose_by_tuning(ctx, step) || choose_by_cost(ctx, step) || step->is_optional ||
           refuse_row(call, step, end - 1, KILN_TOO_LARGE);
}

bool kiln_choose(kiln_call *call, kiln_step *step)
{
    kiln_memo *memo = step->is_users ? NULL : kiln_memo_slot(call->ctx, step);
    if (memo && kiln_recalls(memo, step) && (memo->choice.kernel || step->is_optional))
        step->choice = memo->choice;
    else if (!choose_afresh(call, step))
        return false;
    else if (memo)
        kiln_remember(call->ctx, step, memo);
    const kiln_bundle *bundle = call->ctx->bundle;
    if (step->needs_offset && bundle->forms[bundle->rows[step->choice.row].form].args_size <= step->needs_offset)
        return kiln_refuse(call, KILN_BAD_BUNDLE, "the bundle is too old for this call; bake it again");
    if (step->choice.kernel && !step->is_optional && call->mode != KILN_EXPLAINING)
        call->ctx->row_use[step->choice.row] |= KILN_CELL_USED; /* even if passed over: it is the fallback */
    return true;
}

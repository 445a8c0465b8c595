/* Chooses the kernel for a step, and remembers the choice for problems that differ in nothing that mattered. */
#include <stdio.h>

#include "internal.h"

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

/* tf32 is allowed, not demanded, so a bundle without it runs f32. */
static bool find_step_cell(kiln_call *call, const kiln_step *step, kiln_activation id, kiln_cell *cell)
{
    const kiln_bundle *bundle = call->ctx->bundle;
    const kiln_bundle_activation *activation = kiln_find_activation(bundle, id);
    if (!activation)
        return kiln_invalid(call, "the activation 0x%016" PRIx64 " is not one that the bundle's templates define", id);
    const char *precision = kiln_dtype_name(step->dtype), *asked = step->math == KILN_MATH_TF32 ? "tf32" : precision;
    *cell = kiln_find_cell(call->ctx, step->form, activation->name, asked);
    if (!cell->count && asked != precision)
        *cell = kiln_find_cell(call->ctx, step->form, activation->name, precision);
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
    for (int i = 0; i < KILN_GRID_AXES && kernel->grid[i].tile && best->blocks; i++)
        launch->blocks[i] = kiln_divisor_of(
            kiln_divide_up(kiln_read_field(bundle, step->args, kernel->grid[i].field), kernel->grid[i].tile));
    if (kernel->depth.tile) {
        uint64_t steps = kiln_divide_up(kiln_read_field(bundle, step->args, kernel->depth.field), kernel->depth.tile);
        launch->split_depth = kiln_divide_up(steps, (uint64_t)best->splits) * kernel->depth.tile;
    }
    launch->splits = (uint32_t)best->splits;
    launch->activation = bundle->rows[choice->row].activation;

    uint32_t resident = kernel->resident_blocks * (uint32_t)ctx->device.sm_count;
    choice->blocks = kernel->is_persistent && best->blocks > resident ? resident : (uint32_t)best->blocks;
    choice->scratch_bytes = best->splits > 1 ? (size_t)best->blocks * launch->splits * kernel->partial_bytes : 0;
}

static bool choose_afresh(kiln_call *call, const kiln_step *step, kiln_choice *choice)
{
    const kiln_context *ctx = call->ctx;
    *choice = (kiln_choice){0};
    if (!find_step_cell(call, step, step->activation, &choice->cell))
        return false;

    kiln_candidate best = {0};
    bool is_forced = false;
    uint32_t first = choice->cell.first, end = first + choice->cell.count, row = first;
    for (; row < end && !is_forced; row++) {
        kiln_candidate candidate = kiln_weigh(ctx, step, row, NULL);
        is_forced = strcmp(candidate.kernel.variant, ctx->forced_variant) == 0;
        if (is_forced || (!candidate.refusal && (!best.splits || candidate.cycles < best.cycles))) {
            best = candidate;
            choice->row = row;
        }
    }
    if (best.splits) {
        settle_choice(ctx, step, &best, choice);
        return true;
    }
    if (step->is_optional && !is_forced)
        return true;
    char refusal[KILN_ERROR_SIZE];
    const char *variant = kiln_weigh(ctx, step, row - 1, refusal).kernel.variant; /* the forced one, or the last */
    return kiln_refuse(call, is_forced ? KILN_INVALID_ARGUMENT : KILN_TOO_LARGE, "the variant %s does not apply: %s",
                       variant, refusal);
}

static uint64_t args_word(const kiln_step *step, uint64_t offset)
{
    uint64_t word;
    memcpy(&word, (const char *)step->args + offset, sizeof word);
    return word;
}

static bool watch_field(kiln_memo *memo, const kiln_bundle_field *field, uint64_t bits)
{
    uint32_t i = 0;
    while (i < memo->word_count && memo->words[i].offset != field->offset / 8u * 8u)
        i++;
    if (i == KILN_MEMO_WORDS)
        return false;
    if (i == memo->word_count)
        memo->words[memo->word_count++] = (struct kiln_memo_word){.offset = field->offset / 8u * 8u};
    memo->words[i].mask |= (field->size < 8 ? bits & UINT32_MAX : bits) << field->offset % 8 * 8;
    return true;
}

/* Of a value that is only tested for alignment, such as a pointer, only the low bits matter. */
static bool watch_kernel(kiln_memo *memo, const kiln_bundle *bundle, const kiln_bundle_kernel *kernel)
{
    bool fits = !kernel->depth.tile || watch_field(memo, &bundle->fields[kernel->depth.field], UINT64_MAX);
    for (int i = 0; i < KILN_GRID_AXES && kernel->grid[i].tile; i++)
        fits &= watch_field(memo, &bundle->fields[kernel->grid[i].field], UINT64_MAX);
    for (uint32_t i = 0; i < kernel->rule_count; i++) {
        const kiln_bundle_rule *rule = &bundle->rules[kernel->first_rule + i];
        bool is_alignment = rule->test == KILN_RULE_MULTIPLE_OF && (rule->value & (rule->value - 1)) == 0;
        fits &= watch_field(memo, &bundle->fields[rule->field], is_alignment ? rule->value - 1 : UINT64_MAX);
    }
    return fits;
}

static void remember(const kiln_bundle *bundle, const kiln_step *step, kiln_memo *memo)
{
    const kiln_choice *choice = step->choice;
    bool fits = true;
    memo->word_count = 0;
    for (uint32_t row = choice->cell.first; row < choice->cell.first + choice->cell.count; row++)
        fits &= watch_kernel(memo, bundle, &bundle->kernels[bundle->rows[row].kernel]);
    for (uint32_t i = 0; i < memo->word_count; i++)
        memo->words[i].value = args_word(step, memo->words[i].offset) & memo->words[i].mask;
    memo->form = fits ? step->form : NULL;
    memo->activation = step->activation;
    memo->dtype = step->dtype;
    memo->math = step->math;
    memo->choice = *choice;
}

static bool recall(const kiln_memo *memo, const kiln_step *step)
{
    if (memo->form != step->form || memo->activation != step->activation || memo->dtype != step->dtype ||
        memo->math != step->math)
        return false;
    uint64_t differences = 0;
    for (const struct kiln_memo_word *word = memo->words; word < memo->words + memo->word_count; word++)
        differences |= (args_word(step, word->offset) & word->mask) ^ word->value;
    return differences == 0;
}

static kiln_memo *memo_slot(const kiln_context *ctx, const kiln_step *step)
{
    const uint64_t spread = UINT64_C(0x9E3779B97F4A7C15);
    uint64_t hash = ((uintptr_t)step->form + step->activation + args_word(step, sizeof *step->args)) * spread;
    hash = ((hash ^ hash >> 32) + args_word(step, sizeof *step->args + 8)) * spread;
    return &ctx->memos[hash >> (64 - KILN_MEMO_BITS)];
}

bool kiln_recall_or_choose(kiln_call *call, kiln_step *step)
{
    kiln_memo *memo = step->is_users ? NULL : memo_slot(call->ctx, step);
    if (memo && recall(memo, step)) {
        step->choice = &memo->choice;
        return true;
    }
    step->choice = &step->storage;
    if (!choose_afresh(call, step, &step->storage))
        return false;
    if (memo)
        remember(call->ctx->bundle, step, memo);
    return true;
}

bool kiln_choose(kiln_call *call, kiln_step *step)
{
    if (!kiln_recall_or_choose(call, step))
        return false;
    if (step->choice != &step->storage)
        step->storage = *step->choice;
    step->choice = &step->storage;
    if (step->choice->kernel && !step->is_optional && call->mode != KILN_EXPLAINING)
        call->ctx->row_use[step->choice->row] |= KILN_CELL_USED; /* even if passed over: it is the fallback */
    return true;
}

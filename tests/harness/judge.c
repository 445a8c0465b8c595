/* Runs one problem on each variant that accepts it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "inventory.h"
#include "trial.h"

enum { MAX_VARIANTS = 48, MAX_RUNS = 128, TEXT_SIZE = 512 };

/* A name is forced on every step that has it, so it applies only if none of them refuses. */
struct variant {
    const char *name;
    bool refused, can_split;
};

struct hearing {
    struct trial *t;
    const kiln_head *desc;
    char problem[TEXT_SIZE], kernels[TEXT_SIZE];
    struct variant variants[MAX_VARIANTS];
    char runs[MAX_RUNS][TEXT_SIZE]; /* the plans that have been run, spelt as `kernels` is */
    int variant_count, run_count;
};

static _Noreturn void convict(const struct hearing *h, const char *fault)
{
    fprintf(stderr, "%s %s\n  ran:%s\n", precision_name(h->t), h->problem, h->kernels);
    for (const struct tensor *tensor = h->t->tensors; tensor < h->t->tensors + h->t->tensor_count; tensor++)
        fprintf(stderr, "  tensor %td: [%" PRId64 "][%" PRId64 "], pitch %" PRId64 ", %zu bytes past alignment\n",
                tensor - h->t->tensors, tensor->rows, tensor->columns, tensor->operand.pitch, tensor->start % 16);
    fail_because("  %s", fault);
}

static void require_ok(const struct hearing *h, kiln_status status)
{
    if (status != KILN_OK)
        convict(h, kiln_error(h->t->ctx));
}

static void note_candidate(const kiln_candidate *candidate, void *user)
{
    struct hearing *h = user;
    struct variant *variant = h->variants, *end = h->variants + h->variant_count;
    while (variant < end && strcmp(variant->name, candidate->kernel.variant) != 0)
        variant++;
    if (variant == end) {
        assert_in_range(h->variant_count++, 0, MAX_VARIANTS - 1);
        variant->name = candidate->kernel.variant;
    }
    variant->refused |= candidate->refusal != NULL;
    variant->can_split |= candidate->kernel.can_split;
}

static void launch(const struct hearing *h)
{
    upload_tensor(h->t, h->t->y);
    require_ok(h, kiln_run(h->t->ctx, h->desc));
    require_ok(h, kiln_wait(h->t->ctx));
}

static void require_same_bits_again(const struct hearing *h)
{
    uint8_t *first = download_tensor(h->t, h->t->y);
    launch(h);
    uint8_t *second = download_tensor(h->t, h->t->y);
    bool same = memcmp(first, second, h->t->y->image_bytes) == 0;
    free(first);
    free(second);
    if (!same)
        convict(h, "a second run gave other bits");
}

/* Spells out the plan's kernels and splits, and tells whether that plan is still to be run. */
static bool is_due(struct hearing *h, const kiln_plan *plan)
{
    bool has_new_kernel = false;
    for (int step = 0, used = 0; step < plan->step_count && used < TEXT_SIZE; step++) {
        const kiln_candidate *chosen = plan->steps[step];
        used += snprintf(h->kernels + used, TEXT_SIZE - used, " %s in %d", chosen->kernel.name, chosen->splits);
        has_new_kernel |= !was_launched_by_this_process(&chosen->kernel);
    }
    for (int i = 0; i < h->run_count; i++)
        if (strcmp(h->runs[i], h->kernels) == 0)
            return false;
    return h->run_count == 0 || has_new_kernel || h->t->variants == EVERY_VARIANT;
}

static bool uses(const kiln_plan *plan, const char *variant)
{
    for (int step = 0; step < plan->step_count; step++)
        if (strcmp(plan->steps[step]->kernel.variant, variant) == 0)
            return true;
    return false;
}

/* NULL runs the runtime's own choice. */
static void run_variant(struct hearing *h, const char *variant, int splits)
{
    const kiln_plan *plan;
    snprintf(h->kernels, TEXT_SIZE, " nothing, when asked for %s", variant ? variant : "its own choice");
    require_ok(h, kiln_force_variant(h->t->ctx, variant, splits));
    require_ok(h, kiln_prepare(h->t->ctx, h->desc, &plan));
    if (variant && !uses(plan, variant))
        convict(h, "the plan does not use the variant that was forced");
    if (!is_due(h, plan))
        return;
    assert_in_range(h->run_count, 0, MAX_RUNS - 1);
    memcpy(h->runs[h->run_count++], h->kernels, TEXT_SIZE);
    for (int step = 0; step < plan->step_count; step++)
        note_launch(&plan->steps[step]->kernel);

    launch(h);
    const char *fault = find_fault_in_output(h->t);
    if (fault)
        convict(h, fault);
    if (h->t->twice)
        require_same_bits_again(h);
}

static void run_variants(struct hearing *h)
{
    static const int split_counts[] = {1, 2, 7};
    run_variant(h, NULL, 0);
    for (const struct variant *variant = h->variants; variant < h->variants + h->variant_count; variant++) {
        if (h->t->family && strncmp(variant->name, h->t->family, strlen(h->t->family)) != 0)
            continue;
        size_t runs = variant->refused ? 0 : variant->can_split ? COUNT(split_counts) : 1;
        for (size_t i = 0; i < runs; i++)
            run_variant(h, variant->name, split_counts[i]);
    }
}

void judge(struct trial *t, const kiln_head *desc, const char *format, ...)
{
    struct hearing h = {.t = t, .desc = desc, .kernels = " nothing"};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(h.problem, sizeof h.problem, format, arguments);
    va_end(arguments);

    kiln_status status = kiln_explain(t->ctx, desc, note_candidate, &h);
    if (status == KILN_NOT_IN_BUNDLE && !settings.complete) {
        t->lacking++;
        discard_tensors(t);
        return;
    }
    require_ok(&h, status);
    upload_tensors(t);
    run_variants(&h);
    for (const struct tensor *tensor = t->tensors; tensor < t->tensors + t->tensor_count; tensor++)
        if (tensor != t->y && !is_as_uploaded(t, tensor))
            convict(&h, "one of the variants changed an input");
    require_ok(&h, kiln_force_variant(t->ctx, NULL, 0));
    t->judged++;
    discard_tensors(t);
}

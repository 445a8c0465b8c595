/* A trial's life, its precisions and its random numbers. */
#include "trial.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "inventory.h"

/* Shared by a suite's tests, so that each module is loaded once. */
static kiln_context *shared_handle;

int open_shared_handle(void **state)
{
    (void)state;
    kiln_options options = device_options();
    kiln_status status = kiln_open(&shared_handle, &kiln_default_bundle, &options);
    assert_ok(shared_handle, status);
    assert_string_equal(kiln_get_device(shared_handle)->target, settings.target);
    return 0;
}

int close_shared_handle(void **state)
{
    (void)state;
    kiln_close(shared_handle);
    return 0;
}

void fail_because(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    fail();
    abort();
}

void skip_test(void)
{
    tally->skipped++;
    skip();
    abort();
}

void require_status(const kiln_context *ctx, kiln_status got, kiln_status want, const char *sentence, const char *call)
{
    if (got != want || (sentence && strcmp(kiln_error(ctx), sentence) != 0))
        fail_because("%s\n  gave %s: %s\n  want %s: %s", call, kiln_status_name(got), got ? kiln_error(ctx) : "",
                     kiln_status_name(want), sentence ? sentence : "");
}

void require_cell(const char *operation, const char *precision, const char *activation)
{
    if (bundle_has(operation, precision, activation))
        return;
    if (settings.complete)
        fail_because("the bundle lacks a cell of %s", operation);
    skip_test();
}

/* SplitMix64. */
static uint64_t draw_bits(struct trial *t)
{
    uint64_t bits = t->random += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static void stir(struct trial *t, const char *text)
{
    for (; *text; text++)
        t->random = draw_bits(t) + (uint8_t)*text;
}

int64_t draw(struct trial *t, int64_t least, int64_t most)
{
    return least + (int64_t)(draw_bits(t) % (uint64_t)(most - least + 1));
}

double draw_uniform(struct trial *t, double least, double most)
{
    return least + (most - least) * (double)(draw_bits(t) >> 11) * 0x1p-53;
}

double draw_normal(struct trial *t)
{
    double radius = sqrt(-2 * log(1 - draw_uniform(t, 0, 1)));
    return radius * cos(draw_uniform(t, 0, 2 * M_PI));
}

int begin_trial(void **state)
{
    static struct trial trial;
    trial = (struct trial){.ctx = shared_handle, .random = settings.seed};
    stir(&trial, *state);
    stir(&trial, settings.target);
    *state = &trial;
    return 0;
}

int end_trial(void **state)
{
    struct trial *t = *state;
    discard_tensors(t);
    if (t->ctx)
        kiln_force_variant(t->ctx, NULL, 0);
    tally->problems += t->judged;
    tally->skipped += t->lacking && !t->judged;
    return 0;
}

static const struct precision {
    enum precisions member;
    kiln_dtype dtype;
    kiln_math math;
} precisions[] = {
    {F32, KILN_F32, KILN_MATH_DEFAULT}, {F16, KILN_F16, KILN_MATH_DEFAULT}, {BF16, KILN_BF16, KILN_MATH_DEFAULT},
    {F64, KILN_F64, KILN_MATH_DEFAULT}, {TF32, KILN_F32, KILN_MATH_TF32},
};

bool next_precision(struct trial *t, enum precisions set)
{
    bool passed_current = t->dtype == KILN_NO_DTYPE;
    for (const struct precision *p = precisions; p < precisions + COUNT(precisions); p++) {
        if (passed_current && set & p->member) {
            t->dtype = p->dtype;
            t->math = p->math;
            return true;
        }
        passed_current |= p->dtype == t->dtype && p->math == t->math;
    }
    t->dtype = KILN_NO_DTYPE;
    t->math = KILN_MATH_DEFAULT;
    return false;
}

const char *precision_name(const struct trial *t)
{
    return t->math == KILN_MATH_TF32 ? "tf32" : kiln_dtype_name(t->dtype);
}

enum { MOST_DRAWS = 200 }; /* enough to find the only choice that a bundle has */

void draw_precision(struct trial *t, const char *operation, enum precisions set)
{
    require_cell(operation, NULL, NULL);
    for (int attempt = 0; attempt < MOST_DRAWS; attempt++) {
        const struct precision *p = &precisions[draw(t, 0, COUNT(precisions) - 1)];
        if (!(set & p->member))
            continue;
        t->dtype = p->dtype;
        t->math = p->math;
        if (settings.complete || bundle_has(operation, precision_name(t), NULL))
            return;
    }
    skip_test();
}

kiln_activation draw_activation(struct trial *t, const char *operation)
{
    bool any_will_do = settings.complete || !bundle_has(operation, precision_name(t), NULL);
    for (int attempt = 0; attempt < MOST_DRAWS; attempt++) {
        const struct activation *activation = &activations[draw(t, 0, ACTIVATION_COUNT - 1)];
        if (any_will_do || bundle_has(operation, precision_name(t), activation->name))
            return activation->id;
    }
    return KILN_NO_ACTIVATION;
}

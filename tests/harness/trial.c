/* A trial's life and its random numbers. */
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

static void mix_in(struct trial *t, const char *text)
{
    for (; *text; text++)
        t->random = draw_bits(t) + (uint8_t)*text;
}

int64_t tiles_for_several_waves(const struct trial *t)
{
    enum { MAX_MULTIPROCESSORS = 16, MAX_RESIDENT_BLOCKS = 6 };
    const int multiprocessors = kiln_get_device(t->ctx)->sm_count;
    if (multiprocessors > MAX_MULTIPROCESSORS)
        skip_test();
    return 2 * MAX_RESIDENT_BLOCKS * multiprocessors + 1;
}

int64_t draw(struct trial *t, int64_t min, int64_t max)
{
    return min + (int64_t)(draw_bits(t) % (uint64_t)(max - min + 1));
}

double draw_uniform(struct trial *t, double min, double max)
{
    return min + (max - min) * (double)(draw_bits(t) >> 11) * 0x1p-53;
}

/* Two entries of a table that the Box-Muller transform fills, added: far quicker than the transform itself. */
double draw_normal(struct trial *t)
{
    enum { ENTRIES = 4096 };
    static double table[ENTRIES];
    if (table[0] == 0) {
        struct trial source = {0};
        for (int i = 0; i < ENTRIES; i++) {
            double radius = sqrt(-log(1 - draw_uniform(&source, 0, 1))); /* for a variance of one half */
            table[i] = radius * cos(draw_uniform(&source, 0, 2 * M_PI));
        }
    }
    uint64_t bits = draw_bits(t);
    return table[bits % ENTRIES] + table[bits / ENTRIES % ENTRIES];
}

static int begin_trial(void **state)
{
    static struct trial trial;
    trial = (struct trial){.ctx = shared_handle, .test = *state, .random = settings.seed};
    mix_in(&trial, trial.test->name);
    mix_in(&trial, settings.target);
    tally->test = trial.test->name;
    *tally->running = '\0';
    tally->progress++;
    *state = &trial;
    return 0;
}

static int end_trial(void **state)
{
    struct trial *t = *state;
    discard_tensors(t);
    if (t->ctx)
        kiln_force_variant(t->ctx, NULL, 0);
    tally->problems += t->judged;
    free(t->kernels);
    return 0;
}

static void run_trial(void **state)
{
    const struct trial *t = *state;
    t->test->run(state);
    if (t->lacking && !t->judged)
        skip_test();
}

struct CMUnitTest as_cmocka_test(const struct test *test)
{
    return (struct CMUnitTest){test->name, run_trial, begin_trial, end_trial, (void *)test};
}

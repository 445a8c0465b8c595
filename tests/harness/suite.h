/* A file of tests ends with one SUITE, which is all it takes to be run:
 *
 *     SUITE(softmax, ON_EVERY_TARGET, TEST(softmax_rows_sum_to_one), TEST(...))
 *
 * A suite gets a process of its own for each target, and *state is a struct trial. */
#ifndef KILN_TESTS_SUITE_H
#define KILN_TESTS_SUITE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kiln.h"

enum reach {
    ON_EVERY_TARGET,
    ON_ONE_TARGET,
    WITHOUT_A_DEVICE /* once, with no handle in the trial and no driver in the process */
};

struct suite {
    const char *name;
    enum reach reach;
    const struct CMUnitTest *tests;
    size_t count;
};

void register_suite(struct suite suite);
int begin_trial(void **state);
int end_trial(void **state);

#define TEST(name) cmocka_unit_test_prestate_setup_teardown(name, begin_trial, end_trial, #name)
#define SUITE(name, reach, ...)                                            \
    __attribute__((constructor)) static void register_##name(void)         \
    {                                                                      \
        static const struct CMUnitTest tests[] = {__VA_ARGS__};            \
        register_suite((struct suite){#name, reach, tests, COUNT(tests)}); \
    }
#define COUNT(array) (sizeof(array) / sizeof *(array))

extern const kiln_bundle kiln_default_bundle;

/* What the command line asked for, and the target of this process. */
extern struct settings {
    bool gpu;
    bool complete; /* the bundle is the full matrix: a problem that it lacks is a failure, not skipped */
    uint64_t seed;
    const char *target;
    const char *build; /* the folder that holds bin/, sim/ and tests/ */
} settings;

/* The options that open the GPU, or else the simulator as the device of settings.target. */
kiln_options device_options(void);
const char *simulator_path(void);
int sm_of(const char *target);

/* Each leaves the test at once. */
__attribute__((format(printf, 1, 2))) _Noreturn void fail_because(const char *format, ...);
_Noreturn void skip_test(void);

/* What one suite did on one target. */
extern struct tally {
    int skipped, problems, launches;
} * tally;

#endif

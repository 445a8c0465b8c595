/* Sweeps each kernel of an operation over its own edges, which random shapes rarely fall on.
 *
 * A test names the sizes of its problem, and for each the fields of the argument block that grow with it. The bundle
 * gives every kernel's tile, step and limits along those fields, so a new variant is swept with no change here:
 *
 *     static void check_sizes(struct trial *t, const int64_t *size) { ... judge(t, ...); }
 *     ...
 *     SWEEP(t, "linear", {check_sizes, {{"m", 3, .banded = true}, {"n", 9}, {"k", 8}}});
 *
 * One size changes at a time, and the others keep their usual values. docs/testing.md lists the edges. */
#ifndef KILN_TESTS_SWEEP_H
#define KILN_TESTS_SWEEP_H

#include "kernels.h"
#include "trial.h"

enum { MAX_SWEEP_AXES = 10 };

struct sweep_axis {
    const char *fields; /* separated by spaces; "" if the bundle knows of none */
    int64_t usual;      /* small, and a size that tuned variants take; the kernel's limits may move it */
    int64_t scale;      /* how much the fields grow for each unit of the size; default: 1 */
    bool banded;        /* blocks are reordered along it, which shows only with two tiles along the other axes */

    /* For edges that the bundle does not state. */
    int64_t every_up_to;  /* also every size from 1 to this */
    int64_t powers_up_to; /* also every power of two up to this, with its neighbours */
};

struct sweep {
    void (*check)(struct trial *t, const int64_t *size); /* makes one problem and has it judged */
    struct sweep_axis axes[MAX_SWEEP_AXES];
    bool avoids_bank_conflicts; /* tuned variants must have none over whole tiles, or in their loop if they have one */
    const char *kind, *layout;  /* of the cells that it suits; NULL: any */
    const char *variants;       /* how the names of the only variants that it suits begin; NULL: it suits any */
};

/* Gives each kernel every sweep whose usual sizes it accepts. The test fails if that leaves out a kernel, or one of a
 * kernel's tiled fields. It is skipped if other targets or operations sweep all of the kernels. */
void sweep_operation(struct trial *t, const char *operation, const struct sweep *sweeps, size_t count);
#define SWEEP(t, operation, ...)                                            \
    do {                                                                    \
        _Pragma("GCC diagnostic push");                                     \
        _Pragma("GCC diagnostic ignored \"-Wmissing-field-initializers\""); \
        static const struct sweep sweeps[] = {__VA_ARGS__};                 \
        _Pragma("GCC diagnostic pop");                                      \
        sweep_operation(t, operation, sweeps, COUNT(sweeps));               \
    } while (0)

/* For a test with edges of its own: calls `visit` for each kernel that sweep_operation would take. Meanwhile t->kernel
 * and the trial's precision are that kernel's, and judge runs no other. */
void each_distinct_kernel(struct trial *t, const char *operation, void (*visit)(struct trial *t, const void *user),
                          const void *user);

/* The tile or step of t->kernel along a field; 0 if it has none. */
int64_t tile_along(const struct trial *t, const char *field);

#endif

/* Times the simulator, with all of its checks on, at a 1024 x 1024 x 1024 linear layer. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "kiln.h"
#include "reference/bounds.h"

enum { SIDE = 1024, ELEMENTS = SIDE * SIDE };

extern const kiln_bundle kiln_default_bundle;
static kiln_context *ctx;
static double x[ELEMENTS], w[ELEMENTS];
static uint8_t staging[ELEMENTS * sizeof(float)];

static void check(kiln_status status)
{
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_error(ctx));
        exit(EXIT_FAILURE);
    }
}

static kiln_operand random_matrix(kiln_dtype dtype, double *values)
{
    kiln_operand matrix;
    check(kiln_alloc(ctx, &matrix, dtype, ELEMENTS));
    for (int i = 0; i < ELEMENTS; i++) {
        values[i] = round_to(dtype, 2 * drand48() - 1);
        encode(dtype, values[i], staging + i * kiln_dtype_size(dtype));
    }
    check(kiln_upload(ctx, matrix, staging, matrix.bytes));
    return matrix;
}

/* One element of each row and of each column: a time means nothing if the result is wrong. */
static bool samples_are_right(kiln_operand y)
{
    check(kiln_download(ctx, staging, y, y.bytes));
    for (int row = 0; row < SIDE; row++) {
        int column = row * 37 % SIDE;
        struct bounded want = exact(0);
        for (int k = 0; k < SIDE; k++) {
            double term = x[row * SIDE + k] * w[column * SIDE + k];
            want.value += term;
            want.error += fabs(term) * sum_error(y.dtype, KILN_MATH_DEFAULT, SIDE);
        }
        double got = decode(y.dtype, staging + (row * SIDE + column) * kiln_dtype_size(y.dtype));
        if (!is_acceptable(y.dtype, got, stored(y.dtype, want)))
            return false;
    }
    return true;
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool measure(kiln_dtype dtype, double target_seconds)
{
    kiln_linear_desc d = kiln_linear_defaults();
    d.batch = d.in_features = d.out_features = SIDE;
    d.x = random_matrix(dtype, x);
    d.w = random_matrix(dtype, w);
    check(kiln_alloc(ctx, &d.y, dtype, ELEMENTS));
    const kiln_plan *plan;
    check(kiln_prepare(ctx, &d.head, &plan));
    printf("%-6s %-12s", kiln_dtype_name(dtype), plan->steps[0]->kernel.variant);

    double wall = seconds_on(CLOCK_MONOTONIC), cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    check(kiln_linear(ctx, &d));
    check(kiln_wait(ctx));
    wall = seconds_on(CLOCK_MONOTONIC) - wall;
    cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    bool right = samples_are_right(d.y);
    printf(" %8.1f %8.1f %22.0f%s\n", wall, cpu, target_seconds, right ? "" : "   WRONG RESULT");
    check(kiln_free(ctx, &d.x));
    check(kiln_free(ctx, &d.w));
    check(kiln_free(ctx, &d.y));
    return right;
}

int main(void)
{
    check(kiln_open(&ctx, &kiln_default_bundle, NULL));
    printf("A %d^3 linear layer on %s, with %ld host cores\n", SIDE, kiln_get_device(ctx)->name,
           sysconf(_SC_NPROCESSORS_ONLN));
    printf("%-6s %-12s %8s %8s %22s\n", "dtype", "variant", "wall s", "CPU s", "target on two cores, s");
    bool right = measure(KILN_F16, 10);
    right &= measure(KILN_F32, 30);
    kiln_close(ctx);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}

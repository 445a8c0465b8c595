/* A program on kernels/ramp.lua, in the common part of C and C++. It exits with the status of what fails. */
#include <stdio.h>
#include <stdlib.h>

#include "kiln_bundle.h"

#ifndef BUNDLE
#define BUNDLE kiln_default_bundle
#endif
#ifndef COUNT
#define COUNT 100
#endif

static void check(const kiln_context *ctx, kiln_status status)
{
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_error(ctx));
        exit(status);
    }
}

static int run(const kiln_bundle *bundle, kiln_dtype dtype)
{
    kiln_context *ctx;
    kiln_status status = kiln_open(&ctx, bundle, NULL);
    check(ctx, status);
    kiln_operand y;
    check(ctx, kiln_alloc(ctx, &y, dtype, 100));

    kiln_ramp_desc desc = kiln_ramp_defaults();
    desc.dtype = dtype;
    desc.activation = KILN_LEAKY_RELU;
    desc.slope = 0.25;
    desc.count = COUNT;
    desc.period = 7;
    desc.line0 = -2;
    desc.line1 = 0.5;
    desc.y = y.data;
    const kiln_plan *plan;
    check(ctx, kiln_ramp_prepare(ctx, &desc, &plan));
    printf("%s: %s\n", kiln_get_device(ctx)->target, plan->steps[0]->kernel.name);
    check(ctx, kiln_ramp(ctx, &desc));

    float singles[100];
    double doubles[100];
    check(ctx, kiln_download(ctx, dtype == KILN_F64 ? (void *)doubles : (void *)singles, y, y.bytes));
    int wrong = 0;
    for (int i = 0; i < 100; i++) {
        double z = -2 + 0.5 * (i % 7);
        wrong += (dtype == KILN_F64 ? doubles[i] : singles[i]) != (z < 0 ? z / 4 : z);
    }
    check(ctx, kiln_free(ctx, &y));
    kiln_close(ctx);
    return wrong;
}

int main(int argc, char **argv)
{
    kiln_dtype dtype = argc > 1 && strcmp(argv[1], "f64") == 0 ? KILN_F64 : KILN_F32;
    int wrong = run(&BUNDLE, dtype);
#ifdef SECOND_BUNDLE
    wrong += run(&SECOND_BUNDLE, KILN_F64);
#endif
    printf("%d wrong\n", wrong);
    return wrong ? 100 : 0;
}

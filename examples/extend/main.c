/* Runs the templates in kernels/ and compares them with the CPU:
 *
 *     kiln-gen manifest.lua -o bundle --amalgamate
 *     cc -Ibundle main.c bundle/kiln.c -ldl -lm
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kiln_bundle.h"

enum { ROWS = 40, COLUMNS = 32, COUNT = ROWS * COLUMNS };

static kiln_context *ctx;
static kiln_operand x, y, ones, identity;
static float host_x[COUNT];
static int failures;

static void check(kiln_status status)
{
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_error(ctx));
        exit(status);
    }
}

static kiln_operand on_device(const float *values, int count)
{
    kiln_operand tensor;
    check(kiln_alloc(ctx, &tensor, KILN_F32, count));
    check(kiln_upload(ctx, tensor, values, tensor.bytes));
    return tensor;
}

static double mish(double v)
{
    return v * tanh(log1p(exp(v)));
}

static double mish_twice(double v)
{
    return mish(mish(v));
}

static double mish_gated(double v)
{
    return mish(v) * v;
}

/* Holds y against a function of x, then spoils it for the next operation. */
static void compare(const char *name, double (*expected)(double), int count)
{
    float host_y[COUNT];
    check(kiln_download(ctx, host_y, y, sizeof host_y));
    int agreeing = 0;
    for (int i = 0; i < count; i++)
        agreeing += fabs(host_y[i] - expected(host_x[i])) <= 1e-5 * fabs(expected(host_x[i]));
    printf("%-10s %d of %d values agree with the CPU\n", name, agreeing, count);
    failures += agreeing != count;
    memset(host_y, 0xff, sizeof host_y);
    check(kiln_upload(ctx, y, host_y, sizeof host_y));
}

static void run_gated(int count)
{
    kiln_gated_desc desc = kiln_gated_defaults();
    desc.dtype = KILN_F32;
    desc.activation = KILN_MISH;
    desc.count = (uint64_t)count;
    desc.gate = x.data;
    desc.x = x.data;
    desc.y = y.data;
    check(kiln_gated(ctx, &desc));
    compare("gated", mish_gated, count);
}

/* Their weights pass x through, which leaves the activation. */
static void run_fused_operations(void)
{
    kiln_window pixels = kiln_window_defaults();
    pixels.input[0] = ROWS;
    pixels.input[1] = pixels.filter[0] = pixels.filter[1] = 1;

    kiln_activate_desc activate = kiln_activate_defaults();
    activate.activation = KILN_MISH;
    activate.columns = COUNT;
    activate.x = x, activate.y = y;
    check(kiln_activate(ctx, &activate));
    compare("activation", mish, COUNT);

    kiln_linear_desc linear = kiln_linear_defaults();
    linear.activation = KILN_MISH;
    linear.batch = ROWS;
    linear.in_features = linear.out_features = COLUMNS;
    linear.x = x, linear.w = identity, linear.y = y;
    check(kiln_linear(ctx, &linear));
    compare("linear", mish, COUNT);

    kiln_conv_desc conv = kiln_conv_defaults();
    conv.activation = KILN_MISH;
    conv.batch = 1;
    conv.in_channels = conv.out_channels = COLUMNS;
    conv.window = pixels;
    conv.x = x, conv.w = identity, conv.y = y;
    check(kiln_conv(ctx, &conv));
    compare("conv", mish, COUNT);

    kiln_separable_desc separable = kiln_separable_defaults();
    separable.depthwise_activation = separable.activation = KILN_MISH;
    separable.batch = 1;
    separable.in_channels = separable.out_channels = COLUMNS;
    separable.window = pixels;
    separable.x = x, separable.depthwise_w = ones, separable.w = identity, separable.y = y;
    check(kiln_separable(ctx, &separable));
    compare("separable", mish_twice, COUNT);

    kiln_binary_desc binary = kiln_binary_defaults();
    binary.activation = KILN_MISH;
    binary.kind = KILN_MULTIPLY;
    binary.rank = 1;
    binary.shape[0] = binary.b_shape[0] = COUNT;
    binary.a = x, binary.b = ones, binary.y = y;
    check(kiln_binary(ctx, &binary));
    compare("binary", mish, COUNT);
}

int main(void)
{
    static float host_ones[COUNT], host_identity[COLUMNS * COLUMNS];
    for (int i = 0; i < COUNT; i++) {
        host_x[i] = (float)i / 20 - 25;
        host_ones[i] = 1;
    }
    for (int i = 0; i < COLUMNS; i++)
        host_identity[i * COLUMNS + i] = 1;

    check(kiln_open(&ctx, &kiln_default_bundle, NULL));
    x = on_device(host_x, COUNT);
    y = on_device(host_ones, COUNT);
    ones = on_device(host_ones, COUNT);
    identity = on_device(host_identity, COLUMNS * COLUMNS);

    run_gated(COUNT);     /* in vectors */
    run_gated(COUNT - 1); /* one by one */
    run_fused_operations();

    check(kiln_free(ctx, &x));
    check(kiln_free(ctx, &y));
    check(kiln_free(ctx, &ones));
    check(kiln_free(ctx, &identity));
    kiln_close(ctx);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

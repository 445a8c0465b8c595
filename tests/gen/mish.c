/* Holds the example's mish in f64 against libm. */
#include <math.h>
#include <stdio.h>

#include "kiln.h"

enum { COUNT = 1000 };

extern const kiln_bundle kiln_default_bundle;

int main(void)
{
    double x[COUNT] = {NAN, INFINITY, -INFINITY}, y[COUNT];
    for (int i = 3; i < COUNT; i++)
        x[i] = sinh(0.013 * (i - 500));

    kiln_context *ctx;
    kiln_activate_desc desc = kiln_activate_defaults();
    desc.activation = kiln_activation_named("mish");
    desc.columns = COUNT;
    if (kiln_open(&ctx, &kiln_default_bundle, NULL) || kiln_alloc(ctx, &desc.x, KILN_F64, COUNT) ||
        kiln_alloc(ctx, &desc.y, KILN_F64, COUNT) || kiln_upload(ctx, desc.x, x, sizeof x) ||
        kiln_activate(ctx, &desc) || kiln_download(ctx, y, desc.y, sizeof y)) {
        puts(kiln_error(ctx));
        return 1;
    }

    int right = !!isnan(y[0]) + (y[1] == INFINITY) + (y[2] == 0);
    for (int i = 3; i < COUNT; i++) {
        double expected = x[i] * tanh(log1p(exp(x[i])));
        right += fabs(y[i] - expected) <= 1e-14 * fabs(expected);
    }
    printf("%d of %d are right\n", right, COUNT);
    return right != COUNT;
}

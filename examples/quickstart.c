/* One fused layer, y = gelu(x * transpose(w) + bias), in f16 on tensor cores. `make run` builds it as:
 *
 *     kiln-gen quickstart.lua -o bundle
 *     cc -Iruntime/include -Ibundle quickstart.c bundle/kiln_bundle.c libkiln.a -ldl -lm
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kiln.h"
#include "kiln_bundle.h"

enum { BATCH = 64, IN = 384, OUT = 256 };

static kiln_context *ctx;
static uint16_t x[BATCH][IN], w[OUT][IN], bias[OUT], y[BATCH][OUT]; /* the bits of f16 numbers */

static void check(kiln_status status)
{
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_error(ctx));
        exit(status);
    }
}

/* Fills `host` with numbers of either sign, from 1/16 to 1/4 in size, and copies it to the device. */
static kiln_operand random_tensor(void *host, size_t bytes)
{
    uint16_t *values = host;
    for (size_t i = 0; i < bytes / 2; i++)
        values[i] = (uint16_t)(0x2c00 + (rand() & 0x87ff));
    kiln_operand tensor;
    check(kiln_alloc(ctx, &tensor, KILN_F16, (int64_t)bytes / 2));
    check(kiln_upload(ctx, tensor, host, bytes));
    return tensor;
}

static double from_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

int main(void)
{
    check(kiln_open(&ctx, &kiln_default_bundle, NULL));

    kiln_linear_desc layer = kiln_linear_defaults();
    layer.batch = BATCH;
    layer.in_features = IN;
    layer.out_features = OUT;
    layer.activation = KILN_GELU;
    layer.x = random_tensor(x, sizeof x);
    layer.w = random_tensor(w, sizeof w);
    layer.bias = random_tensor(bias, sizeof bias);
    check(kiln_alloc(ctx, &layer.y, KILN_F16, BATCH * OUT));

    check(kiln_linear(ctx, &layer));
    check(kiln_download(ctx, y, layer.y, sizeof y));

    int agreeing = 0;
    for (int row = 0; row < BATCH; row++)
        for (int column = 0; column < OUT; column++) {
            double z = from_f16(bias[column]);
            for (int k = 0; k < IN; k++)
                z += from_f16(x[row][k]) * from_f16(w[column][k]);
            double gelu = z * erfc(-z / sqrt(2)) / 2;
            agreeing += fabs(from_f16(y[row][column]) - gelu) <= 1e-3 * fabs(gelu) + 1e-4;
        }
    printf("gelu(x[%d][%d] * transpose(w[%d][%d]) + bias) on %s: %d of %d values agree with the CPU\n", BATCH, IN, OUT,
           IN, kiln_get_device(ctx)->name, agreeing, BATCH * OUT);

    check(kiln_free(ctx, &layer.x));
    check(kiln_free(ctx, &layer.w));
    check(kiln_free(ctx, &layer.bias));
    check(kiln_free(ctx, &layer.y));
    kiln_close(ctx);
    return agreeing == BATCH * OUT ? EXIT_SUCCESS : EXIT_FAILURE;
}

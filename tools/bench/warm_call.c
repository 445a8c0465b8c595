/* Makes warm kiln_linear calls for callgrind to count: one layer, on other buffers each time, as a network's are. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/bundle.h"

enum { BUFFER_SETS = 4, CALLS = 100, TOKENS = 128, FEATURES = 384, HIDDEN = 1536 };

static void check(const kiln_context *ctx, kiln_status status)
{
    if (status != KILN_OK) {
        fprintf(stderr, "warm-call: %s\n", kiln_error(ctx));
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    kiln_context *ctx;
    kiln_status status = kiln_open(&ctx, &kiln_default_bundle, NULL);
    check(ctx, status);
    kiln_linear_desc layers[BUFFER_SETS];
    for (kiln_linear_desc *desc = layers; desc < layers + BUFFER_SETS; desc++) {
        *desc = kiln_linear_defaults();
        desc->batch = TOKENS;
        desc->in_features = FEATURES;
        desc->out_features = HIDDEN;
        desc->activation = KILN_GELU;
        check(ctx, kiln_alloc(ctx, &desc->x, KILN_F16, desc->batch * FEATURES));
        check(ctx, kiln_alloc(ctx, &desc->w, KILN_F16, desc->out_features * FEATURES));
        check(ctx, kiln_alloc(ctx, &desc->bias, KILN_F16, HIDDEN));
        check(ctx, kiln_alloc(ctx, &desc->y, KILN_F16, desc->batch * HIDDEN));
    }
    check(ctx, kiln_prepare(ctx, &layers[0].head, NULL));
    for (int i = 0; i < CALLS; i++)
        check(ctx, kiln_linear(ctx, &layers[i % BUFFER_SETS]));
    return EXIT_SUCCESS;
}

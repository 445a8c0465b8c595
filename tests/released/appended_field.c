/* A release's kernels would ignore a field that was appended later, so a call that sets one is refused. */
#include <stdio.h>

#include "kiln.h"

extern const kiln_bundle kiln_default_bundle;

int main(void)
{
    kiln_context *ctx;
    if (kiln_open(&ctx, &kiln_default_bundle, NULL) != KILN_OK)
        return 1;
    kiln_attention_desc desc = kiln_attention_defaults(1, 8);
    desc.queries = desc.keys = 1;
    desc.q = desc.k = desc.v = desc.mask = (kiln_operand){(void *)4096, 16, KILN_F16, 0};
    desc.y = (kiln_operand){(void *)8192, 16, KILN_F16, 0};
    const kiln_status without = kiln_prepare(ctx, &desc.head, NULL);
    desc.mask_absorbs = true;
    const kiln_status with = kiln_prepare(ctx, &desc.head, NULL);
    puts(kiln_error(ctx));
    kiln_close(ctx);
    return without != KILN_OK || with != KILN_BAD_BUNDLE;
}

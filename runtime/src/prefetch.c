/* A hint for the next call, which kiln_reserve hands to its last kernel. */
#include "internal.h"

#define KILN_PREFETCH_LINE_BYTES 128 /* as in templates/common/prefetch.lua */

kiln_status kiln_prefetch(kiln_context *ctx, const void *data, size_t rows, size_t row_bytes, size_t pitch_bytes)
{
    kiln_call call;
    if (!kiln_enter(&call, ctx, "kiln_prefetch", KILN_EXPLAINING))
        return call.status;
    if (pitch_bytes > UINT32_MAX || (rows && row_bytes > KILN_MAX_PREFETCH_BYTES / rows)) {
        kiln_fail(&call, KILN_TOO_LARGE, "the limits are %d bytes in all, and a pitch below 4 GiB",
                  KILN_MAX_PREFETCH_BYTES);
    } else {
        const uint64_t lines = rows ? kiln_divide_up(row_bytes, KILN_PREFETCH_LINE_BYTES) : 0;
        ctx->prefetch = (kiln_prefetch_args){data, (uint32_t)pitch_bytes, (uint32_t)(rows * lines),
                                             kiln_divisor_of(lines ? lines : 1)};
    }
    return call.status;
}

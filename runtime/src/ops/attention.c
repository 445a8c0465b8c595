#include "operations.h"

/* By Newton's method, which falls to the root from above: the runtime does not link libm. */
double kiln_attention_scale(int64_t head_size)
{
    double size = head_size > 1 ? (double)head_size : 1, root = size, previous;
    do {
        previous = root;
        root = (root + size / root) / 2;
    } while (root < previous);
    return 1 / previous;
}

/* What a page's fragments of C may use without declaring it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kiln.h"

extern kiln_context *ctx;
extern void *stream;
extern kiln_operand x, y, w, bias, residual, a, b, q, k, v, qkv, mask, gamma, beta, ids;

void check(kiln_status status);

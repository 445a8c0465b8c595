/* The arithmetic that follows an integer layer's sums. A step adds to the bound only where f32 cannot hold its result,
 * so with scales that are powers of two there is one right answer, ties included. */
#ifndef KILN_TESTS_INTEGERS_H
#define KILN_TESTS_INTEGERS_H

#include "bounds.h"

bool is_byte(kiln_dtype dtype);
int lowest_byte(kiln_dtype dtype);

/* The result of one rounded step of f32. */
struct bounded in_f32(struct bounded z);

/* z / scale, rounded with ties to even, + zero, saturated. The quotient may be a product with the reciprocal. */
struct bounded quantized(kiln_dtype dtype, struct bounded z, kiln_scaling scaling);

/* As `activated`, but in f32, and without an error for an activation that only compares. */
struct bounded activated_in_f32(struct bounded z, kiln_activation activation, double slope);

/* What a y of `dtype` holds of z. */
struct bounded as_output(kiln_dtype dtype, struct bounded z, kiln_scaling scaling);

#endif

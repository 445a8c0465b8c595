/* Exact values, each with the error that a correct kernel may have gathered on the way to it. Every step of an
 * operation widens the bound by what that step can cost in the arithmetic that Kiln promises: f32 (f64 for f64),
 * rounded once to the storage format. */
#ifndef KILN_TESTS_BOUNDS_H
#define KILN_TESTS_BOUNDS_H

#include "activations.h"
#include "numbers.h"

struct bounded {
    double value, error;
};

struct bounded exact(double value);

/* The relative error of one step of the arithmetic that goes with `dtype`. */
double math_roundoff(kiln_dtype dtype);

/* The error of a sum of so many terms or products, relative to the sum of their magnitudes. */
double sum_error(kiln_dtype dtype, kiln_math math, int64_t terms);

struct bounded plus(kiln_dtype dtype, struct bounded z, double term);
struct bounded stored(kiln_dtype dtype, struct bounded z);

/* Includes the rounding to `dtype`. */
struct bounded activated(kiln_dtype dtype, struct bounded z, kiln_activation activation, double slope);

/* A NaN or an infinity passes only where it is due. */
bool is_acceptable(kiln_dtype dtype, double got, struct bounded want);

#endif

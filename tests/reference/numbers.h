/* The storage formats, as doubles on the host. */
#ifndef KILN_TESTS_NUMBERS_H
#define KILN_TESTS_NUMBERS_H

#include "kiln.h"

double round_to(kiln_dtype dtype, double value); /* to nearest even, overflowing to infinity */
void encode(kiln_dtype dtype, double value, void *element);
double decode(kiln_dtype dtype, const void *element);

double unit_roundoff(kiln_dtype dtype); /* the largest relative error of one rounding */
double smallest_normal(kiln_dtype dtype);

#endif

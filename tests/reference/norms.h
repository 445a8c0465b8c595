#ifndef KILN_TESTS_NORMS_H
#define KILN_TESTS_NORMS_H

#include "bounds.h"

struct norm_reference {
    kiln_norm_kind kind;
    int64_t columns;
    double epsilon;
    const double *gamma, *beta; /* NULL: absent */
    kiln_dtype y_dtype;
};

/* What y should hold for one row `v`, which is normalised in f32. */
void normalise_row(const struct norm_reference *norm, const double *v, struct bounded *want);

#endif

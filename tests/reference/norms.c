#include "norms.h"

#include <math.h>

void normalise_row(const struct norm_reference *norm, const double *v, struct bounded *want)
{
    const int64_t columns = norm->columns;
    double mean = 0, magnitude = 0, variance = 0;
    for (int64_t i = 0; i < columns; i++) {
        mean += norm->kind == KILN_LAYER_NORM ? v[i] / (double)columns : 0;
        magnitude += fabs(v[i]) / (double)columns;
    }
    for (int64_t i = 0; i < columns; i++)
        variance += (v[i] - mean) * (v[i] - mean) / (double)columns;
    for (int64_t i = 0; i < columns; i++) {
        const double scale = (norm->gamma ? norm->gamma[i] : 1) / sqrt(variance + norm->epsilon);
        const double error = sum_error(KILN_F32, KILN_MATH_DEFAULT, columns) * (fabs(v[i]) + magnitude) * fabs(scale);
        const struct bounded z = {(v[i] - mean) * scale, error};
        want[i] = stored(norm->y_dtype, norm->beta ? plus(KILN_F32, z, norm->beta[i]) : z);
    }
}

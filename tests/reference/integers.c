#include "integers.h"

#include <math.h>

bool is_byte(kiln_dtype dtype)
{
    return dtype == KILN_I8 || dtype == KILN_U8;
}

int lowest_byte(kiln_dtype dtype)
{
    return dtype == KILN_I8 ? INT8_MIN : 0;
}

struct bounded in_f32(struct bounded z)
{
    if (z.error > 0 || round_to(KILN_F32, z.value) != z.value)
        z.error += unit_roundoff(KILN_F32) * (fabs(z.value) + z.error);
    return z;
}

static double nearest_byte(kiln_dtype dtype, double quotient, int zero)
{
    return fmin(fmax(nearbyint(quotient) + zero, lowest_byte(dtype)), lowest_byte(dtype) + UINT8_MAX);
}

struct bounded quantized(kiln_dtype dtype, struct bounded z, kiln_scaling scaling)
{
    const struct bounded reciprocal = in_f32(exact(1 / scaling.scale));
    const double quotient = z.value * reciprocal.value;
    const double error = z.error * reciprocal.value + (fabs(z.value) + z.error) * reciprocal.error;
    const double low = nearest_byte(dtype, quotient - error, scaling.zero);
    const double high = nearest_byte(dtype, quotient + error, scaling.zero);
    return (struct bounded){(low + high) / 2, (high - low) / 2};
}

struct bounded activated_in_f32(struct bounded z, kiln_activation activation, double slope)
{
    if (activation == KILN_NO_ACTIVATION || activation == KILN_RELU || activation == KILN_RELU6)
        return (struct bounded){(double)activate(activation, z.value, slope), z.error};
    return activated(KILN_F32, z, activation, slope);
}

struct bounded as_output(kiln_dtype dtype, struct bounded z, kiln_scaling scaling)
{
    return is_byte(dtype) ? quantized(dtype, z, scaling) : stored(dtype, z);
}

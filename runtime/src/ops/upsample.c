#include "walk.h"

bool kiln_lower_upsample(kiln_call *call, const kiln_upsample_desc *desc)
{
    static const kiln_form form = {"upsample", "", ""};
    const kiln_dtype dtype = desc->x.dtype;
    const int axes = desc->axes;
    if (!(kiln_check_enum(call, "layout", (int)desc->layout, KILN_NCHW) &&
          kiln_check_size(call, "axes", axes, 1, KILN_MAX_AXES) &&
          kiln_check_size(call, "batch", desc->batch, 0, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "channels", desc->channels, 1, KILN_MAX_EXTENT) &&
          kiln_check_sizes(call, "input", desc->input, axes, 1) &&
          kiln_check_sizes(call, "factor", desc->factor, axes, 1) && kiln_check_dtype(call, "x", dtype, false)))
        return false;

    const int rank = axes + 2, first_spatial = desc->layout == KILN_NHWC ? 1 : 2;
    int64_t x_shape[KILN_MAX_RANK], y_shape[KILN_MAX_RANK], factors[KILN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        const int spatial = axis - first_spatial;
        const bool is_spatial = spatial >= 0 && spatial < axes;
        x_shape[axis] = is_spatial ? desc->input[spatial] : axis ? desc->channels : desc->batch;
        factors[axis] = is_spatial ? desc->factor[spatial] : 1;
        y_shape[axis] = x_shape[axis] * factors[axis];
    }
    kiln_upsample_args args = {.copies = {1, 1, 1}};
    kiln_strided x, y;
    if (!(kiln_start_walk(call, &args.walk, y_shape, rank) &&
          kiln_check_strided(call, &x, "x", &desc->x, dtype, x_shape, rank) &&
          kiln_check_strided(call, &y, "y", &desc->y, dtype, y_shape, rank) &&
          kiln_check_apart(call, y.tensor, x.tensor, false)))
        return false;
    if (args.walk.count == 0)
        return true;

    for (int axis = rank - 1, loops = 0; axis >= 0; axis--) {
        kiln_add_axis(&args.walk, x_shape[axis], y.bytes[axis] * (uint64_t)factors[axis], x.bytes[axis], 0);
        if (axis < rank - 1 && factors[axis] > 1) {
            args.copies[loops] = (uint32_t)factors[axis];
            args.copy_bytes[loops++] = y.bytes[axis];
            args.walk.count /= (uint32_t)factors[axis];
        }
    }
    const uint64_t size = kiln_element_bytes(dtype), spread = (uint64_t)factors[rank - 1];
    args.spread = kiln_divisor_of(spread);
    args.walk.y = kiln_address(y.tensor);
    args.walk.x = kiln_address(x.tensor);
    kiln_finish_walk(&args.walk, spread * size, size);
    if ((args.copy_bytes[0] | args.copy_bytes[1] | args.copy_bytes[2]) % KILN_VECTOR_BYTES)
        args.walk.run = 0;
    return kiln_submit_plain(call, &form, &args.launch, sizeof args, dtype);
}

#include "window.h"

bool kiln_lower_pool(kiln_call *call, const kiln_pool_desc *desc)
{
    static const kiln_form forms[][2] = {{{"pool", "max", "nhwc"}, {"pool", "max", "nchw"}},
                                         {{"pool", "average", "nhwc"}, {"pool", "average", "nchw"}}};
    const kiln_dtype dtype = desc->x.dtype;
    const int64_t channels = desc->channels;
    kiln_geometry geometry;
    kiln_tensor x, y;
    int64_t count;
    if (!(kiln_check_enum(call, "kind", (int)desc->kind, KILN_AVERAGE_POOL) &&
          kiln_check_geometry(call, &geometry, &desc->window, desc->layout, desc->batch) &&
          kiln_check_size(call, "channels", channels, 1, KILN_MAX_EXTENT) &&
          kiln_check_product(call, "the number of elements to write", (int64_t[]){geometry.pixels, channels}, 2,
                             KILN_MAX_EXTENT, &count) &&
          kiln_check_dtype(call, "x", dtype, false) &&
          kiln_check_images(call, &x, "x", &desc->x, dtype, &geometry, desc->window.input, channels) &&
          kiln_check_images(call, &y, "y", &desc->y, dtype, &geometry, geometry.output, channels) &&
          kiln_check_apart(call, y, x, false)))
        return false;
    if (count == 0)
        return true;

    kiln_pool_args args = {
        .count = (uint32_t)count,
        .columns = kiln_divisor_of(y.width / kiln_element_bytes(dtype)),
        .y = kiln_address(y),
        .y_row_bytes = y.row_bytes,
        .y_alignment = kiln_alignment(y.start | y.row_bytes),
        .least_taps = desc->count_padding ? (uint32_t)geometry.taps : 0,
        .window = kiln_window_of(&geometry, x, dtype, desc->layout == KILN_NHWC ? channels : 1, channels),
    };
    kiln_step step;
    kiln_start_step(&step, &forms[desc->kind][desc->layout], &args.launch, sizeof args, dtype);
    return kiln_submit(call, &step);
}

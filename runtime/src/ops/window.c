#include "window.h"

#include <stdio.h>

static bool check_on_axis(kiln_call *call, const char *field, int axis, int64_t value, int64_t least)
{
    if (value >= least && value <= INT32_MAX)
        return true;
    char name[32];
    snprintf(name, sizeof name, "window.%s[%d]", field, axis);
    return kiln_check_size(call, name, value, least, INT32_MAX);
}

static bool check_axis(kiln_call *call, const kiln_window *window, int axis, int64_t *output)
{
    if (!(check_on_axis(call, "input", axis, window->input[axis], 1) &&
          check_on_axis(call, "filter", axis, window->filter[axis], 1) &&
          check_on_axis(call, "stride", axis, window->stride[axis], 1) &&
          check_on_axis(call, "dilation", axis, window->dilation[axis], 1) &&
          check_on_axis(call, "pad_before", axis, window->pad_before[axis], 0) &&
          check_on_axis(call, "pad_after", axis, window->pad_after[axis], 0)))
        return false;
    int64_t padded = window->pad_before[axis] + window->input[axis] + window->pad_after[axis];
    int64_t reach = (window->filter[axis] - 1) * window->dilation[axis] + 1;
    if (padded > INT32_MAX)
        return kiln_refuse(call, KILN_TOO_LARGE,
                           "the padded input is %" PRId64 " on axis %d, past the limit of 2^31 - 1", padded, axis);
    if (reach > padded)
        return kiln_invalid(
            call, "window.filter[%d] spans %" PRId64 " with its dilation, more than the padded input's %" PRId64, axis,
            reach, padded);
    *output = (padded - reach) / window->stride[axis] + 1;
    return true;
}

bool kiln_check_geometry(kiln_call *call, kiln_geometry *geometry, const kiln_window *window, kiln_layout layout,
                         int64_t batch)
{
    *geometry = (kiln_geometry){.window = window, .layout = layout, .batch = batch};
    if (window->axes < 1 || window->axes > KILN_MAX_AXES)
        return kiln_invalid(call, "window.axes is %d; there are 1 to %d spatial axes", window->axes, KILN_MAX_AXES);
    if (!kiln_check_enum(call, "layout", (int)layout, KILN_NCHW) ||
        !kiln_check_size(call, "batch", batch, 0, KILN_MAX_EXTENT))
        return false;
    for (int axis = 0; axis < window->axes; axis++)
        if (!check_axis(call, window, axis, &geometry->output[axis]))
            return false;
    return kiln_check_product(call, "the number of filter taps", window->filter, window->axes, KILN_MAX_EXTENT,
                              &geometry->taps) &&
           kiln_check_product(call, "the number of pixels in an output image", geometry->output, window->axes,
                              KILN_MAX_EXTENT, &geometry->image_pixels) &&
           kiln_check_product(call, "the number of output pixels", (int64_t[]){batch, geometry->image_pixels}, 2,
                              KILN_MAX_EXTENT, &geometry->pixels);
}

bool kiln_check_images(kiln_call *call, kiln_tensor *tensor, const char *name, const kiln_operand *operand,
                       kiln_dtype dtype, const kiln_geometry *geometry, const int64_t *extents, int64_t channels)
{
    int last = geometry->window->axes - 1;
    bool is_last = geometry->layout == KILN_NHWC;
    int64_t factors[KILN_MAX_AXES + 1] = {geometry->batch}, rows;
    memcpy(&factors[1], extents, (size_t)last * sizeof *extents);
    factors[last + 1] = is_last ? extents[last] : channels;
    return kiln_check_product(call, name, factors, last + 2, INT64_MAX, &rows) &&
           kiln_check_tensor(call, tensor, name, operand, dtype, rows, is_last ? channels : extents[last]);
}

static uint64_t add_saturating(uint64_t sum, uint64_t count, uint64_t bytes)
{
    return __builtin_mul_overflow(count, bytes, &bytes) || __builtin_add_overflow(sum, bytes, &sum) ? UINT64_MAX : sum;
}

kiln_window_args kiln_window_of(const kiln_geometry *geometry, kiln_tensor x, kiln_dtype dtype, int64_t channels,
                                int64_t run)
{
    const kiln_window *window = geometry->window;
    const bool is_last = geometry->layout == KILN_NHWC;
    const uint64_t size = kiln_element_bytes(dtype);
    kiln_window_args args = {.axes = (uint32_t)window->axes, .x = kiln_address(x)};
    uint64_t bytes = is_last ? x.row_bytes : size;
    for (int slot = KILN_MAX_AXES - 1, axis = window->axes - 1; slot >= 0; slot--, axis--) {
        bool is_real = axis >= 0;
        args.output[slot] = kiln_divisor_of(is_real ? (uint64_t)geometry->output[axis] : 1);
        args.filter[slot] = kiln_divisor_of(is_real ? (uint64_t)window->filter[axis] : 1);
        args.input[slot] = is_real ? (uint32_t)window->input[axis] : 1;
        args.stride[slot] = is_real ? (uint32_t)window->stride[axis] : 1;
        args.dilation[slot] = is_real ? (uint32_t)window->dilation[axis] : 1;
        args.pad[slot] = is_real ? (uint32_t)window->pad_before[axis] : 0;
        args.x_axis_bytes[slot] = bytes;
        args.x_reach =
            add_saturating(args.x_reach, (uint64_t)(args.filter[slot].value - 1) * args.dilation[slot], bytes);
        bytes = !is_last && slot == KILN_MAX_AXES - 1 ? x.row_bytes : bytes * args.input[slot];
    }
    args.x_channel_bytes = is_last ? size : bytes;
    args.x_image_bytes = is_last ? bytes : bytes * (uint64_t)channels;
    args.x_reach = add_saturating(args.x_reach, (uint64_t)channels - 1, args.x_channel_bytes);
    args.x_alignment = kiln_alignment(x.start | (is_last                  ? x.row_bytes | (uint64_t)run * size
                                                 : x.row_bytes == x.width ? bytes
                                                                          : size));
    return args;
}

kiln_plane_args kiln_planes_of(const kiln_geometry *geometry, kiln_tensor *y, kiln_tensor *residual)
{
    uint64_t line = (uint64_t)geometry->output[geometry->window->axes - 1],
             lines = (uint64_t)geometry->image_pixels / line;
    if (y->row_bytes != y->width || residual->row_bytes != residual->width)
        return (kiln_plane_args){kiln_divisor_of(line), kiln_divisor_of(lines)};
    y->row_bytes = y->width *= lines;
    residual->row_bytes = residual->width *= lines;
    return (kiln_plane_args){kiln_divisor_of(line * lines), kiln_divisor_of(1)};
}

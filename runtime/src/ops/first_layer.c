#include "quantized.h"

#define DESC kiln_first_layer_desc

/* What problem->derived holds. */
enum { FIRST_Y_HEIGHT, FIRST_Y_WIDTH, FIRST_ROW_TAPS, FIRST_CHANNELS, FIRST_PADDED_CHANNELS };

/* The sums of a larger filter could pass 2^24, and would not be exact for int8. */
#define KILN_MAX_FIRST_FILTER 11

static const kiln_attribute_spec first_layer_attributes[] = {
    {SIZE(batch, 0)},
    {SIZE_UP_TO(height, 1, KILN_MAX_EXTENT / 2)},
    {SIZE_UP_TO(width, 1, KILN_MAX_EXTENT / 2)},
    {SIZE(out_channels, 1)},
    {SIZE_UP_TO(filter, 1, KILN_MAX_FIRST_FILTER)},
    {SIZE_UP_TO(pad_before, 0, KILN_MAX_FIRST_FILTER), .key = "pad"},
    {SIZE_UP_TO(pad_after, 0, KILN_MAX_FIRST_FILTER), .key = "pad_end"},
    {ATTRIBUTE(pools, FLAG), .key = "pools"},
    ACTIVATION_ATTRIBUTES,
    SCALE_AND_ZERO(x_scaling, "x"),
    SCALE_AND_ZERO(y_scaling, "y"),
};

static const kiln_tensor_spec first_layer_tensors[] = {
    {TENSOR(x, F32), SHAPE(AXIS(batch), DERIVED_AT(FIRST_CHANNELS), AXIS(height), AXIS(width))},
    {TENSOR(w, WEIGHT), .is_filter = true,
     SHAPE(AXIS(out_channels), AXIS(filter), DERIVED_AT(FIRST_ROW_TAPS), DERIVED_AT(FIRST_PADDED_CHANNELS))},
    {TENSOR(w_scale, F32), SHAPE(AXIS(out_channels)), .is_optional = true},
    {TENSOR(bias, F32), SHAPE(AXIS(out_channels)), .is_optional = true},
    {TENSOR(y, OUTPUT), .is_written = true,
     SHAPE(AXIS(batch), DERIVED_AT(FIRST_Y_HEIGHT), DERIVED_AT(FIRST_Y_WIDTH), AXIS(out_channels))},
};

static int64_t convolved_extent(const DESC *desc, int64_t extent)
{
    return (extent + desc->pad_before + desc->pad_after - desc->filter) / 2 + 1;
}

static bool check_first_layer(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const int64_t extents[] = {[FIRST_Y_HEIGHT] = desc->height, [FIRST_Y_WIDTH] = desc->width};
    for (int axis = FIRST_Y_HEIGHT; axis <= FIRST_Y_WIDTH; axis++) {
        if (extents[axis] + desc->pad_before + desc->pad_after < desc->filter)
            return kiln_invalid(call, "the filter is larger than the picture with its padding");
        const int64_t convolved = convolved_extent(desc, extents[axis]);
        problem->derived[axis] = desc->pools ? (convolved + 1) / 2 : convolved;
    }
    problem->derived[FIRST_ROW_TAPS] = desc->filter + desc->filter % 2;
    problem->derived[FIRST_CHANNELS] = 3;
    problem->derived[FIRST_PADDED_CHANNELS] = 4;
    return kiln_check_size(call, "3 * batch", 3 * desc->batch, 0, KILN_MAX_EXTENT) &&
           kiln_check_size(call, "out_channels * filter", desc->out_channels * desc->filter, 1, KILN_MAX_EXTENT);
}

static bool lower_first_layer(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    if (!kiln_check_scaling(call, "x_scaling", desc->x_scaling, desc->y.dtype) ||
        !kiln_check_scaling(call, "y_scaling", desc->y_scaling, desc->y.dtype))
        return false;
    const int x_min = (desc->y.dtype == KILN_I8 ? INT8_MIN : 0) - desc->x_scaling.zero;
    kiln_first_layer_args args = {
        .n = (uint32_t)desc->out_channels,
        .batch = (uint32_t)desc->batch,
        .filter = (uint32_t)desc->filter,
        .pad = (uint32_t)desc->pad_before,
        .pools = desc->pools,
        .x_height = (uint32_t)desc->height,
        .x_width = (uint32_t)desc->width,
        .conv_height = (uint32_t)convolved_extent(desc, desc->height),
        .conv_width = (uint32_t)convolved_extent(desc, desc->width),
        .y_height = (uint32_t)problem->derived[FIRST_Y_HEIGHT],
        .y_width = (uint32_t)problem->derived[FIRST_Y_WIDTH],
        .x_scale = (float)desc->x_scaling.scale,
        .x_reciprocal = 1 / (float)desc->x_scaling.scale,
        .x_min = (float)(x_min * desc->x_scaling.scale),
        .x_max = (float)((x_min + UINT8_MAX) * desc->x_scaling.scale),
        .x = desc->x.data,
        .w = desc->w.data,
        .w_scale = desc->w_scale.data,
        .bias = desc->bias.data,
        .y = desc->y.data,
        .x_row_bytes = kiln_tensor_of(problem, &desc->x).row_bytes,
        .y_pixel_bytes = kiln_tensor_of(problem, &desc->y).row_bytes,
        .y_bytes = kiln_bytes_of(1 / desc->y_scaling.scale, desc->y_scaling.zero, desc->y.dtype),
        .x_zero = (uint32_t)-x_min,
    };
    return kiln_submit_activated(call, problem, &args.launch, sizeof args, desc->activation, desc->slope);
}

const kiln_operation kiln_first_layer_operation = {OPERATION(KILN_OP_FIRST_LAYER, first_layer), ONLY_FORM(FIRST_LAYER),
                                                   .check = check_first_layer, .limits_output = true};

PUBLIC_FUNCTION(first_layer)

#undef DESC

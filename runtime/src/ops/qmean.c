#include <float.h>

#include "quantized.h"

#define KILN_MAX_QMEAN_PIXELS 65536 /* so that f32 holds every sum exactly */

#define DESC kiln_qmean_desc

static const kiln_attribute_spec qmean_attributes[] = {
    {SIZE(batch, 0)},
    {SIZE_UP_TO(pixels, 1, KILN_MAX_QMEAN_PIXELS)},
    {SIZE(channels, 1)},
    SCALE_AND_ZERO(x_scaling, "x"),
    SCALE_AND_ZERO(y_scaling, "y"),
};

static const kiln_tensor_spec qmean_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(AXIS(batch), MERGED(pixels), AXIS(channels))},
    {TENSOR(y, OUTPUT), SHAPE(AXIS(batch), AXIS(channels)), .is_written = true},
};

static bool lower_qmean(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    if (!kiln_check_scaling(call, "x_scaling", desc->x_scaling, desc->x.dtype) ||
        !kiln_check_scaling(call, "y_scaling", desc->y_scaling, desc->y.dtype))
        return false;
    const kiln_tensor x = kiln_tensor_of(problem, &desc->x), y = kiln_tensor_of(problem, &desc->y);
    const float ratio = (float)desc->x_scaling.scale / (float)desc->y_scaling.scale; /* exactly 1 if they are equal */
    kiln_qmean_args args = {
        .batch = (uint32_t)desc->batch,
        .pixels = (uint32_t)desc->pixels,
        .channels = (uint32_t)desc->channels,
        .alignment = kiln_alignment(x.start | x.width | x.row_bytes),
        .x = kiln_address(x),
        .x_row_bytes = x.row_bytes,
        .x_image_bytes = x.row_bytes * (uint64_t)desc->pixels,
        .y = kiln_address(y),
        .y_row_bytes = y.row_bytes,
        .from = kiln_bytes_of(1, desc->x_scaling.zero, desc->x.dtype),
        .to = kiln_bytes_of(ratio < FLT_MAX ? ratio : FLT_MAX, desc->y_scaling.zero, desc->y.dtype),
    };
    return kiln_submit_args(call, problem, &args.launch, sizeof args);
}

const kiln_operation kiln_qmean_operation = {OPERATION(KILN_OP_QMEAN, qmean), ONLY_FORM(QMEAN), .limits_output = true};

PUBLIC_FUNCTION(qmean)

#undef DESC

/* A pointwise expansion, a depthwise convolution and a pointwise projection, in one kernel. */
#include "gemm.h"
#include "window.h"

#define DESC kiln_inverted_residual_desc

static const kiln_attribute_spec inverted_residual_attributes[] = {
    {SIZE(batch, 0)},        {SIZE(in_channels, 1)},  {SIZE(middle_channels, 1)},
    {SIZE(out_channels, 1)}, WINDOW_ATTRIBUTES(NULL), ACTIVATION_ATTRIBUTES,
};

#define BLOCK_OUTPUT SHAPE(AXIS(batch), DERIVED(window.axes), AXIS(out_channels))

static const kiln_tensor_spec inverted_residual_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(AXIS(batch), AXES(window.input, window.axes), AXIS(in_channels))},
    {TENSOR(expand_w, WEIGHT), SHAPE(AXIS(middle_channels), AXIS(in_channels)), .is_filter = true},
    {TENSOR(expand_bias, BIAS), SHAPE(AXIS(middle_channels)), .is_optional = true},
    {TENSOR(depthwise_w, WEIGHT), SHAPE(AXIS(middle_channels), AXES(window.filter, window.axes)), .is_filter = true},
    {TENSOR(depthwise_bias, BIAS), SHAPE(AXIS(middle_channels)), .is_optional = true},
    {TENSOR(project_w, WEIGHT), SHAPE(AXIS(out_channels), AXIS(middle_channels)), .is_filter = true},
    {TENSOR(project_bias, BIAS), SHAPE(AXIS(out_channels)), .is_optional = true},
    {TENSOR(residual, OUTPUT), BLOCK_OUTPUT, .is_optional = true, .may_be_output = true},
    {TENSOR(y, OUTPUT), BLOCK_OUTPUT, .is_written = true},
};

static bool check_inverted_residual(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    return kiln_check_window(call, problem, &desc->window, desc->batch);
}

static bool lower_inverted_residual(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const kiln_geometry geometry = kiln_geometry_of(problem->derived, &desc->window, KILN_NHWC, desc->batch);
    kiln_inverted_residual_args args = {
        .in_channels = (uint32_t)desc->in_channels,
        .middle_channels = (uint32_t)desc->middle_channels,
        .out_channels = (uint32_t)desc->out_channels,
        .batch = (uint32_t)desc->batch,
        .pixels = (uint32_t)geometry.pixels,
        .taps = (uint32_t)geometry.taps,
        .expand_w = desc->expand_w.data,
        .expand_bias = desc->expand_bias.data,
        .depthwise_w = desc->depthwise_w.data,
        .depthwise_bias = desc->depthwise_bias.data,
        .project_w = desc->project_w.data,
        .project_bias = desc->project_bias.data,
        .window = kiln_window_of(&geometry, kiln_tensor_of(problem, &desc->x), desc->in_channels, desc->in_channels),
        .output = kiln_output_of(kiln_tensor_of(problem, &desc->y), kiln_tensor_of(problem, &desc->residual), false),
    };
    args.weight_alignment =
        kiln_alignment((uintptr_t)args.expand_w | (uintptr_t)args.expand_bias | (uintptr_t)args.depthwise_w |
                       (uintptr_t)args.depthwise_bias | (uintptr_t)args.project_w | (uintptr_t)args.project_bias);
    return kiln_submit_activated(call, problem, &args.launch, sizeof args, desc->activation, desc->slope);
}

const kiln_operation kiln_inverted_residual_operation = {OPERATION(KILN_OP_INVERTED_RESIDUAL, inverted_residual),
                                                         ONLY_FORM(INVERTED_RESIDUAL),
                                                         .check = check_inverted_residual};

PUBLIC_FUNCTION(inverted_residual)

#undef DESC

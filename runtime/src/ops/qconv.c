#include "conv.h"
#include "quantized.h"

#define DESC kiln_qconv_desc

static const kiln_form qconv_forms[] = {
    [KILN_CONV_POINTWISE] = KILN_FORM_QCONV_POINTWISE_NHWC,
    [KILN_CONV_DEPTHWISE] = KILN_FORM_QCONV_DEPTHWISE_NHWC,
    [KILN_CONV_GROUPED] = KILN_FORM_QCONV_GROUPED_NHWC,
    [KILN_CONV_DENSE] = KILN_FORM_QCONV_DENSE_NHWC,
};

static const kiln_attribute_spec qconv_attributes[] = {
    {SIZE(batch, 0)},
    {SIZE(in_channels, 1)},
    {SIZE(out_channels, 1)},
    {SIZE(groups, 1), .key = "groups"},
    WINDOW_ATTRIBUTES(NULL),
    ACTIVATION_ATTRIBUTES,
    {ATTRIBUTE(residual_after, FLAG), .key = "residual_after"},
    QUANTIZATION_ATTRIBUTES,
};

#define QCONV_OUTPUT SHAPE(AXIS(batch), DERIVED(window.axes), AXIS(out_channels))

static const kiln_tensor_spec qconv_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(AXIS(batch), AXES(window.input, window.axes), AXIS(in_channels))},
    {TENSOR(w, WEIGHT), SHAPE(AXIS(out_channels), AXES(window.filter, window.axes), QUOTIENT(in_channels, groups)),
     .is_filter = true},
    QUANTIZATION_TENSORS(AXIS(out_channels), AXIS(out_channels)),
    {TENSOR(bias, BIAS), SHAPE(AXIS(out_channels)), .is_optional = true},
    {TENSOR(residual, OUTPUT), QCONV_OUTPUT, .is_optional = true, .may_be_output = true},
    {TENSOR(y, OUTPUT), QCONV_OUTPUT, .is_written = true},
};

/* The stage with its sizes, and no tensors yet. */
static kiln_conv_stage qconv_stage_of(const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    return (kiln_conv_stage){
        .geometry = kiln_geometry_of(problem->derived, &desc->window, KILN_NHWC, desc->batch),
        .kind = kiln_conv_class_of(&desc->window, desc->groups, desc->in_channels),
        .in_channels = desc->in_channels,
        .out_channels = desc->out_channels,
        .groups = desc->groups,
        .residual_after = desc->residual_after,
    };
}

static bool check_qconv(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    if (!kiln_check_window(call, problem, &desc->window, desc->batch) ||
        !kiln_check_groups(call, desc->groups, desc->in_channels, desc->out_channels))
        return false;
    const kiln_conv_stage stage = qconv_stage_of(problem);
    problem->form = &qconv_forms[stage.kind];
    return kiln_check_size(call, "the number of terms in a sum", kiln_conv_depth(&stage), 1, KILN_MAX_EXTENT);
}

static bool lower_qconv(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    kiln_conv_stage stage = qconv_stage_of(problem);
    stage.x = kiln_tensor_of(problem, &desc->x);
    stage.w = kiln_tensor_of(problem, &desc->w);
    stage.residual = kiln_tensor_of(problem, &desc->residual);
    stage.y = kiln_tensor_of(problem, &desc->y);
    stage.channel.bias = desc->bias.data;
    kiln_step step = kiln_conv_step(problem, problem->form, &stage);
    step.activation = desc->activation;
    step.slope = desc->slope;
    kiln_quantization_args *quantization =
        stage.kind == KILN_CONV_POINTWISE ? &stage.args.gemm.quantization : &stage.args.conv.quantization;
    return kiln_set_quantization(call, quantization, KILN_REQUANTIZING_OF(desc)) && kiln_submit(call, &step);
}

const kiln_operation kiln_qconv_operation = {OPERATION(KILN_OP_QCONV, qconv), .form = &qconv_forms[KILN_CONV_DENSE],
                                             .check = check_qconv};

PUBLIC_FUNCTION(qconv)

#undef DESC

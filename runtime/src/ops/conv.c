#include "conv.h"

#define DESC kiln_conv_desc

static const kiln_form conv_forms[][2] = {
    [KILN_CONV_POINTWISE] = {KILN_FORM_CONV_POINTWISE_NHWC, KILN_FORM_CONV_POINTWISE_NCHW},
    [KILN_CONV_DEPTHWISE] = {KILN_FORM_CONV_DEPTHWISE_NHWC, KILN_FORM_CONV_DEPTHWISE_NCHW},
    [KILN_CONV_GROUPED] = {KILN_FORM_CONV_GROUPED_NHWC, KILN_FORM_CONV_GROUPED_NCHW},
    [KILN_CONV_DENSE] = {KILN_FORM_CONV_DENSE_NHWC, KILN_FORM_CONV_DENSE_NCHW},
};

static const kiln_attribute_spec conv_attributes[] = {
    LAYOUT_ATTRIBUTE,
    {SIZE(batch, 0)},
    {SIZE(in_channels, 1)},
    {SIZE(out_channels, 1)},
    {SIZE(groups, 1), .key = "groups"},
    WINDOW_ATTRIBUTES(NULL),
    EPILOGUE_ATTRIBUTES,
    {ATTRIBUTE(batch_norm.epsilon, REAL), .key = "bn_eps"},
};

static const kiln_tensor_spec conv_tensors[] = {
    {TENSOR(x, INPUT), INPUT_IMAGES(in_channels)},
    {TENSOR(w, WEIGHT), IMAGES(AXIS(out_channels), AXES(window.filter, window.axes), QUOTIENT(in_channels, groups)),
     .is_filter = true},
    {TENSOR(bias, BIAS), SHAPE(AXIS(out_channels)), .is_optional = true},
    BATCH_NORM_TENSORS(batch_norm, "bn", 1, AXIS(out_channels)),
    {TENSOR(residual, OUTPUT), OUTPUT_IMAGES(out_channels), .is_optional = true, .may_be_output = true},
    {TENSOR(y, OUTPUT), OUTPUT_IMAGES(out_channels), .is_written = true},
};

/* The stage with its sizes, and no tensors yet. */
static kiln_conv_stage conv_stage_of(const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    return (kiln_conv_stage){
        .geometry = kiln_geometry_of(problem->derived, &desc->window, desc->layout, desc->batch),
        .kind = kiln_conv_class_of(&desc->window, desc->groups, desc->in_channels),
        .in_channels = desc->in_channels,
        .out_channels = desc->out_channels,
        .groups = desc->groups,
        .residual_after = desc->residual_after,
    };
}

bool kiln_check_groups(kiln_call *call, int64_t groups, int64_t in_channels, int64_t out_channels)
{
    const bool divides_input = in_channels % groups == 0;
    return (divides_input && out_channels % groups == 0) ||
           kiln_invalid(call, "groups is %" PRId64 ", which does not divide %s of %" PRId64, groups,
                        divides_input ? "out_channels" : "in_channels", divides_input ? out_channels : in_channels);
}

static bool check_conv(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    if (!kiln_check_window(call, problem, &desc->window, desc->batch) ||
        !kiln_check_groups(call, desc->groups, desc->in_channels, desc->out_channels))
        return false;
    const kiln_conv_stage stage = conv_stage_of(problem);
    problem->form = &conv_forms[stage.kind][desc->layout];
    return kiln_check_size(call, "the number of terms in a sum", kiln_conv_depth(&stage), 1, KILN_MAX_EXTENT);
}

bool kiln_set_channel_terms(kiln_call *call, const kiln_problem *problem, kiln_channel_args *channel,
                            const kiln_operand *bias, const kiln_batch_norm *batch_norm, const char *name)
{
    channel->bias = bias->data;
    if (!kiln_is_present(&batch_norm->gamma))
        return true;
    channel->gamma = batch_norm->gamma.data;
    channel->beta = batch_norm->beta.data;
    channel->mean = batch_norm->mean.data;
    channel->variance = batch_norm->variance.data;
    channel->epsilon = kiln_real_of(problem->precisions, batch_norm->epsilon);
    return batch_norm->epsilon >= 0 ||
           kiln_invalid(call, "%s is %g, and must be at least 0", name, batch_norm->epsilon);
}

/* templates/kernels/conv/halo.lua explains the positions. There are none for a window that its kernels do not take. */
static kiln_halo_args halo_of(const kiln_window_args *window, int64_t batch)
{
    bool fits = window->axes == 2;
    for (int axis = 1; axis <= 2; axis++)
        fits &= window->filter[axis].value == 3 && window->stride[axis] * (uint64_t)window->dilation[axis] == 1 &&
                window->pad[axis] == 1 && window->output[axis].value == window->input[axis];
    const uint64_t line = window->input[2] + 1, lines = window->input[1] + 1;
    const uint64_t positions = ((uint64_t)batch * lines - 1) * line - 1;
    if (!fits || positions > KILN_MAX_EXTENT)
        return (kiln_halo_args){0};
    return (kiln_halo_args){(uint32_t)positions, kiln_divisor_of(line), kiln_divisor_of(lines)};
}

static void fill_conv_args(kiln_conv_args *args, const kiln_conv_stage *stage)
{
    const kiln_geometry *geometry = &stage->geometry;
    const int64_t group_in = stage->in_channels / stage->groups, group_out = stage->out_channels / stage->groups;
    const bool is_depthwise = stage->kind == KILN_CONV_DEPTHWISE;
    *args = (kiln_conv_args){
        .pixels = (uint32_t)geometry->pixels,
        .k = (uint32_t)kiln_conv_depth(stage),
        .groups = (uint32_t)stage->groups,
        .n = kiln_divisor_of((uint64_t)group_out),
        .batch = (uint32_t)geometry->batch,
        .out_channels = (uint32_t)stage->out_channels,
        .group_channels = kiln_divisor_of((uint64_t)group_in),
        .taps = kiln_divisor_of((uint64_t)geometry->taps),
        .image_pixels = kiln_divisor_of((uint64_t)geometry->image_pixels),
        .w = kiln_address(stage->w),
        .w_row_bytes = stage->w.row_bytes,
        .window = kiln_window_of(geometry, stage->x, stage->in_channels, is_depthwise ? stage->in_channels : group_in),
        .channel = stage->channel,
        .has_residual = stage->residual.start != 0,
    };
    args->halo = halo_of(&args->window, geometry->batch);
    kiln_tensor y = stage->y, residual = stage->residual;
    if (geometry->layout == KILN_NCHW)
        args->plane = kiln_planes_of(geometry, &y, &residual);
    args->output = kiln_output_of(y, residual, stage->residual_after);

    /* Vectors of results start again after each row of pixels or each group, so those lengths limit the alignment. */
    if (geometry->layout == KILN_NCHW)
        args->output.y_alignment = kiln_alignment(args->output.y_alignment | y.width);
    else if (stage->kind == KILN_CONV_GROUPED)
        args->output.y_alignment = kiln_alignment(args->output.y_alignment | (uint64_t)group_out * y.element_bytes);
}

kiln_step kiln_conv_step(const kiln_problem *problem, const kiln_form *form, kiln_conv_stage *stage)
{
    if (stage->kind != KILN_CONV_POINTWISE || stage->geometry.layout != KILN_NHWC) {
        fill_conv_args(&stage->args.conv, stage);
        return kiln_step_of(problem, form, &stage->args.launch, sizeof stage->args.conv);
    }
    kiln_gemm_args *gemm = &stage->args.gemm;
    *gemm = kiln_gemm_of(problem, stage->geometry.pixels, stage->out_channels, stage->in_channels, stage->x, stage->w);
    gemm->channel = stage->channel;
    gemm->output = kiln_output_of(stage->y, stage->residual, stage->residual_after);
    return kiln_step_of(problem, form, &gemm->launch, sizeof *gemm);
}

static bool lower_conv(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    kiln_conv_stage stage = conv_stage_of(problem);
    stage.x = kiln_tensor_of(problem, &desc->x);
    stage.w = kiln_tensor_of(problem, &desc->w);
    stage.residual = kiln_tensor_of(problem, &desc->residual);
    stage.y = kiln_tensor_of(problem, &desc->y);
    if (!kiln_set_channel_terms(call, problem, &stage.channel, &desc->bias, &desc->batch_norm, "batch_norm.epsilon"))
        return false;
    kiln_step step = kiln_conv_step(problem, problem->form, &stage);
    step.activation = desc->activation;
    step.slope = desc->slope;
    return kiln_submit(call, &step);
}

const kiln_operation kiln_conv_operation = {OPERATION(KILN_OP_CONV, conv), .form = &conv_forms[KILN_CONV_DENSE][0],
                                            .check = check_conv};

PUBLIC_FUNCTION(conv)

KILN_COLD kiln_status kiln_conv_inspect(const kiln_conv_desc *desc, kiln_conv_info *info)
{
    kiln_problem problem;
    if (!info)
        return KILN_INVALID_ARGUMENT;
    memset(info, 0, sizeof *info);
    const kiln_status status = kiln_inspect(&problem, &kiln_conv_operation, (const kiln_head *)desc, info->error);
    if (status != KILN_OK)
        return status;
    const kiln_conv_stage stage = conv_stage_of(&problem);
    memcpy(info->output, problem.derived, sizeof info->output);
    info->kind = stage.kind;
    info->m = stage.geometry.pixels;
    info->n = stage.out_channels / stage.groups;
    info->k = kiln_conv_depth(&stage);
    return KILN_OK;
}

#undef DESC

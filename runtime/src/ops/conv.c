#include "conv.h"

static kiln_conv_class classify(const kiln_conv_stage *stage)
{
    const kiln_window *window = stage->geometry.window;
    if (stage->groups > 1)
        return stage->groups == stage->in_channels ? KILN_CONV_DEPTHWISE : KILN_CONV_GROUPED;
    for (int axis = 0; axis < window->axes; axis++)
        if (window->filter[axis] > 1 || window->stride[axis] > 1 || window->pad_before[axis] || window->pad_after[axis])
            return KILN_CONV_DENSE;
    return KILN_CONV_POINTWISE;
}

bool kiln_check_channels(kiln_call *call, kiln_conv_stage *stage, int64_t in_channels, int64_t out_channels,
                         int64_t groups)
{
    if (!kiln_check_size(call, "in_channels", in_channels, 1, KILN_MAX_EXTENT) ||
        !kiln_check_size(call, "out_channels", out_channels, 1, KILN_MAX_EXTENT) ||
        !kiln_check_size(call, "groups", groups, 1, KILN_MAX_EXTENT))
        return false;
    if (in_channels % groups || out_channels % groups)
        return kiln_invalid(call, "groups is %" PRId64 ", which does not divide %s of %" PRId64, groups,
                            in_channels % groups ? "in_channels" : "out_channels",
                            in_channels % groups ? in_channels : out_channels);
    stage->in_channels = in_channels;
    stage->out_channels = out_channels;
    stage->groups = groups;
    stage->kind = classify(stage);
    return kiln_check_product(call, "the number of terms in a sum",
                              (int64_t[]){in_channels / groups, stage->geometry.taps}, 2, KILN_MAX_EXTENT,
                              &stage->depth);
}

bool kiln_check_ends(kiln_call *call, kiln_conv_stage *first, kiln_conv_stage *last, const kiln_operand *x,
                     const kiln_operand *residual, const kiln_operand *y)
{
    const kiln_geometry *geometry = &first->geometry;
    const kiln_dtype dtype = first->dtype = last->dtype = x->dtype;
    return kiln_check_dtype(call, "x", dtype, true) &&
           kiln_check_images(call, &first->x, "x", x, dtype, geometry, geometry->window->input, first->in_channels) &&
           kiln_check_images(call, &last->y, "y", y, dtype, geometry, geometry->output, last->out_channels) &&
           (!kiln_is_present(residual) || kiln_check_images(call, &last->residual, "residual", residual, dtype,
                                                            geometry, geometry->output, last->out_channels)) &&
           kiln_check_apart(call, last->y, first->x, false) && kiln_check_apart(call, last->y, last->residual, true);
}

static bool check_batch_norm(kiln_call *call, kiln_conv_stage *stage, const char *const names[5],
                             const kiln_batch_norm *batch_norm, kiln_tensor output)
{
    enum { STATISTICS = 4 };
    const kiln_operand *operands[STATISTICS] = {&batch_norm->gamma, &batch_norm->beta, &batch_norm->mean,
                                                &batch_norm->variance};
    const void **addresses[] = {&stage->channel.gamma, &stage->channel.beta, &stage->channel.mean,
                                &stage->channel.variance};
    bool has_any = false;
    for (size_t i = 0; i < STATISTICS; i++)
        has_any |= kiln_is_present(operands[i]);
    if (!has_any)
        return true;
    for (size_t i = 0; i < STATISTICS; i++) {
        kiln_tensor tensor;
        if (!kiln_check_tensor(call, &tensor, names[i], operands[i], stage->dtype == KILN_F64 ? KILN_F64 : KILN_F32, 1,
                               stage->out_channels) ||
            !kiln_check_apart(call, output, tensor, false))
            return false;
        *addresses[i] = kiln_address(tensor);
    }
    stage->channel.epsilon = kiln_real_of(stage->dtype, batch_norm->epsilon);
    return batch_norm->epsilon >= 0 ||
           kiln_invalid(call, "%s is %g, and must be at least 0", names[4], batch_norm->epsilon);
}

bool kiln_check_parameters(kiln_call *call, kiln_conv_stage *stage, const char *const names[7], const kiln_operand *w,
                           const kiln_operand *bias, const kiln_batch_norm *batch_norm, kiln_tensor output)
{
    kiln_tensor checked_bias;
    if (w->pitch)
        return kiln_invalid(call, "%s has a pitch of %" PRId64 "; a filter is packed", names[0], w->pitch);
    if (!kiln_check_tensor(call, &stage->w, names[0], w, stage->dtype, stage->out_channels, stage->depth) ||
        !kiln_check_optional(call, &checked_bias, names[1], bias, stage->dtype, 1, stage->out_channels))
        return false;
    stage->channel.bias = kiln_address(checked_bias);
    return kiln_check_apart(call, output, stage->w, false) && kiln_check_apart(call, output, checked_bias, false) &&
           check_batch_norm(call, stage, &names[2], batch_norm, output);
}

static void fill_conv_args(kiln_conv_args *args, const kiln_conv_stage *stage)
{
    const kiln_geometry *geometry = &stage->geometry;
    const int64_t group_in = stage->in_channels / stage->groups, group_out = stage->out_channels / stage->groups;
    const bool is_depthwise = stage->kind == KILN_CONV_DEPTHWISE;
    *args = (kiln_conv_args){
        .pixels = (uint32_t)geometry->pixels,
        .k = (uint32_t)stage->depth,
        .groups = (uint32_t)stage->groups,
        .n = kiln_divisor_of((uint64_t)group_out),
        .batch = (uint32_t)geometry->batch,
        .out_channels = (uint32_t)stage->out_channels,
        .group_channels = kiln_divisor_of((uint64_t)group_in),
        .taps = kiln_divisor_of((uint64_t)geometry->taps),
        .image_pixels = kiln_divisor_of((uint64_t)geometry->image_pixels),
        .w = kiln_address(stage->w),
        .w_row_bytes = stage->w.row_bytes,
        .window = kiln_window_of(geometry, stage->x, stage->dtype, stage->in_channels,
                                 is_depthwise ? stage->in_channels : group_in),
        .channel = stage->channel,
    };
    kiln_tensor y = stage->y, residual = stage->residual;
    if (geometry->layout == KILN_NCHW)
        args->plane = kiln_planes_of(geometry, &y, &residual);
    args->output = kiln_output_of(y, residual, stage->residual_after);

    /* A vector of results must not start at an odd place in a row, as after the end of a line or of a group. */
    if (geometry->layout == KILN_NCHW)
        args->output.y_alignment = kiln_alignment(args->output.y_alignment | y.width);
    else if (stage->kind == KILN_CONV_GROUPED)
        args->output.y_alignment =
            kiln_alignment(args->output.y_alignment | (uint64_t)group_out * kiln_element_bytes(stage->dtype));
}

void kiln_start_conv_step(kiln_step *step, const kiln_form *form, kiln_conv_stage *stage)
{
    bool is_plain = stage->kind == KILN_CONV_POINTWISE && stage->geometry.layout == KILN_NHWC;
    kiln_gemm_args *gemm = &stage->args.gemm;
    if (is_plain) {
        kiln_start_gemm(gemm, stage->dtype, stage->geometry.pixels, stage->out_channels, stage->depth, stage->x,
                        stage->w);
        gemm->channel = stage->channel;
        gemm->output = kiln_output_of(stage->y, stage->residual, stage->residual_after);
    } else {
        fill_conv_args(&stage->args.conv, stage);
    }
    kiln_start_step(step, form, &stage->args.launch, is_plain ? sizeof *gemm : sizeof stage->args.conv, stage->dtype);
}

static bool check_conv_shape(kiln_call *call, kiln_conv_stage *stage, const kiln_conv_desc *desc)
{
    return kiln_check_geometry(call, &stage->geometry, &desc->window, desc->layout, desc->batch) &&
           kiln_check_channels(call, stage, desc->in_channels, desc->out_channels, desc->groups);
}

kiln_status kiln_conv_inspect(const kiln_conv_desc *desc, kiln_conv_info *info)
{
    if (!info)
        return KILN_INVALID_ARGUMENT;
    memset(info, 0, sizeof *info);
    kiln_call call = {.name = "kiln_conv", .error = info->error};
    kiln_conv_stage stage = {0};
    if (kiln_check_head(&call, (const kiln_head *)desc, KILN_OP_CONV, sizeof *desc) &&
        check_conv_shape(&call, &stage, desc)) {
        memcpy(info->output, stage.geometry.output, sizeof info->output);
        info->kind = stage.kind;
        info->m = stage.geometry.pixels;
        info->n = stage.out_channels / stage.groups;
        info->k = stage.depth;
    }
    return call.status;
}

bool kiln_lower_conv(kiln_call *call, const kiln_conv_desc *desc)
{
#define KILN_CONV_FORMS(kind)                                                        \
    {                                                                                \
        [KILN_NHWC] = {"conv", kind, "nhwc"}, [KILN_NCHW] = { "conv", kind, "nchw" } \
    }
    static const kiln_form forms[][2] = {
        [KILN_CONV_POINTWISE] = KILN_CONV_FORMS("pointwise"),
        [KILN_CONV_DEPTHWISE] = KILN_CONV_FORMS("depthwise"),
        [KILN_CONV_GROUPED] = KILN_CONV_FORMS("grouped"),
        [KILN_CONV_DENSE] = KILN_CONV_FORMS("dense"),
    };
    static const char *const names[] = KILN_STAGE_NAMES("");
    kiln_conv_stage stage = {.residual_after = desc->residual_after};
    if (!(check_conv_shape(call, &stage, desc) &&
          kiln_check_ends(call, &stage, &stage, &desc->x, &desc->residual, &desc->y) &&
          kiln_check_math(call, desc->math, stage.dtype) &&
          kiln_check_parameters(call, &stage, names, &desc->w, &desc->bias, &desc->batch_norm, stage.y)))
        return false;
    if (desc->batch == 0)
        return true;

    kiln_step step;
    kiln_start_conv_step(&step, &forms[stage.kind][desc->layout], &stage);
    step.math = stage.kind == KILN_CONV_DEPTHWISE ? KILN_MATH_DEFAULT : desc->math;
    step.activation = desc->activation;
    step.slope = desc->slope;
    return kiln_submit(call, &step);
}

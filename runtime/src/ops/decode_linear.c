#include "projection.h"

#define DESC kiln_decode_linear_desc

static const kiln_form decode_linear_forms[] = {KILN_FORM_DECODE_LINEAR_PLAIN, KILN_FORM_DECODE_LINEAR_INT4,
                                                KILN_FORM_DECODE_LINEAR_INT8};

static const kiln_attribute_spec decode_linear_attributes[] = {
    {SIZE(batch, 0)},
    {SIZE(out_features, 1), .key = "out_features", .is_required = true},
    {ATTRIBUTE(gated, FLAG), .key = "gated"},
    PROJECTION_ATTRIBUTES,
};

static const kiln_tensor_spec decode_linear_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(MERGED(batch), AXIS(in_features))},
    PROJECTION_TENSORS,
    {TENSOR(residual, OUTPUT), SHAPE(MERGED(batch), AXIS(out_features)), .is_optional = true, .may_be_output = true},
    {TENSOR(y, OUTPUT), SHAPE(MERGED(batch), AXIS(out_features)), .is_written = true},
};

static bool check_decode_linear(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    return kiln_check_projection(call, problem, PROJECTION_OF(desc), desc->out_features * (desc->gated ? 2 : 1));
}

static bool lower_decode_linear(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const int64_t distance = desc->gated ? desc->out_features : 1;
    kiln_decode_linear_args args = {
        .projection = kiln_projection_args_of(problem, PROJECTION_OF(desc), desc->batch, distance),
        .y = desc->y.data,
        .y_row_bytes = kiln_tensor_of(problem, &desc->y).row_bytes,
        .residual = desc->residual.data,
        .residual_row_bytes = kiln_tensor_of(problem, &desc->residual).row_bytes,
        .is_gated = desc->gated,
        .y_is_f32 = desc->y.dtype == KILN_F32,
    };
    return kiln_submit_args(call, problem, &args.launch, sizeof args);
}

const kiln_operation kiln_decode_linear_operation = {OPERATION(KILN_OP_DECODE_LINEAR, decode_linear),
                                                     .form = decode_linear_forms, .check = check_decode_linear};

PUBLIC_FUNCTION(decode_linear)

#undef DESC

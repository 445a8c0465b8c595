#include "packed.h"

#define DESC kiln_packed_linear_desc

static const kiln_form packed_linear_forms[] = {KILN_FORM_PACKED_LINEAR_INT4, KILN_FORM_PACKED_LINEAR_INT8};

static const kiln_attribute_spec packed_linear_attributes[] = {
    {SIZE(batch, 0)},   {SIZE(in_features, 1)}, {SIZE(out_features, 1), .key = "out_features", .is_required = true},
    PACKING_ATTRIBUTES, ACTIVATION_ATTRIBUTES,  {ATTRIBUTE(residual_after, FLAG), .key = "residual_after"},
};

static const kiln_tensor_spec packed_linear_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(MERGED(batch), AXIS(in_features))},
    PACKED_WORDS(AXIS(out_features)),
    PACKED_SCALES(AXIS(out_features)),
    PACKED_ZEROS(AXIS(out_features)),
    {TENSOR(bias, BIAS), SHAPE(AXIS(out_features)), .is_optional = true},
    {TENSOR(residual, OUTPUT), SHAPE(MERGED(batch), AXIS(out_features)), .is_optional = true, .may_be_output = true},
    {TENSOR(y, OUTPUT), SHAPE(MERGED(batch), AXIS(out_features)), .is_written = true},
};

static bool check_packed_linear(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    return kiln_check_packed_problem(call, problem, "w", &desc->w, desc->in_features);
}

static bool lower_packed_linear(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const kiln_tensor x = kiln_tensor_of(problem, &desc->x), w = kiln_tensor_of(problem, &desc->w.words);
    kiln_packed_gemm_args args = {
        .m = (uint32_t)desc->batch,
        .n = (uint32_t)desc->out_features,
        .k = (uint32_t)desc->in_features,
        .batches = 1,
        .x = kiln_address(x),
        .w = kiln_address(w),
        .x_row_bytes = x.row_bytes,
        .w_row_bytes = w.row_bytes,
        .alpha = kiln_real_of(problem->precisions, 1),
        .channel = {.bias = desc->bias.data},
        .output = kiln_output_of(kiln_tensor_of(problem, &desc->y), kiln_tensor_of(problem, &desc->residual),
                                 desc->residual_after),
        .packing = kiln_packing_of(problem, &desc->w),
    };
    return kiln_submit_activated(call, problem, &args.launch, sizeof args, desc->activation, desc->slope);
}

const kiln_operation kiln_packed_linear_operation = {OPERATION(KILN_OP_PACKED_LINEAR, packed_linear),
                                                     .form = packed_linear_forms, .check = check_packed_linear};

PUBLIC_FUNCTION(packed_linear)

#undef DESC

/* A layer or RMS norm and the linear layer after it, in one kernel. */
#include "gemm.h"
#include "norms.h"

#define DESC kiln_norm_linear_desc
#define KILN_MAX_NORMED_FEATURES 512 /* as in templates/kernels/gemm/normalised_rows.lua */

static const kiln_attribute_spec norm_linear_attributes[] = {
    {ENUM(kind, "layernorm", "rmsnorm"), .key = "kind"},
    {SIZE(batch, 0)},
    {SIZE_UP_TO(in_features, 1, KILN_MAX_NORMED_FEATURES)},
    {SIZE(out_features, 1)},
    {ATTRIBUTE(epsilon, REAL), .key = "eps"},
    {ATTRIBUTE(writes_normed, FLAG), .key = "writes_normed"},
    ACTIVATION_ATTRIBUTES,
};

static const kiln_tensor_spec norm_linear_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(MERGED(batch), AXIS(in_features))},
    {TENSOR(gamma, BIAS), SHAPE(AXIS(in_features)), .is_optional = true},
    {TENSOR(beta, BIAS), SHAPE(AXIS(in_features)), .is_optional = true},
    {TENSOR(w, WEIGHT), SHAPE(AXIS(out_features), AXIS(in_features))},
    {TENSOR(bias, BIAS), SHAPE(AXIS(out_features)), .is_optional = true},
    {TENSOR(normed, INPUT), SHAPE(DERIVED_AT(0), AXIS(in_features)), .is_written = true, .may_be_unused = true},
    {TENSOR(y, OUTPUT), SHAPE(MERGED(batch), AXIS(out_features)), .is_written = true},
};

static bool check_norm_linear(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    problem->derived[0] = desc->writes_normed ? desc->batch : 0;
    return kiln_check_epsilon(call, desc->epsilon);
}

static bool lower_norm_linear(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const kiln_tensor x = kiln_tensor_of(problem, &desc->x), w = kiln_tensor_of(problem, &desc->w);
    const kiln_tensor normed = desc->writes_normed ? kiln_tensor_of(problem, &desc->normed) : (kiln_tensor){0};
    kiln_norm_linear_args args = {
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
        .output = kiln_output_of(kiln_tensor_of(problem, &desc->y), (kiln_tensor){0}, false),
        .norm = {.gamma = desc->gamma.data,
                 .beta = desc->beta.data,
                 .normed = kiln_address(normed),
                 .normed_row_bytes = normed.row_bytes,
                 .epsilon = (float)desc->epsilon,
                 .centres = desc->kind == KILN_LAYER_NORM},
        .alignment = kiln_alignment(x.width | x.start | x.row_bytes | w.start | w.row_bytes | normed.start |
                                    normed.row_bytes | (uintptr_t)desc->gamma.data | (uintptr_t)desc->beta.data),
    };
    return kiln_submit_activated(call, problem, &args.launch, sizeof args, desc->activation, desc->slope);
}

const kiln_operation kiln_norm_linear_operation = {OPERATION(KILN_OP_NORM_LINEAR, norm_linear), ONLY_FORM(NORM_LINEAR),
                                                   .check = check_norm_linear};

PUBLIC_FUNCTION(norm_linear)

#undef DESC

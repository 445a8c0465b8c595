#include "quantized.h"

#define DESC kiln_qlinear_desc

static const kiln_attribute_spec qlinear_attributes[] = {
    {SIZE(batch, 0)},
    {SIZE(in_features, 1)},
    {SIZE(out_features, 1)},
    ACTIVATION_ATTRIBUTES,
    {ATTRIBUTE(residual_after, FLAG), .key = "residual_after"},
    QUANTIZATION_ATTRIBUTES,
};

static const kiln_tensor_spec qlinear_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(MERGED(batch), AXIS(in_features))},
    {TENSOR(w, WEIGHT), SHAPE(AXIS(out_features), AXIS(in_features))},
    QUANTIZATION_TENSORS(AXIS(out_features), AXIS(out_features)),
    {TENSOR(bias, BIAS), SHAPE(AXIS(out_features)), .is_optional = true},
    {TENSOR(residual, OUTPUT), SHAPE(MERGED(batch), AXIS(out_features)), .is_optional = true, .may_be_output = true},
    {TENSOR(y, OUTPUT), SHAPE(MERGED(batch), AXIS(out_features)), .is_written = true},
};

static bool lower_qlinear(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    kiln_gemm_args args = kiln_gemm_of(problem, desc->batch, desc->out_features, desc->in_features,
                                       kiln_tensor_of(problem, &desc->x), kiln_tensor_of(problem, &desc->w));
    args.channel.bias = desc->bias.data;
    args.output = kiln_output_of(kiln_tensor_of(problem, &desc->y), kiln_tensor_of(problem, &desc->residual),
                                 desc->residual_after);
    return kiln_set_quantization(call, &args.quantization, KILN_REQUANTIZING_OF(desc)) &&
           kiln_submit_activated(call, problem, &args.launch, sizeof args, desc->activation, desc->slope);
}

const kiln_operation kiln_qlinear_operation = {OPERATION(KILN_OP_QLINEAR, qlinear), ONLY_FORM(QLINEAR)};

PUBLIC_FUNCTION(qlinear)

#undef DESC

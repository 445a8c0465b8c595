#include "fused.h"

bool kiln_lower_linear(kiln_call *call, const kiln_linear_desc *desc)
{
    static const kiln_form form = {"linear", "", ""};
    const kiln_dtype dtype = desc->x.dtype;
    const int64_t m = desc->batch, n = desc->out_features, k = desc->in_features;
    kiln_tensor x, w, bias, residual, y;
    if (!(kiln_check_size(call, "batch", m, 0, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "in_features", k, 1, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "out_features", n, 1, KILN_MAX_EXTENT) && kiln_check_dtype(call, "x", dtype, true) &&
          kiln_check_math(call, desc->math, dtype) && kiln_check_tensor(call, &y, "y", &desc->y, dtype, m, n) &&
          kiln_check_tensor(call, &x, "x", &desc->x, dtype, m, k) && kiln_check_apart(call, y, x, false) &&
          kiln_check_tensor(call, &w, "w", &desc->w, dtype, n, k) && kiln_check_apart(call, y, w, false) &&
          kiln_check_optional(call, &bias, "bias", &desc->bias, dtype, 1, n) &&
          kiln_check_apart(call, y, bias, false) &&
          kiln_check_optional(call, &residual, "residual", &desc->residual, dtype, m, n) &&
          kiln_check_apart(call, y, residual, true)))
        return false;
    if (m == 0)
        return true;

    kiln_gemm_args args;
    kiln_start_gemm(&args, dtype, m, n, k, x, w);
    args.channel = (kiln_channel_args){.bias = kiln_address(bias)};
    args.output = kiln_output_of(y, residual, desc->residual_after);
    kiln_step step;
    kiln_start_step(&step, &form, &args.launch, sizeof args, dtype);
    step.math = desc->math;
    step.activation = desc->activation;
    step.slope = desc->slope;
    return kiln_submit(call, &step);
}

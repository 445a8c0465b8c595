/* The operation that is called most often, with the smallest kernels, so the usual descriptor gets a path of its own:
 * the same tests, inline and with no sentences to prepare. */
#include "fused.h"

typedef struct kiln_linear_tensors {
    kiln_tensor x, w, bias, residual, y;
} kiln_linear_tensors;

static inline void fill_linear_args(kiln_gemm_args *args, const kiln_linear_desc *desc, const kiln_linear_tensors *t)
{
    kiln_start_gemm(args, desc->x.dtype, desc->batch, desc->out_features, desc->in_features, t->x, t->w);
    args->channel = (kiln_channel_args){.bias = kiln_address(t->bias)};
    args->output = kiln_output_of(t->y, t->residual, desc->residual_after);
}

static inline bool is_plain_input(kiln_tensor *input, const kiln_operand *operand, kiln_dtype dtype, int64_t rows,
                                  int64_t columns, kiln_tensor y)
{
    return kiln_is_plain_tensor(input, operand, dtype, rows, columns) && kiln_spans_are_apart(y, *input);
}

__attribute__((flatten)) static bool lower_plain_linear(kiln_gemm_args *args, const kiln_linear_desc *desc)
{
    const kiln_dtype dtype = desc->x.dtype;
    const int64_t m = desc->batch, n = desc->out_features, k = desc->in_features;
    kiln_linear_tensors t = {0};
    if (dtype < KILN_F32 || dtype > KILN_F64 || desc->math != KILN_MATH_DEFAULT ||
        !kiln_is_plain_tensor(&t.y, &desc->y, dtype, m, n) ||
        (kiln_is_present(&desc->bias) && !is_plain_input(&t.bias, &desc->bias, dtype, 1, n, t.y)) ||
        (kiln_is_present(&desc->residual) && !is_plain_input(&t.residual, &desc->residual, dtype, m, n, t.y)) ||
        !is_plain_input(&t.x, &desc->x, dtype, m, k, t.y) || !is_plain_input(&t.w, &desc->w, dtype, n, k, t.y))
        return false;
    fill_linear_args(args, desc, &t);
    return true;
}

/* False too if there is nothing to do. */
__attribute__((noinline)) static bool lower_any_linear(kiln_call *call, kiln_gemm_args *args,
                                                       const kiln_linear_desc *desc)
{
    const kiln_dtype dtype = desc->x.dtype;
    const int64_t m = desc->batch, n = desc->out_features, k = desc->in_features;
    kiln_linear_tensors t;
    if (!(kiln_check_size(call, "batch", m, 0, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "in_features", k, 1, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "out_features", n, 1, KILN_MAX_EXTENT) && kiln_check_dtype(call, "x", dtype, true) &&
          kiln_check_math(call, desc->math, dtype) && kiln_check_tensor(call, &t.y, "y", &desc->y, dtype, m, n) &&
          kiln_check_tensor(call, &t.x, "x", &desc->x, dtype, m, k) && kiln_check_apart(call, t.y, t.x, false) &&
          kiln_check_tensor(call, &t.w, "w", &desc->w, dtype, n, k) && kiln_check_apart(call, t.y, t.w, false) &&
          kiln_check_optional(call, &t.bias, "bias", &desc->bias, dtype, 1, n) &&
          kiln_check_apart(call, t.y, t.bias, false) &&
          kiln_check_optional(call, &t.residual, "residual", &desc->residual, dtype, m, n) &&
          kiln_check_apart(call, t.y, t.residual, true)))
        return false;
    fill_linear_args(args, desc, &t);
    return m > 0;
}

bool kiln_lower_linear(kiln_call *call, const kiln_linear_desc *desc)
{
    static const kiln_form form = {"linear", "", ""};
    kiln_gemm_args args;
    if (!lower_plain_linear(&args, desc) && !lower_any_linear(call, &args, desc))
        return call->status == KILN_OK;
    kiln_step step;
    kiln_start_step(&step, &form, &args.launch, sizeof args, desc->x.dtype);
    step.math = desc->math;
    step.activation = desc->activation;
    step.slope = desc->slope;
    return kiln_submit(call, &step);
}

#include "fused.h"

bool kiln_lower_matmul(kiln_call *call, const kiln_matmul_desc *desc)
{
    static const kiln_form forms[] = {{"matmul", "plain", ""}, {"matmul", "transposed", ""}};
    const kiln_dtype dtype = desc->a.dtype;
    const int64_t batch = desc->batch, m = desc->m, n = desc->n, k = desc->k;
    const int64_t b_rows = desc->transpose_b ? n : k, b_columns = desc->transpose_b ? k : n;
    kiln_tensor a, b, y;
    if (!(kiln_check_size(call, "batch", batch, 0, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "m", m, 0, KILN_MAX_EXTENT) && kiln_check_size(call, "n", n, 1, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "k", k, 1, KILN_MAX_EXTENT) && kiln_check_dtype(call, "a", dtype, false) &&
          kiln_check_math(call, desc->math, dtype) && kiln_check_tensor(call, &a, "a", &desc->a, dtype, batch * m, k) &&
          kiln_check_tensor(call, &b, "b", &desc->b, dtype, batch * b_rows, b_columns) &&
          kiln_check_tensor(call, &y, "y", &desc->y, dtype, batch * m, n) && kiln_check_apart(call, y, a, false) &&
          kiln_check_apart(call, y, b, false)))
        return false;
    if (batch == 0 || m == 0)
        return true;

    kiln_gemm_args args = {.output = kiln_output_of(y, (kiln_tensor){0}, false)};
    kiln_start_gemm(&args, dtype, m, n, k, a, b);
    args.batches = (uint32_t)batch;
    args.w_batch_bytes = (uint64_t)b_rows * b.row_bytes;
    args.y_batch_bytes = (uint64_t)m * y.row_bytes;
    args.alpha = kiln_real_of(dtype, desc->alpha);
    kiln_step step;
    kiln_start_step(&step, &forms[desc->transpose_b], &args.launch, sizeof args, dtype);
    step.math = desc->math;
    return kiln_submit(call, &step);
}

/* What operations with the fused epilogue share. */
#ifndef KILN_FUSED_H
#define KILN_FUSED_H

#include "operations.h"

static inline bool kiln_check_math(kiln_call *call, kiln_math math, kiln_dtype dtype)
{
    return math == KILN_MATH_DEFAULT ||
           (kiln_check_enum(call, "math", (int)math, KILN_MATH_TF32) &&
            (dtype == KILN_F32 ||
             kiln_invalid(call, "math is tf32, which is a mode of f32, but the data is %s", kiln_dtype_name(dtype))));
}

static inline kiln_output_args kiln_output_of(kiln_tensor y, kiln_tensor residual, bool residual_after)
{
    return (kiln_output_args){
        .y = kiln_address(y),
        .residual = kiln_address(residual),
        .y_row_bytes = y.row_bytes,
        .residual_row_bytes = residual.row_bytes,
        .residual_after = residual_after,
        .y_alignment = kiln_alignment(y.start | y.row_bytes | residual.start | residual.row_bytes),
    };
}

/* One product y = x * transpose(w), whose channel and output fields are the caller's to set. */
static inline void kiln_start_gemm(kiln_gemm_args *args, kiln_dtype dtype, int64_t m, int64_t n, int64_t k,
                                   kiln_tensor x, kiln_tensor w)
{
    args->m = (uint32_t)m;
    args->n = (uint32_t)n;
    args->k = (uint32_t)k;
    args->batches = 1;
    args->x = kiln_address(x);
    args->w = kiln_address(w);
    args->x_row_bytes = x.row_bytes;
    args->w_row_bytes = w.row_bytes;
    args->x_batch_bytes = (uint64_t)m * x.row_bytes;
    args->w_batch_bytes = (uint64_t)n * w.row_bytes;
    args->y_batch_bytes = 0;
    args->alpha = kiln_real_of(dtype, 1);
}

#endif

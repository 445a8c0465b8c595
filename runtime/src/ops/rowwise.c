/* Softmax and the norms, which share their kernels' shape: templates/lib/rowwise.lua. */
#include <float.h>

#include "team.h"

/* Elements that a thread holds, when it reads them in vectors and when one by one. */
#define KILN_HELD_IN_VECTORS 16
#define KILN_HELD_SINGLY 8

static bool check_rowwise(kiln_call *call, int64_t rows, int64_t columns, const kiln_operand *input,
                          const kiln_operand *output, kiln_tensor *x, kiln_tensor *y)
{
    return kiln_check_size(call, "rows", rows, 0, INT64_MAX) &&
           kiln_check_size(call, "columns", columns, 1, KILN_MAX_EXTENT) &&
           kiln_check_dtype(call, "x", input->dtype, false) &&
           kiln_check_tensor(call, x, "x", input, input->dtype, rows, columns) &&
           kiln_check_tensor(call, y, "y", output, input->dtype, rows, columns) && kiln_check_apart(call, *y, *x, true);
}

/* `args` comes with the sizes and what only a norm has. */
static bool submit_rowwise(kiln_call *call, const kiln_form *form, kiln_dtype dtype, kiln_rowwise_args *args,
                           const kiln_tensor *x, const kiln_tensor *y)
{
    if (args->rows == 0)
        return true;
    args->x = kiln_address(*x);
    args->y = kiln_address(*y);
    args->x_row_bytes = x->row_bytes;
    args->y_row_bytes = y->row_bytes;
    args->alignment =
        kiln_alignment(x->width | x->start | x->row_bytes | y->start | y->row_bytes | (uintptr_t)args->residual |
                       args->residual_row_bytes | (uintptr_t)args->gamma | (uintptr_t)args->beta);
    const uint64_t vectors_held = KILN_HELD_IN_VECTORS * kiln_element_bytes(dtype) / KILN_VECTOR_BYTES;
    args->team = args->alignment == KILN_VECTOR_BYTES
                     ? kiln_team_of(args->rows, x->width / KILN_VECTOR_BYTES, vectors_held, 4)
                     : kiln_team_of(args->rows, args->columns, KILN_HELD_SINGLY, 32);
    kiln_step step;
    kiln_start_step(&step, form, &args->launch, sizeof *args, dtype);
    return kiln_submit(call, &step);
}

bool kiln_lower_softmax(kiln_call *call, const kiln_softmax_desc *desc)
{
    static const kiln_form form = {"softmax", "", ""};
    kiln_rowwise_args args = {.rows = (uint64_t)desc->rows, .columns = (uint32_t)desc->columns};
    kiln_tensor x, y;
    return check_rowwise(call, desc->rows, desc->columns, &desc->x, &desc->y, &x, &y) &&
           submit_rowwise(call, &form, desc->x.dtype, &args, &x, &y);
}

bool kiln_lower_norm(kiln_call *call, const kiln_norm_desc *desc)
{
    static const kiln_form form = {"norm", "", ""};
    const kiln_dtype dtype = desc->x.dtype;
    const int64_t rows = desc->rows, columns = desc->columns;
    kiln_tensor x, residual, gamma, beta, y;
    if (!(kiln_check_enum(call, "kind", (int)desc->kind, KILN_RMS_NORM) &&
          check_rowwise(call, rows, columns, &desc->x, &desc->y, &x, &y) &&
          kiln_check_optional(call, &residual, "residual", &desc->residual, dtype, rows, columns) &&
          kiln_check_apart(call, y, residual, true) &&
          kiln_check_tensor(call, &gamma, "gamma", &desc->gamma, dtype, 1, columns) &&
          kiln_check_apart(call, y, gamma, false) &&
          kiln_check_optional(call, &beta, "beta", &desc->beta, dtype, 1, columns) &&
          kiln_check_apart(call, y, beta, false)))
        return false;
    if (!(desc->epsilon >= 0 && desc->epsilon <= FLT_MAX))
        return kiln_invalid(call, "epsilon is %g, and must be finite in f32 and not negative", desc->epsilon);

    kiln_rowwise_args args = {
        .rows = (uint64_t)rows,
        .columns = (uint32_t)columns,
        .residual = kiln_address(residual),
        .residual_row_bytes = residual.row_bytes,
        .gamma = kiln_address(gamma),
        .beta = kiln_address(beta),
        .epsilon = (float)desc->epsilon,
        .centres = desc->kind == KILN_LAYER_NORM,
    };
    return submit_rowwise(call, &form, dtype, &args, &x, &y);
}

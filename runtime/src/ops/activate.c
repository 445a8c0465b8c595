#include "operations.h"

bool kiln_lower_activate(kiln_call *call, const kiln_activate_desc *desc)
{
    static const kiln_form form = {"activation", "", ""};
    const kiln_dtype dtype = desc->x.dtype;
    kiln_tensor x, y;
    if (!(kiln_check_size(call, "rows", desc->rows, 0, INT64_MAX) &&
          kiln_check_size(call, "columns", desc->columns, 0, INT64_MAX) && kiln_check_dtype(call, "x", dtype, true) &&
          kiln_check_tensor(call, &x, "x", &desc->x, dtype, desc->rows, desc->columns) &&
          kiln_check_tensor(call, &y, "y", &desc->y, dtype, desc->rows, desc->columns) &&
          kiln_check_apart(call, y, x, true)))
        return false;
    const uint64_t count = (uint64_t)desc->rows * (uint64_t)desc->columns;
    if (count == 0)
        return true;

    const bool is_packed = desc->rows == 1 || (x.row_bytes == x.width && y.row_bytes == y.width);
    kiln_activation_args args = {
        .count = count,
        .rows = is_packed ? 1 : (uint64_t)desc->rows,
        .columns = is_packed ? count : (uint64_t)desc->columns,
        .x = kiln_address(x),
        .y = kiln_address(y),
        .x_row_bytes = x.row_bytes,
        .y_row_bytes = y.row_bytes,
    };
    args.short_columns = kiln_divisor_of(count <= INT32_MAX ? args.columns : 1);
    kiln_step step;
    kiln_start_step(&step, &form, &args.launch, sizeof args, dtype);
    step.activation = desc->activation;
    step.slope = desc->slope;
    return kiln_submit(call, &step);
}

#include "walk.h"

bool kiln_lower_cast(kiln_call *call, const kiln_cast_desc *desc)
{
    static const kiln_form forms[] = {
        {"cast", "to_f32", ""}, {"cast", "to_f16", ""}, {"cast", "to_bf16", ""}, {"cast", "to_f64", ""}};
    const int64_t shape[] = {desc->rows, desc->columns};
    kiln_cast_args args = {0};
    kiln_strided x, y;
    if (!(kiln_check_size(call, "rows", desc->rows, 0, INT64_MAX) &&
          kiln_check_size(call, "columns", desc->columns, 0, INT64_MAX) &&
          kiln_check_dtype(call, "x", desc->x.dtype, true) && kiln_check_dtype(call, "y", desc->y.dtype, true) &&
          kiln_start_walk(call, &args.walk, shape, 2) &&
          kiln_check_strided(call, &x, "x", &desc->x, desc->x.dtype, shape, 2) &&
          kiln_check_strided(call, &y, "y", &desc->y, desc->y.dtype, shape, 2) &&
          kiln_check_apart(call, y.tensor, x.tensor, false)))
        return false;
    if (args.walk.count == 0)
        return true;

    for (int axis = 1; axis >= 0; axis--)
        kiln_add_axis(&args.walk, shape[axis], y.bytes[axis], x.bytes[axis], 0);
    args.walk.y = kiln_address(y.tensor);
    args.walk.x = kiln_address(x.tensor);
    kiln_finish_walk(&args.walk, y.bytes[1], x.bytes[1]);
    return kiln_submit_plain(call, &forms[desc->y.dtype - KILN_F32], &args.launch, sizeof args, desc->x.dtype);
}

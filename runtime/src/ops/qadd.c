#include "quantized.h"
#include "walk.h"

#define DESC kiln_qadd_desc

static const kiln_attribute_spec qadd_attributes[] = {
    {SIZE_UP_TO(rows, 0, INT64_MAX)}, {SIZE_UP_TO(columns, 0, INT64_MAX)}, ACTIVATION_ATTRIBUTES,
    SCALE_AND_ZERO(a_scaling, "a"),   SCALE_AND_ZERO(b_scaling, "b"),      SCALE_AND_ZERO(y_scaling, "y"),
};

static const kiln_tensor_spec qadd_tensors[] = {
    {TENSOR(a, INPUT), SHAPE(MERGED(rows), AXIS(columns)), .may_be_output = true},
    {TENSOR(b, INPUT), SHAPE(MERGED(rows), AXIS(columns)), .is_optional = true, .may_be_output = true},
    {TENSOR(y, OUTPUT), SHAPE(MERGED(rows), AXIS(columns)), .is_written = true},
};

static bool lower_qadd(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const bool has_b = kiln_is_present(&desc->b);
    if (!kiln_check_scaling(call, "a_scaling", desc->a_scaling, desc->a.dtype) ||
        (has_b && !kiln_check_scaling(call, "b_scaling", desc->b_scaling, desc->b.dtype)) ||
        !kiln_check_scaling(call, "y_scaling", desc->y_scaling, desc->y.dtype))
        return false;
    const kiln_strided a = kiln_strided_of(problem, &desc->a), b = kiln_strided_of(problem, &desc->b);
    const kiln_strided y = kiln_strided_of(problem, &desc->y);
    kiln_qadd_args args = {
        .walk = kiln_start_walk(&y, &a, &b),
        .a = kiln_bytes_of(desc->a_scaling.scale, desc->a_scaling.zero, desc->a.dtype),
        .sum = kiln_bytes_of(1 / desc->y_scaling.scale, desc->y_scaling.zero, desc->y.dtype),
    };
    if (has_b)
        args.b = kiln_bytes_of(desc->b_scaling.scale, desc->b_scaling.zero, desc->b.dtype);
    kiln_add_axis(&args.walk, desc->columns, y.bytes[1], a.bytes[1], b.bytes[1]);
    kiln_add_axis(&args.walk, desc->rows, y.bytes[0], a.bytes[0], b.bytes[0]);
    kiln_finish_walk(&args.walk, y.tensor.element_bytes, 1);
    return kiln_submit_activated(call, problem, &args.launch, sizeof args, desc->activation, desc->slope);
}

const kiln_operation kiln_qadd_operation = {OPERATION(KILN_OP_QADD, qadd), ONLY_FORM(QADD), .limits_output = true,
                                            .is_elementwise = true};

PUBLIC_FUNCTION(qadd)

#undef DESC

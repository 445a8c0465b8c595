#include "quantized.h"
#include "walk.h"

#define DESC kiln_quantize_desc

static const kiln_form quantize_forms[] = {KILN_FORM_QUANTIZE_STATIC, KILN_FORM_QUANTIZE_DYNAMIC};

static const kiln_attribute_spec quantize_attributes[] = {
    {SIZE_UP_TO(rows, 0, INT64_MAX)},
    {SIZE_UP_TO(columns, 0, INT64_MAX)},
    {ATTRIBUTE(dynamic, FLAG), .key = "dynamic"},
    SCALE_AND_ZERO(y_scaling, "y"),
};

static const kiln_tensor_spec quantize_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(MERGED(rows), AXIS(columns))},
    {TENSOR(scale, SUM), SHAPE(DERIVED_AT(0)), .is_written = true, .may_be_unused = true},
    {TENSOR(zero, ANY_BYTE), SHAPE(DERIVED_AT(0)), .is_written = true, .may_be_unused = true},
    {TENSOR(y, ANY_BYTE), SHAPE(MERGED(rows), AXIS(columns)), .is_written = true},
};

static bool check_quantize(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    problem->form = &quantize_forms[desc->dynamic];
    problem->derived[0] = desc->dynamic;
    return !desc->dynamic || (desc->y_scaling.scale == 1 && desc->y_scaling.zero == 0) ||
           kiln_invalid(call, "y_scaling is set, but a dynamic quantisation finds its own");
}

static bool lower_quantize(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    if (desc->dynamic && desc->zero.dtype != desc->y.dtype)
        return kiln_invalid(call, "zero has %s, and must have %s as y does", kiln_dtype_name(desc->zero.dtype),
                            kiln_dtype_name(desc->y.dtype));
    if (!kiln_check_scaling(call, "y_scaling", desc->y_scaling, desc->y.dtype))
        return false;
    const kiln_strided x = kiln_strided_of(problem, &desc->x), y = kiln_strided_of(problem, &desc->y);
    kiln_quantize_args args = {
        .walk = kiln_start_walk(&y, &x, NULL),
        .bytes = kiln_bytes_of(desc->y_scaling.scale, desc->y_scaling.zero, desc->y.dtype),
        .tiles = 1,
        .found_scale = desc->scale.data,
        .found_zero = desc->zero.data,
    };
    kiln_add_axis(&args.walk, desc->columns, y.bytes[1], x.bytes[1], 0);
    kiln_add_axis(&args.walk, desc->rows, y.bytes[0], x.bytes[0], 0);
    kiln_finish_walk(&args.walk, 1, x.tensor.element_bytes);
    return kiln_submit_args(call, problem, &args.launch, sizeof args);
}

const kiln_operation kiln_quantize_operation = {OPERATION(KILN_OP_QUANTIZE, quantize), .form = quantize_forms,
                                                .check = check_quantize, .limits_output = true};

PUBLIC_FUNCTION(quantize)

#undef DESC

#include "walk.h"

#define DESC kiln_cast_desc

static const kiln_form cast_forms[] = {[KILN_F32] = KILN_FORM_CAST_TO_F32,
                                       [KILN_F16] = KILN_FORM_CAST_TO_F16,
                                       [KILN_BF16] = KILN_FORM_CAST_TO_BF16,
                                       [KILN_F64] = KILN_FORM_CAST_TO_F64};
static const kiln_form integer_cast_form = KILN_FORM_INTEGER_CAST;

/* What the checks go by, since the forms between them take every dtype. */
static const kiln_form any_cast_form = {"cast", "", "", KILN_UNIFORM_PRECISIONS, 0};

static const kiln_attribute_spec cast_attributes[] = {
    {SIZE_UP_TO(rows, 0, INT64_MAX)},
    {SIZE_UP_TO(columns, 0, INT64_MAX)},
};

static const kiln_tensor_spec cast_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(MERGED(rows), AXIS(columns))},
    {TENSOR(y, CONVERTED), SHAPE(MERGED(rows), AXIS(columns)), .is_written = true},
};

static bool lower_cast(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const kiln_strided x = kiln_strided_of(problem, &desc->x), y = kiln_strided_of(problem, &desc->y);
    kiln_integer_cast_args args = {.walk = kiln_start_walk(&y, &x, NULL), .y_dtype = desc->y.dtype};
    kiln_add_axis(&args.walk, desc->columns, y.bytes[1], x.bytes[1], 0);
    kiln_add_axis(&args.walk, desc->rows, y.bytes[0], x.bytes[0], 0);
    kiln_finish_walk(&args.walk, y.tensor.element_bytes, x.tensor.element_bytes);

    static_assert(offsetof(kiln_integer_cast_args, y_dtype) == sizeof(kiln_cast_args), "one block for both");
    const bool is_between_floats = desc->x.dtype <= KILN_F64 && desc->y.dtype <= KILN_F64;
    const kiln_form *form = is_between_floats ? &cast_forms[desc->y.dtype] : &integer_cast_form;
    kiln_step step = kiln_step_of(problem, form, &args.launch, sizeof args);
    return kiln_submit(call, &step);
}

const kiln_operation kiln_cast_operation = {OPERATION(KILN_OP_CAST, cast), .form = &any_cast_form,
                                            .limits_output = true, .is_elementwise = true};

PUBLIC_FUNCTION(cast)

#undef DESC

#include "packed.h"

#define DESC kiln_packed_embedding_desc

static const kiln_form packed_embedding_forms[] = {KILN_FORM_PACKED_EMBEDDING_INT4, KILN_FORM_PACKED_EMBEDDING_INT8};

static const kiln_attribute_spec packed_embedding_attributes[] = {
    {SIZE(count, 0)},
    {SIZE(vocabulary, 1)},
    {SIZE(features, 1), .key = "features", .is_required = true},
    PACKING_ATTRIBUTES,
};

static const kiln_tensor_spec packed_embedding_tensors[] = {
    PACKED_SCALES(AXIS(vocabulary)),
    PACKED_WORDS(AXIS(vocabulary)),
    PACKED_ZEROS(AXIS(vocabulary)),
    {TENSOR(ids, INDEX), SHAPE(MERGED(count))},
    {TENSOR(y, OUTPUT), SHAPE(MERGED(count), AXIS(features)), .is_written = true},
};

static bool check_packed_embedding(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    return kiln_check_packed_problem(call, problem, "w", &desc->w, desc->features);
}

static bool lower_packed_embedding(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const kiln_tensor w = kiln_tensor_of(problem, &desc->w.words);
    kiln_packed_embedding_args args = {
        .count = (uint32_t)desc->count,
        .features = (uint32_t)desc->features,
        .vocabulary = (uint32_t)desc->vocabulary,
        .ids = desc->ids.data,
        .w = kiln_address(w),
        .w_row_bytes = w.row_bytes,
        .packing = kiln_packing_of(problem, &desc->w),
        .output = kiln_output_of(kiln_tensor_of(problem, &desc->y), (kiln_tensor){0}, false),
    };
    return kiln_submit_args(call, problem, &args.launch, sizeof args);
}

const kiln_operation kiln_packed_embedding_operation = {OPERATION(KILN_OP_PACKED_EMBEDDING, packed_embedding),
                                                        .form = packed_embedding_forms, .check = check_packed_embedding,
                                                        .limits_output = true};

PUBLIC_FUNCTION(packed_embedding)

#undef DESC

#include "projection.h"
#include "tokens.h"

#define DESC kiln_decode_qkv_desc

static const kiln_form decode_qkv_forms[] = {KILN_FORM_DECODE_QKV_PLAIN, KILN_FORM_DECODE_QKV_INT4,
                                             KILN_FORM_DECODE_QKV_INT8};

static const kiln_attribute_spec decode_qkv_attributes[] = {
    {SIZE(batch, 0)},
    {SIZE(tokens, 0)},
    {SIZE(heads, 1), .key = "heads", .is_required = true},
    {SIZE(key_heads, 1), .key = "key_heads", .is_required = true},
    {SIZE(head_size, 2), .key = "head_size", .is_required = true},
    {SIZE(capacity, 1)},
    {SIZE(position, 0), .key = "position"},
    {ENUM(pairing, "half_split", "interleaved"), .key = "pairing"},
    PROJECTION_ATTRIBUTES,
};

enum { QKV_HEAD_PAIRS = PROJECTION_EXTENTS }; /* one more derived extent */

#define QKV_CACHE \
    SHAPE(AXIS(batch), AXIS(key_heads), AXIS(capacity), AXIS(head_size)), .is_written = true, .updated_cases = 1

static const kiln_tensor_spec decode_qkv_tensors[] = {
    {TENSOR(x, INPUT), SHAPE(AXIS(batch), AXIS(tokens), AXIS(in_features))},
    PROJECTION_TENSORS,
    {TENSOR(cos, SUM), SHAPE(AXIS(capacity), DERIVED_AT(QKV_HEAD_PAIRS))},
    {TENSOR(sin, SUM), SHAPE(AXIS(capacity), DERIVED_AT(QKV_HEAD_PAIRS))},
    {TENSOR(lengths, INDEX), SHAPE(AXIS(batch)), .is_optional = true},
    {TENSOR(k_cache, OUTPUT), QKV_CACHE},
    {TENSOR(v_cache, OUTPUT), QKV_CACHE},
    {TENSOR(q, OUTPUT), SHAPE(AXIS(batch), AXIS(tokens), PRODUCT(heads, head_size)), .is_written = true},
};

static bool check_decode_qkv(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const int64_t w_rows[] = {desc->heads + 2 * desc->key_heads, desc->head_size};
    if (desc->head_size % 2)
        return kiln_invalid(call, "head_size is %" PRId64 ", and must be even", desc->head_size);
    problem->derived[QKV_HEAD_PAIRS] = desc->head_size / 2;
    return kiln_check_room(call, desc->position, desc->tokens, "capacity", desc->capacity) &&
           kiln_check_product(call, "the number of rows of the weights", w_rows, KILN_COUNT(w_rows), KILN_MAX_EXTENT) &&
           kiln_check_projection(call, problem, PROJECTION_OF(desc), w_rows[0] * w_rows[1]);
}

static bool lower_decode_qkv(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const int64_t head_pairs = problem->derived[QKV_HEAD_PAIRS];
    const int64_t distance = desc->pairing == KILN_PAIRS_HALF_SPLIT ? head_pairs : 1;
    kiln_decode_qkv_args args = {
        .projection = kiln_projection_args_of(problem, PROJECTION_OF(desc), desc->batch * desc->tokens, distance),
        .heads = (uint32_t)desc->heads,
        .key_heads = (uint32_t)desc->key_heads,
        .head_pairs = kiln_divisor_of((uint64_t)head_pairs),
        .tokens = kiln_divisor_of((uint64_t)desc->tokens),
        .position = (uint32_t)desc->position,
        .limit = (uint32_t)desc->capacity,
        .lengths = desc->lengths.data,
        .cos = desc->cos.data,
        .cos_row_bytes = kiln_tensor_of(problem, &desc->cos).row_bytes,
        .sin = desc->sin.data,
        .sin_row_bytes = kiln_tensor_of(problem, &desc->sin).row_bytes,
        .q = desc->q.data,
        .q_row_bytes = kiln_tensor_of(problem, &desc->q).row_bytes,
        .k_cache = desc->k_cache.data,
        .k_row_bytes = kiln_tensor_of(problem, &desc->k_cache).row_bytes,
        .v_cache = desc->v_cache.data,
        .v_row_bytes = kiln_tensor_of(problem, &desc->v_cache).row_bytes,
    };
    return kiln_submit_args(call, problem, &args.launch, sizeof args);
}

const kiln_operation kiln_decode_qkv_operation = {OPERATION(KILN_OP_DECODE_QKV, decode_qkv), .form = decode_qkv_forms,
                                                  .check = check_decode_qkv, .limits_output = true};

PUBLIC_FUNCTION(decode_qkv)

#undef DESC

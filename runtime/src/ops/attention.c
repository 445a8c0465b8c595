#include <float.h>

#include "head_matrices.h"

#define DESC kiln_attention_desc

static const kiln_attribute_spec attention_attributes[] = {
    {ENUM(layout, "batched", "interleaved"), .key = "head_layout", .selects_case = true},
    {SIZE(batch, 0)},
    {SIZE(heads, 1), .key = "heads", .key_cases = 1 << KILN_HEADS_INTERLEAVED, .is_required = true},
    {SIZE(key_heads, 1)},
    {SIZE(queries, 0)},
    {SIZE(keys, 0)},
    {SIZE(head_size, 1)},
    {ATTRIBUTE(scale, REAL), .key = "scale"},
    {ATTRIBUTE(causal, FLAG), .key = "causal"},
    {ATTRIBUTE(causal_offset, INT64), .key = "causal_offset"},
    {SIZE(value_size, 0)},
    {SIZE(mask_batch, 0)},
    {SIZE(mask_heads, 0)},
    {SIZE(mask_queries, 0)},
    {SIZE(window, 0), .key = "window"},
    {SIZE_UP_TO(k_strides.head, 0, INT64_MAX)},
    {SIZE_UP_TO(k_strides.batch, 0, INT64_MAX)},
    {SIZE_UP_TO(v_strides.head, 0, INT64_MAX)},
    {SIZE_UP_TO(v_strides.batch, 0, INT64_MAX)},
    {SIZE(length_offset, 0), .key = "length_offset"},
    {ATTRIBUTE(mask_absorbs, FLAG), .key = "mask_absorbs"},
};

/* The extents whose field may be zero for a default. A WIDTH is that of an interleaved row. */
enum { VALUE_SIZE, V_WIDTH, Y_WIDTH, MASK_BATCH, MASK_HEADS, MASK_QUERIES };

#define HEAD_MATRICES(heads, sequence)                                                                \
    SHAPE(AXIS(batch), AXIS(heads), AXIS(sequence), AXIS(head_size), OR, AXIS(batch), AXIS(sequence), \
          PRODUCT(heads, head_size))
#define VALUE_MATRICES(heads, sequence, width)                                                               \
    SHAPE(AXIS(batch), AXIS(heads), AXIS(sequence), DERIVED_AT(VALUE_SIZE), OR, AXIS(batch), AXIS(sequence), \
          DERIVED_AT(width))

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK, ATTENTION_LENGTHS, ATTENTION_Y };

static const kiln_tensor_spec attention_tensors[] = {
    [ATTENTION_Q] = {TENSOR(q, INPUT), HEAD_MATRICES(heads, queries)},
    [ATTENTION_K] = {TENSOR(k, INPUT), HEAD_MATRICES(key_heads, keys)},
    [ATTENTION_V] = {TENSOR(v, INPUT), VALUE_MATRICES(key_heads, keys, V_WIDTH)},
    [ATTENTION_MASK] = {TENSOR(mask, MASK),
                        SHAPE(DERIVED_AT(MASK_BATCH), DERIVED_AT(MASK_HEADS), DERIVED_AT(MASK_QUERIES), AXIS(keys)),
                        .is_optional = true},
    [ATTENTION_LENGTHS] = {TENSOR(lengths, INDEX), SHAPE(AXIS(batch)), .is_optional = true},
    [ATTENTION_Y] = {TENSOR(y, OUTPUT), VALUE_MATRICES(heads, queries, Y_WIDTH), .is_written = true},
};

/* The square root comes from Newton's method, which falls to it from above, because the runtime does not link libm. */
double kiln_attention_scale(int64_t head_size)
{
    double size = head_size > 1 ? (double)head_size : 1, root = size, previous;
    do {
        previous = root;
        root = (root + size / root) / 2;
    } while (root < previous);
    return 1 / previous;
}

static bool check_attention_divisor(kiln_call *call, const char *name, int64_t part, int64_t whole, const char *unit)
{
    return whole % part == 0 || kiln_invalid(call, "%s is %" PRId64 ", and must divide the %" PRId64 " %s%s", name,
                                             part, whole, unit, kiln_plural(whole));
}

static bool check_mask_axis(kiln_call *call, const char *axis, int64_t extent, int64_t whole)
{
    return extent <= 1 || extent == whole ||
           kiln_invalid(call, "mask_%s is %" PRId64 ", and must be 1, or %" PRId64 " like %s", axis, extent, whole,
                        axis);
}

static bool check_attention(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    int64_t *derived = problem->derived;
    derived[VALUE_SIZE] = desc->value_size ? desc->value_size : desc->head_size;
    derived[V_WIDTH] = desc->key_heads * derived[VALUE_SIZE];
    derived[Y_WIDTH] = desc->heads * derived[VALUE_SIZE];
    derived[MASK_BATCH] = desc->mask_batch ? desc->mask_batch : desc->batch;
    derived[MASK_HEADS] = desc->mask_heads ? desc->mask_heads : 1;
    derived[MASK_QUERIES] = desc->mask_queries ? desc->mask_queries : 1;
    return check_attention_divisor(call, "key_heads", desc->key_heads, desc->heads, "head") &&
           (!desc->mask_batch ||
            check_attention_divisor(call, "mask_batch", desc->mask_batch, desc->batch, "sequence")) &&
           check_mask_axis(call, "heads", desc->mask_heads, desc->heads) &&
           check_mask_axis(call, "queries", desc->mask_queries, desc->queries) &&
           kiln_check_size(call, "queries * heads / key_heads", desc->queries * (desc->heads / desc->key_heads), 0,
                           KILN_MAX_EXTENT) &&
           ((desc->scale >= -FLT_MAX / 2 && desc->scale <= FLT_MAX / 2) ||
            kiln_invalid(call, "scale is %g, and must be finite in f32 even when doubled", desc->scale));
}

/* ---- Where q, k, v and y lie ---- */

static kiln_head_strides given_head_strides(const DESC *desc, int index)
{
    return index == ATTENTION_K ? desc->k_strides : index == ATTENTION_V ? desc->v_strides : (kiln_head_strides){0, 0};
}

static kiln_head_matrices head_matrices(const kiln_problem *problem, int index)
{
    const DESC *desc = problem->desc;
    const bool is_of_keys = index == ATTENTION_K || index == ATTENTION_V;
    return kiln_head_matrices_of(kiln_operand_of(problem, &attention_tensors[index]), desc->layout,
                                 given_head_strides(desc, index), is_of_keys ? desc->key_heads : desc->heads,
                                 is_of_keys ? desc->keys : desc->queries,
                                 index <= ATTENTION_K ? desc->head_size : problem->derived[VALUE_SIZE]);
}

/* A tensor with strides is checked twice: its first row for the pitch, and then all of it as one row, which runs from
 * its first element to its last. */
static bool check_attention_tensor(kiln_call *call, kiln_problem *problem, int index)
{
    const DESC *desc = problem->desc;
    const kiln_head_strides given = given_head_strides(desc, index);
    if (!(given.head || given.batch) || !desc->batch || !desc->keys)
        return kiln_check_tensor(call, problem, index);

    const kiln_head_matrices m = head_matrices(problem, index);
    const kiln_tensor_spec *spec = &attention_tensors[index];
    const kiln_dtype dtype = kiln_dtype_of(problem, spec);
    const kiln_matrix first_row = {1, (int64_t)m.row_width};
    const uint64_t span = kiln_saturated_offset((uint64_t)desc->batch - 1, m.batch_stride, kiln_sequence_span(&m));
    const kiln_operand flat = {m.operand->data, m.operand->bytes, m.operand->dtype, 0};
    kiln_tensor *tensor = &problem->tensors[index];
    return kiln_check_operand(call, tensor, spec->name, m.operand, dtype, first_row) &&
           kiln_check_operand(call, tensor, spec->name, &flat, dtype, (kiln_matrix){1, (int64_t)span});
}

/* Returns the bits that decide its alignment. */
static uint64_t place_head_tensor(kiln_head_tensor_args *args, const kiln_problem *problem, int index)
{
    const kiln_head_matrices m = head_matrices(problem, index);
    return kiln_place_head_matrices(args, &m, problem->tensors[ATTENTION_Q].element_bytes);
}

/* ---- Lowering ---- */

/* Further than any position can be from any key, even with a length and an offset added, and far from overflowing. */
#define KILN_FAR_KEY (INT64_C(1) << 40)

/* Each query sees the `window` keys below its limit, which is first_visible for query 0. */
static void set_visible_keys(kiln_attention_args *args, const DESC *desc)
{
    int64_t position = desc->causal_offset;
    position = position < -KILN_FAR_KEY ? -KILN_FAR_KEY : position > KILN_FAR_KEY ? KILN_FAR_KEY : position;
    args->length_offset = desc->keys;
    if (kiln_is_present(&desc->lengths)) {
        args->length_offset = desc->length_offset;
        position += desc->length_offset - desc->queries;
    }
    args->first_visible = desc->causal ? position + 1 : desc->window ? position + desc->window : KILN_FAR_KEY;
    args->window = !desc->window ? 2 * KILN_FAR_KEY : desc->causal ? desc->window : 2 * desc->window - 1;
    args->keys_per_query = (uint32_t)(args->window < desc->keys ? args->window : desc->keys);
}

static const kiln_form *attention_form(const kiln_context *ctx, const kiln_problem *problem,
                                       const kiln_attention_args *args)
{
    static const kiln_form extended = KILN_FORM_EXTENDED_ATTENTION;
    const DESC *desc = problem->desc;
    const bool mask_is_plain = !args->mask_is_boolean && !args->mask_head_bytes && !args->mask_query_bytes &&
                               (args->mask_batch.value == 1 || args->mask_batch.value == args->batch);
    if (!mask_is_plain || args->value_size != args->head_size || desc->window || kiln_is_present(&desc->lengths))
        return &extended;

    /* Only the extended kernels have tensor cores for wide heads. A bundle without them falls back on `general`. */
    const bool is_wide = desc->head_size > 128 && desc->head_size <= 256 && desc->q.dtype != KILN_F32;
    const char *precision = kiln_first_precision(problem->precisions)->name;
    return is_wide && kiln_find_cell(ctx, &extended, "none", precision).count ? &extended : problem->form;
}

static bool lower_attention(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const int64_t *derived = problem->derived, group = desc->heads / desc->key_heads;
    kiln_attention_args args = {
        .rows = (uint32_t)(desc->queries * group),
        .keys = (uint32_t)desc->keys,
        .key_heads = (uint32_t)desc->key_heads,
        .batch = (uint32_t)desc->batch,
        .head_size = (uint32_t)desc->head_size,
        .value_size = (uint32_t)derived[VALUE_SIZE],
        .group = kiln_divisor_of((uint64_t)group),
        .scale = (float)desc->scale,
        .lengths = desc->lengths.data,
        .mask = desc->mask.data,
        .mask_batch = kiln_divisor_of(kiln_is_present(&desc->mask) ? (uint64_t)derived[MASK_BATCH] : 1),
        .mask_is_boolean = desc->mask.dtype == KILN_BOOL,
        .mask_absorbs = desc->mask_absorbs,
    };
    args.alignment = kiln_alignment(
        place_head_tensor(&args.q, problem, ATTENTION_Q) | place_head_tensor(&args.k, problem, ATTENTION_K) |
        place_head_tensor(&args.v, problem, ATTENTION_V) | place_head_tensor(&args.y, problem, ATTENTION_Y));
    set_visible_keys(&args, desc);

    const uint64_t query_bytes = problem->tensors[ATTENTION_MASK].row_bytes;
    const uint64_t head_bytes = query_bytes * (uint64_t)derived[MASK_QUERIES];
    args.mask_query_bytes = derived[MASK_QUERIES] > 1 ? query_bytes : 0;
    args.mask_head_bytes = derived[MASK_HEADS] > 1 ? head_bytes : 0;
    args.mask_row_bytes = derived[MASK_BATCH] > 1 ? head_bytes * (uint64_t)derived[MASK_HEADS] : 0;

    kiln_step step = kiln_step_of(problem, attention_form(call->ctx, problem, &args), &args.launch, sizeof args);
    step.needs_offset = desc->mask_absorbs ? offsetof(kiln_attention_args, mask_absorbs) : 0;
    return kiln_submit(call, &step);
}

const kiln_operation kiln_attention_operation = {OPERATION(KILN_OP_ATTENTION, attention), ONLY_FORM(ATTENTION),
                                                 .released_size = offsetof(DESC, value_size), .check = check_attention,
                                                 .check_tensor = check_attention_tensor};

PUBLIC_FUNCTION(attention)

#undef DESC

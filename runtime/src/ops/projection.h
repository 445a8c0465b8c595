/* What decode_linear and decode_qkv share: the norm of x, and its product with weights that are plain or packed. */
#ifndef KILN_PROJECTION_H
#define KILN_PROJECTION_H

#include "norms.h"
#include "packed.h"

/* The derived extents. Of the two kinds of weights, the one that a problem does not use has no columns. */
enum { PROJECTION_WORDS, PROJECTION_GROUPS, PROJECTION_PLAIN_COLUMNS, PROJECTION_ROWS, PROJECTION_EXTENTS };

/* The tensors that every table starts with. */
enum { PROJECTION_X, PROJECTION_GAMMA, PROJECTION_PLAIN, PROJECTION_PACKED };

/* clang-format off */
/* For a descriptor with the members that these name. The tensors follow x. */
#define PROJECTION_ATTRIBUTES \
    {SIZE(in_features, 1)}, \
    {ATTRIBUTE(epsilon, REAL), .key = "eps"}, \
    {ATTRIBUTE(packed.bits, INT), .key = "bits"}, \
    {SIZE(packed.group_size, KILN_GROUP_MULTIPLE), .key = "group_size"}
#define PROJECTION_SHAPE(columns) SHAPE(DERIVED_AT(PROJECTION_ROWS), DERIVED_AT(PROJECTION_##columns))
#define PROJECTION_TENSORS \
    {TENSOR(gamma, INPUT), SHAPE(AXIS(in_features)), .is_optional = true}, \
    {TENSOR(w, WEIGHT), PROJECTION_SHAPE(PLAIN_COLUMNS), .may_be_unused = true}, \
    {TENSOR(packed.words, INDEX), PROJECTION_SHAPE(WORDS), .key = "words", .may_be_unused = true}, \
    {TENSOR(packed.scales, WEIGHT), PROJECTION_SHAPE(GROUPS), .key = "scales", .may_be_unused = true}, \
    {TENSOR(packed.zeros, BYTES), PROJECTION_SHAPE(GROUPS), .key = "zeros", .is_optional = true}, \
    {TENSOR(bias, BIAS), SHAPE(DERIVED_AT(PROJECTION_ROWS)), .is_optional = true}
#define PROJECTION_OF(desc) \
    (kiln_projection){(desc)->in_features, (desc)->epsilon, &(desc)->packed, &(desc)->bias}
/* clang-format on */

typedef struct kiln_projection {
    int64_t in_features;
    double epsilon;
    const kiln_packed_weights *packed;
    const kiln_operand *bias;
} kiln_projection;

/* Sets the derived extents, and the form: the first is for plain weights, and the next two for 4 and 8 bits. */
static inline bool kiln_check_projection(kiln_call *call, kiln_problem *problem, kiln_projection projection,
                                         int64_t rows)
{
    const kiln_packed_weights *packed = projection.packed;
    if (!kiln_check_epsilon(call, projection.epsilon) ||
        !kiln_check_size(call, "the number of rows of the weights", rows, 1, KILN_MAX_EXTENT))
        return false;
    problem->derived[PROJECTION_ROWS] = rows;
    if (packed->bits == 0) {
        problem->derived[PROJECTION_PLAIN_COLUMNS] = projection.in_features;
        return true;
    }
    problem->form++;
    return kiln_check_packed_problem(call, problem, "packed", packed, projection.in_features);
}

/* Each row of the weights is paired with the one `distance` after or before it. */
static inline kiln_projection_args kiln_projection_args_of(const kiln_problem *problem, kiln_projection projection,
                                                           int64_t x_rows, int64_t distance)
{
    const kiln_tensor x = problem->tensors[PROJECTION_X], gamma = problem->tensors[PROJECTION_GAMMA];
    const kiln_tensor w = problem->tensors[projection.packed->bits ? PROJECTION_PACKED : PROJECTION_PLAIN];
    const int64_t w_rows = problem->derived[PROJECTION_ROWS];
    return (kiln_projection_args){
        .m = (uint32_t)x_rows,
        .pairs = (uint32_t)((w_rows + 1) / 2),
        .k = (uint32_t)projection.in_features,
        .n = (uint32_t)w_rows,
        .distance = kiln_divisor_of((uint64_t)distance),
        .alignment = kiln_alignment(x.start | x.row_bytes | x.width | gamma.start | w.start | w.row_bytes),
        .epsilon = (float)projection.epsilon,
        .reciprocal_k = (float)(1.0 / (double)projection.in_features),
        .x = kiln_address(x),
        .x_row_bytes = x.row_bytes,
        .gamma = kiln_address(gamma),
        .w = kiln_address(w),
        .w_row_bytes = w.row_bytes,
        .bias = projection.bias->data,
        .packing = kiln_packing_of(problem, projection.packed),
    };
}

#endif

/* What the operations on packed weights share. They are all optional, so it is all in the header. */
#ifndef KILN_PACKED_H
#define KILN_PACKED_H

#include "gemm.h"

#define KILN_GROUP_MULTIPLE 32

/* The entries for a descriptor's `w`, which has `rows` of them. They take the first two derived extents. */
/* clang-format off */
#define PACKING_ATTRIBUTES \
    {ATTRIBUTE(w.bits, INT), .key = "bits"}, {SIZE(w.group_size, KILN_GROUP_MULTIPLE), .key = "group_size"}
#define PACKED_SCALES(rows) {TENSOR(w.scales, WEIGHT), SHAPE(rows, DERIVED_AT(1)), .key = "scales"}
#define PACKED_WORDS(rows) {TENSOR(w.words, INDEX), SHAPE(rows, DERIVED_AT(0)), .key = "words"}
#define PACKED_ZEROS(rows) {TENSOR(w.zeros, BYTES), SHAPE(rows, DERIVED_AT(1)), .key = "zeros", .is_optional = true}
/* clang-format on */

/* `name` is that of the descriptor's field. */
static inline bool kiln_check_packing(kiln_call *call, const char *name, const kiln_packed_weights *w)
{
    if (w->bits != 4 && w->bits != 8)
        return kiln_invalid(call, "%s.bits is %d, and must be 4 or 8", name, w->bits);
    return w->group_size % KILN_GROUP_MULTIPLE == 0 ||
           kiln_invalid(call, "%s.group_size is %" PRId64 ", and must be a multiple of 32", name, w->group_size);
}

/* Checks the packing, and sets the derived extents and the form, which is one for 4 bits and the next for 8. */
static inline bool kiln_check_packed_problem(kiln_call *call, kiln_problem *problem, const char *name,
                                             const kiln_packed_weights *w, int64_t columns)
{
    if (!kiln_check_packing(call, name, w))
        return false;
    problem->form += w->bits == 8;
    problem->derived[0] = kiln_packed_words(w, columns);
    problem->derived[1] = kiln_packed_groups(w, columns);
    return true;
}

static inline kiln_packing_args kiln_packing_of(const kiln_problem *problem, const kiln_packed_weights *w)
{
    return (kiln_packing_args){
        .scales = w->scales.data,
        .zeros = w->zeros.data,
        .scales_row_bytes = kiln_tensor_of(problem, &w->scales).row_bytes,
        .zeros_row_bytes = kiln_tensor_of(problem, &w->zeros).row_bytes,
        .group_size = kiln_divisor_of((uint64_t)w->group_size),
    };
}

#endif

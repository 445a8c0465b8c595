#include "harness/sweep.h"

/* With an inner extent of 1, an operand's rows run along the middle axis. */
static struct tensor *input_around_axis(struct trial *t, kiln_operand *operand, const kiln_gather_desc *d,
                                        int64_t middle)
{
    return d->inner == 1 ? input_to_move(t, operand, d->outer, middle)
                         : input_to_move(t, operand, d->outer * middle, d->inner);
}

static kiln_gather_desc describe(struct trial *t, bool per_element, int64_t outer, int64_t extent, int64_t inner,
                                 int64_t count)
{
    kiln_gather_desc d = kiln_gather_defaults();
    d.per_element = per_element;
    d.outer = outer;
    d.extent = extent;
    d.inner = inner;
    d.count = count;
    const double *x = input_around_axis(t, &d.x, &d, extent)->values;
    const int64_t rows = inner == 1 ? outer : outer * count, columns = inner == 1 ? count : inner;
    struct bounded *want = output(t, &d.y, rows, columns);

    const kiln_dtype dtype = draw(t, 0, 1) ? KILN_I64 : KILN_I32;
    struct tensor *indices = input_as(t, dtype, &d.indices, per_element ? rows : 1, per_element ? columns : count);
    for (int64_t i = 0; i < indices->count; i++)
        set_value(indices, i, draw_index(t, dtype, extent));

    for (int64_t at = 0; at < rows * columns; at++) {
        const int64_t o = at / inner / count, i = at / inner % count, j = at % inner;
        const double index = indices->values[per_element ? at : i];
        const bool is_inside = index >= (double)-extent && index < (double)extent;
        want[at] = exact(is_inside ? x[(o * extent + ((int64_t)index + extent) % extent) * inner + j] : 0);
    }
    return d;
}

static void check(struct trial *t, bool per_element, int64_t outer, int64_t extent, int64_t inner, int64_t count)
{
    const kiln_gather_desc d = describe(t, per_element, outer, extent, inner, count);
    judge(t, &d.head, "%d of [%d][%d][%d] by %s%s", (int)count, (int)outer, (int)extent, (int)inner,
          kiln_dtype_name(d.indices.dtype), per_element ? ", per element" : "");
}

static void gather_takes_the_first_a_middle_and_the_last_axis_in_every_dtype(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_DTYPES | INTEGER_DTYPES))
        for (int per_element = 0; per_element < 2; per_element++) {
            check(t, per_element, 1, 9, 48, 40);
            check(t, per_element, 3, 7, 16, 21);
            check(t, per_element, 3, 7, 3, 21);
            check(t, per_element, 5, 33, 1, 48);
            check(t, per_element, 5, 1, 1, 1);
        }
}

static void gather_takes_an_empty_axis_anywhere_in_y(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    check(t, false, 0, 3, 8, 2);
    check(t, false, 2, 3, 0, 2);
    check(t, false, 2, 3, 8, 0);
    check(t, true, 2, 3, 1, 0);
}

static void gather_follows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (int round = 0; round < 12; round++) {
        const bool per_element = round % 3 == 2;
        const int64_t inner = round % 2 ? 1 : 16;
        draw_precision(t, "gather", ALL_DTYPES | INTEGER_DTYPES);
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
            const int64_t outer = draw(t, 1, 4), extent = draw(t, 1, 9), count = draw(t, 1, 20);
            check(t, per_element, outer, extent, inner == 1 ? 1 : friendly_multiple(t) * draw(t, 1, 9), count);
        }
        for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
            for (t->odd_one = 0; t->odd_one < 3; t->odd_one++)
                check(t, per_element, round < 6 ? 1 : 3, 5, inner, 9);
    }
}

static void gather_refuses_other_indices_an_empty_axis_of_x_and_too_many_elements(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    kiln_gather_desc good = describe(t, false, 2, 3, 4, 5);
    upload_tensors(t);
    assert_refusal(t, good, d.indices.dtype = KILN_U8, KILN_INVALID_ARGUMENT,
                   "kiln_gather: indices has u8, and must have i32 or i64");
    assert_refusal(t, good, d.y.dtype = KILN_BF16, KILN_INVALID_ARGUMENT, "kiln_gather: y has bf16, and must have f16");
    assert_refusal(t, good, d.extent = 0, KILN_INVALID_ARGUMENT, "kiln_gather: extent is 0, and must be at least 1");
    assert_refusal(t, good, d.count = 1 << 28, KILN_TOO_LARGE,
                   "kiln_gather: the number of elements to write is 2147483648, past the limit of 2147418112");
}

static void check_shared_indices(struct trial *t, const int64_t *size)
{
    check(t, false, size[0], 3, size[2], size[1]);
}

static void check_last_axis(struct trial *t, const int64_t *size)
{
    check(t, draw(t, 0, 1), size[0], 5, 1, size[1]);
}

static void gather_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "gather", {check_shared_indices, {{"", 1, .every_up_to = 3}, {"rows", 2}, {"inner", 16}}},
          {check_last_axis, {{"outer", 2}, {"slab", 3}}});
}

SUITE(gather, ON_EVERY_TARGET, TEST(gather_takes_the_first_a_middle_and_the_last_axis_in_every_dtype),
      TEST(gather_takes_an_empty_axis_anywhere_in_y), TEST(gather_follows_pitches_and_alignments),
      TEST(gather_refuses_other_indices_an_empty_axis_of_x_and_too_many_elements), TEST(gather_is_right_at_every_edge))

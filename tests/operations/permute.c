#include "harness/sweep.h"

static kiln_permute_desc describe(int rank, const int64_t *shape, const int *order)
{
    kiln_permute_desc d = kiln_permute_defaults();
    d.rank = rank;
    memcpy(d.shape, shape, rank * sizeof *shape);
    memcpy(d.order, order, rank * sizeof *order);
    return d;
}

static void check(struct trial *t, int rank, const int64_t *shape, const int *order)
{
    kiln_permute_desc d = describe(rank, shape, order);
    int64_t strides[KILN_MAX_RANK], count = 1, columns = shape[rank - 1], y_columns = shape[order[rank - 1]];
    int digits = 0;
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = count;
        count *= shape[axis];
        digits = 10 * digits + order[rank - 1 - axis];
    }
    struct tensor *x = input_to_move(t, &d.x, count / columns, columns);
    if (t->dtype < KILN_I32)
        plant_special_values(x);
    struct bounded *want = output(t, &d.y, count / y_columns, y_columns);
    for (int64_t i = 0; i < count; i++) {
        int64_t in_x = 0, rest = i;
        for (int axis = rank - 1; axis >= 0; axis--) {
            in_x += rest % shape[order[axis]] * strides[order[axis]];
            rest /= shape[order[axis]];
        }
        want[i] = exact(x->values[in_x]);
    }
    judge(t, &d.head, "order %0*d", rank, digits);
}

static void permute_transposes_whole_and_ragged_tiles(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_DTYPES | BYTE_DTYPES)) {
        check(t, 2, (int64_t[]){72, 80}, (int[]){1, 0});
        check(t, 4, (int64_t[]){2, 16, 3, 24}, (int[]){3, 0, 2, 1});
        check(t, 3, (int64_t[]){2, 37, 33}, (int[]){0, 2, 1});
        check(t, 3, (int64_t[]){0, 4, 8}, (int[]){0, 2, 1});
    }
}

static void permute_moves_any_few_channels_first_and_last(void **state)
{
    struct trial *t = *state;
    for (int64_t channels = 2; channels <= 32; channels++) {
        draw_precision(t, "permute", ALL_DTYPES);
        check(t, 2, (int64_t[]){channels, 1100 / channels}, (int[]){1, 0});
        check(t, 2, (int64_t[]){1100 / channels, channels}, (int[]){1, 0});
    }
}

static void permute_takes_six_axes_that_do_not_merge(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_DTYPES | BYTE_DTYPES)) {
        check(t, 6, (int64_t[]){2, 3, 2, 3, 2, 8}, (int[]){4, 3, 2, 1, 0, 5});
        check(t, 6, (int64_t[]){16, 2, 2, 2, 2, 16}, (int[]){5, 4, 3, 2, 1, 0});
    }
}

static void permute_is_right_for_random_orders_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_DTYPES | BYTE_DTYPES)) {
        for (int round = 0; round < 3 * PLACEMENT_COUNT; round++) {
            t->placement = (enum placement)(round % PLACEMENT_COUNT);
            int rank = (int)draw(t, 1, 4), order[4] = {0};
            int64_t shape[4];
            for (int axis = 0; axis < rank; axis++) {
                int64_t other = draw(t, 0, axis);
                order[axis] = order[other];
                order[other] = axis;
                shape[axis] = draw(t, 1, 3);
            }
            shape[rank - 1] = friendly_multiple(t) * draw(t, 1, 24 / friendly_multiple(t));
            shape[order[rank - 1]] = friendly_multiple(t) * draw(t, 1, 24 / friendly_multiple(t));
            check(t, rank, shape, order);
        }
        for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
            for (t->odd_one = 0; t->odd_one < 2; t->odd_one++) {
                check(t, 2, (int64_t[]){16, 16}, (int[]){1, 0});
                check(t, 3, (int64_t[]){1, 16, 16}, (int[]){2, 1, 0});
            }
    }
}

static void permute_refuses_a_repeated_axis_and_too_many_elements(void **state)
{
    struct trial *t = *state;
    kiln_permute_desc d = describe(3, (int64_t[]){2048, 1024, 1024}, (int[]){0, 1, 1});
    d.x.dtype = KILN_F16;
    assert_refused(t->ctx, kiln_permute(t->ctx, &d), KILN_INVALID_ARGUMENT,
                   "kiln_permute: order[2] is 1, and order must hold each of 0 to 2 once");
    d.order[1] = 2;
    assert_refused(t->ctx, kiln_permute(t->ctx, &d), KILN_TOO_LARGE,
                   "kiln_permute: the number of elements to write is 2147483648, past the limit of 2147418112");
}

static void check_transposition(struct trial *t, const int64_t *size)
{
    check(t, 3, size, (int[]){0, 2, 1});
}

static void check_whole_rows(struct trial *t, const int64_t *size)
{
    check(t, 3, size, (int[]){1, 0, 2});
}

static void permute_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "permute",
          {check_transposition,
           {{"matrices", 1},
            {"extent0", 16, .every_up_to = 66, .powers_up_to = 512},
            {"extent1", 16, .every_up_to = 66, .powers_up_to = 512}},
           .avoids_bank_conflicts = true},
          {check_whole_rows, {{"", 2, .every_up_to = 4}, {"count", 3, .scale = 16}, {"", 8, .powers_up_to = 64}}});
}

SUITE(permute, ON_EVERY_TARGET, TEST(permute_transposes_whole_and_ragged_tiles),
      TEST(permute_moves_any_few_channels_first_and_last), TEST(permute_takes_six_axes_that_do_not_merge),
      TEST(permute_is_right_for_random_orders_pitches_and_alignments),
      TEST(permute_refuses_a_repeated_axis_and_too_many_elements), TEST(permute_is_right_at_every_edge))

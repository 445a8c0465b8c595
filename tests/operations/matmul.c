#include <math.h>

#include "harness/sweep.h"

static kiln_matmul_desc describe(bool transpose_b, int64_t batch, int64_t m, int64_t n, int64_t k)
{
    kiln_matmul_desc d = kiln_matmul_defaults();
    d.transpose_b = transpose_b;
    d.batch = batch;
    d.m = m;
    d.n = n;
    d.k = k;
    return d;
}

static int64_t count_matrices(const kiln_matmul_desc *d, const int64_t *extents)
{
    int64_t count = d->batch;
    for (int axis = 0; axis < d->batch_axes; axis++)
        count *= extents[axis];
    return count;
}

/* Which matrix of an operand with these extents goes into a matrix of y. */
static int64_t matrix_for(const kiln_matmul_desc *d, const int64_t *extents, const int64_t *y_extents, int64_t in_y)
{
    int64_t matrix = 0, stride = 1;
    for (int axis = d->batch_axes - 1; axis >= 0; axis--) {
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): y has this matrix, so none of its extents is zero
        matrix += in_y % y_extents[axis] % extents[axis] * stride;
        stride *= extents[axis];
        in_y /= y_extents[axis];
    }
    return matrix + in_y * stride;
}

static void check_desc(struct trial *t, kiln_matmul_desc d)
{
    const int64_t m = d.m, n = d.n, k = d.k;
    int64_t y_batch[KILN_MAX_BATCH_AXES];
    for (int axis = 0; axis < KILN_MAX_BATCH_AXES; axis++)
        y_batch[axis] = d.a_batch[axis] == 1 ? d.b_batch[axis] : d.a_batch[axis];
    const int64_t rows = count_matrices(&d, y_batch) * m,
                  b_rows = count_matrices(&d, d.b_batch) * (d.transpose_b ? n : k);
    d.math = t->math;
    d.alpha = draw(t, 0, 2) ? draw_uniform(t, -2, 2) : 1;
    const double *a = input(t, &d.a, count_matrices(&d, d.a_batch) * m, k)->values;
    const double *b = input(t, &d.b, b_rows, d.transpose_b ? k : n)->values;
    struct bounded *want = output(t, &d.y, rows, n);
    const double error = sum_error(t->dtype, t->math, k) * fabs(d.alpha);
    for (int64_t row = 0; row < rows; row++) {
        const double *a_row = a + (matrix_for(&d, d.a_batch, y_batch, row / m) * m + row % m) * k;
        const double *b_matrix = b + matrix_for(&d, d.b_batch, y_batch, row / m) * n * k;
        for (int64_t column = 0; column < n; column++) {
            double sum = 0, magnitude = 0;
            for (int64_t i = 0; i < k; i++) {
                double term = a_row[i] * b_matrix[d.transpose_b ? column * k + i : i * n + column];
                sum += term;
                magnitude += fabs(term);
            }
            want[row * n + column] = stored(t->dtype, (struct bounded){d.alpha * sum, error * magnitude});
        }
    }
    judge(t, &d.head, "batch %d and %d further axes, alpha %g%s", (int)d.batch, d.batch_axes, d.alpha,
          d.transpose_b ? ", b transposed" : "");
}

static void check(struct trial *t, bool transpose_b, int64_t batch, int64_t m, int64_t n, int64_t k)
{
    check_desc(t, describe(transpose_b, batch, m, n, k));
}

/* Past the tiles in both directions, then with more K steps than any pipeline has stages. */
static void matmul_is_right_across_ragged_tiles_and_long_sums(void **state)
{
    struct trial *t = *state;
    t->variants = NEW_VARIANTS;
    while (next_precision(t, MODEL_DTYPES | TF32))
        for (int transpose_b = 0; transpose_b < 2; transpose_b++) {
            check(t, transpose_b, 2, 131, 136, 40);
            check(t, transpose_b, 2, 1, 24, 264);
            check(t, transpose_b, 0, 4, 8, 8);
        }
}

/* Hopper's ring has 4 or 6 stages of 64. It wraps within a tile, then between the tiles of one block. */
static void matmul_is_right_when_a_ring_of_stages_wraps(void **state)
{
    struct trial *t = *state;
    if (sm_of(settings.target) != 90)
        skip_test();
    t->family = "wgmma";
    t->placement = ALIGNED_GAPS;
    for (int transpose_b = 0; transpose_b < 2; transpose_b++) {
        while (next_precision(t, F16 | BF16))
            check(t, transpose_b, 2, 131, 264, 392);
        draw_precision(t, "matmul", F16 | BF16);
        check(t, transpose_b, 134, 3, 24, 200);
    }
}

static void matmul_is_right_for_random_shapes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (int transpose_b = 0; transpose_b < 2; transpose_b++)
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
            draw_precision(t, "matmul", MODEL_DTYPES | TF32);
            int multiple = friendly_multiple(t);
            int64_t batch = draw(t, 2, 3), m = draw(t, 1, 40), n = multiple * draw(t, 1, 48 / multiple);
            check(t, transpose_b, batch, m, n, multiple * draw(t, 1, 160 / multiple));
        }
}

static void matmul_copes_with_one_misaligned_or_far_operand(void **state)
{
    struct trial *t = *state;
    t->variants = NEW_VARIANTS;
    for (int transpose_b = 0; transpose_b < 2; transpose_b++)
        for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
            for (t->odd_one = 0; t->odd_one < 3; t->odd_one++) {
                draw_precision(t, "matmul", MODEL_DTYPES | TF32);
                check(t, transpose_b, 2, 9, 16, 24);
            }
}

struct batches {
    int64_t shared;
    int axes;
    int64_t a[KILN_MAX_BATCH_AXES], b[KILN_MAX_BATCH_AXES];
};

static kiln_matmul_desc with_batches(kiln_matmul_desc d, struct batches batches)
{
    d.batch = batches.shared;
    d.batch_axes = batches.axes;
    memcpy(d.a_batch, batches.a, sizeof d.a_batch);
    memcpy(d.b_batch, batches.b, sizeof d.b_batch);
    return d;
}

static void matmul_broadcasts_the_batches_of_either_operand_and_of_both(void **state)
{
    static const struct batches cases[] = {
        {1, 1, {2}, {1}},
        {1, 1, {1}, {3}},
        {3, 1, {2}, {1}},
        {1, 2, {2, 1}, {1, 3}},
        {1, 2, {1, 3}, {2, 3}},
        {2, 3, {3, 1, 2}, {1, 2, 1}},
        {1, 3, {1, 2, 1}, {2, 2, 3}},
        {2, 2, {1, 1}, {1, 1}},
        {2, 2, {0, 1}, {1, 3}},
    };
    struct trial *t = *state;
    t->variants = NEW_VARIANTS;
    for (size_t i = 0; i < COUNT(cases); i++) {
        draw_precision(t, "matmul", MODEL_DTYPES | TF32);
        t->placement = (enum placement)draw(t, PACKED, PLACEMENT_COUNT - 1);
        check_desc(t, with_batches(describe(i % 2, 1, draw(t, 1, 9), 8, 16), cases[i]));
    }
}

/* The depth can be split, and then every launch has a second one that adds up its parts. */
static void matmul_broadcasts_in_several_launches_with_every_variant(void **state)
{
    struct trial *t = *state;
    for (int transpose_b = 0; transpose_b < 2; transpose_b++) {
        draw_precision(t, "matmul", F16 | BF16);
        check_desc(t, with_batches(describe(transpose_b, 1, 1, 8, 136), (struct batches){1, 2, {1, 2}, {2, 2}}));
    }
}

struct explained {
    int64_t blocks;
    int tensor_map_variants;
};

static void note_explained(const kiln_candidate *candidate, void *user)
{
    struct explained *explained = user;
    if (strcmp(candidate->kernel.variant, "general") == 0)
        explained->blocks = candidate->blocks;
    explained->tensor_map_variants += !candidate->refusal && strstr(candidate->kernel.variant, "wgmma");
}

static kiln_matmul_desc at_imagined_addresses(struct batches batches)
{
    kiln_matmul_desc d = with_batches(describe(false, 1, 2, 8, 8), batches);
    const size_t room = (size_t)1 << 44;
    d.a = (kiln_operand){(void *)room, room, KILN_F16, 0};
    d.b = (kiln_operand){(void *)(2 * room), room, KILN_F16, 0};
    d.y = (kiln_operand){(void *)(3 * room), room, KILN_F16, 0};
    return d;
}

static struct explained explain(struct trial *t, struct batches batches)
{
    struct explained explained = {0};
    const kiln_matmul_desc d = at_imagined_addresses(batches);
    assert_ok(t->ctx, kiln_explain(t->ctx, &d.head, note_explained, &explained));
    return explained;
}

static void matmul_stacks_matrices_that_share_b_and_gives_tma_no_stride_of_zero(void **state)
{
    struct trial *t = *state;
    require_cell("matmul", "f16", NULL);
    const struct explained plain = explain(t, (struct batches){.shared = 5});
    const struct explained shared_b = explain(t, (struct batches){1, 1, {5}, {1}});
    const struct explained shared_a = explain(t, (struct batches){1, 2, {2, 1}, {1, 5}});
    const struct explained grouped = explain(t, (struct batches){2, 2, {3, 4}, {3, 1}});
    assert_int_equal(plain.blocks, 5);
    assert_int_equal(shared_b.blocks, 1);
    assert_int_equal(shared_a.blocks, 5);
    assert_int_equal(grouped.blocks, 2 * 3); /* one launch has a block for each matrix of b */
    assert_int_equal(shared_b.tensor_map_variants, plain.tensor_map_variants);
    assert_int_equal(shared_a.tensor_map_variants, 0);
}

static void matmul_refuses_batches_that_do_not_broadcast_or_pass_a_limit(void **state)
{
    static const struct {
        struct batches batches;
        kiln_status status;
        const char *sentence;
    } cases[] = {
        {{1, 2, {1, 2}, {5, 3}},
         KILN_INVALID_ARGUMENT,
         "kiln_matmul: a_batch[1] is 2 and b_batch[1] is 3; they must be equal, or one of them 1"},
        {{1, 2, {4097, 1}, {1, 5000}},
         KILN_TOO_LARGE,
         "kiln_matmul: the number of launches is 4097, past the limit of 4096"},
        {{1, 1, {1 << 30}, {1}},
         KILN_TOO_LARGE,
         "kiln_matmul: the number of rows of y is 2147483648, past the limit of 2147418112"},
    };
    struct trial *t = *state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const kiln_matmul_desc d = at_imagined_addresses(cases[i].batches);
        assert_refused(t->ctx, kiln_prepare(t->ctx, &d.head, NULL), cases[i].status, cases[i].sentence);
    }
}

static void matmul_takes_a_descriptor_from_before_it_could_broadcast(void **state)
{
    kiln_matmul_desc d = describe(false, 2, 3, 8, 8);
    struct trial *t = *state;
    t->dtype = KILN_F16;
    t->variants = NEW_VARIANTS;
    d.head.size = offsetof(kiln_matmul_desc, batch_axes);
    check_desc(t, d);
}

/* Matrices of many tiles, and then many matrices of few. */
static void matmul_is_right_when_a_block_walks_from_one_matrix_into_the_next(void **state)
{
    struct trial *t = *state;
    const int64_t count = tiles_for_several_waves(t);
    t->family = "64x32_shallow";
    draw_precision(t, "matmul", F16 | BF16);
    check(t, true, 2, count / 4 * 64 + 3, 72, 8);
    check(t, true, count / 6 + 1, 65, 72, 8);
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, strcmp(t->kernel->kind, "plain") != 0, size[3], size[0], size[1], size[2]);
}

static void matmul_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "matmul",
          {check_sizes, {{"m", 3, .banded = true}, {"n", 8}, {"k", 8}, {"batches", 1}}, .avoids_bank_conflicts = true});
}

SUITE(matmul, ON_EVERY_TARGET, TEST(matmul_is_right_across_ragged_tiles_and_long_sums),
      TEST(matmul_is_right_when_a_ring_of_stages_wraps), TEST(matmul_is_right_for_random_shapes_pitches_and_alignments),
      TEST(matmul_copes_with_one_misaligned_or_far_operand),
      TEST(matmul_broadcasts_the_batches_of_either_operand_and_of_both),
      TEST(matmul_broadcasts_in_several_launches_with_every_variant),
      TEST(matmul_stacks_matrices_that_share_b_and_gives_tma_no_stride_of_zero),
      TEST(matmul_refuses_batches_that_do_not_broadcast_or_pass_a_limit),
      TEST(matmul_takes_a_descriptor_from_before_it_could_broadcast),
      TEST(matmul_is_right_when_a_block_walks_from_one_matrix_into_the_next), TEST(matmul_is_right_at_every_edge))

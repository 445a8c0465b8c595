#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "harness/sweep.h"
#include "reference/norms.h"

enum extras { RESIDUAL = 1, BETA = 2, BOTH = RESIDUAL | BETA, NO_GAMMA = 4 };

struct norm {
    kiln_norm_desc desc;
    struct tensor *x, *residual, *gamma, *beta;
    struct tensor *overwritten; /* NULL: y is a tensor of its own */
};

static struct norm make(struct trial *t, kiln_norm_kind kind, int64_t rows, int64_t columns, enum extras extras)
{
    struct norm p = {.desc = kiln_norm_defaults()};
    p.desc.kind = kind;
    p.desc.rows = rows;
    p.desc.columns = columns;
    p.x = input(t, &p.desc.x, rows, columns);
    p.residual = extras & RESIDUAL ? input(t, &p.desc.residual, rows, columns) : NULL;
    p.gamma = extras & NO_GAMMA ? NULL : input_as(t, bias_dtype(t), &p.desc.gamma, 1, columns);
    const bool needs_beta =
        !p.gamma && bias_dtype(t) != t->dtype; /* without either, the precision would not be mixed */
    p.beta = extras & BETA || needs_beta ? input_as(t, bias_dtype(t), &p.desc.beta, 1, columns) : NULL;
    return p;
}

static void check(struct trial *t, struct norm p)
{
    kiln_norm_desc *d = &p.desc;
    struct bounded *want = p.overwritten ? output_over(t, &d->y, p.overwritten) : output(t, &d->y, d->rows, d->columns);
    const struct norm_reference norm = {
        d->kind, d->columns, d->epsilon, p.gamma ? p.gamma->values : NULL, p.beta ? p.beta->values : NULL, d->y.dtype};
    double *sum = malloc(d->columns * sizeof *sum);
    for (int64_t first = 0; first < p.x->count; first += d->columns) {
        for (int64_t i = 0; i < d->columns; i++)
            sum[i] = p.x->values[first + i] + (p.residual ? p.residual->values[first + i] : 0);
        normalise_row(&norm, sum, want + first);
    }
    free(sum);
    judge(t, &d->head, "norm %d of [%" PRId64 "][%" PRId64 "], epsilon %g", d->kind, d->rows, d->columns, d->epsilon);
}

static void norms_are_right_from_one_column_to_more_than_registers_hold(void **state)
{
    static const int shapes[][2] = {{300, 1}, {70, 8}, {9, 384}, {3, 1001}, {2, 2049}, {1, 8400}};
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES | BIAS32 | OUT32))
        for (size_t i = 0; i < COUNT(shapes); i++) {
            check(t, make(t, KILN_LAYER_NORM, shapes[i][0], shapes[i][1], BOTH));
            if (i % 2)
                check(t, make(t, KILN_RMS_NORM, shapes[i][0], shapes[i][1], 0));
            else
                check(t, make(t, KILN_LAYER_NORM, shapes[i][0], shapes[i][1], NO_GAMMA));
        }
}

static void norms_are_right_for_random_shapes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (int round = 0; round < 40; round++) {
        draw_precision(t, "norm", MODEL_DTYPES | BIAS32);
        t->placement = (enum placement)(round % PLACEMENT_COUNT);
        kiln_norm_kind kind = (kiln_norm_kind)draw(t, KILN_LAYER_NORM, KILN_RMS_NORM);
        int64_t rows = draw(t, 1, 5), max = INT64_C(1) << draw(t, 1, 7);
        int64_t columns = friendly_multiple(t) * draw(t, 1, max);
        struct norm p = make(t, kind, rows, columns, (enum extras)draw(t, 0, BOTH | NO_GAMMA));
        p.desc.epsilon = pow(10, draw_uniform(t, -12, 0));
        p.overwritten = round % 3 == 0 ? p.x : round % 3 == 1 ? p.residual : NULL;
        spread_magnitudes(t, p.x);
        check(t, p);
    }
}

static void norms_cope_with_one_misaligned_operand(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | F32 | F16_BIAS32 | F16_OUT32))
        for (t->placement = ODD_POINTER; t->placement <= ODD_PITCH; t->placement++)
            for (t->odd_one = 0; t->odd_one < 5; t->odd_one++)
                check(t, make(t, KILN_LAYER_NORM, 3, 64, BOTH));
}

/* x alternates between 1 and -1, so y is gamma * x + beta. Those two nearly cancel, and what is left of them would not
 * survive if either were rounded to 16 bits. */
static void f32_gamma_and_beta_keep_all_their_bits_beside_16_bit_data(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, BIAS32))
        for (int columns = 64; columns < 10000; columns *= 72) {
            struct norm p = make(t, KILN_RMS_NORM, 1, columns, BETA);
            p.desc.epsilon = 0;
            for (int i = 0; i < columns; i++) {
                set_value(p.x, i, i % 2 ? -1 : 1);
                set_value(p.gamma, i, 1 + draw_uniform(t, 1e-4, 2e-4));
                set_value(p.beta, i, -p.x->values[i] * (1 - draw_uniform(t, 1e-4, 2e-4)));
            }
            check(t, p);
        }
}

/* The mean of squares less the square of the mean would leave nothing of this variance in f32. */
static void layer_norm_keeps_the_variance_of_data_far_from_zero(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F32;
    t->twice = true;
    for (int columns = 96; columns < 10000; columns *= 90) {
        struct norm p = make(t, KILN_LAYER_NORM, 1, columns, 0);
        for (int i = 0; i < columns; i++)
            set_value(p.x, i, p.x->values[i] + 5000 + 6.0 * i / columns); /* each chunk has a mean of its own */
        p.overwritten = p.x;
        check(t, p);
    }
}

/* With no variance, the norm multiplies any error in the mean by a million. */
static void layer_norm_of_a_row_of_equal_values_is_zero(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    struct norm p = make(t, KILN_LAYER_NORM, 1, 768, 0);
    p.desc.epsilon = 1e-12;
    struct bounded *want = output(t, &p.desc.y, 1, 768);
    for (int i = 0; i < 768; i++) {
        set_value(p.x, i, 30000);
        want[i] = exact(0);
    }
    judge(t, &p.desc.head, "layer norm of 768 equal values");
}

static void norms_reach_rows_past_4_gib(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "norm", MODEL_DTYPES);
    t->placement = FAR_ROWS;
    for (t->odd_one = 0; t->odd_one < 4; t->odd_one++)
        check(t, make(t, KILN_LAYER_NORM, 3, 64, RESIDUAL));
}

static void a_nan_spoils_only_its_own_row(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "norm", MODEL_DTYPES);
    for (kiln_norm_kind kind = KILN_LAYER_NORM; kind <= KILN_RMS_NORM; kind++) {
        struct norm p = make(t, kind, 4, 40, BOTH);
        set_value(p.residual, draw(t, 0, p.x->count - 1), NAN);
        check(t, p);
    }
}

static void a_norm_refuses_a_bad_epsilon_and_to_overwrite_gamma(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "norm", MODEL_DTYPES);
    struct norm p = make(t, KILN_RMS_NORM, 1, 8, 0);
    p.desc.y = p.desc.gamma;
    assert_refused(t->ctx, kiln_norm(t->ctx, &p.desc), KILN_INVALID_ARGUMENT,
                   "kiln_norm: y overlaps gamma; give it a buffer of its own");
    p.desc.y = p.desc.x;
    p.desc.epsilon = -1;
    assert_refused(t->ctx, kiln_norm(t->ctx, &p.desc), KILN_INVALID_ARGUMENT,
                   "kiln_norm: epsilon is -1, and must be finite in f32 and not negative");
}

static void a_norm_cannot_widen_in_place(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "norm", OUT32);
    struct norm p = make(t, KILN_RMS_NORM, 1, 8, 0);
    output(t, &p.desc.y, 1, 8);
    p.desc.x.data = p.desc.y.data;
    assert_refused(t->ctx, kiln_norm(t->ctx, &p.desc), KILN_INVALID_ARGUMENT,
                   "kiln_norm: y overlaps x; they must be apart, or exactly the same");
}

/* The last column outweighs the others, so that no rounding hides its loss or its repetition. The mean is far from a
 * zero from an idle thread. */
static void check_sizes(struct trial *t, const int64_t *size)
{
    const kiln_norm_kind kind = (kiln_norm_kind)draw(t, KILN_LAYER_NORM, KILN_RMS_NORM);
    struct norm p = make(t, kind, size[0], size[1], (enum extras)draw(t, 0, BOTH | NO_GAMMA));
    rescale(p.x, 1, kind == KILN_LAYER_NORM ? 40 : 0);
    for (int64_t last = size[1] - 1; last < p.x->count; last += size[1])
        set_value(p.x, last, p.x->values[last] + sqrt((double)size[1]));
    check(t, p);
}

/* The second sweep has several warps on each row, and so only a few rows in a block. */
static void norms_are_right_at_every_edge(void **state)
{
    SWEEP(*state, "norm", {check_sizes, {{"rows members", 2}, {"columns", 8, .powers_up_to = 16384}}},
          {check_sizes, {{"", 1, .every_up_to = 9}, {"", 520}}});
}

SUITE(norm, ON_EVERY_TARGET, TEST(norms_are_right_from_one_column_to_more_than_registers_hold),
      TEST(norms_are_right_for_random_shapes_pitches_and_alignments), TEST(norms_cope_with_one_misaligned_operand),
      TEST(f32_gamma_and_beta_keep_all_their_bits_beside_16_bit_data),
      TEST(layer_norm_keeps_the_variance_of_data_far_from_zero), TEST(layer_norm_of_a_row_of_equal_values_is_zero),
      TEST(norms_reach_rows_past_4_gib), TEST(a_nan_spoils_only_its_own_row),
      TEST(a_norm_refuses_a_bad_epsilon_and_to_overwrite_gamma), TEST(a_norm_cannot_widen_in_place),
      TEST(norms_are_right_at_every_edge))

#include <math.h>
#include <stdlib.h>

#include "harness/layer_tensors.h"
#include "harness/sweep.h"
#include "reference/norms.h"

enum { GAMMA = 1, BETA = 2, WITH_BIAS = 4, NORMED = 8, ALL_PARTS = 15, TENSOR_COUNT = 7 };

struct norm_linear {
    kiln_norm_linear_desc desc;
    int parts;
    struct tensor *x;
    const double *gamma, *beta;
    struct layer layer;
    struct bounded *want_normed, *want;
};

static struct norm_linear make(struct trial *t, int64_t batch, int64_t in, int64_t out, int parts)
{
    struct norm_linear p = {.desc = kiln_norm_linear_defaults(), .parts = parts};
    kiln_norm_linear_desc *d = &p.desc;
    t->dtype = KILN_F16;
    d->kind = (kiln_norm_kind)draw(t, KILN_LAYER_NORM, KILN_RMS_NORM);
    d->batch = batch;
    d->in_features = in;
    d->out_features = out;
    d->epsilon = draw(t, 0, 1) ? 1e-5 : 0.5;
    d->activation = draw_activation(t, "norm_linear");
    d->slope = draw_uniform(t, 0.01, 0.5);
    d->writes_normed = parts & NORMED;
    p.x = input(t, &d->x, batch, in);
    rescale(p.x, 2, 1);
    p.gamma = parts & GAMMA ? input(t, &d->gamma, 1, in)->values : NULL;
    p.beta = parts & BETA ? input(t, &d->beta, 1, in)->values : NULL;
    p.layer.w = weights(t, &d->w, out, in, in);
    p.layer.bias = parts & WITH_BIAS ? input(t, &d->bias, 1, out)->values : NULL;
    p.want_normed = parts & NORMED ? output(t, &d->normed, batch, in) : NULL;
    p.want = output(t, &d->y, batch, out);
    return p;
}

static void judge_problem(struct trial *t, const struct norm_linear *p)
{
    judge(t, &p->desc.head, "norm_linear %d, %s, parts %d", p->desc.kind, activation_name(p->desc.activation),
          p->parts);
}

static void check(struct trial *t, struct norm_linear p)
{
    const kiln_norm_linear_desc *d = &p.desc;
    const struct norm_reference norm = {d->kind, d->in_features, d->epsilon, p.gamma, p.beta, KILN_F16};
    struct bounded *normed = p.want_normed ? p.want_normed : calloc(p.x->count + 1, sizeof *normed);
    for (int64_t first = 0; first < p.x->count; first += d->in_features)
        normalise_row(&norm, p.x->values + first, normed + first);
    reference_layer_after_norm(d, normed, &p.layer, p.want);
    if (!p.want_normed)
        free(normed);
    judge_problem(t, &p);
}

/* The blocks of a row of tiles take turns to write `normed`, and here they have uneven shares. */
static void norm_linear_is_right_across_whole_and_ragged_tiles(void **state)
{
    struct trial *t = *state;
    check(t, make(t, 67, 136, 392, ALL_PARTS));
    check(t, make(t, 3, 512, 24, ALL_PARTS));
}

static void norm_linear_takes_any_of_its_optional_tensors(void **state)
{
    struct trial *t = *state;
    for (int parts = 0; parts <= ALL_PARTS; parts++)
        check(t, make(t, 2, 24, 16, parts));
}

static void norm_linear_fuses_every_activation(void **state)
{
    struct trial *t = *state;
    for (int i = 0; i < ACTIVATION_COUNT; i++) {
        struct norm_linear p = make(t, 1, 16, 40, ALL_PARTS);
        p.desc.activation = activations[i].id;
        check(t, p);
    }
}

static void norm_linear_follows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++)
        check(t, make(t, 5, friendly_multiple(t) * draw(t, 2, 19), draw(t, 1, 40), ALL_PARTS));
    for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
        for (t->odd_one = 0; t->odd_one < TENSOR_COUNT; t->odd_one++)
            check(t, make(t, 2, 16, 8, ALL_PARTS));
}

static void norm_linear_takes_rows_far_from_zero_and_keeps_a_nan_in_its_row(void **state)
{
    struct trial *t = *state;
    struct norm_linear p = make(t, 4, 24, 16, ALL_PARTS);
    p.desc.kind = KILN_LAYER_NORM;
    rescale(p.x, 500, 50000);
    set_value(p.x, 2 * 24, NAN);
    check(t, p);
}

/* Any error of its mean would come out a million times as large. */
static void a_constant_row_becomes_exactly_beta(void **state)
{
    struct trial *t = *state;
    for (int64_t in = 24; in <= 504; in += 160) {
        struct norm_linear p = make(t, 8, in, 8, ALL_PARTS);
        p.desc.kind = KILN_LAYER_NORM;
        p.desc.epsilon = 1e-12;
        for (int64_t row = 0; row < p.desc.batch; row++) {
            const double value = draw_uniform(t, -60000, 60000);
            for (int64_t column = 0; column < in; column++) {
                set_value(p.x, row * in + column, value);
                p.want_normed[row * in + column] = exact(p.beta[column]);
            }
        }
        reference_layer_after_norm(&p.desc, p.want_normed, &p.layer, p.want);
        judge_problem(t, &p);
    }
}

static void norm_linear_refuses_long_rows_a_bad_epsilon_and_a_missing_normed(void **state)
{
    struct trial *t = *state;
    kiln_norm_linear_desc good = make(t, 2, 16, 8, ALL_PARTS).desc;
    upload_tensors(t);
    assert_refusal(t, good, d.in_features = 513, KILN_TOO_LARGE,
                   "kiln_norm_linear: in_features is 513, past the limit of 512");
    assert_refusal(t, good, d.epsilon = -1, KILN_INVALID_ARGUMENT,
                   "kiln_norm_linear: epsilon is -1, and must be finite in f32 and not negative");
    assert_refusal(t, good, d.normed = (kiln_operand){0}, KILN_INVALID_ARGUMENT, "kiln_norm_linear: normed is missing");
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, make(t, size[0], size[2], size[1], (int)draw(t, 0, ALL_PARTS)));
}

static void norm_linear_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "norm_linear", {check_sizes, {{"m", 3}, {"n", 8}, {"k", 8, .powers_up_to = 256}}});
}

SUITE(norm_linear, ON_EVERY_TARGET, TEST(norm_linear_is_right_across_whole_and_ragged_tiles),
      TEST(norm_linear_takes_any_of_its_optional_tensors), TEST(norm_linear_fuses_every_activation),
      TEST(norm_linear_follows_pitches_and_alignments),
      TEST(norm_linear_takes_rows_far_from_zero_and_keeps_a_nan_in_its_row), TEST(a_constant_row_becomes_exactly_beta),
      TEST(norm_linear_refuses_long_rows_a_bad_epsilon_and_a_missing_normed), TEST(norm_linear_is_right_at_every_edge))

#include <math.h>

#include "harness/layer_tensors.h"

struct linear {
    kiln_linear_desc desc;
    enum parts parts;
    struct tensor *x;
    struct layer layer;
    struct bounded *want;
};

static struct linear make(struct trial *t, int64_t batch, int64_t in, int64_t out, enum parts parts)
{
    struct linear p = {.desc = kiln_linear_defaults(), .parts = parts};
    kiln_linear_desc *d = &p.desc;
    d->batch = batch;
    d->in_features = in;
    d->out_features = out;
    d->math = t->math;
    d->activation = draw_activation(t, "linear");
    d->slope = draw_uniform(t, 0.01, 0.5);
    d->residual_after = parts & RESIDUAL_AFTER;
    p.x = input(t, &d->x, batch, in);
    p.layer.w = weights(t, &d->w, out, in, in);
    add_channel_terms(t, &p.layer, parts, &d->bias, NULL, out);
    p.want = add_residual_and_output(t, &p.layer, parts, &d->residual, &d->y, (struct extent){batch, out});
    return p;
}

static void check(struct trial *t, struct linear p)
{
    reference_linear(&p.desc, p.x->values, &p.layer, p.want);
    judge(t, &p.desc.head, "linear, %s, parts %d", activation_name(p.desc.activation), p.parts);
}

static void linear_fuses_every_activation(void **state)
{
    struct trial *t = *state;
    t->variants = NEW_VARIANTS;
    while (next_precision(t, ALL_PRECISIONS))
        for (int i = 0; i < ACTIVATION_COUNT; i++)
            for (int batch = 3; batch <= 19; batch += 16) {
                struct linear p = make(t, batch, 32, 24, draw_parts(t));
                p.desc.activation = activations[i].id;
                rescale(p.x, 3, 0);
                check(t, p);
            }
}

/* Past the largest tile in both directions, with more K steps than any pipeline has stages. */
static void linear_is_right_across_whole_and_ragged_tiles(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_PRECISIONS)) {
        check(t, make(t, 131, 40, 136, EVERY_TENSOR));
        check(t, make(t, 21, t->dtype == KILN_F16 || t->dtype == KILN_BF16 ? 328 : 168, 24, draw_parts(t)));
    }
}

static void linear_is_right_for_a_few_rows(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_PRECISIONS))
        for (int batch = 1; batch <= 4; batch++) {
            t->variants = batch == 1 ? EVERY_VARIANT : NEW_VARIANTS;
            int64_t in = 8 * draw(t, 1, batch == 1 ? 8 : 300);
            check(t, make(t, batch, in, draw(t, 1, 40), draw_parts(t)));
        }
}

static void linear_is_right_for_random_shapes_pitches_and_alignments(void **state)
{
    static const int multiples[] = {[PACKED] = 8, [ALIGNED_GAPS] = 8, [EVEN_GAPS] = 2, [SCATTERED] = 1};
    struct trial *t = *state;
    while (next_precision(t, ALL_PRECISIONS))
        for (t->placement = ALIGNED_GAPS; t->placement < PLACEMENT_COUNT; t->placement++) {
            int multiple = multiples[t->placement];
            int64_t batch = draw(t, 1, 70), in = multiple * draw(t, 1, 80 / multiple);
            int64_t out = multiple * draw(t, 1, 72 / multiple);
            check(t, make(t, batch, in, out, draw_parts(t)));
        }
}

static void linear_copes_with_one_misaligned_operand(void **state)
{
    struct trial *t = *state;
    for (t->placement = ODD_POINTER; t->placement <= ODD_PITCH; t->placement++)
        for (t->odd_one = 0; t->odd_one < 5; t->odd_one++) {
            draw_precision(t, "linear", ALL_PRECISIONS);
            check(t, make(t, 3, 16, 16, EVERY_TENSOR));
        }
}

static void linear_takes_the_smallest_problems(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "linear", ALL_PRECISIONS);
    check(t, make(t, 1, 1, 1, BIAS));
    check(t, make(t, 0, 16, 8, BIAS));
}

static void linear_keeps_a_nan_in_its_row(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "linear", ALL_PRECISIONS);
    struct linear p = make(t, 4, 24, 16, BIAS);
    set_value(p.x, 24 * 2, NAN); /* just past the ragged end of the row before */
    check(t, p);
}

static void linear_keeps_long_16_bit_sums_in_f32_and_repeats_their_bits(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "linear", F16 | BF16);
    t->variants = NEW_VARIANTS;
    t->twice = true;
    struct linear p = make(t, 9, 2048, 16, BIAS);
    rescale(p.x, 8, 1000);
    check(t, p);
}

SUITE(linear, ON_EVERY_TARGET, TEST(linear_is_right_across_whole_and_ragged_tiles),
      TEST(linear_is_right_for_a_few_rows), TEST(linear_is_right_for_random_shapes_pitches_and_alignments),
      TEST(linear_fuses_every_activation), TEST(linear_copes_with_one_misaligned_operand),
      TEST(linear_takes_the_smallest_problems), TEST(linear_keeps_a_nan_in_its_row),
      TEST(linear_keeps_long_16_bit_sums_in_f32_and_repeats_their_bits))

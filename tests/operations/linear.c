#include <math.h>

#include "harness/layer_tensors.h"
#include "harness/sweep.h"

static void check(struct trial *t, struct linear p)
{
    reference_linear(&p.desc, p.x->values, &p.layer, p.want);
    judge(t, &p.desc.head, "linear, %s, parts %d", activation_name(p.desc.activation), p.parts);
}

static void linear_fuses_every_activation(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_AND_MIXED))
        for (int i = 0; i < ACTIVATION_COUNT; i++) {
            struct linear p = make_linear(t, 1, 16, 72, draw_parts(t)); /* one row, which every variant takes */
            p.desc.activation = activations[i].id;
            rescale(p.x, 3, 0);
            check(t, p);
        }
}

/* Past the largest tile in both directions, with more K steps than any pipeline has stages. */
static void linear_is_right_across_whole_and_ragged_tiles(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_AND_MIXED)) {
        check(t, make_linear(t, 131, 72, 264, EVERY_TENSOR));
        check(t, make_linear(t, 21, 456, 40, draw_parts(t)));
    }
    draw_precision(t, "linear", F16 | BF16);
    check(t, make_linear(t, 1100, 8, 264, BIAS));
}

/* More tiles than an H100 has multiprocessors, each with other biases, and rows of y that are misaligned. */
static void linear_is_right_when_a_block_takes_several_tiles(void **state)
{
    struct trial *t = *state;
    t->family = "wgmma";
    draw_precision(t, "linear", F16 | BF16);
    check(t, make_linear(t, 5, 8, 133 * 256 + 3, EVERY_TENSOR));
}

/* Seven columns of tiles leave some blocks idle. With more columns than blocks, each tile loads its own w. */
static void linear_is_right_when_a_block_walks_down_a_column_of_tiles(void **state)
{
    static const struct {
        const char *variant;
        int64_t m, n, k;
    } tiles[] = {{"128x64_shallow", 128, 64, 40}, {"64x96_shallow", 64, 96, 24}, {"64x32_shallow", 64, 32, 72}};
    struct trial *t = *state;
    const int64_t count = tiles_for_several_waves(t);
    for (size_t i = 0; i < COUNT(tiles); i++) {
        t->family = tiles[i].variant;
        draw_precision(t, "linear", F16 | BF16);
        check(t, make_linear(t, count / 7 * tiles[i].m + 5, tiles[i].k, 6 * tiles[i].n + 8, BIAS | RESIDUAL));
        check(t, make_linear(t, tiles[i].m + 1, 8, count * tiles[i].n / 2 + 8, BIAS));
    }
}

static void linear_is_right_for_a_few_rows(void **state)
{
    struct trial *t = *state;
    t->variants = NEW_VARIANTS;
    while (next_precision(t, ALL_AND_MIXED))
        for (int batch = 1; batch <= 5; batch++) {
            int64_t in = 8 * draw(t, 1, 300), out = draw(t, 1, 70);
            check(t, make_linear(t, batch, in, out, draw_parts(t)));
        }
}

static void linear_is_right_for_random_shapes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_AND_MIXED))
        for (int round = 0; round < 3 * PLACEMENT_COUNT; round++) {
            t->placement = (enum placement)(round % PLACEMENT_COUNT);
            int multiple = friendly_multiple(t);
            int64_t batch = draw(t, 1, round < PLACEMENT_COUNT ? 4 : 140), in = multiple * draw(t, 1, 160 / multiple);
            int64_t out = draw(t, 0, 3) ? multiple * draw(t, 1, 136 / multiple) : draw(t, 1, 136);
            check(t, make_linear(t, batch, in, out, draw_parts(t)));
        }
}

static void linear_copes_with_one_misaligned_operand(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_AND_MIXED))
        for (t->placement = ODD_POINTER; t->placement <= ODD_PITCH; t->placement++)
            for (t->odd_one = 0; t->odd_one < 5; t->odd_one++)
                check(t, make_linear(t, 3, 16, 16, EVERY_TENSOR));
}

static void linear_takes_the_smallest_problems(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "linear", ALL_AND_MIXED);
    check(t, make_linear(t, 1, 1, 1, BIAS));
    check(t, make_linear(t, 0, 16, 8, BIAS));
}

static void linear_keeps_a_nan_in_its_row(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "linear", ALL_AND_MIXED);
    struct linear p = make_linear(t, 4, 24, 16, BIAS);
    set_value(p.x, 24 * 2, NAN); /* just past the ragged end of the row before */
    check(t, p);
}

static void linear_keeps_long_16_bit_sums_in_f32_and_repeats_their_bits(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "linear", F16 | BF16);
    t->twice = true;
    struct linear p = make_linear(t, 4, 2048, 16, BIAS);
    rescale(p.x, 8, 1000);
    check(t, p);
}

static void linear_reaches_rows_past_4_gib(void **state)
{
    struct trial *t = *state;
    t->placement = FAR_ROWS;
    for (t->odd_one = 0; t->odd_one < 5; t->odd_one++)
        for (int batch = 2; batch <= 40; batch += 38) {
            draw_precision(t, "linear", ALL_AND_MIXED);
            check(t, make_linear(t, batch, 72, 16, EVERY_TENSOR));
        }
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, make_linear(t, size[0], size[2], size[1], draw_parts(t)));
}

static void linear_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "linear",
          {check_sizes, {{"m", 3, .banded = true}, {"n", 8}, {"k", 8}}, .avoids_bank_conflicts = true});
}

/* Seven rows of 64 x 64 tiles, two across. */
static void linear_is_right_one_row_of_tiles_short_of_a_band(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    t->family = "64x64";
    check(t, make_linear(t, 448, 8, 128, BIAS));
}

static void an_f32_bias_of_a_linear_layer_keeps_all_its_bits(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, BIAS32)) {
        struct linear p = make_linear(t, 1, 16, 24, BIAS | RESIDUAL);
        cancel_bias_by_residual(t, &p.layer);
        check(t, p);
    }
}

static void f32_output_holds_sums_that_f16_cannot(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16_OUT32)) {
        struct linear p = make_linear(t, 1, 64, 24, RESIDUAL);
        rescale(p.x, 1000, 60000);
        check(t, p);
    }
}

SUITE(linear, ON_EVERY_TARGET, TEST(linear_is_right_across_whole_and_ragged_tiles),
      TEST(linear_is_right_when_a_block_takes_several_tiles),
      TEST(linear_is_right_when_a_block_walks_down_a_column_of_tiles), TEST(linear_is_right_for_a_few_rows),
      TEST(linear_is_right_for_random_shapes_pitches_and_alignments), TEST(linear_fuses_every_activation),
      TEST(linear_copes_with_one_misaligned_operand), TEST(linear_takes_the_smallest_problems),
      TEST(linear_keeps_a_nan_in_its_row), TEST(linear_keeps_long_16_bit_sums_in_f32_and_repeats_their_bits),
      TEST(linear_reaches_rows_past_4_gib), TEST(linear_is_right_at_every_edge),
      TEST(linear_is_right_one_row_of_tiles_short_of_a_band), TEST(an_f32_bias_of_a_linear_layer_keeps_all_its_bits),
      TEST(f32_output_holds_sums_that_f16_cannot))

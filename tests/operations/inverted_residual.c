#include <inttypes.h>
#include <math.h>

#include "harness/layer_tensors.h"
#include "harness/sweep.h"

struct geometry {
    int64_t batch, in, middle, out;
    kiln_window window;
};

/* Those of each layer. Only the last can have a residual. */
struct block_parts {
    enum parts expand, depthwise, project;
};

static const struct block_parts every_tensor = {BIAS, BIAS, BIAS | RESIDUAL};

static kiln_inverted_residual_desc describe(struct trial *t, struct geometry g)
{
    kiln_inverted_residual_desc d = kiln_inverted_residual_defaults();
    d.batch = g.batch;
    d.in_channels = g.in;
    d.middle_channels = g.middle;
    d.out_channels = g.out;
    d.window = g.window;
    d.activation = draw_activation(t, "inverted_residual");
    d.slope = draw_uniform(t, 0.01, 0.5);
    return d;
}

static struct tensor *add_x(struct trial *t, kiln_inverted_residual_desc *d)
{
    const struct extent extent = input_extent(KILN_NHWC, d->batch, d->in_channels, &d->window);
    return input(t, &d->x, extent.rows, extent.columns);
}

static void check_on(struct trial *t, kiln_inverted_residual_desc *d, const struct tensor *x, struct block_parts parts)
{
    const int64_t middle = d->middle_channels, taps = window_taps(&d->window);
    struct layer expand = {.w = weights(t, &d->expand_w, 1, middle * d->in_channels, d->in_channels)};
    add_channel_terms(t, &expand, parts.expand, &d->expand_bias, NULL, middle);
    struct layer depthwise = {.w = weights(t, &d->depthwise_w, 1, middle * taps, taps)};
    add_channel_terms(t, &depthwise, parts.depthwise, &d->depthwise_bias, NULL, middle);
    struct layer project = {.w = weights(t, &d->project_w, 1, d->out_channels * middle, middle)};
    add_channel_terms(t, &project, parts.project, &d->project_bias, NULL, d->out_channels);
    struct bounded *want = add_residual_and_output(t, &project, parts.project, &d->residual, &d->y,
                                                   output_extent(KILN_NHWC, d->batch, d->out_channels, &d->window));
    reference_inverted_residual(d, x->values, &expand, &depthwise, &project, want);
    judge(t, &d->head, "inverted_residual, %" PRId64 " to %" PRId64 " to %" PRId64 ", %s, %s, parts %d, %d and %d",
          d->in_channels, middle, d->out_channels, spell_window(&d->window), activation_name(d->activation),
          parts.expand, parts.depthwise, parts.project);
}

static void check_parts(struct trial *t, kiln_inverted_residual_desc d, struct block_parts parts)
{
    check_on(t, &d, add_x(t, &d), parts);
}

static void check(struct trial *t, kiln_inverted_residual_desc d)
{
    struct block_parts parts;
    parts.expand = draw_parts(t) & BIAS;
    parts.depthwise = draw_parts(t) & BIAS;
    parts.project = draw_parts(t) & (BIAS | RESIDUAL | IN_PLACE);
    check_parts(t, d, parts);
}

static void inverted_residual_blocks_of_edge_networks_are_right_and_repeat_their_bits(void **state)
{
    const struct geometry blocks[] = {
        {1, 16, 96, 24, square_window(18, 34, 3, 2, 1)}, {1, 24, 144, 24, square_window(9, 17, 3, 1, 1)},
        {2, 32, 192, 64, square_window(7, 9, 3, 2, 1)},  {1, 80, 184, 80, square_window(5, 7, 3, 1, 1)},
        {1, 96, 576, 104, square_window(3, 3, 3, 1, 1)}, {1, 96, 576, 160, square_window(5, 4, 3, 2, 1)},
    };
    struct trial *t = *state;
    t->twice = true;
    for (size_t i = 0; i < COUNT(blocks); i++) {
        draw_precision(t, "inverted_residual", F16 | BF16);
        check_parts(t, describe(t, blocks[i]), every_tensor);
    }
}

static void inverted_residual_fuses_every_activation(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16))
        for (int i = 0; i < 2 * ACTIVATION_COUNT; i++) {
            kiln_inverted_residual_desc d =
                describe(t, (struct geometry){1, 8, 24, 8, square_window(4, 5, 3, 1 + i % 2, 1)});
            d.activation = activations[i / 2].id;
            check(t, d);
        }
}

static void inverted_residual_is_right_for_random_geometries_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (int round = 0; round < 4 * PLACEMENT_COUNT; round++) {
        t->placement = (enum placement)(round % PLACEMENT_COUNT);
        draw_precision(t, "inverted_residual", F16 | BF16);
        const int multiple = friendly_multiple(t);
        struct geometry g = {.window = round < 2 * PLACEMENT_COUNT ? square_window(6, 9, 3, draw(t, 1, 2), 1)
                                                                   : draw_window(t, 24)};
        g.batch = draw(t, 1, 2);
        g.in = multiple * draw(t, 1, 24 / multiple);
        g.middle = multiple * draw(t, 1, 80 / multiple);
        g.out = multiple * draw(t, 1, 40 / multiple);
        check(t, describe(t, g));
    }
}

/* The channels end inside a chunk of the tiled kernels, where they multiply the infinity by a weight of zero. */
static void inverted_residual_keeps_an_infinity_and_a_nan_to_their_windows(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16))
        for (int stride = 1; stride <= 2; stride++) {
            kiln_inverted_residual_desc d =
                describe(t, (struct geometry){1, 8, 24, 8, square_window(8, 9, 3, stride, 1)});
            d.activation = KILN_RELU6;
            struct tensor *x = add_x(t, &d);
            set_value(x, 0, INFINITY);
            set_value(x, x->count - 1, NAN);
            check_on(t, &d, x, every_tensor);
        }
}

enum { TENSORS = 9 }; /* x, two for each layer, residual, y */

static void inverted_residual_copes_with_one_misaligned_operand(void **state)
{
    const struct geometry g = {1, 8, 16, 8, square_window(3, 4, 3, 1, 1)};
    struct trial *t = *state;
    for (t->placement = ODD_POINTER; t->placement <= ODD_PITCH; t->placement++)
        for (t->odd_one = 0; t->odd_one < TENSORS; t->odd_one++) {
            draw_precision(t, "inverted_residual", F16 | BF16);
            check_parts(t, describe(t, g), every_tensor);
        }
}

static void inverted_residual_reaches_rows_past_4_gib(void **state)
{
    static const int tensors_with_rows[] = {0, TENSORS - 2, TENSORS - 1};
    const struct geometry g = {2, 8, 16, 8, square_window(3, 4, 3, 1, 1)};
    struct trial *t = *state;
    t->placement = FAR_ROWS;
    for (size_t i = 0; i < COUNT(tensors_with_rows); i++) {
        t->odd_one = tensors_with_rows[i];
        draw_precision(t, "inverted_residual", F16 | BF16);
        check_parts(t, describe(t, g), every_tensor);
    }
}

enum { IN, MIDDLE, OUT, HEIGHT, WIDTH, BATCH, FILTER, STRIDE, PAD_BEFORE, PAD_AFTER };

/* A size is at least 1, so the pads count from there. */
static void check_sizes(struct trial *t, const int64_t *size)
{
    const struct extent output = {size[HEIGHT], size[WIDTH]}, filter = {size[FILTER], size[FILTER]};
    const kiln_window window =
        window_for_output(output, filter, size[STRIDE], size[PAD_BEFORE] - 1, size[PAD_AFTER] - 1);
    check(t, describe(t, (struct geometry){size[BATCH], size[IN], size[MIDDLE], size[OUT], window}));
}

static void inverted_residual_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "inverted_residual",
          {check_sizes,
           {[IN] = {"in_channels", 8},
            [MIDDLE] = {"middle_channels", 8},
            [OUT] = {"out_channels", 8, .every_up_to = 34},
            [HEIGHT] = {"output1", 2},
            [WIDTH] = {"output2 pixels", 4},
            [BATCH] = {"batch", 1},
            [FILTER] = {"filter1 filter2", 3},
            [STRIDE] = {"stride1 stride2", 1},
            [PAD_BEFORE] = {"", 2, .every_up_to = 4},
            [PAD_AFTER] = {"", 2, .every_up_to = 4}}});
}

SUITE(inverted_residual, ON_EVERY_TARGET,
      TEST(inverted_residual_blocks_of_edge_networks_are_right_and_repeat_their_bits),
      TEST(inverted_residual_fuses_every_activation),
      TEST(inverted_residual_is_right_for_random_geometries_pitches_and_alignments),
      TEST(inverted_residual_keeps_an_infinity_and_a_nan_to_their_windows),
      TEST(inverted_residual_copes_with_one_misaligned_operand), TEST(inverted_residual_reaches_rows_past_4_gib),
      TEST(inverted_residual_is_right_at_every_edge))

#include <inttypes.h>
#include <math.h>

#include "harness/layer_tensors.h"
#include "harness/sweep.h"

struct geometry {
    int64_t batch, in, out, groups;
    kiln_window window;
};

struct conv {
    kiln_conv_desc desc;
    enum parts parts;
    struct tensor *x;
    struct layer layer;
    struct bounded *want;
};

static struct conv make(struct trial *t, kiln_layout layout, struct geometry g, enum parts parts)
{
    struct conv p = {.desc = kiln_conv_defaults(), .parts = parts};
    kiln_conv_desc *d = &p.desc;
    d->layout = layout;
    d->math = t->math;
    d->batch = g.batch;
    d->in_channels = g.in;
    d->out_channels = g.out;
    d->groups = g.groups;
    d->window = g.window;
    d->activation = draw_activation(t, "conv");
    d->slope = draw_uniform(t, 0.01, 0.5);
    d->residual_after = parts & RESIDUAL_AFTER;
    struct extent x = input_extent(layout, g.batch, g.in, &g.window);
    int64_t terms = g.in / g.groups * window_taps(&g.window);
    p.x = input(t, &d->x, x.rows, x.columns);
    p.layer.w = weights(t, &d->w, 1, g.out * terms, terms);
    add_channel_terms(t, &p.layer, parts, &d->bias, &d->batch_norm, g.out);
    p.want = add_residual_and_output(t, &p.layer, parts, &d->residual, &d->y,
                                     output_extent(layout, g.batch, g.out, &g.window));
    return p;
}

static void check(struct trial *t, struct conv p)
{
    const kiln_conv_desc *d = &p.desc;
    reference_conv(d, p.x->values, &p.layer, p.want);
    judge(t, &d->head, "conv %s, batch %" PRId64 ", %" PRId64 " to %" PRId64 " in %" PRId64 " groups, %s, %s, parts %d",
          layout_name(d->layout), d->batch, d->in_channels, d->out_channels, d->groups, spell_window(&d->window),
          activation_name(d->activation), p.parts);
}

/* The mixed precisions differ from the others only in their epilogue, so each of their kernels runs once. */
static void check_everywhere(struct trial *t, const struct geometry *geometries, size_t count)
{
    while (next_precision(t, ALL_AND_MIXED)) {
        t->variants = t->mixture == UNMIXED ? EVERY_VARIANT : NEW_VARIANTS;
        for (kiln_layout layout = KILN_NHWC; layout <= KILN_NCHW; layout++)
            for (size_t i = 0; i < count; i++)
                check(t, make(t, layout, geometries[i], draw_parts(t)));
    }
}

static void pointwise_layers_of_edge_networks_are_right(void **state)
{
    const struct geometry layers[] = {
        {1, 16, 96, 1, square_window(8, 8, 1, 1, 0)},
        {2, 72, 24, 1, square_window(7, 7, 1, 1, 0)},
        {3, 40, 16, 1, square_window(1, 1, 1, 1, 0)}, /* squeeze and excite */
        {1, 18, 10, 1, square_window(5, 6, 1, 1, 0)},
    };
    check_everywhere(*state, layers, COUNT(layers));
}

static void dense_layers_of_edge_networks_are_right(void **state)
{
    const struct geometry layers[] = {
        {1, 3, 16, 1, square_window(15, 14, 3, 2, 1)}, {1, 3, 16, 1, square_window(12, 12, 7, 2, 3)},
        {1, 16, 24, 1, square_window(7, 7, 3, 1, 1)},  {2, 64, 16, 1, square_window(7, 5, 1, 2, 0)},
        {1, 6, 10, 1, square_window(6, 5, 3, 1, 1)},
    };
    check_everywhere(*state, layers, COUNT(layers));
}

static void grouped_layers_of_edge_networks_are_right(void **state)
{
    const struct geometry layers[] = {
        {1, 16, 16, 4, square_window(5, 6, 3, 1, 1)},
        {2, 16, 32, 2, square_window(7, 5, 3, 2, 1)},
        {1, 15, 6, 3, square_window(4, 4, 1, 1, 0)},
    };
    check_everywhere(*state, layers, COUNT(layers));
}

static void depthwise_layers_of_edge_networks_are_right(void **state)
{
    const struct geometry layers[] = {
        {2, 24, 24, 24, square_window(9, 11, 3, 1, 1)}, {1, 16, 16, 16, square_window(14, 13, 3, 2, 1)},
        {1, 40, 40, 40, square_window(7, 7, 5, 1, 2)},  {2, 8, 8, 8, square_window(11, 16, 5, 2, 2)},
        {1, 8, 8, 8, square_window(6, 8, 7, 1, 3)},     {1, 4, 12, 4, square_window(5, 5, 3, 1, 1)},
    };
    check_everywhere(*state, layers, COUNT(layers));
}

static struct geometry draw_geometry(struct trial *t, kiln_conv_class kind)
{
    int multiple = friendly_multiple(t);
    struct geometry g = {.groups = 1, .window = draw_window(t, 48)};
    g.batch = draw(t, 1, 2);
    g.in = multiple * draw(t, 1, 16 / multiple);
    g.out = multiple * draw(t, 1, 40 / multiple);
    if (kind == KILN_CONV_POINTWISE) {
        g.in *= 3;
        for (int axis = 0; axis < g.window.axes; axis++) {
            g.window.input[axis] = window_output(&g.window, axis);
            g.window.filter[axis] = g.window.stride[axis] = 1;
            g.window.pad_before[axis] = g.window.pad_after[axis] = 0;
        }
    } else if (kind == KILN_CONV_GROUPED) {
        g.groups = draw(t, 2, 3);
        g.in *= g.groups;
        g.out *= g.groups;
    } else if (kind == KILN_CONV_DEPTHWISE) {
        g.groups = g.in = g.out;
        g.out *= draw(t, 0, 3) ? 1 : draw(t, 2, 3);
    }
    return g;
}

static void conv_is_right_for_random_geometries_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (kiln_conv_class kind = KILN_CONV_POINTWISE; kind <= KILN_CONV_DENSE; kind++)
        for (kiln_layout layout = KILN_NHWC; layout <= KILN_NCHW; layout++)
            for (int round = 0; round < 4 * PLACEMENT_COUNT; round++) {
                t->placement = (enum placement)(round % PLACEMENT_COUNT);
                draw_precision(t, "conv", ALL_AND_MIXED);
                struct geometry g = draw_geometry(t, kind);
                check(t, make(t, layout, g, draw_parts(t)));
            }
}

static void depthwise_3x3_and_5x5_are_right_for_random_sizes_and_padding(void **state)
{
    struct trial *t = *state;
    for (int round = 0; round < 48; round++) {
        draw_precision(t, "conv", ALL_DTYPES | BIAS32 | OUT32);
        t->placement = round & 4 ? ALIGNED_GAPS : PACKED;
        int64_t filter = round & 1 ? 5 : 3, channels = 8 * draw(t, 1, 9);
        struct geometry g = {draw(t, 1, 2), channels, channels, channels, square_window(0, 0, filter, 1, 0)};
        for (int axis = 0; axis < 2; axis++) {
            g.window.stride[axis] = round & 2 ? 2 : 1;
            g.window.pad_before[axis] = draw(t, 0, filter / 2 + 1);
            g.window.pad_after[axis] = draw(t, 0, filter / 2 + 1);
            g.window.input[axis] = draw(t, filter, 14);
        }
        check(t, make(t, round & 8 ? KILN_NCHW : KILN_NHWC, g, draw_parts(t)));
    }
}

static void a_3x3_window_stays_within_its_row_and_its_image(void **state)
{
    const struct geometry layers[] = {
        {3, 24, 40, 1, square_window(9, 11, 3, 1, 1)},
        {5, 8, 8, 1, square_window(1, 1, 3, 1, 1)},
        {2, 16, 16, 2, square_window(3, 94, 3, 1, 1)},
    };
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16))
        for (size_t i = 0; i < COUNT(layers); i++)
            check(t, make(t, KILN_NHWC, layers[i], draw_parts(t)));
}

static void pictures_are_right_under_a_stride_of_2_with_any_padding_pitch_and_alignment(void **state)
{
    struct trial *t = *state;
    for (int round = 0; round < 4 * PLACEMENT_COUNT; round++) {
        t->placement = (enum placement)(round % PLACEMENT_COUNT);
        draw_precision(t, "conv", F16 | BF16);
        const int64_t filter = round / PLACEMENT_COUNT % 2 ? 7 : 3;
        struct geometry g = {draw(t, 1, 2), 3, 8 * draw(t, 1, 2), 1, square_window(0, 0, filter, 2, 0)};
        for (int axis = 0; axis < 2; axis++) {
            g.window.pad_before[axis] = draw(t, 0, filter + 1);
            g.window.pad_after[axis] = draw(t, 0, filter + 1);
            g.window.input[axis] = draw(t, filter, 14);
        }
        check(t, make(t, KILN_NHWC, g, draw_parts(t) & ~(RESIDUAL | RESIDUAL_AFTER)));
    }
}

/* Kernels read whole words of a picture, and so also values that lie just outside a window. */
static void a_nan_or_an_infinity_in_a_picture_stays_within_its_windows(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16))
        for (int64_t filter = 3; filter <= 7; filter += 4)
            for (int64_t value = 0; value < 6; value++) { /* each channel of an even and of an odd column */
                const struct geometry g = {1, 3, 8, 1, square_window(16, 12, filter, 2, filter / 2)};
                struct conv p = make(t, KILN_NHWC, g, BIAS);
                p.desc.activation = KILN_NO_ACTIVATION;
                set_value(p.x, (3 * 12 + 6) * 3 + value, NAN);
                set_value(p.x, (12 * 12 + 6) * 3 + value, INFINITY);
                check(t, p);
            }
}

static void conv_is_right_across_several_tiles_and_repeats_its_bits(void **state)
{
    const struct geometry layers[] = {
        {2, 8, 136, 1, square_window(9, 8, 2, 1, 1)},    {2, 40, 136, 1, square_window(9, 8, 1, 1, 0)},
        {1, 64, 16, 1, square_window(4, 4, 3, 1, 1)},    {1, 392, 16, 1, square_window(2, 8, 1, 1, 0)},
        {1, 16, 144, 2, square_window(13, 12, 2, 1, 0)}, {1, 136, 136, 136, square_window(10, 17, 3, 1, 1)},
    };
    struct trial *t = *state;
    t->twice = true;
    check_everywhere(t, layers, COUNT(layers));
}

static struct geometry smallest_tuned(kiln_conv_class kind)
{
    switch (kind) {
    case KILN_CONV_POINTWISE: return (struct geometry){1, 16, 8, 1, square_window(2, 8, 1, 1, 0)};
    case KILN_CONV_DEPTHWISE: return (struct geometry){1, 8, 8, 8, square_window(3, 8, 3, 1, 1)};
    case KILN_CONV_GROUPED: return (struct geometry){1, 16, 16, 2, square_window(3, 9, 2, 1, 0)};
    default: return (struct geometry){1, 8, 8, 1, square_window(3, 9, 2, 1, 0)};
    }
}

static void conv_fuses_every_activation(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_AND_MIXED))
        for (int i = 0; i < ACTIVATION_COUNT; i++)
            for (kiln_conv_class kind = KILN_CONV_POINTWISE; kind <= KILN_CONV_DENSE; kind++) {
                kiln_layout layout = (kiln_layout)draw(t, KILN_NHWC, KILN_NCHW);
                struct conv p = make(t, layout, smallest_tuned(kind), draw_parts(t));
                p.desc.activation = activations[i].id;
                rescale(p.x, 3, 0);
                check(t, p);
            }
}

enum { TENSORS = 9 }; /* x, w, bias, the four of batch norm, residual, y */

static bool has_rows(int tensor)
{
    return tensor == 0 || tensor >= TENSORS - 2;
}

static void check_every_form(struct trial *t)
{
    for (kiln_conv_class kind = KILN_CONV_POINTWISE; kind <= KILN_CONV_DENSE; kind++)
        for (kiln_layout layout = KILN_NHWC; layout <= KILN_NCHW; layout++) {
            draw_precision(t, "conv", ALL_AND_MIXED);
            check(t, make(t, layout, smallest_tuned(kind), EVERY_TENSOR));
        }
}

static void conv_copes_with_one_misaligned_operand(void **state)
{
    struct trial *t = *state;
    for (t->placement = ODD_POINTER; t->placement <= ODD_PITCH; t->placement++)
        for (t->odd_one = 0; t->odd_one < TENSORS; t->odd_one++)
            if (t->placement == ODD_POINTER || has_rows(t->odd_one))
                check_every_form(t);
}

static void a_nan_reaches_only_the_outputs_whose_window_covers_it(void **state)
{
    struct trial *t = *state;
    for (kiln_conv_class kind = KILN_CONV_POINTWISE; kind <= KILN_CONV_DENSE; kind++) {
        draw_precision(t, "conv", ALL_AND_MIXED);
        struct conv p = make(t, (kiln_layout)draw(t, KILN_NHWC, KILN_NCHW), smallest_tuned(kind), BIAS);
        set_value(p.x, 0, NAN); /* where a kernel that clamps its addresses reads for the padding */
        set_value(p.x, draw(t, 0, p.x->count - 1), NAN);
        check(t, p);
    }
}

static void conv_of_an_empty_batch_writes_nothing(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "conv", ALL_AND_MIXED);
    check(t, make(t, KILN_NHWC, (struct geometry){0, 8, 8, 1, square_window(5, 5, 3, 1, 0)}, BIAS));
}

static void conv_reaches_rows_past_4_gib(void **state)
{
    struct trial *t = *state;
    t->placement = FAR_ROWS;
    for (t->odd_one = 0; t->odd_one < TENSORS; t->odd_one++)
        if (has_rows(t->odd_one))
            check_every_form(t);
}

static void conv_takes_more_images_than_a_grid_axis_holds(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "conv", ALL_AND_MIXED);
    t->variants = NEW_VARIANTS;
    const struct geometry g = {66000, 2, 2, draw(t, 1, 2), square_window(1, 1, 1, 1, 0)};
    check(t, make(t, (kiln_layout)draw(t, KILN_NHWC, KILN_NCHW), g, BIAS));
}

static void check_in_kernels_layout(struct trial *t, struct geometry g)
{
    check(t, make(t, layout_named(t->kernel->layout), g, draw_parts(t)));
}

/* The sizes are those of the implicit GEMM: pixels, output channels, depth and groups. */
static void check_gemm_sizes(struct trial *t, const int64_t *size)
{
    const bool is_pointwise = strcmp(t->kernel->kind, "pointwise") == 0;
    const int64_t groups = is_pointwise ? 1 : size[3] + (strcmp(t->kernel->kind, "grouped") == 0);
    int64_t width = size[0], in = size[2];
    struct extent filter = {1, 1};
    const int64_t batch = width % 16 == 0 || (!is_pointwise && width % 2 == 0) ? 2 : 1;
    width /= batch;
    const int64_t height = take_small_factor(&width);
    if (!is_pointwise && in % 8 == 0) { /* whole vectors of channels under several taps */
        int64_t vectors = in / 8;
        filter.columns = take_small_factor(&vectors);
        filter.rows = take_small_factor(&vectors);
        in = 8 * vectors;
    }
    const int64_t stride = !is_pointwise && filter.columns == 1 ? 2 : 1;
    const kiln_window window =
        window_for_output((struct extent){height, width}, filter, stride, filter.columns / 2, filter.rows / 2);
    check_in_kernels_layout(t, (struct geometry){batch, in * groups, size[1] * groups, groups, window});
}

/* The sizes are those of the kernels with a halo tile: positions, output channels, input channels, groups and width. */
static void check_halo_sizes(struct trial *t, const int64_t *size)
{
    const int64_t groups = size[3] + (strcmp(t->kernel->kind, "grouped") == 0), width = size[4];
    const kiln_window window = square_window((size[0] + width) / (width + 1), width, 3, 1, 1);
    check_in_kernels_layout(t, (struct geometry){1, size[2] * groups, size[1] * groups, groups, window});
}

enum { CHANNELS, HEIGHT, WIDTH, BATCH, FILTER, STRIDE, PAD_BEFORE, PAD_AFTER };

/* A size is at least 1, so the pads count from there. */
static void check_depthwise_sizes(struct trial *t, const int64_t *size)
{
    const int64_t channels = size[CHANNELS];
    const struct extent output = {size[HEIGHT], size[WIDTH]}, filter = {size[FILTER], size[FILTER]};
    const kiln_window window =
        window_for_output(output, filter, size[STRIDE], size[PAD_BEFORE] - 1, size[PAD_AFTER] - 1);
    check_in_kernels_layout(t, (struct geometry){size[BATCH], channels, channels, channels, window});
}

static void check_picture_sizes(struct trial *t, const int64_t *size)
{
    const int64_t filter = limits_of(t->kernel, "filter1").max;
    const kiln_window window = window_for_output((struct extent){size[HEIGHT], size[WIDTH]},
                                                 (struct extent){filter, filter}, 2, filter / 2, filter / 2);
    const struct geometry g = {size[BATCH], 3, size[CHANNELS], 1, window};
    check(t, make(t, KILN_NHWC, g, draw_parts(t) & ~(RESIDUAL | RESIDUAL_AFTER)));
}

#define GEMM_SWEEP(class)                                                                        \
    {                                                                                            \
        check_gemm_sizes, {{"pixels m", 8, .banded = true}, {"n", 8}, {"k", 16}, {"groups", 1}}, \
            .avoids_bank_conflicts = true, .kind = (class)                                       \
    }

#define HALO_SWEEP(class)                                                                                     \
    {                                                                                                         \
        check_halo_sizes, {{"positions", 8}, {"n", 8}, {"group_channels", 16}, {"groups", 1}, {"input2", 2}}, \
            .kind = (class), .layout = "nhwc", .variants = "halo"                                             \
    }

static void conv_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "conv", GEMM_SWEEP("dense"), GEMM_SWEEP("grouped"), GEMM_SWEEP("pointwise"), HALO_SWEEP("dense"),
          HALO_SWEEP("grouped"),
          {check_picture_sizes,
           {[CHANNELS] = {"n", 8}, [HEIGHT] = {"output1", 2}, [WIDTH] = {"output2", 3}, [BATCH] = {"batch", 1}},
           .kind = "dense",
           .variants = "picture"},
          {check_depthwise_sizes,
           {[CHANNELS] = {"out_channels", 8},
            [HEIGHT] = {"output1", 2},
            [WIDTH] = {"output2 pixels", 3},
            [BATCH] = {"batch", 1},
            [FILTER] = {"filter1 filter2", 3, .every_up_to = 5},
            [STRIDE] = {"stride1 stride2", 1, .every_up_to = 3},
            [PAD_BEFORE] = {"", 2, .every_up_to = 6},
            [PAD_AFTER] = {"", 2, .every_up_to = 6}},
           .kind = "depthwise"});
}

/* Tuned kernels keep an offset within a window in 32 bits without a sign, and leave larger ones to the general one. */
static void conv_is_right_where_a_window_spans_2_or_4_gib(void **state)
{
    static const int64_t from_boundary[] = {-16, 0, 16};
    struct trial *t = *state;
    t->placement = FAR_ROWS;
    kiln_window two_pixels = kiln_window_defaults(), two_rows = square_window(2, 8, 2, 1, 0);
    two_pixels.axes = 1;
    two_pixels.input[0] = two_pixels.filter[0] = 2;
    while (next_precision(t, ALL_AND_MIXED))
        for (int64_t boundary = INT64_C(1) << 31; boundary <= INT64_C(1) << 32; boundary *= 2)
            for (size_t i = 0; i < COUNT(from_boundary); i++) {
                t->far_row_bytes = boundary + from_boundary[i];
                check(t, make(t, KILN_NHWC, (struct geometry){1, 8, 8, 1, two_pixels}, BIAS));
                check(t, make(t, KILN_NHWC, (struct geometry){1, 8, 8, 8, two_pixels}, BIAS));
                check(t, make(t, KILN_NCHW, (struct geometry){1, 1, 8, 1, two_rows}, BIAS));
            }
}

static void an_f32_bias_of_a_convolution_keeps_all_its_bits(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, BIAS32))
        for (kiln_conv_class kind = KILN_CONV_POINTWISE; kind <= KILN_CONV_DENSE; kind++)
            for (kiln_layout layout = KILN_NHWC; layout <= KILN_NCHW; layout++) {
                struct conv p = make(t, layout, smallest_tuned(kind), BIAS | RESIDUAL);
                cancel_bias_by_residual(t, &p.layer);
                check(t, p);
            }
}

SUITE(conv, ON_EVERY_TARGET, TEST(pointwise_layers_of_edge_networks_are_right),
      TEST(dense_layers_of_edge_networks_are_right), TEST(grouped_layers_of_edge_networks_are_right),
      TEST(depthwise_layers_of_edge_networks_are_right),
      TEST(conv_is_right_for_random_geometries_pitches_and_alignments),
      TEST(depthwise_3x3_and_5x5_are_right_for_random_sizes_and_padding),
      TEST(a_3x3_window_stays_within_its_row_and_its_image),
      TEST(pictures_are_right_under_a_stride_of_2_with_any_padding_pitch_and_alignment),
      TEST(a_nan_or_an_infinity_in_a_picture_stays_within_its_windows),
      TEST(conv_is_right_across_several_tiles_and_repeats_its_bits), TEST(conv_fuses_every_activation),
      TEST(conv_copes_with_one_misaligned_operand), TEST(a_nan_reaches_only_the_outputs_whose_window_covers_it),
      TEST(conv_of_an_empty_batch_writes_nothing), TEST(conv_reaches_rows_past_4_gib),
      TEST(conv_takes_more_images_than_a_grid_axis_holds), TEST(conv_is_right_at_every_edge),
      TEST(conv_is_right_where_a_window_spans_2_or_4_gib), TEST(an_f32_bias_of_a_convolution_keeps_all_its_bits))

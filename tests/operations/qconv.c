#include "harness/integer_tensors.h"
#include "harness/sweep.h"

struct geometry {
    int64_t batch, in, out, groups;
    kiln_window window;
};

/* A tap in the padding reads as the zero point, and so adds nothing. */
static void expect_convolution(struct trial *t, const struct geometry *g, const double *x, const double *w,
                               const struct integer_layer *layer)
{
    const int64_t inputs = window_inputs(&g->window), pixels = window_outputs(&g->window);
    const int64_t taps = window_taps(&g->window), group_in = g->in / g->groups, depth = taps * group_in;
    for (int64_t out = 0; layer->w_sums && out < g->out; out++) {
        layer->w_sums->values[out] = 0;
        for (int64_t k = 0; k < depth; k++)
            layer->w_sums->values[out] += w[out * depth + k];
    }
    for (int64_t pixel = 0; pixel < g->batch * pixels; pixel++)
        for (int64_t out = 0; out < g->out; out++) {
            double sum = 0;
            for (int64_t tap = 0; tap < taps; tap++) {
                const int64_t source = window_source(&g->window, pixel % pixels, tap);
                const int64_t first =
                    (pixel / pixels * inputs + source) * g->in + out / (g->out / g->groups) * group_in;
                for (int64_t in = 0; source >= 0 && in < group_in; in++)
                    sum += (x[first + in] - layer->x_zero) *
                           (w[out * depth + tap * group_in + in] - w_zero_of(layer, out));
            }
            expect_sum(t, layer, pixel * g->out + out, out, (int64_t)sum);
        }
}

static void check_filled(struct trial *t, struct geometry g, enum zero_points zero_points, bool has_extremes)
{
    kiln_qconv_desc d = kiln_qconv_defaults();
    d.batch = g.batch;
    d.in_channels = g.in;
    d.out_channels = g.out;
    d.groups = g.groups;
    d.window = g.window;
    const int64_t depth = window_taps(&g.window) * g.in / g.groups;
    struct tensor *x = input_bytes(t, t->dtype, &d.x, g.batch * window_inputs(&g.window), g.in);
    struct tensor *w = input_bytes(t, KILN_I8, &d.w, 1, g.out * depth);
    if (has_extremes) {
        rescale(x, 0, t->dtype == KILN_I8 ? INT8_MIN : UINT8_MAX);
        rescale(w, 0, INT8_MIN);
    }
    struct integer_layer layer = {.quantization = &d.quantization, .x_scale = 1};
    const struct extent y = {g.batch * window_outputs(&g.window), g.out};
    const int64_t spread = has_extremes ? 16 * depth * depth : depth;
    draw_integer_layer(t, &layer, (struct integer_operands){&d.bias, &d.residual, &d.y, y, g.out, spread}, zero_points);
    if (output_dtype(t) != KILN_I32 && draw(t, 0, 1))
        layer.activation = d.activation = draw_activation(t, "qconv");
    layer.slope = d.slope;
    d.residual_after = layer.residual_after;
    expect_convolution(t, &g, x->values, w->values, &layer);
    judge(t, &d.head, "qconv, %d groups, %s, %s, x_zero %d", (int)g.groups, spell_window(&g.window),
          activation_name(d.activation), layer.x_zero);
}

static void check(struct trial *t, struct geometry g, enum zero_points zero_points)
{
    check_filled(t, g, zero_points, false);
}

static void qconv_is_right_in_every_class_and_its_padding_reads_as_the_zero_point(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS))
        for (int zero_points = SYMMETRIC_WEIGHTS; zero_points <= ANY_ZERO_POINTS; zero_points++) {
            check(t, (struct geometry){2, 16, 40, 1, square_window(9, 8, 3, 1, 1)}, zero_points);
            check(t, (struct geometry){1, 32, 16, 2, square_window(7, 6, 3, 2, 2)}, zero_points);
            check(t, (struct geometry){2, 48, 24, 1, square_window(3, 5, 1, 1, 0)}, zero_points);
            check(t, (struct geometry){1, 3, 16, 1, square_window(9, 9, 7, 2, 3)}, zero_points);
            check(t, (struct geometry){1, 5, 15, 5, square_window(4, 5, 3, 1, 1)}, zero_points);
        }
}

static void depthwise_qconv_is_right_for_the_common_windows(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS))
        for (int filter = 3; filter <= 5; filter += 2)
            for (int stride = 1; stride <= 2; stride++)
                check(t, (struct geometry){1, 48, 48, 48, square_window(9 * stride, 10, filter, stride, filter / 2)},
                      ANY_ZERO_POINTS);
}

static void qconv_is_right_for_random_windows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS))
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
            const int64_t groups = draw(t, 1, 3), in = draw(t, 0, 3) ? friendly_multiple(t) * draw(t, 1, 4) : 1;
            const struct geometry g = {draw(t, 1, 2), groups * in, groups * draw(t, 1, 20), groups, draw_window(t, 30)};
            check(t, g, draw(t, 0, 1));
        }
}

static void qconv_sums_the_extremes_exactly(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS)) {
        check_filled(t, (struct geometry){1, 256, 8, 1, square_window(3, 3, 3, 1, 1)}, SYMMETRIC_WEIGHTS, true);
        check_filled(t, (struct geometry){1, 16, 16, 16, square_window(6, 6, 5, 1, 2)}, ANY_ZERO_POINTS, true);
    }
}

static enum zero_points zero_points_for_kernel(const struct trial *t)
{
    return limits_of(t->kernel, "q_lacks_sums").max != 0 ? ANY_ZERO_POINTS : SYMMETRIC_WEIGHTS;
}

static void check_gemm_sizes(struct trial *t, const int64_t *size)
{
    int64_t width = size[0], in = size[2];
    struct extent filter = {1, 1};
    const int64_t height = take_small_factor(&width);
    if (in % 16 == 0) { /* whole vectors of channels under several taps */
        in /= 16;
        filter.columns = take_small_factor(&in);
        in *= 16;
    }
    const kiln_window window = window_for_output((struct extent){height, width}, filter, 2, filter.columns / 2, 0);
    check(t, (struct geometry){1, in, size[1], 1, window}, zero_points_for_kernel(t));
}

/* The sizes are those of the kernels with a halo tile: positions, output channels, input channels and width. */
static void check_halo_sizes(struct trial *t, const int64_t *size)
{
    const kiln_window window = square_window((size[0] + size[3]) / (size[3] + 1), size[3], 3, 1, 1);
    check(t, (struct geometry){1, size[2], size[1], 1, window}, zero_points_for_kernel(t));
}

enum { CHANNELS, HEIGHT, WIDTH, BATCH, FILTER, STRIDE, PAD };

static void check_depthwise_sizes(struct trial *t, const int64_t *size)
{
    const int64_t channels = size[CHANNELS];
    const struct extent output = {size[HEIGHT], size[WIDTH]}, filter = {size[FILTER], size[FILTER]};
    const kiln_window window = window_for_output(output, filter, size[STRIDE], size[PAD] - 1, 1);
    check(t, (struct geometry){size[BATCH], channels, channels, channels, window}, ANY_ZERO_POINTS);
}

static void qconv_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "qconv", {check_gemm_sizes, {{"pixels", 8}, {"n", 8}, {"k", 16}}, .kind = "dense"},
          {check_halo_sizes,
           {{"positions", 8}, {"n", 8}, {"group_channels", 16}, {"input2", 2}},
           .kind = "dense",
           .variants = "halo"},
          {check_depthwise_sizes,
           {[CHANNELS] = {"out_channels", 16},
            [HEIGHT] = {"output1", 2},
            [WIDTH] = {"output2 pixels", 3},
            [BATCH] = {"batch", 1},
            [FILTER] = {"filter1 filter2", 3},
            [STRIDE] = {"stride1 stride2", 1},
            [PAD] = {"", 2, .every_up_to = 4}},
           .kind = "depthwise"});
}

SUITE(qconv, ON_EVERY_TARGET, TEST(qconv_is_right_in_every_class_and_its_padding_reads_as_the_zero_point),
      TEST(depthwise_qconv_is_right_for_the_common_windows),
      TEST(qconv_is_right_for_random_windows_pitches_and_alignments), TEST(qconv_sums_the_extremes_exactly),
      TEST(qconv_is_right_at_every_edge))

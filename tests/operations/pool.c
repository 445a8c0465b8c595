#include <math.h>

#include "harness/layer_tensors.h"
#include "harness/sweep.h"
#include "reference/integers.h"

/* ONNX's number of windows along an axis. */
static int64_t windows_along(const kiln_pool_desc *d, int axis)
{
    const kiln_window *w = &d->window;
    const int64_t end_of_x = w->pad_before[axis] + w->input[axis], span = (w->filter[axis] - 1) * w->dilation[axis] + 1;
    const int64_t count = (int64_t)ceil((double)(end_of_x + w->pad_after[axis] - span) / (double)w->stride[axis]) + 1;
    return !d->ceil_mode ? window_output(w, axis) : count - ((count - 1) * w->stride[axis] >= end_of_x);
}

/* The same windows without ceil mode: the padding ends where the last one does. */
static kiln_window padded_to_fit(const kiln_pool_desc *d)
{
    kiln_window w = d->window;
    for (int axis = 0; axis < w.axes; axis++)
        w.pad_after[axis] = (windows_along(d, axis) - 1) * w.stride[axis] + (w.filter[axis] - 1) * w.dilation[axis] +
                            1 - w.pad_before[axis] - w.input[axis];
    return w;
}

/* The same again, over an input that takes in the descriptor's padding. */
static kiln_window over_padded_input(const kiln_pool_desc *d)
{
    kiln_window w = padded_to_fit(d);
    for (int axis = 0; axis < w.axes; axis++) {
        w.input[axis] += w.pad_before[axis] + d->window.pad_after[axis];
        w.pad_after[axis] -= d->window.pad_after[axis];
        w.pad_before[axis] = 0;
    }
    return w;
}

/* `plane` is one channel of one image, with its pixels `step` apart. */
static struct bounded pooled(const kiln_pool_desc *d, const double *plane, int64_t step, int64_t pixel)
{
    const kiln_window window = padded_to_fit(d), counted = d->count_padding ? over_padded_input(d) : window;
    const int64_t taps = window_taps(&window);
    double max = -INFINITY, sum = 0, magnitude = 0, count = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t under = window_source(&window, pixel, tap);
        count += window_source(&counted, pixel, tap) >= 0;
        if (under < 0)
            continue;
        double value = plane[under * step];
        max = isnan(value) || value > max ? value : max;
        sum += value;
        magnitude += fabs(value);
    }
    if (is_byte(d->x.dtype) && d->kind == KILN_MAX_POOL)
        return exact(fmax(max, lowest_byte(d->x.dtype)));
    if (is_byte(d->x.dtype))
        return exact(count > 0 ? nearbyint(sum / count) : 0);
    if (d->kind == KILN_MAX_POOL)
        return exact(max);
    double error = magnitude * sum_error(d->x.dtype, KILN_MATH_DEFAULT, taps);
    return stored(d->x.dtype, (struct bounded){sum / count, error / count});
}

static void check(struct trial *t, kiln_pool_desc d)
{
    const kiln_window fitted = padded_to_fit(&d);
    const int64_t x_pixels = window_inputs(&d.window), y_pixels = window_outputs(&fitted);
    const bool is_last = d.layout == KILN_NHWC;
    const int64_t planes = d.batch * d.channels, step = is_last ? d.channels : 1;
    const struct extent in = input_extent(d.layout, d.batch, d.channels, &d.window);
    const struct extent out = output_extent(d.layout, d.batch, d.channels, &fitted);
    struct tensor *x =
        is_byte(t->dtype) ? input_to_move(t, &d.x, in.rows, in.columns) : input(t, &d.x, in.rows, in.columns);
    if (!is_byte(t->dtype))
        rescale(x, 1, -2); /* so that padding taken for zeros would win a maximum */
    if (!is_byte(t->dtype) && x->count > 20) {
        set_value(x, draw(t, 0, x->count - 1), NAN);
        set_value(x, draw(t, 0, x->count - 1), -INFINITY);
    }
    struct bounded *want = output(t, &d.y, out.rows, out.columns);
    for (int64_t i = 0; i < planes * y_pixels; i++) {
        const double *plane = x->values + i / step / y_pixels * x_pixels * step + i % step;
        want[i] = pooled(&d, plane, step, i / step % y_pixels);
    }
    judge(t, &d.head, "kind %d, %s, %s, count_padding %d, ceil_mode %d", d.kind, layout_name(d.layout),
          spell_window(&d.window), d.count_padding, d.ceil_mode);
}

/* `form` counts through the kinds and layouts. */
static kiln_pool_desc square(int form, int64_t batch, int64_t side, int64_t filter, int64_t stride, int64_t pad)
{
    kiln_pool_desc d = kiln_pool_defaults();
    d.kind = (kiln_pool_kind)(form % 2);
    d.layout = (kiln_layout)(form / 2);
    d.batch = batch;
    d.channels = 16;
    for (int axis = 0; axis < 2; axis++) {
        d.window.input[axis] = side;
        d.window.filter[axis] = filter;
        d.window.stride[axis] = stride;
        d.window.pad_before[axis] = d.window.pad_after[axis] = pad;
    }
    return d;
}

/* Bytes are pooled only with their channels last. */
static int form_count(const struct trial *t)
{
    return is_byte(t->dtype) ? 2 : 4;
}

static void pool_is_right_for_the_windows_of_networks(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES | BYTE_DTYPES))
        for (int form = 0; form < form_count(t); form++) {
            check(t, square(form, 2, 11, 3, 2, 1));
            check(t, square(form, 1, 6, 2, 2, 0));
            check(t, square(form, 1, 5, 5, 1, 2));
            check(t, square(form, 0, 4, 2, 2, 0));
        }
}

static void pool_is_right_for_random_windows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES | BYTE_DTYPES))
        for (int form = 0; form < form_count(t); form++)
            for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
                kiln_pool_desc d = square(form, draw(t, 1, 2), 1, 1, 1, 0);
                kiln_window *w = &d.window;
                d.channels = friendly_multiple(t) * draw(t, 1, 2);
                d.count_padding = draw(t, 0, 1);
                d.ceil_mode = draw(t, 0, 1);
                w->axes = (int)draw(t, 1, KILN_MAX_AXES);
                for (int axis = 0; axis < w->axes; axis++) {
                    w->filter[axis] = draw(t, 1, w->axes == 3 ? 2 : 4);
                    w->stride[axis] = draw(t, 1, 3);
                    w->dilation[axis] = draw(t, 1, 2);
                    w->pad_before[axis] = draw(t, 0, 2);
                    w->pad_after[axis] = draw(t, 0, 1);
                    w->input[axis] = (w->filter[axis] - 1) * w->dilation[axis] + draw(t, 1, 3);
                }
                check(t, d);
            }
}

/* Among these are a window that is larger than x, and a last one that would start in the padding. */
static void ceil_mode_is_right_for_every_small_window(void **state)
{
    struct trial *t = *state;
    for (int64_t side = 1; side <= 6; side++)
        for (int64_t stride = 1; stride <= 3; stride++)
            for (int64_t filter = 1; filter < side + stride && filter <= 4; filter++)
                for (int form = 0; form < 4; form++) {
                    kiln_pool_desc d = square(form, 1, side, filter, stride, draw(t, 0, 1));
                    d.channels = 8;
                    d.ceil_mode = true;
                    d.count_padding = draw(t, 0, 3);
                    draw_precision(t, "pool", MODEL_DTYPES);
                    check(t, d);
                }
}

static void an_average_in_ceil_mode_counts_no_tap_past_the_padding(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES | BYTE_DTYPES))
        for (kiln_layout layout = KILN_NHWC; layout <= (is_byte(t->dtype) ? KILN_NHWC : KILN_NCHW); layout++) {
            kiln_pool_desc d = kiln_pool_defaults();
            d.kind = KILN_AVERAGE_POOL;
            d.layout = layout;
            d.batch = 2;
            d.channels = 16;
            d.count_padding = d.ceil_mode = true;
            d.window = (kiln_window){3, {3, 4, 5}, {2, 3, 3}, {2, 2, 4}, {1, 1, 2}, {0, 1, 1}, {0, 1, 0}};
            check(t, d);
        }
}

/* The byte that ceil_mode has today lay past the end of such a descriptor. */
static void a_descriptor_of_the_first_release_pools_without_ceil_mode(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "pool", MODEL_DTYPES);
    kiln_pool_desc d = square(0, 1, 3, 2, 2, 0);
    const struct tensor *x = input(t, &d.x, 9, d.channels);
    struct bounded *want = output(t, &d.y, 1, d.channels);
    for (int64_t channel = 0; channel < d.channels; channel++)
        want[channel] = pooled(&d, x->values + channel, d.channels, 0);
    d.head.size = offsetof(kiln_pool_desc, ceil_mode);
    d.ceil_mode = true;
    judge(t, &d.head, "a short descriptor");
}

static void pool_copes_with_one_misaligned_or_far_operand(void **state)
{
    struct trial *t = *state;
    for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
        for (t->odd_one = 0; t->odd_one < 2; t->odd_one++) {
            draw_precision(t, "pool", MODEL_DTYPES);
            check(t, square((int)draw(t, 0, 1), 1, 4, 2, 2, 0));
        }
}

enum { PIXELS, CHANNELS, FILTER_HEIGHT, FILTER_WIDTH, STRIDE, PAD_BEFORE, PAD_AFTER };

/* A size is at least 1, so the pads count from there. */
static void check_sizes(struct trial *t, const int64_t *size)
{
    kiln_pool_desc d = kiln_pool_defaults();
    d.kind = strcmp(t->kernel->kind, "max") == 0 ? KILN_MAX_POOL : KILN_AVERAGE_POOL;
    d.layout = layout_named(t->kernel->layout);
    d.count_padding = draw(t, 0, 1);
    d.batch = 1;
    d.channels = size[CHANNELS];
    struct extent output = {.columns = size[PIXELS]}, filter = {size[FILTER_HEIGHT], size[FILTER_WIDTH]};
    output.rows = take_small_factor(&output.columns);
    d.window = window_for_output(output, filter, size[STRIDE], size[PAD_BEFORE] - 1, size[PAD_AFTER] - 1);
    if (strcmp(t->kernel->kind, "clipped_average") == 0) { /* the same outputs, from a row less */
        d.count_padding = d.ceil_mode = true;
        d.window.filter[0] = d.window.stride[0] = size[FILTER_HEIGHT] + 1;
        d.window.pad_before[0] = d.window.pad_after[0] = 0;
        d.window.input[0] = output.rows * d.window.stride[0] - 1;
    }
    check(t, d);
}

static void pool_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "pool",
          {check_sizes,
           {[PIXELS] = {"count", 20, .scale = 16},
            [CHANNELS] = {"", 16, .every_up_to = 17},
            [FILTER_HEIGHT] = {"filter1", 2, .every_up_to = 5},
            [FILTER_WIDTH] = {"filter2", 3, .every_up_to = 5},
            [STRIDE] = {"", 1, .every_up_to = 4},
            [PAD_BEFORE] = {"", 2, .every_up_to = 4},
            [PAD_AFTER] = {"", 2, .every_up_to = 4}}});
}

SUITE(pool, ON_EVERY_TARGET, TEST(pool_is_right_for_the_windows_of_networks),
      TEST(pool_is_right_for_random_windows_pitches_and_alignments), TEST(ceil_mode_is_right_for_every_small_window),
      TEST(an_average_in_ceil_mode_counts_no_tap_past_the_padding),
      TEST(a_descriptor_of_the_first_release_pools_without_ceil_mode),
      TEST(pool_copes_with_one_misaligned_or_far_operand), TEST(pool_is_right_at_every_edge))

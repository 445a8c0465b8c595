#include <math.h>

#include "harness/trial.h"

struct sizes {
    int64_t output[KILN_MAX_AXES], x_pixels, y_pixels, taps;
};

static struct sizes sizes_of(const kiln_window *w)
{
    struct sizes s = {{0}, 1, 1, 1};
    for (int axis = 0; axis < w->axes; axis++) {
        int64_t padded = w->pad_before[axis] + w->input[axis] + w->pad_after[axis];
        s.output[axis] = (padded - (w->filter[axis] - 1) * w->dilation[axis] - 1) / w->stride[axis] + 1;
        s.x_pixels *= w->input[axis];
        s.y_pixels *= s.output[axis];
        s.taps *= w->filter[axis];
    }
    return s;
}

/* The pixel of x under one tap of an output pixel's window; -1 in the padding. */
static int64_t pixel_under(const kiln_window *w, const struct sizes *s, int64_t pixel, int64_t tap)
{
    int64_t found = 0, stride = 1;
    for (int axis = w->axes - 1; axis >= 0; axis--) {
        int64_t at =
            pixel % s->output[axis] * w->stride[axis] + tap % w->filter[axis] * w->dilation[axis] - w->pad_before[axis];
        if (at < 0 || at >= w->input[axis])
            return -1;
        found += at * stride;
        stride *= w->input[axis];
        pixel /= s->output[axis];
        tap /= w->filter[axis];
    }
    return found;
}

/* `plane` is one channel of one image, with its pixels `step` apart. */
static struct bounded pooled(const kiln_pool_desc *d, const struct sizes *s, const double *plane, int64_t step,
                             int64_t pixel)
{
    double best = -INFINITY, sum = 0, magnitude = 0, count = 0;
    for (int64_t tap = 0; tap < s->taps; tap++) {
        int64_t under = pixel_under(&d->window, s, pixel, tap);
        count += under >= 0 || d->count_padding;
        if (under < 0)
            continue;
        double value = plane[under * step];
        best = isnan(value) || value > best ? value : best;
        sum += value;
        magnitude += fabs(value);
    }
    if (d->kind == KILN_MAX_POOL)
        return exact(best);
    double error = magnitude * sum_error(d->x.dtype, KILN_MATH_DEFAULT, s->taps);
    return stored(d->x.dtype, (struct bounded){sum / count, error / count});
}

static void check(struct trial *t, kiln_pool_desc d)
{
    const struct sizes s = sizes_of(&d.window);
    const bool is_last = d.layout == KILN_NHWC;
    const int64_t planes = d.batch * d.channels, step = is_last ? d.channels : 1;
    const int64_t columns = is_last ? d.channels : d.window.input[d.window.axes - 1];
    const int64_t y_columns = is_last ? d.channels : s.output[d.window.axes - 1];
    struct tensor *x = input(t, &d.x, planes * s.x_pixels / columns, columns);
    rescale(x, 1, -2); /* so that padding taken for zeros would win a maximum */
    if (x->count > 20) {
        set_value(x, draw(t, 0, x->count - 1), NAN);
        set_value(x, draw(t, 0, x->count - 1), -INFINITY);
    }
    struct bounded *want = output(t, &d.y, planes * s.y_pixels / y_columns, y_columns);
    for (int64_t i = 0; i < planes * s.y_pixels; i++) {
        const double *plane = x->values + i / step / s.y_pixels * s.x_pixels * step + i % step;
        want[i] = pooled(&d, &s, plane, step, i / step % s.y_pixels);
    }
    judge(t, &d.head, "kind %d, layout %d, %d axes, %d taps", d.kind, d.layout, d.window.axes, (int)s.taps);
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

static void pool_is_right_for_the_windows_of_networks(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES))
        for (int form = 0; form < 4; form++) {
            check(t, square(form, 2, 11, 3, 2, 1));
            check(t, square(form, 1, 6, 2, 2, 0));
            check(t, square(form, 1, 5, 5, 1, 2));
            check(t, square(form, 0, 4, 2, 2, 0));
        }
}

static void pool_is_right_for_random_windows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES))
        for (int form = 0; form < 4; form++)
            for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
                kiln_pool_desc d = square(form, draw(t, 1, 2), 1, 1, 1, 0);
                kiln_window *w = &d.window;
                d.channels = friendly_multiple(t) * draw(t, 1, 2);
                d.count_padding = draw(t, 0, 1);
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

static void pool_copes_with_one_misaligned_or_far_operand(void **state)
{
    struct trial *t = *state;
    for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
        for (t->odd_one = 0; t->odd_one < 2; t->odd_one++) {
            draw_precision(t, "pool", MODEL_DTYPES);
            check(t, square((int)draw(t, 0, 1), 1, 4, 2, 2, 0));
        }
}

SUITE(pool, ON_EVERY_TARGET, TEST(pool_is_right_for_the_windows_of_networks),
      TEST(pool_is_right_for_random_windows_pitches_and_alignments),
      TEST(pool_copes_with_one_misaligned_or_far_operand))

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "harness/integer_tensors.h"
#include "harness/sweep.h"

struct geometry {
    int64_t batch, height, width, out, filter, pad_before, pad_after;
    bool pools;
};

struct first_layer {
    kiln_first_layer_desc desc;
    kiln_dtype dtype; /* of y */
    struct tensor *x, *w, *w_scale, *bias;
};

static int64_t convolved(const kiln_first_layer_desc *d, int64_t extent)
{
    return (extent + d->pad_before + d->pad_after - d->filter) / 2 + 1;
}

static int64_t row_taps(const kiln_first_layer_desc *d)
{
    return d->filter + d->filter % 2;
}

/* What the kernel multiplies for an element of x. */
static double factor_of(const struct first_layer *p, double x)
{
    const kiln_scaling scaling = p->desc.x_scaling;
    if (!is_byte(p->dtype))
        return round_to(p->dtype, x);
    const double lowest = lowest_byte(p->dtype) - scaling.zero;
    return fmin(fmax(nearbyintf((float)x / (float)scaling.scale), lowest), lowest + UINT8_MAX);
}

static struct bounded convolution_at(const struct first_layer *p, int64_t image, int64_t row, int64_t column,
                                     int64_t out)
{
    const kiln_first_layer_desc *d = &p->desc;
    double sum = 0, magnitude = 0;
    for (int64_t tap = 0; tap < d->filter * d->filter * 3; tap++) {
        const int64_t channel = tap % 3, across = tap / 3 % d->filter, down = tap / 3 / d->filter;
        const int64_t y = 2 * row + down - d->pad_before, x = 2 * column + across - d->pad_before;
        if (y < 0 || y >= d->height || x < 0 || x >= d->width)
            continue;
        const double product = factor_of(p, p->x->values[((image * 3 + channel) * d->height + y) * d->width + x]) *
                               p->w->values[((out * d->filter + down) * row_taps(d) + across) * 4 + channel];
        sum += product;
        magnitude += fabs(product);
    }
    const double error =
        is_byte(p->dtype) ? 0 : magnitude * sum_error(p->dtype, KILN_MATH_DEFAULT, 3 * d->filter * d->filter);
    const struct bounded scale = in_f32(exact((float)d->x_scaling.scale * (p->w_scale ? p->w_scale->values[out] : 1)));
    const struct bounded z = in_f32((struct bounded){sum * scale.value + (p->bias ? p->bias->values[out] : 0),
                                                     error * fabs(scale.value) + (fabs(sum) + error) * scale.error});
    return as_output(p->dtype, activated_in_f32(z, d->activation, d->slope), d->y_scaling);
}

/* The largest result lies between the largest of their lower bounds and the largest of their upper ones. */
static struct bounded pooled(const struct bounded *plane, struct extent extent, int64_t row, int64_t column)
{
    double low = -INFINITY, high = -INFINITY;
    for (int64_t y = MAX(2 * row - 1, 0); y <= MIN(2 * row + 1, extent.rows - 1); y++)
        for (int64_t x = MAX(2 * column - 1, 0); x <= MIN(2 * column + 1, extent.columns - 1); x++) {
            const struct bounded z = plane[y * extent.columns + x];
            if (isnan(z.value))
                return z;
            low = fmax(low, z.value - z.error);
            high = fmax(high, z.value + z.error);
        }
    return (struct bounded){(low + high) / 2, (high - low) / 2};
}

static struct first_layer make(struct trial *t, struct geometry g)
{
    struct first_layer p = {kiln_first_layer_defaults(), .dtype = t->dtype};
    kiln_first_layer_desc *d = &p.desc;
    d->batch = g.batch;
    d->height = g.height;
    d->width = g.width;
    d->out_channels = g.out;
    d->filter = g.filter;
    d->pad_before = g.pad_before;
    d->pad_after = g.pad_after;
    d->pools = g.pools;
    d->activation = draw_activation(t, "first_layer");
    p.x = input_as(t, KILN_F32, &d->x, g.batch * 3 * g.height, g.width);
    const int64_t count = g.out * g.filter * row_taps(d) * 4;
    p.w = is_byte(p.dtype) ? input_bytes(t, KILN_I8, &d->w, 1, count) : input(t, &d->w, 1, count);
    for (int64_t i = 0; i < count; i++)
        if (i % 4 == 3 || i / 4 % row_taps(d) == g.filter)
            set_value(p.w, i, 0);
    if (is_byte(p.dtype)) {
        const bool is_exact = draw(t, 0, 1);
        d->x_scaling = draw_scaling(t, p.dtype, 1 / 64.0, is_exact);
        d->y_scaling = draw_scaling(t, p.dtype, 1 / 32.0, is_exact);
    }
    if (is_byte(p.dtype) || draw(t, 0, 1)) {
        p.w_scale = input_as(t, KILN_F32, &d->w_scale, 1, g.out);
        rescale(p.w_scale, (is_byte(p.dtype) ? 1 / 128.0 : 1) / (double)g.filter, 0);
    }
    if (draw(t, 0, 3))
        p.bias = input_as(t, KILN_F32, &d->bias, 1, g.out);
    return p;
}

static void check(struct trial *t, struct first_layer p)
{
    kiln_first_layer_desc *d = &p.desc;
    const struct extent conv = {convolved(d, d->height), convolved(d, d->width)};
    const struct extent y = d->pools ? (struct extent){(conv.rows + 1) / 2, (conv.columns + 1) / 2} : conv;
    struct bounded *want = output_as(t, p.dtype, &d->y, d->batch * y.rows * y.columns, d->out_channels);
    struct bounded *plane = calloc(conv.rows * conv.columns, sizeof *plane);
    assert_non_null(plane);
    for (int64_t image = 0; image < d->batch; image++)
        for (int64_t out = 0; out < d->out_channels; out++) {
            for (int64_t i = 0; i < conv.rows * conv.columns; i++)
                plane[i] = convolution_at(&p, image, i / conv.columns, i % conv.columns, out);
            for (int64_t i = 0; i < y.rows * y.columns; i++)
                want[(image * y.rows * y.columns + i) * d->out_channels + out] =
                    d->pools ? pooled(plane, conv, i / y.columns, i % y.columns) : plane[i];
        }
    free(plane);
    judge(t, &d->head, "first layer, %" PRId64 " x %" PRId64 " to %" PRId64 ", filter %" PRId64 ", pools %d, %s",
          d->height, d->width, d->out_channels, d->filter, d->pools, activation_name(d->activation));
}

static const char *const PRECISIONS[] = {"f16", "bf16", "i8_to_i8", "u8_to_u8"};

static void the_first_layers_of_edge_networks_are_right(void **state)
{
    const struct geometry layers[] = {
        {1, 38, 36, 64, 7, 3, 3, true},
        {2, 18, 36, 32, 3, 1, 1, false},
        {1, 34, 12, 16, 3, 0, 1, false},
        {1, 13, 9, 5, 4, 2, 0, true},
    };
    struct trial *t = *state;
    t->twice = true;
    for (size_t precision = 0; precision < COUNT(PRECISIONS); precision++) {
        set_precision(t, PRECISIONS[precision]);
        for (size_t i = 0; i < COUNT(layers); i++)
            check(t, make(t, layers[i]));
    }
}

static void first_layer_is_right_for_random_sizes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (int round = 0; round < 6 * PLACEMENT_COUNT; round++) {
        t->placement = (enum placement)(round % PLACEMENT_COUNT);
        set_precision(t, PRECISIONS[draw(t, 0, COUNT(PRECISIONS) - 1)]);
        const int64_t filter = round % 3 == 2 ? draw(t, 1, 11)
                               : round % 3    ? 7
                                              : 3,
                      out = friendly_multiple(t) * draw(t, 1, 3);
        check(t, make(t, (struct geometry){draw(t, 1, 2), draw(t, filter, 14), draw(t, filter, 14), out, filter,
                                           draw(t, 0, 4), draw(t, 0, 4), filter > 3}));
    }
}

static void a_nan_in_the_picture_survives_the_pool(void **state)
{
    struct trial *t = *state;
    set_precision(t, "f16");
    struct first_layer p = make(t, (struct geometry){1, 20, 20, 8, 7, 3, 3, true});
    p.desc.activation = KILN_NO_ACTIVATION;
    set_value(p.x, 9 * 20 + 9, NAN); /* in an odd column, so that no window ends just before it */
    check(t, p);
}

static void first_layer_refuses_what_it_cannot_compute(void **state)
{
    struct trial *t = *state;
    set_precision(t, "f16");
    struct first_layer p = make(t, (struct geometry){1, 4, 4, 8, 3, 0, 0, false});
    output(t, &p.desc.y, 1, 8);
    upload_tensors(t);
    assert_refusal(t, p.desc, d.height = 2, KILN_INVALID_ARGUMENT,
                   "kiln_first_layer: the filter is larger than the picture with its padding");
    assert_refusal(t, p.desc, d.x_scaling.scale = 2, KILN_INVALID_ARGUMENT,
                   "kiln_first_layer: x_scaling is set, but that tensor is not one of i8 or u8");
}

enum { OUT, ROWS, COLUMNS, BATCH };

static void check_sizes(struct trial *t, const int64_t *size)
{
    const bool pools = limits_of(t->kernel, "pools").max == 1;
    const int64_t filter = pools ? 7 : 3, step = pools ? 4 : 2;
    const int64_t height = size[ROWS] * step - draw(t, 0, step - 1),
                  width = size[COLUMNS] * step - draw(t, 0, step - 1);
    check(t, make(t, (struct geometry){size[BATCH], height, width, size[OUT], filter, filter / 2, filter / 2, pools}));
}

static void first_layer_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "first_layer",
          {check_sizes,
           {[OUT] = {"n", 8}, [ROWS] = {"y_height", 2}, [COLUMNS] = {"y_width", 2}, [BATCH] = {"batch", 1}}});
}

SUITE(first_layer, ON_EVERY_TARGET, TEST(the_first_layers_of_edge_networks_are_right),
      TEST(first_layer_is_right_for_random_sizes_pitches_and_alignments), TEST(a_nan_in_the_picture_survives_the_pool),
      TEST(first_layer_refuses_what_it_cannot_compute), TEST(first_layer_is_right_at_every_edge))

#include "layers.h"

#include <math.h>
#include <stdlib.h>

static void *allocate(int64_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

int64_t window_output(const kiln_window *window, int axis)
{
    if (axis >= window->axes)
        return 1;
    int64_t padded = window->pad_before[axis] + window->input[axis] + window->pad_after[axis];
    int64_t span = (window->filter[axis] - 1) * window->dilation[axis] + 1;
    return (padded - span) / window->stride[axis] + 1;
}

int64_t window_outputs(const kiln_window *window)
{
    return window_output(window, 0) * window_output(window, 1) * window_output(window, 2);
}

static int64_t volume(const int64_t *extents, int axes)
{
    int64_t count = 1;
    for (int axis = 0; axis < axes; axis++)
        count *= extents[axis];
    return count;
}

int64_t window_inputs(const kiln_window *window)
{
    return volume(window->input, window->axes);
}

int64_t window_taps(const kiln_window *window)
{
    return volume(window->filter, window->axes);
}

int64_t window_source(const kiln_window *window, int64_t output, int64_t tap)
{
    int64_t source = 0, step = 1;
    for (int axis = window->axes - 1; axis >= 0; axis--) {
        int64_t outputs = window_output(window, axis), taps = window->filter[axis];
        int64_t at =
            output % outputs * window->stride[axis] + tap % taps * window->dilation[axis] - window->pad_before[axis];
        if (at < 0 || at >= window->input[axis])
            return -1;
        source += at * step;
        step *= window->input[axis];
        output /= outputs;
        tap /= taps;
    }
    return source;
}

int64_t image_index(kiln_layout layout, int64_t channels, int64_t pixels, int64_t image, int64_t channel, int64_t pixel)
{
    return image * channels * pixels + (layout == KILN_NHWC ? pixel * channels + channel : channel * pixels + pixel);
}

/* The bound admits folding the four into one scale and one shift. */
static struct bounded batch_normalised(const kiln_conv_desc *d, const struct layer *layer, struct bounded z, int64_t c)
{
    double scale = layer->gamma[c] / sqrt(layer->variance[c] + d->batch_norm.epsilon);
    double spread = (fabs(z.value) + fabs(layer->mean[c])) * fabs(scale) + fabs(layer->beta[c]);
    return (struct bounded){(z.value - layer->mean[c]) * scale + layer->beta[c],
                            z.error * fabs(scale) + 8 * math_roundoff(d->x.dtype) * spread};
}

static struct bounded epilogue(const kiln_conv_desc *d, const struct layer *layer, struct bounded z, int64_t channel,
                               int64_t index)
{
    kiln_dtype dtype = d->y.dtype;
    if (layer->bias)
        z = plus(dtype, z, layer->bias[channel]);
    if (layer->gamma)
        z = batch_normalised(d, layer, z, channel);
    if (layer->residual && !d->residual_after)
        z = plus(dtype, z, layer->residual[index]);
    z = activated(dtype, z, d->activation, d->slope);
    if (layer->residual && d->residual_after)
        z = stored(dtype, plus(dtype, z, layer->residual[index]));
    return z;
}

/* What all the sums of a convolution share. */
struct sums {
    int64_t taps, group_in;
    int64_t x_channel_step, x_pixel_step, w_channel_step, w_tap_step; /* in elements */
    double relative_error;
    int64_t *sources; /* the input pixel under each tap of the current output pixel */
};

/* One output before its epilogue, from its group's first channel in its image, and its filter. */
static struct bounded weighted_sum(const struct sums *s, const struct bounded *x, const double *w)
{
    struct bounded sum = {0, 0};
    for (int64_t tap = 0; tap < s->taps; tap++)
        for (int64_t in = 0; s->sources[tap] >= 0 && in < s->group_in; in++) {
            struct bounded input = x[s->sources[tap] * s->x_pixel_step + in * s->x_channel_step];
            double weight = w[tap * s->w_tap_step + in * s->w_channel_step];
            sum.value += input.value * weight;
            sum.error += (input.error + s->relative_error * fabs(input.value)) * fabs(weight);
        }
    return sum;
}

static void convolve(const kiln_conv_desc *d, const struct bounded *x, const struct layer *layer, struct bounded *y)
{
    const int64_t inputs = window_inputs(&d->window), pixels = window_outputs(&d->window);
    const int64_t taps = window_taps(&d->window);
    const int64_t group_in = d->in_channels / d->groups, group_out = d->out_channels / d->groups;
    const struct sums s = {
        .taps = taps,
        .group_in = group_in,
        .x_channel_step = image_index(d->layout, d->in_channels, inputs, 0, 1, 0),
        .x_pixel_step = image_index(d->layout, d->in_channels, inputs, 0, 0, 1),
        .w_channel_step = image_index(d->layout, group_in, taps, 0, 1, 0),
        .w_tap_step = image_index(d->layout, group_in, taps, 0, 0, 1),
        .relative_error = sum_error(d->x.dtype, d->math, taps * group_in),
        .sources = allocate(taps, sizeof(int64_t)),
    };
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        for (int64_t tap = 0; tap < taps; tap++)
            s.sources[tap] = window_source(&d->window, pixel, tap);
        for (int64_t image = 0; image < d->batch; image++)
            for (int64_t group = 0; group < d->groups; group++) {
                const struct bounded *first =
                    &x[image_index(d->layout, d->in_channels, inputs, image, group * group_in, 0)];
                for (int64_t out = group * group_out; out < (group + 1) * group_out; out++) {
                    int64_t index = image_index(d->layout, d->out_channels, pixels, image, out, pixel);
                    y[index] =
                        epilogue(d, layer, weighted_sum(&s, first, layer->w + out * taps * group_in), out, index);
                }
            }
    }
    free(s.sources);
}

void reference_conv(const kiln_conv_desc *d, const double *x, const struct layer *layer, struct bounded *y)
{
    int64_t count = d->batch * d->in_channels * window_inputs(&d->window);
    struct bounded *inputs = allocate(count, sizeof *inputs);
    for (int64_t i = 0; i < count; i++)
        inputs[i] = exact(x[i]);
    convolve(d, inputs, layer, y);
    free(inputs);
}

int64_t transposed_output(const kiln_conv_transpose_desc *d, int axis)
{
    const kiln_window *w = &d->window;
    if (axis >= w->axes)
        return 1;
    return (w->input[axis] - 1) * w->stride[axis] + (w->filter[axis] - 1) * w->dilation[axis] + 1 +
           d->output_padding[axis] - w->pad_before[axis] - w->pad_after[axis];
}

/* The output pixel that a tap carries an input pixel to, all counted row-major; -1 if the padding takes it off. */
static int64_t transposed_target(const kiln_conv_transpose_desc *d, int64_t input, int64_t tap)
{
    const kiln_window *w = &d->window;
    int64_t target = 0, step = 1;
    for (int axis = w->axes - 1; axis >= 0; axis--) {
        int64_t at =
            input % w->input[axis] * w->stride[axis] + tap % w->filter[axis] * w->dilation[axis] - w->pad_before[axis];
        if (at < 0 || at >= transposed_output(d, axis))
            return -1;
        target += at * step;
        step *= transposed_output(d, axis);
        input /= w->input[axis];
        tap /= w->filter[axis];
    }
    return target;
}

/* Adds the products of one input pixel and one tap to an output pixel, in every image and channel. */
static void scatter(const kiln_conv_transpose_desc *d, const double *x, const double *w, int64_t input, int64_t tap,
                    struct bounded *y)
{
    const int64_t inputs = window_inputs(&d->window), taps = window_taps(&d->window);
    const int64_t pixels = transposed_output(d, 0) * transposed_output(d, 1) * transposed_output(d, 2);
    const int64_t group_in = d->in_channels / d->groups, group_out = d->out_channels / d->groups;
    const int64_t target = transposed_target(d, input, tap);
    const double relative_error = sum_error(d->x.dtype, KILN_MATH_DEFAULT, taps * group_in);
    for (int64_t image = 0; target >= 0 && image < d->batch; image++)
        for (int64_t out = 0; out < d->out_channels; out++) {
            struct bounded *sum = &y[image_index(d->layout, d->out_channels, pixels, image, out, target)];
            for (int64_t in_group = 0, in = out / group_out * group_in; in_group < group_in; in_group++, in++) {
                const double weight = d->layout == KILN_NHWC ? w[(out * taps + tap) * group_in + in_group]
                                                             : w[(in * group_out + out % group_out) * taps + tap];
                const double product = x[image_index(d->layout, d->in_channels, inputs, image, in, input)] * weight;
                sum->value += product;
                sum->error += relative_error * fabs(product);
            }
        }
}

void reference_conv_transpose(const kiln_conv_transpose_desc *d, const double *x, const struct layer *layer,
                              struct bounded *y)
{
    const int64_t pixels = transposed_output(d, 0) * transposed_output(d, 1) * transposed_output(d, 2);
    const int64_t count = d->batch * d->out_channels * pixels;
    for (int64_t i = 0; i < count; i++)
        y[i] = exact(0);
    for (int64_t input = 0; input < window_inputs(&d->window); input++)
        for (int64_t tap = 0; tap < window_taps(&d->window); tap++)
            scatter(d, x, layer->w, input, tap, y);

    kiln_conv_desc conv = kiln_conv_defaults();
    conv.activation = d->activation;
    conv.slope = d->slope;
    conv.residual_after = d->residual_after;
    conv.batch_norm = d->batch_norm;
    conv.x = d->x;
    conv.y = d->y;
    for (int64_t i = 0; i < count; i++)
        y[i] = epilogue(&conv, layer, y[i], (d->layout == KILN_NHWC ? i : i / pixels) % d->out_channels, i);
}

static kiln_conv_desc pointwise_over(int64_t pixels)
{
    kiln_conv_desc conv = kiln_conv_defaults();
    conv.window.axes = 1;
    conv.window.input[0] = pixels;
    conv.window.filter[0] = 1;
    return conv;
}

void reference_linear(const kiln_linear_desc *d, const double *x, const struct layer *layer, struct bounded *y)
{
    kiln_conv_desc conv = pointwise_over(1);
    conv.math = d->math;
    conv.batch = d->batch;
    conv.in_channels = d->in_features;
    conv.out_channels = d->out_features;
    conv.activation = d->activation;
    conv.slope = d->slope;
    conv.residual_after = d->residual_after;
    conv.x = d->x;
    conv.y = d->y;
    reference_conv(&conv, x, layer, y);
}

void reference_layer_after_norm(const kiln_norm_linear_desc *d, const struct bounded *normed, const struct layer *layer,
                                struct bounded *y)
{
    kiln_conv_desc conv = pointwise_over(1);
    conv.batch = d->batch;
    conv.in_channels = d->in_features;
    conv.out_channels = d->out_features;
    conv.activation = d->activation;
    conv.slope = d->slope;
    conv.x = d->x;
    conv.y = d->y;
    convolve(&conv, normed, layer, y);
}

void reference_separable(const kiln_separable_desc *d, const double *x, const struct layer *depthwise,
                         const struct layer *pointwise, struct bounded *y)
{
    kiln_conv_desc second = pointwise_over(window_outputs(&d->window));
    second.layout = d->layout;
    second.math = d->math;
    second.batch = d->batch;
    second.in_channels = d->in_channels * d->multiplier;
    second.out_channels = d->out_channels;
    second.activation = d->activation;
    second.slope = d->slope;
    second.residual_after = d->residual_after;
    second.batch_norm = d->batch_norm;
    second.x = d->x;
    second.y = d->y;

    kiln_conv_desc first = second;
    first.groups = first.in_channels = d->in_channels;
    first.out_channels = second.in_channels;
    first.window = d->window;
    first.activation = d->depthwise_activation;
    first.batch_norm = d->depthwise_batch_norm;

    struct bounded *between = allocate(d->batch * second.in_channels * second.window.input[0], sizeof *between);
    reference_conv(&first, x, depthwise, between);
    convolve(&second, between, pointwise, y);
    free(between);
}

void reference_inverted_residual(const kiln_inverted_residual_desc *d, const double *x, const struct layer *expand,
                                 const struct layer *depthwise, const struct layer *project, struct bounded *y)
{
    kiln_conv_desc first = pointwise_over(window_inputs(&d->window));
    first.batch = d->batch;
    first.in_channels = d->in_channels;
    first.out_channels = d->middle_channels;
    first.activation = d->activation;
    first.slope = d->slope;
    first.x = d->x;
    first.y = d->y;

    kiln_conv_desc second = first;
    second.groups = second.in_channels = d->middle_channels;
    second.window = d->window;

    kiln_conv_desc third = first;
    third.window.input[0] = window_outputs(&d->window);
    third.in_channels = d->middle_channels;
    third.out_channels = d->out_channels;
    third.activation = KILN_NO_ACTIVATION;

    struct bounded *expanded = allocate(d->batch * d->middle_channels * first.window.input[0], sizeof *expanded);
    struct bounded *middle = allocate(d->batch * d->middle_channels * third.window.input[0], sizeof *middle);
    reference_conv(&first, x, expand, expanded);
    convolve(&second, expanded, depthwise, middle);
    convolve(&third, middle, project, y);
    free(expanded);
    free(middle);
}

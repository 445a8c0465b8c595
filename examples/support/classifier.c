#include "classifier.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "picture.h"

enum { CLASSES = 1000, SHOWN = 5 };

kiln_window square_window(struct features x, int64_t filter, int64_t stride)
{
    kiln_window window = kiln_window_defaults();
    for (int axis = 0; axis < 2; axis++) {
        window.input[axis] = x.side;
        window.filter[axis] = filter;
        window.stride[axis] = stride;
        window.pad_before[axis] = window.pad_after[axis] = filter / 2;
    }
    return window;
}

struct features new_features(struct network *net, struct features x, int64_t stride, int64_t channels)
{
    int64_t side = (x.side + stride - 1) / stride;
    return (struct features){new_tensor(net, net->dtype, side * side * channels), side, channels};
}

kiln_operand load_filter(struct network *net, const char *layer, int64_t out, int64_t in, int64_t filter)
{
    const int64_t taps = filter * filter, count = out * in * taps;
    float *stored = zeroed(count, sizeof *stored), *reordered = zeroed(count, sizeof *reordered);
    read_weights(net, layer, "weight", stored, count);
    for (int64_t output = 0; output < out; output++)
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t input = 0; input < in; input++)
                reordered[(output * taps + tap) * in + input] = stored[(output * in + input) * taps + tap];
    kiln_operand tensor = new_tensor(net, net->dtype, count);
    upload_floats(net, tensor, reordered);
    free(reordered);
    free(stored);
    return tensor;
}

kiln_batch_norm load_batch_norm(struct network *net, const char *layer, int64_t channels)
{
    return (kiln_batch_norm){
        .gamma = load_weights(net, layer, "weight", KILN_F32, channels),
        .beta = load_weights(net, layer, "bias", KILN_F32, channels),
        .mean = load_weights(net, layer, "running_mean", KILN_F32, channels),
        .variance = load_weights(net, layer, "running_var", KILN_F32, channels),
        .epsilon = KILN_DEFAULT_EPSILON,
    };
}

struct features add_conv(struct network *net, struct features x, struct conv layer)
{
    struct features y = new_features(net, x, layer.stride, layer.channels);
    kiln_conv_desc conv = kiln_conv_defaults();
    conv.batch = 1;
    conv.in_channels = x.channels;
    conv.out_channels = y.channels;
    conv.window = square_window(x, layer.filter, layer.stride);
    conv.activation = layer.activation;
    conv.x = x.tensor;
    conv.w = load_filter(net, layer.name, y.channels, x.channels, layer.filter);
    conv.batch_norm = load_batch_norm(net, layer.norm, y.channels);
    conv.residual = layer.residual;
    conv.y = y.tensor;
    add_step(net, &conv.head);
    return y;
}

static kiln_operand add_head(struct network *net, struct features x, const char *layer)
{
    kiln_reduce_desc average = kiln_reduce_defaults();
    average.kind = KILN_REDUCE_MEAN;
    average.extent = x.side * x.side;
    average.inner = x.channels;
    average.x = x.tensor;
    average.y = new_tensor(net, net->dtype, x.channels);
    add_step(net, &average.head);

    set_scope(net, "%s", "");
    kiln_linear_desc linear = kiln_linear_defaults();
    linear.batch = 1;
    linear.in_features = x.channels;
    linear.out_features = CLASSES;
    linear.x = average.y;
    linear.w = load_weights(net, layer, "weight", net->dtype, CLASSES * x.channels);
    linear.bias = load_weights(net, layer, "bias", net->dtype, CLASSES);
    linear.y = new_tensor(net, net->dtype, CLASSES);
    add_step(net, &linear.head);
    return linear.y;
}

static int by_falling_logit(const void *a, const void *b)
{
    const float *first = *(const float *const *)a, *second = *(const float *const *)b;
    return *first != *second ? (*first < *second) - (*first > *second) : (int)(first - second);
}

static void print_likeliest(const float *logits, const json_t *labels)
{
    const float *ranked[CLASSES];
    for (int i = 0; i < CLASSES; i++)
        ranked[i] = &logits[i];
    qsort(ranked, CLASSES, sizeof *ranked, by_falling_logit);
    double total = 0;
    for (int i = 0; i < CLASSES; i++)
        total += expf(logits[i] - *ranked[0]);
    for (int i = 0; i < SHOWN; i++) {
        char id[16];
        snprintf(id, sizeof id, "%d", (int)(ranked[i] - logits));
        const char *label = json_string_value(json_object_get(labels, id));
        if (!label)
            fail("labels.json has no id2label for class %s", id);
        printf("  %5.1f%%  %s\n", 100 * expf(*ranked[i] - *ranked[0]) / total, label);
    }
}

int classify(int argc, char **argv, struct features (*backbone)(struct network *net, struct features x),
             const char *head)
{
    struct network net;
    open_network(&net, argc, argv, "PICTURE");
    json_t *config = read_json(&net, "config.json"), *labels = read_json(&net, "labels.json");
    const struct preprocessing how = read_preprocessing(config);
    const int64_t count = net.input_count, size = how.side * how.side * COLOURS;

    struct features input = {new_tensor(&net, net.dtype, size), how.side, COLOURS};
    kiln_operand output = add_head(&net, backbone(&net, input), head);

    float *pixels = zeroed(count * size, sizeof *pixels), *logits = zeroed(count * CLASSES, sizeof *logits);
    for (int64_t i = 0; i < count; i++) {
        read_picture(net.inputs[i], &how, pixels + i * size);
        upload_floats(&net, input.tensor, pixels + i * size);
        forward(&net);
        download_floats(&net, logits + i * CLASSES, output);
        puts(net.inputs[i]);
        print_likeliest(logits + i * CLASSES, json_object_get(labels, "id2label"));
    }

    const safetensor saved[] = {
        {"pixels", "F32", 4, {count, how.side, how.side, COLOURS}, pixels, count * size * sizeof *pixels},
        {"logits", "F32", 2, {count, CLASSES}, logits, count * CLASSES * sizeof *logits},
    };
    save_tensors(&net, saved, 2);
    free(logits);
    free(pixels);
    json_decref(labels);
    json_decref(config);
    close_network(&net);
    return EXIT_SUCCESS;
}

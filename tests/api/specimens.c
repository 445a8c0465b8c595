#include "specimens.h"

#include "harness/layer_tensors.h"

enum { WIDTH = 64, SIDE = 8, PIXELS = SIDE * SIDE, CHANNELS = 16, IMAGE = PIXELS * CHANNELS };

static struct part *add(struct specimen *s, const char *name, kiln_operand *operand, int64_t per_item, int64_t shared)
{
    operand->dtype = KILN_F16;
    s->parts[s->part_count] = (struct part){name, operand, per_item, shared, false, false};
    return &s->parts[s->part_count++];
}

#define EACH(member, elements) add(s, #member, &d->member, elements, 0)
#define SHARED(member, elements) add(s, #member, &d->member, 0, elements)
#define SIZES(...) memcpy(s->sizes, (int64_t *[MAX_SIZES]){__VA_ARGS__}, sizeof s->sizes)
#define CHOICES(...) memcpy(s->choices, (void *[MAX_SIZES]){__VA_ARGS__}, sizeof s->choices)
#define START(operation, ...)                        \
    kiln_##operation##_desc *d = &s->desc.operation; \
    *d = kiln_##operation##_defaults(__VA_ARGS__)

static void add_residual(struct specimen *s, kiln_operand *residual, int64_t elements)
{
    struct part *part = add(s, "residual", residual, elements, 0);
    part->is_optional = part->may_be_output = true;
}

static void activation(struct specimen *s, int64_t items)
{
    START(activate, );
    d->rows = items;
    d->columns = WIDTH;
    d->activation = KILN_RELU;
    SIZES(&d->rows, &d->columns);
    EACH(y, WIDTH);
    EACH(x, WIDTH)->may_be_output = true;
}

static void linear(struct specimen *s, int64_t items)
{
    START(linear, );
    d->batch = items;
    d->in_features = d->out_features = WIDTH;
    CHOICES(&d->math);
    SIZES(&d->batch, &d->in_features, &d->out_features);
    EACH(y, WIDTH);
    EACH(x, WIDTH);
    SHARED(w, WIDTH * WIDTH);
    SHARED(bias, WIDTH)->is_optional = true;
    add_residual(s, &d->residual, WIDTH);
}

static void linear_of_many_features(struct specimen *s, int64_t items)
{
    START(linear, );
    d->batch = 1;
    d->in_features = WIDTH;
    d->out_features = items;
    EACH(y, 1);
    SHARED(x, WIDTH);
    EACH(w, WIDTH);
}

static void convolution(struct specimen *s, int64_t items, kiln_layout layout, int filter, int groups)
{
    START(conv, );
    d->layout = layout;
    d->batch = items;
    d->in_channels = d->out_channels = CHANNELS;
    d->groups = groups;
    d->window = square_window(SIDE, SIDE, filter, 1, filter / 2);
    CHOICES(&d->math, &d->layout, &d->window.axes);
    SIZES(&d->batch, &d->in_channels, &d->out_channels, &d->groups, d->window.input, d->window.filter, d->window.stride,
          d->window.dilation, d->window.pad_before, d->window.pad_after);
    EACH(y, IMAGE);
    EACH(x, IMAGE);
    SHARED(w, CHANNELS * filter * filter * CHANNELS / groups);
    SHARED(bias, CHANNELS)->is_optional = true;
    add_residual(s, &d->residual, IMAGE);
}

static void dense_conv(struct specimen *s, int64_t items)
{
    convolution(s, items, KILN_NHWC, 3, 1);
}

static void pointwise_conv_channels_first(struct specimen *s, int64_t items)
{
    convolution(s, items, KILN_NCHW, 1, 1);
}

static void grouped_conv(struct specimen *s, int64_t items)
{
    convolution(s, items, KILN_NHWC, 3, 2);
}

static void depthwise_conv(struct specimen *s, int64_t items)
{
    convolution(s, items, KILN_NHWC, 3, CHANNELS);
}

static void depthwise_conv_channels_first(struct specimen *s, int64_t items)
{
    convolution(s, items, KILN_NCHW, 3, CHANNELS);
}

static void separable(struct specimen *s, int64_t items)
{
    START(separable, );
    d->batch = items;
    d->in_channels = d->out_channels = CHANNELS;
    d->window = square_window(SIDE, SIDE, 3, 1, 1);
    CHOICES(&d->math, &d->layout);
    SIZES(&d->batch, &d->in_channels, &d->out_channels, &d->multiplier, d->window.input);
    EACH(y, IMAGE);
    EACH(x, IMAGE);
    SHARED(depthwise_w, CHANNELS * 9);
    SHARED(depthwise_bias, CHANNELS)->is_optional = true;
    SHARED(w, CHANNELS * CHANNELS);
    add_residual(s, &d->residual, IMAGE);
}

static void reduction(struct specimen *s, int64_t items, int64_t inner)
{
    START(reduce, );
    d->outer = items;
    d->extent = WIDTH;
    d->inner = inner;
    CHOICES(&d->kind);
    SIZES(&d->outer, &d->extent, &d->inner);
    EACH(y, inner);
    EACH(x, WIDTH * inner);
}

static void reduction_of_rows(struct specimen *s, int64_t items)
{
    reduction(s, items, 1);
}

static void reduction_of_columns(struct specimen *s, int64_t items)
{
    reduction(s, items, CHANNELS);
}

static void heads(struct specimen *s, int64_t items)
{
    START(heads, );
    d->batch = items;
    d->sequence = SIDE;
    d->heads = 2;
    d->head_size = WIDTH;
    CHOICES(&d->move);
    SIZES(&d->batch, &d->sequence, &d->heads, &d->head_size);
    EACH(y, SIDE * 2 * WIDTH);
    EACH(x, SIDE * 2 * WIDTH);
}

static void one_head(struct specimen *s, int64_t items)
{
    START(heads, );
    d->move = KILN_EXTRACT_HEAD;
    d->batch = items;
    d->sequence = 2;
    d->heads = SIDE;
    d->head_size = WIDTH;
    d->index = SIDE - 1;
    EACH(y, 2 * WIDTH);
    EACH(x, 2 * SIDE * WIDTH);
}

static void matmul(struct specimen *s, int64_t items)
{
    START(matmul, );
    d->batch = items;
    d->m = d->n = d->k = CHANNELS;
    CHOICES(&d->math);
    SIZES(&d->batch, &d->m, &d->n, &d->k);
    EACH(y, CHANNELS * CHANNELS);
    EACH(a, CHANNELS * CHANNELS);
    EACH(b, CHANNELS * CHANNELS);
}

static void softmax(struct specimen *s, int64_t items)
{
    START(softmax, );
    d->rows = items;
    d->columns = WIDTH;
    SIZES(&d->rows, &d->columns);
    EACH(y, WIDTH);
    EACH(x, WIDTH)->may_be_output = true;
}

static void norm(struct specimen *s, int64_t items)
{
    START(norm, );
    d->rows = items;
    d->columns = WIDTH;
    SIZES(&d->rows, &d->columns);
    EACH(y, WIDTH);
    EACH(x, WIDTH)->may_be_output = true;
    CHOICES(&d->kind);
    SHARED(gamma, WIDTH);
    SHARED(beta, WIDTH)->is_optional = true;
    add_residual(s, &d->residual, WIDTH);
}

static void pool(struct specimen *s, int64_t items)
{
    START(pool, );
    d->batch = items;
    d->channels = CHANNELS;
    d->window = square_window(SIDE, SIDE, 3, 2, 1);
    CHOICES(&d->kind, &d->layout);
    SIZES(&d->batch, &d->channels, d->window.input);
    EACH(y, IMAGE / 4);
    EACH(x, IMAGE);
}

static void binary(struct specimen *s, int64_t items)
{
    START(binary, );
    d->rank = 3;
    memcpy(d->shape, (int64_t[KILN_MAX_RANK]){items, SIDE, WIDTH}, sizeof d->shape);
    memcpy(d->b_shape, (int64_t[KILN_MAX_RANK]){items, 1, WIDTH}, sizeof d->shape);
    CHOICES(&d->kind, &d->rank);
    SIZES(d->shape, d->b_shape);
    EACH(y, SIDE * WIDTH);
    EACH(a, SIDE * WIDTH)->may_be_output = true;
    EACH(b, WIDTH);
}

static void permute(struct specimen *s, int64_t items)
{
    START(permute, );
    d->rank = 3;
    memcpy(d->shape, (int64_t[KILN_MAX_RANK]){items, PIXELS, CHANNELS}, sizeof d->shape);
    memcpy(d->order, (int[KILN_MAX_RANK]){0, 2, 1}, sizeof d->order);
    CHOICES(&d->rank, &d->order[1]);
    SIZES(&d->shape[0], &d->shape[2]);
    EACH(y, IMAGE);
    EACH(x, IMAGE);
}

static void upsample(struct specimen *s, int64_t items)
{
    START(upsample, );
    d->batch = items;
    d->channels = CHANNELS;
    d->input[0] = d->input[1] = SIDE / 2;
    d->factor[0] = d->factor[1] = 2;
    CHOICES(&d->layout, &d->axes);
    SIZES(&d->batch, &d->channels, d->input, d->factor);
    EACH(y, IMAGE);
    EACH(x, IMAGE / 4);
}

static void embedding(struct specimen *s, int64_t items)
{
    START(embedding, );
    d->count = items;
    d->vocabulary = SIDE;
    d->features = WIDTH;
    SIZES(&d->count, &d->vocabulary, &d->features);
    EACH(y, WIDTH);
    SHARED(w, SIDE * WIDTH);
    EACH(ids, 1)->operand->dtype = KILN_I32;
}

static void cast(struct specimen *s, int64_t items)
{
    START(cast, );
    d->rows = items;
    d->columns = WIDTH;
    SIZES(&d->rows, &d->columns);
    EACH(y, WIDTH);
    EACH(x, WIDTH)->operand->dtype = KILN_F32;
}

static void attention(struct specimen *s, int64_t items)
{
    START(attention, 2, WIDTH);
    d->batch = items;
    d->queries = d->keys = SIDE;
    CHOICES(&d->layout);
    SIZES(&d->batch, &d->heads, &d->key_heads, &d->queries, &d->keys, &d->head_size);
    EACH(y, 2 * SIDE * WIDTH);
    EACH(q, 2 * SIDE * WIDTH);
    EACH(k, 2 * SIDE * WIDTH);
    EACH(v, 2 * SIDE * WIDTH);
    EACH(mask, SIDE)->is_optional = true;
}

bool make_specimen(struct specimen *s, int index, int64_t items)
{
#define KIND(name)  \
    {               \
#name, name \
    }
    static const struct {
        const char *name;
        void (*describe)(struct specimen *s, int64_t items);
    } kinds[] = {KIND(activation),
                 KIND(linear),
                 KIND(linear_of_many_features),
                 KIND(dense_conv),
                 KIND(pointwise_conv_channels_first),
                 KIND(grouped_conv),
                 KIND(depthwise_conv),
                 KIND(depthwise_conv_channels_first),
                 KIND(separable),
                 KIND(reduction_of_rows),
                 KIND(reduction_of_columns),
                 KIND(heads),
                 KIND(one_head),
                 KIND(matmul),
                 KIND(softmax),
                 KIND(norm),
                 KIND(pool),
                 KIND(binary),
                 KIND(permute),
                 KIND(upsample),
                 KIND(embedding),
                 KIND(cast),
                 KIND(attention)};
    if (index >= (int)COUNT(kinds))
        return false;
    *s = (struct specimen){.name = kinds[index].name};
    kinds[index].describe(s, items);
    for (const struct part *part = s->parts; part < s->parts + s->part_count; part++)
        part->operand->bytes = (part->per_item * items + part->shared) * kiln_dtype_size(part->operand->dtype);
    return true;
}

int64_t item_size(const struct specimen *s)
{
    int64_t most = 0;
    for (const struct part *part = s->parts; part < s->parts + s->part_count; part++)
        most = part->per_item > most ? part->per_item : most;
    return most;
}

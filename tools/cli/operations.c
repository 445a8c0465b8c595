/* One function per operation, from tensors and attributes to its descriptor. Each checks that the tensors' shapes fit
 * one another; what is wrong with the descriptor itself is the runtime's to say. */
#include <inttypes.h>
#include <stdio.h>

#include "problem.h"

#define ANY_RANK SAFETENSORS_MAX_RANK
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct shape vector(int64_t length)
{
    return (struct shape){1, {length}};
}

static kiln_math read_math(struct problem *p)
{
    return (kiln_math)read_choice(p, "math", CHOICES("default", "tf32"));
}

static void describe_activation(struct problem *p)
{
    kiln_activate_desc *d = &p->desc.activate;
    *d = kiln_activate_defaults();
    const struct binding *x = bind_input(p, "x", &d->x, 0, ANY_RANK);
    d->rows = x->rows;
    d->columns = x->columns;
    d->activation = read_activation(p, "act");
    read_real(p, "slope", &d->slope);
    bind_output(p, &d->y, d->x.dtype, x->shape);
}

static void describe_linear(struct problem *p)
{
    kiln_linear_desc *d = &p->desc.linear;
    *d = kiln_linear_defaults();
    const struct binding *x = bind_input(p, "x", &d->x, 1, ANY_RANK), *w = bind_input(p, "w", &d->w, 2, 2);
    d->batch = x->rows;
    d->in_features = x->columns;
    d->out_features = w->rows;
    require_shape(p, "w", w->shape, (struct shape){2, {d->out_features, d->in_features}});
    d->activation = read_activation(p, "act");
    read_real(p, "slope", &d->slope);
    d->math = read_math(p);
    d->residual_after = read_flag(p, "residual_after");
    struct shape y = x->shape;
    y.dims[y.rank - 1] = d->out_features;
    bind_optional(p, "bias", &d->bias, vector(d->out_features));
    bind_optional(p, "residual", &d->residual, y);
    bind_output(p, &d->y, d->x.dtype, y);
}

/* ---- Images ---- */

/* A tensor or a filter with its axes named, whatever their order. */
struct image {
    kiln_layout layout;
    int axes;
    int64_t count, channels, extents[KILN_MAX_AXES];
};

static struct image as_image(struct shape shape, kiln_layout layout)
{
    bool last = layout == KILN_NHWC;
    struct image image = {layout, shape.rank - 2, shape.dims[0], shape.dims[last ? shape.rank - 1 : 1], {0}};
    memcpy(image.extents, shape.dims + (last ? 1 : 2), image.axes * sizeof *image.extents);
    return image;
}

static struct shape as_shape(struct image image)
{
    bool last = image.layout == KILN_NHWC;
    struct shape shape = {image.axes + 2, {image.count}};
    shape.dims[last ? shape.rank - 1 : 1] = image.channels;
    memcpy(shape.dims + (last ? 1 : 2), image.extents, image.axes * sizeof *image.extents);
    return shape;
}

static struct image bind_image(struct problem *p, kiln_operand *x)
{
    kiln_layout layout = read_choice(p, "layout", CHOICES("nchw", "nhwc")) ? KILN_NHWC : KILN_NCHW;
    return as_image(bind_input(p, "x", x, 3, 2 + KILN_MAX_AXES)->shape, layout);
}

static struct image bind_filter(struct problem *p, const char *name, kiln_operand *w, struct image x)
{
    return as_image(bind_input(p, name, w, x.axes + 2, x.axes + 2)->shape, x.layout);
}

static kiln_window read_window(struct problem *p, struct image x, const int64_t *filter)
{
    kiln_window window = kiln_window_defaults();
    window.axes = x.axes;
    memcpy(window.input, x.extents, sizeof window.input);
    memcpy(window.filter, filter, sizeof window.filter);
    read_per_axis(p, "stride", window.stride, x.axes);
    read_per_axis(p, "pad", window.pad_before, x.axes);
    memcpy(window.pad_after, window.pad_before, sizeof window.pad_after);
    read_per_axis(p, "pad_end", window.pad_after, x.axes);
    return window;
}

/* The spatial extents that a window leaves, by way of a one-channel convolution. */
static kiln_status inspect_window(kiln_window window, kiln_conv_info *info)
{
    kiln_conv_desc conv = kiln_conv_defaults();
    conv.batch = conv.in_channels = conv.out_channels = 1;
    conv.window = window;
    return kiln_conv_inspect(&conv, info);
}

static struct shape resized(struct image x, int64_t channels, const int64_t *extents)
{
    x.channels = channels;
    memcpy(x.extents, extents, sizeof x.extents);
    return as_shape(x);
}

static void bind_batch_norm(struct problem *p, const char *prefix, kiln_batch_norm *norm, int64_t channels)
{
    const char *parts[] = {"gamma", "beta", "mean", "var"};
    kiln_operand *operands[] = {&norm->gamma, &norm->beta, &norm->mean, &norm->variance};
    char names[4][KEY_SIZE];
    bool present = !p->file && has_tensor(p, prefix);
    for (int i = 0; i < 4; i++) {
        snprintf(names[i], KEY_SIZE, "%s_%s", prefix, parts[i]);
        present |= has_tensor(p, names[i]);
    }
    for (int i = 0; present && i < 4; i++)
        bind_shaped(p, names[i], operands[i], vector(channels));
    read_real(p, "bn_eps", &norm->epsilon);
}

static void describe_conv(struct problem *p)
{
    kiln_conv_desc *d = &p->desc.conv;
    *d = kiln_conv_defaults();
    struct image x = bind_image(p, &d->x), w = bind_filter(p, "w", &d->w, x);
    d->layout = x.layout;
    d->batch = x.count;
    d->in_channels = x.channels;
    d->out_channels = w.count;
    d->window = read_window(p, x, w.extents);
    read_per_axis(p, "dilation", d->window.dilation, x.axes);
    read_integer(p, "groups", &d->groups);
    kiln_conv_info info;
    if (kiln_conv_inspect(d, &info) != KILN_OK)
        refuse(p, "%s", info.error);
    if (w.channels != x.channels / d->groups)
        refuse(p, "w has %" PRId64 " input channels, but x has %" PRId64 " in each group", w.channels,
               x.channels / d->groups);
    d->activation = read_activation(p, "act");
    read_real(p, "slope", &d->slope);
    d->math = read_math(p);
    d->residual_after = read_flag(p, "residual_after");
    struct shape y = resized(x, d->out_channels, info.output);
    bind_optional(p, "bias", &d->bias, vector(d->out_channels));
    bind_batch_norm(p, "bn", &d->batch_norm, d->out_channels);
    bind_optional(p, "residual", &d->residual, y);
    bind_output(p, &d->y, d->x.dtype, y);
}

static void describe_separable(struct problem *p)
{
    kiln_separable_desc *d = &p->desc.separable;
    *d = kiln_separable_defaults();
    struct image x = bind_image(p, &d->x);
    struct image dw = bind_filter(p, "dw_w", &d->depthwise_w, x), pw = bind_filter(p, "pw_w", &d->w, x);
    if (x.channels == 0 || dw.count % x.channels != 0)
        refuse(p, "dw_w has %" PRId64 " filters, but needs as many for each of the %" PRId64 " channels of x", dw.count,
               x.channels);
    require_shape(p, "dw_w", as_shape(dw), resized(dw, 1, dw.extents));
    require_shape(p, "pw_w", as_shape(pw), resized(pw, dw.count, (const int64_t[]){1, 1, 1}));
    d->layout = x.layout;
    d->batch = x.count;
    d->in_channels = x.channels;
    d->multiplier = dw.count / x.channels;
    d->out_channels = pw.count;
    d->window = read_window(p, x, dw.extents);
    read_per_axis(p, "dilation", d->window.dilation, x.axes);
    kiln_conv_info info;
    if (inspect_window(d->window, &info) != KILN_OK)
        refuse(p, "%s", info.error);
    d->depthwise_activation = read_activation(p, "dw_act");
    d->activation = read_activation(p, "act");
    read_real(p, "slope", &d->slope);
    d->math = read_math(p);
    d->residual_after = read_flag(p, "residual_after");
    struct shape y = resized(x, d->out_channels, info.output);
    bind_optional(p, "dw_bias", &d->depthwise_bias, vector(dw.count));
    bind_batch_norm(p, "dw_bn", &d->depthwise_batch_norm, dw.count);
    bind_optional(p, "pw_bias", &d->bias, vector(d->out_channels));
    bind_batch_norm(p, "pw_bn", &d->batch_norm, d->out_channels);
    bind_optional(p, "residual", &d->residual, y);
    bind_output(p, &d->y, d->x.dtype, y);
}

static void describe_pool(struct problem *p)
{
    kiln_pool_desc *d = &p->desc.pool;
    *d = kiln_pool_defaults();
    struct image x = bind_image(p, &d->x);
    int64_t filter[KILN_MAX_AXES] = {0};
    require_attribute(p, "kind");
    require_attribute(p, "window");
    read_per_axis(p, "window", filter, x.axes);
    d->kind = (kiln_pool_kind)read_choice(p, "kind", CHOICES("max", "avg"));
    d->layout = x.layout;
    d->batch = x.count;
    d->channels = x.channels;
    d->window = read_window(p, x, filter);
    d->count_padding = read_flag(p, "count_pad");
    kiln_conv_info info;
    if (inspect_window(d->window, &info) != KILN_OK)
        memset(info.output, 0, sizeof info.output); /* kiln_pool will refuse it in its own words */
    bind_output(p, &d->y, d->x.dtype, resized(x, x.channels, info.output));
}

static void describe_upsample(struct problem *p)
{
    kiln_upsample_desc *d = &p->desc.upsample;
    *d = kiln_upsample_defaults();
    struct image x = bind_image(p, &d->x), y = x;
    d->layout = x.layout;
    d->axes = x.axes;
    d->batch = x.count;
    d->channels = x.channels;
    memcpy(d->input, x.extents, sizeof d->input);
    require_attribute(p, "factor");
    read_per_axis(p, "factor", d->factor, x.axes);
    for (int axis = 0; axis < x.axes; axis++)
        if (d->factor[axis] < 1 || __builtin_mul_overflow(x.extents[axis], d->factor[axis], &y.extents[axis]))
            refuse(p, "factor has %" PRId64 ", but each must be at least 1 and keep y's size in range",
                   d->factor[axis]);
    bind_output(p, &d->y, d->x.dtype, as_shape(y));
}

/* ---- Reductions and rows ---- */

static void describe_reduce(struct problem *p)
{
    kiln_reduce_desc *d = &p->desc.reduce;
    *d = kiln_reduce_defaults();
    struct binding *x = bind_input(p, "x", &d->x, 0, ANY_RANK);
    require_attribute(p, "kind");
    d->kind = (kiln_reduction)read_choice(p, "kind", CHOICES("sum", "mean", "max"));
    int64_t axes[ANY_RANK];
    int rank = x->shape.rank, count = read_list(p, "axes", axes, ANY_RANK);
    for (int i = 0; i < count; i++)
        if (axes[i] < 0 || axes[i] >= rank || axes[i] != axes[0] + i)
            refuse(p, "axes is '%s', but must be adjacent, ascending, and from 0 to %d", text_attribute(p, "axes"),
                   rank - 1);
    int first = count > 0 ? (int)axes[0] : 0, end = count > 0 ? first + count : rank;
    d->outer = product(&x->shape, 0, first);
    d->extent = product(&x->shape, first, end);
    d->inner = product(&x->shape, end, rank);
    struct shape y = {0};
    for (int axis = 0; axis < rank; axis++)
        if (axis < first || axis >= end)
            y.dims[y.rank++] = x->shape.dims[axis];
    bind_output(p, &d->y, d->x.dtype, y);

    /* Gaps follow the descriptor's rows, which may span several axes. */
    x->rows = d->inner == 1 ? d->outer : d->outer * d->extent;
    x->columns = d->inner == 1 ? d->extent : d->inner;
    p->output->rows = d->outer;
    p->output->columns = d->inner;
}

static void describe_softmax(struct problem *p)
{
    kiln_softmax_desc *d = &p->desc.softmax;
    *d = kiln_softmax_defaults();
    const struct binding *x = bind_input(p, "x", &d->x, 1, ANY_RANK);
    d->rows = x->rows;
    d->columns = x->columns;
    bind_output(p, &d->y, d->x.dtype, x->shape);
}

static void describe_layernorm(struct problem *p)
{
    kiln_norm_desc *d = &p->desc.norm;
    *d = kiln_norm_defaults();
    const struct binding *x = bind_input(p, "x", &d->x, 1, ANY_RANK);
    d->rows = x->rows;
    d->columns = x->columns;
    read_real(p, "eps", &d->epsilon);
    bind_shaped(p, "gamma", &d->gamma, vector(d->columns));
    bind_optional(p, "beta", &d->beta, vector(d->columns));
    bind_optional(p, "residual", &d->residual, x->shape);
    bind_output(p, &d->y, d->x.dtype, x->shape);
}

static void describe_rmsnorm(struct problem *p)
{
    describe_layernorm(p);
    p->desc.norm.kind = KILN_RMS_NORM;
}

/* ---- Heads and attention ---- */

/* Fills the descriptor from an interleaved tensor [batch?][sequence][heads * head_size]. */
static kiln_heads_desc *read_interleaved(struct problem *p, kiln_head_move move, const char *name, struct shape shape)
{
    kiln_heads_desc *d = &p->desc.heads;
    int64_t features = from_end(&shape, 1);
    require_attribute(p, "heads");
    read_integer(p, "heads", &d->heads);
    if (d->heads < 1 || features % d->heads != 0)
        refuse(p, "heads is %" PRId64 ", but must divide the %" PRId64 " features of %s", d->heads, features, name);
    d->move = move;
    d->batch = from_end(&shape, 3);
    d->sequence = from_end(&shape, 2);
    d->head_size = features / d->heads;
    if (move != KILN_SPLIT_HEADS) {
        require_attribute(p, "head");
        read_integer(p, "head", &d->index);
    }
    return d;
}

static void describe_split_heads(struct problem *p)
{
    p->desc.heads = kiln_heads_defaults();
    struct shape y = bind_input(p, "x", &p->desc.heads.x, 2, 3)->shape;
    kiln_heads_desc *d = read_interleaved(p, KILN_SPLIT_HEADS, "x", y);
    y.rank -= 2;
    y.dims[y.rank++] = d->heads;
    y.dims[y.rank++] = d->sequence;
    y.dims[y.rank++] = d->head_size;
    bind_output(p, &d->y, d->x.dtype, y);
}

static void describe_merge_heads(struct problem *p)
{
    kiln_heads_desc *d = &p->desc.heads;
    *d = kiln_heads_defaults();
    struct shape y = bind_input(p, "x", &d->x, 3, 4)->shape;
    d->move = KILN_MERGE_HEADS;
    d->batch = from_end(&y, 4);
    d->heads = from_end(&y, 3);
    d->sequence = from_end(&y, 2);
    d->head_size = from_end(&y, 1);
    y.rank -= 3;
    y.dims[y.rank++] = d->sequence;
    y.dims[y.rank++] = d->heads * d->head_size;
    bind_output(p, &d->y, d->x.dtype, y);
}

static void describe_extract_head(struct problem *p)
{
    p->desc.heads = kiln_heads_defaults();
    struct shape y = bind_input(p, "x", &p->desc.heads.x, 2, 3)->shape;
    kiln_heads_desc *d = read_interleaved(p, KILN_EXTRACT_HEAD, "x", y);
    y.dims[y.rank - 1] = d->head_size;
    bind_output(p, &d->y, d->x.dtype, y);
}

static void describe_insert_head(struct problem *p)
{
    p->desc.heads = kiln_heads_defaults();
    p->output = bind_input(p, "y", &p->desc.heads.y, 2, 3);
    struct shape x = p->output->shape;
    kiln_heads_desc *d = read_interleaved(p, KILN_INSERT_HEAD, "y", x);
    x.dims[x.rank - 1] = d->head_size;
    bind_shaped(p, "x", &d->x, x);
}

static void describe_matmul(struct problem *p)
{
    kiln_matmul_desc *d = &p->desc.matmul;
    *d = kiln_matmul_defaults();
    struct shape a = bind_input(p, "a", &d->a, 2, ANY_RANK)->shape, b = bind_input(p, "b", &d->b, 2, ANY_RANK)->shape;
    d->transpose_b = read_flag(p, "trans_b");
    read_real(p, "alpha", &d->alpha);
    d->math = read_math(p);
    d->batch = product(&a, 0, a.rank - 2);
    d->m = from_end(&a, 2);
    d->k = from_end(&a, 1);
    d->n = from_end(&b, d->transpose_b ? 2 : 1);
    struct shape needed = a, y = a;
    needed.dims[a.rank - 2] = d->transpose_b ? d->n : d->k;
    needed.dims[a.rank - 1] = d->transpose_b ? d->k : d->n;
    require_shape(p, "b", b, needed);
    y.dims[y.rank - 1] = d->n;
    bind_output(p, &d->y, d->a.dtype, y);
}

static void describe_attention(struct problem *p)
{
    kiln_attention_desc *d = &p->desc.attention;
    *d = kiln_attention_defaults(1, 1);
    struct shape q = bind_input(p, "q", &d->q, 4, 4)->shape, k = bind_input(p, "k", &d->k, 4, 4)->shape;
    d->batch = q.dims[0];
    d->heads = q.dims[1];
    d->queries = q.dims[2];
    d->head_size = q.dims[3];
    d->key_heads = k.dims[1];
    d->keys = k.dims[2];
    require_shape(p, "k", k, (struct shape){4, {d->batch, d->key_heads, d->keys, d->head_size}});
    bind_shaped(p, "v", &d->v, k);
    bind_optional(p, "mask", &d->mask, (struct shape){2, {d->batch, d->keys}});
    d->scale = kiln_attention_scale(d->head_size);
    read_real(p, "scale", &d->scale);
    d->causal = read_flag(p, "causal");
    read_integer(p, "causal_offset", &d->causal_offset);
    bind_output(p, &d->y, d->q.dtype, q);
}

/* ---- Element by element ---- */

static void describe_binary(struct problem *p)
{
    kiln_binary_desc *d = &p->desc.binary;
    *d = kiln_binary_defaults();
    struct shape a = bind_input(p, "a", &d->a, 0, KILN_MAX_RANK)->shape;
    struct shape b = bind_input(p, "b", &d->b, 0, a.rank)->shape;
    require_attribute(p, "kind");
    d->kind = (kiln_binary_kind)read_choice(p, "kind", CHOICES("add", "mul"));
    d->activation = read_activation(p, "act");
    read_real(p, "slope", &d->slope);
    d->rank = a.rank ? a.rank : 1;
    for (int axis = 0; axis < d->rank; axis++) {
        d->shape[axis] = from_end(&a, d->rank - axis);
        d->b_shape[axis] = from_end(&b, d->rank - axis);
    }
    bind_output(p, &d->y, d->a.dtype, a);
}

static void describe_permute(struct problem *p)
{
    kiln_permute_desc *d = &p->desc.permute;
    *d = kiln_permute_defaults();
    struct shape x = bind_input(p, "x", &d->x, 1, KILN_MAX_RANK)->shape, y = x;
    int64_t order[KILN_MAX_RANK];
    require_attribute(p, "order");
    read_per_axis(p, "order", order, x.rank);
    d->rank = x.rank;
    for (int axis = 0; axis < x.rank; axis++) {
        if (order[axis] < 0 || order[axis] >= x.rank)
            refuse(p, "order has %" PRId64 ", but the axes of x are 0 to %d", order[axis], x.rank - 1);
        d->order[axis] = (int)order[axis];
        d->shape[axis] = x.dims[axis];
        y.dims[axis] = x.dims[order[axis]];
    }
    bind_output(p, &d->y, d->x.dtype, y);
}

static void describe_embedding(struct problem *p)
{
    kiln_embedding_desc *d = &p->desc.embedding;
    *d = kiln_embedding_defaults();
    const struct binding *w = bind_input(p, "w", &d->w, 2, 2);
    struct shape y = bind_input(p, "ids", &d->ids, 0, ANY_RANK - 1)->shape;
    d->count = product(&y, 0, y.rank);
    d->vocabulary = w->rows;
    d->features = y.dims[y.rank++] = w->columns;
    bind_output(p, &d->y, d->w.dtype, y);
}

static void describe_cast(struct problem *p)
{
    kiln_cast_desc *d = &p->desc.cast;
    *d = kiln_cast_defaults();
    const struct binding *x = bind_input(p, "x", &d->x, 0, ANY_RANK);
    d->rows = x->rows;
    d->columns = x->columns;
    require_attribute(p, "to");
    bind_output(p, &d->y, read_dtype(p, "to", KILN_NO_DTYPE), x->shape);
}

const struct operation operations[] = {
    {"activation", describe_activation},
    {"linear", describe_linear},
    {"conv", describe_conv},
    {"separable", describe_separable},
    {"reduce", describe_reduce},
    {"split_heads", describe_split_heads},
    {"merge_heads", describe_merge_heads},
    {"extract_head", describe_extract_head},
    {"insert_head", describe_insert_head},
    {"matmul", describe_matmul},
    {"softmax", describe_softmax},
    {"layernorm", describe_layernorm},
    {"rmsnorm", describe_rmsnorm},
    {"pool", describe_pool},
    {"binary", describe_binary},
    {"permute", describe_permute},
    {"upsample", describe_upsample},
    {"embedding", describe_embedding},
    {"cast", describe_cast},
    {"attention", describe_attention},
    {NULL, NULL},
};

#include "attention_problem.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define LOWEST_F16 (-65504.0)

struct place {
    int64_t batch, head, position;
};

static int64_t or_default(int64_t field, int64_t fallback)
{
    return field ? field : fallback;
}

static int64_t value_size(const kiln_attention_desc *d)
{
    return or_default(d->value_size, d->head_size);
}

static int64_t side_by_side(kiln_head_layout layout, int64_t heads)
{
    return layout == KILN_HEADS_INTERLEAVED ? heads : 1;
}

/* ---- Making problems ---- */

static struct heads strides_of(int64_t columns, kiln_head_layout layout, int64_t heads, int64_t rows, int64_t size)
{
    if (layout == KILN_HEADS_INTERLEAVED)
        return (struct heads){.row_stride = columns, .head_stride = size, .batch_stride = rows * columns};
    return (struct heads){.row_stride = columns, .head_stride = rows * columns, .batch_stride = heads * rows * columns};
}

struct heads heads_in(struct tensor *tensor, kiln_head_layout layout, int64_t heads, int64_t rows, int64_t size)
{
    struct heads found = strides_of(tensor->columns, layout, heads, rows, size);
    found.tensor = tensor;
    return found;
}

struct heads heads_input(struct trial *t, kiln_operand *operand, kiln_head_layout layout, int64_t batch, int64_t heads,
                         int64_t rows, int64_t size)
{
    const int64_t across = side_by_side(layout, heads);
    return heads_in(input(t, operand, batch * rows * heads / across, across * size), layout, heads, rows, size);
}

kiln_attention_desc describe_attention(kiln_head_layout layout, struct sizes s)
{
    kiln_attention_desc d = kiln_attention_defaults(s.heads, s.head_size);
    d.layout = layout;
    d.batch = s.batch;
    d.key_heads = s.key_heads;
    d.queries = s.queries;
    d.keys = s.keys;
    return d;
}

struct attention with_inputs(struct trial *t, kiln_attention_desc desc)
{
    struct attention p = {.desc = desc};
    kiln_attention_desc *d = &p.desc;
    p.q = heads_input(t, &d->q, d->layout, d->batch, d->heads, d->queries, d->head_size);
    p.k = heads_input(t, &d->k, d->layout, d->batch, d->key_heads, d->keys, d->head_size);
    p.v = heads_input(t, &d->v, d->layout, d->batch, d->key_heads, d->keys, value_size(d));
    return p;
}

struct attention make_attention(struct trial *t, kiln_head_layout layout, struct sizes s)
{
    return with_inputs(t, describe_attention(layout, s));
}

static int64_t mask_rows(const kiln_attention_desc *d)
{
    return or_default(d->mask_batch, d->batch) * or_default(d->mask_heads, 1) * or_default(d->mask_queries, 1);
}

void add_mask(struct trial *t, struct attention *p)
{
    p->mask = input(t, &p->desc.mask, mask_rows(&p->desc), p->desc.keys);
    for (int64_t i = 0; i < p->mask->count; i++)
        if (draw(t, 0, 2) == 0)
            set_value(p->mask, i, -INFINITY);
}

void add_boolean_mask(struct trial *t, struct attention *p)
{
    p->mask = input_as(t, KILN_BOOL, &p->desc.mask, mask_rows(&p->desc), p->desc.keys);
    for (int64_t i = 0; i < p->mask->count; i++)
        set_value(p->mask, i, draw(t, 0, 2) != 0);
}

void add_lowest_f16_mask(struct trial *t, struct attention *p)
{
    add_mask(t, p);
    for (int64_t i = 0; i < p->mask->count; i++) {
        const int64_t row = i / p->mask->columns, key = i % p->mask->columns;
        if (row % 3 == 0)
            set_value(p->mask, i, key % 7 ? LOWEST_F16 : -INFINITY);
        else if (row % 3 == 1 && key < p->desc.keys - 3)
            set_value(p->mask, i, LOWEST_F16);
    }
}

void favour_later_keys(struct attention *p)
{
    const kiln_attention_desc *d = &p->desc;
    for (int64_t row = 0; row < p->q.tensor->rows; row++)
        set_value(p->q.tensor, row * d->head_size, 0.5 / d->scale);
    for (int64_t row = 0; row < p->k.tensor->rows; row++)
        set_value(p->k.tensor, row * d->head_size, (double)(row % d->keys - d->keys - 8));
}

/* ---- Which keys a query sees ---- */

static int64_t stated_length(const struct attention *p, int64_t batch)
{
    return p->lengths ? (int64_t)p->lengths->values[batch] + p->desc.length_offset : p->desc.keys;
}

/* Whether only the mask tensor could hide the key. Positions are doubles, since an offset may be any int64_t. */
static bool is_in_reach(const struct attention *p, struct place query, int64_t key)
{
    const kiln_attention_desc *d = &p->desc;
    const int64_t length = stated_length(p, query.batch), earlier_tokens = p->lengths ? length - d->queries : 0;
    const double ahead = (double)(key - query.position - earlier_tokens) - (double)d->causal_offset;
    return key < length && key < d->keys && !(d->causal && ahead > 0) &&
           (!d->window || fabs(ahead) < (double)d->window);
}

static int64_t index_of(struct heads heads, struct place at)
{
    return heads.first_column + at.batch * heads.batch_stride + at.head * heads.head_stride +
           at.position * heads.row_stride;
}

static void poison_rows(const struct attention *p, struct heads heads, int64_t size)
{
    const kiln_attention_desc *d = &p->desc;
    bool *is_read = calloc((size_t)heads.tensor->count + 1, sizeof *is_read);
    assert_non_null(is_read);
    for (int64_t batch = 0; batch < d->batch; batch++)
        for (int64_t key = 0; key < d->keys; key++) {
            bool is_seen = false;
            for (int64_t query = 0; query < d->queries && !is_seen; query++)
                is_seen = is_in_reach(p, (struct place){batch, 0, query}, key);
            for (int64_t head = 0; is_seen && head < d->key_heads; head++)
                memset(is_read + index_of(heads, (struct place){batch, head, key}), true, (size_t)size);
        }
    for (int64_t i = 0; i < heads.tensor->count; i++)
        if (!is_read[i])
            set_value(heads.tensor, i, NAN);
    free(is_read);
}

void poison_unread_keys(struct attention *p)
{
    poison_rows(p, p->k, p->desc.head_size);
    poison_rows(p, p->v, value_size(&p->desc));
}

/* ---- The reference ---- */

static const double *key_row(const kiln_attention_desc *d, struct heads heads, struct place query, int64_t key)
{
    const struct place at = {query.batch, query.head / (d->heads / d->key_heads), key};
    return heads.tensor->values + index_of(heads, at);
}

static double mask_addend(const struct attention *p, struct place at, int64_t key)
{
    const kiln_attention_desc *d = &p->desc;
    if (!p->mask)
        return 0;
    const int64_t heads = or_default(d->mask_heads, 1), queries = or_default(d->mask_queries, 1);
    const int64_t entry = at.batch % or_default(d->mask_batch, d->batch);
    const int64_t row = (entry * heads + at.head % heads) * queries + at.position % queries;
    const double value = p->mask->values[row * p->mask->columns + key];
    if (d->mask_absorbs && d->mask.dtype == KILN_F16 && value == LOWEST_F16)
        return -FLT_MAX;
    return d->mask.dtype != KILN_BOOL ? value : value != 0 ? 0 : -INFINITY;
}

/* Fills in a query's logits, and returns the largest error that one of them may have. */
static double find_logits(const struct attention *p, struct place at, double *logits)
{
    const kiln_attention_desc *d = &p->desc;
    const double *q = p->q.tensor->values + index_of(p->q, at);
    double largest = 0;
    for (int64_t key = 0; key < d->keys; key++) {
        logits[key] = -INFINITY;
        if (!is_in_reach(p, at, key))
            continue;
        const double *k = key_row(d, p->k, at, key);
        double product = 0, magnitude = 0;
        for (int64_t i = 0; i < d->head_size; i++) {
            product += q[i] * k[i];
            magnitude += fabs(q[i] * k[i]);
        }
        largest = fmax(largest, magnitude);
        logits[key] = product * d->scale + mask_addend(p, at, key);
    }
    return fabs(d->scale) * largest * sum_error(d->q.dtype, KILN_MATH_DEFAULT, d->head_size);
}

/* A weight errs by its logit's error and the total's, and may be rounded to the storage format. */
static void expect_row(const struct attention *p, struct place at, double *weights, struct bounded *want)
{
    const kiln_attention_desc *d = &p->desc;
    const kiln_dtype dtype = d->q.dtype;
    const int64_t columns = value_size(d);
    double slack = 2 * find_logits(p, at, weights) + 2 * unit_roundoff(dtype), max = -INFINITY, total = 0;
    slack += sum_error(dtype, KILN_MATH_DEFAULT, d->keys);
    for (int64_t key = 0; key < d->keys; key++)
        max = fmax(max, weights[key]);
    for (int64_t key = 0; key < d->keys; key++)
        total += weights[key] = weights[key] == -INFINITY ? 0 : exp(weights[key] - max);
    for (int64_t i = 0; i < columns; i++)
        want[i] = exact(0);
    for (int64_t key = 0; key < d->keys && total != 0; key++) {
        if (weights[key] == 0)
            continue;
        const double *v = key_row(d, p->v, at, key), share = weights[key] / total;
        for (int64_t i = 0; i < columns; i++) {
            want[i].value += share * v[i];
            want[i].error += share * fabs(v[i]) * slack;
        }
    }
    for (int64_t i = 0; i < columns && total != 0; i++)
        want[i] = stored(dtype, want[i]);
}

void expect_attention(const struct attention *p, struct bounded *want)
{
    const kiln_attention_desc *d = &p->desc;
    const int64_t columns = side_by_side(d->layout, d->heads) * value_size(d);
    const struct heads y = strides_of(columns, d->layout, d->heads, d->queries, value_size(d));
    double *weights = calloc((size_t)d->keys + 1, sizeof *weights);
    assert_non_null(weights);
    for (int64_t row = 0; row < d->batch * d->heads * d->queries; row++) {
        const struct place at = {row / d->queries / d->heads, row / d->queries % d->heads, row % d->queries};
        expect_row(p, at, weights, want + index_of(y, at));
    }
    free(weights);
}

void check_attention(struct trial *t, struct attention p)
{
    kiln_attention_desc *d = &p.desc;
    const int64_t across = side_by_side(d->layout, d->heads), rows = d->batch * d->heads * d->queries;
    expect_attention(&p, output(t, &d->y, rows / across, across * value_size(d)));
    judge(t, &d->head,
          "attention in layout %d: batch %" PRId64 ", %" PRId64 " heads on %" PRId64 ", %" PRId64 " by %" PRId64
          " of sizes %" PRId64 " and %" PRId64 ", scale %g, causal %d from %" PRId64 ", window %" PRId64
          ", first length %" PRId64 ", mask of dtype %d and shape %" PRId64 ",%" PRId64 ",%" PRId64,
          d->layout, d->batch, d->heads, d->key_heads, d->queries, d->keys, d->head_size, value_size(d), d->scale,
          d->causal, d->causal_offset, d->window, d->batch ? stated_length(&p, 0) : 0, d->mask.dtype, d->mask_batch,
          d->mask_heads, d->mask_queries);
}

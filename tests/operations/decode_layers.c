/* kiln_decode_linear and kiln_decode_qkv. */
#include <math.h>
#include <stdlib.h>

#include "harness/packed_tensors.h"
#include "harness/sweep.h"

enum options {
    NORMED = 1,
    BIASED = 2,
    GATED = 4, /* this and the next two are decode_linear's */
    WITH_RESIDUAL = 8,
    IN_PLACE = 16,
    INTERLEAVED = 32, /* this and the next are decode_qkv's */
    WITH_LENGTHS = 64,
    DRAWN_OPTIONS = 127,
    WILD_LENGTHS = 128,
    HUGE_X = 256, /* x * gamma overflows f16 */
    TINY_X = 512  /* x * gamma vanishes in f16 */
};

static const int all_bits[] = {0, 4, 8};

/* The fields that the two descriptors share. */
struct projection {
    int64_t rows, in, out;
    double epsilon;
    kiln_operand *x, *gamma, *w, *bias;
    kiln_packed_weights *packed;
};

#define PROJECTION(d, rows, out) \
    ((struct projection){rows, (d).in_features, out, (d).epsilon, &(d).x, &(d).gamma, &(d).w, &(d).bias, &(d).packed})

static int draw_options(struct trial *t)
{
    return (int)draw(t, 0, DRAWN_OPTIONS);
}

static int draw_bits_or_none(struct trial *t)
{
    if (!t->kernel)
        return all_bits[draw(t, 0, 2)];
    return strcmp(t->kernel->kind, "plain") == 0 ? 0 : draw_bits(t);
}

/* Free the result. */
static double *make_weights(struct trial *t, const struct projection *p)
{
    if (p->packed->bits)
        return packed_input(t, p->packed, p->out, p->in);
    struct tensor *w = input(t, p->w, p->out, p->in);
    rescale(w, 1 / sqrt((double)p->in), 0);
    double *values = calloc(w->count, sizeof *values);
    assert_non_null(values);
    return memcpy(values, w->values, w->count * sizeof *values);
}

/* The kernels round x * gamma to the digits of the dtype, at a scale where it neither overflows nor vanishes. Only an
 * element far below its row's size can become subnormal there, twice. */
static struct bounded normalised(kiln_dtype dtype, double x, double gamma, double reciprocal_rms)
{
    int exponent;
    const double digits = round_to(dtype, frexp(x * gamma, &exponent));
    const double value = ldexp(digits, exponent) * reciprocal_rms;
    const bool may_be_subnormal = fmin(fabs(x * reciprocal_rms), fabs(value)) < 4 * smallest_normal(dtype);
    const double underflow =
        may_be_subnormal ? 4 * smallest_normal(dtype) * unit_roundoff(dtype) * (1 + fabs(gamma)) : 0;
    return (struct bounded){value, underflow};
}

static void project_row(kiln_dtype dtype, const struct projection *p, const double *x, const double *gamma,
                        const double *w, struct bounded *z)
{
    double squares = 0;
    for (int64_t k = 0; k < p->in; k++)
        squares += x[k] * x[k];
    const double reciprocal_rms = 1 / sqrt(squares / (double)p->in + p->epsilon);
    const double of_sum = sum_error(dtype, KILN_MATH_DEFAULT, p->in);
    for (int64_t k = 0; k < p->in; k++) {
        const struct bounded term = gamma ? normalised(dtype, x[k], gamma[k], reciprocal_rms) : exact(x[k]);
        for (int64_t n = 0; n < p->out; n++) {
            z[n].value += term.value * w[n * p->in + k];
            z[n].error += (of_sum * fabs(term.value) + term.error) * fabs(w[n * p->in + k]);
        }
    }
    for (int64_t n = 0; gamma && n < p->out; n++) /* the sum of squares, and its root */
        z[n].error += of_sum * fabs(z[n].value);
}

/* Makes the tensors, and returns rms_norm(x) * transpose(w) + bias. Free it. */
static struct bounded *project(struct trial *t, struct projection p, int options)
{
    struct tensor *x = input(t, p.x, p.rows, p.in);
    struct tensor *gamma = options & NORMED ? input(t, p.gamma, 1, p.in) : NULL;
    double *w = make_weights(t, &p);
    const struct tensor *bias = options & BIASED ? input_as(t, bias_dtype(t), p.bias, 1, p.out) : NULL;
    for (int64_t i = 0; gamma && i < x->count; i++) /* each row has a size of its own */
        set_value(x, i, ldexp(x->values[i], options & HUGE_X ? 13 : options & TINY_X ? -13 : (int)(i / p.in % 5) - 2));
    if (gamma)
        rescale(gamma, options & HUGE_X ? 16 : options & TINY_X ? 1.0 / 64 : 1, 0);

    struct bounded *z = calloc(p.rows * p.out, sizeof *z);
    assert_non_null(z);
    for (int64_t row = 0; row < p.rows; row++)
        project_row(t->dtype, &p, x->values + row * p.in, gamma ? gamma->values : NULL, w, z + row * p.out);
    for (int64_t i = 0; bias && i < p.rows * p.out; i++)
        z[i] = plus(t->dtype, z[i], bias->values[i % p.out]);
    free(w);
    return z;
}

/* ---- decode_linear ---- */

static struct bounded gated(struct bounded gate, struct bounded up)
{
    const struct bounded silu = activated(KILN_F32, gate, KILN_SILU, 0);
    const double error = silu.error * (fabs(up.value) + up.error) + fabs(silu.value) * up.error;
    return stored(KILN_F32, (struct bounded){silu.value * up.value, error});
}

static void check_linear(struct trial *t, int bits, int64_t batch, int64_t in, int64_t out, int options)
{
    kiln_decode_linear_desc d = kiln_decode_linear_defaults();
    d.batch = batch;
    d.in_features = in;
    d.out_features = out;
    d.gated = options & GATED;
    d.epsilon = options & TINY_X ? 0 : 0.01;
    d.packed.bits = bits;
    const int64_t w_rows = d.gated ? 2 * out : out;
    struct bounded *z = project(t, PROJECTION(d, batch, w_rows), options);
    struct tensor *residual = options & WITH_RESIDUAL ? input_as(t, output_dtype(t), &d.residual, batch, out) : NULL;
    struct bounded *want = residual && options & IN_PLACE ? output_over(t, &d.y, residual)
                                                          : output_as(t, output_dtype(t), &d.y, batch, out);
    for (int64_t i = 0; i < batch * out; i++) {
        const struct bounded *own = z + i / out * w_rows + i % out;
        const struct bounded result = d.gated ? gated(own[0], own[out]) : own[0];
        want[i] = stored(output_dtype(t), residual ? plus(t->dtype, result, residual->values[i]) : result);
    }
    free(z);
    judge(t, &d.head, "decode_linear, %d bits, options %d", bits, options);
}

static void decode_linear_is_right_with_each_kind_of_weights_and_each_fusion(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16 | OUT32))
        for (size_t i = 0; i < COUNT(all_bits); i++) {
            check_linear(t, all_bits[i], 1, 2312, 35, NORMED);
            check_linear(t, all_bits[i], 3, 264, 21, NORMED | BIASED | GATED | WITH_RESIDUAL);
            check_linear(t, all_bits[i], 11, 104, 40, WITH_RESIDUAL | IN_PLACE);
        }
}

static void decode_linear_normalises_rows_of_any_size(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16)) {
        check_linear(t, draw_bits_or_none(t), 2, 128, 16, NORMED | HUGE_X);
        check_linear(t, draw_bits_or_none(t), 2, 128, 16, NORMED | TINY_X);
    }
}

static void decode_linear_follows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (t->placement = PACKED; t->placement <= FAR_ROWS; t->placement++)
        for (int round = 0; t->placement != PLACEMENT_COUNT && round < 8; round++) {
            draw_precision(t, "decode_linear", F16 | BF16 | OUT32);
            t->odd_one = round;
            const int64_t in = t->placement < PLACEMENT_COUNT ? friendly_multiple(t) * draw(t, 1, 40) : 64;
            check_linear(t, draw_bits_or_none(t), draw(t, 2, 10), in, draw(t, 2, 40), draw_options(t) | NORMED);
        }
}

static void check_linear_sizes(struct trial *t, const int64_t *size)
{
    const int options = draw_options(t);
    const int64_t out = options & GATED ? size[1] : 2 * size[1] - draw(t, 0, 1);
    check_linear(t, draw_bits_or_none(t), size[0], size[2], out, options);
}

static void decode_linear_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "decode_linear", {check_linear_sizes, {{"m", 2}, {"pairs", 3}, {"k", 8, .powers_up_to = 2048}}});
}

static void decode_linear_refuses_by_name(void **state)
{
    struct trial *t = *state;
    const kiln_status invalid = KILN_INVALID_ARGUMENT;
    kiln_decode_linear_desc good = kiln_decode_linear_defaults();
    good.in_features = good.out_features = 8;
    t->dtype = KILN_F16;
    input(t, &good.x, 1, 8);
    input(t, &good.w, 8, 8);
    output(t, &good.y, 1, 8);
    upload_tensors(t);
    assert_refusal(t, good, d.packed.bits = 5, invalid, "kiln_decode_linear: packed.bits is 5, and must be 4 or 8");
    assert_refusal(t, good, d.packed.bits = 4, invalid, "kiln_decode_linear: packed.words is missing");
    assert_refusal(t, good, (d.packed.bits = 4, d.packed.group_size = 48), invalid,
                   "kiln_decode_linear: packed.group_size is 48, and must be a multiple of 32");
    assert_refusal(t, good, d.gated = true, KILN_BUFFER_TOO_SMALL,
                   "kiln_decode_linear: w holds 128 bytes, but [16][8] of f16 needs 256");
    assert_refusal(t, good, d.x = d.y, invalid, "kiln_decode_linear: y overlaps x; give it a buffer of its own");
}

/* ---- decode_qkv ---- */

static struct bounded rotated(struct bounded own, double cosine, struct bounded other, double sine)
{
    const double rounding = 2 * math_roundoff(KILN_F32) * (fabs(own.value * cosine) + fabs(other.value * sine));
    const double error = own.error * fabs(cosine) + other.error * fabs(sine) + rounding;
    return (struct bounded){own.value * cosine + other.value * sine, error};
}

/* The tables' rows are NULL for a position that they lack. */
static void rotate_head(const kiln_decode_qkv_desc *d, struct bounded *head, const double *cosines, const double *sines)
{
    const int64_t pairs = d->head_size / 2;
    const bool is_split = d->pairing == KILN_PAIRS_HALF_SPLIT;
    for (int64_t i = 0; i < pairs; i++) {
        struct bounded *a = head + (is_split ? i : 2 * i), *b = a + (is_split ? pairs : 1);
        const double cosine = cosines ? cosines[i] : NAN, sine = sines ? sines[i] : NAN;
        const struct bounded new_a = rotated(*a, cosine, *b, -sine);
        *b = rotated(*b, cosine, *a, sine);
        *a = new_a;
    }
}

static struct bounded *unchanged_cache(struct trial *t, const kiln_decode_qkv_desc *d, kiln_operand *operand)
{
    struct tensor *cache = input(t, operand, d->batch * d->key_heads * d->capacity, d->head_size);
    struct bounded *want = output_over(t, operand, cache);
    for (int64_t i = 0; i < cache->count; i++)
        want[i] = exact(cache->values[i]);
    return want;
}

static const struct tensor *draw_lengths(struct trial *t, kiln_decode_qkv_desc *d, bool is_wild)
{
    const int64_t room = d->capacity - d->position - d->tokens;
    const double wild[] = {(double)room + 1, (double)d->capacity, -1, INT32_MIN, INT32_MAX};
    struct tensor *lengths = input_as(t, KILN_I32, &d->lengths, 1, d->batch);
    for (int64_t b = 0; b < d->batch; b++)
        set_value(lengths, b, is_wild && b < (int64_t)COUNT(wild) ? wild[b] : (double)draw(t, 0, room));
    return lengths;
}

/* The tables hold noise, which tells their entries apart better than real angles would. */
static void check_qkv(struct trial *t, int bits, kiln_decode_qkv_desc d, int options)
{
    const int64_t rows = d.batch * d.tokens, all_heads = d.heads + 2 * d.key_heads, size = d.head_size;
    d.pairing = options & INTERLEAVED ? KILN_PAIRS_INTERLEAVED : KILN_PAIRS_HALF_SPLIT;
    d.packed.bits = bits;
    d.position = draw(t, 0, 2);
    d.capacity = d.position + d.tokens + draw(t, 0, 3);
    struct bounded *z = project(t, PROJECTION(d, rows, all_heads * size), options);
    const double *cosines = input_as(t, KILN_F32, &d.cos, d.capacity, size / 2)->values;
    const double *sines = input_as(t, KILN_F32, &d.sin, d.capacity, size / 2)->values;
    const struct tensor *lengths = options & WITH_LENGTHS ? draw_lengths(t, &d, options & WILD_LENGTHS) : NULL;
    struct bounded *caches[2];
    caches[0] = unchanged_cache(t, &d, &d.k_cache);
    caches[1] = unchanged_cache(t, &d, &d.v_cache);
    struct bounded *q = output(t, &d.q, rows, d.heads * size);

    for (int64_t i = 0; i < rows * all_heads; i++) {
        const int64_t row = i / all_heads, head = i % all_heads, sequence = row / d.tokens;
        const int64_t length = lengths ? (int64_t)lengths->values[sequence] : 0;
        const int64_t position = length + d.position + row % d.tokens, in_table = position * size / 2;
        const bool has_room = length >= 0 && position < d.capacity;
        if (head < d.heads + d.key_heads)
            rotate_head(&d, z + i * size, has_room ? cosines + in_table : NULL, has_room ? sines + in_table : NULL);
        struct bounded *want = NULL;
        if (head < d.heads) {
            want = q + (row * d.heads + head) * size;
        } else if (has_room) {
            const int64_t cached = head - d.heads, cache_head = sequence * d.key_heads + cached % d.key_heads;
            want = caches[cached / d.key_heads] + (cache_head * d.capacity + position) * size;
        }
        for (int64_t column = 0; want && column < size; column++)
            want[column] = stored(t->dtype, z[i * size + column]);
    }
    free(z);
    judge(t, &d.head, "decode_qkv, %d bits, options %d", bits, options);
}

static kiln_decode_qkv_desc sized(int64_t batch, int64_t tokens, int64_t in, int64_t heads, int64_t key_heads,
                                  int64_t head_size)
{
    kiln_decode_qkv_desc d = kiln_decode_qkv_defaults();
    d.batch = batch;
    d.tokens = tokens;
    d.in_features = in;
    d.heads = heads;
    d.key_heads = key_heads;
    d.head_size = head_size;
    return d;
}

static void decode_qkv_rotates_and_appends_with_each_kind_of_weights(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16))
        for (size_t i = 0; i < COUNT(all_bits); i++) {
            check_qkv(t, all_bits[i], sized(1, 1, 296, 3, 1, 64), NORMED | WITH_LENGTHS);
            check_qkv(t, all_bits[i], sized(3, 3, 72, 4, 2, 10), NORMED | BIASED | INTERLEAVED | WITH_LENGTHS);
            check_qkv(t, all_bits[i], sized(2, 1, 40, 2, 2, 6), BIASED);
        }
}

static void decode_qkv_drops_a_token_that_has_no_room_and_gives_nan_for_its_query(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16))
        check_qkv(t, draw_bits_or_none(t), sized(6, 3, 32, 2, 2, 8), WITH_LENGTHS | WILD_LENGTHS);
}

static void decode_qkv_follows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (t->placement = PACKED; t->placement <= FAR_ROWS; t->placement++)
        for (int round = 0; t->placement != PLACEMENT_COUNT && round < 12; round++) {
            draw_precision(t, "decode_qkv", F16 | BF16);
            t->odd_one = round;
            check_qkv(t, draw_bits_or_none(t), sized(2, 2, 64, 2, 2, 8), draw_options(t) | NORMED);
        }
}

static void check_qkv_sizes(struct trial *t, const int64_t *size)
{
    check_qkv(t, draw_bits_or_none(t), sized(size[0], size[1], size[2], size[3], 1, 2 * size[4]), draw_options(t));
}

static void decode_qkv_is_right_at_every_edge(void **state)
{
    SWEEP(
        *state, "decode_qkv",
        {check_qkv_sizes, {{"m", 2}, {"", 1, .every_up_to = 9}, {"k", 8}, {"pairs", 2}, {"", 1, .powers_up_to = 64}}});
}

static void decode_qkv_refuses_by_name(void **state)
{
    struct trial *t = *state;
    const kiln_status invalid = KILN_INVALID_ARGUMENT;
    kiln_decode_qkv_desc good = sized(1, 1, 8, 1, 1, 4);
    good.capacity = 2;
    t->dtype = KILN_F16;
    input(t, &good.x, 1, 8);
    input(t, &good.w, 12, 8);
    input_as(t, KILN_F32, &good.cos, 2, 2);
    input_as(t, KILN_F32, &good.sin, 2, 2);
    output(t, &good.k_cache, 2, 4);
    output(t, &good.v_cache, 2, 4);
    output(t, &good.q, 1, 4);
    upload_tensors(t);
    assert_refusal(t, good, d.head_size = 3, invalid, "kiln_decode_qkv: head_size is 3, and must be even");
    assert_refusal(t, good, d.position = 2, KILN_BUFFER_TOO_SMALL,
                   "kiln_decode_qkv: capacity is 2, but position + tokens is 3");
    assert_refusal(t, good, d.v_cache = d.k_cache, invalid,
                   "kiln_decode_qkv: v_cache overlaps k_cache; give it a buffer of its own");
}

SUITE(decode_layers, ON_EVERY_TARGET, TEST(decode_linear_is_right_with_each_kind_of_weights_and_each_fusion),
      TEST(decode_linear_normalises_rows_of_any_size), TEST(decode_linear_follows_pitches_and_alignments),
      TEST(decode_linear_is_right_at_every_edge), TEST(decode_linear_refuses_by_name),
      TEST(decode_qkv_rotates_and_appends_with_each_kind_of_weights),
      TEST(decode_qkv_drops_a_token_that_has_no_room_and_gives_nan_for_its_query),
      TEST(decode_qkv_follows_pitches_and_alignments), TEST(decode_qkv_is_right_at_every_edge),
      TEST(decode_qkv_refuses_by_name))

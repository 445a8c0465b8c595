#include <stdlib.h>

#include "harness/sweep.h"
#include "reference/norms.h"

enum parts { SECOND = 1, THIRD = 2, ADDEND = 4, GAMMA = 8, BETA = 16, ALL_PARTS = 31 };

/* Multiples of 1/16, so that their sums are exact in f32 in any order. */
static const double *input_terms(struct trial *t, kiln_operand *operand, int64_t rows, int64_t columns, double size)
{
    struct tensor *tensor = input(t, operand, rows, columns);
    for (int64_t i = 0; i < tensor->count; i++)
        set_value(tensor, i, size * (double)draw(t, -100, 100) / 16);
    return tensor->values;
}

static void add_lookup(struct trial *t, const kiln_embed_norm_desc *d, kiln_embed_norm_lookup *lookup, double size,
                       double *sums)
{
    const int64_t vocabulary = lookup->vocabulary = draw(t, 2, 5);
    const kiln_dtype dtype = draw(t, 0, 1) ? KILN_I64 : KILN_I32;
    const double *w = input_terms(t, &lookup->w, vocabulary, d->features, size);
    struct tensor *ids = input_as(t, dtype, &lookup->ids, d->batch, d->tokens);
    for (int64_t row = 0; row < ids->count; row++) {
        set_value(ids, row, draw_index(t, dtype, vocabulary));
        const double id = ids->values[row];
        for (int64_t i = 0; id >= (double)-vocabulary && id < (double)vocabulary && i < d->features; i++)
            sums[row * d->features + i] += w[((int64_t)id + vocabulary) % vocabulary * d->features + i];
    }
}

/* `shape` is y's, and `size` a power of two that multiplies every term. */
static kiln_embed_norm_desc describe(struct trial *t, const int64_t shape[3], enum parts parts, double size)
{
    kiln_embed_norm_desc d = kiln_embed_norm_defaults();
    d.kind = (kiln_norm_kind)draw(t, KILN_LAYER_NORM, KILN_RMS_NORM);
    d.batch = shape[0];
    d.tokens = shape[1];
    d.features = shape[2];
    d.epsilon = draw(t, 0, 1) ? 1e-12 : 0.5;
    const int64_t rows = d.batch * d.tokens;
    double *sums = calloc(rows * d.features, sizeof *sums);
    add_lookup(t, &d, &d.first, size, sums);
    if (parts & SECOND)
        add_lookup(t, &d, &d.second, size, sums);
    if (parts & THIRD)
        add_lookup(t, &d, &d.third, size, sums);
    const double *addend = parts & ADDEND ? input_terms(t, &d.addend, d.tokens, d.features, size) : NULL;
    for (int64_t i = 0; addend && i < rows * d.features; i++)
        sums[i] += addend[i % (d.tokens * d.features)];

    struct norm_reference norm = {.kind = d.kind, .columns = d.features, .epsilon = d.epsilon, .y_dtype = t->dtype};
    norm.gamma = parts & GAMMA ? input(t, &d.gamma, 1, d.features)->values : NULL;
    norm.beta = parts & BETA ? input(t, &d.beta, 1, d.features)->values : NULL;
    struct bounded *want = output(t, &d.y, rows, d.features);
    for (int64_t first = 0; first < rows * d.features; first += d.features)
        normalise_row(&norm, sums + first, want + first);
    free(sums);
    return d;
}

static void check(struct trial *t, const int64_t shape[3], enum parts parts, double size)
{
    const kiln_embed_norm_desc d = describe(t, shape, parts, size);
    judge(t, &d.head, "embed_norm %d of [%d][%d][%d] with parts %d", d.kind, (int)d.batch, (int)d.tokens,
          (int)d.features, parts);
}

static void embed_norm_adds_any_of_its_terms_and_takes_ids_as_gather_does(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES)) {
        check(t, (int64_t[]){3, 23, 16}, ALL_PARTS, 1);
        check(t, (int64_t[]){1, 2, 4104}, ALL_PARTS, 1); /* more than registers hold */
        for (int terms = 0; terms < GAMMA; terms++)
            check(t, (int64_t[]){2, 3, 24}, (enum parts)(terms | GAMMA * draw(t, 0, 3)), 1);
    }
}

static void embed_norm_takes_rows_whose_squares_overflow(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F32 | BF16))
        check(t, (int64_t[]){2, 3, 24}, ALL_PARTS, 0x1p100);
}

static void embed_norm_follows_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "embed_norm", MODEL_DTYPES);
    for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++)
        check(t, (int64_t[]){2, 3, friendly_multiple(t) * draw(t, 2, 9)}, ALL_PARTS, 1);
    for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
        for (t->odd_one = 0; t->odd_one < 10; t->odd_one++)
            check(t, (int64_t[]){2, 2, 16}, ALL_PARTS, 1);
}

static void embed_norm_refuses_half_a_lookup_an_empty_table_and_a_bad_epsilon(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "embed_norm", MODEL_DTYPES);
    kiln_embed_norm_desc good = describe(t, (int64_t[]){1, 2, 8}, ALL_PARTS, 1);
    upload_tensors(t);
    assert_refusal(t, good, d.second.ids = (kiln_operand){0}, KILN_INVALID_ARGUMENT,
                   "kiln_embed_norm: second.ids is missing");
    assert_refusal(t, good, d.first.vocabulary = 0, KILN_INVALID_ARGUMENT,
                   "kiln_embed_norm: first.vocabulary is 0, and must be at least 1");
    assert_refusal(t, good, d.second.vocabulary = 0, KILN_INVALID_ARGUMENT,
                   "kiln_embed_norm: second.ids is given, but its vocabulary is 0");
    assert_refusal(t, good, d.third.vocabulary = 0, KILN_INVALID_ARGUMENT,
                   "kiln_embed_norm: third.ids is given, but its vocabulary is 0");
    assert_refusal(t, good, d.epsilon = -1, KILN_INVALID_ARGUMENT,
                   "kiln_embed_norm: epsilon is -1, and must be finite in f32 and not negative");
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, (int64_t[]){1, size[0], size[1]}, (enum parts)draw(t, 0, ALL_PARTS), 1);
}

static void embed_norm_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "embed_norm", {check_sizes, {{"rows", 2}, {"columns", 8, .powers_up_to = 1024}}});
}

SUITE(embed_norm, ON_EVERY_TARGET, TEST(embed_norm_adds_any_of_its_terms_and_takes_ids_as_gather_does),
      TEST(embed_norm_takes_rows_whose_squares_overflow), TEST(embed_norm_follows_pitches_and_alignments),
      TEST(embed_norm_refuses_half_a_lookup_an_empty_table_and_a_bad_epsilon), TEST(embed_norm_is_right_at_every_edge))

/* kiln_packed_linear and kiln_packed_embedding. */
#include <stdlib.h>

#include "harness/layer_tensors.h"
#include "harness/packed_tensors.h"
#include "harness/sweep.h"

#define PACKED_PRECISIONS (F16 | BF16 | OUT32)

static void check(struct trial *t, int bits, int64_t batch, int64_t in, int64_t out)
{
    const enum parts parts = draw_parts(t);
    kiln_packed_linear_desc d = kiln_packed_linear_defaults();
    kiln_linear_desc plain = kiln_linear_defaults();
    d.batch = plain.batch = batch;
    d.in_features = plain.in_features = in;
    d.out_features = plain.out_features = out;
    d.activation = plain.activation = draw_activation(t, "packed_linear");
    d.residual_after = plain.residual_after = parts & RESIDUAL_AFTER;
    d.w.bits = bits;
    const struct tensor *x = input(t, &d.x, batch, in);
    double *w = packed_input(t, &d.w, out, in);
    struct layer layer = {.w = w};
    add_channel_terms(t, &layer, parts, &d.bias, NULL, out);
    struct bounded *want = add_residual_and_output(t, &layer, parts, &d.residual, &d.y, (struct extent){batch, out});
    plain.x = d.x;
    plain.y = d.y;
    reference_linear(&plain, x->values, &layer, want);
    free(w);
    judge(t, &d.head, "packed_linear, %d bits in groups of %d, %s, parts %d", bits, (int)d.w.group_size,
          activation_name(d.activation), parts);
}

static void packed_linear_is_right_for_few_and_many_rows(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, PACKED_PRECISIONS))
        for (int bits = 4; bits <= 8; bits += 4) {
            check(t, bits, 1, 2312, 35);
            check(t, bits, 15, 264, 40);
            check(t, bits, 131, 104, 136);
        }
}

static void packed_linear_is_right_for_random_shapes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, PACKED_PRECISIONS))
        for (int round = 0; round < 2 * PLACEMENT_COUNT; round++) {
            t->placement = (enum placement)(round % PLACEMENT_COUNT);
            const int multiple = friendly_multiple(t);
            check(t, draw_bits(t), draw(t, 1, 34), multiple * draw(t, 1, 300 / multiple), draw(t, 1, 70));
        }
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, draw_bits(t), size[0], size[2], size[1]);
}

static void packed_linear_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "packed_linear", {check_sizes, {{"m", 3}, {"n", 8}, {"k", 8}}});
}

static void check_embedding(struct trial *t, int bits, int64_t count, int64_t features)
{
    enum { VOCABULARY = 7 };
    kiln_packed_embedding_desc d = kiln_packed_embedding_defaults();
    d.count = count;
    d.vocabulary = VOCABULARY;
    d.features = features;
    d.w.bits = bits;
    double *w = packed_input(t, &d.w, VOCABULARY, features);
    struct tensor *ids = input_as(t, KILN_I32, &d.ids, 1, count);
    struct bounded *want = output(t, &d.y, count, features);
    for (int64_t row = 0; row < count; row++) {
        const int64_t id = draw(t, -1, VOCABULARY);
        set_value(ids, row, (double)id);
        for (int64_t column = 0; column < features; column++)
            want[row * features + column] = exact(id >= 0 && id < VOCABULARY ? w[id * features + column] : 0);
    }
    free(w);
    judge(t, &d.head, "packed_embedding, %d bits in groups of %d", bits, (int)d.w.group_size);
}

static void packed_embedding_gives_each_weight_exactly_and_zeros_outside_the_table(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F16 | BF16))
        for (int round = 0; round < 2 * PLACEMENT_COUNT; round++) {
            t->placement = (enum placement)(round % PLACEMENT_COUNT);
            check_embedding(t, round < PLACEMENT_COUNT ? 4 : 8, 12, friendly_multiple(t) * draw(t, 1, 90));
        }
}

static void check_embedding_sizes(struct trial *t, const int64_t *size)
{
    check_embedding(t, draw_bits(t), size[0], size[1]);
}

static void packed_embedding_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "packed_embedding", {check_embedding_sizes, {{"count", 3}, {"features", 8}}});
}

SUITE(packed, ON_EVERY_TARGET, TEST(packed_linear_is_right_for_few_and_many_rows),
      TEST(packed_linear_is_right_for_random_shapes_pitches_and_alignments), TEST(packed_linear_is_right_at_every_edge),
      TEST(packed_embedding_gives_each_weight_exactly_and_zeros_outside_the_table),
      TEST(packed_embedding_is_right_at_every_edge))

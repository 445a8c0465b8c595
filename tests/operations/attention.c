#include <math.h>

#include "attention_problem.h"
#include "harness/sweep.h"

static void attention_is_right_over_several_tiles_and_steps_at_each_head_size(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES))
        for (int size = 32; size <= 128; size *= 2) {
            struct attention p =
                make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 1, 1, size == 64 ? 130 : 66, 135, size});
            p.desc.causal = size == 64;
            check_attention(t, p);
        }
}

static void attention_is_right_for_random_shapes_masks_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    for (int round = 0; round < 24; round++) {
        draw_precision(t, "attention", MODEL_DTYPES);
        t->placement = (enum placement)(round % PLACEMENT_COUNT);
        struct sizes s = {.batch = draw(t, 1, 2)};
        s.key_heads = draw(t, 1, 3 - s.batch);
        s.heads = s.key_heads * draw(t, 1, 3);
        s.queries = draw(t, 1, 14);
        s.keys = draw(t, 1, 90);
        s.head_size = friendly_multiple(t) * draw(t, 1, (round & 4 ? 140 : 40) / friendly_multiple(t));
        struct attention p =
            make_attention(t, (kiln_head_layout)draw(t, KILN_HEADS_BATCHED, KILN_HEADS_INTERLEAVED), s);
        p.desc.causal = draw(t, 0, 1);
        p.desc.causal_offset = draw(t, -3, s.keys);
        if (draw(t, 0, 1))
            add_mask(t, &p);
        check_attention(t, p);
    }
}

static void attention_reads_a_fused_projection_in_place(void **state)
{
    enum { HEADS = 4, KEY_HEADS = 2, TOKENS = 11, SIZE = 24, WIDTH = (HEADS + 2 * KEY_HEADS) * SIZE };
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES)) {
        struct sizes s = {2, HEADS, KEY_HEADS, TOKENS, TOKENS, SIZE};
        struct attention p = {.desc = describe_attention(KILN_HEADS_INTERLEAVED, s)};
        kiln_operand fused;
        p.q = heads_in(input(t, &fused, s.batch * TOKENS, WIDTH), KILN_HEADS_INTERLEAVED, HEADS, TOKENS, SIZE);
        p.k = p.v = p.q;
        p.k.first_column = s.heads * SIZE;
        p.v.first_column = (s.heads + s.key_heads) * SIZE;
        p.desc.q = kiln_slice(fused, 0, WIDTH);
        p.desc.k = kiln_slice(fused, p.k.first_column, WIDTH);
        p.desc.v = kiln_slice(fused, p.v.first_column, WIDTH);
        add_mask(t, &p);
        check_attention(t, p);
    }
}

static void attention_copes_with_one_misaligned_operand(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    t->variants = NEW_VARIANTS;
    for (t->placement = ODD_POINTER; t->placement <= ODD_PITCH; t->placement++)
        for (t->odd_one = 0; t->odd_one < 5; t->odd_one++) {
            struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){2, 1, 1, 3, 6, 16});
            add_mask(t, &p);
            check_attention(t, p);
        }
}

static void attention_reaches_rows_past_4_gib(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    t->placement = FAR_ROWS;
    for (t->odd_one = 0; t->odd_one < 5; t->odd_one++) {
        struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){2, 2, 1, 3, 8, 16});
        add_mask(t, &p);
        check_attention(t, p);
    }
}

static void a_query_that_sees_no_key_gets_zeros(void **state)
{
    static const int64_t offsets[] = {INT64_MIN, -2, INT64_MAX};
    struct trial *t = *state;
    draw_precision(t, "attention", MODEL_DTYPES);
    for (size_t i = 0; i < COUNT(offsets); i++) {
        struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){2, 1, 1, 5, 70, 8});
        p.desc.causal = true;
        p.desc.causal_offset = offsets[i];
        add_mask(t, &p);
        for (int key = 0; key < p.desc.keys; key++)
            set_value(p.mask, key, -INFINITY);
        check_attention(t, p);
    }
    struct attention hidden = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 1, 1, 5, 70, 8});
    add_mask(t, &hidden);
    for (int key = 0; key < hidden.desc.keys; key++)
        set_value(hidden.mask, key, -INFINITY);
    set_value(hidden.v.tensor, 0, NAN);
    check_attention(t, hidden);
    check_attention(t, make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 1, 1, 3, 0, 8}));
    check_attention(t, make_attention(t, KILN_HEADS_BATCHED, (struct sizes){0, 1, 1, 3, 4, 8}));
}

static void attention_takes_any_finite_scale_and_repeats_its_bits(void **state)
{
    static const double scales[] = {-0.5, 0, 40, 1e9};
    struct trial *t = *state;
    t->twice = true;
    for (size_t i = 0; i < COUNT(scales); i++) {
        draw_precision(t, "attention", MODEL_DTYPES);
        struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 2, 1, 2, 70, 16});
        p.desc.scale = scales[i];
        check_attention(t, p);
    }
}

static void check_absorbing_mask(struct trial *t, int64_t mask_queries)
{
    struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){3, 2, 1, 5, 136, 32});
    p.desc.mask_queries = mask_queries;
    p.desc.mask_absorbs = true;
    add_lowest_f16_mask(t, &p);
    check_attention(t, p);
}

/* A mask with a row for each query runs on the extended kernels. */
static void a_row_that_an_absorbing_mask_hides_gets_equal_weights(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    check_absorbing_mask(t, 1);
    check_absorbing_mask(t, 5);
}

/* Each weight but the first is 2^-26, which f16 rounds to zero; together they are all of y. */
static void weights_too_small_for_f16_still_count(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 1, 1, 1, 60, 8});
    add_mask(t, &p);
    rescale(p.q.tensor, 0, 0);
    for (int i = 0; i < p.v.tensor->count; i++) {
        set_value(p.v.tensor, i, i < 8 ? 0 : 30000);
        set_value(p.mask, i / 8, i < 8 ? 0 : -18);
    }
    check_attention(t, p);
}

static void a_nan_in_a_query_spoils_only_its_own_row(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "attention", MODEL_DTYPES);
    struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 1, 1, 9, 70, 16});
    set_value(p.q.tensor, draw(t, 0, p.q.tensor->count - 1), NAN);
    check_attention(t, p);
}

static void attention_refuses_by_name_what_it_cannot_do(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 4, 3, 2, 2, 8});
    p.desc.y = p.desc.q;
    assert_refused(t->ctx, kiln_attention(t->ctx, &p.desc), KILN_INVALID_ARGUMENT,
                   "kiln_attention: key_heads is 3, and must divide the 4 heads");
    p.desc.key_heads = 2;
    assert_refused(t->ctx, kiln_attention(t->ctx, &p.desc), KILN_INVALID_ARGUMENT,
                   "kiln_attention: y overlaps q; give it a buffer of its own");
    p.desc.scale = INFINITY;
    assert_refused(t->ctx, kiln_attention(t->ctx, &p.desc), KILN_INVALID_ARGUMENT,
                   "kiln_attention: scale is inf, and must be finite in f32 even when doubled");
    p.desc.scale = 1;
    p.desc.queries = INT64_C(1) << 30;
    assert_refused(t->ctx, kiln_attention(t->ctx, &p.desc), KILN_TOO_LARGE,
                   "kiln_attention: queries * heads / key_heads is 2147483648, past the limit of 2147418112");
}

enum { QUERIES, KEYS, HEAD_SIZE, KEY_HEADS, GROUP, BATCH };

static void check_sizes(struct trial *t, const int64_t *size)
{
    const struct sizes s = {size[BATCH],    size[KEY_HEADS] * size[GROUP], size[KEY_HEADS], size[QUERIES], size[KEYS],
                            size[HEAD_SIZE]};
    if (!t->bare) {
        struct attention masked =
            make_attention(t, (kiln_head_layout)draw(t, KILN_HEADS_BATCHED, KILN_HEADS_INTERLEAVED), s);
        add_mask(t, &masked);
        check_attention(t, masked);
    }
    struct attention p = make_attention(t, KILN_HEADS_BATCHED, s);
    favour_later_keys(&p);
    check_attention(t, p);
}

static void attention_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "attention",
          {check_sizes,
           {[QUERIES] = {"rows", 3},
            [KEYS] = {"keys", 5},
            [HEAD_SIZE] = {"head_size", 8},
            [KEY_HEADS] = {"key_heads", 1},
            [GROUP] = {"", 1, .every_up_to = 9},
            [BATCH] = {"batch", 1}},
           .avoids_bank_conflicts = true});
}

static void check_causal(struct trial *t, int64_t group, int64_t queries, int64_t keys, int64_t offset)
{
    struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, group, 1, queries, keys, 8});
    p.desc.causal = true;
    p.desc.causal_offset = offset;
    favour_later_keys(&p);
    check_attention(t, p);
}

/* A whole step of offsets puts the end of a step just before, at and just after the last key of every row. */
static void move_the_diagonal(struct trial *t, const void *user)
{
    (void)user;
    const int64_t rows = tile_along(t, "rows"), step = tile_along(t, "keys");
    assert_true(rows > 0 && step > 0);
    for (int64_t offset = -2; offset <= step + 1; offset++)
        check_causal(t, 1, rows, rows + step + 1, offset);
    for (int64_t offset = step - rows / 3 - 2; offset <= step; offset++)
        check_causal(t, 3, rows / 3 + 1, step + 2, offset);
}

static void causal_attention_is_right_at_every_edge(void **state)
{
    each_distinct_kernel(*state, "attention", move_the_diagonal, NULL);
}

/* First the last row of a warp alone sees one key of a step. Then all rows see all of a step but one key. */
static void attention_is_right_when_one_key_decides_whether_a_step_is_masked(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES)) {
        check_causal(t, 1, 16, 65, 49);
        for (int keys = 31; keys <= 63; keys += 32) {
            struct attention p = make_attention(t, KILN_HEADS_BATCHED, (struct sizes){1, 1, 1, 16, keys, 8});
            favour_later_keys(&p);
            check_attention(t, p);
        }
    }
}

SUITE(attention, ON_EVERY_TARGET, TEST(attention_is_right_over_several_tiles_and_steps_at_each_head_size),
      TEST(attention_is_right_for_random_shapes_masks_pitches_and_alignments),
      TEST(attention_reads_a_fused_projection_in_place), TEST(attention_copes_with_one_misaligned_operand),
      TEST(attention_reaches_rows_past_4_gib), TEST(a_query_that_sees_no_key_gets_zeros),
      TEST(attention_takes_any_finite_scale_and_repeats_its_bits), TEST(weights_too_small_for_f16_still_count),
      TEST(a_nan_in_a_query_spoils_only_its_own_row), TEST(attention_refuses_by_name_what_it_cannot_do),
      TEST(a_row_that_an_absorbing_mask_hides_gets_equal_weights), TEST(attention_is_right_at_every_edge),
      TEST(causal_attention_is_right_at_every_edge),
      TEST(attention_is_right_when_one_key_decides_whether_a_step_is_masked))

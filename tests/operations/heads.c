#include <inttypes.h>

#include "harness/sweep.h"

/* Every move is between the interleaved tensor and one that has its heads, or just one head, apart. */
static void check(struct trial *t, kiln_head_move move, int64_t batch, int64_t sequence, int64_t heads, int64_t size)
{
    bool one_head = move == KILN_EXTRACT_HEAD || move == KILN_INSERT_HEAD;
    bool from_interleaved = move == KILN_SPLIT_HEADS || move == KILN_EXTRACT_HEAD;
    kiln_heads_desc d = kiln_heads_defaults();
    d.move = move;
    d.batch = batch;
    d.sequence = sequence;
    d.heads = heads;
    d.head_size = size;
    d.index = one_head ? draw(t, 0, heads - 1) : 0;
    int64_t moved = one_head ? 1 : heads, tokens = batch * sequence;

    struct tensor *x =
        from_interleaved ? input_to_move(t, &d.x, tokens, heads * size) : input_to_move(t, &d.x, tokens * moved, size);
    if (t->dtype < KILN_I32)
        plant_special_values(x);
    struct bounded *want;
    if (move == KILN_INSERT_HEAD) {
        struct tensor *y = input_to_move(t, &d.y, tokens, heads * size);
        want = output_over(t, &d.y, y);
        for (int64_t i = 0; i < y->count; i++)
            want[i] = exact(y->values[i]);
    } else {
        want = from_interleaved ? output(t, &d.y, tokens * moved, size) : output(t, &d.y, tokens, heads * size);
    }

    for (int64_t apart = 0; apart < tokens * moved * size; apart++) {
        int64_t row = apart / size, head = d.index + row / sequence % moved;
        int64_t token = row / sequence / moved * sequence + row % sequence;
        int64_t interleaved = (token * heads + head) * size + apart % size;
        want[from_interleaved ? apart : interleaved] = exact(x->values[from_interleaved ? interleaved : apart]);
    }
    judge(t, &d.head, "move %d, batch %" PRId64 ", %" PRId64 " heads, index %" PRId64, move, batch, heads, d.index);
}

static void heads_of_transformers_move_exactly(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_DTYPES | BYTE_DTYPES))
        for (kiln_head_move move = KILN_SPLIT_HEADS; move <= KILN_INSERT_HEAD; move++)
            for (int size = 32; size <= 128; size *= 2)
                check(t, move, 2, 13, 3, size);
}

static void heads_move_exactly_for_random_shapes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_DTYPES | BYTE_DTYPES))
        for (kiln_head_move move = KILN_SPLIT_HEADS; move <= KILN_INSERT_HEAD; move++)
            for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
                int64_t batch = draw(t, 1, 3), sequence = draw(t, 1, 20), heads = draw(t, 1, 5);
                check(t, move, batch, sequence, heads, friendly_multiple(t) * draw(t, 1, 9));
            }
}

static void heads_cope_with_one_operand_misaligned_or_spread_past_4_gib(void **state)
{
    struct trial *t = *state;
    for (kiln_head_move move = KILN_SPLIT_HEADS; move <= KILN_INSERT_HEAD; move++)
        for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
            for (t->odd_one = 0; t->odd_one < 2; t->odd_one++) {
                draw_precision(t, "heads", ALL_DTYPES);
                check(t, move, 2, 3, 2, 16);
            }
}

static void heads_take_sequences_from_empty_to_longer_than_a_grid_axis(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "heads", ALL_DTYPES);
    t->variants = NEW_VARIANTS;
    check(t, KILN_SPLIT_HEADS, 0, 4, 2, 8);
    check(t, KILN_SPLIT_HEADS, 1, 66000, 2, 1);
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, (kiln_head_move)draw(t, KILN_SPLIT_HEADS, KILN_MERGE_HEADS), size[0], size[1], size[2], size[3]);
}

static void heads_move_exactly_at_every_edge(void **state)
{
    SWEEP(*state, "heads",
          {check_sizes,
           {{"", 1, .every_up_to = 3},
            {"count", 3, .scale = 16},
            {"", 2, .every_up_to = 5},
            {"", 8, .powers_up_to = 256}}});
}

SUITE(heads, ON_EVERY_TARGET, TEST(heads_of_transformers_move_exactly),
      TEST(heads_move_exactly_for_random_shapes_pitches_and_alignments),
      TEST(heads_cope_with_one_operand_misaligned_or_spread_past_4_gib),
      TEST(heads_take_sequences_from_empty_to_longer_than_a_grid_axis), TEST(heads_move_exactly_at_every_edge))

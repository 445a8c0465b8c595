#include "harness/sweep.h"

static void check(struct trial *t, kiln_layout layout, int64_t batch, int64_t channels, int axes,
                  const int64_t *extents, const int64_t *factor)
{
    kiln_upsample_desc d = kiln_upsample_defaults();
    d.layout = layout;
    d.batch = batch;
    d.channels = channels;
    d.axes = axes;
    int64_t count = batch * channels, growth = 1;
    for (int axis = 0; axis < axes; axis++) {
        count *= d.input[axis] = extents[axis];
        growth *= d.factor[axis] = factor[axis];
    }
    const bool is_last = layout == KILN_NHWC;
    const int64_t inner = is_last ? channels : 1, columns = is_last ? channels : extents[axes - 1];
    const int64_t y_columns = is_last ? channels : columns * factor[axes - 1];
    struct tensor *x = input_to_move(t, &d.x, count / columns, columns);
    if (t->dtype < KILN_I32)
        plant_special_values(x);
    struct bounded *want = output(t, &d.y, count * growth / y_columns, y_columns);
    for (int64_t i = 0; i < count * growth; i++) {
        int64_t in_x = i % inner, rest = i / inner, stride = inner;
        for (int axis = axes - 1; axis >= 0; axis--) {
            in_x += rest % (extents[axis] * factor[axis]) / factor[axis] * stride;
            rest /= extents[axis] * factor[axis];
            stride *= extents[axis];
        }
        want[i] = exact(x->values[in_x + rest * stride]);
    }
    judge(t, &d.head, "layout %d, %d axes, last factor %d", layout, axes, (int)factor[axes - 1]);
}

static void upsample_repeats_pixels_in_both_layouts(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES | BYTE_DTYPES))
        for (kiln_layout layout = KILN_NHWC; layout <= KILN_NCHW; layout++) {
            check(t, layout, 2, 24, 2, (int64_t[]){4, 12}, (int64_t[]){2, 2});
            check(t, layout, 2, 8, 3, (int64_t[]){2, 3, 4}, (int64_t[]){2, 3, 2});
            check(t, layout, 0, 8, 1, (int64_t[]){4}, (int64_t[]){2});
        }
}

static void upsample_is_right_for_random_shapes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES | BYTE_DTYPES))
        for (kiln_layout layout = KILN_NHWC; layout <= KILN_NCHW; layout++) {
            for (int round = 0; round < 2 * PLACEMENT_COUNT; round++) {
                t->placement = (enum placement)(round % PLACEMENT_COUNT);
                int axes = (int)draw(t, 1, KILN_MAX_AXES);
                int64_t batch = draw(t, 1, 2), channels = draw(t, 1, 3), extents[KILN_MAX_AXES], factor[KILN_MAX_AXES];
                for (int axis = 0; axis < axes; axis++) {
                    extents[axis] = draw(t, 1, 3);
                    factor[axis] = draw(t, 1, 3);
                }
                *(layout == KILN_NHWC ? &channels : &extents[axes - 1]) *= friendly_multiple(t);
                check(t, layout, batch, channels, axes, extents, factor);
            }
            for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
                for (t->odd_one = 0; t->odd_one < 2; t->odd_one++)
                    check(t, layout, 1, 8, 2, (int64_t[]){1, 8}, (int64_t[]){8, 2});
        }
}

enum { PIXELS, CHANNELS, FACTOR };

static void check_channels_last(struct trial *t, const int64_t *size)
{
    check(t, KILN_NHWC, 1, size[CHANNELS], 1, &size[PIXELS], &size[FACTOR]);
}

/* Each row of x is one channel. */
static void check_channels_first(struct trial *t, const int64_t *size)
{
    check(t, KILN_NCHW, 1, size[CHANNELS], 1, &size[PIXELS], &size[FACTOR]);
}

static void upsample_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "upsample",
          {check_channels_last, {{"count", 3, .scale = 16}, {"", 16, .powers_up_to = 64}, {"", 2, .every_up_to = 5}}},
          {check_channels_first, {{"count", 8, .scale = 2}, {"", 1, .every_up_to = 5}, {"", 2, .every_up_to = 5}}});
}

SUITE(upsample, ON_EVERY_TARGET, TEST(upsample_repeats_pixels_in_both_layouts),
      TEST(upsample_is_right_for_random_shapes_pitches_and_alignments), TEST(upsample_is_right_at_every_edge))

#include "harness/integer_tensors.h"
#include "harness/sweep.h"

/* With scales that are powers of two and an even number of pixels, some results are ties, and must go to the even side.
 */
static kiln_qmean_desc describe(struct trial *t, int64_t batch, int64_t pixels, int64_t channels)
{
    kiln_qmean_desc d = kiln_qmean_defaults();
    const bool is_exact = draw(t, 0, 1);
    d.batch = batch;
    d.pixels = pixels;
    d.channels = channels;
    d.x_scaling = draw_scaling(t, t->dtype, 1 / 32.0, is_exact);
    d.y_scaling = draw_scaling(t, output_dtype(t), 1 / 32.0, is_exact);
    const double *x = input_bytes(t, t->dtype, &d.x, batch * pixels, channels)->values;
    struct bounded *want = output(t, &d.y, batch, channels);
    for (int64_t at = 0; at < batch * channels; at++) {
        double sum = 0;
        for (int64_t pixel = 0; pixel < pixels; pixel++)
            sum += x[(at / channels * pixels + pixel) * channels + at % channels] - d.x_scaling.zero;
        const struct bounded mean = in_f32(exact(sum / (double)pixels));
        const double scale = (float)d.x_scaling.scale;
        want[at] = quantized(d.y.dtype, in_f32((struct bounded){mean.value * scale, mean.error * scale}), d.y_scaling);
    }
    return d;
}

static void check(struct trial *t, int64_t batch, int64_t pixels, int64_t channels)
{
    const kiln_qmean_desc d = describe(t, batch, pixels, channels);
    judge(t, &d.head, "qmean of [%d][%d][%d]", (int)batch, (int)pixels, (int)channels);
}

static void qmean_averages_between_any_two_scalings(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, BYTES_TO_BYTES))
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
            check(t, draw(t, 1, 3), 6, friendly_multiple(t) * draw(t, 4, 20));
            check(t, 2, draw(t, 1, 140), friendly_multiple(t) * draw(t, 1, 3));
        }
}

static void qmean_rounds_ties_to_even_between_equal_scales(void **state)
{
    enum { CHANNELS = 252 };
    struct trial *t = *state;
    set_precision(t, "u8_to_u8");
    kiln_qmean_desc d = kiln_qmean_defaults();
    d.batch = 1;
    d.pixels = 2;
    d.channels = CHANNELS;
    d.x_scaling.scale = d.y_scaling.scale = 0.1;
    struct tensor *x = input_bytes(t, KILN_U8, &d.x, 2, CHANNELS);
    struct bounded *want = output(t, &d.y, 1, CHANNELS);
    for (int channel = 0; channel < CHANNELS; channel++) {
        set_value(x, channel, channel);
        set_value(x, CHANNELS + channel, channel + 1);
        want[channel] = exact(channel + channel % 2);
    }
    judge(t, &d.head, "qmean of neighbouring integers");
}

static void qmean_copes_with_one_misaligned_or_far_operand(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "qmean", BYTES_TO_BYTES);
    for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
        for (t->odd_one = 0; t->odd_one < 2; t->odd_one++)
            check(t, 2, 2, 16);
}

static void qmean_refuses_bad_scalings_and_no_or_too_many_pixels(void **state)
{
    struct trial *t = *state;
    set_precision(t, "i8_to_i8");
    kiln_qmean_desc good = describe(t, 1, 4, 8);
    upload_tensors(t);
    assert_refusal(t, good, d.x_scaling.scale = 0, KILN_INVALID_ARGUMENT,
                   "kiln_qmean: x_scaling.scale is 0, and must be from 2^-126 to 2^126");
    assert_refusal(t, good, d.y_scaling.zero = 128, KILN_INVALID_ARGUMENT,
                   "kiln_qmean: y_scaling.zero is 128, which i8 cannot hold");
    assert_refusal(t, good, d.pixels = 0, KILN_INVALID_ARGUMENT, "kiln_qmean: pixels is 0, and must be at least 1");
    assert_refusal(t, good, d.pixels = 65537, KILN_TOO_LARGE, "kiln_qmean: pixels is 65537, past the limit of 65536");
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, size[0], size[1], size[2]);
}

static void qmean_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "qmean", {check_sizes, {{"batch", 1}, {"pixels", 3, .powers_up_to = 128}, {"channels", 8}}});
}

SUITE(qmean, ON_EVERY_TARGET, TEST(qmean_averages_between_any_two_scalings),
      TEST(qmean_rounds_ties_to_even_between_equal_scales), TEST(qmean_copes_with_one_misaligned_or_far_operand),
      TEST(qmean_refuses_bad_scalings_and_no_or_too_many_pixels), TEST(qmean_is_right_at_every_edge))

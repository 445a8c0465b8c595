/* Faults that users of similar libraries have reported, each with the value that is right. */
#include "harness/layer_tensors.h"

static void fill(struct tensor *tensor, double value)
{
    rescale(tensor, 0, value);
}

/* In f16 or tf32, 1024.5 would become 1024. */
static void an_f32_product_of_1024_5_and_1_is_1024_5(void **state)
{
    struct trial *t = *state;
    enum { SIZE = 16 };
    t->dtype = KILN_F32;
    kiln_linear_desc d = kiln_linear_defaults();
    d.batch = d.in_features = d.out_features = SIZE;
    fill(input(t, &d.x, SIZE, SIZE), 1024.5);
    struct tensor *identity = input(t, &d.w, SIZE, SIZE);
    struct bounded *want = output(t, &d.y, SIZE, SIZE);
    for (int i = 0; i < SIZE * SIZE; i++) {
        set_value(identity, i, i / SIZE == i % SIZE);
        want[i] = exact(1024.5);
    }
    judge(t, &d.head, "1024.5 times the identity");
}

/* f16 cannot hold the variance. */
static void batch_norm_of_f16_1000_with_variance_1e5_is_3_162(void **state)
{
    struct trial *t = *state;
    enum { PIXELS = 4, CHANNELS = 8 };
    t->dtype = KILN_F16;
    kiln_conv_desc d = kiln_conv_defaults();
    d.batch = 1;
    d.in_channels = d.out_channels = CHANNELS;
    d.window = square_window(1, PIXELS, 1, 1, 0);
    for (d.groups = 1; d.groups <= CHANNELS; d.groups *= CHANNELS) {
        fill(input(t, &d.x, PIXELS, CHANNELS), 1000);
        fill(input(t, &d.w, 1, CHANNELS * CHANNELS / d.groups), (double)d.groups / CHANNELS);
        fill(input_as(t, KILN_F32, &d.batch_norm.gamma, 1, CHANNELS), 1);
        fill(input_as(t, KILN_F32, &d.batch_norm.beta, 1, CHANNELS), 0);
        fill(input_as(t, KILN_F32, &d.batch_norm.mean, 1, CHANNELS), 0);
        fill(input_as(t, KILN_F32, &d.batch_norm.variance, 1, CHANNELS), 1e5);
        struct bounded *want = output(t, &d.y, PIXELS, CHANNELS);
        for (int i = 0; i < PIXELS * CHANNELS; i++)
            want[i] = exact(round_to(KILN_F16, 3.162));
        judge(t, &d.head, "in %d groups", (int)d.groups);
    }
}

/* Its inner exponential overflows f32, and a careless quotient is then NaN. */
static void gelu_tanh_of_minus_13_24_is_about_0(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, ALL_DTYPES)) {
        kiln_activate_desc d = kiln_activate_defaults();
        d.columns = 8;
        d.activation = KILN_GELU_TANH;
        fill(input(t, &d.x, 1, d.columns), -13.24);
        struct bounded *want = output(t, &d.y, 1, d.columns);
        for (int i = 0; i < d.columns; i++)
            want[i] = (struct bounded){0, 1e-30};
        judge(t, &d.head, "gelu_tanh");
    }
}

static void a_bias_two_bytes_off_alignment_works_beside_aligned_operands(void **state)
{
    struct trial *t = *state;
    enum { SIZE = 32 };
    t->dtype = KILN_F16;
    t->placement = ODD_POINTER;
    t->odd_one = 2;
    kiln_linear_desc d = kiln_linear_defaults();
    d.batch = d.in_features = d.out_features = SIZE;
    const double *x = input(t, &d.x, SIZE, SIZE)->values;
    struct layer layer = {.w = weights(t, &d.w, SIZE, SIZE, SIZE)};
    layer.bias = input(t, &d.bias, 1, SIZE)->values;
    assert_int_equal((uintptr_t)d.bias.data % 16, 2);
    reference_linear(&d, x, &layer, output(t, &d.y, SIZE, SIZE));
    judge(t, &d.head, "with an odd bias");
}

static void a_residual_of_256_channels_among_768_is_read_by_its_pitch(void **state)
{
    struct trial *t = *state;
    enum { PIXELS = 6, IN = 8, OUT = 256, WHOLE = 768 };
    t->dtype = KILN_F16;
    kiln_conv_desc d = kiln_conv_defaults();
    d.batch = 1;
    d.in_channels = IN;
    d.out_channels = OUT;
    for (int filter = 1; filter <= 3; filter += 2) {
        d.window = square_window(2, 3, filter, 1, filter / 2);
        const double *x = input(t, &d.x, PIXELS, IN)->values;
        const double *whole = input(t, &d.residual, PIXELS, WHOLE)->values;
        d.residual = kiln_slice(d.residual, OUT, WHOLE);
        double residual[PIXELS * OUT];
        for (int i = 0; i < PIXELS * OUT; i++)
            residual[i] = whole[i / OUT * WHOLE + OUT + i % OUT];
        int terms = filter * filter * IN;
        struct layer layer = {.w = weights(t, &d.w, 1, OUT * terms, terms), .residual = residual};
        reference_conv(&d, x, &layer, output(t, &d.y, PIXELS, OUT));
        judge(t, &d.head, "a filter of %d", filter);
    }
}

SUITE(reported, ON_EVERY_TARGET, TEST(an_f32_product_of_1024_5_and_1_is_1024_5),
      TEST(batch_norm_of_f16_1000_with_variance_1e5_is_3_162), TEST(gelu_tanh_of_minus_13_24_is_about_0),
      TEST(a_bias_two_bytes_off_alignment_works_beside_aligned_operands),
      TEST(a_residual_of_256_channels_among_768_is_read_by_its_pitch))

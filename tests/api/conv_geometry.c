/* What kiln_conv_inspect says of a geometry, and what kiln_conv refuses. */
#include "harness/layer_tensors.h"

static kiln_conv_desc conv_of(int64_t in, int64_t out, int64_t groups, kiln_window window)
{
    kiln_conv_desc desc = kiln_conv_defaults();
    desc.batch = 2;
    desc.in_channels = in;
    desc.out_channels = out;
    desc.groups = groups;
    desc.window = window;
    return desc;
}

static void inspect_gives_the_output_class_and_gemm_view_of_known_layers(void **state)
{
    const struct {
        kiln_conv_desc desc;
        kiln_conv_class kind;
        int64_t side, n, k;
    } layers[] = {
        {conv_of(3, 64, 1, square_window(224, 224, 7, 2, 3)), KILN_CONV_DENSE, 112, 64, 147},
        {conv_of(96, 24, 1, square_window(56, 56, 1, 1, 0)), KILN_CONV_POINTWISE, 56, 24, 96},
        {conv_of(64, 128, 1, square_window(56, 56, 1, 2, 0)), KILN_CONV_DENSE, 28, 128, 64},
        {conv_of(32, 32, 1, square_window(6, 6, 1, 1, 1)), KILN_CONV_DENSE, 8, 32, 32},
        {conv_of(144, 144, 144, square_window(56, 56, 3, 2, 1)), KILN_CONV_DEPTHWISE, 28, 1, 9},
        {conv_of(8, 24, 8, square_window(10, 10, 5, 1, 2)), KILN_CONV_DEPTHWISE, 10, 3, 25},
        {conv_of(128, 128, 32, square_window(14, 14, 3, 1, 1)), KILN_CONV_GROUPED, 14, 4, 36},
        {conv_of(15, 6, 3, square_window(8, 8, 1, 1, 0)), KILN_CONV_GROUPED, 8, 2, 5},
    };
    (void)state;
    for (size_t i = 0; i < COUNT(layers); i++) {
        kiln_conv_info info;
        assert_int_equal(kiln_conv_inspect(&layers[i].desc, &info), KILN_OK);
        assert_int_equal(info.kind, layers[i].kind);
        assert_int_equal(info.output[0], layers[i].side);
        assert_int_equal(info.output[1], layers[i].side);
        assert_int_equal(info.m, 2 * layers[i].side * layers[i].side);
        assert_int_equal(info.n, layers[i].n);
        assert_int_equal(info.k, layers[i].k);
    }
}

static void inspect_agrees_with_the_reference_on_random_windows(void **state)
{
    for (int round = 0; round < 500; round++) {
        kiln_conv_desc desc = conv_of(4, 4, 1, draw_window(*state, 1000));
        kiln_conv_info info;
        assert_int_equal(kiln_conv_inspect(&desc, &info), KILN_OK);
        for (int axis = 0; axis < desc.window.axes; axis++)
            assert_int_equal(info.output[axis], window_output(&desc.window, axis));
    }
}

/* Spoils a good descriptor, named d, with a statement. */
#define assert_inspection(spoil, status, sentence)                         \
    do {                                                                   \
        kiln_conv_desc d = conv_of(8, 8, 1, square_window(4, 4, 3, 1, 0)); \
        kiln_conv_info info;                                               \
        spoil;                                                             \
        assert_int_equal(kiln_conv_inspect(&d, &info), status);            \
        assert_string_equal(info.error, "kiln_conv: " sentence);           \
    } while (0)

static void a_geometry_that_means_nothing_is_refused_by_name(void **state)
{
    const kiln_status invalid = KILN_INVALID_ARGUMENT;
    (void)state;
    assert_inspection(d.groups = 0, invalid, "groups is 0, and must be at least 1");
    assert_inspection(d.groups = 3, invalid, "groups is 3, which does not divide in_channels of 8");
    assert_inspection((d.groups = 4, d.out_channels = 6), invalid,
                      "groups is 4, which does not divide out_channels of 6");
    assert_inspection(d.in_channels = 0, invalid, "in_channels is 0, and must be at least 1");
    assert_inspection(d.window.axes = 4, invalid, "window.axes is 4; there are 1 to 3 spatial axes");
    assert_inspection(d.window.stride[1] = 0, invalid, "window.stride[1] is 0, and must be at least 1");
    assert_inspection(d.window.dilation[0] = 0, invalid, "window.dilation[0] is 0, and must be at least 1");
    assert_inspection(d.window.pad_after[0] = -1, invalid, "window.pad_after[0] is -1, and must be at least 0");
    assert_inspection(d.window.dilation[1] = 2, invalid,
                      "window.filter[1] spans 5 with its dilation, more than the padded input's 4");
    assert_inspection(d.layout = (kiln_layout)2, invalid, "layout is 2, which is none of its enum's values");
}

static void a_geometry_past_a_limit_is_refused_not_wrapped(void **state)
{
    (void)state;
    assert_inspection(d.window.pad_before[0] = UINT32_MAX, KILN_TOO_LARGE,
                      "window.pad_before[0] is 4294967295, past the limit of 2147483647");
    assert_inspection(d.window.pad_before[0] = INT32_MAX, KILN_TOO_LARGE,
                      "the padded input is 2147483651 on axis 0, past the limit of 2^31 - 1");
    assert_inspection(d.batch = 1 << 30, KILN_TOO_LARGE,
                      "the number of output pixels is 4294967296, past the limit of 2147418112");
    assert_inspection(d.in_channels = 1 << 30, KILN_TOO_LARGE,
                      "the number of terms in a sum is 9663676416, past the limit of 2147418112");
}

static void conv_refuses_parameters_of_the_wrong_kind(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    kiln_conv_desc good = conv_of(8, 8, 1, square_window(4, 4, 3, 1, 0));
    input(t, &good.x, 32, 8);
    input(t, &good.w, 1, 8 * 9 * 8);
    add_channel_terms(t, &(struct layer){0}, BATCH_NORM, &good.bias, &good.batch_norm, 8);
    output(t, &good.y, 8, 8);
    upload_tensors(t);
    assert_refusal(t, good, d.batch_norm.mean = (kiln_operand){0}, KILN_INVALID_ARGUMENT,
                   "kiln_conv: batch_norm.mean is missing");
    assert_refusal(t, good, d.batch_norm.gamma.dtype = KILN_F16, KILN_INVALID_ARGUMENT,
                   "kiln_conv: batch_norm.gamma has f16, and must have f32");
    assert_refusal(t, good, d.batch_norm.epsilon = -1, KILN_INVALID_ARGUMENT,
                   "kiln_conv: batch_norm.epsilon is -1, and must be at least 0");
    assert_refusal(t, good, d.w.pitch = 80, KILN_INVALID_ARGUMENT,
                   "kiln_conv: w has a pitch of 80; a filter is packed");
    assert_refusal(t, good, d.window.pad_after[0] = 1, KILN_BUFFER_TOO_SMALL,
                   "kiln_conv: y holds 128 bytes, but [12][8] of f16 needs 192");
}

SUITE(conv_geometry, ON_ONE_TARGET, TEST(inspect_gives_the_output_class_and_gemm_view_of_known_layers),
      TEST(inspect_agrees_with_the_reference_on_random_windows), TEST(a_geometry_that_means_nothing_is_refused_by_name),
      TEST(a_geometry_past_a_limit_is_refused_not_wrapped), TEST(conv_refuses_parameters_of_the_wrong_kind))

/* An expression as stages of the epilogue of a linear layer or a convolution. */
#include <math.h>

#include "harness/layer_tensors.h"
#include "kiln_bundle.h"

#define OFFSET 0.25f

/* The layer's result before it is rounded, and before a residual that comes after the expression. */
static struct layer before_expression(struct layer layer, bool residual_after, kiln_operand *y)
{
    layer.residual = residual_after ? NULL : layer.residual;
    y->dtype = KILN_F32;
    return layer;
}

static struct linear make_sums(struct trial *t, int64_t batch, int64_t in, int64_t out, enum parts parts)
{
    struct linear p = make_linear(t, batch, in, out, parts);
    p.desc.activation = KILN_NO_ACTIVATION;
    kiln_linear_desc unrounded = p.desc;
    const struct layer layer = before_expression(p.layer, p.desc.residual_after, &unrounded.y);
    reference_linear(&unrounded, p.x->values, &layer, p.want);
    return p;
}

static void finish(struct trial *t, const struct layer *layer, bool residual_after)
{
    for (int64_t i = 0; i < t->y->count; i++) {
        const bool adds = layer->residual && residual_after;
        t->y->want[i] =
            stored(output_dtype(t), adds ? plus(t->dtype, t->y->want[i], layer->residual[i]) : t->y->want[i]);
    }
}

static kiln_linear_swiglu_desc make_linear_swiglu(struct trial *t, int64_t batch, int64_t in, int64_t out,
                                                  enum parts parts)
{
    kiln_linear_swiglu_desc d = kiln_linear_swiglu_defaults();
    const struct linear p = make_sums(t, batch, in, out, parts);
    const double *up = input(t, &d.up, batch, out)->values;
    d.linear = p.desc;
    for (int64_t i = 0; i < batch * out; i++) {
        const struct bounded silu = activated(KILN_F32, p.want[i], KILN_SILU, 0);
        p.want[i] = (struct bounded){silu.value * up[i], silu.error * fabs(up[i])};
    }
    finish(t, &p.layer, p.desc.residual_after);
    return d;
}

/* Makes the inputs of `gated`, and applies it to the sums in t->y->want. A channel lasts for `run` elements. */
static void apply_gated(struct trial *t, kiln_operand *keep, kiln_operand *gain, kiln_operand *other, int64_t channels,
                        int64_t run)
{
    struct tensor *keeps = input_as(t, KILN_BOOL, keep, t->y->rows, t->y->columns);
    const double *gains = input_as(t, KILN_F32, gain, 1, channels)->values;
    const double *others = input_as(t, output_dtype(t), other, t->y->rows, t->y->columns)->values;
    for (int64_t i = 0; i < t->y->count; i++) {
        const double factor = gains[i / run % channels];
        const struct bounded product = {t->y->want[i].value * factor, t->y->want[i].error * fabs(factor)};
        set_value(keeps, i, draw(t, 0, 2) != 0);
        t->y->want[i] = plus(t->dtype, keeps->values[i] != 0 ? product : exact(others[i]), -OFFSET);
    }
}

static void check_linear_gated(struct trial *t, int64_t batch, int64_t out, enum parts parts)
{
    kiln_linear_gated_desc d = kiln_linear_gated_defaults();
    const struct linear p = make_sums(t, batch, 8, out, parts);
    d.linear = p.desc;
    d.offset = OFFSET;
    apply_gated(t, &d.keep, &d.gain, &d.other, out, 1);
    finish(t, &p.layer, p.desc.residual_after);
    judge(t, &d.head, "linear_gated, parts %d", parts);
}

static void check_conv_gated(struct trial *t, kiln_layout layout, int64_t in, int64_t out, int64_t groups,
                             kiln_window window, enum parts parts)
{
    kiln_conv_gated_desc d = kiln_conv_gated_defaults();
    kiln_conv_desc *conv = &d.conv;
    struct layer layer = {0};
    conv->layout = layout;
    conv->batch = 2;
    conv->in_channels = in;
    conv->out_channels = out;
    conv->groups = groups;
    conv->window = window;
    conv->residual_after = parts & RESIDUAL_AFTER;
    const struct extent extent = input_extent(layout, 2, in, &window);
    const int64_t terms = in / groups * window_taps(&window);
    const double *x = input(t, &conv->x, extent.rows, extent.columns)->values;
    layer.w = weights(t, &conv->w, 1, out * terms, terms);
    add_channel_terms(t, &layer, parts, &conv->bias, &conv->batch_norm, out);
    add_residual_and_output(t, &layer, parts, &conv->residual, &conv->y, output_extent(layout, 2, out, &window));

    kiln_conv_desc unrounded = *conv;
    const struct layer first_part = before_expression(layer, conv->residual_after, &unrounded.y);
    reference_conv(&unrounded, x, &first_part, t->y->want);
    d.offset = OFFSET;
    apply_gated(t, &d.keep, &d.gain, &d.other, out, layout == KILN_NHWC ? 1 : window_outputs(&window));
    finish(t, &layer, conv->residual_after);
    judge(t, &d.head, "conv_gated %s, %d channels in %d groups, %s, parts %d", layout_name(layout), (int)out,
          (int)groups, spell_window(&window), parts);
}

static void swiglu_follows_a_linear_layer_in_whole_ragged_and_split_tiles(void **state)
{
    static const int64_t sizes[][3] = {{131, 72, 136}, {3, 456, 40}, {1, 16, 7}, {21, 8, 67}, {0, 8, 8}};
    struct trial *t = *state;
    t->dtype = KILN_F16;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const kiln_linear_swiglu_desc d = make_linear_swiglu(t, sizes[i][0], sizes[i][1], sizes[i][2], draw_parts(t));
        judge(t, &d.head, "linear_swiglu");
    }
}

/* x, w and y are tensors 0 to 2, and the expression's follow. */
enum { FIRST_INPUT = 3, INPUT_COUNT = 3 };

static void a_linear_layers_inputs_lie_at_any_pitch_and_alignment(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, F32 | F16 | F16_OUT32)) {
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++)
            check_linear_gated(t, draw(t, 2, 70), friendly_multiple(t) * draw(t, 1, 12), draw_parts(t));
        for (t->odd_one = FIRST_INPUT; t->odd_one < FIRST_INPUT + INPUT_COUNT; t->odd_one++) {
            for (t->placement = ODD_POINTER; t->placement <= FAR_ROWS; t->placement++)
                check_linear_gated(t, 3, 32, 0);
            t->placement = SHIFTED;
            for (t->shifts[t->odd_one] = 8; t->shifts[t->odd_one]; t->shifts[t->odd_one] /= 2)
                check_linear_gated(t, 3, 32, 0);
        }
    }
}

static void every_class_and_layout_of_convolution_takes_an_expression(void **state)
{
    static const struct {
        int64_t out, groups, filter;
    } classes[] = {{16, 1, 1}, {24, 1, 3}, {16, 4, 3}, {48, 2, 3}, {8, 8, 3}};
    struct trial *t = *state;
    t->dtype = KILN_F16;
    for (kiln_layout layout = KILN_NHWC; layout <= KILN_NCHW; layout++)
        for (size_t i = 0; i < COUNT(classes); i++) {
            const int64_t out = classes[i].out, groups = classes[i].groups, filter = classes[i].filter;
            for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
                const kiln_window window = square_window(4, t->placement == SCATTERED ? 5 : 8, filter, 1, filter / 2);
                check_conv_gated(t, layout, 8, out, groups, window, draw_parts(t));
            }
            for (t->placement = ODD_POINTER; t->placement <= ODD_PITCH; t->placement++)
                for (t->odd_one = FIRST_INPUT; t->odd_one < FIRST_INPUT + INPUT_COUNT; t->odd_one++)
                    check_conv_gated(t, layout, 8, out, groups, square_window(4, 4, filter, 1, filter / 2), 0);
        }
}

static void the_convolution_of_a_picture_takes_an_expression(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++)
        for (int64_t filter = 3; filter <= 7; filter += 4)
            check_conv_gated(t, KILN_NHWC, 3, 40, 1, square_window(11, 19, filter, 2, filter / 2), BIAS);
}

static void y_may_be_an_input_of_the_expression(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F16;
    kiln_linear_swiglu_desc d = make_linear_swiglu(t, 4, 128, 72, BIAS);
    t->y->values = t->tensors[t->tensor_count - 1].values;
    d.up = d.linear.y;
    upload_tensors(t);
    t->y->values = NULL;
    assert_ok(t->ctx, kiln_linear_swiglu(t->ctx, &d));
    assert_null(find_fault_in_output(t));
    discard_tensors(t);
}

static void bad_layers_and_inputs_are_refused_by_name(void **state)
{
    struct trial *t = *state;
    const kiln_status invalid = KILN_INVALID_ARGUMENT;
    t->dtype = KILN_F16;
    kiln_linear_swiglu_desc good = make_linear_swiglu(t, 4, 8, 6, 0);
    upload_tensors(t);
    assert_refusal(t, good, d.linear.in_features = 0, invalid,
                   "kiln_linear_swiglu: in_features is 0, and must be at least 1");
    assert_refusal(
        t, good, d.linear.activation = KILN_RELU, invalid,
        "kiln_linear_swiglu: activation is set, but the expression takes its place; write it in the expression");
    assert_refusal(t, good, d.up = (kiln_operand){0}, invalid, "kiln_linear_swiglu: up is missing");
    assert_refusal(t, good, d.up.bytes--, KILN_BUFFER_TOO_SMALL,
                   "kiln_linear_swiglu: up holds 47 bytes, but [4][6] of f16 needs 48");
    assert_refusal(t, good, d.up.dtype = KILN_F32, invalid,
                   "kiln_linear_swiglu: up has f32, and must have f16, since y has f16");
    assert_refusal(t, good, d.up.data = (char *)d.linear.y.data + 2, invalid,
                   "kiln_linear_swiglu: y overlaps up; they must be apart, or exactly the same");
    discard_tensors(t);
}

SUITE(epilogue, ON_EVERY_TARGET, TEST(swiglu_follows_a_linear_layer_in_whole_ragged_and_split_tiles),
      TEST(a_linear_layers_inputs_lie_at_any_pitch_and_alignment),
      TEST(every_class_and_layout_of_convolution_takes_an_expression),
      TEST(the_convolution_of_a_picture_takes_an_expression), TEST(y_may_be_an_input_of_the_expression),
      TEST(bad_layers_and_inputs_are_refused_by_name))

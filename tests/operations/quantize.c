/* kiln_quantize and kiln_qadd. */
#include <math.h>

#include "harness/integer_tensors.h"
#include "harness/sweep.h"

/* ONNX divides in f32. */
static struct bounded quantized_by_division(kiln_dtype dtype, double x, float scale, int zero)
{
    const double quotient = fmin(fmax((float)x / scale, -1000), 1000);
    return isnan(x) ? exact(lowest_byte(dtype)) : quantized(dtype, exact(quotient), (kiln_scaling){1, zero});
}

static void check_static(struct trial *t, int64_t rows, int64_t columns)
{
    kiln_quantize_desc d = kiln_quantize_defaults();
    const kiln_dtype dtype = draw(t, 0, 1) ? KILN_I8 : KILN_U8;
    d.rows = rows;
    d.columns = columns;
    d.y_scaling = draw_scaling(t, dtype, 1 / 32.0, draw(t, 0, 1));
    struct tensor *x = input_to_move(t, &d.x, rows, columns);
    for (int64_t i = x->count / 2; i < x->count; i += 2) /* ties, and near ones */
        set_value(x, i, ((double)draw(t, -100, 100) + 0.5) * d.y_scaling.scale);
    struct bounded *want = output_as(t, dtype, &d.y, rows, columns);
    for (int64_t i = 0; i < x->count; i++)
        want[i] = quantized_by_division(dtype, x->values[i], (float)d.y_scaling.scale, d.y_scaling.zero);
    judge(t, &d.head, "quantize to %s, zero %d", kiln_dtype_name(dtype), d.y_scaling.zero);
}

static void check_dynamic(struct trial *t, int64_t rows, int64_t columns, double spread, double middle)
{
    kiln_quantize_desc d = kiln_quantize_defaults();
    const kiln_dtype dtype = draw(t, 0, 1) ? KILN_I8 : KILN_U8;
    d.rows = rows;
    d.columns = columns;
    d.dynamic = true;
    struct tensor *x = input(t, &d.x, rows, columns);
    rescale(x, spread, middle);
    float min = 0, max = 0;
    for (int64_t i = 0; i < x->count; i++) {
        min = fminf(min, (float)x->values[i]);
        max = fmaxf(max, (float)x->values[i]);
    }
    const float scale = max > min ? (max - min) / 255 : 1;
    const int zero = (int)quantized_by_division(KILN_U8, -min, scale, 0).value + lowest_byte(dtype);
    *output_as(t, KILN_F32, &d.scale, 1, 1) = exact(scale);
    *output_as(t, dtype, &d.zero, 1, 1) = exact(zero);
    struct bounded *want = output_as(t, dtype, &d.y, rows, columns);
    for (int64_t i = 0; i < x->count; i++)
        want[i] = quantized_by_division(dtype, x->values[i], scale, zero);
    judge(t, &d.head, "dynamic quantize to %s", kiln_dtype_name(dtype));
}

static void quantize_rounds_and_saturates_as_onnx_does(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES))
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++)
            check_static(t, draw(t, 8, 30), friendly_multiple(t) * draw(t, 32, 40));
}

static void dynamic_quantize_finds_a_range_that_includes_zero(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, MODEL_DTYPES)) {
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++)
            check_dynamic(t, draw(t, 1, 30), friendly_multiple(t) * draw(t, 1, 40), 1, 0);
        t->placement = PACKED;
        check_dynamic(t, 70, 1024, 1, 0);
        check_dynamic(t, 3, 16, 1, 20);
        check_dynamic(t, 3, 16, 1, -20);
        check_dynamic(t, 3, 16, 0, 0);
    }
}

static void quantize_refuses_what_does_not_fit_its_mode(void **state)
{
    struct trial *t = *state;
    draw_precision(t, "quantize", MODEL_DTYPES);
    kiln_quantize_desc good = kiln_quantize_defaults();
    good.columns = 8;
    good.dynamic = true;
    input(t, &good.x, 1, 8);
    output_as(t, KILN_F32, &good.scale, 1, 1);
    output_as(t, KILN_U8, &good.zero, 1, 1);
    output_as(t, KILN_U8, &good.y, 1, 8);
    upload_tensors(t);
    assert_refusal(t, good, d.y_scaling.scale = 2, KILN_INVALID_ARGUMENT,
                   "kiln_quantize: y_scaling is set, but a dynamic quantisation finds its own");
    assert_refusal(t, good, d.zero.dtype = KILN_I8, KILN_INVALID_ARGUMENT,
                   "kiln_quantize: zero has i8, and must have u8 as y does");
    assert_refusal(t, good, d.y.dtype = KILN_F16, KILN_INVALID_ARGUMENT,
                   "kiln_quantize: y has f16, and must have u8 or i8");
    assert_refusal(t, good, (d.dynamic = false, d.y_scaling.zero = -1), KILN_INVALID_ARGUMENT,
                   "kiln_quantize: y_scaling.zero is -1, which u8 cannot hold");
}

static void check_static_size(struct trial *t, const int64_t *size)
{
    check_static(t, 1, size[0]);
}

static void check_dynamic_size(struct trial *t, const int64_t *size)
{
    check_dynamic(t, 1, size[0], 1, 0);
}

static void quantize_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "quantize", {check_static_size, {{"count", 16}}, .kind = "static"},
          {check_dynamic_size, {{"count", 16}}, .kind = "dynamic"});
}

static void check_qadd(struct trial *t, int64_t rows, int64_t columns, bool has_b)
{
    kiln_qadd_desc d = kiln_qadd_defaults();
    const kiln_dtype dtype = output_dtype(t);
    const bool is_exact = draw(t, 0, 1);
    d.rows = rows;
    d.columns = columns;
    d.activation = draw(t, 0, 1) ? draw_activation(t, "qadd") : KILN_NO_ACTIVATION;
    d.a_scaling = draw_scaling(t, t->dtype, 1 / 64.0, is_exact);
    d.b_scaling = draw_scaling(t, t->dtype, 1 / 64.0, is_exact);
    if (is_byte(dtype))
        d.y_scaling = draw_scaling(t, dtype, 1 / 32.0, is_exact);
    struct tensor *a = input_bytes(t, t->dtype, &d.a, rows, columns);
    const struct tensor *b = has_b ? input_bytes(t, t->dtype, &d.b, rows, columns) : NULL;
    const bool is_in_place = dtype == t->dtype && draw(t, 0, 1);
    struct bounded *want = is_in_place ? output_over(t, &d.y, a) : output(t, &d.y, rows, columns);
    for (int64_t i = 0; i < a->count; i++) {
        struct bounded z = in_f32(exact((a->values[i] - d.a_scaling.zero) * d.a_scaling.scale));
        z.value += b ? (b->values[i] - d.b_scaling.zero) * d.b_scaling.scale : 0;
        want[i] = as_output(dtype, activated_in_f32(in_f32(z), d.activation, d.slope), d.y_scaling);
    }
    judge(t, &d.head, "qadd, %s", activation_name(d.activation));
}

static void qadd_adds_rescales_and_dequantises(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, BYTES_TO_BYTES | BYTES_TO_FLOATS))
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++)
            for (int has_b = 0; has_b <= 1; has_b++)
                check_qadd(t, draw(t, 1, 9), friendly_multiple(t) * draw(t, 1, 40), has_b);
}

static void check_qadd_size(struct trial *t, const int64_t *size)
{
    check_qadd(t, 1, size[0], true);
}

static void qadd_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "qadd", {check_qadd_size, {{"count", 16}}});
}

SUITE(quantize, ON_EVERY_TARGET, TEST(quantize_rounds_and_saturates_as_onnx_does),
      TEST(dynamic_quantize_finds_a_range_that_includes_zero), TEST(quantize_refuses_what_does_not_fit_its_mode),
      TEST(quantize_is_right_at_every_edge), TEST(qadd_adds_rescales_and_dequantises),
      TEST(qadd_is_right_at_every_edge))

/* How the operands' dtypes pick a precision. The operations' own suites check the numbers that each precision gives. */
#include <stdio.h>

#include "harness/trial.h"
#include "specimens.h"

/* An f16 specimen in which some tensors have other dtypes. KILN_NO_DTYPE leaves a tensor out. */
struct dtype_case {
    const char *specimen;
    struct {
        const char *name;
        kiln_dtype dtype;
    } tensors[4];
    const char *expected; /* the precision, or the error */
};

static void make_dtype_case(struct specimen *s, const struct dtype_case *dtypes)
{
    find_specimen(s, dtypes->specimen, 2);
    for (int i = 0; i < s->part_count; i++) {
        kiln_operand *operand = s->parts[i].operand;
        operand->bytes *= 4;
        for (size_t j = 0; j < COUNT(dtypes->tensors) && dtypes->tensors[j].name; j++)
            if (strcmp(dtypes->tensors[j].name, s->parts[i].name) == 0)
                operand->dtype = dtypes->tensors[j].dtype;
        if (operand->dtype == KILN_NO_DTYPE)
            *operand = (kiln_operand){0};
    }
}

/* A bundle that lacks the precision must name it in the manifest line that it asks for. */
static void expect_precision(kiln_context *ctx, const struct dtype_case *dtypes)
{
    struct specimen s;
    const kiln_plan *plan;
    char quoted[32], recorded[4096];
    make_dtype_case(&s, dtypes);
    snprintf(quoted, sizeof quoted, "\"%s\"", dtypes->expected);
    const kiln_status status = kiln_prepare(ctx, &s.desc.head, &plan);
    if (status == KILN_NOT_IN_BUNDLE && !settings.complete) {
        assert_non_null(strstr(kiln_error(ctx), quoted));
        return;
    }
    assert_ok(ctx, status);
    assert_string_equal(plan->steps[0]->kernel.precision, dtypes->expected);
    kiln_recorded_manifest(ctx, recorded, sizeof recorded);
    assert_non_null(strstr(recorded, quoted));
}

/* One handle takes them all, so that a choice remembered for one precision would show in the next. */
static void the_dtypes_of_the_operands_pick_the_precision(void **state)
{
    static const char *const layers[] = {"linear",       "dense_conv",     "pointwise_conv_channels_first",
                                         "grouped_conv", "depthwise_conv", "depthwise_conv_channels_first"};
    static const struct dtype_case of_layers[] = {
        {NULL, {{NULL, 0}}, "f16"},
        {NULL, {{"bias", KILN_NO_DTYPE}}, "f16"},
        {NULL, {{"bias", KILN_F32}}, "f16_bias32"},
        {NULL, {{"bias", KILN_F32}, {"residual", KILN_F32}, {"y", KILN_F32}}, "f16_out32"},
        {NULL, {{"bias", KILN_NO_DTYPE}, {"residual", KILN_NO_DTYPE}, {"y", KILN_F32}}, "f16_out32"},
    };
    static const struct dtype_case of_norm[] = {
        {"norm", {{NULL, 0}}, "f16"},
        {"norm", {{"gamma", KILN_F32}, {"beta", KILN_F32}}, "f16_bias32"},
        {"norm", {{"gamma", KILN_F32}, {"beta", KILN_NO_DTYPE}}, "f16_bias32"},
    };
    kiln_context *ctx;
    (void)state;
    kiln_status status = kiln_open_offline(&ctx, &kiln_default_bundle, sm_of(settings.target), 8);
    assert_ok(ctx, status);
    for (size_t i = 0; i < COUNT(layers) * COUNT(of_layers); i++) {
        struct dtype_case dtypes = of_layers[i % COUNT(of_layers)];
        dtypes.specimen = layers[i / COUNT(of_layers)];
        expect_precision(ctx, &dtypes);
    }
    for (size_t i = 0; i < COUNT(of_norm); i++)
        expect_precision(ctx, &of_norm[i]);
    kiln_close(ctx);
}

static void dtypes_that_fit_no_precision_are_refused_with_those_that_would(void **state)
{
    static const struct dtype_case cases[] = {
        {"linear", {{"w", KILN_BF16}}, "kiln_linear: w has bf16, and must have f16"},
        {"linear", {{"bias", KILN_F64}}, "kiln_linear: bias has f64, and must have f32 or f16"},
        {"linear", {{"bias", KILN_BF16}}, "kiln_linear: bias has bf16, and must have f32 or f16"},
        {"linear",
         {{"residual", KILN_NO_DTYPE}, {"y", KILN_F32}},
         "kiln_linear: y has f32, and must have f16, since bias has f16"},
        {"linear",
         {{"bias", KILN_NO_DTYPE}, {"y", KILN_F32}},
         "kiln_linear: y has f32, and must have f16, since residual has f16"},
        {"dense_conv",
         {{"bias", KILN_F32}, {"residual", KILN_F32}},
         "kiln_conv: y has f16, and must have f32, since residual has f32"},
        {"norm", {{"gamma", KILN_F32}}, "kiln_norm: beta has f16, and must have f32, since gamma has f32"},
        {"norm", {{"y", KILN_F32}}, "kiln_norm: y has f32, and must have f16, since gamma has f16"},
        {"separable", {{"bias", KILN_F32}}, "kiln_separable: bias has f32, and must have f16"},
        {"matmul", {{"y", KILN_F32}}, "kiln_matmul: y has f32, and must have f16"},
        {"softmax", {{"x", KILN_F64}}, "kiln_softmax: x has f64; this operation takes f32, f16 or bf16"},
        {"embedding", {{"ids", KILN_F32}}, "kiln_embedding: ids has f32, and must have i32"},
        {"cast",
         {{"y", (kiln_dtype)99}},
         "kiln_cast: y has no valid dtype; this operation takes f32, f16, bf16, f64, i32, i64, u8, i8 or bool"},
    };
    kiln_context *ctx = ((struct trial *)*state)->ctx;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct specimen s;
        make_dtype_case(&s, &cases[i]);
        assert_refused(ctx, kiln_prepare(ctx, &s.desc.head, NULL), KILN_INVALID_ARGUMENT, cases[i].expected);
    }
}

static void each_tensor_is_sized_by_the_dtype_of_its_own_role(void **state)
{
    kiln_context *ctx = ((struct trial *)*state)->ctx;
    struct specimen s;
    make_dtype_case(&s, &(struct dtype_case){"linear", {{"bias", KILN_F32}, {"residual", 0}, {"y", KILN_F32}}, NULL});
    kiln_linear_desc *d = &s.desc.linear;
    d->y.bytes = 2 * 64 * sizeof(float) - 1;
    assert_refused(ctx, kiln_prepare(ctx, &d->head, NULL), KILN_BUFFER_TOO_SMALL,
                   "kiln_linear: y holds 511 bytes, but [2][64] of f32 needs 512");
    d->bias.bytes = 64 * sizeof(uint16_t);
    assert_refused(ctx, kiln_prepare(ctx, &d->head, NULL), KILN_BUFFER_TOO_SMALL,
                   "kiln_linear: bias holds 128 bytes, but [64] of f32 needs 256");
    d->bias.data = (char *)d->bias.data + 2;
    assert_refused(ctx, kiln_prepare(ctx, &d->head, NULL), KILN_INVALID_ARGUMENT, NULL);
    assert_non_null(strstr(kiln_error(ctx), "not aligned to its 4-byte elements"));
}

SUITE(precisions, ON_ONE_TARGET, TEST(the_dtypes_of_the_operands_pick_the_precision),
      TEST(dtypes_that_fit_no_precision_are_refused_with_those_that_would),
      TEST(each_tensor_is_sized_by_the_dtype_of_its_own_role))

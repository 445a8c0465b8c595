/* The harness and the reference judge everything else, so they are shown to fail when they should. */
#include <math.h>

#include "harness/trial.h"

static void the_16_bit_formats_match_their_definitions(void **state)
{
    static const struct {
        kiln_dtype dtype;
        double value;
        uint16_t bits;
    } cases[] = {
        {KILN_F16, 1, 0x3c00},           {KILN_F16, -65504, 0xfbff},       {KILN_F16, 65519.9, 0x7bff},
        {KILN_F16, 65520, 0x7c00},       {KILN_F16, 0x1p-24, 0x0001},      {KILN_F16, 0x1p-25, 0x0000},
        {KILN_F16, 1 + 0x1p-11, 0x3c00}, {KILN_F16, 1 + 0x3p-11, 0x3c02},  {KILN_BF16, -2, 0xc000},
        {KILN_BF16, 0x1p-133, 0x0001},   {KILN_BF16, 0x1.ffp+127, 0x7f80},
    };
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint16_t bits;
        encode(cases[i].dtype, cases[i].value, &bits);
        assert_int_equal(bits, cases[i].bits);
        assert_true(decode(cases[i].dtype, &bits) == round_to(cases[i].dtype, cases[i].value));
    }
}

static void no_bound_admits_a_nan_or_an_infinity_that_is_not_due(void **state)
{
    (void)state;
    assert_false(is_acceptable(KILN_F32, NAN, (struct bounded){1, INFINITY}));
    assert_false(is_acceptable(KILN_F32, INFINITY, (struct bounded){1, INFINITY}));
    assert_false(is_acceptable(KILN_F32, 1, (struct bounded){NAN, INFINITY}));
    assert_false(is_acceptable(KILN_F32, 2, (struct bounded){1, NAN}));
    assert_true(is_acceptable(KILN_F16, INFINITY, exact(70000)));
}

static void write_f32(struct trial *t, ptrdiff_t index, float value)
{
    kiln_operand at = {(float *)t->y->operand.data + index, sizeof value, KILN_F32, 0};
    assert_ok(t->ctx, kiln_upload(t->ctx, at, &value, sizeof value));
}

static void a_wrong_value_a_missing_one_and_a_stray_write_are_each_found(void **state)
{
    struct trial *t = *state;
    t->dtype = KILN_F32;
    t->placement = ODD_PITCH;
    kiln_operand y;
    struct bounded *want = output(t, &y, 2, 1);
    want[0] = want[1] = (struct bounded){1, 0.25};
    upload_tensors(t);
    write_f32(t, 0, 1);
    assert_string_equal(find_fault_in_output(t), "1 of 2 wrong; y[1][0] = -nan (never written), want 1 within 0.25");
    write_f32(t, 2, 1.5F);
    assert_string_equal(find_fault_in_output(t), "1 of 2 wrong; y[1][0] = 1.5, want 1 within 0.25");
    write_f32(t, 2, 1.25F);
    assert_null(find_fault_in_output(t));
    write_f32(t, 3, 0);
    assert_string_equal(find_fault_in_output(t), "a write outside y, at byte 12 from its start");
    write_f32(t, 1, 0);
    assert_string_equal(find_fault_in_output(t), "a write outside y, at byte 4 from its start");
    write_f32(t, -1, 0);
    assert_string_equal(find_fault_in_output(t), "a write outside y, at byte -4 from its start");
}

SUITE(harness, ON_ONE_TARGET, TEST(the_16_bit_formats_match_their_definitions),
      TEST(no_bound_admits_a_nan_or_an_infinity_that_is_not_due),
      TEST(a_wrong_value_a_missing_one_and_a_stray_write_are_each_found))

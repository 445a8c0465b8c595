/* kiln_prefetch. tests/models shows on the clock that the bytes arrive. */
#include "harness/driver.h"
#include "harness/layer_tensors.h"

static uint64_t instructions_of(struct trial *t, const kiln_linear_desc *desc)
{
    assert_ok(t->ctx, kiln_linear(t->ctx, desc));
    assert_ok(t->ctx, kiln_wait(t->ctx));
    assert_null(find_fault_in_output(t));
    const kiln_sim_counters counters = CALL(kiln_sim_last_counters)();
    uint64_t sum = 0;
    for (int i = 0; i < KILN_SIM_CLASS_COUNT; i++)
        sum += counters.instructions[i];
    return sum;
}

static void only_the_next_call_acts_on_a_hint_and_no_address_changes_its_result(void **state)
{
    struct trial *t = *state;
    if (!is_simulated())
        skip_test();
    require_cell("linear", "f32", "none");
    set_precision(t, "f32");
    struct linear p = make_linear(t, 40, 24, 16, BIAS);
    p.desc.activation = KILN_NO_ACTIVATION;
    reference_linear(&p.desc, p.x->values, &p.layer, p.want);
    upload_tensors(t);
    const uint64_t plain = instructions_of(t, &p.desc);

    assert_ok(t->ctx, kiln_prefetch(t->ctx, (const void *)4096, 100, 300, 1000));
    assert_ok(t->ctx, kiln_prepare(t->ctx, &p.desc.head, NULL));
    assert_true(instructions_of(t, &p.desc) > plain);
    assert_int_equal(instructions_of(t, &p.desc), plain);

    assert_ok(t->ctx, kiln_prefetch(t->ctx, (const void *)4096, 100, 300, 1000));
    assert_ok(t->ctx, kiln_prefetch(t->ctx, NULL, 0, SIZE_MAX, 0));
    assert_int_equal(instructions_of(t, &p.desc), plain);
}

static void a_hint_past_the_limits_is_refused(void **state)
{
    kiln_context *ctx = ((struct trial *)*state)->ctx;
    const char *sentence = "kiln_prefetch: the limits are 67108864 bytes in all, and a pitch below 4 GiB";
    assert_refused(ctx, kiln_prefetch(ctx, NULL, 2, KILN_MAX_PREFETCH_BYTES / 2 + 1, 0), KILN_TOO_LARGE, sentence);
    assert_refused(ctx, kiln_prefetch(ctx, NULL, 1, 1, (size_t)1 << 32), KILN_TOO_LARGE, sentence);
    assert_int_equal(kiln_prefetch(NULL, NULL, 1, 1, 1), KILN_INVALID_ARGUMENT);
}

SUITE(prefetch, ON_EVERY_TARGET, TEST(only_the_next_call_acts_on_a_hint_and_no_address_changes_its_result),
      TEST(a_hint_past_the_limits_is_refused))

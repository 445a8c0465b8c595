/* Offsets past 2^32. The simulator's memory is sparse, and it runs just the first and the last blocks. */
#include "harness/driver.h"
#include "harness/trial.h"

enum { STRETCH = 32768, CHECKED = 256 }; /* more than two blocks take; less than one does */

static void run_blocks(struct trial *t, const kiln_activate_desc *desc, uint64_t first, uint64_t last)
{
    CALL(kiln_sim_set_blocks)(first, last);
    kiln_status status = kiln_activate(t->ctx, desc);
    CALL(kiln_sim_set_blocks)(0, UINT64_MAX);
    assert_ok(t->ctx, status);
}

static void check_far_end(struct trial *t, const kiln_activate_desc *desc)
{
    static uint16_t x[STRETCH], y[STRETCH];
    for (int i = 0; i < STRETCH; i++)
        encode(KILN_F16, draw_normal(t), &x[i]);
    kiln_operand end = kiln_slice(desc->x, desc->columns - STRETCH, 0);
    assert_ok(t->ctx, kiln_upload(t->ctx, desc->x, x, sizeof x));
    assert_ok(t->ctx, kiln_upload(t->ctx, end, x, sizeof x));

    const kiln_plan *plan;
    assert_ok(t->ctx, kiln_prepare(t->ctx, &desc->head, &plan));
    uint64_t blocks = plan->steps[0]->blocks;
    if (!is_simulated()) {
        assert_ok(t->ctx, kiln_activate(t->ctx, desc));
    } else {
        run_blocks(t, desc, 0, 0); /* which may also take the ragged end */
        run_blocks(t, desc, blocks - 2, blocks - 1);
    }
    assert_ok(t->ctx, kiln_download(t->ctx, y, end, sizeof y));
    for (int i = STRETCH - CHECKED; i < STRETCH; i++) {
        struct bounded want = activated(KILN_F16, exact(decode(KILN_F16, &x[i])), desc->activation, desc->slope);
        if (!is_acceptable(KILN_F16, decode(KILN_F16, &y[i]), want))
            fail_because("%d from the end: %g, want %g", STRETCH - i, decode(KILN_F16, &y[i]), want.value);
    }
}

static void an_activation_past_2_to_the_32_elements_is_right_at_its_far_end(void **state)
{
    struct trial *t = *state;
    require_cell("activation", "f16", "gelu");
    kiln_activate_desc desc = kiln_activate_defaults();
    desc.columns = (INT64_C(1) << 32) + STRETCH + 13;
    desc.activation = KILN_GELU;
    kiln_status status = kiln_alloc(t->ctx, &desc.x, KILN_F16, desc.columns);
    if (status == KILN_OUT_OF_MEMORY && settings.gpu)
        skip_test();
    assert_ok(t->ctx, status);
    desc.y = desc.x;
    check_far_end(t, &desc);
    assert_ok(t->ctx, kiln_force_variant(t->ctx, "general", 0));
    check_far_end(t, &desc);
    assert_ok(t->ctx, kiln_free(t->ctx, &desc.x));
}

SUITE(far_end, ON_EVERY_TARGET, TEST(an_activation_past_2_to_the_32_elements_is_right_at_its_far_end))

/* A sum of more than 2^32 terms. The simulator runs just its first and last splits; the others' sums stay zero. */
#include <stdlib.h>

#include "harness/driver.h"
#include "harness/trial.h"

enum { SPLITS = 1024, STRETCH = 4400000 /* more than a split takes */ };

static void run_split(struct trial *t, const kiln_reduce_desc *desc, uint64_t split)
{
    CALL(kiln_sim_set_blocks)(split, split);
    kiln_status status = kiln_reduce(t->ctx, desc);
    CALL(kiln_sim_set_blocks)(0, UINT64_MAX);
    assert_ok(t->ctx, status);
}

static void a_sum_past_2_to_the_32_terms_counts_its_first_and_its_last(void **state)
{
    struct trial *t = *state;
    if (!is_simulated())
        skip_test();
    require_cell("reduce", "f16", NULL);
    kiln_reduce_desc desc = kiln_reduce_defaults();
    desc.extent = (INT64_C(1) << 32) + 13;
    assert_ok(t->ctx, kiln_alloc(t->ctx, &desc.x, KILN_F16, desc.extent));
    assert_ok(t->ctx, kiln_alloc(t->ctx, &desc.y, KILN_F16, 1));
    assert_ok(t->ctx, kiln_force_variant(t->ctx, "long", SPLITS));
    const kiln_plan *plan;
    assert_ok(t->ctx, kiln_prepare(t->ctx, &desc.head, &plan));
    const uint64_t last_split = (uint64_t)plan->steps[0]->splits - 1;

    uint16_t *terms = calloc(STRETCH, sizeof *terms), sum;
    assert_non_null(terms);
    kiln_operand scratch;
    assert_ok(t->ctx, kiln_alloc(t->ctx, &scratch, KILN_F16, (int64_t)plan->scratch_bytes / 2));
    assert_ok(t->ctx, kiln_upload(t->ctx, scratch, terms, scratch.bytes));
    assert_ok(t->ctx, kiln_set_scratch(t->ctx, scratch.data, scratch.bytes));
    encode(KILN_F16, 1, &terms[0]);
    assert_ok(t->ctx, kiln_upload(t->ctx, desc.x, terms, STRETCH * sizeof *terms));
    encode(KILN_F16, 0, &terms[0]);
    encode(KILN_F16, 2, &terms[STRETCH - 100]); /* in a vector */
    encode(KILN_F16, 4, &terms[STRETCH - 1]);   /* in the ragged end */
    kiln_operand end = kiln_slice(desc.x, desc.extent - STRETCH, 0);
    assert_ok(t->ctx, kiln_upload(t->ctx, end, terms, STRETCH * sizeof *terms));
    free(terms);

    run_split(t, &desc, last_split);
    run_split(t, &desc, 0); /* which is also the number of the block that finishes */
    assert_ok(t->ctx, kiln_download(t->ctx, &sum, desc.y, sizeof sum));
    assert_ok(t->ctx, kiln_set_scratch(t->ctx, NULL, 0));
    assert_ok(t->ctx, kiln_free(t->ctx, &scratch));
    assert_ok(t->ctx, kiln_free(t->ctx, &desc.y));
    assert_ok(t->ctx, kiln_free(t->ctx, &desc.x));
    assert_true(decode(KILN_F16, &sum) == 7);
}

SUITE(far_extent, ON_ONE_TARGET, TEST(a_sum_past_2_to_the_32_terms_counts_its_first_and_its_last))

/* Every family of operations at the far end of tensors of more than 2^30, 2^31 and 2^32 elements. They hold zeros but
 * for their last items, whose result must be that of the same items as a problem of their own, which the operations'
 * tests hold against the reference. The simulator's memory is sparse, and it runs only the last blocks. */
#include <math.h>

#include "../../runtime/src/bundle_format.h"
#include "harness/driver.h"
#include "harness/trial.h"
#include "specimens.h"

int cuMemsetD8_v2(void *address, unsigned char value, size_t count);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);

enum { LAST_ITEMS = 2, MAX_ELEMENTS = 4096, MAX_BLOCKS = 64, MAX_VARIANTS = 48 };

struct giant {
    struct trial *t;
    struct specimen whole, end;
    kiln_operand scratch;
    int64_t count; /* of the end's results */
    uint8_t want[MAX_ELEMENTS * sizeof(float)];
    const char *variants[MAX_VARIANTS];
    int variant_count;
};

/* False if the device has no room. */
static bool allocate_zeros(struct trial *t, kiln_operand *operand)
{
    void *context;
    int64_t count = (int64_t)(operand->bytes / kiln_dtype_size(operand->dtype));
    kiln_status status = kiln_alloc(t->ctx, operand, operand->dtype, count);
    if (status == KILN_OUT_OF_MEMORY)
        return false;
    assert_ok(t->ctx, status);
    assert_int_equal(CALL(cuDevicePrimaryCtxRetain)(&context, 0), 0);
    assert_int_equal(CALL(cuCtxPushCurrent_v2)(context), 0);
    assert_int_equal(CALL(cuMemsetD8_v2)(operand->data, 0, operand->bytes), 0);
    assert_int_equal(CALL(cuCtxPopCurrent_v2)(&context), 0);
    assert_int_equal(CALL(cuDevicePrimaryCtxRelease_v2)(0), 0);
    return true;
}

/* A batch norm's tensors get whole numbers, as indices do, because a variance must not be negative. */
static void upload_noise(struct trial *t, const struct part *part)
{
    const kiln_operand operand = *part->operand;
    const bool is_whole = operand.dtype == KILN_I32 || part->spec->role == KILN_ROLE_SUM;
    uint8_t bytes[MAX_ELEMENTS * sizeof(float)];
    assert_in_range(operand.bytes, 1, sizeof bytes);
    for (size_t at = 0; at < operand.bytes; at += kiln_dtype_size(operand.dtype))
        encode(operand.dtype, is_whole ? (double)draw(t, 1, 7) : draw_normal(t), bytes + at);
    assert_ok(t->ctx, kiln_upload(t->ctx, operand, bytes, operand.bytes));
}

static bool place(struct giant *g)
{
    for (int i = 0; i < g->whole.part_count; i++) {
        kiln_operand *whole = g->whole.parts[i].operand, *end = g->end.parts[i].operand;
        if (!allocate_zeros(g->t, whole))
            return false;
        end->data = (char *)whole->data + whole->bytes - end->bytes;
        upload_noise(g->t, &g->end.parts[i]);
    }
    return true;
}

static void work_out_the_end_alone(struct giant *g)
{
    kiln_context *ctx = g->t->ctx;
    kiln_operand y = *g->end.parts[0].operand;
    g->count = (int64_t)(y.bytes / kiln_dtype_size(y.dtype));
    assert_ok(ctx, kiln_run(ctx, &g->end.desc.head));
    assert_ok(ctx, kiln_download(ctx, g->want, y, y.bytes));
}

static bool is_persistent(const kiln_kernel_info *info)
{
    const kiln_bundle_kernel *kernel = kiln_default_bundle.kernels;
    while (kernel->name != info->name)
        kernel++;
    return kernel->is_persistent;
}

static void note_variant(const kiln_candidate *candidate, void *user)
{
    struct giant *g = user;
    if (candidate->refusal)
        return;
    for (int i = 0; i < g->variant_count; i++)
        if (strcmp(g->variants[i], candidate->kernel.variant) == 0)
            return;
    assert_in_range(g->variant_count, 0, MAX_VARIANTS - 1);
    g->variants[g->variant_count++] = candidate->kernel.variant;
}

static void run_blocks(struct giant *g, uint64_t first, uint64_t last)
{
    if (is_simulated())
        CALL(kiln_sim_set_blocks)(first, last);
    kiln_status status = kiln_run(g->t->ctx, &g->whole.desc.head);
    if (is_simulated())
        CALL(kiln_sim_set_blocks)(0, UINT64_MAX);
    assert_ok(g->t->ctx, status);
}

/* Whether the last `span` blocks of each step write the very last element, and nothing wrong before it. */
static bool ends_right(struct giant *g, const int64_t blocks[2], int64_t span)
{
    kiln_context *ctx = g->t->ctx;
    kiln_operand y = *g->end.parts[0].operand;
    const size_t size = kiln_dtype_size(y.dtype);
    uint8_t got[sizeof g->want], unwritten[sizeof(float)]; /* a NaN, or a byte that the last result is not */
    memset(unwritten, size == 1 ? ~g->want[g->count - 1] : 0xff, size);
    for (int step = blocks[0] == blocks[1]; step < 2; step++) {
        assert_ok(ctx, kiln_upload(ctx, y, memset(got, unwritten[0], y.bytes), y.bytes));
        run_blocks(g, blocks[step] > span ? blocks[step] - span : 0, blocks[step] - 1);
    }
    assert_ok(ctx, kiln_download(ctx, got, y, y.bytes));
    double largest = 0;
    for (int64_t i = 0; i < g->count; i++)
        largest = fmax(largest, fabs(decode(y.dtype, &g->want[i * size])));
    for (int64_t i = 0; i < g->count; i++) { /* variants may differ by a rounding of f16 in each step */
        double error = fabs(decode(y.dtype, &got[i * size]) - decode(y.dtype, &g->want[i * size]));
        if (memcmp(&got[i * size], unwritten, size) != 0 && !(error <= largest * 4 * unit_roundoff(KILN_F16)))
            return false;
    }
    return largest > 0 && memcmp(&got[y.bytes - size], unwritten, size) != 0;
}

static void check_variant(struct giant *g, const char *variant, int power)
{
    kiln_context *ctx = g->t->ctx;
    const kiln_plan *plan;
    assert_ok(ctx, kiln_force_variant(ctx, variant, 1));
    assert_ok(ctx, kiln_set_scratch(ctx, (void *)256, SIZE_MAX)); /* only to be planned with */
    if (kiln_prepare(ctx, &g->whole.desc.head, &plan) != KILN_OK) {
        assert_non_null(strstr(kiln_error(ctx), "does not apply")); /* to the other step that has this name */
        return;
    }
    int steps = plan->step_count;
    assert_in_range(steps, 1, 2);
    int64_t blocks[] = {plan->steps[0]->blocks, plan->steps[steps - 1]->blocks};
    const kiln_kernel_info *last = &plan->steps[steps - 1]->kernel;
    if (is_simulated() && is_persistent(last)) { /* one block is a share of the whole problem, and takes seconds */
        const bool is_alike =
            strstr(variant, "shallow") && strcmp(variant, "64x32_shallow") != 0; /* but for its tile */
        if (power < 32 || strcmp(g->whole.name, "linear") != 0 || is_alike)
            return;
        blocks[0] = blocks[1] = (blocks[0] - 1) % (last->resident_blocks * kiln_get_device(ctx)->sm_count) + 1;
    }
    g->scratch = (kiln_operand){.bytes = plan->scratch_bytes, .dtype = KILN_F16};
    if (g->scratch.bytes && !allocate_zeros(g->t, &g->scratch))
        return;
    assert_ok(ctx, kiln_set_scratch(ctx, g->scratch.data, g->scratch.bytes));

    for (int64_t span = 1; !ends_right(g, blocks, span); span *= 2)
        if (span == MAX_BLOCKS)
            fail_because("%s past 2^%d elements is wrong at its far end with the variant %s", g->whole.name, power,
                         variant);
    assert_ok(ctx, kiln_free(ctx, &g->scratch));
    tally->launches++;
}

static bool writes_too_much(const struct specimen *s)
{
    const int64_t *region = s->desc.copy.shape; /* which may be less than y */
    if (s->operation->op == KILN_OP_COPY)
        return region[0] * region[1] * region[2] > INT32_MAX;
    const kiln_operand *y = s->parts[0].operand;
    return s->operation->limits_output && y->bytes / kiln_dtype_size(y->dtype) > INT32_MAX;
}

static void check_specimen(struct giant *g, int index, int power)
{
    kiln_context *ctx = g->t->ctx;
    make_specimen(&g->whole, index, (INT64_C(1) << power) / item_size(&g->end) + LAST_ITEMS + 1);
    assert_ok(ctx, kiln_force_variant(ctx, NULL, 0));
    assert_ok(ctx, kiln_set_scratch(ctx, NULL, 0));
    if (place(g)) {
        kiln_status status = kiln_explain(ctx, &g->whole.desc.head, note_variant, g);
        if (writes_too_much(&g->whole)) {
            assert_refused(ctx, status, KILN_TOO_LARGE, NULL);
            assert_non_null(strstr(kiln_error(ctx), "past the limit of 2147418112"));
        } else if (status != KILN_NOT_IN_BUNDLE || settings.complete) {
            assert_ok(ctx, status);
            work_out_the_end_alone(g);
            g->t->judged++;
        }
        for (int i = 0; status == KILN_OK && i < g->variant_count; i++)
            check_variant(g, g->variants[i], power);
    }
    for (int i = 0; i < g->whole.part_count; i++)
        assert_ok(ctx, kiln_free(ctx, g->whole.parts[i].operand));
}

static void check_every_specimen(struct trial *t, int power)
{
    for (int index = 0;; index++) {
        struct giant g = {.t = t};
        if (!make_specimen(&g.end, index, LAST_ITEMS))
            break;
        if (g.end.operation->op != KILN_OP_QUANTIZE || power > 30) /* its last result needs every block to run */
            check_specimen(&g, index, power);
    }
    assert_ok(t->ctx, kiln_set_scratch(t->ctx, NULL, 0));
    if (!t->judged)
        skip_test();
}

static void every_family_is_right_past_2_to_the_31_bytes(void **state)
{
    check_every_specimen(*state, 30);
}

static void every_family_is_right_past_2_to_the_31_elements(void **state)
{
    check_every_specimen(*state, 31);
}

static void every_family_is_right_past_2_to_the_32_elements(void **state)
{
    check_every_specimen(*state, 32);
}

/* The sum is split. Its last part is run, and then block 0, which is all of the launch that adds up the parts. */
static void one_sum_of_more_than_2_to_the_32_terms_counts_the_last(void **state)
{
    struct trial *t = *state;
    require_cell("reduce", "f16", NULL);
    struct giant g = {.t = t, .whole.desc.reduce = kiln_reduce_defaults()};
    kiln_reduce_desc *d = &g.whole.desc.reduce;
    d->extent = (INT64_C(1) << 32) + 24;
    d->x = (kiln_operand){.bytes = 2 * d->extent, .dtype = KILN_F16};
    if (!allocate_zeros(t, &d->x))
        skip_test();
    uint16_t ends[2], sum;
    encode(KILN_F16, 3, &ends[0]);
    encode(KILN_F16, 40, &ends[1]);
    assert_ok(t->ctx, kiln_upload(t->ctx, d->x, &ends[0], 2));
    assert_ok(t->ctx, kiln_upload(t->ctx, kiln_slice(d->x, d->extent - 1, 0), &ends[1], 2));
    assert_ok(t->ctx, kiln_alloc(t->ctx, &d->y, KILN_F16, 1));

    const kiln_plan *plan;
    assert_ok(t->ctx, kiln_prepare(t->ctx, &d->head, &plan));
    assert_ok(t->ctx, kiln_force_variant(t->ctx, plan->steps[0]->kernel.variant, 1024));
    assert_ok(t->ctx, kiln_prepare(t->ctx, &d->head, &plan));
    const uint64_t last = plan->steps[0]->blocks * plan->steps[0]->splits - 1;
    g.scratch = (kiln_operand){.bytes = plan->scratch_bytes, .dtype = KILN_F16};
    assert_true(allocate_zeros(t, &g.scratch));
    assert_ok(t->ctx, kiln_set_scratch(t->ctx, g.scratch.data, g.scratch.bytes));
    run_blocks(&g, last, last);
    run_blocks(&g, 0, 0);
    assert_ok(t->ctx, kiln_download(t->ctx, &sum, d->y, sizeof sum));
    assert_true(decode(KILN_F16, &sum) == 43);
    assert_ok(t->ctx, kiln_free(t->ctx, &g.scratch));
    assert_ok(t->ctx, kiln_free(t->ctx, &d->x));
    assert_ok(t->ctx, kiln_free(t->ctx, &d->y));
}

SUITE(huge, ON_EVERY_TARGET, TEST(every_family_is_right_past_2_to_the_31_bytes),
      TEST(every_family_is_right_past_2_to_the_31_elements), TEST(every_family_is_right_past_2_to_the_32_elements),
      TEST(one_sum_of_more_than_2_to_the_32_terms_counts_the_last))

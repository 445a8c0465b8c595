/* Every driver call and every allocation of a program's life fails in turn. */
#include <limits.h>

#include "job.h"

enum setting { NO_CURRENT_CONTEXT, IN_THE_CURRENT_CONTEXT, BESIDE_ANOTHER_CONTEXT };

struct fault {
    long first_call, last_call, allocation;
};

struct sweep {
    enum setting setting;
    job_step *const *steps;
    const char *variant;
};

static void *current_context(void)
{
    void *context;
    assert_int_equal(CALL(cuCtxGetCurrent)(&context), 0);
    return context;
}

/* The test keeps a hold on every context, or the last release would sweep up what the runtime leaked. */
static struct job set_the_scene(enum setting setting)
{
    restart_simulator(settings.target);
    kiln_options options = shim_options();
    void *context;
    assert_int_equal(CALL(cuInit)(0), 0);
    assert_int_equal(CALL(cuDevicePrimaryCtxRetain)(&context, 0), 0);
    if (setting == BESIDE_ANOTHER_CONTEXT)
        options.cuda_context = context;
    if (setting != NO_CURRENT_CONTEXT)
        assert_int_equal(CALL(cuCtxCreate_v2)(&context, 0, 0), 0);
    return new_job(options, 0);
}

static bool was_refused(const char *word)
{
    return shim()->failed && strstr(shim()->failed, word);
}

/* What the driver refuses to release stays, and so does all that lies in a context which kiln_close cannot enter. */
static uint64_t excused_objects(bool failed_in_closing)
{
    if (failed_in_closing && (was_refused("cuCtxPush") || was_refused("cuCtxGetId")))
        return UINT32_MAX;
    return was_refused("Destroy") || (failed_in_closing && (was_refused("Free") || was_refused("Unload"))) ||
           was_refused("Release");
}

static void expect_explanation(const struct job *job, kiln_status status)
{
    if (shim()->failed) {
        assert_refused(job->ctx, status, KILN_DRIVER_ERROR, NULL);
        expect_words(job->ctx, shim()->last_failing == LONG_MAX ? "restart the process" : shim()->failed);
    } else {
        assert_refused(job->ctx, status, KILN_OUT_OF_MEMORY, NULL);
        expect_words(job->ctx, "the host");
    }
}

/* The calls whose failure changes no result, and so is not reported. */
static bool may_go_unreported(void)
{
    return was_refused("Destroy") || was_refused("cuCtxPop") || was_refused("Exchange");
}

/* Returns whether the fault was reached. */
static bool live_through(struct sweep sweep, struct fault fault)
{
    struct job job = set_the_scene(sweep.setting);
    const void *context = current_context();
    const uint64_t objects = live_objects();
    const bool is_lasting = fault.last_call == LONG_MAX;
    *shim() = (struct shim){0, fault.first_call, fault.last_call, CUDA_LAUNCH_FAILED, NULL};
    heap = (struct heap){.failing = fault.allocation};

    bool failed_in_closing = false;
    for (job_step *const *step = sweep.steps; *step; step++) {
        bool had_failed = shim()->failed || (fault.allocation && heap.calls >= fault.allocation);
        if (*step == run && sweep.variant)
            kiln_force_variant(job.ctx, sweep.variant, 0);
        kiln_status status = (*step)(&job);
        bool fails_now = !had_failed && (shim()->failed || (fault.allocation && heap.calls >= fault.allocation));
        if (*step == close_handle) {
            failed_in_closing = fails_now;
        } else if (fails_now && (status != KILN_OK || !may_go_unreported())) {
            expect_explanation(&job, status);
            if (!is_lasting)
                TAKE_STEPS(&job, *step);
        } else if (!is_lasting || !had_failed) {
            assert_ok(job.ctx, status);
        }
    }

    assert_int_equal(job.wrong_results, 0);
    assert_int_equal(heap.live, 0);
    if (!is_lasting && live_objects() - objects > excused_objects(failed_in_closing))
        fail_because("%d objects leaked after driver call %ld (%s) or allocation %ld failed",
                     (int)(live_objects() - objects), fault.first_call, shim()->failed, fault.allocation);
    if (!is_lasting && !was_refused("cuCtxPop"))
        assert_ptr_equal(current_context(), context);
    tally->problems++;
    return shim()->failed || (fault.allocation && heap.calls >= fault.allocation);
}

static long fail_each_driver_call(struct sweep sweep)
{
    long call = 1;
    while (live_through(sweep, (struct fault){call, call, 0}))
        call++;
    return call - 1;
}

static void any_one_driver_call_can_fail_and_the_handle_works_again(void **state)
{
    (void)state;
    assert_in_range(fail_each_driver_call((struct sweep){NO_CURRENT_CONTEXT, whole_life, NULL}), 100, LONG_MAX);
}

static void any_one_driver_call_can_fail_in_a_context_of_the_callers(void **state)
{
    job_step *const short_life[] = {open_handle, allocate, upload, free_operands, close_handle, NULL};
    (void)state;
    assert_in_range(fail_each_driver_call((struct sweep){IN_THE_CURRENT_CONTEXT, short_life, NULL}), 20, LONG_MAX);
    assert_in_range(fail_each_driver_call((struct sweep){BESIDE_ANOTHER_CONTEXT, short_life, NULL}), 20, LONG_MAX);
}

static void the_driver_can_fail_for_good_at_any_call(void **state)
{
    (void)state;
    long call = 1;
    while (live_through((struct sweep){NO_CURRENT_CONTEXT, whole_life, NULL}, (struct fault){call, LONG_MAX, 0}))
        call++;
    assert_in_range(call, 100, LONG_MAX);
}

static void any_one_allocation_can_fail_and_the_handle_works_again(void **state)
{
    (void)state;
    long allocation = 1;
    while (live_through((struct sweep){NO_CURRENT_CONTEXT, whole_life, NULL}, (struct fault){0, 0, allocation}))
        allocation++;
    assert_in_range(allocation, 4, LONG_MAX);
}

static void note_largest(const kiln_candidate *candidate, void *user)
{
    kiln_kernel_info *largest = user;
    if (!candidate->refusal && candidate->kernel.shared_bytes > largest->shared_bytes)
        *largest = candidate->kernel;
}

/* It asks for more than the usual shared memory and, where the target has TMA, for tensor maps. */
static void any_one_driver_call_can_fail_for_the_largest_kernel(void **state)
{
    job_step *const one_run[] = {open_handle, allocate, upload, run, check, free_operands, close_handle, NULL};
    (void)state;
    struct job job = set_the_scene(IN_THE_CURRENT_CONTEXT);
    kiln_kernel_info largest = {0};
    TAKE_STEPS(&job, open_handle, allocate);
    assert_ok(job.ctx, kiln_explain(job.ctx, &job.desc.head, note_largest, &largest));
    TAKE_STEPS(&job, free_operands, close_handle);
    assert_in_range(fail_each_driver_call((struct sweep){IN_THE_CURRENT_CONTEXT, one_run, largest.variant}), 30,
                    LONG_MAX);
}

SUITE(sweeps, WITHOUT_A_DEVICE, TEST(any_one_driver_call_can_fail_and_the_handle_works_again),
      TEST(any_one_driver_call_can_fail_in_a_context_of_the_callers), TEST(the_driver_can_fail_for_good_at_any_call),
      TEST(any_one_allocation_can_fail_and_the_handle_works_again),
      TEST(any_one_driver_call_can_fail_for_the_largest_kernel))

/* Handles among other CUDA code: contexts, streams, scratch memory and graphs. */
#include <math.h>

#include "harness/driver.h"
#include "harness/layer_tensors.h"

enum { NON_BLOCKING = 1, CAPTURE_GLOBAL = 0 };

/* One that has loaded and allocated nothing yet. */
static kiln_context *fresh_handle(kiln_options options)
{
    kiln_context *ctx;
    kiln_status status = kiln_open(&ctx, &kiln_default_bundle, &options);
    assert_ok(ctx, status);
    return ctx;
}

static kiln_linear_desc uploaded_linear(struct trial *t)
{
    draw_precision(t, "linear", ALL_DTYPES);
    struct linear p = make_linear(t, 24, 256, 16, BIAS);
    reference_linear(&p.desc, p.x->values, &p.layer, p.want);
    upload_tensors(t);
    return p.desc;
}

static void expect_right_output(struct trial *t, kiln_context *ctx)
{
    assert_ok(ctx, kiln_wait(ctx));
    const char *fault = find_fault_in_output(t);
    if (fault)
        fail_because("%s", fault);
}

static void note_splitter(const kiln_candidate *candidate, void *variant)
{
    if (candidate->kernel.can_split && !candidate->refusal)
        *(const char **)variant = candidate->kernel.variant;
}

/* Makes the call need scratch memory and a second launch. */
static void force_a_split(kiln_context *ctx, const kiln_linear_desc *desc)
{
    const char *variant = NULL;
    assert_ok(ctx, kiln_explain(ctx, &desc->head, note_splitter, &variant));
    assert_non_null(variant);
    assert_ok(ctx, kiln_force_variant(ctx, variant, 2));
}

static void a_prepared_call_is_captured_not_run_and_replays(void **state)
{
    struct trial *t = *state;
    kiln_linear_desc desc = uploaded_linear(t);
    kiln_context *ctx = fresh_handle(device_options());
    force_a_split(ctx, &desc);
    assert_ok(ctx, kiln_prepare(ctx, &desc.head, NULL));
    kiln_graph *graph;
    assert_ok(ctx, kiln_capture_begin(ctx));
    assert_ok(ctx, kiln_linear(ctx, &desc));
    assert_ok(ctx, kiln_capture_end(ctx, &graph));
    assert_ok(ctx, kiln_wait(ctx));
    assert_true(is_as_uploaded(t, t->y));

    assert_ok(ctx, kiln_graph_launch(ctx, graph));
    expect_right_output(t, ctx);
    upload_tensor(t, t->y);
    double seconds = NAN;
    assert_ok(ctx, kiln_graph_time(ctx, graph, 2, &seconds));
    assert_true(seconds >= 0);
    expect_right_output(t, ctx);
    assert_ok(ctx, kiln_graph_free(ctx, graph));
    kiln_close(ctx);
}

static void an_unprepared_call_during_capture_says_to_prepare_and_spares_the_capture(void **state)
{
    struct trial *t = *state;
    kiln_linear_desc desc = uploaded_linear(t);
    kiln_context *ctx = fresh_handle(device_options());
    assert_ok(ctx, kiln_force_variant(ctx, "general", 1));
    assert_ok(ctx, kiln_capture_begin(ctx));
    assert_refused(ctx, kiln_linear(ctx, &desc), KILN_CAPTURING,
                   "kiln_linear: a stream is being captured, and this call would load a kernel; call kiln_prepare on "
                   "the descriptor before the capture begins");
    kiln_operand operand;
    assert_refused(ctx, kiln_alloc(ctx, &operand, KILN_F32, 1), KILN_CAPTURING, NULL);
    assert_refused(ctx, kiln_wait(ctx), KILN_CAPTURING, NULL);
    kiln_graph *graph;
    assert_ok(ctx, kiln_capture_end(ctx, &graph));
    assert_ok(ctx, kiln_graph_free(ctx, graph));

    assert_ok(ctx, kiln_linear(ctx, &desc));
    expect_right_output(t, ctx);
    kiln_close(ctx);
}

static void the_callers_scratch_is_used_and_must_be_as_large_as_the_plan_says(void **state)
{
    struct trial *t = *state;
    kiln_linear_desc desc = uploaded_linear(t);
    kiln_context *ctx = fresh_handle(device_options());
    force_a_split(ctx, &desc);
    const kiln_plan *plan;
    assert_ok(ctx, kiln_prepare(ctx, &desc.head, &plan));
    assert_int_equal(plan->steps[0]->splits, 2);
    kiln_operand scratch;
    struct tensor *tensor = input_as(t, KILN_I32, &scratch, 1, (int64_t)plan->scratch_bytes / 4);
    upload_tensor(t, tensor);

    assert_ok(ctx, kiln_set_scratch(ctx, scratch.data, scratch.bytes - 1));
    assert_refused(ctx, kiln_linear(ctx, &desc), KILN_BUFFER_TOO_SMALL, NULL);
    assert_refused(ctx, kiln_set_scratch(ctx, (char *)scratch.data + 8, 64), KILN_INVALID_ARGUMENT, NULL);
    assert_ok(ctx, kiln_set_scratch(ctx, scratch.data, scratch.bytes));
    assert_ok(ctx, kiln_linear(ctx, &desc));
    expect_right_output(t, ctx);
    assert_false(is_as_uploaded(t, tensor));
    kiln_close(ctx);
}

static void *current_context(void)
{
    void *context;
    assert_int_equal(CALL(cuCtxGetCurrent)(&context), 0);
    return context;
}

/* The call lands in a capture that the caller began, which shows that it used the caller's stream. */
static void a_handle_works_in_the_callers_context_stream_and_memory(void **state)
{
    const float x[] = {-2, 3, -0.5F, 7}, want[] = {0, 3, 0, 7};
    (void)state;
    require_cell("activation", "f32", "relu");
    kiln_options options = device_options();
    void *data, *popped, *graph, *executable;
    assert_int_equal(CALL(cuCtxCreate_v2)(&options.cuda_context, 0, 0), 0);
    assert_int_equal(CALL(cuStreamCreate)(&options.stream, NON_BLOCKING), 0);
    assert_int_equal(CALL(cuMemAlloc_v2)(&data, sizeof x), 0);
    assert_int_equal(CALL(cuMemcpyHtoDAsync_v2)(data, x, sizeof x, options.stream), 0);
    assert_int_equal(CALL(cuCtxPopCurrent_v2)(&popped), 0);

    kiln_context *ctx = fresh_handle(options);
    kiln_activate_desc desc = kiln_activate_defaults();
    desc.columns = COUNT(x);
    desc.activation = KILN_RELU;
    desc.x = desc.y = (kiln_operand){data, sizeof x, KILN_F32, 0};
    assert_ok(ctx, kiln_prepare(ctx, &desc.head, NULL));
    assert_null(current_context());

    assert_int_equal(CALL(cuCtxPushCurrent_v2)(options.cuda_context), 0);
    assert_int_equal(CALL(cuStreamBeginCapture_v2)(options.stream, CAPTURE_GLOBAL), 0);
    assert_ok(ctx, kiln_activate(ctx, &desc));
    assert_int_equal(CALL(cuStreamEndCapture)(options.stream, &graph), 0);
    float y[COUNT(x)];
    assert_ok(ctx, kiln_download(ctx, y, desc.y, sizeof y));
    assert_memory_equal(y, x, sizeof y);
    assert_int_equal(CALL(cuGraphInstantiateWithFlags)(&executable, graph, 0), 0);
    assert_int_equal(CALL(cuGraphLaunch)(executable, options.stream), 0);
    assert_int_equal(CALL(cuStreamSynchronize)(options.stream), 0);
    assert_int_equal(CALL(cuGraphExecDestroy)(executable), 0);
    assert_int_equal(CALL(cuGraphDestroy)(graph), 0);
    kiln_close(ctx);

    assert_ptr_equal(current_context(), options.cuda_context);
    assert_int_equal(CALL(cuMemcpyDtoH_v2)(y, data, sizeof y), 0);
    assert_memory_equal(y, want, sizeof y);
    assert_int_equal(CALL(cuMemFree_v2)(data), 0);
    assert_int_equal(CALL(cuStreamDestroy_v2)(options.stream), 0);
    assert_int_equal(CALL(cuCtxDestroy_v2)(options.cuda_context), 0);
}

static void a_handle_works_while_another_context_is_current_and_leaves_it_so(void **state)
{
    struct trial *t = *state;
    kiln_linear_desc desc = uploaded_linear(t);
    void *other;
    assert_int_equal(CALL(cuCtxCreate_v2)(&other, 0, 0), 0);
    assert_ok(t->ctx, kiln_linear(t->ctx, &desc));
    expect_right_output(t, t->ctx);
    assert_ptr_equal(current_context(), other);
    assert_int_equal(CALL(cuCtxDestroy_v2)(other), 0);
}

static void closing_a_handle_releases_all_that_it_took(void **state)
{
    if (!is_simulated())
        skip_test();
    struct trial *t = *state;
    kiln_linear_desc desc = uploaded_linear(t);
    kiln_sim_resources before = CALL(kiln_sim_live_resources)();
    kiln_context *ctx = fresh_handle(device_options());
    force_a_split(ctx, &desc);
    assert_ok(ctx, kiln_linear(ctx, &desc));
    assert_ok(ctx, kiln_capture_begin(ctx));
    kiln_close(ctx);

    kiln_sim_resources after = CALL(kiln_sim_live_resources)();
    before.launches += 2;
    assert_memory_equal(&after, &before, sizeof after);
}

static void disjoint_columns_of_one_buffer_can_be_input_and_output(void **state)
{
    enum { ROWS = 5, WIDTH = 16 };
    struct trial *t = *state;
    draw_precision(t, "activation", ALL_DTYPES);
    kiln_operand whole;
    struct tensor *both = input(t, &whole, ROWS, 2 * WIDTH);
    struct bounded *want = output_over(t, &whole, both);
    kiln_activate_desc desc = kiln_activate_defaults();
    desc.rows = ROWS;
    desc.columns = WIDTH;
    desc.activation = draw_activation(t, "activation");
    desc.x = kiln_slice(whole, 0, 2 * WIDTH);
    desc.y = kiln_slice(whole, WIDTH, 2 * WIDTH);
    for (int i = 0; i < both->count; i++)
        want[i] = i / WIDTH % 2 ? activated(t->dtype, exact(both->values[i - WIDTH]), desc.activation, desc.slope)
                                : exact(both->values[i]);
    judge(t, &desc.head, "from the left half of a buffer to the right");
}

SUITE(handles, ON_ONE_TARGET, TEST(a_prepared_call_is_captured_not_run_and_replays),
      TEST(an_unprepared_call_during_capture_says_to_prepare_and_spares_the_capture),
      TEST(the_callers_scratch_is_used_and_must_be_as_large_as_the_plan_says),
      TEST(a_handle_works_in_the_callers_context_stream_and_memory),
      TEST(a_handle_works_while_another_context_is_current_and_leaves_it_so),
      TEST(closing_a_handle_releases_all_that_it_took), TEST(disjoint_columns_of_one_buffer_can_be_input_and_output))

/* Streams, events, capture and graphs. */
#include "harness.h"

#include <pthread.h>

static const char ptx[] = ".version 7.0 .target sm_75 .address_size 64 .entry unused() { ret; }"
                          ".entry add(.param .u64 at, .param .u32 n) { .reg .b64 %x; .reg .b32 %n;"
                          "ld.param.u64 %x, [at]; ld.param.u32 %n, [n]; red.global.add.u32 [%x], %n; }";

static struct {
    CUcontext context;
    CUmodule module;
    CUfunction add;
    CUstream stream, side;
    CUevent event;
    CUdeviceptr total;
} f;

static void set_up(void)
{
    f.context = boot("");
    OK(cuModuleLoadData(&f.module, ptx));
    OK(cuModuleGetFunction(&f.add, f.module, "add"));
    OK(cuStreamCreate(&f.stream, 0));
    OK(cuStreamCreate(&f.side, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&f.event, 0));
    f.total = upload(&(uint32_t){0}, 4);
}

static void capture(int mode)
{
    set_up();
    OK(cuStreamBeginCapture_v2(f.stream, mode));
}

static CUresult add(uint32_t amount, CUstream stream)
{
    return cuLaunchKernelEx(&(CUlaunchConfig){{1, 1, 1}, {1, 1, 1}, .stream = stream}, f.add,
                            (void *[]){&f.total, &amount}, NULL);
}

static CUgraphExec finish_capture(void)
{
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(f.stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

TEST(events_order_and_time_streams)
{
    CUevent end;
    float milliseconds = -1;
    set_up();
    OK(cuEventCreate(&end, 0));
    OK(cuEventRecord(f.event, f.stream));
    REFUSED(cuEventElapsedTime(&milliseconds, f.event, end), INVALID_HANDLE, "recorded");
    OK(cuStreamWaitEvent(f.side, f.event, 0));
    OK(add(3, f.side));
    OK(cuEventRecord(end, f.side));
    OK(cuEventSynchronize(end));
    OK(cuEventElapsedTime(&milliseconds, f.event, end));
    assert_true(milliseconds > 0 && word_at(f.total) == 3);
    OK(cuStreamDestroy_v2(f.side));
    REFUSED(add(1, f.side), INVALID_HANDLE, "no live stream");
}

TEST(a_stream_serves_only_its_own_context)
{
    CUcontext other;
    set_up();
    OK(cuCtxCreate_v2(&other, 0, 0));
    REFUSED(cuMemsetD8Async(upload(NULL, 4), 0, 4, f.stream), INVALID_HANDLE, "another context");
}

TEST(captured_work_runs_only_when_its_graph_does)
{
    uint32_t seen = 0;
    int status;
    capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(add(5, f.stream));
    OK(add(20, f.stream));
    OK(cuMemcpyDtoHAsync_v2(&seen, f.total, 4, f.stream));
    OK(cuStreamIsCapturing(f.stream, &status));
    assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CUgraphExec executable = finish_capture();
    assert_true(seen == 0 && word_at(f.total) == 0);
    OK(cuGraphLaunch(executable, f.stream));
    OK(cuGraphLaunch(executable, NULL));
    assert_int_equal(seen, 50);
    OK(cuGraphExecDestroy(executable));
    assert_int_equal(kiln_sim_live_resources().graphs, 0);
}

static CUresult forbidden_call(int which)
{
    CUdeviceptr address;
    CUmodule module;
    CUfunction function;
    switch (which) {
    case 0: return cuMemAlloc_v2(&address, 4);
    case 1: return cuMemFree_v2(f.total);
    case 2: return cuModuleLoadData(&module, ptx);
    case 3: return cuModuleGetFunction(&function, f.module, "unused");
    case 4: return cuStreamSynchronize(f.stream);
    default: return cuCtxSynchronize();
    }
}

TEST(loading_allocating_or_waiting_ruins_a_capture)
{
    for (int which = 0; which < 6; which++) {
        CUgraph graph;
        int status;
        capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
        REFUSED(forbidden_call(which), STREAM_CAPTURE_UNSUPPORTED, "captured");
        OK(cuStreamIsCapturing(f.stream, &status));
        assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
        REFUSED(add(1, f.stream), STREAM_CAPTURE_INVALIDATED, "earlier error");
        REFUSED(cuStreamEndCapture(f.stream, &graph), STREAM_CAPTURE_INVALIDATED, "earlier error");
        assert_null(graph);
        OK(add(1, f.stream));
    }
}

static void *allocate_elsewhere(void *result)
{
    cuCtxSetCurrent(f.context);
    *(CUresult *)result = forbidden_call(0);
    return NULL;
}

TEST(the_capture_mode_says_which_threads_may_allocate)
{
    for (int mode = CU_STREAM_CAPTURE_MODE_GLOBAL; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        pthread_t thread;
        CUresult elsewhere;
        capture(mode);
        assert_int_equal(pthread_create(&thread, NULL, allocate_elsewhere, &elsewhere), 0);
        pthread_join(thread, NULL);
        assert_int_equal(elsewhere == CUDA_SUCCESS, mode != CU_STREAM_CAPTURE_MODE_GLOBAL);
        assert_int_equal(forbidden_call(0) == CUDA_SUCCESS, mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    }
}

TEST(the_legacy_stream_may_not_wait_for_a_capture)
{
    capture(CU_STREAM_CAPTURE_MODE_RELAXED);
    REFUSED(add(1, NULL), STREAM_CAPTURE_IMPLICIT, "legacy");
    set_up();
    REFUSED(cuStreamBeginCapture_v2(NULL, 0), STREAM_CAPTURE_UNSUPPORTED, "default stream");
    OK(cuStreamBeginCapture_v2(f.side, 0));
    OK(add(1, NULL));
}

static void fork_and_add(void)
{
    capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuEventRecord(f.event, f.stream));
    OK(cuStreamWaitEvent(f.side, f.event, 0));
    OK(add(9, f.side));
}

TEST(a_stream_that_forks_from_a_capture_must_join_it)
{
    CUgraph graph;
    fork_and_add();
    REFUSED(cuStreamEndCapture(f.stream, &graph), STREAM_CAPTURE_UNJOINED, "never waited for");
    fork_and_add();
    REFUSED(cuEventQuery(f.event), CAPTURED_EVENT, "in a capture");
    fork_and_add();
    OK(cuEventRecord(f.event, f.side));
    OK(cuStreamWaitEvent(f.stream, f.event, 0));
    OK(cuGraphLaunch(finish_capture(), f.stream));
    assert_int_equal(word_at(f.total), 9);
}

TEST(a_graph_does_not_outlive_its_memory_or_its_module)
{
    for (int frees = 0; frees < 2; frees++) {
        capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
        OK(add(1, f.stream));
        CUgraphExec executable = finish_capture();
        OK(frees ? cuMemFree_v2(f.total) : cuModuleUnload(f.module));
        CUresult launched = cuGraphLaunch(executable, f.stream);
        if (frees)
            REFUSED(cuStreamSynchronize(f.stream), ILLEGAL_ADDRESS, "was freed");
        else
            REFUSED(launched, INVALID_HANDLE, "was unloaded");
    }
}

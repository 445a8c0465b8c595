/* Kiln inside a program that owns the context, the stream, all device memory and a CUDA graph. The program uses the
 * Driver API, so that it runs on the simulator too; comments give what a CUDA runtime or PyTorch program would pass. */
#include <stdio.h>
#include <stdlib.h>

#if __has_include(<cuda.h>)
#include <cuda.h>
#else
#include "cuda_subset.h"
#endif

#include "kiln.h"
#include "kiln_bundle.h"

enum { BATCH = 24, IN = 2048, OUT = 40, WORKSPACE_BYTES = 4 << 20 };

static float x[BATCH][IN], w[OUT][IN], y[BATCH][OUT];

#define CUDA(call) check_cuda(call, #call)

static void check_cuda(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "%s gave CUDA error %d\n", call, (int)result);
        exit(EXIT_FAILURE);
    }
}

static void check(const kiln_context *ctx, kiln_status status)
{
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_error(ctx));
        exit(EXIT_FAILURE);
    }
}

/* Small whole numbers, whose sums are exact in any order. */
static void send_random(CUdeviceptr device, void *host, size_t bytes, CUstream stream)
{
    float *values = host;
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        values[i] = (float)(rand() % 9 - 4);
    CUDA(cuMemcpyHtoDAsync(device, host, bytes, stream));
}

static bool fetch_and_compare(const char *how, CUdeviceptr device_y, CUstream stream)
{
    CUDA(cuMemcpyDtoHAsync(y, device_y, sizeof y, stream));
    CUDA(cuStreamSynchronize(stream));
    int agreeing = 0;
    for (int row = 0; row < BATCH; row++)
        for (int column = 0; column < OUT; column++) {
            float sum = 0;
            for (int k = 0; k < IN; k++)
                sum += x[row][k] * w[column][k];
            agreeing += y[row][column] == (sum > 0 ? sum : 0);
        }
    printf("%s: %d of %d values agree with the CPU\n", how, agreeing, BATCH * OUT);
    return agreeing == BATCH * OUT;
}

/* From cudaMalloc, or a tensor's data_ptr() and nbytes(). */
static kiln_operand borrow(CUdeviceptr address, size_t bytes)
{
    return (kiln_operand){.data = (void *)(uintptr_t)address, .bytes = bytes, .dtype = KILN_F32};
}

int main(void)
{
    /* The CUDA runtime, and so PyTorch, works in the device's primary context. */
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUdeviceptr device_x, device_w, device_y, workspace;
    CUDA(cuInit(0));
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUDA(cuMemAlloc(&device_x, sizeof x));
    CUDA(cuMemAlloc(&device_w, sizeof w));
    CUDA(cuMemAlloc(&device_y, sizeof y));
    CUDA(cuMemAlloc(&workspace, WORKSPACE_BYTES));

    /* Kiln joins the thread's current context. With the program's scratch, it allocates no device memory. */
    kiln_context *ctx;
    kiln_options options = kiln_options_defaults();
    options.stream = stream; /* a cudaStream_t, or at::cuda::getCurrentCUDAStream().stream() */
    kiln_status opened = kiln_open(&ctx, &kiln_embed_bundle, &options);
    check(ctx, opened);
    check(ctx, kiln_set_scratch(ctx, (void *)(uintptr_t)workspace, WORKSPACE_BYTES));

    kiln_linear_desc layer = kiln_linear_defaults();
    layer.batch = BATCH;
    layer.in_features = IN;
    layer.out_features = OUT;
    layer.activation = KILN_RELU;
    layer.x = borrow(device_x, sizeof x);
    layer.w = borrow(device_w, sizeof w);
    layer.y = borrow(device_y, sizeof y);

    const kiln_plan *plan;
    check(ctx, kiln_prepare(ctx, &layer.head, &plan));
    printf("%s on %s, with %zu bytes of the program's workspace\n", plan->steps[0]->kernel.name,
           kiln_get_device(ctx)->name, plan->scratch_bytes);

    /* The stream orders the layer between the program's own copies; nothing waits until the result is read. */
    send_random(device_w, w, sizeof w, stream);
    send_random(device_x, x, sizeof x, stream);
    check(ctx, kiln_linear(ctx, &layer));
    bool correct = fetch_and_compare("on the program's stream", device_y, stream);

    /* A prepared call can be captured, as by cudaStreamBeginCapture or torch.cuda.graph. */
    CUgraph graph;
    CUgraphExec replay;
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check(ctx, kiln_linear(ctx, &layer));
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&replay, graph, 0));
    send_random(device_x, x, sizeof x, stream);
    CUDA(cuGraphLaunch(replay, stream));
    correct &= fetch_and_compare("in the program's graph", device_y, stream);

    /* The graph uses the handle's kernels, and the handle uses the stream and the context: they go in that order. */
    CUDA(cuGraphExecDestroy(replay));
    CUDA(cuGraphDestroy(graph));
    kiln_close(ctx);
    CUDA(cuMemFree(workspace));
    CUDA(cuMemFree(device_y));
    CUDA(cuMemFree(device_w));
    CUDA(cuMemFree(device_x));
    CUDA(cuStreamDestroy(stream));
    CUDA(cuDevicePrimaryCtxRelease(device));
    return correct ? EXIT_SUCCESS : EXIT_FAILURE;
}

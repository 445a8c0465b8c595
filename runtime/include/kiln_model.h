/* Runs a model that kiln-gen baked. The model's own header, NAME.h, wraps these functions with its tensors' names and
 * types, and most programs need no more:
 *
 *     kiln_model *model;
 *     if (net_open(&model, "net.weights", NULL) != KILN_OK || net_run(model, image, scores) != KILN_OK)
 *         puts(kiln_model_error(model));
 *     net_close(model);
 *
 * One thread at a time uses a model, and any other model that shares its handle or its arena. */
#ifndef KILN_MODEL_H
#define KILN_MODEL_H

#include "kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- What was baked. NAME.c exports it as NAME_spec. ---- */

#define KILN_MODEL_FORMAT 1            /* of these structs, and of the weights file */
#define KILN_MODEL_ARENA_ALIGNMENT 256 /* in bytes, as every CUDA allocator gives */
#define KILN_MODEL_TENSOR_ALIGNMENT 16

/* An input or an output. It is packed and row-major, with the type and the layout that the ONNX file declares. */
typedef struct kiln_model_tensor {
    const char *name;
    kiln_dtype dtype;
    int rank;
    const int64_t *shape;
    size_t bytes;
} kiln_model_tensor;

typedef struct kiln_model_pass kiln_model_pass;

/* One set of shapes that the model was baked for. */
typedef struct kiln_model_shapes {
    const char *label;
    const kiln_model_tensor *tensors; /* the inputs, then the outputs */
    int step_count;
    void (*submit_steps)(kiln_model_pass *pass);
} kiln_model_shapes;

typedef struct kiln_model_spec {
    uint32_t format;
    const char *name;
    const kiln_bundle *bundle;
    int input_count, output_count, shapes_count;
    const kiln_model_shapes *shapes;
    size_t arena_bytes; /* for the tensors between steps, in any of the sets of shapes */
    size_t weights_bytes;
    uint64_t weights_digest;
    const void *embedded_weights; /* NULL if they lie in a file */
} kiln_model_spec;

/* ---- Opening and closing ---- */

typedef struct kiln_model kiln_model;

typedef struct kiln_model_options {
    size_t size; /* set by kiln_model_options_defaults() */

    /* For a handle of the model's own, as in kiln_options. */
    int device;         /* ordinal; -1 (default): the thread's current context if it has one, else device 0 */
    void *cuda_context; /* a CUcontext to work in, which must outlive the model; overrides `device` */
    void *stream;       /* a CUstream or cudaStream_t; default: the legacy default stream */
    const char *driver; /* the library to load; default: libcuda.so.1 */

    /* In place of those four, a handle of the caller's, which must outlive the model. Models on one handle load each
     * kernel once. On an offline handle, opening only prepares the steps, and reads no weights. */
    kiln_context *handle;

    /* Device memory of the caller's for the tensors between steps; default: the model allocates it. It holds nothing
     * between runs, so models that run in turn can share it. */
    void *arena;
    size_t arena_bytes;
} kiln_model_options;

static inline kiln_model_options kiln_model_options_defaults(void)
{
    kiln_model_options options = {sizeof options, -1, NULL, NULL, NULL, NULL, NULL, 0};
    return options;
}

/* Checks and uploads the weights, loads the kernels, allocates all memory, and records a graph for each set of shapes.
 * `weights_path` is not read if the model embeds its weights or has none. A file that is missing, damaged or from
 * another bake gives KILN_BAD_BUNDLE. `options` may be NULL. Even on failure *model holds the error and must be closed.
 */
KILN_API kiln_status kiln_model_open(kiln_model **model, const kiln_model_spec *spec, const char *weights_path,
                                     const kiln_model_options *options);

/* Waits for the stream, then releases all that the model holds. Accepts NULL. */
KILN_API void kiln_model_close(kiln_model *model);

/* Why the model's last failed call failed. Accepts NULL, which opening gives when the host is out of memory. */
KILN_API const char *kiln_model_error(const kiln_model *model);

/* The handle that the model runs on, for kiln_wait, kiln_alloc and the rest of kiln.h; NULL if it did not open. */
KILN_API kiln_context *kiln_model_handle(const kiln_model *model);

/* ---- Running. `shapes` is one of spec->shapes. Of these, only kiln_model_bind allocates. ---- */

/* Copies the inputs from host memory, launches the graph, copies the outputs back, and waits. An output that is NULL is
 * not copied. An input may be NULL only if it is bound to a buffer of the caller's, which is then read as it is. */
KILN_API kiln_status kiln_model_run(kiln_model *model, const kiln_model_shapes *shapes, const void *const *inputs,
                                    void *const *outputs);

/* Queues one launch of the graph on the stream and returns. It reads and writes the buffers that are bound. */
KILN_API kiln_status kiln_model_launch(kiln_model *model, const kiln_model_shapes *shapes);

/* Records the graph anew, to use the caller's device buffers in place: one for each input, then one for each output.
 * A buffer needs only `data` and `bytes`. One that is all zero stands for the model's own, which is bound at first.
 * No output may overlap another buffer, nor any buffer the arena. On failure the earlier buffers stay bound. */
KILN_API kiln_status kiln_model_bind(kiln_model *model, const kiln_model_shapes *shapes, const kiln_operand *buffers);

/* The device buffer that is bound to shapes->tensors[index]; all zero if there is no such tensor. */
KILN_API kiln_operand kiln_model_buffer(const kiln_model *model, const kiln_model_shapes *shapes, int index);

/* Queues the steps one by one, on buffers given as to kiln_model_bind, and returns. Unlike a launch it can be captured,
 * so that the model becomes part of a graph of the caller's. If a step fails, those before it stay queued. */
KILN_API kiln_status kiln_model_enqueue(kiln_model *model, const kiln_model_shapes *shapes,
                                        const kiln_operand *buffers);

/* ---- Looking inside ---- */

/* The arguments of kiln_copy_bytes. */
typedef struct kiln_model_copy {
    kiln_operand to, from;
    size_t bytes;
} kiln_model_copy;

/* The runtime owns this struct, which may grow at the end. */
typedef struct kiln_model_step {
    int index;                   /* from 0 */
    const char *nodes;           /* the names of the ONNX nodes that it stands for, with ", " between them */
    const kiln_head *desc;       /* for kiln_run, kiln_prepare or kiln_explain; NULL if the step is a copy */
    const kiln_model_copy *copy; /* NULL unless it is */
} kiln_model_step;

/* Visits each step in order, with the buffers that are bound, and runs nothing. A step is valid during its visit. A
 * visitor that returns anything but KILN_OK ends the walk, whose error then has the step's nodes and the handle's text.
 */
KILN_API kiln_status kiln_model_each_step(kiln_model *model, const kiln_model_shapes *shapes,
                                          kiln_status (*visit)(const kiln_model_step *step, void *user), void *user);

/* ---- For the code in NAME.c; programs need none of it ---- */

/* One walk over the steps: the device addresses that their operands start from. */
struct kiln_model_pass {
    uintptr_t arena, weights;
    const uintptr_t *inputs, *outputs;
};

/* Each hands the next step to kiln_run or kiln_copy_bytes, or only prepares or shows it, as the pass requires. */
KILN_API void kiln_model_submit(kiln_model_pass *pass, const kiln_head *desc, const char *nodes);
KILN_API void kiln_model_submit_copy(kiln_model_pass *pass, const kiln_model_copy *copy, const char *nodes);

/* Calls kiln_prefetch for the next step, with bytes at this offset in the weights. */
KILN_API void kiln_model_prefetch(kiln_model_pass *pass, size_t offset, size_t rows, size_t row_bytes,
                                  size_t pitch_bytes);

#ifdef __cplusplus
}
#endif

#endif

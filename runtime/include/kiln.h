/* Kiln: neural-network kernels baked ahead of time, launched through the CUDA driver alone.
 *
 * Link the runtime and one generated kiln_bundle.c, open a handle, fill a descriptor, and call:
 *
 *     kiln_context *ctx;
 *     if (kiln_open(&ctx, &kiln_default_bundle, NULL) != KILN_OK)
 *         puts(kiln_error(ctx));
 *     kiln_linear_desc desc = kiln_linear_defaults();
 *     ...
 *     kiln_linear(ctx, &desc);
 *
 * Nothing here exits, prints or keeps global state. One thread uses a handle at a time; any number of handles run side
 * by side. An operation queues its work on the handle's stream and returns; if it is refused, nothing is queued.
 * A zero in a descriptor is the number zero, not a default; only for buffers, pitches and enums does it mean "none". */
#ifndef KILN_H
#define KILN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_VERSION "0.2.0"

#if defined(KILN_BUILDING_SHARED)
#define KILN_API __attribute__((visibility("default")))
#else
#define KILN_API
#endif

/* ---- Status ---- */

typedef enum kiln_status {
    KILN_OK = 0,
    KILN_INVALID_ARGUMENT = 1,
    KILN_BUFFER_TOO_SMALL = 2,
    KILN_TOO_LARGE = 3,     /* a size passes a documented limit */
    KILN_NOT_IN_BUNDLE = 4, /* the error gives the manifest line to add */
    KILN_NO_DRIVER = 5,     /* none is installed, or only the toolkit's stub */
    KILN_DRIVER_TOO_OLD = 6,
    KILN_NO_DEVICE = 7,
    KILN_UNSUPPORTED_DEVICE = 8, /* the bundle has no kernels for this GPU */
    KILN_BAD_BUNDLE = 9,         /* damaged, or of a format or layout that this runtime does not know */
    KILN_OUT_OF_MEMORY = 10,
    KILN_CAPTURING = 11, /* the call would load, allocate or wait while the stream is being captured */
    KILN_DRIVER_ERROR = 12
} kiln_status;

typedef struct kiln_context kiln_context;
typedef struct kiln_bundle kiln_bundle; /* each kiln_bundle.h declares one */

/* Why the handle's last failed call failed. Accepts NULL, which kiln_open gives when the host is out of memory. */
KILN_API const char *kiln_error(const kiln_context *ctx);
KILN_API const char *kiln_status_name(kiln_status status);
KILN_API const char *kiln_version(void);

/* ---- Handles ---- */

typedef struct kiln_options {
    size_t size;        /* set by kiln_options_defaults() */
    int device;         /* ordinal; -1 (default): the thread's current context if it has one, else device 0 */
    void *cuda_context; /* a CUcontext to work in, which must outlive the handle; overrides `device` */
    void *stream;       /* a CUstream or cudaStream_t; default: the legacy default stream */
    const char *driver; /* the library to load; default: libcuda.so.1 */
} kiln_options;

static inline kiln_options kiln_options_defaults(void)
{
    kiln_options options = {sizeof options, -1, NULL, NULL, NULL};
    return options;
}

/* `options` may be NULL. Even on failure *ctx is a handle that holds the error and must be closed. */
KILN_API kiln_status kiln_open(kiln_context **ctx, const kiln_bundle *bundle, const kiln_options *options);

/* A handle with no driver or device behind it, for a GPU of compute capability `sm` (87 for 8.7) with `sm_count`
 * multiprocessors. It can only prepare and explain. An operand that has a dtype but no data counts as aligned. */
KILN_API kiln_status kiln_open_offline(kiln_context **ctx, const kiln_bundle *bundle, int sm, int sm_count);

/* Waits for the handle's stream, then releases its modules, scratch memory and context reference. Accepts NULL.
 * Free buffers and graphs first. */
KILN_API void kiln_close(kiln_context *ctx);

typedef struct kiln_device {
    const char *name;
    int sm;                  /* compute capability: 87 for 8.7 */
    int sm_count;            /* multiprocessors */
    int driver;              /* 12060 for CUDA 12.6 */
    const char *target;      /* the bundle's target that serves it; NULL if none does */
    bool is_tuned;           /* the bundle holds what `kiln tune` found on this device */
    const char *tuning_note; /* a sentence that says so, or for which other device it was tuned; NULL if for none */
} kiln_device;

/* The handle's GPU, also after kiln_open found it unsupported; NULL if none was found. */
KILN_API const kiln_device *kiln_get_device(const kiln_context *ctx);

/* An offline handle that chooses kernels exactly as a handle on `device` does. */
KILN_API kiln_status kiln_open_offline_like(kiln_context **ctx, const kiln_bundle *bundle, const kiln_device *device);

/* Later calls queue on `stream`. They share the handle's scratch memory with earlier ones: if the two streams run at
 * once, give each its own scratch or its own handle. */
KILN_API kiln_status kiln_set_stream(kiln_context *ctx, void *stream);

/* Uses the caller's device memory, 16-byte aligned, as scratch. NULL returns to the handle's own. */
KILN_API kiln_status kiln_set_scratch(kiln_context *ctx, void *data, size_t bytes);

/* ---- Operands and memory ---- */

typedef enum kiln_dtype {
    KILN_NO_DTYPE = 0,
    KILN_F32 = 1,
    KILN_F16 = 2,
    KILN_BF16 = 3,
    KILN_F64 = 4,
    KILN_I32 = 5,
    KILN_I64 = 6,
    KILN_U8 = 7,
    KILN_I8 = 8,
    KILN_BOOL = 9 /* one byte; zero is false, and Kiln writes 1 for true */
} kiln_dtype;

/* Bytes in one element, and the name as manifests spell it; 0 and NULL for an invalid dtype. */
KILN_API size_t kiln_dtype_size(kiln_dtype dtype);
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);

/* A tensor in device memory, row-major. All zero leaves an optional operand out. An output may not overlap an input,
 * except exactly in place where its descriptor says so. Disjoint column slices of one buffer do not overlap. */
typedef struct kiln_operand {
    void *data;       /* any device pointer aligned to one element; 16-byte alignment is faster */
    size_t bytes;     /* how much may be accessed from `data` on */
    kiln_dtype dtype; /* the same for all operands of a call, unless the descriptor says otherwise */
    int64_t pitch;    /* elements from the start of one innermost row to the next; zero: rows are packed */
} kiln_operand;

/* The columns from `first` on of rows that are `pitch` elements apart: one part of a concatenation or a fused QKV. */
KILN_API kiln_operand kiln_slice(kiln_operand whole, int64_t first, int64_t pitch);

/* For programs without CUDA headers. Copies are ordered with the handle's stream and have finished on return. */
KILN_API kiln_status kiln_alloc(kiln_context *ctx, kiln_operand *operand, kiln_dtype dtype, int64_t count);
KILN_API kiln_status kiln_free(kiln_context *ctx, kiln_operand *operand);
KILN_API kiln_status kiln_upload(kiln_context *ctx, kiln_operand to, const void *host, size_t bytes);
KILN_API kiln_status kiln_download(kiln_context *ctx, void *host, kiln_operand from, size_t bytes);
KILN_API kiln_status kiln_wait(kiln_context *ctx);

/* Queues a copy within device memory, or records it in a graph, and returns. It needs no kernel and ignores pitches. */
KILN_API kiln_status kiln_copy_bytes(kiln_context *ctx, kiln_operand to, kiln_operand from, size_t bytes);

/* Pinned host memory that kernels read and write in place, which on a Jetson saves every copy. Until it has waited, the
 * host must not touch bytes that queued work writes, nor change those that it reads. */
typedef struct kiln_mapped {
    void *host;          /* for the program */
    kiln_operand device; /* the same bytes, for descriptors */
} kiln_mapped;

/* Freeing waits for the handle's stream first. */
KILN_API kiln_status kiln_alloc_mapped(kiln_context *ctx, kiln_mapped *buffer, kiln_dtype dtype, int64_t count);
KILN_API kiln_status kiln_free_mapped(kiln_context *ctx, kiln_mapped *buffer);

/* These queue a copy, or record it in a graph, and return. The rule for a mapped buffer holds for `host` too, which
 * should lie in one: for other memory the driver may wait, or make a second copy. */
KILN_API kiln_status kiln_upload_async(kiln_context *ctx, kiln_operand to, const void *host, size_t bytes);
KILN_API kiln_status kiln_download_async(kiln_context *ctx, void *host, kiln_operand from, size_t bytes);

/* CUDA graphs without CUDA headers. Prepared calls between begin and end are recorded instead of run. */
typedef struct kiln_graph kiln_graph;
KILN_API kiln_status kiln_capture_begin(kiln_context *ctx);
KILN_API kiln_status kiln_capture_end(kiln_context *ctx, kiln_graph **graph);
KILN_API kiln_status kiln_graph_launch(kiln_context *ctx, kiln_graph *graph);
KILN_API kiln_status kiln_graph_free(kiln_context *ctx, kiln_graph *graph);

/* Replays `graph` `count` times between two device events, waits, and gives the mean time of one replay. */
KILN_API kiln_status kiln_graph_time(kiln_context *ctx, kiln_graph *graph, int count, double *seconds);

/* ---- What operations share ---- */

/* The XXH64 of the activation's name, so that a value means the same in every bundle. NaN stays NaN in all of them. */
typedef uint64_t kiln_activation;
#define KILN_NO_ACTIVATION UINT64_C(0)
#define KILN_RELU UINT64_C(0x51636c525419c018)
#define KILN_RELU6 UINT64_C(0xe12c6d82a2db4463)
#define KILN_LEAKY_RELU UINT64_C(0x232b53a5e114e521)
#define KILN_SIGMOID UINT64_C(0xa64754a515166d4a)
#define KILN_TANH UINT64_C(0x3457e3b0df33e8cb)
#define KILN_SILU UINT64_C(0x29fc97da90697eb9)
#define KILN_GELU UINT64_C(0x5ab506cfa22dfc2e)
#define KILN_GELU_TANH UINT64_C(0x42b849c3357dce95)
#define KILN_HARDSIGMOID UINT64_C(0x03b202cea23c66dd)
#define KILN_HARDSWISH UINT64_C(0x20bfe6eccff32bf1)

/* Any activation by its name, a user's own included. "none" gives KILN_NO_ACTIVATION. */
KILN_API kiln_activation kiln_activation_named(const char *name);

typedef enum kiln_math {
    KILN_MATH_DEFAULT = 0, /* sums and epilogues in f32 (f64 for f64), rounded once */
    KILN_MATH_TF32 = 1     /* f32 only: tensor cores may cut the factors to 10 fraction bits */
} kiln_math;

typedef enum kiln_layout {
    KILN_NHWC = 0, /* channels last, the faster: [batch][spatial...][channels] */
    KILN_NCHW = 1  /* channels first: [batch][channels][spatial...] */
} kiln_layout;

#define KILN_MAX_AXES 3 /* spatial axes */
#define KILN_MAX_RANK 6 /* axes of a tensor given by its shape */

typedef enum kiln_op {
    KILN_OP_ACTIVATE = 1,
    KILN_OP_LINEAR = 2,
    KILN_OP_CONV = 3,
    KILN_OP_SEPARABLE = 4,
    KILN_OP_REDUCE = 5,
    KILN_OP_HEADS = 6,
    KILN_OP_MATMUL = 7,
    KILN_OP_SOFTMAX = 8,
    KILN_OP_NORM = 9,
    KILN_OP_POOL = 10,
    KILN_OP_BINARY = 11,
    KILN_OP_PERMUTE = 12,
    KILN_OP_UPSAMPLE = 13,
    KILN_OP_EMBEDDING = 14,
    KILN_OP_CAST = 15,
    KILN_OP_ATTENTION = 16,
    KILN_OP_FILL = 17,
    KILN_OP_COPY = 18,
    KILN_OP_PREPROCESS = 19,
    KILN_OP_GATHER = 20,
    KILN_OP_CONV_TRANSPOSE = 21,
    KILN_OP_RESIZE = 22,
    KILN_OP_GROUP_NORM = 23,
    KILN_OP_AXIS_SOFTMAX = 24,
    KILN_OP_ARGMAX = 25,
    KILN_OP_TOP_K = 26,
    KILN_OP_CUMSUM = 27,
    KILN_OP_ROTARY = 28,
    KILN_OP_CACHE_APPEND = 29,
    KILN_OP_QLINEAR = 30,
    KILN_OP_QCONV = 31,
    KILN_OP_QMATMUL = 32,
    KILN_OP_QADD = 33,
    KILN_OP_QUANTIZE = 34,
    KILN_OP_PACKED_LINEAR = 35,
    KILN_OP_PACKED_EMBEDDING = 36,
    KILN_OP_DECODE_LINEAR = 37,
    KILN_OP_DECODE_QKV = 38,
    KILN_OP_FIRST_LAYER = 39,
    KILN_OP_INVERTED_RESIDUAL = 40,
    KILN_OP_EMBED_NORM = 41,
    KILN_OP_QMEAN = 42,
    KILN_OP_NORM_LINEAR = 43,
    KILN_OP_USER = 0x10000,      /* any of a user's own operations */
    KILN_OP_EXPRESSION = 0x10001 /* any of a manifest's expressions */
} kiln_op;

/* The first member of every descriptor. Its defaults function sets it, and the size lets it grow at the end. */
typedef struct kiln_head {
    uint32_t size;
    uint32_t op; /* a kiln_op */
} kiln_head;

#define KILN_BLANK_DESC(type, name, operation) \
    type name;                                 \
    memset(&(name), 0, sizeof(name));          \
    (name).head.size = sizeof(name);           \
    (name).head.op = operation

/* The same for an operation that a program holds only if it uses it. Naming its function makes the linker keep it, even
 * where the descriptor only ever goes to kiln_run. */
#define KILN_LINKED_DESC(function, name, operation)                         \
    void (*volatile function##_is_used)(void) = (void (*)(void))(function); \
    (void)function##_is_used;                                               \
    KILN_BLANK_DESC(function##_desc, name, operation)

#define KILN_DEFAULT_SLOPE 0.01
#define KILN_DEFAULT_EPSILON 1e-5

/* ---- Operations ---- */

/* y = activation(x). */
typedef struct kiln_activate_desc {
    kiln_head head;
    int64_t rows, columns; /* default: one row; several are needed only with a pitch */
    kiln_activation activation;
    double slope;      /* of leaky_relu */
    kiln_operand x, y; /* [rows][columns]; y may be x */
} kiln_activate_desc;

static inline kiln_activate_desc kiln_activate_defaults(void)
{
    KILN_BLANK_DESC(kiln_activate_desc, desc, KILN_OP_ACTIVATE);
    desc.rows = 1;
    desc.slope = KILN_DEFAULT_SLOPE;
    return desc;
}

KILN_API kiln_status kiln_activate(kiln_context *ctx, const kiln_activate_desc *desc);

/* y = activation(x * transpose(w) + bias + residual). */
typedef struct kiln_linear_desc {
    kiln_head head;
    int64_t batch, in_features, out_features;
    kiln_activation activation;
    double slope;
    kiln_math math;
    bool residual_after;   /* add the residual after the activation */
    kiln_operand x;        /* [batch][in_features] */
    kiln_operand w;        /* [out_features][in_features] */
    kiln_operand bias;     /* [out_features]; optional; may be F32 beside 16-bit x */
    kiln_operand residual; /* as y; optional; may be y */
    kiln_operand y;        /* [batch][out_features]; may be F32 beside 16-bit x, and then a bias must be too */
} kiln_linear_desc;

static inline kiln_linear_desc kiln_linear_defaults(void)
{
    KILN_BLANK_DESC(kiln_linear_desc, desc, KILN_OP_LINEAR);
    desc.slope = KILN_DEFAULT_SLOPE;
    return desc;
}

KILN_API kiln_status kiln_linear(kiln_context *ctx, const kiln_linear_desc *desc);

/* A window sliding over one to three spatial axes, outermost first. */
typedef struct kiln_window {
    int axes; /* default: 2 */
    int64_t input[KILN_MAX_AXES];
    int64_t filter[KILN_MAX_AXES];
    int64_t stride[KILN_MAX_AXES];   /* default: 1 */
    int64_t dilation[KILN_MAX_AXES]; /* default: 1 */
    int64_t pad_before[KILN_MAX_AXES];
    int64_t pad_after[KILN_MAX_AXES];
} kiln_window;

static inline kiln_window kiln_window_defaults(void)
{
    kiln_window window = {2, {0, 0, 0}, {0, 0, 0}, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}};
    return window;
}

/* (z - mean) / sqrt(variance + epsilon) * gamma + beta. All four or none; F32, or F64 beside F64 data. */
typedef struct kiln_batch_norm {
    kiln_operand gamma, beta, mean, variance; /* [channels] */
    double epsilon;
} kiln_batch_norm;

/* y = activation(batch_norm(convolution(x, w) + bias) + residual), with zero padding. */
typedef struct kiln_conv_desc {
    kiln_head head;
    kiln_layout layout;
    kiln_math math;
    int64_t batch, in_channels, out_channels;
    int64_t groups; /* default: 1 */
    kiln_window window;
    kiln_activation activation;
    double slope;
    bool residual_after;
    kiln_operand x;
    kiln_operand w;    /* packed: [out][filter...][in / groups] for NHWC, [out][in / groups][filter...] for NCHW */
    kiln_operand bias; /* [out_channels]; optional; may be F32 beside 16-bit x */
    kiln_batch_norm batch_norm;
    kiln_operand residual; /* as y; optional; may be y */
    kiln_operand y;        /* may be F32 beside 16-bit x, and then a bias must be too */
} kiln_conv_desc;

static inline kiln_conv_desc kiln_conv_defaults(void)
{
    KILN_BLANK_DESC(kiln_conv_desc, desc, KILN_OP_CONV);
    desc.groups = 1;
    desc.window = kiln_window_defaults();
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.batch_norm.epsilon = KILN_DEFAULT_EPSILON;
    return desc;
}

KILN_API kiln_status kiln_conv(kiln_context *ctx, const kiln_conv_desc *desc);

typedef enum kiln_conv_class {
    KILN_CONV_POINTWISE = 1, /* one group, a filter of one tap, no stride or padding: a plain GEMM */
    KILN_CONV_DEPTHWISE = 2, /* several groups of one input channel each, with any channel multiplier */
    KILN_CONV_GROUPED = 3,
    KILN_CONV_DENSE = 4
} kiln_conv_class;

#define KILN_ERROR_SIZE 512

typedef struct kiln_conv_info {
    int64_t output[KILN_MAX_AXES]; /* the spatial extents of y */
    kiln_conv_class kind;
    int64_t m, n, k;             /* each group as a GEMM: output pixels, output channels, terms in a sum */
    char error[KILN_ERROR_SIZE]; /* why it was refused */
} kiln_conv_info;

/* Validates the descriptor's geometry and describes it. Needs no device and reads no operand. For the algorithm that
 * a target would use, prepare the descriptor on an offline handle. */
KILN_API kiln_status kiln_conv_inspect(const kiln_conv_desc *desc, kiln_conv_info *info);

/* A depthwise convolution with its own bias, batch norm and activation, then a pointwise one as kiln_conv. */
typedef struct kiln_separable_desc {
    kiln_head head;
    kiln_layout layout;
    kiln_math math;
    int64_t batch, in_channels, out_channels;
    int64_t multiplier; /* depthwise outputs per input channel; default: 1 */
    kiln_window window; /* of the depthwise stage */
    kiln_activation depthwise_activation, activation;
    double slope;
    bool residual_after;
    kiln_operand x;
    kiln_operand depthwise_w; /* packed: [in_channels * multiplier][filter...] */
    kiln_operand depthwise_bias;
    kiln_batch_norm depthwise_batch_norm;
    kiln_operand w; /* packed: [out_channels][in_channels * multiplier] */
    kiln_operand bias;
    kiln_batch_norm batch_norm;
    kiln_operand residual; /* as y; optional; may be y */
    kiln_operand y;
} kiln_separable_desc;

static inline kiln_separable_desc kiln_separable_defaults(void)
{
    KILN_BLANK_DESC(kiln_separable_desc, desc, KILN_OP_SEPARABLE);
    desc.multiplier = 1;
    desc.window = kiln_window_defaults();
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.depthwise_batch_norm.epsilon = desc.batch_norm.epsilon = KILN_DEFAULT_EPSILON;
    return desc;
}

KILN_API kiln_status kiln_separable(kiln_context *ctx, const kiln_separable_desc *desc);

/* MobileNetV2's block in one launch, for channels-last images in f16 or bf16:
 *   middle = activation(depthwise(activation(x * transpose(expand_w) + expand_bias)) + depthwise_bias)
 *   y = middle * transpose(project_w) + project_bias + residual
 * It is fast only for the shapes that docs/operations.md lists. Use kiln_conv and kiln_separable for the others. */
typedef struct kiln_inverted_residual_desc {
    kiln_head head;
    int64_t batch, in_channels, middle_channels, out_channels;
    kiln_window window; /* of the depthwise convolution */
    kiln_activation activation;
    double slope;
    kiln_operand x;
    kiln_operand expand_w;       /* packed: [middle_channels][in_channels] */
    kiln_operand expand_bias;    /* [middle_channels]; optional */
    kiln_operand depthwise_w;    /* packed: [middle_channels][filter...] */
    kiln_operand depthwise_bias; /* [middle_channels]; optional */
    kiln_operand project_w;      /* packed: [out_channels][middle_channels] */
    kiln_operand project_bias;   /* [out_channels]; optional */
    kiln_operand residual;       /* as y; optional; may be x or y, but not both */
    kiln_operand y;
} kiln_inverted_residual_desc;

KILN_API kiln_status kiln_inverted_residual(kiln_context *ctx, const kiln_inverted_residual_desc *desc);

static inline kiln_inverted_residual_desc kiln_inverted_residual_defaults(void)
{
    KILN_LINKED_DESC(kiln_inverted_residual, desc, KILN_OP_INVERTED_RESIDUAL);
    desc.window = kiln_window_defaults();
    desc.slope = KILN_DEFAULT_SLOPE;
    return desc;
}

/* y = activation(batch_norm(transposed_convolution(x, w) + bias) + residual), as ONNX's ConvTranspose.
 * Along each axis, tap t carries input i to output i * stride + t * dilation - pad_before, and y has
 * (input - 1) * stride + (filter - 1) * dilation + 1 + output_padding - pad_before - pad_after of them. */
typedef struct kiln_conv_transpose_desc {
    kiln_head head;
    kiln_layout layout;
    int64_t batch, in_channels, out_channels;
    int64_t groups;                        /* default: 1 */
    kiln_window window;                    /* its padding is taken off y */
    int64_t output_padding[KILN_MAX_AXES]; /* more outputs at the end */
    kiln_activation activation;
    double slope;
    bool residual_after;
    kiln_operand x;
    kiln_operand w;    /* packed: [out][filter...][in / groups] for NHWC, [in][out / groups][filter...] for NCHW */
    kiln_operand bias; /* [out_channels]; optional */
    kiln_batch_norm batch_norm;
    kiln_operand residual; /* as y; optional; may be y */
    kiln_operand y;
} kiln_conv_transpose_desc;

KILN_API kiln_status kiln_conv_transpose(kiln_context *ctx, const kiln_conv_transpose_desc *desc);

static inline kiln_conv_transpose_desc kiln_conv_transpose_defaults(void)
{
    KILN_LINKED_DESC(kiln_conv_transpose, desc, KILN_OP_CONV_TRANSPOSE);
    desc.groups = 1;
    desc.window = kiln_window_defaults();
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.batch_norm.epsilon = KILN_DEFAULT_EPSILON;
    return desc;
}

typedef enum kiln_reduction {
    KILN_REDUCE_SUM = 0,
    KILN_REDUCE_MEAN = 1,
    KILN_REDUCE_MAX = 2,
    KILN_REDUCE_MIN = 3, /* a manifest calls it reduce_min */
    KILN_REDUCE_L2 = 4   /* the root of the sum of squares; a manifest calls it reduce_l2 */
} kiln_reduction;

/* Reduces the middle axis of x[outer][extent][inner]; adjacent axes count as one. A NaN spreads to its result. */
typedef struct kiln_reduce_desc {
    kiln_head head;
    kiln_reduction kind;
    int64_t outer, extent, inner; /* default: outer and inner are 1 */
    kiln_operand x;               /* its rows are `inner` long, or `extent` long if inner is 1 */
    kiln_operand y;               /* [outer][inner] */
} kiln_reduce_desc;

static inline kiln_reduce_desc kiln_reduce_defaults(void)
{
    KILN_BLANK_DESC(kiln_reduce_desc, desc, KILN_OP_REDUCE);
    desc.outer = desc.inner = 1;
    return desc;
}

KILN_API kiln_status kiln_reduce(kiln_context *ctx, const kiln_reduce_desc *desc);

typedef enum kiln_extreme { KILN_LARGEST = 0, KILN_SMALLEST = 1 } kiln_extreme;

/* The index of the largest or the smallest element along the middle axis of x[outer][extent][inner].
 * A NaN counts as both. */
typedef struct kiln_argmax_desc {
    kiln_head head;
    kiln_extreme find;
    bool last_index;              /* a tie goes to the highest index, not the lowest */
    int64_t outer, extent, inner; /* default: outer and inner are 1 */
    kiln_operand x;               /* its rows are `inner` long, or `extent` long if inner is 1 */
    kiln_operand y;               /* [outer][inner]; I32 or I64 */
} kiln_argmax_desc;

KILN_API kiln_status kiln_argmax(kiln_context *ctx, const kiln_argmax_desc *desc);

static inline kiln_argmax_desc kiln_argmax_defaults(void)
{
    KILN_LINKED_DESC(kiln_argmax, desc, KILN_OP_ARGMAX);
    desc.outer = desc.inner = 1;
    return desc;
}

/* The k largest elements along the middle axis of x[outer][extent][inner] in falling order, or the k smallest in rising
 * order. Equal elements keep the order of their indices. A NaN counts as larger than any number. */
typedef struct kiln_top_k_desc {
    kiln_head head;
    kiln_extreme find;
    int64_t outer, extent, inner; /* default: outer and inner are 1 */
    int64_t k;                    /* at most the extent */
    kiln_operand x;               /* the rows of each tensor are `inner` long, or its middle axis if inner is 1 */
    kiln_operand indices;         /* [outer][k][inner]; I32 or I64 */
    kiln_operand y;               /* [outer][k][inner]: the values */
} kiln_top_k_desc;

KILN_API kiln_status kiln_top_k(kiln_context *ctx, const kiln_top_k_desc *desc);

static inline kiln_top_k_desc kiln_top_k_defaults(void)
{
    KILN_LINKED_DESC(kiln_top_k, desc, KILN_OP_TOP_K);
    desc.outer = desc.inner = 1;
    return desc;
}

/* The cumulative sum along the middle axis of x[outer][extent][inner]. It also takes I32 and I64, which wrap around. */
typedef struct kiln_cumsum_desc {
    kiln_head head;
    bool exclusive;               /* each sum leaves out its own element, so the first is zero */
    bool reverse;                 /* sum from the last element towards the first */
    int64_t outer, extent, inner; /* default: outer and inner are 1 */
    kiln_operand x, y;            /* their rows are `inner` long, or `extent` long if inner is 1; y may be x */
} kiln_cumsum_desc;

KILN_API kiln_status kiln_cumsum(kiln_context *ctx, const kiln_cumsum_desc *desc);

static inline kiln_cumsum_desc kiln_cumsum_defaults(void)
{
    KILN_LINKED_DESC(kiln_cumsum, desc, KILN_OP_CUMSUM);
    desc.outer = desc.inner = 1;
    return desc;
}

typedef enum kiln_head_move {
    KILN_SPLIT_HEADS = 0,  /* x[batch][sequence][heads * head_size] to y[batch][heads][sequence][head_size] */
    KILN_MERGE_HEADS = 1,  /* and back */
    KILN_EXTRACT_HEAD = 2, /* one head of x[batch][sequence][heads * head_size] to y[batch][sequence][head_size] */
    KILN_INSERT_HEAD = 3   /* and back, leaving the rest of y as it is */
} kiln_head_move;

typedef struct kiln_heads_desc {
    kiln_head head;
    kiln_head_move move;
    int64_t batch; /* default: 1 */
    int64_t sequence, heads, head_size;
    int64_t index; /* the head to extract or insert */
    kiln_operand x, y;
} kiln_heads_desc;

static inline kiln_heads_desc kiln_heads_defaults(void)
{
    KILN_BLANK_DESC(kiln_heads_desc, desc, KILN_OP_HEADS);
    desc.batch = 1;
    return desc;
}

KILN_API kiln_status kiln_heads(kiln_context *ctx, const kiln_heads_desc *desc);

#define KILN_MAX_BATCH_AXES 3

/* y = alpha * a * b for each of a batch of matrices. */
typedef struct kiln_matmul_desc {
    kiln_head head;
    int64_t batch; /* default: 1 */
    int64_t m, n, k;
    double alpha; /* default: 1 */
    kiln_math math;
    bool transpose_b;
    kiln_operand a; /* [batch][m][k] */
    kiln_operand b; /* [batch][k][n], or [batch][n][k] with transpose_b */
    kiln_operand y; /* [batch][m][n] */

    /* Further axes after `batch`, which broadcast as in NumPy: on each, the two extents are equal or one of them is 1.
     * Then a is [batch][a_batch...][m][k], b likewise, and y has the extent that is not 1. */
    int batch_axes;
    int64_t a_batch[KILN_MAX_BATCH_AXES], b_batch[KILN_MAX_BATCH_AXES];
} kiln_matmul_desc;

static inline kiln_matmul_desc kiln_matmul_defaults(void)
{
    KILN_BLANK_DESC(kiln_matmul_desc, desc, KILN_OP_MATMUL);
    desc.batch = 1;
    desc.alpha = 1;
    return desc;
}

KILN_API kiln_status kiln_matmul(kiln_context *ctx, const kiln_matmul_desc *desc);

/* The softmax of each row. */
typedef struct kiln_softmax_desc {
    kiln_head head;
    int64_t rows, columns;
    kiln_operand x, y; /* [rows][columns]; y may be x */
} kiln_softmax_desc;

static inline kiln_softmax_desc kiln_softmax_defaults(void)
{
    KILN_BLANK_DESC(kiln_softmax_desc, desc, KILN_OP_SOFTMAX);
    return desc;
}

KILN_API kiln_status kiln_softmax(kiln_context *ctx, const kiln_softmax_desc *desc);

typedef enum kiln_softmax_kind { KILN_SOFTMAX = 0, KILN_LOG_SOFTMAX = 1 } kiln_softmax_kind;

/* The softmax, or its logarithm, along any axis. `outer` and `inner` are the products of the axes on either side. */
typedef struct kiln_axis_softmax_desc {
    kiln_head head;
    kiln_softmax_kind kind;
    int64_t outer, extent, inner; /* `outer` and `inner` default to 1 */
    kiln_operand x, y;            /* [outer][extent][inner], or [outer][extent] if `inner` is 1; y may be x */
} kiln_axis_softmax_desc;

KILN_API kiln_status kiln_axis_softmax(kiln_context *ctx, const kiln_axis_softmax_desc *desc);

static inline kiln_axis_softmax_desc kiln_axis_softmax_defaults(void)
{
    KILN_LINKED_DESC(kiln_axis_softmax, desc, KILN_OP_AXIS_SOFTMAX);
    desc.outer = desc.inner = 1;
    return desc;
}

typedef enum kiln_norm_kind { KILN_LAYER_NORM = 0, KILN_RMS_NORM = 1 } kiln_norm_kind;

/* y = normalise(x + residual) * gamma + beta over each row. */
typedef struct kiln_norm_desc {
    kiln_head head;
    kiln_norm_kind kind;
    int64_t rows, columns;
    double epsilon;
    kiln_operand x;        /* [rows][columns] */
    kiln_operand residual; /* as x; optional */
    kiln_operand gamma;    /* [columns]; optional; may be F32 beside 16-bit x */
    kiln_operand beta;     /* as gamma; optional */
    kiln_operand y;        /* as x; may be x or the residual; or F32 beside 16-bit x, if gamma and beta are */
} kiln_norm_desc;

static inline kiln_norm_desc kiln_norm_defaults(void)
{
    KILN_BLANK_DESC(kiln_norm_desc, desc, KILN_OP_NORM);
    desc.epsilon = KILN_DEFAULT_EPSILON;
    return desc;
}

KILN_API kiln_status kiln_norm(kiln_context *ctx, const kiln_norm_desc *desc);

/* normed = normalise(x) * gamma + beta, rounded to x's dtype; y = activation(normed * transpose(w) + bias). */
typedef struct kiln_norm_linear_desc {
    kiln_head head;
    kiln_norm_kind kind;
    int64_t batch, in_features, out_features; /* at most 512 `in_features` */
    double epsilon;
    kiln_activation activation;
    double slope;
    bool writes_normed;       /* for a model that reads it again, as a residual */
    kiln_operand x;           /* [batch][in_features] of F16 */
    kiln_operand gamma, beta; /* [in_features]; optional */
    kiln_operand w;           /* [out_features][in_features] */
    kiln_operand bias;        /* [out_features]; optional */
    kiln_operand normed;      /* shaped as x, and apart from it; only with `writes_normed` */
    kiln_operand y;           /* [batch][out_features] */
} kiln_norm_linear_desc;

KILN_API kiln_status kiln_norm_linear(kiln_context *ctx, const kiln_norm_linear_desc *desc);

static inline kiln_norm_linear_desc kiln_norm_linear_defaults(void)
{
    KILN_LINKED_DESC(kiln_norm_linear, desc, KILN_OP_NORM_LINEAR);
    desc.epsilon = KILN_DEFAULT_EPSILON;
    desc.slope = KILN_DEFAULT_SLOPE;
    return desc;
}

/* The rows of a table that some ids name. As in kiln_gather, a negative id counts from the end, and one that is still
 * outside the table gives zeros. */
typedef struct kiln_embed_norm_lookup {
    int64_t vocabulary;
    kiln_operand w;   /* [vocabulary][features] */
    kiln_operand ids; /* [batch][tokens] of KILN_I32 or KILN_I64 */
} kiln_embed_norm_lookup;

/* y = normalise(first + second + third + addend) * gamma + beta for each token: the embeddings of BERT and its kin. */
typedef struct kiln_embed_norm_desc {
    kiln_head head;
    kiln_norm_kind kind;
    int64_t batch, tokens, features; /* `batch` defaults to 1 */
    double epsilon;
    kiln_embed_norm_lookup first;
    kiln_embed_norm_lookup second, third; /* optional */
    kiln_operand addend;      /* [tokens][features], the same for every sequence, as positions are; optional */
    kiln_operand gamma, beta; /* [features]; optional */
    kiln_operand y;           /* [batch][tokens][features] */
} kiln_embed_norm_desc;

KILN_API kiln_status kiln_embed_norm(kiln_context *ctx, const kiln_embed_norm_desc *desc);

static inline kiln_embed_norm_desc kiln_embed_norm_defaults(void)
{
    KILN_LINKED_DESC(kiln_embed_norm, desc, KILN_OP_EMBED_NORM);
    desc.batch = 1;
    desc.epsilon = KILN_DEFAULT_EPSILON;
    return desc;
}

typedef enum kiln_group_norm_kind {
    KILN_GROUP_NORM = 0,
    KILN_INSTANCE_NORM = 1 /* each channel is a group */
} kiln_group_norm_kind;

/* y = activation(normalise(x) * gamma + beta) over each group of consecutive channels of each image. */
typedef struct kiln_group_norm_desc {
    kiln_head head;
    kiln_group_norm_kind kind;
    kiln_layout layout;
    int64_t batch, channels;
    int64_t pixels; /* the product of all spatial axes */
    int64_t groups; /* divides `channels`; default: 1, which an instance norm leaves as it is */
    double epsilon;
    kiln_activation activation;
    double slope;
    kiln_operand x;           /* [batch][pixels][channels] for NHWC, [batch][channels][pixels] for NCHW */
    kiln_operand gamma, beta; /* [channels]; each is optional */
    kiln_operand y;           /* as x; may be x */
} kiln_group_norm_desc;

KILN_API kiln_status kiln_group_norm(kiln_context *ctx, const kiln_group_norm_desc *desc);

static inline kiln_group_norm_desc kiln_group_norm_defaults(void)
{
    KILN_LINKED_DESC(kiln_group_norm, desc, KILN_OP_GROUP_NORM);
    desc.groups = 1;
    desc.epsilon = KILN_DEFAULT_EPSILON;
    desc.slope = KILN_DEFAULT_SLOPE;
    return desc;
}

typedef enum kiln_pool_kind { KILN_MAX_POOL = 0, KILN_AVERAGE_POOL = 1 } kiln_pool_kind;

/* The maximum or the average under a window, channel by channel. A maximum propagates NaN. */
typedef struct kiln_pool_desc {
    kiln_head head;
    kiln_pool_kind kind;
    kiln_layout layout;
    int64_t batch, channels;
    kiln_window window;
    bool count_padding; /* an average divides by the whole window, not by its part inside x */
    kiln_operand x, y;
    bool ceil_mode; /* round y's size up, as ONNX and PyTorch do; what then lies past the padding never counts */
} kiln_pool_desc;

static inline kiln_pool_desc kiln_pool_defaults(void)
{
    KILN_BLANK_DESC(kiln_pool_desc, desc, KILN_OP_POOL);
    desc.window = kiln_window_defaults();
    return desc;
}

KILN_API kiln_status kiln_pool(kiln_context *ctx, const kiln_pool_desc *desc);

/* A manifest bakes the first two as the operation "binary", and the others as "arithmetic". */
typedef enum kiln_binary_kind {
    KILN_ADD = 0,
    KILN_MULTIPLY = 1,
    KILN_SUBTRACT = 2, /* a - b */
    KILN_DIVIDE = 3,   /* a / b */
    KILN_MINIMUM = 4,  /* a NaN wins, here and in a maximum */
    KILN_MAXIMUM = 5
} kiln_binary_kind;

/* y = activation(a op b). Where one input's extent is 1, it is repeated, and y has the other's extent. */
typedef struct kiln_binary_desc {
    kiln_head head;
    kiln_binary_kind kind;
    int rank;
    int64_t shape[KILN_MAX_RANK];   /* of a */
    int64_t b_shape[KILN_MAX_RANK]; /* each as in `shape`, unless one of the two is 1 */
    kiln_activation activation;
    double slope;
    kiln_operand a, b, y; /* y may be an input that is not broadcast */
} kiln_binary_desc;

static inline kiln_binary_desc kiln_binary_defaults(void)
{
    KILN_BLANK_DESC(kiln_binary_desc, desc, KILN_OP_BINARY);
    desc.slope = KILN_DEFAULT_SLOPE;
    return desc;
}

KILN_API kiln_status kiln_binary(kiln_context *ctx, const kiln_binary_desc *desc);

/* Axis i of y is axis order[i] of x. */
typedef struct kiln_permute_desc {
    kiln_head head;
    int rank;
    int order[KILN_MAX_RANK];
    int64_t shape[KILN_MAX_RANK]; /* of x */
    kiln_operand x, y;
} kiln_permute_desc;

static inline kiln_permute_desc kiln_permute_defaults(void)
{
    KILN_BLANK_DESC(kiln_permute_desc, desc, KILN_OP_PERMUTE);
    return desc;
}

KILN_API kiln_status kiln_permute(kiln_context *ctx, const kiln_permute_desc *desc);

/* Nearest-neighbour upsampling by a whole factor on each spatial axis. */
typedef struct kiln_upsample_desc {
    kiln_head head;
    kiln_layout layout;
    int axes; /* default: 2 */
    int64_t batch, channels;
    int64_t input[KILN_MAX_AXES], factor[KILN_MAX_AXES];
    kiln_operand x, y;
} kiln_upsample_desc;

static inline kiln_upsample_desc kiln_upsample_defaults(void)
{
    KILN_BLANK_DESC(kiln_upsample_desc, desc, KILN_OP_UPSAMPLE);
    desc.axes = 2;
    return desc;
}

KILN_API kiln_status kiln_upsample(kiln_context *ctx, const kiln_upsample_desc *desc);

typedef enum kiln_resize_mode {
    KILN_RESIZE_NEAREST = 0,
    KILN_RESIZE_LINEAR = 1,
    KILN_RESIZE_CUBIC = 2
} kiln_resize_mode;

/* Where in x an output lies: ONNX's coordinate_transformation_mode. docs/images.md has the formulas. */
typedef enum kiln_resize_coordinates {
    KILN_HALF_PIXEL = 0,
    KILN_HALF_PIXEL_SYMMETRIC = 1,
    KILN_PYTORCH_HALF_PIXEL = 2,
    KILN_ALIGN_CORNERS = 3,
    KILN_ASYMMETRIC = 4,
    KILN_TF_HALF_PIXEL_FOR_NN = 5,
    KILN_TF_CROP_AND_RESIZE = 6
} kiln_resize_coordinates;

/* Which input is the nearest: ONNX's nearest_mode. */
typedef enum kiln_resize_rounding {
    KILN_ROUND_PREFER_FLOOR = 0,
    KILN_ROUND_PREFER_CEIL = 1,
    KILN_ROUND_FLOOR = 2,
    KILN_ROUND_CEIL = 3
} kiln_resize_rounding;

/* Resizes images to any size, as ONNX's Resize without antialiasing. */
typedef struct kiln_resize_desc {
    kiln_head head;
    kiln_layout layout;
    kiln_resize_mode mode;
    kiln_resize_coordinates coordinates;
    kiln_resize_rounding rounding; /* of KILN_RESIZE_NEAREST */
    int axes;                      /* default: 2 */
    int64_t batch, channels;
    int64_t input[KILN_MAX_AXES], output[KILN_MAX_AXES];
    double scale[KILN_MAX_AXES]; /* optional: zero means output / input; else input * scale is within 1 of output */
    double cubic_a;              /* of KILN_RESIZE_CUBIC; default: -0.75 */
    bool exclude_outside;        /* cubic taps outside x get no weight, where otherwise they repeat its edge */
    /* Of KILN_TF_CROP_AND_RESIZE. 0 is the first input and 1 the last, and those are the defaults. */
    double crop_start[KILN_MAX_AXES], crop_end[KILN_MAX_AXES];
    double extrapolation; /* the value of a crop's outputs that lie outside x */
    kiln_operand x, y;
} kiln_resize_desc;

KILN_API kiln_status kiln_resize(kiln_context *ctx, const kiln_resize_desc *desc);

static inline kiln_resize_desc kiln_resize_defaults(void)
{
    KILN_LINKED_DESC(kiln_resize, desc, KILN_OP_RESIZE);
    desc.axes = 2;
    desc.cubic_a = -0.75;
    desc.crop_end[0] = desc.crop_end[1] = desc.crop_end[2] = 1;
    return desc;
}

/* y[i] = w[ids[i]], or zeros for an id outside the table. */
typedef struct kiln_embedding_desc {
    kiln_head head;
    int64_t count, vocabulary, features;
    kiln_operand ids; /* [count] of KILN_I32 */
    kiln_operand w;   /* [vocabulary][features] */
    kiln_operand y;   /* [count][features] */
} kiln_embedding_desc;

static inline kiln_embedding_desc kiln_embedding_defaults(void)
{
    KILN_BLANK_DESC(kiln_embedding_desc, desc, KILN_OP_EMBEDDING);
    return desc;
}

KILN_API kiln_status kiln_embedding(kiln_context *ctx, const kiln_embedding_desc *desc);

/* x in y's dtype. A float is rounded once, to nearest even; to an integer it is truncated and saturates, and a NaN
 * gives zero. Between integers the low bits are kept. If either dtype is no float, a manifest bakes it as
 * "integer_cast". */
typedef struct kiln_cast_desc {
    kiln_head head;
    int64_t rows, columns; /* default: one row */
    kiln_operand x, y;     /* [rows][columns] */
} kiln_cast_desc;

static inline kiln_cast_desc kiln_cast_defaults(void)
{
    KILN_BLANK_DESC(kiln_cast_desc, desc, KILN_OP_CAST);
    desc.rows = 1;
    return desc;
}

KILN_API kiln_status kiln_cast(kiln_context *ctx, const kiln_cast_desc *desc);

typedef enum kiln_head_layout {
    KILN_HEADS_BATCHED = 0,    /* [batch][heads][sequence][head_size] */
    KILN_HEADS_INTERLEAVED = 1 /* [batch][sequence][heads * head_size], as a projection writes them */
} kiln_head_layout;

/* Where the heads of k or v lie, in elements, for a cache with room for more than `keys` rows. */
typedef struct kiln_head_strides {
    int64_t head;  /* zero: as the layout says; otherwise, whatever the layout, a row holds one head */
    int64_t batch; /* zero: each batch entry follows the one before it */
} kiln_head_strides;

/* y = softmax(scale * q * transpose(k) + mask) * v for each head; zeros where every key is masked.
 * Query i stands at position i + causal_offset among the keys. With `lengths` the queries are their sequence's last
 * tokens, so the position is that plus length - queries. */
typedef struct kiln_attention_desc {
    kiln_head head;
    kiln_head_layout layout;  /* of q, k, v and y */
    int64_t batch;            /* default: 1 */
    int64_t heads, key_heads; /* key_heads divides heads */
    int64_t queries, keys, head_size;
    double scale; /* default: 1 / sqrt(head_size) */
    bool causal;  /* a query sees no key after its position */
    int64_t causal_offset;
    kiln_operand q, k, v;
    kiln_operand mask; /* optional: [mask_batch][mask_heads][mask_queries][keys]; added to the scores, or KILN_BOOL and
                          true where a key is seen */
    kiln_operand y;    /* as q, with heads of value_size */

    int64_t value_size;               /* of a head of v and y; zero: head_size */
    int64_t mask_batch;               /* divides batch, and entry b takes entry b % mask_batch; zero: batch */
    int64_t mask_heads, mask_queries; /* heads and queries, or 1 to broadcast; zero: 1 */
    int64_t window;                   /* a query sees only keys less than this far from its position; zero: all */
    kiln_head_strides k_strides, v_strides;
    kiln_operand lengths;  /* optional: [batch] of KILN_I32. Keys from a sequence's length on are never read */
    int64_t length_offset; /* a sequence's length is its entry of `lengths` plus this; `keys` is then the capacity */
    bool mask_absorbs;     /* -65504 in an f16 mask absorbs the score, as the lowest f32 or bf16 always does */
} kiln_attention_desc;

KILN_API double kiln_attention_scale(int64_t head_size);

static inline kiln_attention_desc kiln_attention_defaults(int64_t heads, int64_t head_size)
{
    KILN_BLANK_DESC(kiln_attention_desc, desc, KILN_OP_ATTENTION);
    desc.batch = 1;
    desc.heads = desc.key_heads = heads;
    desc.head_size = head_size;
    desc.scale = kiln_attention_scale(head_size);
    return desc;
}

KILN_API kiln_status kiln_attention(kiln_context *ctx, const kiln_attention_desc *desc);

/* Sets every element of y, which may have any dtype. A float dtype rounds the value once, to nearest even, and an
 * integer one must hold it exactly. */
typedef struct kiln_fill_desc {
    kiln_head head;
    int64_t rows, columns; /* default: one row; several are needed only with a pitch */
    double value;
    kiln_operand y; /* [rows][columns] */
} kiln_fill_desc;

KILN_API kiln_status kiln_fill(kiln_context *ctx, const kiln_fill_desc *desc);

static inline kiln_fill_desc kiln_fill_defaults(void)
{
    KILN_LINKED_DESC(kiln_fill, desc, KILN_OP_FILL);
    desc.rows = 1;
    return desc;
}

/* What a copy finds outside x. The pictures extend the row a b c by two on each side. */
typedef enum kiln_border {
    KILN_NO_BORDER = 0,       /* nothing: a region that leaves x is refused */
    KILN_BORDER_CONSTANT = 1, /* v v a b c v v */
    KILN_BORDER_EDGE = 2,     /* a a a b c c c */
    KILN_BORDER_REFLECT = 3,  /* c b a b c b a */
    KILN_BORDER_WRAP = 4      /* b c a b c a b */
} kiln_border;

/* y[y_start + i] = x[start + i * step] along each axis, for every i in `shape`, in any dtype. That slices, flips,
 * broadcasts, pads, tiles and concatenates: docs/moves.md has the recipes. */
typedef struct kiln_copy_desc {
    kiln_head head;
    int rank;
    kiln_border border;
    int64_t x_shape[KILN_MAX_RANK];
    int64_t start[KILN_MAX_RANK]; /* a negative one lies before x; it does not count from the end */
    int64_t step[KILN_MAX_RANK];  /* default: 1; may be zero or negative */
    int64_t shape[KILN_MAX_RANK]; /* of the region, which is all of y unless `inserts` is set */
    double value;                 /* of a constant border, converted as kiln_fill does */
    bool inserts;                 /* the region is one part of y, and the rest of y stays as it is */
    int64_t y_shape[KILN_MAX_RANK], y_start[KILN_MAX_RANK]; /* only with `inserts` */
    kiln_operand x, y;
} kiln_copy_desc;

KILN_API kiln_status kiln_copy(kiln_context *ctx, const kiln_copy_desc *desc);

static inline kiln_copy_desc kiln_copy_defaults(void)
{
    KILN_LINKED_DESC(kiln_copy, desc, KILN_OP_COPY);
    for (int axis = 0; axis < KILN_MAX_RANK; axis++)
        desc.step[axis] = 1;
    return desc;
}

/* A copy of all of an x of this shape, to be changed into a slice or any other. */
static inline kiln_copy_desc kiln_copy_whole(int rank, const int64_t *x_shape)
{
    kiln_copy_desc desc = kiln_copy_defaults();
    desc.rank = rank;
    for (int axis = 0; axis < rank && axis < KILN_MAX_RANK; axis++)
        desc.x_shape[axis] = desc.shape[axis] = x_shape[axis];
    return desc;
}

/* Makes the region one part of a concatenation: along `axis`, from 0 to rank - 1, y has `y_extent` elements and the
 * part begins at `y_start`. Call it once `shape` is final. */
static inline void kiln_copy_into(kiln_copy_desc *desc, int axis, int64_t y_start, int64_t y_extent)
{
    desc->inserts = true;
    for (int each = 0; each < KILN_MAX_RANK; each++) {
        desc->y_shape[each] = each == axis ? y_extent : desc->shape[each];
        desc->y_start[each] = each == axis ? y_start : 0;
    }
}

typedef enum kiln_pixel_format {
    KILN_RGB = 0,  /* x[batch][height][3 * width] */
    KILN_BGR = 1,  /* the same */
    KILN_RGBA = 2, /* x[batch][height][4 * width]; the fourth byte is ignored */
    KILN_BGRA = 3, /* the same */
    KILN_NV12 = 4, /* x[batch][height + height / 2][width]: the rows of Y, then those of U and V in turn */
    KILN_NV12M = 5 /* the planes apart: x[batch][height][width] and chroma[batch][height / 2][width] */
} kiln_pixel_format;

typedef enum kiln_color_space { KILN_BT601 = 0, KILN_BT709 = 1 } kiln_color_space;

typedef enum kiln_fit {
    KILN_STRETCH = 0,           /* the picture fills y */
    KILN_LETTERBOX = 1,         /* it keeps its aspect ratio, and is centred between bars of pad_value */
    KILN_LETTERBOX_TOP_LEFT = 2 /* the same with one bar, below it or to its right */
} kiln_fit;

/* A camera's frames as a network's input: y = (bilinear resize(x) as RGB / 255 - mean) / stddev. */
typedef struct kiln_preprocess_desc {
    kiln_head head;
    kiln_pixel_format format;
    kiln_color_space color_space; /* of NV12 */
    bool full_range;              /* of NV12: black to white is 0 to 255, not 16 to 235 */
    bool to_bgr;                  /* y's channels are blue, green, red */
    kiln_fit fit;
    kiln_layout layout;    /* of y */
    int64_t batch;         /* default: 1 */
    int64_t height, width; /* of a frame, in pixels */
    int64_t out_height, out_width;
    int64_t channels;          /* of y; default: 3. Further ones are zero */
    double pad_value;          /* the bars' grey, from 0 to 255, which is normalised too; default: 114 */
    double mean[3], stddev[3]; /* of y's channels; default: 0 and 1 */
    kiln_operand x, chroma;    /* KILN_U8, so a pitch is in bytes; chroma is only for KILN_NV12M */
    kiln_operand y;
} kiln_preprocess_desc;

KILN_API kiln_status kiln_preprocess(kiln_context *ctx, const kiln_preprocess_desc *desc);

static inline kiln_preprocess_desc kiln_preprocess_defaults(void)
{
    KILN_LINKED_DESC(kiln_preprocess, desc, KILN_OP_PREPROCESS);
    desc.batch = 1;
    desc.channels = 3;
    desc.pad_value = 114;
    desc.stddev[0] = desc.stddev[1] = desc.stddev[2] = 1;
    return desc;
}

/* Where the picture lies in y. A point (u, v) of y is ((u - left) / scale_x, (v - top) / scale_y) in the frame. */
typedef struct kiln_placement {
    int64_t left, top, width, height;
    double scale_x, scale_y;
} kiln_placement;

typedef struct kiln_preprocess_info {
    kiln_placement picture;
    char error[KILN_ERROR_SIZE]; /* why it was refused */
} kiln_preprocess_info;

/* Validates the descriptor's attributes and places the picture. Needs no device and no operand. */
KILN_API kiln_status kiln_preprocess_inspect(const kiln_preprocess_desc *desc, kiln_preprocess_info *info);

/* y[o][i][j] = x[o][indices[i]][j], in any dtype. A negative index counts from the end, and one that is still outside x
 * gives zeros. Rows are `inner` long, or run along the middle axis if inner is 1. */
typedef struct kiln_gather_desc {
    kiln_head head;
    int64_t outer, extent, inner; /* default: outer and inner are 1 */
    int64_t count;
    bool per_element;     /* each element has an index of its own: y[o][i][j] = x[o][indices[o][i][j]][j] */
    kiln_operand x;       /* [outer][extent][inner] */
    kiln_operand indices; /* [count], or as y with per_element; KILN_I32 or KILN_I64 */
    kiln_operand y;       /* [outer][count][inner] */
} kiln_gather_desc;

KILN_API kiln_status kiln_gather(kiln_context *ctx, const kiln_gather_desc *desc);

static inline kiln_gather_desc kiln_gather_defaults(void)
{
    KILN_LINKED_DESC(kiln_gather, desc, KILN_OP_GATHER);
    desc.outer = desc.inner = 1;
    return desc;
}

typedef enum kiln_pairing {
    KILN_PAIRS_HALF_SPLIT = 0, /* pair i is the elements i and i + pairs, as in GPT-NeoX and Hugging Face's Llama */
    KILN_PAIRS_INTERLEAVED = 1 /* pair i is the elements 2i and 2i + 1, as in GPT-J */
} kiln_pairing;

/* Rotary embedding. Pair i of each head, (a, b), becomes (a c - b s, b c + a s), with c = cos[p][i] and s = sin[p][i].
 * Token t of sequence b has the position p = lengths[b] + position + t. If the tables lack it, its pairs become NaN. */
typedef struct kiln_rotary_desc {
    kiln_head head;
    kiln_head_layout layout; /* of x and y */
    kiln_pairing pairing;
    int64_t batch; /* default: 1 */
    int64_t heads, tokens, head_size;
    int64_t pairs;     /* the first 2 * pairs elements of a head rotate, and the others are copied */
    int64_t positions; /* that the tables have */
    int64_t position;
    kiln_operand x;
    kiln_operand cos, sin; /* [positions][pairs] of KILN_F32 */
    kiln_operand lengths;  /* optional: [batch] of KILN_I32, the tokens that each sequence has before these */
    kiln_operand y;        /* may be x */
} kiln_rotary_desc;

KILN_API kiln_status kiln_rotary(kiln_context *ctx, const kiln_rotary_desc *desc);

static inline kiln_rotary_desc kiln_rotary_defaults(void)
{
    KILN_LINKED_DESC(kiln_rotary, desc, KILN_OP_ROTARY);
    desc.batch = 1;
    return desc;
}

/* Copies token t of sequence b of k and v to row lengths[b] + position + t of their caches. A token that has no row
 * there is dropped. The rest of the caches, and the lengths, stay as they are. */
typedef struct kiln_cache_append_desc {
    kiln_head head;
    kiln_head_layout layout; /* of k and v, and of caches that have no strides */
    int64_t batch;           /* default: 1 */
    int64_t heads, tokens, head_size;
    int64_t value_size; /* of a head of v; zero: head_size */
    int64_t capacity;   /* rows for each head of a cache */
    int64_t position;
    kiln_head_strides k_strides, v_strides; /* of the caches, as kiln_attention takes them */
    kiln_operand k, v;
    kiln_operand lengths; /* optional: [batch] of KILN_I32, the tokens that each sequence has before these */
    kiln_operand k_cache, v_cache;
} kiln_cache_append_desc;

KILN_API kiln_status kiln_cache_append(kiln_context *ctx, const kiln_cache_append_desc *desc);

static inline kiln_cache_append_desc kiln_cache_append_defaults(void)
{
    KILN_LINKED_DESC(kiln_cache_append, desc, KILN_OP_CACHE_APPEND);
    desc.batch = 1;
    return desc;
}

/* ---- Operations on 8-bit integers; see docs/quantization.md ---- */

/* What the integers of an I8 or U8 tensor stand for: real = (integer - zero) * scale. */
typedef struct kiln_scaling {
    double scale; /* default: 1 */
    int zero;
} kiln_scaling;

/* How an integer layer gets from its sums to y:
 *
 *     sum = the sum of (x - x.zero) * (w - w_zero), exact in 32 bits
 *     y = quantize(activation(sum * x.scale * w_scale + bias + dequantize(residual)))
 *
 * x is I8 or U8, and w is I8. A y of I8 or U8 is rounded with ties to even, and saturates. A y of F16, BF16 or F32 is
 * not quantised, and a y of I32 gets the sums alone. The residual has y's dtype. Every tensor here is optional. */
typedef struct kiln_quantization {
    kiln_scaling x, residual, y;
    kiln_scaling inner;   /* default: a scale of 0. Any other quantises to x's dtype, and back, after the bias */
    kiln_operand w_scale; /* [outputs] of F32; default: 1 */
    kiln_operand w_zero;  /* [outputs] of I8; default: 0 */
    kiln_operand
        w_sums; /* [outputs] of I32: each output's sum of w. Where x has a zero point, it is faster with them */
    kiln_operand device_x_scale, device_x_zero; /* [1] of F32 and of x's dtype: each is read in place of x's own */
} kiln_quantization;

static inline kiln_quantization kiln_quantization_defaults(void)
{
    kiln_quantization quantization;
    memset(&quantization, 0, sizeof quantization);
    quantization.x.scale = quantization.residual.scale = quantization.y.scale = 1;
    return quantization;
}

/* kiln_linear in integers. */
typedef struct kiln_qlinear_desc {
    kiln_head head;
    int64_t batch, in_features, out_features;
    kiln_activation activation;
    double slope;
    bool residual_after;
    kiln_quantization quantization;
    kiln_operand x;        /* [batch][in_features] */
    kiln_operand w;        /* [out_features][in_features] */
    kiln_operand bias;     /* [out_features] of F32; optional */
    kiln_operand residual; /* as y; optional; may be y */
    kiln_operand y;        /* [batch][out_features] */
} kiln_qlinear_desc;

KILN_API kiln_status kiln_qlinear(kiln_context *ctx, const kiln_qlinear_desc *desc);

static inline kiln_qlinear_desc kiln_qlinear_defaults(void)
{
    KILN_LINKED_DESC(kiln_qlinear, desc, KILN_OP_QLINEAR);
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.quantization = kiln_quantization_defaults();
    return desc;
}

/* kiln_conv in integers, with channels last. The padding reads as x's zero point. */
typedef struct kiln_qconv_desc {
    kiln_head head;
    int64_t batch, in_channels, out_channels;
    int64_t groups; /* default: 1 */
    kiln_window window;
    kiln_activation activation;
    double slope;
    bool residual_after;
    kiln_quantization quantization;
    kiln_operand x;
    kiln_operand w;        /* packed: [out][filter...][in / groups] */
    kiln_operand bias;     /* [out_channels] of F32; optional */
    kiln_operand residual; /* as y; optional; may be y */
    kiln_operand y;
} kiln_qconv_desc;

KILN_API kiln_status kiln_qconv(kiln_context *ctx, const kiln_qconv_desc *desc);

static inline kiln_qconv_desc kiln_qconv_defaults(void)
{
    KILN_LINKED_DESC(kiln_qconv, desc, KILN_OP_QCONV);
    desc.groups = 1;
    desc.window = kiln_window_defaults();
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.quantization = kiln_quantization_defaults();
    return desc;
}

/* kiln_matmul in integers. In `quantization`, a is x and b is w, and w_sums is [batch * n]. */
typedef struct kiln_qmatmul_desc {
    kiln_head head;
    int64_t batch; /* default: 1 */
    int64_t m, n, k;
    bool transpose_b; /* b is [batch][n][k], which is much the faster */
    kiln_quantization quantization;
    kiln_operand a; /* [batch][m][k] */
    kiln_operand b; /* [batch][k][n] */
    kiln_operand y; /* [batch][m][n] */
} kiln_qmatmul_desc;

KILN_API kiln_status kiln_qmatmul(kiln_context *ctx, const kiln_qmatmul_desc *desc);

static inline kiln_qmatmul_desc kiln_qmatmul_defaults(void)
{
    KILN_LINKED_DESC(kiln_qmatmul, desc, KILN_OP_QMATMUL);
    desc.batch = 1;
    desc.quantization = kiln_quantization_defaults();
    return desc;
}

/* y = quantize(activation(dequantize(a) + dequantize(b))). A y of floats is not quantised. */
typedef struct kiln_qadd_desc {
    kiln_head head;
    int64_t rows, columns; /* default: one row */
    kiln_activation activation;
    double slope;
    kiln_scaling a_scaling, b_scaling, y_scaling;
    kiln_operand a; /* [rows][columns] of I8 or U8 */
    kiln_operand b; /* as a; optional, so that a alone can be rescaled or dequantised */
    kiln_operand y; /* I8, U8, F16, BF16 or F32; one of bytes may be a or b */
} kiln_qadd_desc;

KILN_API kiln_status kiln_qadd(kiln_context *ctx, const kiln_qadd_desc *desc);

static inline kiln_qadd_desc kiln_qadd_defaults(void)
{
    KILN_LINKED_DESC(kiln_qadd, desc, KILN_OP_QADD);
    desc.rows = 1;
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.a_scaling.scale = desc.b_scaling.scale = desc.y_scaling.scale = 1;
    return desc;
}

/* y = quantize(the mean of dequantize(x) over each image's pixels): global average pooling, with channels last. */
typedef struct kiln_qmean_desc {
    kiln_head head;
    int64_t batch, pixels, channels; /* `batch` defaults to 1; at most 65,536 pixels */
    kiln_scaling x_scaling, y_scaling;
    kiln_operand x; /* [batch][pixels][channels] of I8 or U8 */
    kiln_operand y; /* [batch][channels] of I8 or U8 */
} kiln_qmean_desc;

KILN_API kiln_status kiln_qmean(kiln_context *ctx, const kiln_qmean_desc *desc);

static inline kiln_qmean_desc kiln_qmean_defaults(void)
{
    KILN_LINKED_DESC(kiln_qmean, desc, KILN_OP_QMEAN);
    desc.batch = 1;
    desc.x_scaling.scale = desc.y_scaling.scale = 1;
    return desc;
}

/* A network's first layer, from a picture as frameworks hold it: a convolution of three channels with a stride of 2,
 * y = pool(activation(sum * w_scale + bias)). x is rounded to w's dtype as it is read.
 *
 * With a w of I8, x is quantised to y's dtype by x_scaling. The sum is then that of (x - zero) * w, which is exact,
 * times x_scaling.scale. y is quantised by y_scaling.
 *
 * An infinity or a NaN in x may also spoil the result whose window ends just before it. */
typedef struct kiln_first_layer_desc {
    kiln_head head;
    int64_t batch, height, width; /* default: a batch of 1 */
    int64_t out_channels;
    int64_t filter;                /* its height and its width: at most 11 */
    int64_t pad_before, pad_after; /* on both axes */
    bool pools;                    /* a 3 x 3 max pool follows, with a stride of 2 and a padding of 1 */
    kiln_activation activation;
    double slope;
    kiln_scaling x_scaling, y_scaling;
    kiln_operand x; /* [batch][3][height][width] of F32 */
    kiln_operand w; /* [out_channels][filter][filter, rounded up to even][4] of F16, BF16 or I8, padded with zeros */
    kiln_operand w_scale; /* optional [out_channels] of F32, like the next */
    kiln_operand bias;
    kiln_operand y; /* [batch][rows][columns][out_channels] of w's dtype, or of U8 with a w of I8 */
} kiln_first_layer_desc;

KILN_API kiln_status kiln_first_layer(kiln_context *ctx, const kiln_first_layer_desc *desc);

static inline kiln_first_layer_desc kiln_first_layer_defaults(void)
{
    KILN_LINKED_DESC(kiln_first_layer, desc, KILN_OP_FIRST_LAYER);
    desc.batch = 1;
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.x_scaling.scale = desc.y_scaling.scale = 1;
    return desc;
}

/* y = x / scale, rounded with ties to even, + zero, saturated: ONNX's QuantizeLinear and DynamicQuantizeLinear. */
typedef struct kiln_quantize_desc {
    kiln_head head;
    int64_t rows, columns; /* default: one row */
    bool dynamic;          /* find the scaling from the range of all of x, and write it to `scale` and `zero` */
    kiln_scaling y_scaling;
    kiln_operand x;           /* [rows][columns] of F32, F16 or BF16 */
    kiln_operand scale, zero; /* [1] of F32 and of y's dtype; only if dynamic */
    kiln_operand y;           /* I8 or U8 */
} kiln_quantize_desc;

KILN_API kiln_status kiln_quantize(kiln_context *ctx, const kiln_quantize_desc *desc);

static inline kiln_quantize_desc kiln_quantize_defaults(void)
{
    KILN_LINKED_DESC(kiln_quantize, desc, KILN_OP_QUANTIZE);
    desc.rows = 1;
    desc.y_scaling.scale = 1;
    return desc;
}

/* ---- Operations on weights of 4 or 8 bits; see docs/packed-weights.md ---- */

/* A matrix in which weight = (q - zero) * scale, rounded to the dtype of the scales. Each group of neighbours in a row
 * has one scale and one zero point. kiln_pack_weights fills the three tensors. */
typedef struct kiln_packed_weights {
    int bits;            /* of each q: 4 (default) or 8 */
    int64_t group_size;  /* a multiple of 32; default: 32 */
    kiln_operand words;  /* [rows][kiln_packed_words] of I32 */
    kiln_operand scales; /* [rows][kiln_packed_groups] of F16 or BF16 */
    kiln_operand zeros;  /* as scales, of U8; optional; default: 8 for 4 bits, and 128 for 8 */
} kiln_packed_weights;

static inline kiln_packed_weights kiln_packed_weights_defaults(void)
{
    kiln_packed_weights w;
    memset(&w, 0, sizeof w);
    w.bits = 4;
    w.group_size = 32;
    return w;
}

/* The words and the groups in a row of so many weights. */
static inline int64_t kiln_packed_words(const kiln_packed_weights *w, int64_t columns)
{
    return (columns + 31) / 32 * w->bits;
}

static inline int64_t kiln_packed_groups(const kiln_packed_weights *w, int64_t columns)
{
    return (columns + w->group_size - 1) / w->group_size;
}

/* Quantises source[rows][columns], of F32, F16 or BF16, into the tensors of `w`. Here all operands are in the HOST's
 * memory; it needs no handle and no device. `error` is NULL, or has KILN_ERROR_SIZE bytes for the cause of a refusal.
 */
KILN_API kiln_status kiln_pack_weights(const kiln_packed_weights *w, kiln_operand source, int64_t rows, int64_t columns,
                                       char *error);

/* kiln_linear with packed weights. */
typedef struct kiln_packed_linear_desc {
    kiln_head head;
    int64_t batch, in_features, out_features;
    kiln_activation activation;
    double slope;
    bool residual_after;
    kiln_operand x;        /* [batch][in_features] of the scales' dtype */
    kiln_packed_weights w; /* [out_features][in_features] */
    kiln_operand bias;     /* [out_features] of y's dtype; optional */
    kiln_operand residual; /* as y; optional; may be y */
    kiln_operand y;        /* [batch][out_features]; may be F32 */
} kiln_packed_linear_desc;

KILN_API kiln_status kiln_packed_linear(kiln_context *ctx, const kiln_packed_linear_desc *desc);

static inline kiln_packed_linear_desc kiln_packed_linear_defaults(void)
{
    KILN_LINKED_DESC(kiln_packed_linear, desc, KILN_OP_PACKED_LINEAR);
    desc.slope = KILN_DEFAULT_SLOPE;
    desc.w = kiln_packed_weights_defaults();
    return desc;
}

/* kiln_embedding with packed weights, which a tied kiln_packed_linear can share. */
typedef struct kiln_packed_embedding_desc {
    kiln_head head;
    int64_t count, vocabulary, features;
    kiln_operand ids;      /* [count] of KILN_I32 */
    kiln_packed_weights w; /* [vocabulary][features] */
    kiln_operand y;        /* [count][features] of the scales' dtype */
} kiln_packed_embedding_desc;

KILN_API kiln_status kiln_packed_embedding(kiln_context *ctx, const kiln_packed_embedding_desc *desc);

static inline kiln_packed_embedding_desc kiln_packed_embedding_defaults(void)
{
    KILN_LINKED_DESC(kiln_packed_embedding, desc, KILN_OP_PACKED_EMBEDDING);
    desc.w = kiln_packed_weights_defaults();
    return desc;
}

/* ---- Fused layers for one token or a few; see docs/decoding.md ---- */

/* z = rms_norm(x) * transpose(w) + bias, and y = z + residual. The weights are `w`, or else `packed`. */
typedef struct kiln_decode_linear_desc {
    kiln_head head;
    int64_t batch; /* default: 1 */
    int64_t in_features, out_features;
    bool gated;                 /* w has twice the rows, and z becomes silu(its first half) * its second half */
    double epsilon;             /* of the norm; default: 1e-5 */
    kiln_operand x;             /* [batch][in_features] of F16 or BF16 */
    kiln_operand gamma;         /* [in_features]; optional: without it there is no norm */
    kiln_operand w;             /* [out_features][in_features], if packed.bits is zero */
    kiln_packed_weights packed; /* default: zero bits */
    kiln_operand bias;          /* one for each row of the weights, of y's dtype; optional */
    kiln_operand residual;      /* as y; optional; may be y */
    kiln_operand y;             /* [batch][out_features]; may be F32 */
} kiln_decode_linear_desc;

KILN_API kiln_status kiln_decode_linear(kiln_context *ctx, const kiln_decode_linear_desc *desc);

static inline kiln_decode_linear_desc kiln_decode_linear_defaults(void)
{
    KILN_LINKED_DESC(kiln_decode_linear, desc, KILN_OP_DECODE_LINEAR);
    desc.batch = 1;
    desc.epsilon = 1e-5;
    desc.packed.group_size = kiln_packed_weights_defaults().group_size;
    return desc;
}

/* rms_norm(x) * transpose(w) + bias gives the heads of q, then those of k, and then those of v. Whole heads of q and k
 * turn as in kiln_rotary, and k and v go into their caches as in kiln_cache_append. */
typedef struct kiln_decode_qkv_desc {
    kiln_head head;
    kiln_pairing pairing;
    int64_t batch, tokens; /* default: 1 and 1 */
    int64_t in_features, heads, key_heads, head_size;
    int64_t capacity; /* rows for each head of a cache, and positions that the tables have */
    int64_t position;
    double epsilon;                /* of the norm; default: 1e-5 */
    kiln_operand x;                /* [batch][tokens][in_features] of F16 or BF16 */
    kiln_operand gamma;            /* [in_features]; optional: without it there is no norm */
    kiln_operand w;                /* [(heads + 2 * key_heads) * head_size][in_features], if packed.bits is zero */
    kiln_packed_weights packed;    /* default: zero bits */
    kiln_operand bias;             /* one for each row of the weights; optional */
    kiln_operand cos, sin;         /* [capacity][head_size / 2] of KILN_F32 */
    kiln_operand lengths;          /* optional: [batch] of KILN_I32, the tokens that each sequence has before these */
    kiln_operand k_cache, v_cache; /* [batch][key_heads][capacity][head_size] */
    kiln_operand q;                /* [batch][tokens][heads * head_size] */
} kiln_decode_qkv_desc;

KILN_API kiln_status kiln_decode_qkv(kiln_context *ctx, const kiln_decode_qkv_desc *desc);

static inline kiln_decode_qkv_desc kiln_decode_qkv_defaults(void)
{
    KILN_LINKED_DESC(kiln_decode_qkv, desc, KILN_OP_DECODE_QKV);
    desc.batch = desc.tokens = 1;
    desc.epsilon = 1e-5;
    desc.packed.group_size = kiln_packed_weights_defaults().group_size;
    return desc;
}

/* ---- Any descriptor, by its head ---- */

/* The same as the operation's own function. */
KILN_API kiln_status kiln_run(kiln_context *ctx, const kiln_head *desc);

/* One kernel of a bundle in one cell. The runtime owns this and the structs below, which may grow at the end. */
typedef struct kiln_kernel_info {
    const char *operation;
    const char *kind, *layout; /* the operation's class and layout; "" if it has none */
    const char *activation, *precision, *target;
    const char *variant; /* "general" takes any valid problem */
    const char *name;    /* of the entry point */
    int threads, registers, shared_bytes;
    int resident_blocks; /* how many fit one multiprocessor */
    bool can_split;      /* it can divide its sums among blocks, at the price of scratch and a second launch */
} kiln_kernel_info;

/* A kernel that was considered for one problem. */
typedef struct kiln_candidate {
    kiln_kernel_info kernel;
    int step; /* which of the call's steps it is for, from 0 */
    bool chosen;
    const char *refusal; /* the requirement that the problem fails; NULL if it applies, and then: */
    int64_t blocks;      /* in each split */
    int splits;
    double tile_share; /* tile efficiency: the share of the tiles' area that lies inside the problem */
    double wave_share; /* wave efficiency: the share of the waves' slots that get a block */
    double cycles;     /* modelled, and only good for comparing candidates; 0 without a cost */
    bool has_cost;     /* if not, order decides: the first tuned variant that applies wins, and else "general" */
    bool forced;       /* kiln_force_variant asks for it */
    bool tuned;        /* a tuning file names it, with these splits, for this problem on this device */
    const char *shape; /* the problem as a tuning file tells it from others; only while kiln_explain visits */
} kiln_candidate;

typedef struct kiln_plan {
    size_t scratch_bytes;
    int step_count;                     /* 0 for an empty problem */
    const kiln_candidate *const *steps; /* what runs, in order */
} kiln_plan;

/* Does all of the call but the launch. Afterwards the call never loads, allocates or waits, so it can be captured, as
 * long as only its pointers change and they keep their alignment (up to 16 bytes). `plan` may be NULL; it stays valid
 * until the handle's next call. */
KILN_API kiln_status kiln_prepare(kiln_context *ctx, const kiln_head *desc, const kiln_plan **plan);

/* Checks the descriptor and visits every variant that was considered for it. Loads nothing. */
KILN_API kiln_status kiln_explain(kiln_context *ctx, const kiln_head *desc,
                                  void (*visit)(const kiln_candidate *candidate, void *user), void *user);

/* A hint: the next operation that runs also starts `rows` runs of `row_bytes`, `pitch_bytes` apart, on their way to L2
 * as its kernel ends. It suits the weights of the layer after that one; about 448 KB arrive between two launches on an
 * Orin Nano. Only linear layers, matmul, convolutions, kiln_norm and attention act on it. No result depends on it, and
 * no address faults. */
#define KILN_MAX_PREFETCH_BYTES (1 << 26)
KILN_API kiln_status kiln_prefetch(kiln_context *ctx, const void *data, size_t rows, size_t row_bytes,
                                   size_t pitch_bytes);

/* For tests and tuning: a step whose cell has this variant uses it, or is refused if it does not apply. `splits` asks
 * a variant that can split for at most so many parts; 0 leaves that to the cost rule. NULL ends the forcing.
 * "CLASS:VARIANT", as in "pointwise:general", forces only the step of that class. */
KILN_API kiln_status kiln_force_variant(kiln_context *ctx, const char *variant, int splits);

/* Writes a manifest of the cells and tuned variants that the handle has run or prepared, as snprintf does: the result
 * is the length of the whole text, and at most `size` bytes are written. */
KILN_API size_t kiln_recorded_manifest(const kiln_context *ctx, char *text, size_t size);

/* From now on the handle notes each distinct problem of a built-in operation that it runs or prepares. That takes host
 * memory and slows each call, so it is meant for a run whose purpose is the list. */
KILN_API kiln_status kiln_record_problems(kiln_context *ctx);

/* Writes that list as `kiln tune` and `kiln bench` read it, in the manner of kiln_recorded_manifest. */
KILN_API size_t kiln_recorded_problems(const kiln_context *ctx, char *text, size_t size);

/* ---- A user's own operations. The code that kiln-gen writes into kiln_bundle.h uses these; programs need not. ---- */

#define KILN_MAX_ARGS_SIZE 4096 /* bytes in a kernel's argument block */

/* The arguments of kiln_run_template. */
typedef struct kiln_user_call {
    const char *operation, *kind, *layout;
    kiln_dtype dtype;
    kiln_activation activation;
    double slope;
    void *args;
    size_t args_size;
} kiln_user_call;

/* How a descriptor with the op KILN_OP_USER starts. `describe` fills `call`, and the block that call->args points to.
 */
typedef struct kiln_user_head {
    kiln_head head;
    void (*describe)(const kiln_head *desc, kiln_user_call *call);
} kiln_user_head;

/* Runs a user's own template on its argument block, or only prepares it if `prepare_only` is not NULL. */
KILN_API kiln_status kiln_run_template(kiln_context *ctx, const char *operation, const char *kind, const char *layout,
                                       kiln_dtype dtype, kiln_activation activation, double slope, void *args,
                                       size_t size, const kiln_plan **prepare_only);

/* ---- A manifest's expressions. Programs need only KILN_AS_Y; the rest is for the code in kiln_bundle.h. ---- */

/* The default of each extent of an expression's input: it is y's. The other choice is 1, which broadcasts. */
#define KILN_AS_Y INT64_C(-1)

typedef struct kiln_expression_tensor {
    const char *name;
    uint32_t offset, shape_offset; /* in the descriptor; no tensor of an epilogue has a shape */
    bool is_per_channel;
} kiln_expression_tensor;

/* Describes the descriptor of one expression, alone or as the epilogue of a layer. */
struct kiln_call;
typedef struct kiln_expression {
    const char *function; /* "kiln_", then the operation's name */
    bool (*submit)(struct kiln_call *call, const kiln_head *desc);
    uint32_t desc_size;
    uint32_t layer_offset;       /* of the layer's descriptor; if there is no layer, of the rank */
    uint32_t layer_args_size[2]; /* what precedes the expression's arguments in a GEMM, and in other convolutions */
    uint32_t scalars_offset, scalar_count;
    uint32_t tensor_count, signature_count;
    const kiln_expression_tensor *tensors; /* the inputs; then y, unless it is the layer's */
    const kiln_dtype *signatures;          /* rows of a precision's dtype and then each tensor's */
    const char *const *scalar_names;
} kiln_expression;

/* How a descriptor with the op KILN_OP_EXPRESSION starts. */
typedef struct kiln_expression_head {
    kiln_head head;
    const kiln_expression *expression;
} kiln_expression_head;

/* As kiln_run, but it links no other operation into the program. */
KILN_API kiln_status kiln_run_expression(kiln_context *ctx, const kiln_expression *expression, const kiln_head *desc);

/* The choices for kiln_expression.submit. */
KILN_API bool kiln_submit_expression(struct kiln_call *call, const kiln_head *desc);
KILN_API bool kiln_submit_linear_expression(struct kiln_call *call, const kiln_head *desc);
KILN_API bool kiln_submit_conv_expression(struct kiln_call *call, const kiln_head *desc);

/* ---- What a bundle holds ---- */

typedef struct kiln_target_info {
    const char *bundle; /* its name */
    const char *name;
    const char *assembler; /* the ptxas release */
    int driver;            /* the oldest that loads it: 12000 for CUDA 12.0 */
    int kernels;
    size_t bytes;
    const char *templates_digest; /* changes with the code of Kiln's templates; NULL for a bundle of format 1 */
} kiln_target_info;

/* Each fails with KILN_BAD_BUNDLE, and visits nothing, if the bundle is of a format that this runtime cannot read. */
KILN_API kiln_status kiln_each_target(const kiln_bundle *bundle,
                                      void (*visit)(const kiln_target_info *target, void *user), void *user);
KILN_API kiln_status kiln_each_kernel(const kiln_bundle *bundle,
                                      void (*visit)(const kiln_kernel_info *kernel, void *user), void *user);

#ifdef __cplusplus
}
#endif

#endif

/* A trial holds one problem at a time against its reference. A test makes the problem's tensors, works out what y
 * should be, and has it judged:
 *
 *     kiln_softmax_desc d = kiln_softmax_defaults();
 *     ...
 *     const struct tensor *x = input(t, &d.x, d.rows, d.columns);
 *     struct bounded *want = output(t, &d.y, d.rows, d.columns);
 *     ... fill want[] from x->values[] ...
 *     judge(t, &d.head, "%d rows of %d", rows, columns);
 *
 * Outputs, gaps and guards start as poison. Inputs end where their allocation does, so that the simulator sees a read
 * past the end. The numbers are drawn from the seed, the target and the test's name. */
#ifndef KILN_TESTS_TRIAL_H
#define KILN_TESTS_TRIAL_H

#include "reference/bounds.h"
#include "sim/kiln_sim.h"
#include "suite.h"

enum { MAX_TENSORS = 20 };

/* A tensor of one row never has a pitch: give a packed operand, such as a filter, as one row. */
struct tensor {
    kiln_operand operand;
    int64_t rows, columns, count;
    double *values;       /* packed, and exact in the dtype; NULL for a fresh output */
    struct bounded *want; /* what an output should hold, packed; NULL for an input */
    kiln_operand allocation;
    size_t start; /* of the operand in the allocation, in bytes */

    /* The host's image of the allocation is the same, except that it keeps only 16 bytes of a FAR_ROWS gap. */
    size_t image_bytes, image_row_bytes;
};

enum placement {
    PACKED,       /* aligned, without gaps */
    ALIGNED_GAPS, /* pointers and gaps are multiples of 16 bytes */
    EVEN_GAPS,    /* multiples of two elements */
    SCATTERED,    /* any */
    PLACEMENT_COUNT,
    ODD_POINTER, /* packed, but tensor number `odd_one` starts one element late */
    ODD_PITCH,   /* packed, but that tensor has a gap of one element */
    FAR_ROWS,    /* packed, but that tensor's last row lies past 2^32 bytes, in memory that is mostly untouched */
    PADDED_ROWS, /* every row starts on a multiple of 16 bytes, whatever its length */
    SHIFTED      /* packed, and each tensor starts as many elements late as `shifts` says */
};

enum variants {
    EVERY_VARIANT, /* each that accepts the problem; one that can split also with several splits */
    NEW_VARIANTS   /* the runtime's choice, and any other whose kernel this suite has not launched yet */
};

/* The tensors that are f32 beside 16-bit data. */
enum mixture { UNMIXED, F32_BIAS, F32_BIAS_AND_OUTPUT };

struct trial {
    kiln_context *ctx;

    /* A test sets these, and they hold until it sets them again. */
    kiln_dtype dtype; /* of the tensors made next */
    kiln_math math;
    enum mixture mixture;
    kiln_dtype integer_output; /* that of y, in a precision of the integer layers */
    enum placement placement;
    int odd_one;
    int shifts[MAX_TENSORS];
    size_t far_row_bytes; /* the pitch that FAR_ROWS gives, if not 0 */
    enum variants variants;
    const char *family; /* if set, only variants whose names start with it are forced */
    bool twice;         /* run again, and require the same bits */

    /* A sweep sets these. */
    struct kernel *kernels;
    const struct kernel *kernel;   /* the one of those that judge runs; it passes over a problem that this refuses */
    char refusal[KILN_ERROR_SIZE]; /* the latest reason for that */
    bool bare; /* the problem is large and tests only where tiles go, so no activation or residual is drawn */

    kiln_sim_counters *counters; /* if set, receives the simulator's for each run that is not split */

    const struct test *test;
    uint64_t random;
    struct tensor tensors[MAX_TENSORS], *y; /* the latest output */
    int tensor_count;
    int judged, lacking; /* problems that were run, and that were skipped */
};

/* ---- trial.c ---- */

int open_shared_handle(void **state);
int close_shared_handle(void **state);

/* Skips the test, unless the bundle should be complete, if it lacks such a cell. NULL matches anything. */
void require_cell(const char *operation, const char *precision, const char *activation);

/* So many tiles give each block of any persistent kernel more than two. Skips the test on a large device, where the
 * reference would take too long. */
int64_t tiles_for_several_waves(const struct trial *t);

int64_t draw(struct trial *t, int64_t min, int64_t max);
double draw_uniform(struct trial *t, double min, double max);
double draw_normal(struct trial *t);

#define assert_ok(ctx, call) require_status(ctx, call, KILN_OK, NULL, #call)
#define assert_refused(ctx, call, status, sentence) require_status(ctx, call, status, sentence, #call)
void require_status(const kiln_context *ctx, kiln_status got, kiln_status want, const char *sentence, const char *call);

/* Spoils a copy of `good`, named d, with a statement, and checks that it is refused and y left as uploaded. */
#define assert_refusal(t, good, spoil, status, sentence)                                 \
    do {                                                                                 \
        __typeof__(good) d = good;                                                       \
        spoil;                                                                           \
        require_status((t)->ctx, kiln_run((t)->ctx, &d.head), status, sentence, #spoil); \
        assert_true(is_as_uploaded(t, (t)->y));                                          \
    } while (0)

/* ---- precisions.c ---- */

enum precisions {
    F32 = 1,
    F16 = 2,
    BF16 = 4,
    F64 = 8,
    TF32 = 16,
    F16_BIAS32 = 32,
    BF16_BIAS32 = 64,
    F16_OUT32 = 128,
    BF16_OUT32 = 256,
    I32 = 1 << 9,
    I64 = 1 << 10,
    U8 = 1 << 11,
    I8 = 1 << 12,
    BOOL = 1 << 13,
    BYTES_TO_BYTES = 1 << 14,
    BYTES_TO_FLOATS = 1 << 15,
    BYTES_TO_SUMS = 1 << 16,
    INTEGER_LAYERS = BYTES_TO_BYTES | BYTES_TO_FLOATS | BYTES_TO_SUMS,
    BYTE_DTYPES = U8 | I8,
    INTEGER_DTYPES = I32 | I64 | U8 | I8 | BOOL,
    BIAS32 = F16_BIAS32 | BF16_BIAS32,
    OUT32 = F16_OUT32 | BF16_OUT32,
    MODEL_DTYPES = F32 | F16 | BF16,
    ALL_DTYPES = MODEL_DTYPES | F64,
    ALL_PRECISIONS = ALL_DTYPES | TF32,
    ALL_AND_MIXED = ALL_PRECISIONS | BIAS32 | OUT32
};

/* `while (next_precision(t, set))` steps dtype, math and mixture through a set. */
bool next_precision(struct trial *t, enum precisions set);
const char *precision_name(const struct trial *t);
void set_precision(struct trial *t, const char *name);

/* The types that the precision gives to a bias, gamma or beta, and to an output. */
kiln_dtype bias_dtype(const struct trial *t);
kiln_dtype output_dtype(const struct trial *t);

/* Each draws from what the bundle has for `operation`, so that a trimmed bundle is tested as well as the full one. */
void draw_precision(struct trial *t, const char *operation, enum precisions set);
kiln_activation draw_activation(struct trial *t, const char *operation);

/* ---- tensors.c ---- */

/* A row length that keeps the alignment which t->placement gives, so that tuned variants get their turn. */
int friendly_multiple(const struct trial *t);

/* Each makes a tensor of t->dtype and points `operand` at it. An input starts with standard normal values. */
struct tensor *input(struct trial *t, kiln_operand *operand, int64_t rows, int64_t columns);
struct tensor *input_as(struct trial *t, kiln_dtype dtype, kiln_operand *operand, int64_t rows, int64_t columns);

/* For an operation that only moves elements: integers over their dtype's range, or floats with special values. */
struct tensor *input_to_move(struct trial *t, kiln_operand *operand, int64_t rows, int64_t columns);

/* Mostly inside an axis, from either end. The others lie just outside it, or would come inside if they lost their high
 * bits. */
double draw_index(struct trial *t, kiln_dtype dtype, int64_t extent);

/* Each returns the packed array of expected values, for the test to fill. The last makes an input an output too.
 * A problem may have several outputs. */
struct bounded *output(struct trial *t, kiln_operand *operand, int64_t rows, int64_t columns);
struct bounded *output_as(struct trial *t, kiln_dtype dtype, kiln_operand *operand, int64_t rows, int64_t columns);
struct bounded *output_over(struct trial *t, kiln_operand *operand, struct tensor *tensor);

/* These round to the tensor's dtype. */
void set_value(struct tensor *tensor, int64_t index, double value);
void rescale(struct tensor *tensor, double factor, double shift);
void spread_magnitudes(struct trial *t, struct tensor *tensor);

/* Zeros, subnormals, where exp and the formats overflow, infinities and NaN, as many as the tensor holds. */
void plant_special_values(struct tensor *tensor);

/* For a test that runs the problem in a way of its own; judge does all of these. */
void upload_tensors(struct trial *t);
void upload_tensor(struct trial *t, const struct tensor *tensor);
uint8_t *download_tensor(struct trial *t, const struct tensor *tensor); /* its image; free it */
bool is_as_uploaded(struct trial *t, const struct tensor *tensor);
const char *find_fault_in_output(struct trial *t); /* NULL if each output is as expected, and all around it untouched */
void discard_tensors(struct trial *t);

/* ---- judge.c ---- */

/* Runs the problem on t->variants and fails the test, quoting the description, unless each gives the expected values
 * and touches nothing else. Then discards the tensors. */
__attribute__((format(printf, 3, 4))) void judge(struct trial *t, const kiln_head *desc, const char *format, ...);

#endif

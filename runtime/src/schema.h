/* The tables that describe each operation's descriptor: its attributes, and its tensors with their roles and shapes.
 * The runtime checks descriptors by walking them. The kiln program, the tests and the fuzzer walk them too, and this is
 * the only private header that they need. ops/table.h has the macros that the tables are written with. */
#ifndef KILN_SCHEMA_H
#define KILN_SCHEMA_H

#include "kiln.h"

/* Every built-in operation: its kiln_op, and the NAME in kiln_NAME, kiln_NAME_desc and kiln_NAME_operation. */
#define KILN_OPERATIONS(X) KILN_CORE_OPERATIONS(X) KILN_OPTIONAL_OPERATIONS(X)

/* kiln_run reaches these in every program, as it did for those that were compiled against Kiln 0.1.0. */
#define KILN_CORE_OPERATIONS(X)     \
    X(KILN_OP_ACTIVATE, activate)   \
    X(KILN_OP_LINEAR, linear)       \
    X(KILN_OP_CONV, conv)           \
    X(KILN_OP_SEPARABLE, separable) \
    X(KILN_OP_REDUCE, reduce)       \
    X(KILN_OP_HEADS, heads)         \
    X(KILN_OP_MATMUL, matmul)       \
    X(KILN_OP_SOFTMAX, softmax)     \
    X(KILN_OP_NORM, norm)           \
    X(KILN_OP_POOL, pool)           \
    X(KILN_OP_BINARY, binary)       \
    X(KILN_OP_PERMUTE, permute)     \
    X(KILN_OP_UPSAMPLE, upsample)   \
    X(KILN_OP_EMBEDDING, embedding) \
    X(KILN_OP_CAST, cast)           \
    X(KILN_OP_ATTENTION, attention)

/* A program holds these only if it uses them, so that a new operation makes no other program larger. kiln_run refers
 * to them weakly, and an amalgamation has ops/NAME.c only if its manifest bakes the operation NAME. */
// clang-format off
#define KILN_OPTIONAL_OPERATIONS(X) \
    X(KILN_OP_FILL, fill) \
    X(KILN_OP_COPY, copy) \
    X(KILN_OP_PREPROCESS, preprocess) \
    X(KILN_OP_GATHER, gather) \
    X(KILN_OP_CONV_TRANSPOSE, conv_transpose) \
    X(KILN_OP_RESIZE, resize) \
    X(KILN_OP_GROUP_NORM, group_norm) \
    X(KILN_OP_AXIS_SOFTMAX, axis_softmax) \
    X(KILN_OP_ARGMAX, argmax) \
    X(KILN_OP_TOP_K, top_k) \
    X(KILN_OP_CUMSUM, cumsum) \
    X(KILN_OP_ROTARY, rotary) \
    X(KILN_OP_CACHE_APPEND, cache_append) \
    X(KILN_OP_QLINEAR, qlinear) \
    X(KILN_OP_QCONV, qconv) \
    X(KILN_OP_QMATMUL, qmatmul) \
    X(KILN_OP_QADD, qadd) \
    X(KILN_OP_QUANTIZE, quantize) \
    X(KILN_OP_PACKED_LINEAR, packed_linear) \
    X(KILN_OP_PACKED_EMBEDDING, packed_embedding) \
    X(KILN_OP_DECODE_LINEAR, decode_linear) \
    X(KILN_OP_DECODE_QKV, decode_qkv) \
    X(KILN_OP_FIRST_LAYER, first_layer) \
    X(KILN_OP_INVERTED_RESIDUAL, inverted_residual) \
    X(KILN_OP_EMBED_NORM, embed_norm) \
    X(KILN_OP_QMEAN, qmean) \
    X(KILN_OP_NORM_LINEAR, norm_linear) \
    /* new operations go above this line */
// clang-format on

#define KILN_MAX_TENSORS 16

/* ---- Precisions ---- */

/* What a tensor is to its operation, which decides its dtype. */
typedef enum kiln_role {
    KILN_ROLE_INPUT,
    KILN_ROLE_WEIGHT,
    KILN_ROLE_SUM,
    KILN_ROLE_BIAS,
    KILN_ROLE_OUTPUT,
    /* A precision gives a dtype to each role above, and to none below. */
    KILN_ROLE_INDEX,     /* always KILN_I32 */
    KILN_ROLE_ANY_INDEX, /* KILN_I32 or KILN_I64, as the operand says */
    KILN_ROLE_F32,       /* always KILN_F32 */
    KILN_ROLE_BYTES,     /* always KILN_U8 */
    KILN_ROLE_ANY_BYTE,  /* KILN_I8 or KILN_U8, as the operand says */
    KILN_ROLE_MASK,      /* the input's dtype, or KILN_BOOL */
    KILN_ROLE_CONVERTED  /* any dtype that the operation takes as input, whatever the input has */
} kiln_role;

/* One row of the templates' table of precisions. */
typedef struct kiln_precision {
    const char *name;
    kiln_math math;
    kiln_dtype dtypes[KILN_ROLE_OUTPUT + 1]; /* by role */
} kiln_precision;

/* Bit i stands for row i of the table. Of several rows that fit a problem, the first is preferred. */
typedef uint32_t kiln_precision_set;

/* The preferred row of a set that is not empty. */
const kiln_precision *kiln_first_precision(kiln_precision_set set);

/* The rows of `set` that allow `dtype` in `role`, which is not KILN_ROLE_CONVERTED. */
kiln_precision_set kiln_precisions_with(kiln_precision_set set, kiln_role role, kiln_dtype dtype);

/* An operation in one class and layout, as a template declares it. kiln_args.h has a KILN_FORM_* for each. */
typedef struct kiln_form {
    const char *operation, *kind, *layout;
    kiln_precision_set precisions;
    uint32_t prefetch_offset; /* of that group in its argument block; 0 if it has none */
} kiln_form;

/* ---- Attributes: the fields of a descriptor that are not operands ---- */

typedef enum kiln_attribute_type {
    KILN_ATTRIBUTE_INT64,
    KILN_ATTRIBUTE_INT,
    KILN_ATTRIBUTE_ENUM,
    KILN_ATTRIBUTE_FLAG,
    KILN_ATTRIBUTE_REAL,
    KILN_ATTRIBUTE_ACTIVATION
} kiln_attribute_type;

typedef struct kiln_attribute_spec {
    const char *name;         /* of the field, as messages give it */
    const char *key;          /* on the kiln program's command line; NULL if the tensors' shapes imply the value */
    const char *const *words; /* on that command line, for each of an enum's values; NULL ends them */
    int64_t max;              /* an integer is from `min` to this; zero if the checker takes any value */
    uint16_t offset;
    uint16_t length; /* for an array, the offset of the int that says how many entries count; else zero */
    uint8_t type;    /* a kiln_attribute_type */
    uint8_t min;
    uint8_t key_cases;    /* bit n: the key is taken in case n (see `selects_case`); zero: in every case */
    bool is_required;     /* the command line must give the key */
    bool selects_case;    /* its value, the problem's case, picks one of the alternatives of each shape */
    bool is_math;         /* it is the descriptor's kiln_math */
    bool counts_axes;     /* it is a window's number of spatial axes */
    bool may_be_infinite; /* on the command line, a real number may be inf, -inf or nan */
} kiln_attribute_spec;

/* ---- Tensors ---- */

typedef enum kiln_axis_type {
    KILN_AXIS_END,      /* of the shape */
    KILN_AXIS_OR,       /* ends the alternative for one case, and starts that for the next */
    KILN_AXIS_FIELD,    /* the extent is the field */
    KILN_AXIS_MERGED,   /* the same, where the field may stand for any number of a tensor's axes, such as a batch */
    KILN_AXIS_PRODUCT,  /* the field times the other */
    KILN_AXIS_QUOTIENT, /* the field divided by the other */
    KILN_AXIS_DERIVED,  /* kiln_problem.derived, from the entry that `other` numbers */
    KILN_AXIS_ONE
} kiln_axis_type;

/* One axis of a shape, or with a `length` one axis for each entry of arrays. The members are offsets of attributes. */
typedef struct kiln_axis_spec {
    uint16_t type; /* a kiln_axis_type */
    uint16_t field, other, length;
} kiln_axis_spec;

typedef struct kiln_tensor_spec {
    const char *name;            /* of the field, as messages give it */
    const char *key;             /* in the kiln program's files; NULL if it is the name */
    const kiln_axis_spec *shape; /* outermost axis first; the innermost is the row that a pitch applies to */
    uint16_t offset;
    uint8_t role;          /* a kiln_role */
    uint8_t group;         /* optional tensors with the same number, other than zero, are all present or all absent */
    uint8_t updated_cases; /* bit n: in case n only a part of this output is written, as much as the first tensor has */
    bool is_optional;
    bool is_written;
    bool may_be_output;   /* it may be exactly the same memory as the output */
    bool is_filter;       /* it is packed, and all axes but the outermost make one row */
    bool may_be_unused;   /* some attributes make it empty, and it is then left out */
    bool skips_unit_axis; /* if the innermost extent is 1, the axis before it is the row */
} kiln_tensor_spec;

/* ---- Operations ---- */

struct kiln_call;
struct kiln_problem;

typedef struct kiln_operation {
    const char *function; /* the public one */
    kiln_op op;
    uint16_t desc_size;
    uint16_t released_size; /* of a descriptor that has grown since its release; else zero */
    const kiln_form *form;  /* `check` may choose another */

    /* The int that gives an array's length comes before the array. */
    const kiln_attribute_spec *attributes;
    /* The first tensor is required, and its dtype is the one that messages start from. The written ones come last.
     * The very last is the main output, which may be the only tensor. A problem is empty if that is. */
    const kiln_tensor_spec *tensors;
    uint8_t attribute_count, tensor_count;

    bool limits_output;  /* its kernels count the elements that they write in 32 bits */
    bool takes_axis;     /* the first tensor is [outer][extent][inner], and the command line's `axis` is the extent's */
    bool is_elementwise; /* the kiln program pads a shape that has too few axes with leading ones, as NumPy does */

    /* Optional. Checks what the table cannot say about the attributes, each of which is within its own range, and sets
     * the problem's form and derived extents. It reads no operand. */
    bool (*check)(struct kiln_call *call, struct kiln_problem *problem);

    /* Optional. Checks each operand in place of kiln_check_tensor, if some have strides that a shape cannot say. */
    bool (*check_tensor)(struct kiln_call *call, struct kiln_problem *problem, int index);

    /* Fills the argument block for a valid problem that is not empty, and submits it. */
    bool (*lower)(struct kiln_call *call, const struct kiln_problem *problem);
} kiln_operation;

#define KILN_DECLARE_OPERATION(op, name) extern const kiln_operation kiln_##name##_operation;
#define KILN_DECLARE_WEAKLY(op, name) __attribute__((weak)) KILN_DECLARE_OPERATION(op, name)
KILN_CORE_OPERATIONS(KILN_DECLARE_OPERATION)
KILN_OPTIONAL_OPERATIONS(KILN_DECLARE_WEAKLY)

/* NULL if `op` is no built-in operation, or an optional one that the program does not hold.
 * They are numbered from 1 without gaps. */
const kiln_operation *kiln_find_operation(uint32_t op);

/* ---- Problems ---- */

/* A checked operand. One that is absent or empty spans nothing. */
typedef struct kiln_tensor {
    uintptr_t start, end;
    uint64_t width;     /* bytes of data in a row */
    uint64_t row_bytes; /* from one row to the next */
    uint64_t element_bytes;
} kiln_tensor;

/* A descriptor, and what checking it has found. */
typedef struct kiln_problem {
    const kiln_operation *operation;
    const void *desc;

    /* Known once the attributes have been checked: */
    const kiln_form *form;
    int64_t derived[KILN_MAX_RANK]; /* extents that no attribute holds */
    kiln_math math;

    /* Known once the operands have been checked: */
    kiln_precision_set precisions;         /* all that fit the operands and the math mode */
    kiln_tensor tensors[KILN_MAX_TENSORS]; /* in the order of the table */
} kiln_problem;

typedef struct kiln_shape {
    int rank;
    int64_t extents[KILN_MAX_RANK];
} kiln_shape;

/* A tensor as its operand sees it: rows that a pitch separates. */
typedef struct kiln_matrix {
    int64_t rows, columns;
} kiln_matrix;

/* Checks the head and the attributes of a descriptor, and starts `problem`. It needs no handle and reads no operand.
 * `error` has room for KILN_ERROR_SIZE bytes. */
kiln_status kiln_inspect(kiln_problem *problem, const kiln_operation *operation, const kiln_head *desc, char *error);

/* Entry `index` of an attribute that is not a real number. */
int64_t kiln_attribute_value(const void *desc, const kiln_attribute_spec *attribute, int index);

/* How many entries of an attribute count: 1 unless it is an array. */
int kiln_attribute_length(const void *desc, const kiln_attribute_spec *attribute);

/* The value of the attribute that selects the case; zero if the operation has none. */
int kiln_case_of(const kiln_problem *problem);

/* The alternative of a tensor's shape for the problem's case. It ends with a KILN_AXIS_END or a KILN_AXIS_OR. */
const kiln_axis_spec *kiln_axes_of(const kiln_problem *problem, const kiln_tensor_spec *tensor);

/* These need checked attributes. kiln_matrix_of returns false if the number of rows overflows. */
kiln_shape kiln_shape_of(const kiln_problem *problem, const kiln_tensor_spec *tensor);
bool kiln_matrix_of(const kiln_problem *problem, const kiln_tensor_spec *tensor, kiln_matrix *matrix);

/* Writes a checked problem as the words that `kiln explain` and `kiln bench` read, such as
 * "linear x=128,384 w=1536,384 bias=1536 act=gelu dtype=f16". The bundle supplies the names of activations. Real
 * numbers are left out, and so are the pitches and alignments of all tensors but x. The result is the length of the
 * whole text, as for snprintf. */
size_t kiln_problem_line(const kiln_problem *problem, const kiln_bundle *bundle, char *text, size_t size);

static inline bool kiln_is_axis(const kiln_axis_spec *axis)
{
    return axis->type != KILN_AXIS_END && axis->type != KILN_AXIS_OR;
}

static inline const kiln_tensor_spec *kiln_output_spec(const kiln_operation *operation)
{
    return &operation->tensors[operation->tensor_count - 1];
}

static inline const char *kiln_tensor_key(const kiln_tensor_spec *tensor)
{
    return tensor->key ? tensor->key : tensor->name;
}

/* Whether the operation writes only a part of this tensor, and leaves the rest as it is. */
static inline bool kiln_is_updated(const kiln_problem *problem, const kiln_tensor_spec *tensor)
{
    return tensor->updated_cases >> kiln_case_of(problem) & 1;
}

/* Whether each of an enum's values is an operation of its own on the command line, as layernorm and rmsnorm are. */
static inline bool kiln_names_command(const kiln_attribute_spec *attribute)
{
    return attribute->key && strcmp(attribute->key, "op") == 0;
}

/* Whether the command line has this attribute in the problem's case. */
static inline bool kiln_takes_key(const kiln_problem *problem, const kiln_attribute_spec *attribute)
{
    return attribute->key && (!attribute->key_cases || attribute->key_cases >> kiln_case_of(problem) & 1);
}

#endif

/* What the parts of the runtime share. A function that takes a call and returns false has set the call's status and
 * error. */
#ifndef KILN_INTERNAL_H
#define KILN_INTERNAL_H

#include <inttypes.h>

#include "bundle_format.h"
#include "driver.h"
#include "kiln.h"
#include "kiln_args.h"
#include "schema.h"

#define KILN_COUNT(array) (sizeof(array) / sizeof *(array))
#define KILN_MAX_STEPS 2
#define KILN_VECTOR_BYTES 16

/* Marks a function that no repeated call runs: it sets something up, or reports. Compilers make it small, not fast. */
#define KILN_COLD __attribute__((cold))

/* ---- Calls ---- */

typedef enum kiln_mode { KILN_RUNNING, KILN_PREPARING, KILN_EXPLAINING } kiln_mode;

/* The state of one call of a public function. */
typedef struct kiln_call {
    kiln_context *ctx; /* NULL where no handle is needed */
    const char *name;  /* the function's, with which the error starts */
    char *error;       /* KILN_ERROR_SIZE bytes, where there is no handle */
    kiln_status status;
    kiln_mode mode;
    bool pushed;      /* the call made the handle's context current */
    bool relaxed;     /* the call relaxed the thread's capture mode */
    int capture_mode; /* the mode to restore if it did */
    void (*visit)(const kiln_candidate *, void *);
    void *user;
    struct kiln_step_adapter *adapter; /* NULL unless the call runs a built-in operation with other kernels */
} kiln_call;

/* Starts a call on an open handle, with its context current. Whatever the result, kiln_leave ends it. */
bool kiln_enter(kiln_call *call, kiln_context *ctx, const char *name, kiln_mode mode);
kiln_status kiln_leave(kiln_call *call);

KILN_COLD __attribute__((format(printf, 3, 4))) void kiln_fail(kiln_call *call, kiln_status status, const char *format,
                                                               ...);

/* These fail the call and are false. They are macros so that the compiler and the analyser see that value. */
#define kiln_refuse(...) (kiln_fail(__VA_ARGS__), false)
#define kiln_invalid(call, ...) kiln_refuse(call, KILN_INVALID_ARGUMENT, __VA_ARGS__)

/* The ending of a noun that follows `count` in a message. */
static inline const char *kiln_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

/* A reset destroys the handle's modules, streams, graphs and memory, whose addresses may then be somebody else's. */
bool kiln_check_not_reset(kiln_call *call);

/* Comes before loading, allocating, freeing or waiting, which would otherwise break the capture of another stream. */
void kiln_relax_capture_mode(kiln_call *call);

/* The same, and refuses while the handle's own stream is being captured, which `action` would break. */
bool kiln_outside_capture(kiln_call *call, const char *action);

/* ---- The driver ---- */

bool kiln_load_driver(kiln_call *call, const char *path);
void kiln_unload_driver(kiln_driver *driver);
KILN_COLD void kiln_driver_failed(kiln_call *call, const char *function, int code);

static inline bool kiln_driver_ok(kiln_call *call, const char *function, int code)
{
    if (code == 0)
        return true;
    kiln_driver_failed(call, function, code);
    return false;
}

#define KILN_CU(call, function, ...) kiln_driver_ok(call, #function, (call)->ctx->driver.function(__VA_ARGS__))

/* ---- Bundles ---- */

/* The consecutive rows of the bundle's table that hold one cell's variants. */
typedef struct kiln_cell {
    uint32_t first, count;
} kiln_cell;

uint64_t kiln_hash(const void *bytes, size_t size);
bool kiln_take_bundle(kiln_call *call, const kiln_bundle *bundle);
kiln_bundle *kiln_widen_format1(const kiln_bundle *old); /* one allocation; NULL if there is no memory */

/* The `team` argument that the kernels of a format 1 bundle read. Later kernels do not. */
kiln_team_args kiln_format1_rowwise_team(const kiln_rowwise_args *args, uint64_t element_bytes);
kiln_team_args kiln_format1_reduce_team(const kiln_reduce_args *args, uint64_t element_bytes);
bool kiln_has_variant_name(const kiln_bundle_kernel *kernel, const char *name); /* its own, or a former one */
bool kiln_choose_target(kiln_call *call);
const kiln_bundle_activation *kiln_find_activation(const kiln_bundle *bundle, kiln_activation id);
kiln_cell kiln_find_cell(const kiln_context *ctx, const kiln_form *form, const char *activation, const char *precision);
kiln_kernel_info kiln_describe_row(const kiln_bundle *bundle, uint32_t row);

/* ---- Steps: one kernel for one argument block ---- */

typedef struct kiln_choice {
    const kiln_bundle_kernel *kernel; /* NULL: no variant applies */
    const kiln_bundle_winner *winner; /* NULL unless a tuning file made the choice */
    uint32_t row, blocks;
    kiln_cell cell;
    size_t scratch_bytes;
    double cycles; /* modelled; zero if the variant states no cost */
    kiln_launch_args launch;
} kiln_choice;

typedef struct kiln_step {
    const kiln_form *form;  /* static unless it is a user's, because choices are remembered by its address */
    kiln_launch_args *args; /* the start of the argument block; the problem's sizes should follow it */
    size_t args_size;
    size_t needs_offset; /* of an appended argument that the kernel must not ignore, as an older bundle's would */
    kiln_precision_set precisions; /* that fit the problem; the first that the bundle has is used */
    kiln_activation activation;
    double slope;
    bool is_optional;   /* the call has another way to run, so a missing kernel is not an error */
    bool is_users;      /* it runs a user's own template */
    kiln_choice choice; /* set by kiln_choose */
} kiln_step;

/* Rewrites the step that an operation submits, as an expression in its epilogue does. */
typedef struct kiln_step_adapter {
    bool (*adapt)(kiln_call *call, struct kiln_step_adapter *self, kiln_step *step);
} kiln_step_adapter;

/* Chooses a kernel for the only step of a call, and launches, prepares or explains it, as the call's mode says. */
bool kiln_submit(kiln_call *call, kiln_step *step);

/* The same for a descriptor of a user's own operation. */
bool kiln_submit_user_desc(kiln_call *call, const kiln_head *desc);

/* kiln_submit in parts, for several steps. kiln_reserve loads the kernels and provides scratch memory, of which the
 * first `own_bytes` are the operation's. */
bool kiln_choose(kiln_call *call, kiln_step *step);
bool kiln_reserve(kiln_call *call, const kiln_step *steps, int count, size_t own_bytes, char **scratch);
bool kiln_launch(kiln_call *call, const kiln_step *steps, int count);

/* Gives the number by which a fused kernel selects its second activation. The bundle must have the step's form with
 * that activation too. */
bool kiln_second_activation(kiln_call *call, const kiln_step *step, kiln_activation activation, uint32_t *selector);

typedef struct kiln_grid {
    uint64_t tiles[KILN_GRID_AXES]; /* along each of the kernel's axes */
    double blocks;                  /* their product, which may pass 64 bits */
    double tile_share;              /* of the tiles' area, the share inside the problem */
    uint32_t log2_team_size;
} kiln_grid;

kiln_grid kiln_grid_of(const kiln_bundle *bundle, const kiln_bundle_kernel *kernel, const void *args);

/* A team is the smallest power of two of threads that meets both of the variant's wishes, or else its largest. */
uint32_t kiln_log2_team_size(kiln_bundle_team team, uint64_t row_length);

/* Checks a row's requirements against a step, and models its cost. `refusal` is NULL or has KILN_ERROR_SIZE bytes. */
kiln_candidate kiln_assess(const kiln_context *ctx, const kiln_step *step, uint32_t row, char *refusal);

/* The same in parts: one requirement, and the grid and the cost that the row would have if all were met. */
bool kiln_meets_rule(const kiln_bundle *bundle, const kiln_bundle_rule *rule, const void *args, char *refusal);
kiln_candidate kiln_assess_launch(const kiln_context *ctx, const kiln_step *step, uint32_t row, char *refusal);

/* The steps along a kernel's depth. There is one even if it has no depth. */
uint64_t kiln_step_count(const kiln_bundle *bundle, const kiln_bundle_kernel *kernel, const void *args);

const kiln_bundle_figures *kiln_figures(const kiln_context *ctx);
double kiln_dram_cycles(const kiln_context *ctx, double bytes);

/* The modelled cycles of a candidate's launch, and of the second one if its steps along the depth are split. */
double kiln_cost(const kiln_context *ctx, const kiln_bundle_kernel *kernel, const void *args,
                 const kiln_candidate *candidate, uint64_t splits);

/* Whether a candidate is preferred to an earlier one of its cell. Both apply. */
bool kiln_beats(const kiln_candidate *later, const kiln_candidate *earlier);

/* The scratch memory that holds the sums of a split depth. */
static inline size_t kiln_partials_bytes(const kiln_bundle_kernel *kernel, const kiln_candidate *candidate)
{
    return candidate->splits > 1 ? (size_t)candidate->blocks * (size_t)candidate->splits * kernel->partial_bytes : 0;
}

/* Does nothing if the kernel is loaded already. */
bool kiln_load_kernel(kiln_call *call, const kiln_bundle_kernel *kernel);

/* Loads the kernels that the step would get with other addresses, and raises `scratch_bytes` to what they need. */
bool kiln_prepare_alternatives(kiln_call *call, const kiln_step *step, size_t *scratch_bytes);

/* Whether kiln_force_variant asks for this row, and whether a tuning file chose it for the step. */
bool kiln_is_forced(const kiln_context *ctx, uint32_t row);
bool kiln_is_winner(const kiln_context *ctx, const kiln_step *step, uint32_t row);

/* The splits that kiln_force_variant or a tuning file asks of this row; 0 leaves them to the cost rule. */
uint32_t kiln_asked_splits(const kiln_context *ctx, const kiln_step *step, uint32_t row);

/* Passes each of a step's candidates to the visitor of kiln_explain. */
void kiln_visit_candidates(const kiln_call *call, const kiln_step *step, int index, bool is_used);

static inline uint64_t kiln_read_field(const kiln_bundle *bundle, const void *args, uint32_t index)
{
    const kiln_bundle_field *field = &bundle->fields[index];
    uint64_t value = 0;
    memcpy(&value, (const char *)args + field->offset, field->size); /* every CUDA host is little-endian */
    return value;
}

static inline uint64_t kiln_divide_up(uint64_t a, uint64_t b)
{
    return a / b + (a % b != 0);
}

/* The multiplier and shift with which a kernel divides by `value`, which is from 1 to 2^31. */
kiln_divisor kiln_divisor_of(uint64_t value);

/* A number as the kernels of these precisions read it: in the type of their sums. */
static inline kiln_real kiln_real_of(kiln_precision_set precisions, double value)
{
    kiln_real real = {.f64 = 0};
    if (kiln_first_precision(precisions)->dtypes[KILN_ROLE_SUM] == KILN_F64)
        real.f64 = value;
    else
        real.f32 = (float)value;
    return real;
}

/* ---- Tuning ---- */

/* Adds the problem to the handle's list, unless it is there. */
bool kiln_note_problem(kiln_call *call, const kiln_problem *problem);

/* Finds the bundle's tuning for the handle's device, and says in ctx->device whether there is one. */
void kiln_choose_tuning(kiln_context *ctx);

/* Steps through the tuning's winners for a cell, starting from NULL. */
const kiln_bundle_winner *kiln_next_winner(const kiln_context *ctx, kiln_cell cell, const kiln_bundle_winner *last);

/* The winner for a step whose cell is known, or NULL. */
const kiln_bundle_winner *kiln_find_winner(const kiln_context *ctx, const kiln_step *step);

/* Writes what tells the step's problem from others in a tuning file. `shape` gets KILN_ERROR_SIZE bytes. */
void kiln_describe_shape(const kiln_bundle *bundle, const kiln_step *step, char *shape);

/* ---- The handle ---- */

/* Outgrown scratch memory is kept, since a captured graph may point to it. */
typedef struct kiln_scratch {
    struct kiln_scratch *older;
    uint64_t address;
    size_t bytes;
} kiln_scratch;

typedef struct kiln_noted_problem {
    struct kiln_noted_problem *next;
    char line[];
} kiln_noted_problem;

enum { KILN_CELL_USED = 1, KILN_VARIANT_USED = 2 };

struct kiln_context {
    const kiln_bundle *bundle;
    kiln_bundle *widened_bundle;      /* the same, if it is the handle's own copy of one in format 1 */
    const kiln_bundle_tuning *tuning; /* NULL: the bundle has none for this device */
    kiln_status open_status;
    uint32_t target;
    bool is_offline, holds_primary, was_reset;
    int cuda_device;
    void *cuda_context, *stream;
    unsigned long long context_id; /* a reset changes it, but not the context's address */
    void *stream_before_capture;
    bool is_capturing;

    void **modules, **functions; /* by image, and by kernel */
    uint8_t *row_use;
    bool records_problems;
    kiln_noted_problem *problems; /* each once, the oldest first */
    struct kiln_memo *memos;
    kiln_scratch *scratch;
    char *callers_scratch;
    size_t callers_scratch_bytes;
    char forced_class[72], forced_variant[72];
    int forced_splits;
    kiln_prefetch_args prefetch; /* for the next call */

    kiln_plan plan;
    kiln_candidate planned[KILN_MAX_STEPS];
    const kiln_candidate *planned_pointers[KILN_MAX_STEPS];
    kiln_device device;
    char device_name[96], tuning_note[KILN_ERROR_SIZE];
    kiln_driver driver;
    char error[KILN_ERROR_SIZE];
};

#endif

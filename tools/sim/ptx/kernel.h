/* A decoded kernel: what the decoder writes and the machine runs. */
#ifndef SIM_KERNEL_H
#define SIM_KERNEL_H

#include "kiln_sim.h"
#include "ptx/types.h"

enum { WARP_SIZE = 32 };
typedef uint32_t lane_mask;
#define ALL_LANES UINT32_MAX

/* One 32-bit register of a whole warp. A 64-bit register is two rows, low word first; a predicate is 0 or ~0; the
 * upper half of a 16-bit register means nothing. Immediates, parameters and special registers are rows too. */
struct row {
    _Alignas(64) uint32_t lane[WARP_SIZE];
};
typedef uint32_t row_id;

/* Sources a, b and c have their low words first and their high words after, ROW_ZERO where there is none. */
enum { SRC_A, SRC_B, SRC_C, SRC_HIGH, SRC_MEMBERS = 5, SOURCES };

enum {
    ROW_ZERO,
    ROW_ONES,
    ROW_BARRIER_RESULT,
    ROW_CARRY,
    ROW_SINK,                                /* two rows that nothing reads */
    ROW_SPARE_SRC = ROW_SINK + 2,            /* the machine's own, to run an instruction on other operands */
    ROW_SPARE_DST = ROW_SPARE_SRC + SOURCES, /* two rows */
    ROW_TEMPORARY = ROW_SPARE_DST + 2,       /* pairs that last for one PTX statement */
    FIXED_ROWS = ROW_TEMPORARY + 2 * 10
};

enum __attribute__((packed)) space { SPACE_GENERIC, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAM, SPACE_GLOBAL };

/* The address space is cut into slots: null, a window onto each of the spaces above, then one slot an allocation. */
enum { SLOT_BITS = 38, SHARED_START = 1024 };

static inline uint64_t window_of(enum space space)
{
    return space == SPACE_GLOBAL ? 0 : (uint64_t)space << SLOT_BITS;
}

static inline enum space space_of(uint64_t generic_address)
{
    uint64_t slot = generic_address >> SLOT_BITS;
    bool in_window = slot > SPACE_GENERIC && slot < SPACE_GLOBAL && generic_address - (slot << SLOT_BITS) <= UINT32_MAX;
    return in_window ? (enum space)slot : SPACE_GLOBAL;
}

enum __attribute__((packed)) step {
    STEP_COMPUTE,    /* compute: a pure function of the sources */
    STEP_EFFECT,     /* effect */
    STEP_COLLECTIVE, /* effect, once all lanes of src[SRC_MEMBERS] have come */
    STEP_BRANCH,     /* to target */
    STEP_TABLE,      /* skips src[SRC_A] of the `count` branches that follow */
    STEP_EXIT
};

/* How uninitialised bits pass from the sources of a computation to its result. */
enum __attribute__((packed)) spread {
    SPREAD_ALL,
    SPREAD_HALVES, /* each 16-bit half on its own */
    SPREAD_PROBED  /* wherever changing them changes the result: exact for selections and bit moves */
};

enum __attribute__((packed)) rounding { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY };

enum flag {
    FLAG_FTZ = 1 << 0,
    FLAG_SAT = 1 << 1,
    FLAG_RELU = 1 << 2,
    FLAG_SATFINITE = 1 << 3,
    FLAG_NAN = 1 << 4,
    FLAG_ABS = 1 << 5,
    FLAG_XORSIGN = 1 << 6,
    FLAG_INTEGRAL = 1 << 7,    /* rounds to a whole number */
    FLAG_STRONG = 1 << 8,      /* volatile, relaxed or atomic: may overlap with other strong accesses */
    FLAG_NONCOHERENT = 1 << 9, /* ld.global.nc */
    FLAG_ALIGNED = 1 << 10,    /* all lanes must run this very instruction */
    FLAG_WHOLE_WARP = 1 << 11, /* and none may be missing */
    FLAG_TRANSPOSE = 1 << 12,
    FLAG_RELAXED = 1 << 13 /* an mbarrier operation that orders nothing */
};

struct instr;
struct warp;
/* Writes out[0], and out[1] if wide. It may skip lanes outside the mask, and out may be one of the sources. */
typedef void compute_fn(const struct instr *in, const struct row *rows, struct row *out, lane_mask lanes);
typedef uint64_t scalar_fn(const struct instr *in, uint64_t a, uint64_t b, uint64_t c);
typedef void effect_fn(struct warp *warp, const struct instr *in, lane_mask lanes);

/* One step. Most PTX statements decode to one, some to a few. */
struct instr {
    enum step step;
    uint8_t counter; /* a kiln_sim_class; KILN_SIM_CLASS_COUNT for the later steps of a statement */
    bool wide, guard_negated;
    row_id guard; /* ROW_ZERO: none */
    row_id src[SOURCES], dst[2];
    union {
        compute_fn *compute;
        effect_fn *effect;
    };
    union {
        scalar_fn *scalar; /* what compute_each_lane or an atomic applies */
        uint32_t target;
    };
    int64_t offset; /* added to the address in source a */
    uint32_t list;  /* where the rows of vector operands start in kernel.lists */
    uint32_t line;
    uint16_t flags, mode, count; /* mode and count mean what the instruction's family says */
    enum type type, source_type, second_type;
    enum rounding rounding;
    enum space space;
    enum spread spread;
};

enum input_kind {
    INPUT_CONSTANT,       /* value */
    INPUT_PARAM,          /* the four bytes at offset value */
    INPUT_DYNAMIC_SHARED, /* its address, plus value */
    INPUT_DYNAMIC_SIZE,
    INPUT_TOTAL_SHARED,
    INPUT_TID, /* this and the next three: axis value */
    INPUT_NTID,
    INPUT_NCTAID,
    INPUT_CTAID,
    INPUT_LANE,
    INPUT_LANE_MASK, /* bits 0, 1 and 2 of value choose the lanes below, at and above this one */
    INPUT_WARP,
    INPUT_SM,
    INPUT_SM_COUNT
};

/* A row that holds its value before the first instruction runs. */
struct input {
    enum input_kind kind;
    uint32_t value;
    row_id row;
};

struct param {
    uint32_t offset, size;
};

struct kernel {
    char *name;
    const char *file;
    unsigned tolerances;
    struct instr *code;
    row_id *lists;
    struct input *inputs;
    struct param *params;
    uint32_t code_count, list_count, input_count, param_count, row_count;
    uint32_t param_bytes, local_bytes;
    uint32_t static_shared;     /* bytes from SHARED_START */
    uint32_t dynamic_start;     /* a shared address */
    uint32_t registers;         /* a thread at entry: from the cubin or .maxnreg, or zero */
    bool is_asynchronous;       /* uses anything in machine/async.h */
    uint32_t max_threads;       /* .maxntid, or zero */
    uint32_t required_block[3]; /* .reqntid, or zeros */
};

void kernel_free(struct kernel *kernel);

#endif

/* What the instruction families share. A family defines each instruction once, as a scalar function that covers every
 * type and modifier, and adds vector code for the forms that hot loops use. */
#ifndef SIM_ISA_H
#define SIM_ISA_H

#include "isa/numeric.h"
#include "machine/lanes.h"
#include "ptx/decoder.h"

/* Instructions that differ in one detail share a decoder and get that detail as its variant. */
typedef void decode_fn(struct decoder *d, int variant);

enum operation {
    ADD,
    SUBTRACT,
    MULTIPLY,
    MULTIPLY_ADD,
    DIVIDE,
    REMAINDER,
    MINIMUM,
    MAXIMUM,
    ABSOLUTE,
    NEGATE,
    RECIPROCAL,
    ROOT
};
enum logic { LOGIC_AND, LOGIC_OR, LOGIC_XOR, LOGIC_NOT };
enum function {
    FUNCTION_EX2,
    FUNCTION_LG2,
    FUNCTION_SIN,
    FUNCTION_COS,
    FUNCTION_TANH,
    FUNCTION_RSQRT,
    FUNCTION_SQRT,
    FUNCTION_RCP,
    FUNCTION_DIV,
    FUNCTION_DIV_FULL
};
enum bit_count { COUNT_ONES, COUNT_LEADING_ZEROS, FIND_LEADING_BIT };

decode_fn decode_integer, decode_with_carry, decode_mul24, decode_sad, decode_dot_product;
decode_fn decode_logic, decode_cnot, decode_lop3, decode_shift, decode_shf, decode_prmt, decode_bit_count, decode_brev,
    decode_bfe, decode_bfi, decode_fns, decode_szext, decode_bmsk;
decode_fn decode_float, decode_copysign, decode_testp, decode_approximate;
decode_fn decode_setp, decode_set, decode_selp, decode_slct;
decode_fn decode_cvt, decode_mov, decode_cvta, decode_isspacep;
decode_fn decode_ld, decode_st, decode_prefetch, decode_createpolicy, decode_atomic, decode_cp;
decode_fn decode_shfl, decode_vote, decode_match, decode_redux, decode_elect, decode_activemask;
decode_fn decode_bra, decode_brx, decode_call, decode_return, decode_trap, decode_barrier, decode_fence,
    decode_griddepcontrol, decode_nanosleep;
decode_fn decode_mma, decode_matrix_access, decode_movmatrix;
decode_fn decode_mbarrier, decode_bulk_copy, decode_wgmma, decode_setmaxnreg;

effect_fn *multiplier_for(const struct instr *mma);
void transpose_fragment(struct row *matrix, taint_mask *taint);
scalar_fn float_extreme; /* min or max, by mode */

/* Apply in->scalar to each lane, or to both elements of each lane, each being of in->type. */
compute_fn compute_each_lane, compute_each_element;

static inline void set_source(struct instr *in, int source, struct value value)
{
    in->src[source] = value.low;
    in->src[SRC_HIGH + source] = value.high;
}

/* A step that applies the scalar function to a type, or to each element of a packed one. */
struct instr scalar_step(scalar_fn *scalar, enum type type);
/* Reads a destination and up to three sources; NO_TYPE ends them. */
void read_operands(struct decoder *d, struct instr *in, enum type result, enum type a, enum type b, enum type c);
void emit_with_operands(struct decoder *d, struct instr in, enum type result, enum type a, enum type b, enum type c);
/* For decoders that build on other instructions. The step is wide if the destination is. */
void emit_computation(struct decoder *d, struct instr in, struct value to, struct value a, struct value b,
                      struct value c);
void emit_move(struct decoder *d, struct value to, struct value from);
void emit_nothing(struct decoder *d);
void emit_print(struct decoder *d, const struct symbol *arguments, unsigned count);
struct value emit_clock(struct decoder *d);
void emit_logic(struct decoder *d, enum logic logic, struct value to, struct value a, struct value b);
void emit_permute(struct decoder *d, row_id to, row_id a, row_id b, uint32_t selector);
void emit_add64(struct decoder *d, struct value to, struct value a, uint64_t b);
void emit_is_nonzero(struct decoder *d, struct value to, struct value a);
void emit_extension(struct decoder *d, struct value to, row_id from, enum type type); /* to 64 bits */
struct instr collective_step(effect_fn *effect, row_id members);
struct instr take_whole_warp_step(struct decoder *d, effect_fn *effect); /* .sync.aligned */
bool take_rounding(struct decoder *d, struct instr *in);
enum space take_space(struct decoder *d);

/* Vector code from an expression of a, b and c, which are 32-bit words unless the name says 64. */
#define COMPUTE(name, word, load, store)                                                                          \
    VECTORISED static void name(const struct instr *in, const struct row *rows, struct row *out, lane_mask lanes) \
    {                                                                                                             \
        const uint32_t *src[SOURCES], mode = in->mode;                                                            \
        for (int i = 0; i < SOURCES; i++)                                                                         \
            src[i] = rows[in->src[i]].lane;                                                                       \
        FOR_ALL_LANES () {                                                                                        \
            const word a = load(SRC_A), b = load(SRC_B), c = load(SRC_C);                                         \
            (void)a, (void)b, (void)c, (void)mode, (void)lanes;                                                   \
            store;                                                                                                \
        }                                                                                                         \
    }
#define LOAD32(source) src[source][lane]
#define LOAD64(source) (src[source][lane] | (uint64_t)src[SRC_HIGH + (source)][lane] << 32)
#define STORE64(expression)         \
    uint64_t result = (expression); \
    out[0].lane[lane] = (uint32_t)result, out[1].lane[lane] = (uint32_t)(result >> 32)
#define COMPUTE32(name, expression) COMPUTE(name, uint32_t, LOAD32, out->lane[lane] = (expression))
#define COMPUTE64(name, expression) COMPUTE(name, uint64_t, LOAD64, STORE64(expression))
#define COMPUTE32_FROM64(name, expression) COMPUTE(name, uint64_t, LOAD64, out->lane[lane] = (expression))

#define SCALAR(name)                                                                 \
    static uint64_t name(const struct instr *in __attribute__((unused)), uint64_t a, \
                         uint64_t b __attribute__((unused)), uint64_t c __attribute__((unused)))

#endif

/* The machine instructions that the clock knows. */
#include "sass/compute.h"

#include <string.h>

/* ---- What the listing leaves unsaid: mostly how many registers an operand spans ---- */

static void set_words(struct sass_operand *operand, unsigned bits)
{
    if (operand->kind != OPERAND_IMMEDIATE || bits <= 32)
        operand->words = (uint8_t)MAX(bits / 32, 1);
}

static void complete_move(struct sass_instruction *in)
{
    set_words(&in->result, in->number);
    set_words(&in->sources[0], in->number);
}

static void complete_cs2r(struct sass_instruction *in)
{
    in->number = in->number ? in->number : 64;
    complete_move(in);
}

/* `B2R.RESULT R0` and `B2R.RESULT RZ, P0` name only results, of which the parser took the last for a source. */
static void complete_b2r(struct sass_instruction *in)
{
    if (in->condition_count)
        in->predicate_results[0] = in->conditions[0].number;
    else
        in->result = in->sources[0];
    in->sources[0] = (struct sass_operand){OPERAND_SPECIAL, RZ, RZ, .words = 1, .value = SPECIAL_BARRIER_RESULT};
    in->source_count = 1;
    in->condition_count = 0;
}

static void complete_imad(struct sass_instruction *in)
{
    in->result.words = HAS(in, WIDE) ? 2 : 1;
    in->sources[2].words = HAS(in, WIDE) || HAS(in, HI) ? 2 : 1;
}

static void complete_float(struct sass_instruction *in)
{
    unsigned bits = types[in->types[0] ? in->types[0] : in->opcode->type].bits;
    set_words(&in->result, bits);
    for (int i = 0; i < in->source_count; i++)
        set_words(&in->sources[i], bits);
}

/* Puts the result's type first and the source's second. The listing omits f32 and s32. */
static void complete_conversion(struct sass_instruction *in)
{
    const char *name = in->opcode->name; /* F2I, I2F and so on */
    enum type to = name[2] == 'F' ? F32 : S32, from = name[0] == 'F' ? F32 : S32;
    for (int i = 0; i < 2 && in->types[i]; i++)
        *((name[0] == name[2] ? i == 0 : is_float(in->types[i]) == is_float(to)) ? &to : &from) = in->types[i];
    in->types[0] = to;
    in->types[1] = from;
    set_words(&in->result, types[to].bits);
    set_words(&in->sources[0], types[from].bits);
}

static void complete_pack(struct sass_instruction *in)
{
    in->is_understood &= HAS(in, PACK_AB) && in->types[0] != TF32;
}

/* The shape is written as m, n and k run together. A scheduler's tensor core does 256 multiply-adds of f16 a
 * cycle, and twice as many for each halving of the factors' width. */
static void complete_mma(struct sass_instruction *in)
{
    enum { N = 8, FACTOR_BITS_A_CYCLE = 256 * 16 };
    unsigned m = in->number == 8816 ? 8 : 16,
             k = in->number == 1684 || in->number == 1688 ? in->number % 10 : in->number % 100;
    bool is_integer = !is_float(in->types[0]);
    enum type a = is_integer ? in->types[0] : in->types[1] ? in->types[1] : F16, b = is_integer ? in->types[1] : a;
    enum type sum = is_integer ? S32 : in->types[0];
    if (!in->is_understood || !a || !b || !k || k > 32) {
        in->opcode = NULL; /* its time depends on what is unknown */
        return;
    }
    memcpy(in->types, (enum type[]){sum, a, b}, sizeof in->types);
    in->sources[0].words = (uint8_t)(m * k * types[a].bits / (32 * WARP_SIZE));
    in->sources[1].words = (uint8_t)(N * k * types[b].bits / (32 * WARP_SIZE));
    in->sources[2].words = in->result.words = (uint8_t)(m * N * types[sum].bits / (32 * WARP_SIZE));
    in->tensor_cycles = (uint8_t)(m * N * k * types[a].bits / FACTOR_BITS_A_CYCLE);
}

static void complete_access(struct sass_instruction *in)
{
    unsigned bits = in->number ? in->number : in->types[0] ? types[in->types[0]].bits : 32;
    in->access_bytes = (uint8_t)(bits / 8);
    in->is_understood &= bits >= 8 && bits <= 128 && in->sources[0].kind == OPERAND_ADDRESS;
    set_words(&in->result, bits);
    for (int i = 0; i < in->source_count; i++)
        if (in->sources[i].kind == OPERAND_REGISTER)
            set_words(&in->sources[i], bits);
}

/* `LDSM.16.M88.4` loads four matrices, and `LDSM.16.M88` one. */
static void complete_matrix_load(struct sass_instruction *in)
{
    in->result.words = in->number == 2 || in->number == 4 ? (uint8_t)in->number : 1;
    in->access_bytes = 16;
}

/* Only a prefetch has an address. It is a pair of registers, although `CCTL.E.PF2 [R2]` shows no `.64` as a load does.
 */
static void complete_cache_control(struct sass_instruction *in)
{
    in->access_bytes = HAS(in, PF2);
    if (in->access_bytes)
        in->sources[0].words = 2;
}

/* ---- The table ---- */

#define COMPUTES(spelling, on, ...)                       \
    {                                                     \
        .name = #spelling, .unit = UNIT_##on, __VA_ARGS__ \
    }
#define PLAIN(name, unit, run, finish) \
    COMPUTES(name, unit, .writes = WRITES_REGISTER, .compute = (run), .complete = (finish))
/* With its twin on the uniform datapath. */
#define UNIFORM_TOO(name, unit, run, finish) PLAIN(name, unit, run, finish), PLAIN(U##name, UNIFORM, run, finish)
#define FLOAT(name, unit, of, run) \
    COMPUTES(name, unit, .writes = WRITES_REGISTER, .compute = (run), .complete = complete_float, .type = (of))
#define TEST(name, unit, of, run)                                                                                 \
    COMPUTES(name, unit, .writes = WRITES_PREDICATES, .compute = (run), .complete = (of) ? complete_float : NULL, \
             .type = (of))
#define COLLECTIVE(name, unit, run, finish) \
    COMPUTES(name, unit, .writes = WRITES_REGISTER, .compute = (run), .complete = (finish), .mixes_lanes = true)
#define MEMORY(spelling, result, does, in, finish)                                               \
    {                                                                                            \
        .name = #spelling, .unit = UNIT_MEMORY, .writes = WRITES_##result, .complete = (finish), \
        .effect = EFFECT_##does, .space = SPACE_##in                                             \
    }
#define CONTROL(spelling, does)                                          \
    {                                                                    \
        .name = #spelling, .unit = UNIT_CONTROL, .effect = EFFECT_##does \
    }

static const struct sass_opcode opcodes[] = {
    UNIFORM_TOO(MOV, ALU, sass_move, NULL),
    UNIFORM_TOO(IADD3, ALU, sass_iadd3, NULL),
    UNIFORM_TOO(IMAD, MULTIPLY, sass_imad, complete_imad),
    UNIFORM_TOO(LEA, ALU, sass_lea, NULL),
    UNIFORM_TOO(LOP3, ALU, sass_lop3, NULL),
    UNIFORM_TOO(SHF, ALU, sass_shf, NULL),
    UNIFORM_TOO(PRMT, ALU, sass_prmt, NULL),
    UNIFORM_TOO(SEL, ALU, sass_select, NULL),
    UNIFORM_TOO(SGXT, ALU, sass_sgxt, NULL),
    UNIFORM_TOO(BMSK, ALU, sass_bmsk, NULL),
    UNIFORM_TOO(FLO, SPECIAL, sass_flo, NULL),
    UNIFORM_TOO(POPC, SPECIAL, sass_popc, NULL),
    UNIFORM_TOO(BREV, SPECIAL, sass_brev, NULL),
    UNIFORM_TOO(LDC, LOOKUP, sass_move, complete_move),
    PLAIN(IMNMX, ALU, sass_imnmx, NULL),
    PLAIN(IABS, ALU, sass_iabs, NULL),
    PLAIN(IDP, MULTIPLY, sass_idp, NULL),
    PLAIN(P2R, ALU, sass_p2r, NULL),
    PLAIN(UP2UR, UNIFORM, sass_p2r, NULL),
    PLAIN(R2P, ALU, sass_move, NULL),
    PLAIN(UR2UP, UNIFORM, sass_move, NULL),
    PLAIN(CS2R, ALU, sass_move, complete_cs2r),
    PLAIN(S2R, LOOKUP, sass_move, NULL),
    PLAIN(S2UR, LOOKUP, sass_move, NULL),
    PLAIN(B2R, LOOKUP, sass_b2r, complete_b2r),
    PLAIN(BMOV, CONTROL, sass_move, NULL),
    TEST(ISETP, ALU, NO_TYPE, sass_isetp),
    TEST(UISETP, UNIFORM, NO_TYPE, sass_isetp),
    TEST(PLOP3, ALU, NO_TYPE, sass_plop3),
    TEST(UPLOP3, UNIFORM, NO_TYPE, sass_plop3),

    FLOAT(FADD, FP32, F32, sass_add),
    FLOAT(FMUL, FP32, F32, sass_multiply),
    FLOAT(FFMA, FP32, F32, sass_fma),
    FLOAT(FMNMX, ALU, F32, sass_min_max),
    FLOAT(FSEL, ALU, F32, sass_select),
    FLOAT(FSET, ALU, F32, sass_compare),
    FLOAT(FRND, SPECIAL, F32, sass_round),
    FLOAT(MUFU, SPECIAL, F32, sass_mufu),
    TEST(FSETP, ALU, F32, sass_compare),
    TEST(FCHK, SPECIAL, F32, sass_fchk),
    FLOAT(HADD2, MULTIPLY, F16, sass_add),
    FLOAT(HMUL2, MULTIPLY, F16, sass_multiply),
    FLOAT(HFMA2, MULTIPLY, F16, sass_fma),
    FLOAT(HMNMX2, ALU, F16, sass_min_max),
    FLOAT(HSET2, MULTIPLY, F16, sass_compare),
    TEST(HSETP2, MULTIPLY, F16, sass_compare),
    FLOAT(DADD, FP64, F64, sass_add),
    FLOAT(DMUL, FP64, F64, sass_multiply),
    FLOAT(DFMA, FP64, F64, sass_fma),
    TEST(DSETP, FP64, F64, sass_compare),

    PLAIN(F2F, SPECIAL, sass_convert, complete_conversion),
    PLAIN(F2I, SPECIAL, sass_convert, complete_conversion),
    PLAIN(I2F, SPECIAL, sass_convert, complete_conversion),
    PLAIN(I2FP, ALU, sass_convert, complete_conversion),
    PLAIN(I2I, ALU, sass_convert, complete_conversion),
    COMPUTES(F2FP, ALU, .writes = WRITES_REGISTER, .compute = sass_pack, .complete = complete_pack, .type = F16),
    PLAIN(F2IP, ALU, sass_pack_bytes, NULL),
    PLAIN(I2IP, ALU, sass_pack_bytes, NULL),

    COLLECTIVE(SHFL, MEMORY, sass_shuffle, NULL),
    COLLECTIVE(MOVM, MEMORY, NULL, NULL),
    COLLECTIVE(VOTE, ALU, sass_vote, NULL),
    COLLECTIVE(VOTEU, UNIFORM, sass_vote, NULL),
    COLLECTIVE(REDUX, SPECIAL, sass_redux, NULL),
    COLLECTIVE(R2UR, ALU, sass_r2ur, NULL),
    COLLECTIVE(HMMA, TENSOR, sass_mma, complete_mma),
    COLLECTIVE(IMMA, TENSOR, sass_mma, complete_mma),

    MEMORY(LD, REGISTER, LOAD, GENERIC, complete_access),
    MEMORY(LDG, REGISTER, LOAD, GLOBAL, complete_access),
    MEMORY(LDS, REGISTER, LOAD, SHARED, complete_access),
    MEMORY(LDL, REGISTER, LOAD, LOCAL, complete_access),
    MEMORY(LDSM, REGISTER, LOAD_MATRIX, SHARED, complete_matrix_load),
    MEMORY(ST, NOTHING, STORE, GENERIC, complete_access),
    MEMORY(STG, NOTHING, STORE, GLOBAL, complete_access),
    MEMORY(STS, NOTHING, STORE, SHARED, complete_access),
    MEMORY(STL, NOTHING, STORE, LOCAL, complete_access),
    MEMORY(ATOM, REGISTER, ATOMIC, GENERIC, complete_access),
    MEMORY(ATOMG, REGISTER, ATOMIC, GLOBAL, complete_access),
    MEMORY(ATOMS, REGISTER, ATOMIC, SHARED, complete_access),
    MEMORY(RED, NOTHING, ATOMIC, GLOBAL, complete_access),
    MEMORY(LDGSTS, NOTHING, ASYNC_COPY, SHARED, complete_access),
    MEMORY(CCTL, NOTHING, CACHE_CONTROL, GLOBAL, complete_cache_control),

    CONTROL(LDGDEPBAR, COMMIT_COPIES),
    CONTROL(DEPBAR, WAIT_COUNT),
    CONTROL(MEMBAR, FENCE),
    CONTROL(BAR, BARRIER),
    CONTROL(BRA, BRANCH),
    CONTROL(BRX, BRANCH_INDIRECT),
    CONTROL(BRXU, BRANCH_INDIRECT),
    CONTROL(CALL, CALL),
    CONTROL(RET, RETURN),
    CONTROL(EXIT, EXIT),
    CONTROL(BPT, TRAP),
    CONTROL(BSSY, OPEN_REGION),
    CONTROL(BREAK, LEAVE_REGION),
    CONTROL(BSYNC, CONVERGE),
    CONTROL(WARPSYNC, CONVERGE),
    CONTROL(NOP, NONE),
    CONTROL(YIELD, NONE),
    CONTROL(ERRBAR, NONE),
};

const struct sass_opcode *sass_opcode_named(const char *name)
{
    for (size_t i = 0; i < COUNT(opcodes); i++)
        if (!strcmp(opcodes[i].name, name))
            return &opcodes[i];
    return NULL;
}

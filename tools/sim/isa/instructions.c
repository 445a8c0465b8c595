/* Every instruction that the simulator knows. */
#include "isa/isa.h"

static void decode_arithmetic(struct decoder *d, int operation)
{
    if (has_type(d, FLOAT_TYPES | T(F32X2)))
        decode_float(d, operation);
    else
        decode_integer(d, operation);
}

static const struct {
    const char *name;
    decode_fn *decode;
    int variant;
    kiln_sim_class counter; /* unless the decoder knows better */
    unsigned first_sm;
} instructions[] = {
    {"abs", decode_arithmetic, ABSOLUTE, KILN_SIM_INTEGER, 0},
    {"activemask", decode_activemask, 0, KILN_SIM_WARP, 0},
    {"add", decode_arithmetic, ADD, KILN_SIM_INTEGER, 0},
    {"addc", decode_with_carry, ADD, KILN_SIM_INTEGER, 0},
    {"and", decode_logic, LOGIC_AND, KILN_SIM_INTEGER, 0},
    {"atom", decode_atomic, true, KILN_SIM_ATOMIC, 0},
    {"bar", decode_barrier, true, KILN_SIM_SYNC, 0},
    {"barrier", decode_barrier, false, KILN_SIM_SYNC, 0},
    {"bfe", decode_bfe, 0, KILN_SIM_INTEGER, 0},
    {"bfi", decode_bfi, 0, KILN_SIM_INTEGER, 0},
    {"bfind", decode_bit_count, FIND_LEADING_BIT, KILN_SIM_INTEGER, 0},
    {"bmsk", decode_bmsk, 0, KILN_SIM_INTEGER, 70},
    {"bra", decode_bra, 0, KILN_SIM_BRANCH, 0},
    {"brev", decode_brev, 0, KILN_SIM_INTEGER, 0},
    {"brx", decode_brx, 0, KILN_SIM_BRANCH, 0},
    {"call", decode_call, 0, KILN_SIM_BRANCH, 0},
    {"clz", decode_bit_count, COUNT_LEADING_ZEROS, KILN_SIM_INTEGER, 0},
    {"cnot", decode_cnot, 0, KILN_SIM_INTEGER, 0},
    {"copysign", decode_copysign, 0, KILN_SIM_INTEGER, 0},
    {"cos", decode_approximate, FUNCTION_COS, KILN_SIM_SPECIAL, 0},
    {"cp", decode_cp, 0, KILN_SIM_ASYNC_COPY, 80},
    {"createpolicy", decode_createpolicy, 0, KILN_SIM_MOVE, 80},
    {"cvt", decode_cvt, 0, KILN_SIM_CONVERT, 0},
    {"cvta", decode_cvta, 0, KILN_SIM_MOVE, 0},
    {"div", decode_arithmetic, DIVIDE, KILN_SIM_INTEGER, 0},
    {"dp2a", decode_dot_product, 2, KILN_SIM_INTEGER, 61},
    {"dp4a", decode_dot_product, 4, KILN_SIM_INTEGER, 61},
    {"elect", decode_elect, 0, KILN_SIM_WARP, 90},
    {"ex2", decode_approximate, FUNCTION_EX2, KILN_SIM_SPECIAL, 0},
    {"exit", decode_return, false, KILN_SIM_BRANCH, 0},
    {"fence", decode_fence, 0, KILN_SIM_SYNC, 70},
    {"fma", decode_float, MULTIPLY_ADD, KILN_SIM_FLOAT, 0},
    {"fns", decode_fns, 0, KILN_SIM_INTEGER, 0},
    {"griddepcontrol", decode_griddepcontrol, 0, KILN_SIM_SYNC, 90},
    {"isspacep", decode_isspacep, 0, KILN_SIM_COMPARE, 0},
    {"ld", decode_ld, 0, KILN_SIM_GLOBAL, 0},
    {"ldmatrix", decode_matrix_access, false, KILN_SIM_SHARED, 75},
    {"ldu", decode_ld, 0, KILN_SIM_GLOBAL, 0},
    {"lg2", decode_approximate, FUNCTION_LG2, KILN_SIM_SPECIAL, 0},
    {"lop3", decode_lop3, 0, KILN_SIM_INTEGER, 0},
    {"mad", decode_arithmetic, MULTIPLY_ADD, KILN_SIM_INTEGER, 0},
    {"mad24", decode_mul24, MULTIPLY_ADD, KILN_SIM_INTEGER, 0},
    {"madc", decode_with_carry, MULTIPLY_ADD, KILN_SIM_INTEGER, 0},
    {"match", decode_match, 0, KILN_SIM_WARP, 70},
    {"max", decode_arithmetic, MAXIMUM, KILN_SIM_INTEGER, 0},
    {"mbarrier", decode_mbarrier, 0, KILN_SIM_SYNC, 80},
    {"membar", decode_fence, 0, KILN_SIM_SYNC, 0},
    {"min", decode_arithmetic, MINIMUM, KILN_SIM_INTEGER, 0},
    {"mma", decode_mma, 0, KILN_SIM_TENSOR, 70},
    {"mov", decode_mov, 0, KILN_SIM_MOVE, 0},
    {"movmatrix", decode_movmatrix, 0, KILN_SIM_WARP, 75},
    {"mul", decode_arithmetic, MULTIPLY, KILN_SIM_INTEGER, 0},
    {"mul24", decode_mul24, MULTIPLY, KILN_SIM_INTEGER, 0},
    {"nanosleep", decode_nanosleep, 0, KILN_SIM_SYNC, 70},
    {"neg", decode_arithmetic, NEGATE, KILN_SIM_INTEGER, 0},
    {"not", decode_logic, LOGIC_NOT, KILN_SIM_INTEGER, 0},
    {"or", decode_logic, LOGIC_OR, KILN_SIM_INTEGER, 0},
    {"popc", decode_bit_count, COUNT_ONES, KILN_SIM_INTEGER, 0},
    {"prefetch", decode_prefetch, 0, KILN_SIM_GLOBAL, 0},
    {"prefetchu", decode_prefetch, 0, KILN_SIM_GLOBAL, 0},
    {"prmt", decode_prmt, 0, KILN_SIM_INTEGER, 0},
    {"rcp", decode_float, RECIPROCAL, KILN_SIM_SPECIAL, 0},
    {"red", decode_atomic, false, KILN_SIM_ATOMIC, 0},
    {"redux", decode_redux, 0, KILN_SIM_WARP, 80},
    {"rem", decode_integer, REMAINDER, KILN_SIM_INTEGER, 0},
    {"ret", decode_return, true, KILN_SIM_BRANCH, 0},
    {"rsqrt", decode_approximate, FUNCTION_RSQRT, KILN_SIM_SPECIAL, 0},
    {"sad", decode_sad, 0, KILN_SIM_INTEGER, 0},
    {"selp", decode_selp, 0, KILN_SIM_COMPARE, 0},
    {"set", decode_set, 0, KILN_SIM_COMPARE, 0},
    {"setmaxnreg", decode_setmaxnreg, 0, KILN_SIM_SYNC, 90},
    {"setp", decode_setp, 0, KILN_SIM_COMPARE, 0},
    {"shf", decode_shf, 0, KILN_SIM_INTEGER, 0},
    {"shfl", decode_shfl, 0, KILN_SIM_WARP, 0},
    {"shl", decode_shift, true, KILN_SIM_INTEGER, 0},
    {"shr", decode_shift, false, KILN_SIM_INTEGER, 0},
    {"sin", decode_approximate, FUNCTION_SIN, KILN_SIM_SPECIAL, 0},
    {"slct", decode_slct, 0, KILN_SIM_COMPARE, 0},
    {"sqrt", decode_float, ROOT, KILN_SIM_SPECIAL, 0},
    {"st", decode_st, 0, KILN_SIM_GLOBAL, 0},
    {"stmatrix", decode_matrix_access, true, KILN_SIM_SHARED, 90},
    {"sub", decode_arithmetic, SUBTRACT, KILN_SIM_INTEGER, 0},
    {"subc", decode_with_carry, SUBTRACT, KILN_SIM_INTEGER, 0},
    {"szext", decode_szext, 0, KILN_SIM_INTEGER, 70},
    {"tanh", decode_approximate, FUNCTION_TANH, KILN_SIM_SPECIAL, 75},
    {"testp", decode_testp, 0, KILN_SIM_COMPARE, 0},
    {"trap", decode_trap, 0, KILN_SIM_BRANCH, 0},
    {"vote", decode_vote, 0, KILN_SIM_WARP, 0},
    {"wgmma", decode_wgmma, 0, KILN_SIM_TENSOR, 90},
    {"xor", decode_logic, LOGIC_XOR, KILN_SIM_INTEGER, 0},
};

void decode_instruction(struct decoder *d)
{
    size_t i = 0;
    while (i < COUNT(instructions) && !word_is(d->statement.modifiers[0], instructions[i].name))
        i++;
    if (i == COUNT(instructions))
        reject(d, "is not an instruction that the simulator knows");
    need_sm(d, instructions[i].first_sm);
    d->statement.modifiers[0].length = 0;
    d->statement.counter = instructions[i].counter;
    instructions[i].decode(d, instructions[i].variant);
    for (unsigned m = 0; m < d->statement.modifier_count; m++)
        if (d->statement.modifiers[m].length)
            reject(d, "has the modifier .%.*s, which the simulator does not know there",
                   WORD_ARGS(d->statement.modifiers[m]));
}

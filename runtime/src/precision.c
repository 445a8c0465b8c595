/* Dtypes and precisions. Both tables are generated from the templates' table of precisions. */
#include "check.h"
#include "text.h"

#define KILN_DTYPE_LIST_SIZE 100

static const struct {
    const char *name;
    int bits;
} dtypes[] = {KILN_DTYPE_ROWS};

static const kiln_precision precisions[] = {KILN_PRECISION_ROWS};
static_assert(KILN_COUNT(precisions) <= 8 * sizeof(kiln_precision_set), "a set has a bit for each precision");

const char *kiln_dtype_name(kiln_dtype dtype)
{
    return (size_t)dtype < KILN_COUNT(dtypes) ? dtypes[dtype].name : NULL;
}

int kiln_dtype_bits(kiln_dtype dtype)
{
    return (size_t)dtype < KILN_COUNT(dtypes) ? dtypes[dtype].bits : 0;
}

size_t kiln_dtype_size(kiln_dtype dtype)
{
    return (size_t)kiln_divide_up((uint64_t)kiln_dtype_bits(dtype), 8);
}

const kiln_precision *kiln_first_precision(kiln_precision_set set)
{
    return &precisions[__builtin_ctz(set)];
}

kiln_precision_set kiln_precisions_with(kiln_precision_set set, kiln_role role, kiln_dtype dtype)
{
    if (role == KILN_ROLE_F32)
        return dtype == KILN_F32 ? set : 0;
    if (role == KILN_ROLE_BYTES)
        return dtype == KILN_U8 ? set : 0;
    if (role == KILN_ROLE_INDEX)
        return dtype == KILN_I32 ? set : 0;
    if (role == KILN_ROLE_ANY_INDEX)
        return dtype == KILN_I32 || dtype == KILN_I64 ? set : 0;
    if (role == KILN_ROLE_ANY_BYTE)
        return dtype == KILN_I8 || dtype == KILN_U8 ? set : 0;
    if (role == KILN_ROLE_MASK && dtype == KILN_BOOL)
        return set;
    role = role == KILN_ROLE_MASK ? KILN_ROLE_INPUT : role;
    for (kiln_precision_set rest = set; rest; rest &= rest - 1)
        if (kiln_first_precision(rest)->dtypes[role] != dtype)
            set &= ~(1u << __builtin_ctz(rest));
    return set;
}

static kiln_precision_set precisions_in_mode(kiln_math math)
{
    kiln_precision_set set = 0;
    for (size_t row = 0; row < KILN_COUNT(precisions); row++)
        if (precisions[row].math == math)
            set |= 1u << row;
    return set;
}

/* ---- Refusals ---- */

static const char *dtype_or_none(kiln_dtype dtype)
{
    return kiln_dtype_name(dtype) ? kiln_dtype_name(dtype) : "no valid dtype";
}

/* Writes the dtypes that the rows of `set` allow in `role`, as "f32, f16 or bf16". */
KILN_COLD static void list_dtypes(char list[KILN_DTYPE_LIST_SIZE], kiln_precision_set set, kiln_role role)
{
    kiln_text text = {list, KILN_DTYPE_LIST_SIZE, 0};
    if (role == KILN_ROLE_ANY_INDEX || role == KILN_ROLE_ANY_BYTE) {
        kiln_append(&text, role == KILN_ROLE_ANY_INDEX ? "i32 or i64" : "u8 or i8");
        return;
    }
    for (kiln_dtype dtype = KILN_F32; set; dtype++) {
        const kiln_precision_set fitting = kiln_precisions_with(set, role, dtype);
        set &= ~fitting;
        if (fitting)
            kiln_append(&text, "%s%s", !text.length ? "" : set ? ", " : " or ", kiln_dtype_name(dtype));
    }
    if (role == KILN_ROLE_MASK)
        kiln_append(&text, " or bool");
}

/* For an operand whose dtype no other has constrained. */
KILN_COLD static bool refuse_free_dtype(kiln_call *call, const char *name, kiln_dtype dtype, kiln_precision_set set,
                                        kiln_role role)
{
    char list[KILN_DTYPE_LIST_SIZE];
    list_dtypes(list, set, role);
    return kiln_invalid(call, "%s has %s; this operation takes %s", name, dtype_or_none(dtype), list);
}

/* `set` holds the rows that fit the tensors before this one. Where one of those, other than the first, is what rules
 * the dtype out, the message names it too. */
KILN_COLD static bool refuse_dtype(kiln_call *call, const kiln_problem *problem, const kiln_tensor_spec *tensor,
                                   kiln_precision_set set)
{
    const kiln_dtype dtype = kiln_operand_of(problem, tensor)->dtype;
    const kiln_tensor_spec *first = problem->operation->tensors, *cause = first;
    char list[KILN_DTYPE_LIST_SIZE];
    list_dtypes(list, set, tensor->role);

    kiln_precision_set allowing = kiln_precisions_with(problem->form->precisions, tensor->role, dtype);
    for (const kiln_tensor_spec *other = first; allowing; other++) {
        const kiln_operand *operand = kiln_operand_of(problem, other);
        if (kiln_is_present(operand))
            allowing = kiln_precisions_with(allowing, other->role, operand->dtype);
        cause = other;
    }
    if (cause == first)
        return kiln_invalid(call, "%s has %s, and must have %s", tensor->name, dtype_or_none(dtype), list);
    return kiln_invalid(call, "%s has %s, and must have %s, since %s has %s", tensor->name, kiln_dtype_name(dtype),
                        list, cause->name, kiln_dtype_name(kiln_operand_of(problem, cause)->dtype));
}

/* ---- Choosing ---- */

/* Drops the rows of the problem's precisions that do not allow the tensor's dtype. */
static bool fit_tensor(kiln_call *call, kiln_problem *problem, const kiln_tensor_spec *tensor)
{
    const kiln_operand *operand = kiln_operand_of(problem, tensor);
    const kiln_precision_set all = problem->form->precisions, before = problem->precisions;
    if (tensor->role == KILN_ROLE_CONVERTED)
        return kiln_precisions_with(all, KILN_ROLE_INPUT, operand->dtype) ||
               refuse_free_dtype(call, tensor->name, operand->dtype, all, KILN_ROLE_INPUT);

    const bool is_first = tensor == problem->operation->tensors;
    if (!is_first && !kiln_is_present(operand))
        return true;
    problem->precisions = kiln_precisions_with(before, tensor->role, operand->dtype);
    if (problem->precisions)
        return true;
    return is_first ? refuse_free_dtype(call, tensor->name, operand->dtype, all, tensor->role)
                    : refuse_dtype(call, problem, tensor, before);
}

bool kiln_choose_precisions(kiln_call *call, kiln_problem *problem)
{
    const kiln_operation *operation = problem->operation;
    problem->precisions = problem->form->precisions;
    for (int i = 0; i < operation->tensor_count; i++)
        if (!fit_tensor(call, problem, &operation->tensors[i]))
            return false;

    /* A math mode is allowed, not demanded, so the rows of the default mode stay in the set, after the mode's own. */
    const kiln_precision_set mode = precisions_in_mode(problem->math);
    const kiln_dtype dtype = kiln_first_precision(problem->precisions)->dtypes[KILN_ROLE_INPUT];
    problem->precisions &= mode | precisions_in_mode(KILN_MATH_DEFAULT);
    if (kiln_precisions_with(mode, KILN_ROLE_INPUT, dtype))
        return true;
    const kiln_precision *asked = kiln_first_precision(mode);
    return kiln_invalid(call, "math is %s, which is a mode of %s, but the data is %s", asked->name,
                        kiln_dtype_name(asked->dtypes[KILN_ROLE_INPUT]), kiln_dtype_name(dtype));
}

kiln_dtype kiln_dtype_of(const kiln_problem *problem, const kiln_tensor_spec *tensor)
{
    return tensor->role <= KILN_ROLE_OUTPUT ? kiln_first_precision(problem->precisions)->dtypes[tensor->role]
                                            : kiln_operand_of(problem, tensor)->dtype;
}

bool kiln_choose_uniform_precision(kiln_call *call, kiln_dtype dtype, kiln_precision_set *set)
{
    static const kiln_role stored[] = {KILN_ROLE_INPUT, KILN_ROLE_WEIGHT, KILN_ROLE_BIAS, KILN_ROLE_OUTPUT};
    const kiln_precision_set plain = precisions_in_mode(KILN_MATH_DEFAULT);
    const kiln_precision_set all =
        kiln_precisions_with(plain, KILN_ROLE_SUM, KILN_F32) | kiln_precisions_with(plain, KILN_ROLE_SUM, KILN_F64);
    *set = all;
    for (size_t i = 0; i < KILN_COUNT(stored); i++)
        *set = kiln_precisions_with(*set, stored[i], dtype);
    return *set || refuse_free_dtype(call, "the call", dtype, all, KILN_ROLE_INPUT);
}

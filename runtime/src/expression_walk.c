/* Runs an expression as a kernel of its own: a strided walk as in ops/walk.c, over y and any number of inputs. */
#include "expression.h"

/* A checked tensor. Extents and strides are outermost first, and a broadcast axis has a stride of zero. */
typedef struct kiln_walked_tensor {
    kiln_tensor tensor;
    int64_t extents[KILN_MAX_RANK];
    uint64_t bytes[KILN_MAX_RANK];
} kiln_walked_tensor;

typedef struct kiln_walked_problem {
    const kiln_head *desc;
    int rank;
    uint32_t tensor_count;
    kiln_walked_tensor tensors[KILN_MAX_EXPRESSION_TENSORS]; /* y, then the inputs, as the kernel has them */
} kiln_walked_problem;

/* The descriptor's table has y last. */
static uint32_t index_in_table(const kiln_walked_problem *problem, uint32_t walked)
{
    return walked ? walked - 1 : problem->tensor_count - 1;
}

static const kiln_expression_tensor *walked_spec(const kiln_walked_problem *problem, uint32_t walked)
{
    return &kiln_expression_of(problem->desc)->tensors[index_in_table(problem, walked)];
}

static bool check_output_shape(kiln_call *call, kiln_walked_problem *problem)
{
    const int64_t *shape = kiln_expression_field(problem->desc, walked_spec(problem, 0)->shape_offset);
    if (!kiln_check_size(call, "rank", problem->rank, 1, KILN_MAX_RANK))
        return false;
    for (int axis = 0; axis < problem->rank; axis++) {
        char name[] = "shape[0]";
        name[strlen("shape[")] = (char)('0' + axis);
        if (!kiln_check_size(call, name, shape[axis], 0, KILN_MAX_EXTENT))
            return false;
        problem->tensors[0].extents[axis] = shape[axis];
    }
    return kiln_check_product(call, "the number of elements to write", shape, problem->rank, KILN_MAX_EXTENT);
}

static bool check_input_shape(kiln_call *call, kiln_walked_problem *problem, uint32_t walked)
{
    const kiln_expression_tensor *spec = walked_spec(problem, walked);
    const int64_t *shape = kiln_expression_field(problem->desc, spec->shape_offset);
    for (int axis = 0; axis < problem->rank; axis++) {
        const int64_t of_y = problem->tensors[0].extents[axis], extent = shape[axis] == KILN_AS_Y ? of_y : shape[axis];
        if (extent != of_y && extent != 1)
            return kiln_invalid(call, "%s_shape[%d] is %" PRId64 ", and must be %" PRId64 " as in shape%s", spec->name,
                                axis, extent, of_y, of_y == 1 ? "" : ", or 1");
        problem->tensors[walked].extents[axis] = extent;
    }
    return true;
}

static bool check_walked_operand(kiln_call *call, kiln_walked_problem *problem, uint32_t walked)
{
    kiln_walked_tensor *checked = &problem->tensors[walked];
    const kiln_operand *operand = kiln_expression_operand(problem->desc, index_in_table(problem, walked));
    const char *name = walked_spec(problem, walked)->name;
    const int innermost = problem->rank - 1;
    kiln_matrix matrix = {1, checked->extents[innermost]};
    for (int axis = 0; axis < innermost; axis++)
        matrix.rows *= checked->extents[axis];
    if (!kiln_check_operand(call, &checked->tensor, name, operand, operand->dtype, matrix))
        return false;

    uint64_t bytes = checked->tensor.element_bytes;
    for (int axis = innermost; axis >= 0; axis--) {
        checked->bytes[axis] = checked->extents[axis] == 1 ? 0 : bytes;
        bytes = axis == innermost ? checked->tensor.row_bytes : bytes * (uint64_t)checked->extents[axis];
    }
    const kiln_walked_tensor *y = problem->tensors;
    return checked == y || kiln_check_beside_y(call, name, &checked->tensor, &y->tensor,
                                               memcmp(checked->extents, y->extents, sizeof y->extents) == 0);
}

static uint64_t *strides_of(kiln_expression_walk_args *walk, uint32_t walked)
{
    return walk->stride_bytes + walked * KILN_COUNT(walk->extent);
}

/* Axes are added innermost first. One that is contiguous with the previous one in every tensor is merged with it. */
static void add_walked_axis(kiln_expression_walk_args *walk, const kiln_walked_problem *problem, int axis)
{
    const uint32_t extent = (uint32_t)problem->tensors[0].extents[axis];
    bool is_contiguous = walk->axes > 0;
    for (uint32_t i = 0; is_contiguous && i < problem->tensor_count; i++)
        is_contiguous =
            problem->tensors[i].bytes[axis] == walk->extent[walk->axes - 1].value * strides_of(walk, i)[walk->axes - 1];
    walk->count *= extent;
    if (is_contiguous) {
        walk->extent[walk->axes - 1].value *= extent;
        return;
    }
    for (uint32_t i = 0; i < problem->tensor_count; i++)
        strides_of(walk, i)[walk->axes] = problem->tensors[i].bytes[axis];
    walk->extent[walk->axes++].value = extent;
}

/* The most elements that are consecutive and aligned in a tensor wherever an access starts. */
static uint32_t longest_run(const kiln_expression_walk_args *walk, const kiln_tensor *tensor, const uint64_t *strides)
{
    if (strides[0] != tensor->element_bytes)
        return 0;
    uint64_t bits = tensor->start | walk->extent[0].value * tensor->element_bytes;
    for (uint32_t axis = 1; axis < walk->axes; axis++)
        bits |= strides[axis];
    return kiln_alignment(bits) / (uint32_t)tensor->element_bytes;
}

static void fill_walk(kiln_expression_walk_args *walk, const kiln_walked_problem *problem)
{
    walk->count = 1;
    for (int axis = problem->rank - 1; axis >= 0; axis--)
        if (problem->tensors[0].extents[axis] != 1)
            add_walked_axis(walk, problem, axis);
    for (uint32_t axis = 0; axis < KILN_COUNT(walk->extent); axis++)
        walk->extent[axis] = kiln_divisor_of(axis < walk->axes ? walk->extent[axis].value : 1);

    walk->run = KILN_VECTOR_BYTES;
    for (uint32_t i = 0; i < problem->tensor_count; i++) {
        const uint32_t run = longest_run(walk, &problem->tensors[i].tensor, strides_of(walk, i));
        const bool is_repeated = i > 0 && strides_of(walk, i)[0] == 0;
        walk->run = is_repeated || run > walk->run ? walk->run : run;
        walk->address[i] = kiln_address(problem->tensors[i].tensor);
    }
}

bool kiln_submit_expression(kiln_call *call, const kiln_head *desc)
{
    const kiln_expression *expression = kiln_expression_of(desc);
    kiln_walked_problem problem = {.desc = desc, .tensor_count = expression->tensor_count};
    kiln_dtype precision = KILN_NO_DTYPE;
    if (!kiln_begin_expression(call, desc))
        return false;
    problem.rank = *(const int *)kiln_expression_field(desc, expression->layer_offset);
    if (!check_output_shape(call, &problem))
        return false;
    for (uint32_t i = 1; i < problem.tensor_count; i++)
        if (!check_input_shape(call, &problem, i))
            return false;
    if (!kiln_check_signature(call, desc, &precision))
        return false;
    for (int axis = 0; axis < problem.rank; axis++)
        if (problem.tensors[0].extents[axis] == 0) /* nothing is read or written */
            return true;
    for (uint32_t i = 0; i < problem.tensor_count; i++)
        if (!check_walked_operand(call, &problem, i))
            return false;

    kiln_expression_args args = {.walk = {0}};
    fill_walk(&args.walk, &problem);
    kiln_copy_scalars(desc, args.scalar);
    const kiln_form form = {.operation = kiln_expression_operation(desc), .kind = "", .layout = ""};
    kiln_step step = {.form = &form,
                      .args = &args.launch,
                      .args_size = sizeof args,
                      .precisions = kiln_precisions_with(KILN_UNIFORM_PRECISIONS, KILN_ROLE_INPUT, precision),
                      .is_users = true};
    return kiln_submit(call, &step);
}

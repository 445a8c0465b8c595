/* Writes a problem in the words of the kiln program. */
#include "check.h"
#include "text.h"

static const char *command_name(const kiln_problem *problem)
{
    const kiln_operation *operation = problem->operation;
    for (int i = 0; i < operation->attribute_count; i++)
        if (kiln_names_command(&operation->attributes[i]))
            return operation->attributes[i].words[kiln_attribute_value(problem->desc, &operation->attributes[i], 0)];
    return operation->form->operation;
}

static void append_tensor(kiln_text *text, const kiln_problem *problem, const kiln_tensor_spec *tensor)
{
    const kiln_shape shape = kiln_shape_of(problem, tensor);
    kiln_append(text, " %s", kiln_tensor_key(tensor));
    for (int axis = 0; axis < shape.rank; axis++)
        kiln_append(text, "%c%" PRId64, axis ? ',' : '=', shape.extents[axis]);
}

static void append_attribute(kiln_text *text, const kiln_problem *problem, const kiln_bundle *bundle,
                             const kiln_attribute_spec *attribute)
{
    if (attribute->type == KILN_ATTRIBUTE_ACTIVATION) {
        const kiln_activation id = (kiln_activation)kiln_attribute_value(problem->desc, attribute, 0);
        const kiln_bundle_activation *activation = kiln_find_activation(bundle, id);
        kiln_append(text, " %s=%s", attribute->key, activation ? activation->name : "unknown");
    } else if (attribute->type == KILN_ATTRIBUTE_ENUM) {
        kiln_append(text, " %s=%s", attribute->key,
                    attribute->words[kiln_attribute_value(problem->desc, attribute, 0)]);
    } else if (attribute->type != KILN_ATTRIBUTE_REAL) {
        kiln_append(text, " %s", attribute->key);
        for (int i = 0; i < kiln_attribute_length(problem->desc, attribute); i++)
            kiln_append(text, "%c%" PRId64, i ? ',' : '=', kiln_attribute_value(problem->desc, attribute, i));
    }
}

/* The command line has one gap and one offset for all tensors. They are taken from x, which the choice of a kernel
 * depends on most. */
static void append_placement(kiln_text *text, const kiln_problem *problem)
{
    const kiln_tensor *first = problem->tensors;
    if (strcmp(problem->operation->tensors->name, "x") != 0)
        return;
    if (first->row_bytes != first->width)
        kiln_append(text, " gap=%" PRIu64, (first->row_bytes - first->width) / first->element_bytes);
    if (first->start % KILN_VECTOR_BYTES)
        kiln_append(text, " offset=%" PRIu64, first->start % KILN_VECTOR_BYTES / first->element_bytes);
}

KILN_COLD size_t kiln_problem_line(const kiln_problem *problem, const kiln_bundle *bundle, char *start, size_t size)
{
    const kiln_operation *operation = problem->operation;
    const kiln_tensor_spec *output = kiln_output_spec(operation);
    const kiln_dtype dtype = kiln_dtype_of(problem, operation->tensors), output_dtype = kiln_dtype_of(problem, output);
    kiln_dtype bias_dtype = dtype;
    kiln_text text = {start, size, 0};

    kiln_append(&text, "%s", command_name(problem));
    for (const kiln_tensor_spec *tensor = operation->tensors; tensor <= output; tensor++) {
        if (tensor->role == KILN_ROLE_ANY_INDEX && kiln_dtype_of(problem, tensor) == KILN_I32)
            kiln_append(&text, " index_dtype=i32");
        if (((tensor->is_optional || tensor->may_be_unused) && !kiln_is_present(kiln_operand_of(problem, tensor))) ||
            (tensor->is_written && !kiln_is_updated(problem, tensor)))
            continue;
        append_tensor(&text, problem, tensor);
        if (tensor->role == KILN_ROLE_BIAS)
            bias_dtype = kiln_dtype_of(problem, tensor);
        if (tensor->role == KILN_ROLE_MASK && kiln_dtype_of(problem, tensor) == KILN_BOOL)
            kiln_append(&text, " mask_dtype=bool");
    }
    if (operation->op == KILN_OP_REDUCE) /* x was written as [outer][extent][inner] */
        kiln_append(&text, " axes=1");
    if (operation->takes_axis)
        kiln_append(&text, " axis=1");
    for (int i = 0; i < operation->attribute_count; i++)
        if (kiln_takes_key(problem, &operation->attributes[i]) && !kiln_names_command(&operation->attributes[i]))
            append_attribute(&text, problem, bundle, &operation->attributes[i]);

    kiln_append(&text, " dtype=%s", kiln_dtype_name(dtype));
    if (bias_dtype != dtype)
        kiln_append(&text, " bias_dtype=%s", kiln_dtype_name(bias_dtype));
    if ((output->role == KILN_ROLE_OUTPUT && output_dtype != dtype) || output->role > KILN_ROLE_BYTES)
        kiln_append(&text, " to=%s", kiln_dtype_name(output_dtype));
    append_placement(&text, problem);
    return text.length;
}

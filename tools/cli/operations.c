/* Fills the descriptor of any operation from a problem's tensors and attributes, by walking the operation's table.
 * This file checks that the tensors fit one another. What is wrong with the descriptor is for the runtime to say. */
#include <inttypes.h>
#include <stdio.h>

#include "attention.h"
#include "expressions.h"
#include "shapes.h"

/* ---- The operations' names ---- */

/* An operation of the command line. Where an enum's values are separate operations, `value` is one of them. */
struct command {
    const char *name;
    const kiln_operation *operation;
    const kiln_attribute_spec *attribute;
    int value;
};

static struct command command_at(int index)
{
    const kiln_operation *operation;
    for (uint32_t op = 1; (operation = kiln_find_operation(op)); op++) {
        const kiln_attribute_spec *naming = NULL;
        for (int i = 0; i < operation->attribute_count; i++)
            if (kiln_names_command(&operation->attributes[i]))
                naming = &operation->attributes[i];
        const int count = naming ? (int)naming->max + 1 : 1;
        if (index < count)
            return (struct command){naming ? naming->words[index] : operation->form->operation, operation, naming,
                                    index};
        index -= count;
    }
    return (struct command){0};
}

const char *operation_name(int index)
{
    int expressions = 0;
    for (; bundled_expression(expressions); expressions++)
        if (expressions == index)
            return expression_name(bundled_expression(index));
    return command_at(index - expressions).name;
}

static struct command find_command(struct problem *p)
{
    if (p->operation && strcmp(p->operation, "softmax") == 0 && text_attribute(p, "axis"))
        p->operation = "axis_softmax";
    struct command command;
    for (int i = 0; p->operation && (command = command_at(i)).operation; i++)
        if (strcmp(command.name, p->operation) == 0)
            return command;
    char list[MESSAGE_SIZE] = "";
    for (int i = 0; operation_name(i); i++)
        append_name(list, sizeof list, operation_name(i));
    if (!p->operation)
        refuse(p, "the file's __metadata__ has no op; add op=NAME with one of: %s", list);
    refuse(p, "op is '%s', but must be one of: %s", p->operation, list);
}

/* ---- Where the command line says more than the tables do ---- */

/* Reduce's `axes` says which axes of x are the outer, the reduced and the inner ones. */
static void split_reduced_axes(struct solver *s, const struct shape *x)
{
    int64_t axes[SAFETENSORS_MAX_RANK];
    const int count = read_list(s->p, "axes", axes, SAFETENSORS_MAX_RANK);
    for (int i = 0; i < count; i++) {
        if (axes[i] >= 0 && axes[i] < x->rank && axes[i] == axes[0] + i)
            continue;
        if (x->rank < 2)
            refuse(s->p, "axes is '%s', but x has %s", text_attribute(s->p, "axes"),
                   x->rank ? "only the axis 0" : "no axes");
        refuse(s->p, "axes is '%s', but must be adjacent, ascending, and from 0 to %d", text_attribute(s->p, "axes"),
               x->rank - 1);
    }
    const int first = count > 0 ? (int)axes[0] : 0, end = count > 0 ? first + count : x->rank;
    merge_axes(s, offsetof(kiln_reduce_desc, outer), x, 0, first);
    merge_axes(s, offsetof(kiln_reduce_desc, extent), x, first, end);
    merge_axes(s, offsetof(kiln_reduce_desc, inner), x, end, x->rank);
}

/* `axis` cuts the first tensor into [outer][extent][inner]. A negative one counts from the end, as in NumPy. */
static void split_at_axis(struct solver *s, const kiln_tensor_spec *tensor, const struct shape *shape)
{
    int64_t axis = -1;
    read_integer(s->p, "axis", &axis);
    if (shape->rank == 0)
        refuse(s->p, "%s has no axes, but %s needs one", kiln_tensor_key(tensor), s->p->operation);
    if (axis < -shape->rank || axis >= shape->rank)
        refuse(s->p, "axis is %" PRId64 ", but must be from %d to %d", axis, -shape->rank, shape->rank - 1);
    const int middle = (int)(axis < 0 ? axis + shape->rank : axis);
    const kiln_axis_spec *axes = kiln_axes_of(&s->checked, tensor);
    merge_axes(s, axes[0].field, shape, 0, middle);
    merge_axes(s, axes[1].field, shape, middle, middle + 1);
    merge_axes(s, axes[2].field, shape, middle + 1, shape->rank);
}

/* Without a `shape`, a copy takes as many steps along each axis as stay inside x, as a slice with an open end does. */
static void reach_end_of_x(kiln_copy_desc *copy)
{
    for (int axis = 0; axis < copy->rank; axis++) {
        const int64_t start = copy->start[axis], step = copy->step[axis], extent = copy->x_shape[axis];
        if (start < 0 || start >= extent || step == 0)
            copy->shape[axis] = extent;
        else
            copy->shape[axis] = 1 + (step > 0 ? extent - 1 - start : -start) / step;
    }
}

/* Without a `size`, resize takes ONNX's: the input times the scale, rounded down. */
static void size_from_scale(struct problem *p)
{
    kiln_resize_desc *desc = &p->desc.resize;
    if (!text_attribute(p, "scale"))
        refuse(p, "resize needs the attribute size or scale");
    for (int axis = 0; axis < desc->axes; axis++) {
        const double size = (double)desc->input[axis] * desc->scale[axis];
        if (size < 1 || size > INT32_MAX)
            refuse(p, "scale is '%s', which gives axis %d a size of %g", text_attribute(p, "scale"), axis, size);
        desc->output[axis] = (int64_t)size;
    }
}

/* Gives an absent attribute its default, where that differs from the descriptor's or depends on other attributes. */
static void apply_default(struct solver *s, const kiln_attribute_spec *attribute)
{
    union descriptor *desc = &s->p->desc;
    if (strcmp(attribute->key, "layout") == 0)
        set_attribute(desc, attribute, 0, KILN_NCHW);
    else if (strcmp(attribute->key, "pad_end") == 0)
        read_per_axis(s->p, "pad", field_at(desc, attribute->offset), kiln_attribute_length(desc, attribute));
    else if (desc->head.op == KILN_OP_RESIZE && attribute->offset == offsetof(kiln_resize_desc, output))
        size_from_scale(s->p);
    else if (desc->head.op == KILN_OP_ATTENTION && attribute->offset == offsetof(kiln_attention_desc, scale))
        desc->attention.scale = kiln_attention_scale(desc->attention.head_size);
    else if (desc->head.op == KILN_OP_COPY && attribute->offset == offsetof(kiln_copy_desc, shape))
        reach_end_of_x(&desc->copy);
}

/* ---- Attributes ---- */

static void read_integers(struct problem *p, const kiln_attribute_spec *attribute)
{
    int64_t values[SAFETENSORS_MAX_RANK];
    const int count = kiln_attribute_length(&p->desc, attribute);
    if (attribute->length)
        read_per_axis(p, attribute->key, values, count);
    else
        read_integer(p, attribute->key, values);
    for (int i = 0; i < count; i++) {
        if (attribute->type == KILN_ATTRIBUTE_INT && values[i] != (int)values[i])
            refuse(p, "%s has %" PRId64 ", which does not fit 32 bits", attribute->key, values[i]);
        set_attribute(&p->desc, attribute, i, values[i]);
    }
}

static void read_attribute(struct solver *s, const kiln_attribute_spec *attribute)
{
    struct problem *p = s->p;
    const char *key = attribute->key;
    void *field = field_at(&p->desc, attribute->offset);
    s->is_known[attribute - s->checked.operation->attributes] = true;
    if (attribute->is_required)
        require_attribute(p, key);
    if (!text_attribute(p, key))
        apply_default(s, attribute);
    else if (attribute->type == KILN_ATTRIBUTE_ENUM)
        set_attribute(&p->desc, attribute, 0, read_choice(p, key, attribute->words));
    else if (attribute->type == KILN_ATTRIBUTE_FLAG)
        set_attribute(&p->desc, attribute, 0, read_flag(p, key));
    else if (attribute->type == KILN_ATTRIBUTE_REAL && attribute->length)
        read_reals_per_axis(p, key, field, kiln_attribute_length(&p->desc, attribute));
    else if (attribute->type == KILN_ATTRIBUTE_REAL)
        read_real(p, key, field, attribute->may_be_infinite);
    else if (attribute->type == KILN_ATTRIBUTE_ACTIVATION)
        *(kiln_activation *)field = read_activation(p, key);
    else
        read_integers(p, attribute);
}

/* The case and the single sizes are read before the tensors, because they decide what a shape means. The others are
 * read after them, because their lengths and defaults may depend on the shapes. */
static void read_attributes(struct solver *s, bool before_tensors)
{
    const kiln_operation *operation = s->checked.operation;
    for (int i = 0; i < operation->attribute_count; i++) {
        const kiln_attribute_spec *attribute = &operation->attributes[i];
        const bool is_early =
            attribute->selects_case || (attribute->type == KILN_ATTRIBUTE_INT64 && !attribute->length);
        if (is_early == before_tensors && kiln_takes_key(&s->checked, attribute) && !kiln_names_command(attribute))
            read_attribute(s, attribute);
    }
}

/* ---- Tensors ---- */

/* A group is given if any of its tensors is. Without a file, the start of their keys ("bn") stands for them all. */
static bool is_given(const struct solver *s, const kiln_tensor_spec *tensor)
{
    if (!tensor->group)
        return has_tensor(s->p, kiln_tensor_key(tensor));
    char prefix[KEY_SIZE];
    snprintf(prefix, sizeof prefix, "%.*s", (int)(strrchr(tensor->key, '_') - tensor->key), tensor->key);
    bool has_any = !s->p->file && has_tensor(s->p, prefix);
    for (const kiln_tensor_spec *other = s->checked.operation->tensors; !other->is_written; other++)
        has_any |= other->group == tensor->group && has_tensor(s->p, other->key);
    return has_any;
}

static bool is_unused(const struct solver *s, const kiln_tensor_spec *tensor)
{
    kiln_matrix matrix;
    return tensor->may_be_unused && kiln_matrix_of(&s->checked, tensor, &matrix) && matrix.columns == 0;
}

static struct binding *binding_of(struct problem *p, const kiln_tensor_spec *tensor)
{
    for (int i = 0; i < p->binding_count; i++)
        if (p->bindings[i].spec == tensor)
            return &p->bindings[i];
    return NULL;
}

static void bind_and_solve(struct solver *s, const kiln_tensor_spec *tensor)
{
    const struct binding *binding = bind_input(s->p, tensor, NULL);
    if (s->checked.operation->op == KILN_OP_REDUCE)
        split_reduced_axes(s, &binding->shape);
    if (s->checked.operation->takes_axis && tensor == s->checked.operation->tensors)
        split_at_axis(s, tensor, &binding->shape);
    solve_sizes(s, tensor, binding->shape);
}

/* Binary's inputs broadcast both ways, so the one with more axes gives the rank. */
static void bind_broadcast_pair(struct solver *s)
{
    const kiln_tensor_spec *a = s->checked.operation->tensors, *b = a + 1;
    const struct shape a_shape = bind_input(s->p, a, NULL)->shape, b_shape = bind_input(s->p, b, NULL)->shape;
    if (b_shape.rank > a_shape.rank)
        solve_sizes(s, b, b_shape);
    solve_sizes(s, a, a_shape);
    solve_sizes(s, b, b_shape);
}

/* Binds the tensors whose shapes determine the sizes. An output that is only partly written is an input too. */
static void bind_sizing_tensors(struct solver *s)
{
    const kiln_tensor_spec *output = kiln_output_spec(s->checked.operation);
    if (s->checked.operation->op == KILN_OP_BINARY)
        bind_broadcast_pair(s);
    if (kiln_is_updated(&s->checked, output))
        bind_and_solve(s, output);
    for (const kiln_tensor_spec *tensor = s->checked.operation->tensors; !tensor->is_written; tensor++)
        if (!tensor->is_optional && has_unknown_size(s, tensor))
            bind_and_solve(s, tensor);

    /* An optional group may have a size of its own, as a further table of embed_norm does. */
    for (const kiln_tensor_spec *tensor = s->checked.operation->tensors; !tensor->is_written; tensor++)
        if (tensor->group && has_unknown_size(s, tensor) && is_given(s, tensor))
            bind_and_solve(s, tensor);
}

/* An elementwise result has as many axes as the input that has the most, which may be none. */
static struct shape without_padding(const struct problem *p, struct shape shape)
{
    bool has_axes = false;
    for (int i = 0; i < p->binding_count; i++)
        has_axes |= p->bindings[i].shape.rank > 0;
    return has_axes ? shape : (struct shape){0};
}

/* Binds a tensor, unless it has a binding already, and checks its shape. */
static struct binding *bind_in_needed_shape(struct solver *s, const kiln_tensor_spec *tensor, struct binding *binding)
{
    struct problem *p = s->p;
    const struct shape needed = needed_shape(s, tensor);
    if (!binding && tensor->is_written && !kiln_is_updated(&s->checked, tensor))
        binding = bind_shape(p, tensor, s->checked.operation->is_elementwise ? without_padding(p, needed) : needed);
    else if (!binding)
        binding = bind_input(p, tensor, &needed);
    require_needed_shape(s, tensor, binding->shape);
    return binding;
}

/* Binds the tensors whose shapes follow from the sizes, and checks the shapes of all. */
static void bind_other_tensors(struct solver *s)
{
    struct problem *p = s->p;
    const kiln_operation *operation = s->checked.operation;
    for (int i = 0; i < operation->tensor_count; i++) {
        const kiln_tensor_spec *tensor = &operation->tensors[i];
        struct binding *binding = binding_of(p, tensor);
        if ((tensor->is_optional || is_unused(s, tensor)) && !is_given(s, tensor))
            continue;
        if (operation->op != KILN_OP_MATMUL)
            binding = bind_in_needed_shape(s, tensor, binding);

        kiln_matrix matrix;
        kiln_matrix_of(&s->checked, tensor, &matrix);
        binding->rows = matrix.rows;
        binding->columns = matrix.columns;
    }
    p->output = binding_of(p, kiln_output_spec(operation));
}

/* ---- Dtypes ---- */

/* Whether some precision of the operation has another dtype in `role` than in its input. */
static bool role_may_differ(const kiln_operation *operation, kiln_role role)
{
    if (operation->tensors->role == KILN_ROLE_BYTES || operation->tensors->role == KILN_ROLE_F32)
        return true;
    for (kiln_precision_set rest = operation->form->precisions; rest; rest &= rest - 1)
        if (kiln_first_precision(rest)->dtypes[role] != kiln_first_precision(rest)->dtypes[KILN_ROLE_INPUT])
            return true;
    return false;
}

/* The dtype that the file or an attribute gives a tensor; KILN_NO_DTYPE if it is left to the precision. */
static kiln_dtype stated_dtype(const struct solver *s, const struct binding *binding)
{
    struct problem *p = s->p;
    const kiln_operation *operation = s->checked.operation;
    const kiln_role role = binding->spec->role;
    if (binding->operand->dtype)
        return binding->operand->dtype;
    if (binding->spec == operation->tensors)
        return read_dtype(p, "dtype", role == KILN_ROLE_BYTES ? KILN_U8 : KILN_F32);
    if (role == KILN_ROLE_BYTES)
        return KILN_U8;
    if (role == KILN_ROLE_F32)
        return KILN_F32;
    if (role == KILN_ROLE_INDEX)
        return KILN_I32;
    if (role == KILN_ROLE_ANY_INDEX)
        return read_dtype(p, "index_dtype", KILN_I64);
    if (role == KILN_ROLE_ANY_BYTE)
        return read_dtype(p, "to", KILN_U8);
    if (role == KILN_ROLE_MASK)
        return read_dtype(p, "mask_dtype", p->bindings[0].operand->dtype);
    if (role == KILN_ROLE_CONVERTED)
        require_attribute(p, "to");
    if (role == KILN_ROLE_CONVERTED || (role == KILN_ROLE_OUTPUT && role_may_differ(operation, role)))
        return read_dtype(p, "to", KILN_NO_DTYPE);
    if (role == KILN_ROLE_BIAS && role_may_differ(operation, role))
        return read_dtype(p, "bias_dtype", KILN_NO_DTYPE);
    return KILN_NO_DTYPE;
}

/* Tensors without a stated dtype get theirs from the first precision that fits the stated ones. A stated dtype that
 * fits none is kept, so that the runtime refuses it by name. */
static void choose_dtypes(const struct solver *s)
{
    struct problem *p = s->p;
    kiln_precision_set fitting = s->checked.form->precisions;
    for (struct binding *binding = p->bindings; binding < p->bindings + p->binding_count; binding++) {
        const kiln_role role = binding->spec->role;
        const kiln_dtype dtype = binding->operand->dtype = stated_dtype(s, binding);
        if (role <= KILN_ROLE_OUTPUT && kiln_precisions_with(fitting, role, dtype))
            fitting = kiln_precisions_with(fitting, role, dtype);
    }
    for (struct binding *binding = p->bindings; binding < p->bindings + p->binding_count; binding++)
        if (!binding->operand->dtype)
            binding->operand->dtype = kiln_first_precision(fitting)->dtypes[binding->spec->role];
}

static void describe_built_in(struct problem *p, struct command command)
{
    struct solver s = {.p = p, .checked = {.operation = command.operation, .desc = &p->desc}};
    char error[KILN_ERROR_SIZE];
    p->desc = default_descriptor(command.operation->op);
    if (command.attribute)
        set_attribute(&p->desc, command.attribute, 0, command.value);

    read_attributes(&s, true);
    if (command.operation->op == KILN_OP_MATMUL)
        bind_matmul(p, command.operation);
    else
        bind_sizing_tensors(&s);
    if (command.operation->op == KILN_OP_ATTENTION)
        solve_attention(&s);
    read_attributes(&s, false);
    if (kiln_inspect(&s.checked, command.operation, &p->desc.head, error) != KILN_OK)
        refuse(p, "%s", error);
    bind_other_tensors(&s);
    if (command.operation->op == KILN_OP_ATTENTION)
        restore_cache_rows(p);
    choose_dtypes(&s);
}

void describe_operation(struct problem *p)
{
    if (!p->operation)
        p->operation = text_attribute(p, "op");
    const kiln_expression *expression = find_expression(p->operation);
    if (!expression) {
        describe_built_in(p, find_command(p));
        return;
    }
    if (layer_of(expression))
        describe_built_in(p, (struct command){.operation = layer_of(expression)});
    describe_expression(p, expression);
}

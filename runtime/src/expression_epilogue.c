/* Runs a linear layer or a convolution with an expression in its epilogue. The layer checks and lowers its own
 * descriptor as ever. The step that it submits is then given the expression's arguments and kernels. */
#include "expression.h"

#define KILN_MAX_LAYER_ARGS_SIZE (sizeof(kiln_gemm_args) + sizeof(kiln_conv_args))
#define KILN_LONGEST_RESULT_VECTOR 8 /* elements */

typedef struct kiln_fusion {
    kiln_step_adapter adapter; /* first, so that it leads back here */
    const kiln_head *desc;
    kiln_problem layer;
    kiln_tensor y, residual;
    kiln_tensor inputs[KILN_MAX_EXPRESSION_TENSORS];

    /* What the step points to. */
    kiln_form form;
    uint64_t args[(KILN_MAX_LAYER_ARGS_SIZE + sizeof(kiln_epilogue_expression_args)) / sizeof(uint64_t)];
} kiln_fusion;

static bool is_per_channel(const kiln_fusion *fusion, uint32_t input)
{
    return kiln_expression_of(fusion->desc)->tensors[input].is_per_channel;
}

/* A kernel decides on vectors for all tensors by y's alignment. This lowers that until it holds for an input too. */
static void limit_alignment(kiln_output_args *output, const kiln_tensor *y, const kiln_tensor *input,
                            uint64_t row_bytes)
{
    const uint64_t own = kiln_alignment(input->start | row_bytes), aligned_elements = own / input->element_bytes;
    if (own == KILN_VECTOR_BYTES || aligned_elements >= KILN_LONGEST_RESULT_VECTOR)
        return;
    /* Where y is aligned to 16 bytes a kernel takes vectors of any length, so it must not count as that. */
    const uint64_t in_y = aligned_elements * y->element_bytes;
    output->y_alignment = kiln_alignment(output->y_alignment | in_y | KILN_VECTOR_BYTES / 2);
}

/* A channels-first kernel takes packed planes as single lines. An input with a pitch makes it go row by row. */
static void split_planes_for_pitches(const kiln_fusion *fusion, kiln_conv_args *args)
{
    const uint64_t row = fusion->y.width / fusion->y.element_bytes;
    for (uint32_t i = 0; i < kiln_expression_of(fusion->desc)->tensor_count; i++) {
        if (is_per_channel(fusion, i) || fusion->inputs[i].row_bytes == fusion->inputs[i].width)
            continue;
        args->plane = (kiln_plane_args){kiln_divisor_of(row), kiln_divisor_of(args->image_pixels.value / row)};
        args->output.y_row_bytes = fusion->y.row_bytes;
        args->output.residual_row_bytes = fusion->residual.row_bytes;
        args->output.y_alignment = kiln_alignment(args->output.y_alignment | fusion->y.width);
    }
}

/* Fills the expression's arguments, and amends the layer's where the inputs need it. */
static kiln_epilogue_expression_args epilogue_args(const kiln_fusion *fusion, const kiln_step *step, bool is_gemm)
{
    kiln_conv_args *conv = (kiln_conv_args *)step->args; /* unless it is a GEMM */
    kiln_output_args *output = is_gemm ? &((kiln_gemm_args *)step->args)->output : &conv->output;
    const bool is_channels_first = strcmp(step->form->layout, "nchw") == 0;
    if (is_channels_first)
        split_planes_for_pitches(fusion, conv);

    kiln_epilogue_expression_args args = {.address = {0}};
    for (uint32_t i = 0; i < kiln_expression_of(fusion->desc)->tensor_count; i++) {
        const kiln_tensor *input = &fusion->inputs[i];
        const bool has_packed_lines = is_channels_first && input->row_bytes == input->width;
        args.address[i] = kiln_address(*input);
        if (!is_per_channel(fusion, i))
            args.row_bytes[i] = has_packed_lines ? conv->plane.line.value * input->element_bytes : input->row_bytes;
        if (!is_per_channel(fusion, i) || !is_channels_first) /* there it is read one element at a time */
            limit_alignment(output, &fusion->y, input, args.row_bytes[i]);
    }
    kiln_copy_scalars(fusion->desc, args.scalar);
    return args;
}

static bool fuse_step(kiln_call *call, kiln_step_adapter *adapter, kiln_step *step)
{
    kiln_fusion *fusion = (kiln_fusion *)adapter;
    const kiln_form *form = step->form;
    const bool is_gemm = !*form->kind || (strcmp(form->kind, "pointwise") == 0 && strcmp(form->layout, "nhwc") == 0);
    const size_t layer_size = kiln_expression_of(fusion->desc)->layer_args_size[is_gemm ? 0 : 1];
    if (layer_size > step->args_size)
        return kiln_refuse(call, KILN_BAD_BUNDLE, "the bundle is newer than Kiln " KILN_VERSION "; link its runtime");

    const kiln_epilogue_expression_args own = epilogue_args(fusion, step, is_gemm);
    memcpy(fusion->args, step->args, layer_size);
    memcpy((char *)fusion->args + layer_size, &own, sizeof own);
    fusion->form = *form;
    fusion->form.operation = kiln_expression_operation(fusion->desc);
    if (form->prefetch_offset >= layer_size) /* the bundle is older than that group */
        fusion->form.prefetch_offset = 0;
    step->form = &fusion->form;
    step->args = (kiln_launch_args *)fusion->args;
    step->args_size = layer_size + sizeof own;
    step->is_users = true;
    return true;
}

static bool check_epilogue_inputs(kiln_call *call, kiln_fusion *fusion, int64_t channels)
{
    const kiln_expression *expression = kiln_expression_of(fusion->desc);
    const kiln_tensor_spec *y = kiln_output_spec(fusion->layer.operation);
    kiln_dtype precision = kiln_dtype_of(&fusion->layer, y);
    kiln_matrix as_y;
    kiln_matrix_of(&fusion->layer, y, &as_y);
    if (!kiln_check_signature(call, fusion->desc, &precision))
        return false;
    for (uint32_t i = 0; i < expression->tensor_count && !kiln_is_empty(&fusion->layer); i++) {
        const kiln_operand *operand = kiln_expression_operand(fusion->desc, i);
        const char *name = expression->tensors[i].name;
        const kiln_matrix matrix = is_per_channel(fusion, i) ? (kiln_matrix){1, channels} : as_y;
        if (!kiln_check_operand(call, &fusion->inputs[i], name, operand, operand->dtype, matrix) ||
            !kiln_check_beside_y(call, name, &fusion->inputs[i], &fusion->y, !is_per_channel(fusion, i)))
            return false;
    }
    return true;
}

/* What the two layers' descriptors have under different names. */
typedef struct kiln_layer_view {
    const kiln_operation *operation;
    const kiln_head *head;
    const kiln_operand *residual, *y;
    kiln_activation activation;
    int64_t channels;
} kiln_layer_view;

static bool submit_layer(kiln_call *call, const kiln_head *desc, kiln_layer_view layer)
{
    kiln_fusion fusion = {.adapter = {fuse_step}, .desc = desc};
    if (!kiln_check_problem(call, &fusion.layer, layer.operation, layer.head))
        return false;
    if (layer.activation != KILN_NO_ACTIVATION)
        return kiln_invalid(call, "activation is set, but the expression takes its place; write it in the expression");
    fusion.y = kiln_tensor_of(&fusion.layer, layer.y);
    fusion.residual = kiln_tensor_of(&fusion.layer, layer.residual);
    if (!check_epilogue_inputs(call, &fusion, layer.channels))
        return false;
    call->adapter = &fusion.adapter;
    const bool is_done = kiln_is_empty(&fusion.layer) || layer.operation->lower(call, &fusion.layer);
    call->adapter = NULL;
    return is_done;
}

bool kiln_submit_linear_expression(kiln_call *call, const kiln_head *desc)
{
    const kiln_linear_desc *linear = kiln_expression_field(desc, kiln_expression_of(desc)->layer_offset);
    return kiln_begin_expression(call, desc) &&
           submit_layer(call, desc,
                        (kiln_layer_view){&kiln_linear_operation, &linear->head, &linear->residual, &linear->y,
                                          linear->activation, linear->out_features});
}

bool kiln_submit_conv_expression(kiln_call *call, const kiln_head *desc)
{
    const kiln_conv_desc *conv = kiln_expression_field(desc, kiln_expression_of(desc)->layer_offset);
    return kiln_begin_expression(call, desc) &&
           submit_layer(call, desc,
                        (kiln_layer_view){&kiln_conv_operation, &conv->head, &conv->residual, &conv->y,
                                          conv->activation, conv->out_channels});
}

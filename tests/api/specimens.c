#include "specimens.h"

#include <stdio.h>
#include <stdlib.h>

#include "harness/suite.h"

#define IMAGES "batch=N window.input=8,8 "
#define LAYER IMAGES "in_channels=16 out_channels=16 "
#define FRAMES "batch=N format=nv12m height=16 width=24 out_height=8 out_width=8"
#define PADDED_3X3 "window.filter=3,3 window.pad_before=1,1 window.pad_after=1,1 "
#define UPSAMPLING_LAYER PADDED_3X3 "batch=N window.input=4,4 in_channels=16 out_channels=16 window.stride=2,2 "
#define ATTENTION "batch=N heads=2 key_heads=2 queries=8 keys=8 head_size=64 scale=0.125 "
#define PROJECTION "batch=N tokens=2 in_features=64 heads=2 key_heads=1 head_size=32 capacity=2 "
#define THREE_TABLES "first.vocabulary=8 second.vocabulary=2 third.vocabulary=4"

/* Each gives the attributes that differ from the defaults, with N for the number of items. The tensors follow from the
 * operation's table, but for an optional one that a last word such as -lengths leaves out. */
static const struct recipe {
    const char *name;
    kiln_op op;
    const char *attributes;
} recipes[] = {
    {"activation", KILN_OP_ACTIVATE, "rows=N columns=64 activation=relu"},
    {"linear", KILN_OP_LINEAR, "batch=N in_features=64 out_features=64"},
    {"linear_of_many_features", KILN_OP_LINEAR, "batch=1 in_features=64 out_features=N"},
    {"dense_conv", KILN_OP_CONV, LAYER PADDED_3X3},
    {"pointwise_conv_channels_first", KILN_OP_CONV, LAYER "window.filter=1,1 layout=nchw"},
    {"grouped_conv", KILN_OP_CONV, LAYER PADDED_3X3 "groups=2"},
    {"depthwise_conv", KILN_OP_CONV, LAYER PADDED_3X3 "groups=16"},
    {"depthwise_conv_channels_first", KILN_OP_CONV, LAYER PADDED_3X3 "groups=16 layout=nchw"},
    {"separable", KILN_OP_SEPARABLE, LAYER PADDED_3X3},
    {"conv_transpose", KILN_OP_CONV_TRANSPOSE, UPSAMPLING_LAYER},
    {"conv_transpose_channels_first", KILN_OP_CONV_TRANSPOSE, UPSAMPLING_LAYER "layout=nchw groups=2"},
    {"reduction_of_rows", KILN_OP_REDUCE, "outer=N extent=64"},
    {"reduction_of_columns", KILN_OP_REDUCE, "outer=N extent=64 inner=16"},
    {"l2_norm_of_rows", KILN_OP_REDUCE, "kind=l2 outer=N extent=64"},
    {"argmax_of_rows", KILN_OP_ARGMAX, "outer=N extent=64"},
    {"argmax_of_columns", KILN_OP_ARGMAX, "outer=N extent=64 inner=16"},
    {"top_k", KILN_OP_TOP_K, "outer=N extent=64 k=4"},
    {"cumsum_of_rows", KILN_OP_CUMSUM, "outer=N extent=64"},
    {"cumsum_of_columns", KILN_OP_CUMSUM, "outer=N extent=4 inner=16 reverse=1"},
    {"heads", KILN_OP_HEADS, "batch=N sequence=8 heads=2 head_size=64"},
    {"one_head", KILN_OP_HEADS, "move=extract_head batch=N sequence=2 heads=8 head_size=64 index=7"},
    {"matmul", KILN_OP_MATMUL, "batch=N m=16 n=16 k=16"},
    {"broadcast_matmul", KILN_OP_MATMUL, "batch=N batch_axes=2 a_batch=2,1 b_batch=1,3 m=16 n=16 k=16"},
    {"softmax", KILN_OP_SOFTMAX, "rows=N columns=64"},
    {"norm", KILN_OP_NORM, "rows=N columns=64"},
    {"group_norm", KILN_OP_GROUP_NORM, "batch=N pixels=32 channels=16 groups=4"},
    {"group_norm_channels_first", KILN_OP_GROUP_NORM, "batch=N pixels=32 channels=16 groups=4 layout=nchw"},
    {"log_softmax_of_rows", KILN_OP_AXIS_SOFTMAX, "kind=log_softmax outer=N extent=64"},
    {"softmax_of_columns", KILN_OP_AXIS_SOFTMAX, "outer=N extent=16 inner=16"},
    {"pool", KILN_OP_POOL, IMAGES PADDED_3X3 "channels=16 window.stride=2,2"},
    {"binary", KILN_OP_BINARY, "rank=3 shape=N,8,64 b_shape=N,1,64"},
    {"permute", KILN_OP_PERMUTE, "rank=3 shape=N,64,16 order=0,2,1"},
    {"upsample", KILN_OP_UPSAMPLE, "batch=N channels=16 input=4,4 factor=2,2"},
    {"resize", KILN_OP_RESIZE, "batch=N channels=16 input=4,4 output=7,8 mode=linear"},
    {"resize_channels_first", KILN_OP_RESIZE, "batch=N channels=4 input=9,12 output=5,8 layout=nchw"},
    {"embedding", KILN_OP_EMBEDDING, "count=N vocabulary=8 features=64"},
    {"cast", KILN_OP_CAST, "rows=N columns=64"},
    {"attention", KILN_OP_ATTENTION, ATTENTION "-lengths"},
    {"extended_attention", KILN_OP_ATTENTION, ATTENTION "mask_heads=2 mask_queries=8 value_size=32 window=6"},
    {"fill", KILN_OP_FILL, "rows=N columns=64 value=3"},
    {"padding", KILN_OP_COPY, "rank=3 x_shape=N,6,16 start=0,6,0 step=1,-1,1 shape=N,8,16 border=reflect"},
    {"concatenation", KILN_OP_COPY, "rank=3 x_shape=N,6,16 shape=N,6,16 inserts=1 y_shape=N,8,16 y_start=0,2,0"},
    {"preprocess", KILN_OP_PREPROCESS, FRAMES},
    {"preprocess_channels_first", KILN_OP_PREPROCESS, FRAMES " layout=nchw"},
    {"gather", KILN_OP_GATHER, "outer=N extent=8 inner=16 count=4"},
    {"gather_per_element", KILN_OP_GATHER, "outer=N extent=32 count=16 per_element=1"},
    {"rotary", KILN_OP_ROTARY, "batch=N heads=2 tokens=4 head_size=64 pairs=16 positions=16"},
    {"cache_append", KILN_OP_CACHE_APPEND, "batch=N heads=2 tokens=8 head_size=64 capacity=8"},
    {"qlinear", KILN_OP_QLINEAR, "batch=N in_features=64 out_features=64"},
    {"dense_qconv", KILN_OP_QCONV, LAYER PADDED_3X3},
    {"depthwise_qconv", KILN_OP_QCONV, LAYER PADDED_3X3 "groups=16"},
    {"qmatmul", KILN_OP_QMATMUL, "batch=N m=16 n=16 k=16"},
    {"first_layer", KILN_OP_FIRST_LAYER, "batch=N height=8 width=8 out_channels=16 filter=3 pad_before=1 pad_after=1"},
    {"qadd", KILN_OP_QADD, "rows=N columns=64"},
    {"dynamic_quantize", KILN_OP_QUANTIZE, "rows=N columns=64 dynamic=1"},
    {"packed_linear", KILN_OP_PACKED_LINEAR, "batch=N in_features=128 out_features=64"},
    {"packed_embedding", KILN_OP_PACKED_EMBEDDING, "count=N vocabulary=8 features=128"},
    {"decode_linear", KILN_OP_DECODE_LINEAR, "batch=N in_features=64 out_features=64 gated=1"},
    {"packed_decode_linear", KILN_OP_DECODE_LINEAR, "batch=N in_features=128 out_features=64 packed.bits=4"},
    {"decode_qkv", KILN_OP_DECODE_QKV, PROJECTION "-lengths"},
    {"packed_decode_qkv", KILN_OP_DECODE_QKV, PROJECTION "packed.bits=8 -lengths"},
    {"inverted_residual", KILN_OP_INVERTED_RESIDUAL, LAYER PADDED_3X3 "middle_channels=32"},
    {"embed_norm", KILN_OP_EMBED_NORM, "batch=N tokens=4 features=64 " THREE_TABLES},
    {"qmean", KILN_OP_QMEAN, "batch=N pixels=9 channels=64"},
    {"norm_linear", KILN_OP_NORM_LINEAR, "batch=N in_features=64 out_features=64 writes_normed=1"},
};

static void set_from_text(union descriptor *desc, const kiln_attribute_spec *attribute, char *text, int64_t items)
{
    if (attribute->type == KILN_ATTRIBUTE_ACTIVATION) {
        *(kiln_activation *)field_at(desc, attribute->offset) = kiln_activation_named(text);
    } else if (attribute->type == KILN_ATTRIBUTE_REAL) {
        *(double *)field_at(desc, attribute->offset) = strtod(text, NULL);
    } else if (attribute->type == KILN_ATTRIBUTE_ENUM) {
        int value = 0;
        while (strcmp(attribute->words[value], text) != 0)
            value++;
        set_attribute(desc, attribute, 0, value);
    } else {
        for (int i = 0; text; i++) {
            const char *entry = strsep(&text, ",");
            set_attribute(desc, attribute, i, *entry == 'N' ? items : strtoll(entry, NULL, 10));
        }
    }
}

static union descriptor follow(const struct recipe *recipe, int64_t items)
{
    const kiln_operation *operation = kiln_find_operation(recipe->op);
    union descriptor desc = default_descriptor(recipe->op);
    char text[256], *rest;
    snprintf(text, sizeof text, "%s", recipe->attributes);
    for (char *word = strtok_r(text, " ", &rest); word && *word != '-'; word = strtok_r(NULL, " ", &rest)) {
        const char *name = strsep(&word, "=");
        const kiln_attribute_spec *attribute = operation->attributes;
        while (strcmp(attribute->name, name) != 0)
            assert_true(++attribute < operation->attributes + operation->attribute_count);
        set_from_text(&desc, attribute, word, items);
    }
    return desc;
}

/* Only for a few items, since the runtime refuses the shapes of some giants. */
static int64_t count_elements(const struct recipe *recipe, const kiln_tensor_spec *tensor, int64_t items)
{
    const union descriptor desc = follow(recipe, items);
    kiln_problem problem;
    kiln_matrix matrix;
    char error[KILN_ERROR_SIZE];
    if (kiln_inspect(&problem, kiln_find_operation(recipe->op), &desc.head, error) != KILN_OK)
        fail_because("the specimen %s is refused: %s", recipe->name, error);
    kiln_matrix_of(&problem, tensor, &matrix);
    return matrix.rows * matrix.columns;
}

static kiln_dtype choose_dtype(const kiln_operation *operation, const kiln_tensor_spec *tensor)
{
    if (tensor->role == KILN_ROLE_BYTES || tensor->role == KILN_ROLE_ANY_BYTE)
        return KILN_U8;
    if (tensor->role == KILN_ROLE_F32)
        return KILN_F32;
    if (kiln_output_spec(operation)->role == KILN_ROLE_CONVERTED)
        return tensor->is_written ? KILN_F16 : KILN_F32;
    if (tensor->role == KILN_ROLE_INDEX || tensor->role == KILN_ROLE_ANY_INDEX)
        return KILN_I32;
    const kiln_precision *first = kiln_first_precision(operation->form->precisions);
    if (first->dtypes[KILN_ROLE_INPUT] == KILN_I8)
        return first->dtypes[tensor->role];
    return tensor->role == KILN_ROLE_SUM ? KILN_F32 : KILN_F16;
}

bool make_specimen(struct specimen *s, int index, int64_t items)
{
    if (index >= (int)COUNT(recipes))
        return false;
    const struct recipe *recipe = &recipes[index];
    const kiln_operation *operation = kiln_find_operation(recipe->op);
    *s = (struct specimen){recipe->name, operation, follow(recipe, items), .part_count = 0};
    const char *left_out = strstr(recipe->attributes, " -");
    for (int i = 0; i < operation->tensor_count; i++) {
        const kiln_tensor_spec *tensor = i ? &operation->tensors[i - 1] : kiln_output_spec(operation);
        if (left_out && strcmp(left_out + strlen(" -"), tensor->name) == 0)
            continue;
        const int64_t of_one = count_elements(recipe, tensor, 1), per_item = count_elements(recipe, tensor, 2) - of_one;
        if (of_one == 0) /* these attributes leave it unused */
            continue;
        kiln_operand *operand = field_at(&s->desc, tensor->offset);
        operand->dtype = choose_dtype(operation, tensor);
        operand->bytes = (of_one + (items - 1) * per_item) * kiln_dtype_size(operand->dtype);
        s->parts[s->part_count++] = (struct part){tensor, tensor->name, operand, per_item};
    }
    return true;
}

void find_specimen(struct specimen *s, const char *name, int64_t items)
{
    int index = 0;
    do
        assert_true(make_specimen(s, index++, items));
    while (strcmp(s->name, name) != 0);
    for (int i = 0; i < s->part_count; i++)
        s->parts[i].operand->data = (void *)((uintptr_t)(i + 1) << 32);
}

int64_t item_size(const struct specimen *s)
{
    int64_t largest = 0;
    for (const struct part *part = s->parts; part < s->parts + s->part_count; part++)
        largest = part->per_item > largest ? part->per_item : largest;
    return largest;
}

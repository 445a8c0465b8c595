/* Descriptor checking and kernel selection, for every operation, on an offline handle. An input is a descriptor and
 * then a series of edits to it, each of which is prepared and explained. */
#include "descriptor.h"
#include "devices.h"
#include "fuzz.h"

struct input {
    const uint8_t *at, *end;
};

/* Zeros once the input has run out. */
static uint64_t take(struct input *in, int bytes)
{
    uint64_t value = 0;
    for (int i = 0; i < bytes && in->at < in->end; i++)
        value |= (uint64_t)*in->at++ << 8 * i;
    return value;
}

/* Small, near a power of two, or anything. */
static uint64_t take_size(struct input *in)
{
    uint64_t code = take(in, 1);
    if (code < 128)
        return code;
    if (code < 192)
        return (UINT64_C(1) << code % 64) + take(in, 1) % 5 - 2;
    return take(in, 1 + (int)(code % 8));
}

static void edit_operand(struct input *in, kiln_operand *operand)
{
    switch (take(in, 1) % 6) {
    case 0: *operand = (kiln_operand){0}; break;
    case 1: operand->dtype = (kiln_dtype)((int)(take(in, 1) % 8) - 1); break;
    case 2: operand->pitch = (int64_t)take_size(in); break;
    case 3: operand->bytes = take_size(in); break;
    case 4: operand->data = (void *)((uintptr_t)operand->data + take_size(in)); break;
    default: operand->data = (void *)(take(in, 1) << 58); break;
    }
}

/* How many entries the attribute's field has room for. */
static int capacity(const kiln_operation *operation, const kiln_attribute_spec *attribute)
{
    return attribute->length ? (int)attribute_at(operation, attribute->length)->max : 1;
}

static void edit_attribute(struct input *in, union descriptor *desc, const kiln_operation *operation,
                           const kiln_attribute_spec *attribute)
{
    static const kiln_activation activations[] = {KILN_NO_ACTIVATION, KILN_RELU, KILN_GELU, KILN_SILU, 1};
    void *field = field_at(desc, attribute->offset);
    const int entry = attribute->length ? (int)take(in, 1) % capacity(operation, attribute) : 0;
    if (attribute->type == KILN_ATTRIBUTE_ACTIVATION)
        *(kiln_activation *)field = activations[take(in, 1) % (sizeof activations / sizeof *activations)];
    else if (attribute->type == KILN_ATTRIBUTE_REAL)
        memcpy((double *)field + entry, &(uint64_t){take(in, 8)}, sizeof(double));
    else
        set_attribute(desc, attribute, entry, (int64_t)take_size(in));
}

static void edit(struct input *in, union descriptor *desc, const kiln_operation *operation)
{
    const int field = (int)take(in, 1) * (operation->tensor_count + operation->attribute_count) / (UINT8_MAX + 1);
    if (field < operation->tensor_count)
        edit_operand(in, field_at(desc, operation->tensors[field].offset));
    else
        edit_attribute(in, desc, operation, &operation->attributes[field - operation->tensor_count]);
}

/* Two paddings of 1 would leave nothing of a transposed convolution's output. */
static int64_t starting_size(const kiln_attribute_spec *attribute)
{
    if (attribute->key && strcmp(attribute->key, "pad_end") == 0)
        return 0;
    return attribute->min > 1 ? attribute->min : 1;
}

/* A valid problem with small sizes, and operands that are vast and apart. `choice` picks one of its precisions. */
static union descriptor start(const kiln_operation *operation, uint64_t choice)
{
    union descriptor desc = default_descriptor(operation->op);
    for (int i = 0; i < operation->attribute_count; i++) {
        const kiln_attribute_spec *attribute = &operation->attributes[i];
        for (int entry = 0; attribute->max && !attribute->words && entry < capacity(operation, attribute); entry++)
            set_attribute(&desc, attribute, entry, starting_size(attribute));
    }
    kiln_precision_set rest = operation->form->precisions;
    for (choice %= __builtin_popcount(rest); choice > 0; choice--)
        rest &= rest - 1;
    for (int i = 0; i < operation->tensor_count; i++) {
        const kiln_role role = operation->tensors[i].role;
        const kiln_dtype dtype = role <= KILN_ROLE_OUTPUT      ? kiln_first_precision(rest)->dtypes[role]
                                 : role == KILN_ROLE_CONVERTED ? KILN_F16
                                 : role == KILN_ROLE_MASK      ? KILN_BOOL
                                 : role == KILN_ROLE_F32       ? KILN_F32
                                 : role == KILN_ROLE_ANY_BYTE  ? KILN_I8
                                 : role == KILN_ROLE_BYTES     ? KILN_U8
                                                               : KILN_I32;
        const kiln_precision *precision = kiln_first_precision(rest);
        const bool keeps_sums = precision->dtypes[KILN_ROLE_BIAS] == KILN_F32 &&
                                precision->dtypes[KILN_ROLE_OUTPUT] == KILN_I32; /* which allows nothing after them */
        if (keeps_sums && operation->tensors[i].is_optional)
            continue;
        if (!operation->tensors[i].may_be_unused || strcmp(operation->tensors[i].name, "w") == 0)
            *(kiln_operand *)field_at(&desc, operation->tensors[i].offset) =
                (kiln_operand){(void *)((uintptr_t)(i + 1) << 58), (size_t)1 << 57, dtype, 0};
    }
    return desc;
}

struct outcome {
    kiln_status status;
    size_t scratch_bytes;
    uint64_t steps; /* a digest of their kernels and grids */
};

static struct outcome prepare(kiln_context *ctx, const union descriptor *desc)
{
    const kiln_plan *plan;
    struct outcome outcome = {kiln_prepare(ctx, &desc->head, &plan), 0, 0};
    if (outcome.status != KILN_OK) {
        REQUIRE(!plan && outcome.status <= KILN_NOT_IN_BUNDLE && strncmp(kiln_error(ctx), "kiln_", 5) == 0);
        return outcome;
    }
    outcome.scratch_bytes = plan->scratch_bytes;
    for (int i = 0; i < plan->step_count; i++) {
        const kiln_candidate *step = plan->steps[i];
        REQUIRE(!step->refusal && step->blocks >= 1 && step->blocks <= INT32_MAX);
        REQUIRE(step->splits >= 1 && step->splits <= UINT16_MAX && (step->splits == 1 || plan->scratch_bytes));
        outcome.steps = ((outcome.steps * 31 + (uintptr_t)step->kernel.name) * 31 + step->blocks) * 31 + step->splits;
    }
    return outcome;
}

static void count_chosen(const kiln_candidate *candidate, void *count)
{
    REQUIRE(!candidate->refusal || (*candidate->refusal && !candidate->chosen));
    *(int *)count += candidate->chosen;
}

static void check(kiln_context *remembering, kiln_context *forgetting, union descriptor desc)
{
    struct outcome outcome = prepare(remembering, &desc);
    int chosen = 0;
    REQUIRE(kiln_explain(remembering, &desc.head, count_chosen, &chosen) == outcome.status);
    if (outcome.status != KILN_OK)
        return;
    REQUIRE(!chosen == !outcome.steps);

    REQUIRE(kiln_force_variant(forgetting, NULL, 0) == KILN_OK);
    struct outcome afresh = prepare(forgetting, &desc);
    REQUIRE(afresh.status == KILN_OK && afresh.steps == outcome.steps && afresh.scratch_bytes == outcome.scratch_bytes);

    kiln_operand *y = field_at(&desc, kiln_output_spec(kiln_find_operation(desc.head.op))->offset);
    y->bytes = kiln_dtype_size(y->dtype) > 1; /* less than one element */
    REQUIRE(!chosen || !y->data || prepare(forgetting, &desc).status == KILN_BUFFER_TOO_SMALL);
}

static uint32_t count_operations(void)
{
    uint32_t count = 1;
    while (kiln_find_operation(count + 1))
        count++;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input in = {data, data + size};
    int sm = served_device(take(&in, 1)), sm_count = 1 + (int)take(&in, 1);
    kiln_context *remembering, *forgetting;
    REQUIRE(kiln_open_offline(&remembering, &kiln_default_bundle, sm, sm_count) == KILN_OK);
    REQUIRE(kiln_open_offline(&forgetting, &kiln_default_bundle, sm, sm_count) == KILN_OK);
    const kiln_operation *operation = kiln_find_operation(1 + take(&in, 1) % count_operations());
    union descriptor desc = start(operation, take(&in, 1));
    const bool starts_valid = kiln_prepare(forgetting, &desc.head, NULL) != KILN_INVALID_ARGUMENT;
    if (!starts_valid)
        fprintf(stderr, "%s\n", kiln_error(forgetting));
    REQUIRE(starts_valid);
    while (in.at < in.end) {
        edit(&in, &desc, operation);
        check(remembering, forgetting, desc);
    }
    kiln_close(remembering);
    kiln_close(forgetting);
    return 0;
}

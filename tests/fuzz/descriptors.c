/* Descriptor checking and kernel selection, for every operation, on an offline handle. An input is a descriptor and
 * then a series of edits to it, each of which is prepared and explained. */
#include "descriptor.h"
#include "devices.h"
#include "fuzz.h"

enum kind { END, SIZE, SMALL, FLAG, REAL, ACTIVATION, OPERAND };

struct field {
    enum kind kind;
    size_t offset;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
/* clang-format off */
#define KIND_OF(value) _Generic(value, int64_t: SIZE, bool: FLAG, double: REAL, kiln_activation: ACTIVATION, \
                                kiln_operand: OPERAND, default: SMALL)
#define F(member) {KIND_OF(((union descriptor *)0)->member), offsetof(union descriptor, member)}
#define F3(array) F(array[0]), F(array[1]), F(array[2])
#define F6(array) F3(array), F(array[3]), F(array[4]), F(array[5])
#define WINDOW(w) F(w.axes), F3(w.input), F3(w.filter), F3(w.stride), F3(w.dilation), F3(w.pad_before), F3(w.pad_after)
#define BATCH_NORM(n) F(n.gamma), F(n.beta), F(n.mean), F(n.variance), F(n.epsilon)
#define FUSED(d) F(d.y), F(d.x), F(d.w), F(d.bias), F(d.residual), F(d.residual_after), F(d.activation), F(d.slope), \
                 F(d.math), F(d.batch)
#define OPERATION(op, name, ...) [op] = {sizeof(kiln_##name##_desc), (const struct field[]){__VA_ARGS__, {END, 0}}}
/* clang-format on */
// NOLINTEND(bugprone-macro-parentheses)

/* The output comes first. */
static const struct operation {
    uint32_t size;
    const struct field *fields;
} operations[] = {
    OPERATION(KILN_OP_ACTIVATE, activate, F(activate.y), F(activate.x), F(activate.rows), F(activate.columns),
              F(activate.activation), F(activate.slope)),
    OPERATION(KILN_OP_LINEAR, linear, FUSED(linear), F(linear.in_features), F(linear.out_features)),
    OPERATION(KILN_OP_CONV, conv, FUSED(conv), F(conv.layout), F(conv.in_channels), F(conv.out_channels),
              F(conv.groups), WINDOW(conv.window), BATCH_NORM(conv.batch_norm)),
    OPERATION(KILN_OP_SEPARABLE, separable, FUSED(separable), F(separable.layout), F(separable.in_channels),
              F(separable.out_channels), F(separable.multiplier), WINDOW(separable.window),
              F(separable.depthwise_activation), F(separable.depthwise_w), F(separable.depthwise_bias),
              BATCH_NORM(separable.depthwise_batch_norm), BATCH_NORM(separable.batch_norm)),
    OPERATION(KILN_OP_REDUCE, reduce, F(reduce.y), F(reduce.x), F(reduce.kind), F(reduce.outer), F(reduce.extent),
              F(reduce.inner)),
    OPERATION(KILN_OP_HEADS, heads, F(heads.y), F(heads.x), F(heads.move), F(heads.batch), F(heads.sequence),
              F(heads.heads), F(heads.head_size), F(heads.index)),
    OPERATION(KILN_OP_MATMUL, matmul, F(matmul.y), F(matmul.a), F(matmul.b), F(matmul.batch), F(matmul.m), F(matmul.n),
              F(matmul.k), F(matmul.alpha), F(matmul.math), F(matmul.transpose_b)),
    OPERATION(KILN_OP_SOFTMAX, softmax, F(softmax.y), F(softmax.x), F(softmax.rows), F(softmax.columns)),
    OPERATION(KILN_OP_NORM, norm, F(norm.y), F(norm.x), F(norm.residual), F(norm.gamma), F(norm.beta), F(norm.kind),
              F(norm.rows), F(norm.columns), F(norm.epsilon)),
    OPERATION(KILN_OP_POOL, pool, F(pool.y), F(pool.x), F(pool.kind), F(pool.layout), F(pool.batch), F(pool.channels),
              WINDOW(pool.window), F(pool.count_padding)),
    OPERATION(KILN_OP_BINARY, binary, F(binary.y), F(binary.a), F(binary.b), F(binary.kind), F(binary.rank),
              F6(binary.shape), F6(binary.b_shape), F(binary.activation), F(binary.slope)),
    OPERATION(KILN_OP_PERMUTE, permute, F(permute.y), F(permute.x), F(permute.rank), F6(permute.order),
              F6(permute.shape)),
    OPERATION(KILN_OP_UPSAMPLE, upsample, F(upsample.y), F(upsample.x), F(upsample.layout), F(upsample.axes),
              F(upsample.batch), F(upsample.channels), F3(upsample.input), F3(upsample.factor)),
    OPERATION(KILN_OP_EMBEDDING, embedding, F(embedding.y), F(embedding.w), F(embedding.ids), F(embedding.count),
              F(embedding.vocabulary), F(embedding.features)),
    OPERATION(KILN_OP_CAST, cast, F(cast.y), F(cast.x), F(cast.rows), F(cast.columns)),
    OPERATION(KILN_OP_ATTENTION, attention, F(attention.y), F(attention.q), F(attention.k), F(attention.v),
              F(attention.mask), F(attention.layout), F(attention.batch), F(attention.heads), F(attention.key_heads),
              F(attention.queries), F(attention.keys), F(attention.head_size), F(attention.scale), F(attention.causal),
              F(attention.causal_offset)),
};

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

static void edit(struct input *in, union descriptor *desc, struct field field)
{
    static const kiln_activation activations[] = {KILN_NO_ACTIVATION, KILN_RELU, KILN_GELU, KILN_SILU, 1};
    char *at = (char *)desc + field.offset;
    if (field.kind == OPERAND)
        edit_operand(in, (kiln_operand *)at);
    else if (field.kind == SIZE)
        *(uint64_t *)at = take_size(in);
    else if (field.kind == SMALL)
        *(int *)at = (int)take_size(in);
    else if (field.kind == FLAG)
        *(bool *)at = take(in, 1) % 2;
    else if (field.kind == ACTIVATION)
        *(kiln_activation *)at = activations[take(in, 1) % (sizeof activations / sizeof *activations)];
    else
        memcpy(at, &(uint64_t){take(in, 8)}, sizeof(double));
}

/* Sizes of 1, and operands that are vast and apart: a few edits away from a valid problem. */
static size_t start(union descriptor *desc, uint32_t op, kiln_dtype dtype)
{
    memset(desc, 0, sizeof *desc);
    desc->head = (kiln_head){operations[op].size, op};
    size_t count = 0, operands = 0;
    for (const struct field *field = operations[op].fields; field->kind != END; field++, count++) {
        char *at = (char *)desc + field->offset;
        if (field->kind == OPERAND)
            *(kiln_operand *)at = (kiln_operand){(void *)(++operands << 58), (size_t)1 << 57, dtype, 0};
        else if (field->kind == SIZE)
            *(int64_t *)at = 1;
    }
    if (op == KILN_OP_EMBEDDING)
        desc->embedding.ids.dtype = KILN_I32;
    return count;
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

    kiln_operand *y = (kiln_operand *)((char *)&desc + operations[desc.head.op].fields[0].offset);
    y->bytes = 1;
    REQUIRE(!chosen || !y->data || prepare(forgetting, &desc).status == KILN_BUFFER_TOO_SMALL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input in = {data, data + size};
    int sm = served_device(take(&in, 1)), sm_count = 1 + (int)take(&in, 1);
    kiln_context *remembering, *forgetting;
    REQUIRE(kiln_open_offline(&remembering, &kiln_default_bundle, sm, sm_count) == KILN_OK);
    REQUIRE(kiln_open_offline(&forgetting, &kiln_default_bundle, sm, sm_count) == KILN_OK);
    union descriptor desc;
    uint32_t op = 1 + take(&in, 1) % (sizeof operations / sizeof *operations - 1);
    size_t field_count = start(&desc, op, (kiln_dtype)(KILN_F32 + take(&in, 1) % 4));
    while (field_count && in.at < in.end) {
        edit(&in, &desc, operations[op].fields[take(&in, 1) % field_count]);
        check(remembering, forgetting, desc);
    }
    kiln_close(remembering);
    kiln_close(forgetting);
    return 0;
}

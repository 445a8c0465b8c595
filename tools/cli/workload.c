#include "workload.h"

#include <stdlib.h>

#include "commands.h"

enum { COPY_ALIGNMENT = 512 /* as PyTorch's allocator gives the peers */, POISON = 0xff };
#define SEED UINT64_C(0x9e3779b97f4a7c15)

/* A survey records its worker's exit as the failure of one job. */
uint8_t *host_memory(size_t bytes)
{
    uint8_t *memory = malloc(bytes + sizeof(uint64_t));
    if (!memory)
        exit(complain(EXIT_FAILURE, "the host has no memory for a tensor of %zu bytes", bytes));
    return memory;
}

size_t problem_bytes(const struct problem *p)
{
    size_t bytes = 0;
    for (int i = 0; i < p->binding_count; i++)
        bytes += p->bindings[i].operand->bytes;
    return bytes;
}

static uint64_t random_bits(uint64_t *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

/* From zero up to `limit`, which is left out. */
static void fill_with_integers(uint8_t *host, size_t count, size_t size, uint64_t limit, uint64_t *state)
{
    for (size_t at = 0; at < count; at++) {
        uint64_t integer = limit ? random_bits(state) % limit : 0;
        memcpy(host + at * size, &integer, size);
    }
}

/* Ids cover their table, and a gather's indices its axis. Other wide integers may be indices too, and 0 is the only one
 * that is always valid. */
static uint64_t integer_limit(const struct problem *p, const struct binding *binding)
{
    const kiln_operand *operand = binding->operand;
    const kiln_dtype dtype = operand->dtype;
    if (p->desc.embedding.head.op == KILN_OP_EMBEDDING)
        return (uint64_t)p->desc.embedding.vocabulary;
    if (operand == &p->desc.packed_embedding.ids && p->desc.head.op == KILN_OP_PACKED_EMBEDDING)
        return (uint64_t)p->desc.packed_embedding.vocabulary;
    if (strcmp(binding->name, "words") == 0)
        return UINT64_C(1) << 32;
    if (p->desc.head.op == KILN_OP_GATHER && dtype == p->desc.gather.indices.dtype)
        return (uint64_t)p->desc.gather.extent;
    return dtype == KILN_BOOL ? 2 : kiln_dtype_size(dtype) == 1 ? 256 : 1;
}

/* Magnitudes from 1/16 to 1 with every fraction bit random. On zeros a GPU draws less power, and so runs faster. */
static void fill_with_reals(uint8_t *host, size_t count, kiln_dtype dtype, bool is_signed, uint64_t *state)
{
    static const int fraction_bits[] = {[KILN_F32] = 23, [KILN_F16] = 10, [KILN_BF16] = 7, [KILN_F64] = 52};
    size_t size = kiln_dtype_size(dtype);
    int fraction = fraction_bits[dtype], sign = 8 * (int)size - 1;
    uint64_t one = (UINT64_C(1) << (sign - 1)) - (UINT64_C(1) << fraction), span = UINT64_C(4) << fraction;
    for (size_t at = 0; at < count; at++) {
        uint64_t bits = random_bits(state);
        uint64_t element = (one - span + (bits & (span - 1))) | (is_signed ? bits >> 63 << sign : 0);
        memcpy(host + at * size, &element, sizeof element); /* the next overwrites its high bytes */
    }
}

/* A full cache takes the longest, and is what the runtime chooses its kernel for. */
static void fill_with_full_lengths(uint8_t *host, size_t count, const kiln_attention_desc *attention)
{
    const int32_t length = (int32_t)(attention->keys - attention->length_offset);
    for (size_t at = 0; at < count; at++)
        memcpy(host + at * sizeof length, &length, sizeof length);
}

void fill_model_input(uint8_t *host, size_t count, kiln_dtype dtype)
{
    const uint64_t one = 1;
    uint64_t state = SEED;
    size_t size = kiln_dtype_size(dtype);
    if (dtype < KILN_I32)
        fill_with_reals(host, count, dtype, true, &state);
    else if (size == 1 && dtype != KILN_BOOL)
        fill_with_integers(host, count, size, 256, &state);
    else
        for (size_t at = 0; at < count; at++)
            memcpy(host + at * size, &one, size);
}

static kiln_status fill_tensor(struct workload *work, int index, uint64_t *state)
{
    const struct problem *p = work->problem;
    const struct binding *binding = &p->bindings[index];
    kiln_dtype dtype = binding->operand->dtype;
    size_t size = kiln_dtype_size(dtype);
    size_t bytes = p->offset * size + (binding->operand->bytes ? binding->operand->bytes : size);
    size_t stride = work->copies == 1 ? bytes : (bytes + COPY_ALIGNMENT - 1) / COPY_ALIGNMENT * COPY_ALIGNMENT;
    work->strides[index] = stride;
    kiln_status status = kiln_alloc(work->ctx, &work->buffers[index], dtype, (int64_t)(stride / size) * work->copies);
    if (status != KILN_OK)
        return status;

    uint8_t *host = host_memory(stride * work->copies);
    if (p->desc.head.op == KILN_OP_ATTENTION && binding->operand == &p->desc.attention.lengths)
        fill_with_full_lengths(host, stride / size, &p->desc.attention);
    else if (dtype >= KILN_I32)
        fill_with_integers(host, stride / size, size, integer_limit(p, binding), state);
    else
        fill_with_reals(host, stride / size, dtype, !strstr(binding->name, "bn_var"), state);
    for (int copy = 1; copy < work->copies; copy++)
        memcpy(host + copy * stride, host, stride);
    status = kiln_upload(work->ctx, work->buffers[index], host, stride * work->copies);
    free(host);
    return status;
}

kiln_status fill_workload(struct workload *work, kiln_context *ctx, struct problem *p, int copies)
{
    *work = (struct workload){.ctx = ctx, .problem = p, .copies = copies};
    uint64_t state = SEED;
    kiln_status status = KILN_OK;
    for (int i = 0; status == KILN_OK && i < p->binding_count; i++)
        status = fill_tensor(work, i, &state);
    if (status == KILN_OK)
        use_copy(work, 0);
    return status;
}

void free_workload(struct workload *work)
{
    for (kiln_operand *buffer = work->buffers; buffer < work->buffers + MAX_OPERANDS; buffer++)
        if (buffer->data)
            kiln_free(work->ctx, buffer);
}

const kiln_head *use_copy(const struct workload *work, int copy)
{
    const struct problem *p = work->problem;
    for (int i = 0; i < p->binding_count; i++) {
        kiln_operand *operand = p->bindings[i].operand;
        size_t start = copy * work->strides[i] + p->offset * kiln_dtype_size(operand->dtype);
        operand->data = (uint8_t *)work->buffers[i].data + start;
    }
    return &p->desc.head;
}

kiln_status poison_output(const struct workload *work)
{
    use_copy(work, 0);
    kiln_operand y = *work->problem->output->operand;
    uint8_t *poison = memset(host_memory(y.bytes), POISON, y.bytes);
    kiln_status status = kiln_upload(work->ctx, y, poison, y.bytes);
    free(poison);
    return status;
}

static size_t row_bytes(const struct binding *binding)
{
    return binding->columns * kiln_dtype_size(binding->operand->dtype);
}

kiln_status download_packed(const struct workload *work, const struct binding *binding, uint8_t **values)
{
    use_copy(work, 0);
    kiln_operand operand = *binding->operand;
    *values = host_memory(operand.bytes);
    kiln_status status = kiln_download(work->ctx, *values, operand, operand.bytes);
    size_t pitch_bytes = operand.pitch * kiln_dtype_size(operand.dtype);
    for (int64_t row = 1; status == KILN_OK && operand.bytes && pitch_bytes && row < binding->rows; row++)
        memmove(*values + row * row_bytes(binding), *values + row * pitch_bytes, row_bytes(binding));
    return status;
}

int save_bindings(const char *path, const struct binding *const *bindings, uint8_t *const *values, int count)
{
    safetensor tensors[MAX_OPERANDS] = {0};
    for (int i = 0; i < count; i++) {
        const struct binding *binding = bindings[i];
        const char *dtype = safetensors_dtype(binding->operand->dtype);
        tensors[i] =
            (safetensor){binding->name, dtype, binding->shape.rank, {0}, values[i], binding->rows * row_bytes(binding)};
        memcpy(tensors[i].shape, binding->shape.dims, sizeof tensors[i].shape);
    }
    return write_tensors(path, tensors, count);
}

int save_workload(const struct workload *work, const char *path)
{
    const struct problem *p = work->problem;
    const struct binding *bindings[MAX_OPERANDS] = {0};
    uint8_t *values[MAX_OPERANDS] = {0};
    kiln_status status = KILN_OK;
    for (int i = 0; status == KILN_OK && i < p->binding_count; i++) {
        bindings[i] = &p->bindings[i];
        status = download_packed(work, bindings[i], &values[i]);
    }
    int result =
        status == KILN_OK ? save_bindings(path, bindings, values, p->binding_count) : check_status(work->ctx, status);
    for (int i = 0; i < p->binding_count; i++)
        free(values[i]);
    return result;
}

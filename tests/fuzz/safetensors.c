/* The safetensors reader: a file is refused with a reason, or its tensors lie inside it and survive rewriting. */
#include "safetensors/safetensors.h"
#include "fuzz.h"

static void check_rewriting(const safetensors *file)
{
    size_t size;
    char *bytes = safetensors_header(file->tensors, file->tensor_count, &size);
    REQUIRE(bytes);
    for (const safetensor *tensor = file->tensors; tensor < file->tensors + file->tensor_count; tensor++) {
        REQUIRE(bytes = realloc(bytes, size + tensor->bytes));
        memcpy(bytes + size, tensor->data, tensor->bytes);
        size += tensor->bytes;
    }
    safetensors copy;
    REQUIRE(safetensors_parse(&copy, bytes, size) && copy.tensor_count == file->tensor_count);
    for (const safetensor *tensor = file->tensors; tensor < file->tensors + file->tensor_count; tensor++) {
        const safetensor *twin = safetensors_find(&copy, tensor->name);
        REQUIRE(twin && strcmp(twin->dtype, tensor->dtype) == 0 && twin->rank == tensor->rank);
        REQUIRE(memcmp(twin->shape, tensor->shape, sizeof twin->shape) == 0);
        REQUIRE(twin->bytes == tensor->bytes && memcmp(twin->data, tensor->data, twin->bytes) == 0);
    }
    safetensors_close(&copy);
    free(bytes);
}

static void check_file(const uint8_t *data, size_t size)
{
    safetensors file;
    if (safetensors_parse(&file, data, size))
        check_rewriting(&file);
    else
        REQUIRE(*file.error);
    safetensors_close(&file);
}

/* Nearly every edit of a header makes its stated length wrong, so each input is tried again with that repaired. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_file(data, size);
    uint64_t length;
    const uint8_t *last = size > sizeof length ? memrchr(data + sizeof length, '}', size - sizeof length) : NULL;
    if (!last)
        return 0;
    length = (uint64_t)(last + 1 - data) - sizeof length;
    uint8_t *repaired = malloc(size);
    REQUIRE(repaired);
    memcpy(repaired, data, size);
    memcpy(repaired, &length, sizeof length);
    check_file(repaired, size);
    free(repaired);
    return 0;
}

#include "safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8 };

__attribute__((format(printf, 2, 3))) static bool refuse(safetensors *file, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(file->error, sizeof file->error, format, arguments);
    va_end(arguments);
    return false;
}

static size_t element_bits(const char *dtype)
{
    static const struct {
        const char *name;
        size_t bits;
    } dtypes[] = {{"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
                  {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"U16", 16},
                  {"I16", 16},    {"F16", 16},    {"BF16", 16},   {"U32", 32},        {"I32", 32},        {"F32", 32},
                  {"U64", 64},    {"I64", 64},    {"F64", 64},    {"C64", 64}};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (strcmp(dtypes[i].name, dtype) == 0)
            return dtypes[i].bits;
    return 0;
}

static bool parse_shape(safetensors *file, safetensor *tensor, const json_t *shape)
{
    if (json_array_size(shape) > SAFETENSORS_MAX_RANK)
        return refuse(file, "tensor %s has %zu axes, but the limit is %d", tensor->name, json_array_size(shape),
                      SAFETENSORS_MAX_RANK);
    tensor->rank = (int)json_array_size(shape);
    size_t bits = element_bits(tensor->dtype);
    if (bits == 0)
        return refuse(file, "tensor %s has the unknown dtype %s", tensor->name, tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        const json_t *extent = json_array_get(shape, axis);
        if (!json_is_integer(extent) || json_integer_value(extent) < 0)
            return refuse(file, "axis %d of tensor %s is not a whole number of at least 0", axis, tensor->name);
        tensor->shape[axis] = json_integer_value(extent);
        if (__builtin_mul_overflow(bits, tensor->shape[axis], &bits))
            return refuse(file, "the size of tensor %s overflows", tensor->name);
    }
    tensor->bytes = bits / 8;
    return bits % 8 == 0 || refuse(file, "tensor %s has %zu bits, which are not whole bytes", tensor->name, bits);
}

static bool parse_tensor(safetensors *file, const char *name, json_t *entry, const uint8_t *data, size_t data_bytes)
{
    safetensor *tensor = &file->tensors[file->tensor_count++];
    json_t *shape = NULL;
    json_int_t begin = 0, end = 0;
    tensor->name = name;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &tensor->dtype, "shape", &shape, "data_offsets", &begin,
                    &end) != 0 ||
        !json_is_array(shape))
        return refuse(file, "tensor %s needs a dtype, a shape and two data_offsets", name);
    if (!parse_shape(file, tensor, shape))
        return false;
    if (begin < 0 || end < begin || (uint64_t)end > data_bytes)
        return refuse(file, "tensor %s lies at bytes %lld to %lld of data that has %zu: is the file cut short?", name,
                      begin, end, data_bytes);
    if ((uint64_t)(end - begin) != tensor->bytes)
        return refuse(file, "tensor %s holds %lld bytes, but its shape and dtype need %zu", name, end - begin,
                      tensor->bytes);
    tensor->data = data + begin;
    return true;
}

static bool parse_metadata(safetensors *file, json_t *metadata)
{
    if (json_is_null(metadata))
        return true;
    if (!json_is_object(metadata))
        return refuse(file, "__metadata__ is not a JSON object");
    file->metadata = calloc(json_object_size(metadata) + 1, sizeof *file->metadata);
    if (!file->metadata)
        return refuse(file, "out of memory");
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        safetensors_attribute attribute = {json_object_iter_key(at), json_string_value(json_object_iter_value(at))};
        if (!attribute.value)
            return refuse(file, "%s in __metadata__ is not a string", attribute.key);
        file->metadata[file->metadata_count++] = attribute;
    }
    return true;
}

/* Parsed, the two bytes of an empty object take hundreds. */
static size_t count_values(const uint8_t *text, size_t length)
{
    size_t count = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < length; i += text[i] == '\\' ? 2 : 1) {
        is_quoted ^= text[i] == '"';
        count += !is_quoted && (text[i] == '{' || text[i] == '[' || text[i] == ',');
    }
    return count;
}

bool safetensors_parse(safetensors *file, const void *bytes, size_t size)
{
    const uint8_t *start = bytes;
    *file = (safetensors){0};
    if (size < LENGTH_BYTES)
        return refuse(file, "%zu bytes are too few for a safetensors file", size);
    uint64_t length = 0;
    for (int i = 0; i < LENGTH_BYTES; i++)
        length |= (uint64_t)start[i] << 8 * i;
    if (length > size - LENGTH_BYTES)
        return refuse(file, "not a safetensors file, or cut short: it has %zu bytes, but its header claims %llu", size,
                      (unsigned long long)length);
    if (length > SAFETENSORS_MAX_HEADER)
        return refuse(file, "the header has %zu bytes, but the limit is %d", (size_t)length, SAFETENSORS_MAX_HEADER);
    if (count_values(start + LENGTH_BYTES, length) > SAFETENSORS_MAX_VALUES)
        return refuse(file, "the header has more than the limit of %d JSON values", SAFETENSORS_MAX_VALUES);

    json_error_t error;
    file->header = json_loadb((const char *)start + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &error);
    if (!file->header)
        return refuse(file, "the header is not JSON: %s", error.text);
    if (!json_is_object(file->header))
        return refuse(file, "the header is not a JSON object");
    file->tensors = calloc(json_object_size(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors)
        return refuse(file, "out of memory");

    size_t data_start = LENGTH_BYTES + length;
    for (void *at = json_object_iter(file->header); at; at = json_object_iter_next(file->header, at)) {
        const char *name = json_object_iter_key(at);
        json_t *entry = json_object_iter_value(at);
        bool parsed = strcmp(name, "__metadata__") == 0
                          ? parse_metadata(file, entry)
                          : parse_tensor(file, name, entry, start + data_start, size - data_start);
        if (!parsed)
            return false;
    }
    return true;
}

static bool map_and_parse(safetensors *file, int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return refuse(file, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return refuse(file, "not a regular file");
    if (status.st_size == 0)
        return refuse(file, "the file is empty");
    void *mapping = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED)
        return refuse(file, "%s", strerror(errno));
    bool parsed = safetensors_parse(file, mapping, status.st_size);
    file->mapping = mapping;
    file->mapping_bytes = status.st_size;
    return parsed;
}

bool safetensors_open(safetensors *file, const char *path)
{
    *file = (safetensors){0};
    int descriptor = open(path, O_RDONLY | O_NONBLOCK); /* or a pipe would wait for a writer */
    if (descriptor < 0)
        return refuse(file, "%s", strerror(errno));
    bool parsed = map_and_parse(file, descriptor);
    close(descriptor);
    return parsed;
}

void safetensors_close(safetensors *file)
{
    if (file->mapping)
        munmap(file->mapping, file->mapping_bytes);
    json_decref(file->header);
    free(file->tensors);
    free(file->metadata);
    *file = (safetensors){0};
}

const safetensor *safetensors_find(const safetensors *file, const char *name)
{
    for (size_t i = 0; i < file->tensor_count; i++)
        if (strcmp(file->tensors[i].name, name) == 0)
            return &file->tensors[i];
    return NULL;
}

static json_t *describe(const safetensor *tensor, size_t offset)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++)
        if (json_array_append_new(shape, json_integer(tensor->shape[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    size_t end = offset + tensor->bytes;
    return json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype, "shape", shape, "data_offsets", (json_int_t)offset,
                     (json_int_t)end);
}

void *safetensors_header(const safetensor *tensors, size_t count, size_t *bytes)
{
    json_t *header = json_object();
    bool complete = true;
    for (size_t i = 0, offset = 0; i < count; offset += tensors[i++].bytes)
        complete &= json_object_set_new(header, tensors[i].name, describe(&tensors[i], offset)) == 0;

    size_t text_bytes = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t length = (text_bytes + 7) / 8 * 8; /* spaces align the data */
    uint8_t *start = complete && text_bytes ? malloc(LENGTH_BYTES + length) : NULL;
    if (start) {
        for (int i = 0; i < LENGTH_BYTES; i++)
            start[i] = (uint8_t)(length >> 8 * i);
        memset(start + LENGTH_BYTES, ' ', length);
        json_dumpb(header, (char *)start + LENGTH_BYTES, text_bytes, JSON_COMPACT);
        *bytes = LENGTH_BYTES + length;
    }
    json_decref(header);
    return start;
}

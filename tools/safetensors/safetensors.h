/* Reads and writes safetensors files: an 8-byte length, a JSON header of that length, then the tensors' bytes. */
#ifndef SAFETENSORS_H
#define SAFETENSORS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SAFETENSORS_MAX_RANK 8
#define SAFETENSORS_MAX_HEADER (16 << 20)
#define SAFETENSORS_MAX_VALUES (1 << 20) /* in the header; a tensor takes about ten */
#define SAFETENSORS_ERROR_SIZE 256

typedef struct safetensor {
    const char *name;
    const char *dtype; /* as the format spells it: "F16" */
    int rank;
    int64_t shape[SAFETENSORS_MAX_RANK];
    const void *data; /* not necessarily aligned */
    size_t bytes;
} safetensor;

typedef struct safetensors_attribute {
    const char *key, *value;
} safetensors_attribute;

typedef struct safetensors {
    safetensor *tensors;
    size_t tensor_count;
    safetensors_attribute *metadata;
    size_t metadata_count;
    char error[SAFETENSORS_ERROR_SIZE];
    struct json_t *header; /* owns the strings */
    void *mapping;
    size_t mapping_bytes;
} safetensors;

/* Both leave the reason in file->error if they fail; close the file either way. Parsed tensors point into `bytes`. */
bool safetensors_parse(safetensors *file, const void *bytes, size_t size);
bool safetensors_open(safetensors *file, const char *path);
void safetensors_close(safetensors *file);

/* NULL if there is none of that name. */
const safetensor *safetensors_find(const safetensors *file, const char *name);

/* Returns the start of a file that holds `tensors`, whose bytes follow it in order; NULL if out of memory. Free it. */
void *safetensors_header(const safetensor *tensors, size_t count, size_t *bytes);

#endif

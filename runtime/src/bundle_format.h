/* The tables of a bundle, format 1. Every kiln_bundle.c carries a copy of this text, so it compiles on its own.
 * A later format keeps `format` first, and the runtime keeps reading this one. */
#ifndef KILN_BUNDLE_FORMAT_H
#define KILN_BUNDLE_FORMAT_H

#include <stdint.h>

#define KILN_BUNDLE_FORMAT 1
#define KILN_GRID_AXES 4
#define KILN_MAX_TENSOR_MAPS 2

typedef struct kiln_bundle_target {
    const char *name, *assembler;
    int32_t sm;
    int32_t driver;   /* the oldest that loads its images, as cuDriverGetVersion counts */
    uint32_t minors;  /* bit n: it serves the device of its major and minor n */
    uint32_t is_text; /* PTX for the driver to compile, which serves every later device */
} kiln_bundle_target;

typedef struct kiln_bundle_image {
    uint64_t hash, offset; /* its XXH64, and where it lies in `bytes` */
    uint32_t size, target;
} kiln_bundle_image;

/* An operation in one class and layout. */
typedef struct kiln_bundle_form {
    const char *operation, *kind, *layout;
    uint32_t args_size;
} kiln_bundle_form;

/* Its position in the table is what a kernel with several activations branches on. */
typedef struct kiln_bundle_activation {
    const char *name;
    uint64_t id;
} kiln_bundle_activation;

/* An unsigned integer in the argument block. */
typedef struct kiln_bundle_field {
    const char *name;
    uint16_t offset, size;
} kiln_bundle_field;

enum { KILN_RULE_MULTIPLE_OF, KILN_RULE_AT_LEAST, KILN_RULE_AT_MOST, KILN_RULE_EQUALS };

typedef struct kiln_bundle_rule {
    uint32_t field, test;
    uint64_t value;
} kiln_bundle_rule;

/* An extent of the problem, and how much of it one block or one step covers. A tile of zero means no such axis. */
typedef struct kiln_bundle_axis {
    uint32_t field, tile;
} kiln_bundle_axis;

/* A [batches][rows][columns] tensor that the kernel reads by TMA, in boxes. All but the last two are fields. */
typedef struct kiln_bundle_tensor_map {
    uint32_t address, columns, rows, batches, row_bytes, batch_bytes;
    uint32_t box_columns, box_rows;
} kiln_bundle_tensor_map;

/* Modelled cycles of one block on one multiprocessor. */
typedef struct kiln_bundle_cost {
    float setup;   /* once per block */
    float step;    /* per step along the depth, when other blocks hide its latency */
    float latency; /* per step, when none do */
    float merge;   /* per partial result that a finishing block adds up */
} kiln_bundle_cost;

typedef struct kiln_bundle_kernel {
    const char *name, *variant;
    uint32_t image;
    uint32_t threads, registers, shared_bytes, resident_blocks;
    uint32_t first_rule, rule_count;
    uint32_t first_tensor_map, tensor_map_count;
    uint32_t partial_bytes; /* of scratch per block when the depth is split; zero if it cannot be */
    uint32_t is_persistent; /* no more blocks start than fit the device at once, and each loops over tiles */
    kiln_bundle_axis grid[KILN_GRID_AXES], depth;
    kiln_bundle_cost cost;
} kiln_bundle_kernel;

/* One variant of one cell. The key is the XXH64 of "operation.kind.layout activation precision target". */
typedef struct kiln_bundle_row {
    uint64_t key;
    uint32_t kernel;
    uint16_t form, activation, precision, target;
} kiln_bundle_row;

struct kiln_bundle {
    uint32_t format;
    const char *name;
    uint32_t target_count, image_count, activation_count, kernel_count, row_count;
    const kiln_bundle_target *targets;
    const kiln_bundle_image *images;
    const kiln_bundle_form *forms;
    const kiln_bundle_activation *activations;
    const char *const *precisions;
    const kiln_bundle_field *fields;
    const kiln_bundle_rule *rules;
    const kiln_bundle_tensor_map *tensor_maps;
    const kiln_bundle_kernel *kernels;
    const kiln_bundle_row *rows; /* sorted by key */
    const char *bytes;
};

#endif

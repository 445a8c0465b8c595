/* Builds the strided walks of templates/lib/walk.lua. */
#ifndef KILN_WALK_H
#define KILN_WALK_H

#include "operations.h"

/* A checked tensor of any rank. */
typedef struct kiln_strided {
    kiln_tensor tensor;
    uint64_t bytes[KILN_MAX_RANK]; /* of a step along each axis, outermost first */
} kiln_strided;

/* The extents are not negative. */
bool kiln_check_strided(kiln_call *call, kiln_strided *strided, const char *name, const kiln_operand *operand,
                        kiln_dtype dtype, const int64_t *shape, int rank);

/* A descriptor's list of sizes, each from `least` to KILN_MAX_EXTENT. */
bool kiln_check_sizes(kiln_call *call, const char *name, const int64_t *sizes, int count, int64_t least);

/* Refuses to write more elements than a walk can count, and leaves walk->count zero if there are none. */
bool kiln_start_walk(kiln_call *call, kiln_walk_args *walk, const int64_t *extents, int count);

/* Axes come innermost first. One that continues the last in every tensor is merged with it. */
void kiln_add_axis(kiln_walk_args *walk, int64_t extent, uint64_t y_bytes, uint64_t x_bytes, uint64_t z_bytes);

/* After the pointers and the axes. The sizes are of an element; z's is x's. */
void kiln_finish_walk(kiln_walk_args *walk, uint64_t y_size, uint64_t x_size);

/* For a step with no activation or math mode. */
bool kiln_submit_plain(kiln_call *call, const kiln_form *form, kiln_launch_args *args, size_t size, kiln_dtype dtype);

#endif

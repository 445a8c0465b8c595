#include "walk.h"

#include <stdio.h>

bool kiln_check_strided(kiln_call *call, kiln_strided *strided, const char *name, const kiln_operand *operand,
                        kiln_dtype dtype, const int64_t *shape, int rank)
{
    int64_t rows;
    if (!kiln_check_product(call, name, shape, rank - 1, INT64_MAX, &rows) ||
        !kiln_check_tensor(call, &strided->tensor, name, operand, dtype, rows, shape[rank - 1]))
        return false;
    uint64_t bytes = kiln_element_bytes(dtype);
    for (int axis = rank - 1; axis >= 0; axis--) {
        strided->bytes[axis] = bytes;
        bytes = axis == rank - 1 ? strided->tensor.row_bytes : bytes * (uint64_t)shape[axis];
    }
    return true;
}

bool kiln_check_sizes(kiln_call *call, const char *name, const int64_t *sizes, int count, int64_t least)
{
    for (int i = 0; i < count; i++)
        if (sizes[i] < least || sizes[i] > KILN_MAX_EXTENT) {
            char field[32];
            snprintf(field, sizeof field, "%s[%d]", name, i);
            kiln_refuse_size(call, field, sizes[i], least, KILN_MAX_EXTENT);
            return false;
        }
    return true;
}

bool kiln_start_walk(kiln_call *call, kiln_walk_args *walk, const int64_t *extents, int count)
{
    int64_t elements;
    bool fits = kiln_check_product(call, "the number of elements to write", extents, count, KILN_MAX_EXTENT, &elements);
    walk->count = (uint32_t)elements;
    return fits;
}

void kiln_add_axis(kiln_walk_args *walk, int64_t extent, uint64_t y_bytes, uint64_t x_bytes, uint64_t z_bytes)
{
    if (extent == 1)
        return;
    if (walk->axes) {
        const uint32_t last = walk->axes - 1, inner = walk->extent[last].value;
        if (y_bytes == inner * walk->y_bytes[last] && x_bytes == inner * walk->x_bytes[last] &&
            z_bytes == inner * walk->z_bytes[last]) {
            walk->extent[last].value *= (uint32_t)extent;
            return;
        }
    }
    walk->extent[walk->axes].value = (uint32_t)extent;
    walk->y_bytes[walk->axes] = y_bytes;
    walk->x_bytes[walk->axes] = x_bytes;
    walk->z_bytes[walk->axes++] = z_bytes;
}

static void shorten_run(kiln_walk_args *walk, const void *start, const uint64_t *bytes, uint64_t size)
{
    uint64_t bits = (uintptr_t)start | walk->extent[0].value * size;
    for (uint32_t axis = 1; axis < walk->axes; axis++)
        bits |= bytes[axis];
    while (walk->run && (bytes[0] != size || bits & (walk->run * size - 1)))
        walk->run /= 2;
}

void kiln_finish_walk(kiln_walk_args *walk, uint64_t y_size, uint64_t x_size)
{
    for (uint32_t axis = 0; axis < KILN_COUNT(walk->extent); axis++)
        walk->extent[axis] = axis < walk->axes ? kiln_divisor_of(walk->extent[axis].value) : kiln_divisor_of(1);
    walk->run = KILN_VECTOR_BYTES / 2;
    shorten_run(walk, walk->y, walk->y_bytes, y_size);
    shorten_run(walk, walk->x, walk->x_bytes, x_size);
    if (walk->z_bytes[0])
        shorten_run(walk, walk->z, walk->z_bytes, x_size);
}

bool kiln_submit_plain(kiln_call *call, const kiln_form *form, kiln_launch_args *args, size_t size, kiln_dtype dtype)
{
    kiln_step step;
    kiln_start_step(&step, form, args, size, dtype);
    return kiln_submit(call, &step);
}

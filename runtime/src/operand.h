/* Checks of a descriptor's fields.  */
#ifndef KILN_OPERAND_H
#define KILN_OPERAND_H

#include "internal.h"

/* The most that kernels index with 32 bits: 2^31 less room for a tile's overhang. */
#define KILN_MAX_EXTENT (INT64_C(0x80000000) - 0x10000)

/* A checked operand. One that is absent or empty spans nothing. */
typedef struct kiln_tensor {
    const char *name;
    uintptr_t start, end;
    uint64_t width;     /* bytes of data in a row */
    uint64_t row_bytes; /* from one row to the next */
} kiln_tensor;

__attribute__((cold)) void kiln_refuse_size(kiln_call *call, const char *name, int64_t value, int64_t least,
                                            int64_t most);
__attribute__((cold)) void kiln_refuse_dtype(kiln_call *call, const char *name, kiln_dtype dtype, bool allows_f64);

/* The product of sizes that are not negative, if it is at most `most`. */
bool kiln_check_product(kiln_call *call, const char *name, const int64_t *factors, int count, int64_t most,
                        int64_t *product);

/* An enum that runs from zero to `last`. */
bool kiln_check_enum(kiln_call *call, const char *name, int value, int last);

static inline size_t kiln_element_bytes(kiln_dtype dtype)
{
    static const uint8_t sizes[] = {[KILN_F32] = 4, [KILN_F16] = 2, [KILN_BF16] = 2, [KILN_F64] = 8, [KILN_I32] = 4};
    return (size_t)dtype < sizeof sizes ? sizes[dtype] : 0;
}

static inline bool kiln_check_size(kiln_call *call, const char *name, int64_t value, int64_t least, int64_t most)
{
    if (value >= least && value <= most)
        return true;
    kiln_refuse_size(call, name, value, least, most);
    return false;
}

/* The operand whose dtype the others must share. */
static inline bool kiln_check_dtype(kiln_call *call, const char *name, kiln_dtype dtype, bool allows_f64)
{
    if (dtype >= KILN_F32 && dtype <= (allows_f64 ? KILN_F64 : KILN_BF16))
        return true;
    kiln_refuse_dtype(call, name, dtype, allows_f64);
    return false;
}

#define KILN_PLAIN_SIZE (1 << 29) /* products of two such sizes cannot overflow, even in bytes */

/* Describes an operand, and tells whether it is plainly right: present, aligned, large enough, and not vast. */
static inline bool kiln_is_plain_tensor(kiln_tensor *tensor, const kiln_operand *operand, kiln_dtype dtype,
                                        int64_t rows, int64_t columns)
{
    uint64_t size = kiln_element_bytes(dtype), pitch = (uint64_t)(operand->pitch ? operand->pitch : columns);
    tensor->start = (uintptr_t)operand->data;
    tensor->width = (uint64_t)columns * size;
    tensor->row_bytes = pitch * size;
    uint64_t span = ((uint64_t)rows - 1) * tensor->row_bytes + tensor->width;
    tensor->end = tensor->start + span;
    return rows > 0 && rows <= KILN_PLAIN_SIZE && columns > 0 && columns <= KILN_PLAIN_SIZE &&
           pitch - (uint64_t)columns <= KILN_PLAIN_SIZE && operand->dtype == dtype && (intptr_t)tensor->start > 0 &&
           !(tensor->start & (size - 1)) && span <= operand->bytes;
}

/* `dtype` has been checked, and the sizes are not negative. */
bool kiln_check_tensor(kiln_call *call, kiln_tensor *tensor, const char *name, const kiln_operand *operand,
                       kiln_dtype dtype, int64_t rows, int64_t columns);
bool kiln_check_optional(kiln_call *call, kiln_tensor *tensor, const char *name, const kiln_operand *operand,
                         kiln_dtype dtype, int64_t rows, int64_t columns);

static inline bool kiln_is_present(const kiln_operand *operand)
{
    return ((uintptr_t)operand->data | operand->bytes | (size_t)operand->dtype) != 0;
}

static inline bool kiln_spans_are_apart(kiln_tensor a, kiln_tensor b)
{
    return a.end <= b.start || b.end <= a.start;
}

/* An output must not share bytes with an input, unless it may be that input, and is. */
bool kiln_check_apart(kiln_call *call, kiln_tensor output, kiln_tensor input, bool allows_in_place);

static inline const void *kiln_address(kiln_tensor tensor)
{
    return (const void *)tensor.start;
}

static inline bool kiln_is_packed(kiln_tensor tensor)
{
    return tensor.row_bytes == tensor.width || tensor.end - tensor.start <= tensor.width;
}

/* The largest power of two, up to a vector, that divides every value that was or-ed into `bits`. */
static inline uint32_t kiln_alignment(uint64_t bits)
{
    bits |= KILN_VECTOR_BYTES;
    return (uint32_t)(bits & (0 - bits));
}

#endif

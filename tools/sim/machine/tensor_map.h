/* What cuTensorMapEncodeTiled puts in its 128 opaque bytes. The layout is the simulator's own. */
#ifndef SIM_TENSOR_MAP_H
#define SIM_TENSOR_MAP_H

#include <stdint.h>

enum { MAX_RANK = 5, TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64, TENSOR_MAP_MAGIC = 0x70614d54 };

/* The innermost axis comes first, and its stride is the size of an element. Unused axes have sizes of one. */
struct tensor_map {
    uint64_t address, sizes[MAX_RANK], strides[MAX_RANK];
    uint32_t box[MAX_RANK];
    uint32_t rank, swizzle_span, magic;
};
_Static_assert(sizeof(struct tensor_map) <= TENSOR_MAP_BYTES, "a tensor map must fit a CUtensorMap");

#endif

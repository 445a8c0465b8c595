#include "walk.h"

bool kiln_lower_embedding(kiln_call *call, const kiln_embedding_desc *desc)
{
    static const kiln_form form = {"embedding", "", ""};
    const kiln_dtype dtype = desc->w.dtype;
    const int64_t shape[] = {desc->count, desc->features};
    kiln_embedding_args args = {.vocabulary = (uint32_t)desc->vocabulary};
    kiln_strided ids, w, y;
    if (!(kiln_check_size(call, "count", desc->count, 0, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "vocabulary", desc->vocabulary, 1, KILN_MAX_EXTENT) &&
          kiln_check_size(call, "features", desc->features, 1, KILN_MAX_EXTENT) &&
          kiln_check_dtype(call, "w", dtype, false) && kiln_start_walk(call, &args.walk, shape, 2) &&
          kiln_check_strided(call, &ids, "ids", &desc->ids, KILN_I32, shape, 1) &&
          kiln_check_strided(call, &w, "w", &desc->w, dtype, (int64_t[]){desc->vocabulary, desc->features}, 2) &&
          kiln_check_strided(call, &y, "y", &desc->y, dtype, shape, 2) &&
          kiln_check_apart(call, y.tensor, ids.tensor, false) && kiln_check_apart(call, y.tensor, w.tensor, false)))
        return false;
    if (args.walk.count == 0)
        return true;

    const uint64_t size = kiln_element_bytes(dtype);
    kiln_add_axis(&args.walk, desc->features, size, size, 0);
    kiln_add_axis(&args.walk, desc->count, y.bytes[0], 0, ids.bytes[0]);
    args.walk.y = kiln_address(y.tensor);
    args.walk.x = kiln_address(w.tensor);
    args.walk.z = kiln_address(ids.tensor);
    args.w_row_bytes = w.bytes[0];
    kiln_finish_walk(&args.walk, size, size);
    if (args.w_row_bytes % KILN_VECTOR_BYTES) /* the one stride that the walk does not know */
        args.walk.run = 0;
    return kiln_submit_plain(call, &form, &args.launch, sizeof args, dtype);
}

/* Takes chosen kernels to the device: loads them, finds their scratch memory, and launches them. */
#include <stdlib.h>

#include "internal.h"

#define KILN_PREPARE_FIRST "; call kiln_prepare on the descriptor"
#define KILN_SHARED_WITHOUT_OPT_IN (48 * 1024)
#define KILN_SCRATCH_ALIGNMENT 256

KILN_COLD static bool load_image(kiln_call *call, uint32_t index)
{
    const kiln_bundle *bundle = call->ctx->bundle;
    const kiln_bundle_image *image = &bundle->images[index];
    const char *bytes = bundle->bytes + image->offset;
    void *module;
    /* The driver is given no length, and would compile anything but ELF as PTX, so the image is verified first. */
    if (kiln_hash(bytes, image->size) != image->hash ||
        (!bundle->targets[image->target].is_text && memcmp(bytes, "\177ELF", 4) != 0))
        return kiln_refuse(call, KILN_BAD_BUNDLE,
                           "a kernel image in the bundle is damaged; rebuild or reinstall the program");
    if (!KILN_CU(call, cuModuleLoadData, &module, bytes))
        return false;
    call->ctx->modules[index] = module;
    return true;
}

bool kiln_load_kernel(kiln_call *call, const kiln_bundle_kernel *kernel)
{
    kiln_context *ctx = call->ctx;
    void *function;
    if (ctx->functions[kernel - ctx->bundle->kernels])
        return true;
    if (!kiln_outside_capture(call, "load a kernel" KILN_PREPARE_FIRST) ||
        (!ctx->modules[kernel->image] && !load_image(call, kernel->image)) ||
        !KILN_CU(call, cuModuleGetFunction, &function, ctx->modules[kernel->image], kernel->name))
        return false;
    if (kernel->shared_bytes > KILN_SHARED_WITHOUT_OPT_IN &&
        !KILN_CU(call, cuFuncSetAttribute, function, KILN_CU_FUNCTION_MAX_DYNAMIC_SHARED, (int)kernel->shared_bytes))
        return false;
    if (kernel->tensor_map_count && !ctx->driver.cuTensorMapEncodeTiled)
        return kiln_refuse(call, KILN_DRIVER_TOO_OLD, "the driver lacks cuTensorMapEncodeTiled; update it to CUDA 12");
    ctx->functions[kernel - ctx->bundle->kernels] = function;
    return true;
}

static void *function_of(const kiln_context *ctx, const kiln_choice *choice)
{
    return ctx->functions[ctx->bundle->rows[choice->row].kernel];
}

/* Outgrown blocks are kept, so the new one is at least twice the last: all the old ones together then stay smaller than
 * it. If the device is too full for that, it is only as large as needed. */
KILN_COLD static bool grow_scratch(kiln_call *call, size_t bytes)
{
    kiln_context *ctx = call->ctx;
    if (!kiln_outside_capture(call, "allocate scratch memory" KILN_PREPARE_FIRST))
        return false;
    kiln_scratch *grown = malloc(sizeof *grown);
    if (!grown)
        return kiln_refuse(call, KILN_OUT_OF_MEMORY, "the host is out of memory");
    *grown = (kiln_scratch){.older = ctx->scratch, .bytes = bytes};
    size_t doubled = ctx->scratch ? 2 * ctx->scratch->bytes : 0;
    if (doubled > bytes && ctx->driver.cuMemAlloc_v2(&grown->address, doubled) == 0) {
        grown->bytes = doubled;
    } else if (!KILN_CU(call, cuMemAlloc_v2, &grown->address, bytes)) {
        free(grown);
        return false;
    }
    ctx->scratch = grown;
    return true;
}

static bool find_scratch(kiln_call *call, size_t bytes, char **scratch)
{
    const kiln_context *ctx = call->ctx;
    if (ctx->callers_scratch) {
        *scratch = ctx->callers_scratch;
        return bytes <= ctx->callers_scratch_bytes ||
               kiln_refuse(call, KILN_BUFFER_TOO_SMALL, "the scratch memory holds %zu bytes, but this call needs %zu",
                           ctx->callers_scratch_bytes, bytes);
    }
    if ((!ctx->scratch || ctx->scratch->bytes < bytes) && !grow_scratch(call, bytes))
        return false;
    *scratch = (char *)(uintptr_t)call->ctx->scratch->address;
    return true;
}

KILN_COLD static void report_plan(const kiln_call *call, const kiln_step *steps, int count, size_t scratch_bytes)
{
    kiln_context *ctx = call->ctx;
    for (int i = 0; i < count; i++) {
        if (call->mode == KILN_EXPLAINING)
            kiln_visit_candidates(call, &steps[i], i, true);
        ctx->planned[i] = kiln_assess(ctx, &steps[i], steps[i].choice.row, NULL);
        ctx->planned[i].step = i;
        ctx->planned[i].chosen = true;
        ctx->planned_pointers[i] = &ctx->planned[i];
    }
    ctx->plan = (kiln_plan){scratch_bytes, count, ctx->planned_pointers};
}

static void hand_over_prefetch(kiln_context *ctx, const kiln_step *step)
{
    if (step->form->prefetch_offset)
        memcpy((char *)step->args + step->form->prefetch_offset, &ctx->prefetch, sizeof ctx->prefetch);
    ctx->prefetch.lines = 0;
}

bool kiln_reserve(kiln_call *call, const kiln_step *steps, int count, size_t own_bytes, char **scratch)
{
    kiln_context *ctx = call->ctx;
    size_t partials_start = kiln_divide_up(own_bytes, KILN_SCRATCH_ALIGNMENT) * KILN_SCRATCH_ALIGNMENT,
           bytes = own_bytes;
    bool needs_device = call->mode != KILN_EXPLAINING && !ctx->is_offline;
    for (int i = 0; i < count; i++) {
        const kiln_choice *choice = &steps[i].choice;
        size_t partials_bytes = choice->scratch_bytes;
        if ((needs_device && !kiln_load_kernel(call, choice->kernel)) ||
            (call->mode == KILN_PREPARING && !kiln_prepare_alternatives(call, &steps[i], &partials_bytes)))
            return false;
        if (partials_bytes && partials_start + partials_bytes > bytes)
            bytes = partials_start + partials_bytes;
        if (call->mode != KILN_EXPLAINING)
            ctx->row_use[choice->row] = KILN_CELL_USED | KILN_VARIANT_USED;
    }
    *scratch = NULL;
    if (bytes && needs_device && !find_scratch(call, bytes, scratch))
        return false;
    for (int i = 0; i < count; i++) {
        *steps[i].args = steps[i].choice.launch;
        steps[i].args->slope = kiln_real_of(steps[i].precisions, steps[i].slope);
        steps[i].args->partials = (const void *)((uintptr_t)*scratch + partials_start);
    }
    if (call->mode == KILN_RUNNING)
        hand_over_prefetch(ctx, &steps[count - 1]);
    else
        report_plan(call, steps, count, bytes);
    return true;
}

typedef struct kiln_tensor_map {
    _Alignas(128) char opaque[128];
} kiln_tensor_map;

/* The swizzle spans one row of a box. TMA converts nothing here, so elements are described by their size alone. */
static bool encode_tensor_map(kiln_call *call, const kiln_step *step, const kiln_bundle_tensor_map *map,
                              kiln_tensor_map *encoded)
{
    enum { UINT16 = 1, UINT32 = 2, SWIZZLE_32 = 1, SWIZZLE_64 = 2, SWIZZLE_128 = 3, PROMOTE_128 = 2 };
    const kiln_bundle *bundle = call->ctx->bundle;
    const uint32_t fields[] = {map->address, map->columns, map->rows, map->batches, map->row_bytes, map->batch_bytes};
    uint64_t values[KILN_COUNT(fields)];
    for (size_t i = 0; i < KILN_COUNT(fields); i++)
        values[i] = kiln_read_field(bundle, step->args, fields[i]);
    const unsigned box[] = {map->box_columns, map->box_rows, 1}, every_element[] = {1, 1, 1};
    const kiln_dtype dtype = kiln_first_precision(step->precisions)->dtypes[KILN_ROLE_INPUT];
    const size_t size = kiln_dtype_size(dtype), width = map->box_columns * size;
    return KILN_CU(call, cuTensorMapEncodeTiled, encoded, size == 2 ? UINT16 : UINT32, 3, (void *)(uintptr_t)values[0],
                   &values[1], &values[4], box, every_element, 0,
                   width == 128  ? SWIZZLE_128
                   : width == 64 ? SWIZZLE_64
                                 : SWIZZLE_32,
                   PROMOTE_128, 0);
}

static bool launch_grid(kiln_call *call, void *function, const kiln_choice *choice, void **parameters, uint32_t splits)
{
    return KILN_CU(call, cuLaunchKernel, function, choice->blocks, splits, 1, choice->kernel->threads, 1, 1,
                   choice->kernel->shared_bytes, call->ctx->stream, parameters, NULL);
}

static bool launch_step(kiln_call *call, const kiln_step *step)
{
    const kiln_choice *choice = &step->choice;
    const kiln_bundle_tensor_map *described = &call->ctx->bundle->tensor_maps[choice->kernel->first_tensor_map];
    kiln_tensor_map maps[KILN_MAX_TENSOR_MAPS];
    void *function = function_of(call->ctx, choice), *parameters[] = {step->args, &maps[0], &maps[1]};
    for (uint32_t i = 0; i < choice->kernel->tensor_map_count; i++)
        if (!encode_tensor_map(call, step, &described[i], &maps[i]))
            return false;
    if (!launch_grid(call, function, choice, parameters, choice->launch.splits))
        return false;
    step->args->finishing = 1;
    const uint32_t finishing_splits = choice->kernel->finishes_in_splits ? choice->launch.splits : 1;
    return choice->launch.splits == 1 || launch_grid(call, function, choice, parameters, finishing_splits);
}

bool kiln_launch(kiln_call *call, const kiln_step *steps, int count)
{
    for (const kiln_step *step = steps; call->mode == KILN_RUNNING && step < steps + count; step++)
        if (step->choice.blocks && !launch_step(call, step))
            return false;
    return true;
}

bool kiln_submit(kiln_call *call, kiln_step *step)
{
    char *scratch;
    if (call->adapter && !call->adapter->adapt(call, call->adapter, step))
        return false;
    return kiln_choose(call, step) && kiln_reserve(call, step, 1, 0, &scratch) && kiln_launch(call, step, 1);
}

/* Reads a model's weights by name, from one safetensors file or from several. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "network.h"

#define INDEX_FILE "model.safetensors.index.json"
#define SEEDED_RANGE 0.03f /* about the size of a trained language model's weights */

static void open_shard(struct network *net, const char *file_name)
{
    char *path = formatted("%s/%s", net->folder, file_name);
    net->shards = resized(net->shards, net->shard_count + 1, sizeof *net->shards);
    safetensors *shard = &net->shards[net->shard_count++];
    if (!safetensors_open(shard, path))
        fail("%s: %s", path, shard->error);
    free(path);
}

void open_weights(struct network *net)
{
    if (net->is_seeded)
        return;
    if (has_file(net, "model.safetensors") || !has_file(net, INDEX_FILE)) {
        open_shard(net, "model.safetensors");
        return;
    }
    json_t *index = read_json(net, INDEX_FILE), *opened = json_object(), *file;
    json_t *files = json_object_get(index, "weight_map");
    const char *tensor;
    json_object_foreach(files, tensor, file)
    {
        if (!json_is_string(file))
            fail("%s/" INDEX_FILE " names no file for %s", net->folder, tensor);
        if (!json_object_get(opened, json_string_value(file)))
            open_shard(net, json_string_value(file));
        json_object_set_new(opened, json_string_value(file), json_true());
    }
    json_decref(opened);
    json_decref(index);
}

void close_weights(struct network *net)
{
    for (int i = 0; i < net->shard_count; i++)
        safetensors_close(&net->shards[i]);
    free(net->shards);
    net->shards = NULL;
    net->shard_count = 0;
}

void set_scope(struct network *net, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(net->scope, sizeof net->scope, format, values);
    va_end(values);
}

/* Uniform numbers from Knuth's linear congruential generator, which the tensor's name seeds. */
static void fill_seeded(const char *name, float *values, int64_t count)
{
    const uint64_t multiplier = 6364136223846793005u, increment = 1442695040888963407u;
    uint64_t state = 0;
    for (; *name; name++)
        state = state * multiplier + (unsigned char)*name;
    for (int64_t i = 0; i < count; i++) {
        state = state * multiplier + increment;
        values[i] = (float)(int32_t)(state >> 32) * (SEEDED_RANGE / 0x1p31f);
    }
}

static float from_bf16(uint16_t bits)
{
    const uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

void read_weights(struct network *net, const char *layer, const char *part, float *values, int64_t count)
{
    char name[256];
    snprintf(name, sizeof name, "%s%s.%s", net->scope, layer, part);
    if (net->is_seeded) {
        fill_seeded(name, values, count);
        return;
    }
    const safetensor *tensor = NULL;
    for (int i = 0; i < net->shard_count && !tensor; i++)
        tensor = safetensors_find(&net->shards[i], name);
    if (!tensor)
        fail("the weights in %s have no %s: is it another model?", net->folder, name);

    const bool is_f32 = strcmp(tensor->dtype, "F32") == 0, is_bf16 = strcmp(tensor->dtype, "BF16") == 0;
    if (!is_f32 && !is_bf16 && strcmp(tensor->dtype, "F16") != 0)
        fail("%s: %s is stored as %s, and must be F32, F16 or BF16", net->folder, name, tensor->dtype);
    const size_t stored = tensor->bytes / (is_f32 ? sizeof(float) : sizeof(uint16_t));
    if (stored != (size_t)count)
        fail("%s: %s has %zu numbers, and must have %zu", net->folder, name, stored, (size_t)count);
    if (is_f32) {
        memcpy(values, tensor->data, tensor->bytes);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, (const char *)tensor->data + i * sizeof bits, sizeof bits);
        values[i] = is_bf16 ? from_bf16(bits) : from_f16(bits);
    }
}

kiln_operand load_weights(struct network *net, const char *layer, const char *part, kiln_dtype dtype, int64_t count)
{
    float *values = zeroed(count, sizeof *values);
    read_weights(net, layer, part, values, count);
    kiln_operand tensor = new_tensor_of(net, dtype, count, values);
    free(values);
    return tensor;
}

/* Reads a list of layers, and gives a layer random tensors on the device. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

static int split_words(struct layer *layer)
{
    int count = 0;
    layer->line[strcspn(layer->line, "#")] = '\0';
    for (char *word = strtok(layer->line, " \t\r\n"); word; word = strtok(NULL, " \t\r\n"))
        layer->words[count++] = word;
    return count;
}

/* Returns what is wrong with the line, or NULL. */
static const char *describe_layer(struct layer *layer, int word_count)
{
    layer->name = layer->words[0];
    for (const char *letter = layer->name; *letter; letter++)
        if (*letter < '!' || *letter > '~')
            return "a layer's name must be printable ASCII";
    if (word_count == 1)
        return "a layer needs a name, then an operation and its shapes";
    layer->problem =
        (struct problem){.operation = layer->words[1], .words = layer->words + 2, .word_count = word_count - 2};
    if (!describe_problem(&layer->problem))
        return layer->problem.message;
    return layer->problem.output->operand->bytes ? NULL : "the result is empty, so there is nothing to time";
}

static int read_lines(FILE *file, const char *path, struct layer **last)
{
    char line[MAX_LAYER_LINE];
    for (int number = 1; fgets(line, sizeof line, file); number++) {
        if (!strchr(line, '\n') && !feof(file))
            return complain(EXIT_BAD_INPUT, "%s:%d: a line has at most %d characters", path, number,
                            MAX_LAYER_LINE - 2);
        struct layer *layer = calloc(1, sizeof *layer);
        if (!layer)
            return complain(EXIT_FAILURE, "out of memory");
        snprintf(layer->line, sizeof layer->line, "%s", line);
        int word_count = split_words(layer);
        if (word_count == 0) {
            free(layer);
            continue;
        }
        *last = layer;
        last = &layer->next;
        const char *mistake = describe_layer(layer, word_count);
        if (mistake)
            return complain(EXIT_BAD_INPUT, "%s:%d: %s", path, number, mistake);
    }
    return ferror(file) ? complain(EXIT_BAD_INPUT, "cannot read %s", path) : EXIT_SUCCESS;
}

int read_layers(const char *path, struct layer **layers)
{
    *layers = NULL;
    FILE *file = fopen(path, "r");
    if (!file)
        return complain(EXIT_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    int result = read_lines(file, path, layers);
    fclose(file);
    return result || *layers ? result : complain(EXIT_BAD_INPUT, "%s lists no layers", path);
}

void free_layers(struct layer *layers)
{
    for (struct layer *next; layers; layers = next) {
        next = layers->next;
        free(layers);
    }
}

static uint64_t random_bits(uint64_t *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

/* Magnitudes from 1/16 to 1 with every fraction bit random. On zeros a GPU draws less power, and so runs faster. */
static uint64_t random_element(const struct problem *p, const struct binding *binding, bool is_signed, uint64_t bits)
{
    kiln_dtype dtype = binding->operand->dtype;
    if (dtype == KILN_I32)
        return p->desc.embedding.vocabulary ? bits % (uint64_t)p->desc.embedding.vocabulary : 0;
    static const int fraction_bits[] = {[KILN_F32] = 23, [KILN_F16] = 10, [KILN_BF16] = 7, [KILN_F64] = 52};
    int fraction = fraction_bits[dtype], sign = 8 * (int)kiln_dtype_size(dtype) - 1;
    uint64_t one = (UINT64_C(1) << (sign - 1)) - (UINT64_C(1) << fraction), span = UINT64_C(4) << fraction;
    return (one - span + (bits & (span - 1))) | (is_signed ? bits >> 63 << sign : 0);
}

int fill_layer(kiln_context *ctx, struct layer *layer)
{
    const struct problem *p = &layer->problem;
    uint64_t state = UINT64_C(0x9e3779b97f4a7c15);
    kiln_status status = KILN_OK;
    for (int i = 0; status == KILN_OK && i < p->binding_count; i++) {
        const struct binding *binding = &p->bindings[i];
        kiln_operand *operand = binding->operand, *buffer = &layer->buffers[i];
        size_t size = kiln_dtype_size(operand->dtype), count = p->offset + (operand->bytes ? operand->bytes / size : 1);
        status = kiln_alloc(ctx, buffer, operand->dtype, (int64_t)count);
        if (status != KILN_OK)
            break;
        operand->data = (char *)buffer->data + p->offset * size;
        char *host = malloc(count * size + sizeof state);
        if (!host)
            return complain(EXIT_FAILURE, "out of memory for a tensor of %zu bytes", count * size);
        bool is_signed = !strstr(binding->name, "bn_var");
        for (size_t at = 0; at < count; at++) {
            uint64_t element = random_element(p, binding, is_signed, random_bits(&state));
            memcpy(host + at * size, &element, sizeof element); /* the next overwrites its high bytes */
        }
        status = kiln_upload(ctx, *buffer, host, count * size);
        free(host);
    }
    return check_status(ctx, status);
}

void empty_layer(kiln_context *ctx, struct layer *layer)
{
    for (kiln_operand *buffer = layer->buffers; buffer < layer->buffers + MAX_OPERANDS; buffer++)
        if (buffer->data)
            kiln_free(ctx, buffer);
}

/* Writes what a handle has used as a manifest. */
#include <stdarg.h>
#include <stdio.h>

#include "internal.h"

typedef struct kiln_text {
    char *start;
    size_t size, length;
} kiln_text;

__attribute__((format(printf, 2, 3))) static void append_text(kiln_text *text, const char *format, ...)
{
    size_t room = text->length < text->size ? text->size - text->length : 0;
    va_list values;
    va_start(values, format);
    text->length += (size_t)vsnprintf(room ? text->start + text->length : NULL, room, format, values);
    va_end(values);
}

/* A manifest has a line for each form and precision. */
static int compare_lines(const kiln_bundle_row *a, const kiln_bundle_row *b)
{
    return a->form != b->form ? a->form - b->form : a->precision - b->precision;
}

/* Lists a line's used activations, or its tuned variants, each once and in alphabetical order. */
static void append_names(kiln_text *text, const kiln_context *ctx, const kiln_bundle_row *line, bool variants)
{
    const kiln_bundle *bundle = ctx->bundle;
    append_text(text, ", %s = {", variants ? "variants" : "activations");
    const char *last = "";
    for (;;) {
        const char *next = NULL;
        for (uint32_t i = 0; i < bundle->row_count; i++) {
            if (!(ctx->row_use[i] & (variants ? KILN_VARIANT_USED : KILN_CELL_USED)) ||
                compare_lines(&bundle->rows[i], line))
                continue;
            kiln_kernel_info info = kiln_describe_row(bundle, i);
            const char *name = variants ? info.variant : info.activation;
            if (strcmp(name, last) > 0 && (!next || strcmp(name, next) < 0) &&
                !(variants && strcmp(name, "general") == 0))
                next = name;
        }
        if (!next)
            break;
        append_text(text, "%s \"%s\"", *last ? "," : "", next);
        last = next;
    }
    append_text(text, "%s}", *last ? " " : "");
}

static void append_line(kiln_text *text, const kiln_context *ctx, const kiln_bundle_row *line)
{
    kiln_kernel_info info = kiln_describe_row(ctx->bundle, (uint32_t)(line - ctx->bundle->rows));
    append_text(text, "    { \"%s\"", info.operation);
    if (*info.kind)
        append_text(text, ", classes = \"%s\"", info.kind);
    if (*info.layout)
        append_text(text, ", layouts = \"%s\"", info.layout);
    append_text(text, ", precisions = \"%s\"", info.precision);
    append_names(text, ctx, line, false);
    append_names(text, ctx, line, true);
    append_text(text, " },\n");
}

size_t kiln_recorded_manifest(const kiln_context *ctx, char *start, size_t size)
{
    kiln_text text = {start, start ? size : 0, 0};
    append_text(&text, "%s", "");
    if (!ctx || ctx->open_status != KILN_OK)
        return 0;
    const kiln_bundle *bundle = ctx->bundle;
    append_text(&text,
                "-- Recorded from a run on sm_%d with %d multiprocessors. Each cell also gets its general variant.\n",
                ctx->device.sm, ctx->device.sm_count);
    append_text(&text, "return {\n  name = \"%s\",\n  targets = { \"sm_%d\" },\n  operations = {\n", bundle->name,
                (int)bundle->targets[ctx->target].sm);
    for (const kiln_bundle_row *last = NULL, *next;; last = next) {
        next = NULL;
        for (uint32_t i = 0; i < bundle->row_count; i++) {
            const kiln_bundle_row *row = &bundle->rows[i];
            if (ctx->row_use[i] && (!last || compare_lines(row, last) > 0) && (!next || compare_lines(row, next) < 0))
                next = row;
        }
        if (!next)
            break;
        append_line(&text, ctx, next);
    }
    append_text(&text, "  },\n}\n");
    return text.length;
}

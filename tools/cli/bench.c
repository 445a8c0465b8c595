/* kiln bench: times a list of layers on the GPU, and reports each as soon as it is done. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.h"

static json_int_t resident_bytes(void)
{
    char text[128] = "", *after_size;
    FILE *file = fopen("/proc/self/statm", "r");
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    strtoll(text, &after_size, 10);
    return strtoll(after_size, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static bool is_simulated(const kiln_context *ctx)
{
    return strstr(kiln_get_device(ctx)->name, "(simulated)");
}

/* ---- The table, which shows what --json would hold ---- */

static double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void print_figure(double value, int decimals)
{
    if (isnan(value))
        printf(" %10s", "-");
    else
        printf(" %10.*f", decimals, value);
}

static void print_choice(const json_t *choice, const json_t *timed)
{
    char name[64];
    int splits = (int)number_in(choice, "splits");
    snprintf(name, sizeof name, splits > 1 ? "%s /%d" : "%s", text_in(choice, "variant"), splits);
    printf("  %-20s", name);
    print_figure(1e6 * number_in(timed, "seconds"), 2);
}

static void print_heading(const json_t *report)
{
    const json_t *device = json_object_get(report, "device");
    printf("%s (%.0f multiprocessors, target %s)\n", text_in(device, "name"), number_in(device, "multiprocessors"),
           text_in(device, "target"));
    if (json_is_true(json_object_get(report, "rehearsal")))
        puts("This is a rehearsal: it shows no times.");
    printf("Opened in (ms)    ");
    print_figure(1e3 * number_in(report, "open_seconds"), 1);
    printf("\n\n%-18s  %-20s %10s  %-20s %10s %10s %6s %10s %10s %10s\n", "layer", "chosen /splits", "us", "fastest",
           "us", "ratio", "tried", "first ms", "scratch KB", "host MB");
}

static void print_row(const json_t *report)
{
    const json_t *variants = json_object_get(report, "variants"), *fastest = json_array_get(variants, 0);
    for (size_t i = 1; i < json_array_size(variants); i++)
        if (number_in(json_array_get(variants, i), "seconds") < number_in(fastest, "seconds"))
            fastest = json_array_get(variants, i);
    printf("%-18s", text_in(report, "layer"));
    print_choice(json_array_get(json_object_get(report, "steps"), 0), report);
    if (isnan(number_in(fastest, "seconds")))
        printf("  %-20s %10s", "-", "-");
    else
        print_choice(fastest, fastest);
    print_figure(number_in(report, "seconds") / number_in(fastest, "seconds"), 2);
    printf(" %6zu", json_array_size(variants));
    print_figure(1e3 * number_in(report, "first_call_seconds"), 2);
    print_figure(number_in(report, "scratch_bytes") / 1e3, 0);
    print_figure(number_in(report, "resident_bytes") / 1e6, 1);
    putchar('\n');
}

static int publish(const json_t *report, void (*print)(const json_t *report), const struct options *options)
{
    if (options->json || !report)
        return print_json(report);
    print(report);
    fflush(stdout);
    return EXIT_SUCCESS;
}

/* ---- Measuring ---- */

static int measure(kiln_context *ctx, const struct layer *layer, const struct options *options)
{
    const struct problem *p = &layer->problem;
    const kiln_plan *plan = NULL;
    double started = wall_seconds();
    kiln_status status = kiln_run(ctx, &p->desc.head);
    if (status == KILN_OK)
        status = kiln_wait(ctx);
    double first_call = wall_seconds() - started;
    if (status == KILN_OK)
        status = kiln_prepare(ctx, &p->desc.head, &plan);
    if (status != KILN_OK)
        return check_status(ctx, status);

    json_t *words = json_array();
    for (int i = 0; i < p->word_count; i++)
        json_array_append_new(words, json_string(p->words[i]));
    json_t *report = json_pack("{ss so so sI}", "layer", layer->name, "words", words, "first_call_seconds",
                               reported_time(first_call, options), "resident_bytes", resident_bytes());
    json_object_update_new(report, plan_as_json(p, plan));
    int result = time_layer(ctx, p, options, report);
    if (!result)
        result = publish(report, print_row, options);
    json_decref(report);
    return result;
}

/* The scratch memory starts as zeros, so that a split's second launch runs even if KILN_SIM_BLOCKS cut the first. */
static int profile(kiln_context *ctx, const struct layer *layer)
{
    const kiln_plan *plan;
    kiln_operand scratch = {0};
    kiln_status status = kiln_prepare(ctx, &layer->problem.desc.head, &plan);
    size_t words = status == KILN_OK ? plan->scratch_bytes / sizeof(float) + 1 : 1;
    float *zeros = calloc(words, sizeof *zeros);
    if (!zeros)
        return complain(EXIT_FAILURE, "out of memory");
    if (status == KILN_OK)
        status = kiln_alloc(ctx, &scratch, KILN_F32, (int64_t)words);
    if (status == KILN_OK)
        status = kiln_upload(ctx, scratch, zeros, scratch.bytes);
    if (status == KILN_OK)
        status = kiln_set_scratch(ctx, scratch.data, scratch.bytes);
    if (status == KILN_OK)
        status = kiln_run(ctx, &layer->problem.desc.head);
    if (status == KILN_OK)
        status = kiln_wait(ctx);
    int result = check_status(ctx, status);
    if (scratch.data)
        kiln_free(ctx, &scratch);
    free(zeros);
    return result;
}

/* Each layer gets a handle of its own, so that its first call loads its kernel. The caller's keeps the context. */
static int bench_layer(struct layer *layer, const struct options *options)
{
    kiln_context *ctx = NULL;
    int result = open_device(&ctx, options);
    if (!result)
        result = fill_layer(ctx, layer);
    if (!result)
        result = options->profile ? profile(ctx, layer) : measure(ctx, layer, options);
    empty_layer(ctx, layer);
    kiln_close(ctx);
    return result ? complain(result, "that was in the layer %s", layer->name) : result;
}

static int bench_layers(struct layer *layers, const struct options *options)
{
    kiln_context *ctx = NULL;
    double started = wall_seconds();
    int result = open_device(&ctx, options);
    double opening = wall_seconds() - started;
    if (!result && is_simulated(ctx) && !options->rehearse && !options->profile)
        result = complain(EXIT_BAD_INPUT, "bench needs a GPU: the simulator's times say nothing about one. "
                                          "--rehearse runs every step and shows no times");
    if (!result && !options->profile) {
        json_t *report = json_pack("{so sb so}", "device", device_as_json(kiln_get_device(ctx)), "rehearsal",
                                   options->rehearse, "open_seconds", reported_time(opening, options));
        result = publish(report, print_heading, options);
        json_decref(report);
    }
    for (struct layer *layer = layers; !result && layer; layer = layer->next)
        result = bench_layer(layer, options);
    kiln_close(ctx);
    return result;
}

int command_bench(const struct options *options)
{
    if (options->word_count != 1)
        return complain(EXIT_BAD_INPUT, "bench needs one file that lists layers; see kiln --help");
    if (options->variant || options->record || (options->profile && (options->json || options->rehearse)))
        return complain(EXIT_BAD_INPUT, "bench takes no --variant or --record, and with --profile only --sim");
    struct options pinned = *options;
    pinned.gpu = !options->simulate && !options->profile; /* it never falls back to the simulator */
    struct layer *layers;
    int result = read_layers(options->words[0], &layers);
    if (!result)
        result = bench_layers(layers, &pinned);
    free_layers(layers);
    return result;
}

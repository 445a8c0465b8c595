#include "network.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* As in any kiln_bundle.h. Declared here so that one object links with the full bundle or with a recorded one. */
extern const kiln_bundle kiln_default_bundle;

void fail(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    exit(KILN_INVALID_ARGUMENT);
}

void check(const struct network *net, kiln_status status)
{
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_error(net->ctx));
        exit(status);
    }
}

void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

void *resized(void *memory, size_t count, size_t size)
{
    memory = reallocarray(memory, count ? count : 1, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

char *formatted(const char *format, ...)
{
    char *text;
    va_list values;
    va_start(values, format);
    if (vasprintf(&text, format, values) < 0)
        fail("out of memory");
    va_end(values);
    return text;
}

char *read_text(const char *path)
{
    FILE *file = fopen(path, "rb");
    char *text = NULL;
    size_t room = 0;
    const ssize_t length = file ? getdelim(&text, &room, '\0', file) : -1;
    if (!file || ferror(file))
        fail("%s: %s", path, strerror(errno));
    fclose(file);
    if (length > 0 && text[length - 1] == '\0')
        fail("%s is not UTF-8 text: it holds a zero byte", path);
    if (length > 0)
        return text;
    free(text);
    return zeroed(1, 1);
}

bool has_file(const struct network *net, const char *file_name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", net->folder, file_name);
    return access(path, F_OK) == 0;
}

json_t *read_json(const struct network *net, const char *file_name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", net->folder, file_name);
    json_error_t error;
    json_t *json = json_load_file(path, 0, &error);
    if (!json)
        fail("%s: %s", path, error.text);
    return json;
}

void open_device(struct network *net)
{
    check(net, kiln_open(&net->ctx, &kiln_default_bundle, NULL));
    if (kiln_get_device(net->ctx)->tuning_note)
        fprintf(stderr, "%s\n", kiln_get_device(net->ctx)->tuning_note);
    if (net->layers_path)
        check(net, kiln_record_problems(net->ctx));
}

void open_network(struct network *net, int argc, char **argv, const char *input_name)
{
    const char *precision = "f16";
    const struct setting settings[] = {{"precision", "P", "f16 (default) or f32", .text = &precision}, {0}};
    char usage[64];
    snprintf(usage, sizeof usage, "%s...", input_name);
    read_command_line(net, argc, argv, &(struct command){usage, 1, INT_MAX, settings});
    if (strcmp(precision, "f32") == 0)
        net->dtype = KILN_F32;
    else if (strcmp(precision, "f16") != 0)
        fail("--precision is '%s', and must be f16 or f32", precision);
    open_weights(net);
    open_device(net);
}

kiln_operand new_tensor(struct network *net, kiln_dtype dtype, int64_t count)
{
    net->buffers = resized(net->buffers, net->buffer_count + 1, sizeof *net->buffers);
    kiln_operand *tensor = &net->buffers[net->buffer_count++];
    check(net, kiln_alloc(net->ctx, tensor, dtype, count));
    return *tensor;
}

kiln_operand new_tensor_of(struct network *net, kiln_dtype dtype, int64_t count, const float *values)
{
    kiln_operand tensor = new_tensor(net, dtype, count);
    upload_floats(net, tensor, values);
    return tensor;
}

/* Rounds to nearest even. Not every compiler that Kiln serves has _Float16. */
static uint16_t to_f16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    const float size = fabsf(value);
    if (!(size < 0x1p16f))
        return (uint16_t)(sign | (isnan(size) ? 0x7e00 : 0x7c00));
    if (size < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)rintf(size * 0x1p24f));
    const uint32_t rebiased = magnitude - ((127 - 15) << 23), is_odd = magnitude >> 13 & 1;
    return (uint16_t)(sign | (rebiased + 0xfff + is_odd) >> 13);
}

float from_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

void upload_floats(struct network *net, kiln_operand to, const float *values)
{
    if (to.dtype == KILN_F32) {
        check(net, kiln_upload(net->ctx, to, values, to.bytes));
        return;
    }
    uint16_t *halves = zeroed(to.bytes, 1);
    for (size_t i = 0; i < to.bytes / sizeof *halves; i++)
        halves[i] = to_f16(values[i]);
    check(net, kiln_upload(net->ctx, to, halves, to.bytes));
    free(halves);
}

void download_floats(struct network *net, float *values, kiln_operand from)
{
    if (from.dtype == KILN_F32) {
        check(net, kiln_download(net->ctx, values, from, from.bytes));
        return;
    }
    uint16_t *halves = zeroed(from.bytes, 1);
    check(net, kiln_download(net->ctx, halves, from, from.bytes));
    for (size_t i = 0; i < from.bytes / sizeof *halves; i++)
        values[i] = from_f16(halves[i]);
    free(halves);
}

void add_step(struct network *net, const kiln_head *desc)
{
    check(net, kiln_prepare(net->ctx, desc, NULL));
    net->steps = resized(net->steps, net->step_count + 1, sizeof(kiln_head *));
    net->steps[net->step_count++] = memcpy(zeroed(desc->size, 1), desc, desc->size);
}

void run_steps(struct network *net)
{
    for (int i = 0; i < net->step_count; i++) {
        check(net, kiln_run(net->ctx, net->steps[i]));
        free(net->steps[i]);
    }
    net->step_count = 0;
}

kiln_graph *capture_steps(struct network *net)
{
    kiln_graph *graph;
    check(net, kiln_capture_begin(net->ctx));
    run_steps(net);
    check(net, kiln_capture_end(net->ctx, &graph));
    return graph;
}

void forward(struct network *net)
{
    if (!net->graph)
        net->graph = capture_steps(net);
    check(net, kiln_graph_launch(net->ctx, net->graph));
}

static void write_file(const char *path, const void *start, size_t bytes, const safetensor *tensors, size_t count)
{
    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(start, 1, bytes, file) == bytes;
    for (size_t i = 0; written && i < count; i++)
        written = !tensors[i].bytes || fwrite(tensors[i].data, 1, tensors[i].bytes, file) == tensors[i].bytes;
    if (!written || fclose(file) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
}

void save_tensors(const struct network *net, const safetensor *tensors, size_t count)
{
    if (!net->save_path)
        return;
    size_t bytes;
    void *header = safetensors_header(tensors, count, &bytes);
    if (!header)
        fail("out of memory");
    write_file(net->save_path, header, bytes, tensors, count);
    free(header);
}

/* Whether the driver is Kiln's simulator with its clock on. */
static bool has_modelled_clock(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        return false;
    bool (*is_timing)(void) = dlsym(driver, "kiln_sim_is_timing");
    dlclose(driver); /* the handle still holds it */
    return is_timing && is_timing();
}

double time_graph(struct network *net, kiln_graph *graph)
{
    double seconds;
    check(net, kiln_graph_time(net->ctx, graph, net->timed_replays, &seconds));
    return seconds;
}

void print_time(const struct network *net, const char *format, ...)
{
    const char *device = kiln_get_device(net->ctx)->name, *label = "";
    if (has_modelled_clock())
        label = ": modelled, not measured";
    else if (strstr(device, "(simulated"))
        label = ": meaningless, since the simulator's clock is off (KILN_SIM_TIME=1 turns it on)";
    va_list values;
    va_start(values, format);
    vprintf(format, values);
    va_end(values);
    printf(" on %s%s\n", device, label);
}

static void write_recording(const struct network *net, const char *path,
                            size_t (*recorded)(const kiln_context *ctx, char *text, size_t size))
{
    size_t length = recorded(net->ctx, NULL, 0);
    char *text = zeroed(length + 1, 1);
    recorded(net->ctx, text, length + 1);
    write_file(path, text, length, NULL, 0);
    free(text);
}

void close_network(struct network *net)
{
    if (net->timed_replays && net->graph)
        print_time(net, "A forward pass takes %.3f ms", time_graph(net, net->graph) * 1e3);
    if (net->record_path)
        write_recording(net, net->record_path, kiln_recorded_manifest);
    if (net->layers_path)
        write_recording(net, net->layers_path, kiln_recorded_problems);
    check(net, kiln_graph_free(net->ctx, net->graph));
    for (int i = 0; i < net->buffer_count; i++)
        check(net, kiln_free(net->ctx, &net->buffers[i]));
    free(net->buffers);
    free(net->steps);
    kiln_close(net->ctx);
    close_weights(net);
}

/* vprintf, which a kernel's printf becomes. It writes to the host's stdout, a lane at a time. */
#include "isa/transfer.h"

#include <stdio.h>

enum { MAX_STRING = 4096, MAX_SPECIFIER = 16 };

struct printer {
    struct warp *warp;
    const struct instr *in;
    unsigned lane;
    uint64_t next_argument;
};

static uint64_t fetch(const struct printer *printer, uint64_t address, unsigned size)
{
    struct access access;
    access_begin(&access, printer->in, lane_bit(printer->lane), size);
    memset(access.address, 0, sizeof access.address);
    access.address[printer->lane] = address / size * size;
    memory_read(printer->warp, &access);
    if (access.junk_lanes)
        fault(printer->warp, printer->in, printer->lane, CUDA_ERROR_LAUNCH_FAILED,
              "prints a value that was never initialised");
    uint64_t value = 0;
    memcpy(&value, lane_bytes(&access, size, printer->lane), size);
    return value;
}

static uint64_t fetch_argument(struct printer *printer, unsigned size)
{
    printer->next_argument = align_up(printer->next_argument, size) + size;
    return fetch(printer, printer->next_argument - size, size);
}

static void fetch_string(const struct printer *printer, uint64_t address, char text[MAX_STRING])
{
    size_t length = 0;
    while (length < MAX_STRING - 1 && (text[length] = (char)fetch(printer, address + length, 1)))
        length++;
    text[length] = '\0';
}

/* Formats the conversion whose % is at `format`, and returns how many characters of the format it took. */
static size_t convert(struct printer *printer, const char *format, char *to, size_t room)
{
    size_t head = 1 + strspn(format + 1, "-+ #0123456789."), sizes = strspn(format + head, "hlzjt");
    char conversion = format[head + sizes], specifier[MAX_SPECIFIER + 4], text[MAX_STRING];
    if (head > MAX_SPECIFIER || !conversion || !strchr("diouxXcpsfFeEgGaA%", conversion))
        fault(printer->warp, printer->in, printer->lane, CUDA_ERROR_LAUNCH_FAILED,
              "printf does not know the conversion '%.8s'", format);
    bool is_integer = strchr("diouxX", conversion), is_long = sizes && format[head] != 'h';
    snprintf(specifier, sizeof specifier, "%.*s%s%c", (int)head, format, is_integer ? "ll" : "", conversion);
    if (is_integer) {
        unsigned bits = is_long ? 64 : 32 >> MIN(sizes, 2);
        uint64_t value = fetch_argument(printer, is_long ? 8 : 4);
        snprintf(to, room, specifier,
                 strchr("di", conversion) ? (long long)sign_extend(value, bits) : (long long)(value & low_bits(bits)));
    } else if (conversion == 's') {
        fetch_string(printer, fetch_argument(printer, 8), text);
        snprintf(to, room, specifier, text);
    } else if (conversion == 'p') {
        snprintf(to, room, specifier, (void *)(uintptr_t)fetch_argument(printer, 8));
    } else if (conversion == 'c' || conversion == '%') {
        snprintf(to, room, specifier, conversion == 'c' ? (int)fetch_argument(printer, 4) : 0);
    } else {
        snprintf(to, room, specifier, f64_of(fetch_argument(printer, 8)));
    }
    return head + sizes + 1;
}

/* Sources a, b and c are the generic addresses of the call's three parameters: result, format and arguments. */
static void print(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    FOR_LANES (lanes) {
        struct printer printer = {warp, in, lane, 0};
        char format[MAX_STRING], line[2 * MAX_STRING];
        fetch_string(&printer, fetch(&printer, wide_source(in, warp->rows, SRC_B, lane), 8), format);
        printer.next_argument = fetch(&printer, wide_source(in, warp->rows, SRC_C, lane), 8);
        size_t length = 0;
        for (const char *at = format; *at && length < sizeof line - 1;) {
            if (*at == '%') {
                at += convert(&printer, at, line + length, sizeof line - length);
                length += strlen(line + length);
            } else {
                line[length++] = *at++;
            }
        }
        fwrite(line, 1, length, stdout);
    }
    struct access result;
    access_begin(&result, in, lanes, 4);
    memset(result.bytes, 0, sizeof result.bytes);
    access_locate(warp, &result, SPACE_GENERIC, SRC_A, 0);
    memory_write(warp, &result);
}

void emit_print(struct decoder *d, const struct symbol *arguments, unsigned count)
{
    struct instr in = {.step = STEP_EFFECT, .effect = print};
    for (unsigned i = 0; i < 3; i++) {
        if (count != 3 || arguments[i].variable.space != SPACE_LOCAL)
            reject(d, "must give vprintf a result and two arguments, all .param");
        set_source(&in, (int)i, constant(d, window_of(SPACE_LOCAL) + arguments[i].variable.address));
    }
    emit(d, in);
}

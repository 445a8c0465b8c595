/* A trial's tensors: their values on the host, and their place and surroundings on the device. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "trial.h"

enum { POISON = 0xff /* a NaN in every precision */, GUARD_BYTES = 256 };
#define FAR_BYTES (UINT64_C(9) << 29)

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        fail_because("out of memory");
    return memory;
}

int friendly_multiple(const struct trial *t)
{
    return t->placement == SCATTERED ? 1 : t->placement == EVEN_GAPS ? 2 : 8;
}

/* An offset or a gap, in elements. */
static int64_t draw_displacement(struct trial *t, size_t element_size, enum placement odd_placement)
{
    switch (t->placement) {
    case ALIGNED_GAPS: return draw(t, 0, 3) * (int64_t)(16 / element_size);
    case EVEN_GAPS: return draw(t, 0, 3) * 2;
    case SCATTERED: return draw(t, 0, 7);
    case SHIFTED: return odd_placement == ODD_POINTER ? t->shifts[t->tensor_count] : 0;
    default: return t->placement == odd_placement && t->odd_one == t->tensor_count;
    }
}

static size_t span(int64_t rows, size_t row_bytes, size_t width)
{
    return rows && width ? (rows - 1) * row_bytes + width : 0;
}

static struct tensor *place(struct trial *t, kiln_dtype dtype, int64_t rows, int64_t columns, size_t guard)
{
    assert_in_range(t->tensor_count, 0, MAX_TENSORS - 1);
    size_t size = kiln_dtype_size(dtype), width = columns * size;
    size_t start = guard + size * draw_displacement(t, size, ODD_POINTER);
    size_t row_bytes = width + size * draw_displacement(t, size, ODD_PITCH), image_row_bytes = row_bytes;
    if (t->placement == PADDED_ROWS)
        row_bytes = image_row_bytes = width / 16 * 16 + 16;
    bool is_far = t->placement == FAR_ROWS && t->odd_one == t->tensor_count && rows > 1 && !settings.each_kernel;
    if (is_far) {
        image_row_bytes += 16;
        row_bytes = t->far_row_bytes ? t->far_row_bytes : image_row_bytes + FAR_BYTES / (rows - 1) / 16 * 16;
    }
    size_t bytes = span(rows, row_bytes, width), after = guard + (bytes ? 0 : size);
    struct tensor *tensor = &t->tensors[t->tensor_count++];
    *tensor = (struct tensor){.rows = rows, .columns = columns, .count = rows * columns, .start = start};
    tensor->image_row_bytes = image_row_bytes;
    tensor->image_bytes = start + span(rows, image_row_bytes, width) + after;

    kiln_status status = kiln_alloc(t->ctx, &tensor->allocation, dtype, (int64_t)((start + bytes + after) / size));
    if (is_far && settings.gpu && status == KILN_OUT_OF_MEMORY)
        skip_test();
    assert_ok(t->ctx, status);
    int64_t pitch = rows > 1 && row_bytes != width ? (int64_t)(row_bytes / size) : 0;
    tensor->operand = (kiln_operand){(uint8_t *)tensor->allocation.data + start, bytes, dtype, pitch};
    return tensor;
}

struct tensor *input_as(struct trial *t, kiln_dtype dtype, kiln_operand *operand, int64_t rows, int64_t columns)
{
    struct tensor *tensor = place(t, dtype, rows, columns, 0);
    tensor->values = allocate(tensor->count, sizeof *tensor->values);
    for (int64_t i = 0; i < tensor->count; i++)
        set_value(tensor, i, draw_normal(t));
    *operand = tensor->operand;
    return tensor;
}

struct tensor *input(struct trial *t, kiln_operand *operand, int64_t rows, int64_t columns)
{
    return input_as(t, t->dtype, operand, rows, columns);
}

struct tensor *input_to_move(struct trial *t, kiln_operand *operand, int64_t rows, int64_t columns)
{
    static const double ranges[][2] = {[KILN_I32] = {INT32_MIN, INT32_MAX},
                                       [KILN_I64] = {-0x1p53, 0x1p53},
                                       [KILN_U8] = {0, UINT8_MAX},
                                       [KILN_I8] = {INT8_MIN, INT8_MAX},
                                       [KILN_BOOL] = {0, 1}};
    struct tensor *tensor = input(t, operand, rows, columns);
    if (t->dtype < KILN_I32 && tensor->count >= 256) /* a small tensor would be little else, and many are alike */
        plant_special_values(tensor);
    for (int64_t i = 0; t->dtype >= KILN_I32 && i < tensor->count; i++)
        set_value(tensor, i, draw_uniform(t, ranges[t->dtype][0], ranges[t->dtype][1]));
    return tensor;
}

struct bounded *output_over(struct trial *t, kiln_operand *operand, struct tensor *tensor)
{
    t->y = tensor;
    tensor->want = allocate(tensor->count, sizeof *tensor->want);
    *operand = tensor->operand;
    return tensor->want;
}

struct bounded *output_as(struct trial *t, kiln_dtype dtype, kiln_operand *operand, int64_t rows, int64_t columns)
{
    return output_over(t, operand, place(t, dtype, rows, columns, GUARD_BYTES));
}

struct bounded *output(struct trial *t, kiln_operand *operand, int64_t rows, int64_t columns)
{
    return output_as(t, output_dtype(t), operand, rows, columns);
}

void discard_tensors(struct trial *t)
{
    for (; t->tensor_count > 0; t->tensor_count--) {
        struct tensor *tensor = &t->tensors[t->tensor_count - 1];
        kiln_free(t->ctx, &tensor->allocation);
        free(tensor->values);
        free(tensor->want);
    }
    t->y = NULL;
}

void set_value(struct tensor *tensor, int64_t index, double value)
{
    tensor->values[index] = round_to(tensor->operand.dtype, value);
}

void rescale(struct tensor *tensor, double factor, double shift)
{
    for (int64_t i = 0; i < tensor->count; i++)
        set_value(tensor, i, tensor->values[i] * factor + shift);
}

void spread_magnitudes(struct trial *t, struct tensor *tensor)
{
    for (int64_t i = 0; i < tensor->count; i++)
        set_value(tensor, i, tensor->values[i] * pow(10, draw_uniform(t, -4, 1.5)));
}

void plant_special_values(struct tensor *tensor)
{
    static const double sizes[] = {NAN, INFINITY, 0,  1e-310, 1e-40, 1e-30, 1e-6, 1e-3, 3,    6,    10,    13.24,
                                   20,  45,       89, 104,    709,   750,   6e4,  1e13, 1e20, 3e38, 1e160, 1.7e308};
    for (int64_t i = 0; i < tensor->count && i < 2 * (int64_t)COUNT(sizes); i++)
        set_value(tensor, i, i % 2 ? -sizes[i / 2] : sizes[i / 2]);
}

static uint8_t *row_in(uint8_t *image, const struct tensor *tensor, int64_t row)
{
    return image + tensor->start + row * tensor->image_row_bytes;
}

/* Copies an image in one piece, or a row at a time if its gaps are shorter than those on the device. */
static void transfer(struct trial *t, const struct tensor *tensor, uint8_t *image, bool to_device)
{
    int64_t pieces = tensor->image_bytes == tensor->allocation.bytes ? 1 : tensor->rows;
    for (int64_t row = 0; row < pieces; row++) {
        size_t from = row ? tensor->start + row * tensor->image_row_bytes : 0;
        size_t to = row + 1 < pieces ? tensor->start + (row + 1) * tensor->image_row_bytes : tensor->image_bytes;
        kiln_operand piece = tensor->allocation;
        if (row)
            piece.data = kiln_slice(tensor->operand, row * tensor->operand.pitch, 0).data;
        assert_ok(t->ctx, to_device ? kiln_upload(t->ctx, piece, image + from, to - from)
                                    : kiln_download(t->ctx, image + from, piece, to - from));
    }
}

static uint8_t *initial_image(const struct tensor *tensor)
{
    uint8_t *image = allocate(tensor->image_bytes, 1);
    memset(image, POISON, tensor->image_bytes);
    const size_t size = kiln_dtype_size(tensor->operand.dtype);
    for (int64_t row = 0; tensor->values && row < tensor->rows; row++)
        for (int64_t column = 0; column < tensor->columns; column++)
            encode(tensor->operand.dtype, tensor->values[row * tensor->columns + column],
                   row_in(image, tensor, row) + column * size);
    return image;
}

void upload_tensor(struct trial *t, const struct tensor *tensor)
{
    uint8_t *image = initial_image(tensor);
    transfer(t, tensor, image, true);
    free(image);
}

void upload_tensors(struct trial *t)
{
    for (int i = 0; i < t->tensor_count; i++)
        upload_tensor(t, &t->tensors[i]);
}

uint8_t *download_tensor(struct trial *t, const struct tensor *tensor)
{
    uint8_t *image = allocate(tensor->image_bytes, 1);
    transfer(t, tensor, image, false);
    return image;
}

bool is_as_uploaded(struct trial *t, const struct tensor *tensor)
{
    uint8_t *now = download_tensor(t, tensor), *before = initial_image(tensor);
    bool same = memcmp(now, before, tensor->image_bytes) == 0;
    free(now);
    free(before);
    return same;
}

static bool is_poison(const uint8_t *bytes, size_t count)
{
    return bytes[0] == POISON && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static const char *find_fault_in(struct trial *t, const struct tensor *y)
{
    static char fault[256];
    const kiln_dtype dtype = y->operand.dtype;
    const size_t size = kiln_dtype_size(dtype);
    uint8_t *image = download_tensor(t, y);
    int64_t wrong = 0;
    *fault = '\0';
    for (int64_t row = y->rows - 1; y->columns && row >= 0; row--) { /* backwards, to report the first */
        for (int64_t column = y->columns - 1; column >= 0; column--) {
            const uint8_t *element = row_in(image, y, row) + column * size;
            const struct bounded want = y->want[row * y->columns + column];
            const double got = decode(dtype, element);
            if (!is_acceptable(dtype, got, want))
                snprintf(fault, sizeof fault,
                         "%" PRId64 " of %" PRId64 " wrong; y[%" PRId64 "][%" PRId64
                         "] = %.17g%s, want %.17g within %.3g",
                         ++wrong, y->count, row, column, got, is_poison(element, size) ? " (never written)" : "",
                         want.value, want.error);
        }
        memset(row_in(image, y, row), POISON, y->columns * size);
    }
    if (!*fault && !is_poison(image, y->image_bytes)) {
        size_t at = 0;
        while (image[at] == POISON)
            at++;
        snprintf(fault, sizeof fault, "a write outside y, at byte %td from its start", (ptrdiff_t)(at - y->start));
    }
    free(image);
    return *fault ? fault : NULL;
}

const char *find_fault_in_output(struct trial *t)
{
    static char named[300];
    for (int i = 0; i < t->tensor_count; i++) {
        const char *fault = t->tensors[i].want ? find_fault_in(t, &t->tensors[i]) : NULL;
        if (!fault)
            continue;
        if (&t->tensors[i] == t->y)
            return fault;
        snprintf(named, sizeof named, "with tensor %d as y: %s", i, fault);
        return named;
    }
    return NULL;
}

double draw_index(struct trial *t, kiln_dtype dtype, int64_t extent)
{
    const double narrow[] = {(double)extent, (double)-extent - 1, INT32_MAX, INT32_MIN};
    const double wide[] = {0x1p32, -0x1p32, 0x1p32 - 1, -0x1p63};
    if (draw(t, 0, 7))
        return (double)draw(t, -extent, extent - 1);
    return (dtype == KILN_I64 && draw(t, 0, 1) ? wide : narrow)[draw(t, 0, 3)];
}

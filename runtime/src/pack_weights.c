/* Quantises and packs weights on the host. templates/kernels/packed/weights.lua reads what this writes. */
#include "ops/packed.h"
#include "ops/scalar.h"

/* A narrower range rounds most weights better and clips a few. At 4 bits that pays, so these shares of it are tried. */
static const float range_shares[] = {1, 0.95F, 0.9F, 0.85F, 0.8F};

/* One row of the source, and where its results go. */
typedef struct kiln_packed_row {
    const kiln_packed_weights *w;
    const char *source;
    kiln_dtype source_dtype;
    char *words, *scales;
    uint8_t *zeros; /* NULL if there are none */
} kiln_packed_row;

typedef struct kiln_weight_group {
    int64_t first, end;
    float min, max; /* zero lies between them */
} kiln_weight_group;

typedef struct kiln_group_code {
    uint16_t scale_bits;
    float scale, reciprocal;
    int zero, largest;
} kiln_group_code;

static float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Moved to f32's places, an f16 is too small by the difference of the exponents' biases. */
static float float_of_half(uint16_t bits, kiln_dtype dtype)
{
    const uint32_t sign = (uint32_t)(bits >> 15) << 31, magnitude = bits & 0x7fffu;
    if (dtype == KILN_BF16)
        return float_of_bits((uint32_t)bits << 16);
    if (magnitude >= 0x7c00)
        return float_of_bits(sign | 0x7f800000u | magnitude << 13);
    return float_of_bits(sign | magnitude << 13) * 0x1p112F;
}

static float source_weight(const kiln_packed_row *row, int64_t column)
{
    return row->source_dtype == KILN_F32 ? ((const float *)row->source)[column]
                                         : float_of_half(((const uint16_t *)row->source)[column], row->source_dtype);
}

static bool is_finite_weight(float value)
{
    return value - value == 0; // NOLINT(misc-redundant-expression)
}

/* The nearest whole number from 0 to `largest`. */
static int nearest_level(float value, int largest)
{
    const float from_zero = value > 0 ? value : 0;
    return (int)((from_zero < (float)largest ? from_zero : (float)largest) + 0.5F);
}

static int level_of(const kiln_group_code *code, float weight)
{
    return nearest_level(weight * code->reciprocal + (float)code->zero, code->largest);
}

/* Without zero points there is one more level below zero than above, so the scale takes the sign that gives it to the
 * weight of the largest magnitude. */
static kiln_group_code code_for(const kiln_packed_row *row, const kiln_weight_group *group, float share)
{
    const kiln_dtype dtype = row->w->scales.dtype;
    kiln_group_code code = {.zero = 1 << (row->w->bits - 1), .largest = (1 << row->w->bits) - 1};
    const double extreme = group->max > -group->min ? group->max : group->min;
    const double scale = row->zeros ? ((double)group->max - group->min) / code.largest : extreme / -code.zero;
    code.scale_bits = (uint16_t)kiln_float_bits(share * scale, 16, dtype == KILN_F16 ? 10 : 7);
    const float nearest = float_of_half(code.scale_bits, dtype);
    if (dtype == KILN_F16 && !(code.scale_bits & 0x7c00) && (double)nearest * nearest < share * scale * share * scale)
        code.scale_bits++; /* a subnormal scale is coarse, and one that is too small would clip many levels */
    code.scale = float_of_half(code.scale_bits, dtype);
    code.reciprocal = is_finite_weight(1 / code.scale) ? 1 / code.scale : 0;
    if (row->zeros)
        code.zero = nearest_level(-share * group->min * code.reciprocal, code.largest);
    return code;
}

static float squared_error(const kiln_packed_row *row, const kiln_weight_group *group, const kiln_group_code *code)
{
    float sum = 0;
    for (int64_t column = group->first; column < group->end; column++) {
        const float weight = source_weight(row, column);
        const float error = (float)(level_of(code, weight) - code->zero) * code->scale - weight;
        sum += error * error;
    }
    return sum;
}

static kiln_group_code best_code(const kiln_packed_row *row, const kiln_weight_group *group)
{
    kiln_group_code best = code_for(row, group, 1);
    if (row->w->bits == 8)
        return best;
    float least = squared_error(row, group, &best);
    for (size_t i = 1; i < KILN_COUNT(range_shares); i++) {
        const kiln_group_code code = code_for(row, group, range_shares[i]);
        const float error = squared_error(row, group, &code);
        if (error < least) {
            best = code;
            least = error;
        }
    }
    return best;
}

/* The padding after the last weight of a row stands for zeros. */
static void write_group(const kiln_packed_row *row, const kiln_weight_group *group, const kiln_group_code *code)
{
    const int bits = row->w->bits, per_word = 32 / bits;
    const int64_t index = group->first / row->w->group_size;
    ((uint16_t *)row->scales)[index] = code->scale_bits;
    if (row->zeros)
        row->zeros[index] = (uint8_t)code->zero;
    for (int64_t word = group->first / per_word; word < kiln_packed_words(row->w, group->end); word++) {
        uint32_t packed = 0;
        for (int i = 0; i < per_word; i++) {
            const int64_t column = word * per_word + i;
            const int level = column < group->end ? level_of(code, source_weight(row, column)) : code->zero;
            packed |= (uint32_t)level << (bits == 8 ? 8 * i : i / 2 * 4 + i % 2 * 16);
        }
        ((uint32_t *)row->words)[word] = packed;
    }
}

/* Returns the column of a weight that cannot be packed, or -1. */
static int64_t pack_row(const kiln_packed_row *row, int64_t columns)
{
    for (int64_t first = 0; first < columns; first += row->w->group_size) {
        kiln_weight_group group = {first, columns - first < row->w->group_size ? columns : first + row->w->group_size,
                                   0, 0};
        const float limit = row->w->scales.dtype == KILN_F16 ? 65504 : 3e38F;
        for (int64_t column = first; column < group.end; column++) {
            const float weight = source_weight(row, column);
            if (!(weight >= -limit && weight <= limit))
                return column;
            group.min = weight < group.min ? weight : group.min;
            group.max = weight > group.max ? weight : group.max;
        }
        const kiln_group_code code = best_code(row, &group);
        write_group(row, &group, &code);
    }
    return -1;
}

/* `dtypes` has a bit for each that the operand may have, and `listed` names them. */
static bool check_host_matrix(kiln_call *call, kiln_tensor *tensor, const char *name, const kiln_operand *operand,
                              unsigned dtypes, const char *listed, kiln_matrix matrix)
{
    if (!operand->data)
        return kiln_invalid(call, "%s has no data", name);
    if (!kiln_dtype_name(operand->dtype) || !(dtypes >> operand->dtype & 1))
        return kiln_invalid(call, "%s must have %s", name, listed);
    return kiln_check_operand(call, tensor, name, operand, operand->dtype, matrix);
}

static bool pack_weights(kiln_call *call, const kiln_packed_weights *w, const kiln_operand *source, kiln_matrix matrix)
{
    if (!w)
        return kiln_invalid(call, "w is NULL");
    if (!kiln_check_size(call, "rows", matrix.rows, 1, KILN_MAX_EXTENT) ||
        !kiln_check_size(call, "columns", matrix.columns, 1, KILN_MAX_EXTENT) ||
        !kiln_check_size(call, "w.group_size", w->group_size, KILN_GROUP_MULTIPLE, KILN_MAX_EXTENT) ||
        !kiln_check_packing(call, "w", w))
        return false;

    const unsigned halves = 1u << KILN_F16 | 1u << KILN_BF16;
    const kiln_matrix of_words = {matrix.rows, kiln_packed_words(w, matrix.columns)};
    const kiln_matrix of_groups = {matrix.rows, kiln_packed_groups(w, matrix.columns)};
    kiln_tensor from, words, scales, zeros = {0};
    if (!check_host_matrix(call, &from, "source", source, halves | 1u << KILN_F32, "f32, f16 or bf16", matrix) ||
        !check_host_matrix(call, &words, "w.words", &w->words, 1u << KILN_I32, "i32", of_words) ||
        !check_host_matrix(call, &scales, "w.scales", &w->scales, halves, "f16 or bf16", of_groups) ||
        (kiln_is_present(&w->zeros) &&
         !check_host_matrix(call, &zeros, "w.zeros", &w->zeros, 1u << KILN_U8, "u8", of_groups)))
        return false;
    if (kiln_overlap(&from, &words) || kiln_overlap(&from, &scales) || kiln_overlap(&from, &zeros))
        return kiln_invalid(call, "w overlaps source; give it buffers of its own");
    if (kiln_overlap(&words, &scales) || kiln_overlap(&words, &zeros) || kiln_overlap(&scales, &zeros))
        return kiln_invalid(call, "the tensors of w overlap one another; give each a buffer of its own");

    for (uint64_t index = 0; index < (uint64_t)matrix.rows; index++) {
        const kiln_packed_row row = {
            .w = w,
            .source = (const char *)(from.start + index * from.row_bytes),
            .source_dtype = source->dtype,
            .words = (char *)(words.start + index * words.row_bytes),
            .scales = (char *)(scales.start + index * scales.row_bytes),
            .zeros = (uint8_t *)(zeros.start + index * zeros.row_bytes),
        };
        const int64_t column = pack_row(&row, matrix.columns);
        if (column >= 0)
            return kiln_invalid(call, "source[%" PRIu64 "][%" PRId64 "] is %g, which is no finite %s", index, column,
                                source_weight(&row, column), kiln_dtype_name(w->scales.dtype));
    }
    return true;
}

kiln_status kiln_pack_weights(const kiln_packed_weights *w, kiln_operand source, int64_t rows, int64_t columns,
                              char *error)
{
    char unread[KILN_ERROR_SIZE];
    kiln_call call = {.name = "kiln_pack_weights", .error = error ? error : unread};
    pack_weights(&call, w, &source, (kiln_matrix){rows, columns});
    return call.status;
}

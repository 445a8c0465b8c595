#include <math.h>

#include "harness/packed_tensors.h"

enum { ROWS = 5, COLUMNS = 150, MAX_WORDS = 40, MAX_GROUPS = 5 };

struct packing {
    kiln_packed_weights w;
    kiln_operand source;
    double values[ROWS * COLUMNS];
    uint32_t source_bits[ROWS * COLUMNS], words[ROWS * MAX_WORDS];
    uint16_t scales[ROWS * MAX_GROUPS];
    uint8_t zeros[ROWS * MAX_GROUPS];
    char error[KILN_ERROR_SIZE];
};

static void set_weight(struct packing *p, int index, double value)
{
    const kiln_dtype dtype = p->source.dtype;
    p->values[index] = round_to(dtype, value);
    encode(dtype, value, (char *)p->source_bits + index * kiln_dtype_size(dtype));
}

/* The rows are normal, all zero, all positive, subnormal in f16, and large. */
static void set_up(struct trial *t, struct packing *p, kiln_dtype source, kiln_dtype scales, bool has_zeros)
{
    static const double spreads[ROWS] = {0.02, 0, 0.1, 1e-5, 9000}, middles[ROWS] = {0, 0, 1, 0, 0};
    p->w = kiln_packed_weights_defaults();
    p->source = (kiln_operand){p->source_bits, sizeof p->source_bits, source, 0};
    p->w.words = (kiln_operand){p->words, sizeof p->words, KILN_I32, MAX_WORDS};
    p->w.scales = (kiln_operand){p->scales, sizeof p->scales, scales, MAX_GROUPS};
    if (has_zeros)
        p->w.zeros = (kiln_operand){p->zeros, sizeof p->zeros, KILN_U8, MAX_GROUPS};
    for (int i = 0; i < ROWS * COLUMNS; i++)
        set_weight(p, i, draw_normal(t) * spreads[i / COLUMNS] + middles[i / COLUMNS]);
}

static double unpacked(const struct packing *p, int row, int column)
{
    const int group = row * MAX_GROUPS + column / (int)p->w.group_size;
    const int zero = p->w.zeros.data ? p->zeros[group] : 1 << (p->w.bits - 1);
    const int level = packed_level(p->words + (ptrdiff_t)row * MAX_WORDS, p->w.bits, column);
    return (level - zero) * decode(p->w.scales.dtype, &p->scales[group]);
}

/* Rounding to steps of s errs by s / sqrt(12) on average. A step is at most the row's largest magnitude over half the
 * levels, or with zero points its range over all of them. An f16 scale may be larger by its least value. */
static void require_rounding_error(const struct packing *p, int row)
{
    double min = 0, max = 0, squares = 0;
    for (int column = 0; column < COLUMNS; column++) {
        const double weight = p->values[row * COLUMNS + column];
        min = fmin(min, weight);
        max = fmax(max, weight);
        squares += pow(unpacked(p, row, column) - weight, 2);
    }
    const double range = p->w.zeros.data ? max - min : 2 * fmax(max, -min), step = range / ((1 << p->w.bits) - 1);
    const double least_step = p->w.scales.dtype == KILN_F16 && range > 0 ? 0x1p-24 : 0;
    if (!(sqrt(squares / COLUMNS) <= 0.4 * (step + least_step)))
        fail_because("row %d in %d bits errs by %g, with steps of %g", row, p->w.bits, sqrt(squares / COLUMNS), step);
    for (int column = COLUMNS; column % 32; column++)
        assert_true(unpacked(p, row, column) == 0);
}

static void packed_weights_are_as_near_as_their_steps_allow(void **state)
{
    static struct packing p;
    for (int choice = 0; choice < 3 * 2 * 2 * 2 * 2; choice++) {
        set_up(*state, &p, KILN_F32 + choice / 16, KILN_F16 + choice % 2, choice & 2);
        p.w.bits = choice & 4 ? 8 : 4;
        p.w.group_size = choice & 8 ? 128 : 32;
        assert_int_equal(kiln_pack_weights(&p.w, p.source, ROWS, COLUMNS, NULL), KILN_OK);
        for (int row = 0; row < ROWS; row++)
            require_rounding_error(&p, row);
    }
}

#define assert_packing_refused(spoil, status, sentence)                                            \
    do {                                                                                           \
        set_up(*state, &p, KILN_F32, KILN_F16, true);                                              \
        spoil;                                                                                     \
        assert_int_equal(kiln_pack_weights(&p.w, p.source, ROWS, COLUMNS, p.error), status);       \
        if (!strstr(p.error, sentence))                                                            \
            fail_because("%s is refused with '%s', and not with '%s'", #spoil, p.error, sentence); \
    } while (0)

static void packing_names_what_it_cannot_take(void **state)
{
    static struct packing p;
    assert_packing_refused(p.w.bits = 3, KILN_INVALID_ARGUMENT, "kiln_pack_weights: w.bits is 3, and must be 4 or 8");
    assert_packing_refused(p.w.group_size = 0, KILN_INVALID_ARGUMENT, "w.group_size is 0, and must be at least 32");
    assert_packing_refused(p.w.group_size = 48, KILN_INVALID_ARGUMENT, "48, and must be a multiple of 32");
    assert_packing_refused(p.source.dtype = KILN_F64, KILN_INVALID_ARGUMENT, "source must have f32, f16 or bf16");
    assert_packing_refused(p.w.scales.dtype = KILN_F32, KILN_INVALID_ARGUMENT, "w.scales must have f16 or bf16");
    assert_packing_refused(p.w.zeros.dtype = KILN_I8, KILN_INVALID_ARGUMENT, "w.zeros must have u8");
    assert_packing_refused(p.w.words.data = NULL, KILN_INVALID_ARGUMENT, "w.words has no data");
    assert_packing_refused(p.w.words.bytes = 100, KILN_BUFFER_TOO_SMALL, "w.words holds 100 bytes");
    assert_packing_refused(p.w.words.data = p.source_bits, KILN_INVALID_ARGUMENT, "w overlaps source");
    assert_packing_refused(p.w.zeros.data = p.w.words.data, KILN_INVALID_ARGUMENT, "overlap one another");
    assert_packing_refused(set_weight(&p, 2 * COLUMNS + 7, INFINITY), KILN_INVALID_ARGUMENT, "source[2][7] is inf");
    assert_packing_refused(set_weight(&p, 3, 1e5), KILN_INVALID_ARGUMENT, "[0][3] is 100000, which is no finite f16");
    assert_packing_refused((p.source.dtype = KILN_F16, p.source_bits[0] = 0x7e00), KILN_INVALID_ARGUMENT, "is nan");
    assert_int_equal(kiln_pack_weights(NULL, p.source, ROWS, COLUMNS, NULL), KILN_INVALID_ARGUMENT);
    assert_int_equal(kiln_pack_weights(&p.w, p.source, 0, COLUMNS, NULL), KILN_INVALID_ARGUMENT);
}

SUITE(pack_weights, WITHOUT_A_DEVICE, TEST(packed_weights_are_as_near_as_their_steps_allow),
      TEST(packing_names_what_it_cannot_take))

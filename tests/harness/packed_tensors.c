#include "packed_tensors.h"

#include <math.h>
#include <stdlib.h>

#include "kernels.h"

int draw_bits(struct trial *t)
{
    return t->kernel ? (strcmp(t->kernel->kind, "int4") == 0 ? 4 : 8) : 4 * (int)draw(t, 1, 2);
}

int packed_level(const uint32_t *row, int bits, int64_t column)
{
    static const int nibble_of[] = {0, 4, 1, 5, 2, 6, 3, 7};
    return (int)(bits == 8 ? row[column / 4] >> 8 * (column % 4) & 0xff
                           : row[column / 8] >> 4 * nibble_of[column % 8] & 0xf);
}

double *packed_input(struct trial *t, kiln_packed_weights *w, int64_t rows, int64_t columns)
{
    w->group_size = 32 * draw(t, 1, 4);
    const int64_t row_words = kiln_packed_words(w, columns), groups = kiln_packed_groups(w, columns);
    const int levels = 1 << w->bits;
    struct tensor *words = input_as(t, KILN_I32, &w->words, rows, row_words);
    struct tensor *scales = input(t, &w->scales, rows, groups);
    struct tensor *zeros = draw(t, 0, 1) ? input_as(t, KILN_U8, &w->zeros, rows, groups) : NULL;
    rescale(scales, 3 / (levels * sqrt((double)columns)), 0);
    for (int64_t i = 0; zeros && i < zeros->count; i++)
        set_value(zeros, i, (double)draw(t, 0, levels - 1));

    double *weights = calloc(rows * columns, sizeof *weights);
    uint32_t *bits = calloc(row_words, sizeof *bits);
    assert_true(weights && bits);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < row_words; i++) {
            bits[i] = (uint32_t)draw(t, 0, UINT32_MAX);
            set_value(words, row * row_words + i, (int32_t)bits[i]);
        }
        for (int64_t column = 0; column < columns; column++) {
            const int64_t group = row * groups + column / w->group_size;
            const double level = packed_level(bits, w->bits, column) - (zeros ? zeros->values[group] : levels / 2.0);
            weights[row * columns + column] = round_to(t->dtype, level * scales->values[group]);
        }
    }
    free(bits);
    return weights;
}

/* Weights of 4 or 8 bits, laid out here as docs/packed-weights.md says, without kiln_pack_weights. */
#ifndef KILN_TESTS_PACKED_TENSORS_H
#define KILN_TESTS_PACKED_TENSORS_H

#include "trial.h"

/* The bits that t->kernel takes, or else either. */
int draw_bits(struct trial *t);

/* Makes the tensors of `w`, whose `bits` is set, with any group size and with or without zero points. Returns the
 * weights that they stand for, as [rows][columns], scaled so that a sum over a row stays near 1. Free them. */
double *packed_input(struct trial *t, kiln_packed_weights *w, int64_t rows, int64_t columns);

/* The q of a row's weight `column`. */
int packed_level(const uint32_t *row, int bits, int64_t column);

#endif

/* The weights of a linear layer or of an embedding, in f16 or packed, and the steps that take either kind. */
#ifndef EXAMPLES_MATRIX_H
#define EXAMPLES_MATRIX_H

#include "network.h"

enum { PLAIN_BITS = 16, MAX_STACKED = 3 };

/* [out][in]. The weights are `w` if packed.bits is zero. */
struct matrix {
    int64_t in, out;
    kiln_operand w;
    kiln_packed_weights packed;
};

/* Layers that read the same x run as one, with their weights stacked and their outputs side by side. */
struct stack {
    const char *names[MAX_STACKED];
    int64_t out[MAX_STACKED];
};

/* `bits` is PLAIN_BITS, or 8 or 4 to quantise the weights. */
struct matrix load_matrix(struct network *net, int bits, int64_t in, struct stack stack);

/* y = the rows of the matrix that `ids` names */
void add_embedding(struct network *net, int64_t count, const struct matrix *matrix, kiln_operand ids, kiln_operand y);

/* y = x * transpose(matrix) + residual */
void add_linear(struct network *net, int64_t rows, const struct matrix *matrix, kiln_operand x, kiln_operand residual,
                kiln_operand y);

#endif

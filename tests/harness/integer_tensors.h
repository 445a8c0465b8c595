/* The tensors and the numbers of an integer layer, and what its y should hold. */
#ifndef KILN_TESTS_INTEGER_TENSORS_H
#define KILN_TESTS_INTEGER_TENSORS_H

#include "layer_tensors.h"
#include "reference/integers.h"

/* Bytes over the whole range of the dtype. */
struct tensor *input_bytes(struct trial *t, kiln_dtype dtype, kiln_operand *operand, int64_t rows, int64_t columns);

/* A scale near `size`, which is a power of two if `is_exact`, and a zero point that is often an extreme. */
kiln_scaling draw_scaling(struct trial *t, kiln_dtype dtype, double size, bool is_exact);

enum zero_points {
    SYMMETRIC_WEIGHTS, /* and their sums are given, so that every variant applies */
    ANY_ZERO_POINTS
};

struct integer_layer {
    kiln_quantization *quantization; /* in the descriptor */
    kiln_activation activation;
    double slope;
    bool residual_after;

    /* The functions below set these. */
    double x_scale;
    int x_zero;
    struct tensor *w_scale, *w_zero, *w_sums, *bias, *residual; /* NULL: absent */
    struct bounded *want;
};

struct integer_operands {
    kiln_operand *bias, *residual, *y; /* the first two are NULL for an operation that has none */
    struct extent y_extent;
    int64_t w_rows; /* over a whole batch */
    int64_t terms;  /* in each sum */
};

/* Draws all that follows the sums, such that y spreads over its range. The caller then fills `w_sums`, if there are. */
void draw_integer_layer(struct trial *t, struct integer_layer *layer, struct integer_operands operands,
                        enum zero_points zero_points);

int w_zero_of(const struct integer_layer *layer, int64_t channel);

/* Sets want[index] from the exact sum of (x - x_zero) * (w - w_zero). */
void expect_sum(const struct trial *t, const struct integer_layer *layer, int64_t index, int64_t channel, int64_t sum);

#endif

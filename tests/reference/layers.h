/* Linear layers and convolutions in float64, as plain loops over packed host arrays. They take their sizes and
 * options from the descriptor, and its operands only for the dtypes of x and y. */
#ifndef KILN_TESTS_LAYERS_H
#define KILN_TESTS_LAYERS_H

#include "bounds.h"

/* NULL leaves a part out. */
struct layer {
    const double *w, *bias;
    const double *gamma, *beta, *mean, *variance;
    const double *residual;
};

int64_t window_output(const kiln_window *window, int axis); /* 1 past the last axis */
int64_t window_outputs(const kiln_window *window);
int64_t window_inputs(const kiln_window *window);
int64_t window_taps(const kiln_window *window);
int64_t transposed_output(const kiln_conv_transpose_desc *d, int axis); /* 1 past the last axis */

/* The input pixel under a tap of an output pixel, both counted row-major; -1 in the padding. */
int64_t window_source(const kiln_window *window, int64_t output, int64_t tap);

/* Where an element lies in images of `channels` by `pixels`. */
int64_t image_index(kiln_layout layout, int64_t channels, int64_t pixels, int64_t image, int64_t channel,
                    int64_t pixel);

void reference_linear(const kiln_linear_desc *d, const double *x, const struct layer *layer, struct bounded *y);
void reference_layer_after_norm(const kiln_norm_linear_desc *d, const struct bounded *normed, const struct layer *layer,
                                struct bounded *y);
void reference_conv(const kiln_conv_desc *d, const double *x, const struct layer *layer, struct bounded *y);
void reference_conv_transpose(const kiln_conv_transpose_desc *d, const double *x, const struct layer *layer,
                              struct bounded *y);
void reference_separable(const kiln_separable_desc *d, const double *x, const struct layer *depthwise,
                         const struct layer *pointwise, struct bounded *y);
void reference_inverted_residual(const kiln_inverted_residual_desc *d, const double *x, const struct layer *expand,
                                 const struct layer *depthwise, const struct layer *project, struct bounded *y);

#endif

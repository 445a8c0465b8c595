/* The geometry that convolution and pooling share. */
#ifndef KILN_WINDOW_H
#define KILN_WINDOW_H

#include "operations.h"

/* A checked window over a batch of images. */
typedef struct kiln_geometry {
    const kiln_window *window;
    kiln_layout layout;
    int64_t batch;
    int64_t output[KILN_MAX_AXES];
    int64_t taps, image_pixels, pixels; /* the last two of the output: in one image, and in all */
} kiln_geometry;

bool kiln_check_geometry(kiln_call *call, kiln_geometry *geometry, const kiln_window *window, kiln_layout layout,
                         int64_t batch);

/* A batch of images with the given spatial extents, in the geometry's layout. */
bool kiln_check_images(kiln_call *call, kiln_tensor *tensor, const char *name, const kiln_operand *operand,
                       kiln_dtype dtype, const kiln_geometry *geometry, const int64_t *extents, int64_t channels);

/* `run` is how many consecutive channels one channels-last access may take. */
kiln_window_args kiln_window_of(const kiln_geometry *geometry, kiln_tensor x, kiln_dtype dtype, int64_t channels,
                                int64_t run);

/* For a channels-first output. Where its planes are packed, they become its rows. */
kiln_plane_args kiln_planes_of(const kiln_geometry *geometry, kiln_tensor *y, kiln_tensor *residual);

#endif

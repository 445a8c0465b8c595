/* One checked convolution: kiln_conv runs one, and kiln_separable two. */
#ifndef KILN_CONV_H
#define KILN_CONV_H

#include "fused.h"
#include "window.h"

typedef struct kiln_conv_stage {
    kiln_geometry geometry;
    kiln_conv_class kind;
    kiln_dtype dtype;
    int64_t in_channels, out_channels, groups, depth;
    kiln_tensor x, w, residual, y;
    kiln_channel_args channel;
    bool residual_after;
    union {
        kiln_launch_args launch;
        kiln_gemm_args gemm;
        kiln_conv_args conv;
    } args;
} kiln_conv_stage;

/* The names of a stage's parameters in errors: w, bias, then batch norm's gamma, beta, mean, variance and epsilon. */
#define KILN_STAGE_NAMES(prefix)                                                                                  \
    {                                                                                                             \
        prefix "w", prefix "bias", prefix "batch_norm.gamma", prefix "batch_norm.beta", prefix "batch_norm.mean", \
            prefix "batch_norm.variance", prefix "batch_norm.epsilon"                                             \
    }

/* The sizes, once the stage has its geometry. */
bool kiln_check_channels(kiln_call *call, kiln_conv_stage *stage, int64_t in_channels, int64_t out_channels,
                         int64_t groups);

/* x into `first`, and the residual and y into `last`, which may be the same stage. */
bool kiln_check_ends(kiln_call *call, kiln_conv_stage *first, kiln_conv_stage *last, const kiln_operand *x,
                     const kiln_operand *residual, const kiln_operand *y);

/* The weights, bias and batch norm, none of which the operation's output may overlap. */
bool kiln_check_parameters(kiln_call *call, kiln_conv_stage *stage, const char *const names[7], const kiln_operand *w,
                           const kiln_operand *bias, const kiln_batch_norm *batch_norm, kiln_tensor output);

/* Fills the stage's argument block, and starts a step on it. */
void kiln_start_conv_step(kiln_step *step, const kiln_form *form, kiln_conv_stage *stage);

#endif

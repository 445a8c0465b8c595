/* One stage of convolution: kiln_conv runs one, and kiln_separable two. */
#ifndef KILN_CONV_H
#define KILN_CONV_H

#include "gemm.h"
#include "window.h"

/* The four tensors of a kiln_batch_norm, which are all present or all absent. `number` tells one such group from
 * another, and the keys are `prefix` followed by _gamma, _beta, _mean and _var. */
// NOLINTBEGIN(bugprone-macro-parentheses)
/* clang-format off */
#define BATCH_NORM_TENSOR(member, its_key, number, ...) \
    {TENSOR(member, SUM), SHAPE(__VA_ARGS__), .key = its_key, .is_optional = true, .group = number}
#define BATCH_NORM_TENSORS(member, prefix, number, channels)            \
    BATCH_NORM_TENSOR(member.gamma, prefix "_gamma", number, channels), \
    BATCH_NORM_TENSOR(member.beta, prefix "_beta", number, channels),   \
    BATCH_NORM_TENSOR(member.mean, prefix "_mean", number, channels),   \
    BATCH_NORM_TENSOR(member.variance, prefix "_var", number, channels)
/* clang-format on */
// NOLINTEND(bugprone-macro-parentheses)

typedef struct kiln_conv_stage {
    kiln_geometry geometry;
    kiln_conv_class kind;
    int64_t in_channels, out_channels, groups;
    kiln_tensor x, w, residual, y;
    kiln_channel_args channel;
    bool residual_after;
    union {
        kiln_launch_args launch;
        kiln_gemm_args gemm;
        kiln_conv_args conv;
    } args;
} kiln_conv_stage;

static inline kiln_conv_class kiln_conv_class_of(const kiln_window *window, int64_t groups, int64_t in_channels)
{
    if (groups > 1)
        return groups == in_channels ? KILN_CONV_DEPTHWISE : KILN_CONV_GROUPED;
    for (int axis = 0; axis < window->axes; axis++)
        if (window->filter[axis] > 1 || window->stride[axis] > 1 || window->pad_before[axis] || window->pad_after[axis])
            return KILN_CONV_DENSE;
    return KILN_CONV_POINTWISE;
}

/* The number of terms in each sum: the K of the implicit GEMM. */
static inline int64_t kiln_conv_depth(const kiln_conv_stage *stage)
{
    return stage->in_channels / stage->groups * stage->geometry.taps;
}

/* Checks that the groups divide both numbers of channels. */
bool kiln_check_groups(kiln_call *call, int64_t groups, int64_t in_channels, int64_t out_channels);

/* Sets a layer's bias and batch norm. `name` is that of the batch norm's epsilon, which is refused if negative. */
bool kiln_set_channel_terms(kiln_call *call, const kiln_problem *problem, kiln_channel_args *channel,
                            const kiln_operand *bias, const kiln_batch_norm *batch_norm, const char *name);

/* Fills the stage's argument block, and gives a step that runs `form` on it. */
kiln_step kiln_conv_step(const kiln_problem *problem, const kiln_form *form, kiln_conv_stage *stage);

#endif

/* What the operations on quantised tensors share. They are all optional, so it is all in the header. */
#ifndef KILN_QUANTIZED_H
#define KILN_QUANTIZED_H

#include "gemm.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
/* clang-format off */
#define SCALE_AND_ZERO(member, prefix) \
    {ATTRIBUTE(member.scale, REAL), .key = prefix "_scale"}, {ATTRIBUTE(member.zero, INT), .key = prefix "_zero"}

/* The entries for a descriptor's `quantization`, whose tensors for w have an element for each of `channels`. */
#define QUANTIZATION_ATTRIBUTES \
    SCALE_AND_ZERO(quantization.x, "x"), SCALE_AND_ZERO(quantization.inner, "inner"), \
    SCALE_AND_ZERO(quantization.residual, "residual"), SCALE_AND_ZERO(quantization.y, "y")
#define QUANTIZATION_TENSOR(member, role, ...) \
    {TENSOR(quantization.member, role), SHAPE(__VA_ARGS__), .key = #member, .is_optional = true}
#define QUANTIZATION_TENSORS(channels, ...)                                                          \
    QUANTIZATION_TENSOR(w_scale, BIAS, channels), QUANTIZATION_TENSOR(w_zero, WEIGHT, channels),    \
    QUANTIZATION_TENSOR(w_sums, SUM, __VA_ARGS__),                                                   \
    QUANTIZATION_TENSOR(device_x_scale, BIAS, ONE), QUANTIZATION_TENSOR(device_x_zero, INPUT, ONE)
/* clang-format on */
// NOLINTEND(bugprone-macro-parentheses)

static inline bool kiln_is_byte(kiln_dtype dtype)
{
    return dtype == KILN_I8 || dtype == KILN_U8;
}

/* Checks the scale and the zero point of a tensor of `dtype`. Only bytes have any. */
static inline bool kiln_check_scaling(kiln_call *call, const char *name, kiln_scaling scaling, kiln_dtype dtype)
{
    const int lowest = dtype == KILN_I8 ? INT8_MIN : 0;
    if (!kiln_is_byte(dtype))
        return (scaling.scale == 1 && scaling.zero == 0) ||
               kiln_invalid(call, "%s is set, but that tensor is not one of i8 or u8", name);
    if (!(scaling.scale >= 0x1p-126 && scaling.scale <= 0x1p126))
        return kiln_invalid(call, "%s.scale is %g, and must be from 2^-126 to 2^126", name, scaling.scale);
    return (scaling.zero >= lowest && scaling.zero <= lowest + UINT8_MAX) ||
           kiln_invalid(call, "%s.zero is %d, which %s cannot hold", name, scaling.zero, kiln_dtype_name(dtype));
}

/* Kernels treat all bytes as unsigned, and flip the highest bit of signed ones. */
static inline kiln_bytes_args kiln_bytes_of(double factor, int zero, kiln_dtype dtype)
{
    const bool is_signed = dtype == KILN_I8;
    return (kiln_bytes_args){(float)factor, (uint32_t)(zero + (is_signed ? 128 : 0)), is_signed ? 0x80808080u : 0};
}

/* What an integer layer's descriptor says of all that follows its sums. */
typedef struct kiln_requantizing {
    const kiln_quantization *quantization;
    kiln_dtype x, y;
    bool has_residual;
    bool has_float_stage; /* a bias or an activation */
} kiln_requantizing;

static inline bool kiln_check_requantizing(kiln_call *call, kiln_requantizing layer)
{
    const kiln_quantization *q = layer.quantization;
    const bool has_inner = q->inner.scale != 0 || q->inner.zero != 0;
    if (layer.y == KILN_I32 && (layer.has_residual || layer.has_float_stage || has_inner || q->x.scale != 1 ||
                                kiln_is_present(&q->w_scale) || kiln_is_present(&q->device_x_scale)))
        return kiln_invalid(call, "y has i32, which takes the exact sums; it allows no scale, bias, residual or "
                                  "activation");
    return kiln_check_scaling(call, "quantization.x", q->x, layer.x) &&
           (!has_inner || kiln_check_scaling(call, "quantization.inner", q->inner, layer.x)) &&
           (!layer.has_residual || kiln_check_scaling(call, "quantization.residual", q->residual, layer.y)) &&
           kiln_check_scaling(call, "quantization.y", q->y, layer.y);
}

/* Checks the numbers, and fills the arguments. */
static inline bool kiln_set_quantization(kiln_call *call, kiln_quantization_args *args, kiln_requantizing layer)
{
    if (!kiln_check_requantizing(call, layer))
        return false;
    const kiln_quantization *q = layer.quantization;
    const bool has_x_zero = q->x.zero != 0 || kiln_is_present(&q->device_x_zero);
    const int inner_min = (layer.x == KILN_I8 ? INT8_MIN : 0) - q->inner.zero;
    *args = (kiln_quantization_args){
        .w_scale = q->w_scale.data,
        .w_zero = q->w_zero.data,
        .w_sums = q->w_sums.data,
        .device_x_scale = q->device_x_scale.data,
        .device_x_zero = q->device_x_zero.data,
        .x_scale = (float)q->x.scale,
        .x_zero = q->x.zero,
        .lacks_sums = kiln_is_present(&q->w_zero) || (has_x_zero && !kiln_is_present(&q->w_sums)),
        .inner_scale = (float)q->inner.scale,
        .inner_reciprocal = q->inner.scale != 0 ? (float)(1 / q->inner.scale) : 0,
        .inner_min = (float)inner_min,
        .inner_max = (float)(inner_min + UINT8_MAX),
        .y = kiln_bytes_of(1 / q->y.scale, q->y.zero, layer.y),
    };
    if (layer.has_residual)
        args->residual = kiln_bytes_of(q->residual.scale, q->residual.zero, layer.y);
    return true;
}

/* From a descriptor that has x, bias, residual, y, activation and quantization. */
#define KILN_REQUANTIZING_OF(desc)                                                                                    \
    ((kiln_requantizing){&(desc)->quantization, (desc)->x.dtype, (desc)->y.dtype, kiln_is_present(&(desc)->residual), \
                         kiln_is_present(&(desc)->bias) || (desc)->activation != KILN_NO_ACTIVATION})

#endif

#include "integer_tensors.h"

#include <math.h>

struct tensor *input_bytes(struct trial *t, kiln_dtype dtype, kiln_operand *operand, int64_t rows, int64_t columns)
{
    struct tensor *tensor = input_as(t, dtype, operand, rows, columns);
    for (int64_t i = 0; i < tensor->count; i++)
        tensor->values[i] = (double)(lowest_byte(dtype) + draw(t, 0, UINT8_MAX));
    return tensor;
}

static double draw_scale(struct trial *t, double size, bool is_exact)
{
    return is_exact ? exp2(round(log2(size)) + (double)draw(t, -1, 0)) : (float)(size * draw_uniform(t, 0.5, 1.5));
}

kiln_scaling draw_scaling(struct trial *t, kiln_dtype dtype, double size, bool is_exact)
{
    const int64_t from_lowest[] = {0, UINT8_MAX, 128, draw(t, 0, UINT8_MAX), draw(t, 100, 156)};
    return (kiln_scaling){draw_scale(t, size, is_exact), lowest_byte(dtype) + (int)from_lowest[draw(t, 0, 4)]};
}

static void draw_zero_points(struct trial *t, struct integer_layer *layer, struct integer_operands operands,
                             enum zero_points zero_points)
{
    kiln_quantization *q = layer->quantization;
    layer->x_zero = q->x.zero = draw_scaling(t, t->dtype, 1, true).zero;
    if (!draw(t, 0, 3))
        layer->x_zero = (int)input_bytes(t, t->dtype, &q->device_x_zero, 1, 1)->values[0];
    if (zero_points == ANY_ZERO_POINTS && draw(t, 0, 1))
        layer->w_zero = input_bytes(t, KILN_I8, &q->w_zero, 1, operands.y_extent.columns);
    if (zero_points == SYMMETRIC_WEIGHTS || draw(t, 0, 1))
        layer->w_sums = input_as(t, KILN_I32, &q->w_sums, 1, operands.w_rows);
}

/* Bytes that are drawn evenly have a deviation of 74, so these scales leave a sum near 1. */
static void draw_scales(struct trial *t, struct integer_layer *layer, struct integer_operands operands, bool is_exact)
{
    kiln_quantization *q = layer->quantization;
    const double size = 1 / (100 * 74 * sqrt((double)operands.terms));
    const bool has_w_scale = draw(t, 0, 3);
    layer->x_scale = q->x.scale = draw_scale(t, has_w_scale ? 1 / 74.0 : size, is_exact);
    if (!draw(t, 0, 3)) {
        layer->x_scale = input_as(t, KILN_F32, &q->device_x_scale, 1, 1)->values[0] = q->x.scale;
        q->x.scale = 3; /* which must be ignored */
    }
    if (has_w_scale)
        layer->w_scale = input_as(t, KILN_F32, &q->w_scale, 1, operands.y_extent.columns);
    for (int64_t i = 0; has_w_scale && i < layer->w_scale->count; i++)
        set_value(layer->w_scale, i, draw_scale(t, 74 * size, is_exact));
}

void draw_integer_layer(struct trial *t, struct integer_layer *layer, struct integer_operands operands,
                        enum zero_points zero_points)
{
    kiln_quantization *q = layer->quantization;
    const kiln_dtype dtype = output_dtype(t);
    const bool is_exact = draw(t, 0, 2);
    const enum parts parts = operands.bias && dtype != KILN_I32 ? draw_parts(t) : 0;
    draw_zero_points(t, layer, operands, zero_points);
    if (dtype != KILN_I32)
        draw_scales(t, layer, operands, is_exact);
    if (dtype != KILN_I32 && !draw(t, 0, 2))
        q->inner = draw_scaling(t, t->dtype, 1 / 32.0, is_exact);
    if (is_byte(dtype))
        q->y = draw_scaling(t, dtype, 1 / 32.0, is_exact);

    if (parts & BIAS)
        layer->bias = input_as(t, KILN_F32, operands.bias, 1, operands.y_extent.columns);
    for (int64_t i = 0; layer->bias && is_exact && i < layer->bias->count; i++)
        set_value(layer->bias, i, round(layer->bias->values[i] * 256) / 256);
    layer->residual_after = parts & RESIDUAL_AFTER;
    const struct extent extent = operands.y_extent;
    if (parts & RESIDUAL && is_byte(dtype)) {
        q->residual = draw_scaling(t, dtype, 1 / 128.0, is_exact);
        layer->residual = input_bytes(t, dtype, operands.residual, extent.rows, extent.columns);
    } else if (parts & RESIDUAL) {
        layer->residual = input_as(t, dtype, operands.residual, extent.rows, extent.columns);
    }
    layer->want = layer->residual && parts & IN_PLACE ? output_over(t, operands.y, layer->residual)
                                                      : output(t, operands.y, extent.rows, extent.columns);
}

int w_zero_of(const struct integer_layer *layer, int64_t channel)
{
    return layer->w_zero ? (int)layer->w_zero->values[channel] : 0;
}

static struct bounded with_residual(const struct integer_layer *layer, struct bounded z, int64_t index)
{
    const kiln_scaling scaling = layer->quantization->residual;
    z.value += (layer->residual->values[index] - scaling.zero) * scaling.scale;
    return in_f32(z);
}

void expect_sum(const struct trial *t, const struct integer_layer *layer, int64_t index, int64_t channel, int64_t sum)
{
    const kiln_quantization *q = layer->quantization;
    if (output_dtype(t) == KILN_I32) {
        layer->want[index] = exact((double)sum);
        return;
    }
    const struct bounded total = in_f32(exact((double)sum));
    const struct bounded scale = in_f32(exact(layer->x_scale * (layer->w_scale ? layer->w_scale->values[channel] : 1)));
    struct bounded z = in_f32((struct bounded){
        total.value * scale.value + (layer->bias ? layer->bias->values[channel] : 0),
        total.error * scale.value + (fabs(total.value) + total.error) * scale.error,
    });
    if (q->inner.scale != 0) {
        z = quantized(t->dtype, z, q->inner);
        z = in_f32((struct bounded){(z.value - q->inner.zero) * q->inner.scale, z.error * q->inner.scale});
    }
    if (layer->residual && !layer->residual_after)
        z = with_residual(layer, z, index);
    z = activated_in_f32(z, layer->activation, layer->slope);
    if (layer->residual && layer->residual_after)
        z = with_residual(layer, z, index);
    layer->want[index] = as_output(output_dtype(t), z, q->y);
}

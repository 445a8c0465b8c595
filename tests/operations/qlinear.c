/* kiln_qlinear and kiln_qmatmul. */
#include "harness/integer_tensors.h"
#include "harness/sweep.h"

struct product {
    int64_t batch, m, n, k;
    bool is_by_columns; /* w is [k][n] */
    struct tensor *x, *w;
    struct integer_layer layer;
};

static double weight_at(const struct product *p, int64_t matrix, int64_t column, int64_t k)
{
    return p->w->values[matrix * p->n * p->k + (p->is_by_columns ? k * p->n + column : column * p->k + k)];
}

static void expect_product(struct trial *t, const struct product *p)
{
    for (int64_t matrix = 0; matrix < p->batch; matrix++)
        for (int64_t column = 0; column < p->n; column++) {
            double w_sum = 0;
            for (int64_t k = 0; k < p->k; k++)
                w_sum += weight_at(p, matrix, column, k);
            if (p->layer.w_sums)
                p->layer.w_sums->values[matrix * p->n + column] = w_sum;
            for (int64_t row = matrix * p->m; row < (matrix + 1) * p->m; row++) {
                double sum = 0;
                for (int64_t k = 0; k < p->k; k++)
                    sum += (p->x->values[row * p->k + k] - p->layer.x_zero) *
                           (weight_at(p, matrix, column, k) - w_zero_of(&p->layer, column));
                expect_sum(t, &p->layer, row * p->n + column, column, (int64_t)sum);
            }
        }
}

/* The descriptor with x and w, and nothing of what follows the sums. */
static struct product start_qlinear(struct trial *t, kiln_qlinear_desc *d, int64_t m, int64_t k, int64_t n)
{
    *d = kiln_qlinear_defaults();
    d->batch = m;
    d->in_features = k;
    d->out_features = n;
    struct product p = {.batch = 1, .m = m, .n = n, .k = k, .layer = {.quantization = &d->quantization, .x_scale = 1}};
    p.x = input_bytes(t, t->dtype, &d->x, m, k);
    p.w = input_bytes(t, KILN_I8, &d->w, n, k);
    return p;
}

static void check(struct trial *t, int64_t m, int64_t k, int64_t n, enum zero_points zero_points)
{
    kiln_qlinear_desc d;
    struct product p = start_qlinear(t, &d, m, k, n);
    draw_integer_layer(t, &p.layer, (struct integer_operands){&d.bias, &d.residual, &d.y, {m, n}, n, k}, zero_points);
    if (output_dtype(t) != KILN_I32 && draw(t, 0, 1))
        p.layer.activation = d.activation = draw_activation(t, "qlinear");
    p.layer.slope = d.slope = 0.25;
    d.residual_after = p.layer.residual_after;
    expect_product(t, &p);
    judge(t, &d.head, "qlinear, %s, x_zero %d", activation_name(d.activation), p.layer.x_zero);
}

static void qlinear_is_right_across_whole_and_ragged_tiles(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS)) {
        check(t, 131, 80, is_byte(output_dtype(t)) ? 264 : 72, SYMMETRIC_WEIGHTS);
        check(t, 21, 656, 40, SYMMETRIC_WEIGHTS);
        for (int round = 0; round < 3; round++)
            check(t, 70, 144, 67, ANY_ZERO_POINTS);
    }
}

static void qlinear_is_right_for_random_shapes_pitches_and_alignments(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS))
        for (t->placement = PACKED; t->placement < PLACEMENT_COUNT; t->placement++) {
            const int multiple = 2 * friendly_multiple(t) - (t->placement == SCATTERED);
            check(t, draw(t, 1, 70), multiple * draw(t, 1, 160 / multiple), draw(t, 1, 70), draw(t, 0, 1));
        }
}

static void qlinear_is_right_when_a_block_walks_down_a_column_of_tiles(void **state)
{
    struct trial *t = *state;
    const int64_t count = tiles_for_several_waves(t);
    t->family = "64x64_shallow";
    draw_precision(t, "qlinear", BYTES_TO_BYTES);
    check(t, count / 3 * 64 + 5, 80, 144, SYMMETRIC_WEIGHTS);
}

static void qlinear_fuses_every_activation(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, BYTES_TO_BYTES))
        for (int i = 0; i < ACTIVATION_COUNT; i++) {
            kiln_qlinear_desc d;
            struct product p = start_qlinear(t, &d, 2, 16, 40);
            draw_integer_layer(t, &p.layer, (struct integer_operands){NULL, NULL, &d.y, {2, 40}, 40, 16},
                               SYMMETRIC_WEIGHTS);
            p.layer.activation = d.activation = activations[i].id;
            p.layer.slope = d.slope;
            expect_product(t, &p);
            judge(t, &d.head, "qlinear, %s", activations[i].name);
        }
}

/* Every product is as large as it can be, and the sums pass 2^24, where f32 would lose their last bits. One weight of
 * each row differs, which a y of bytes shows after a bias has taken the rest away. */
static void check_extremes(struct trial *t, int x_value, int x_zero, bool has_w_zero)
{
    enum { DEPTH = 4096, COLUMNS = 8 };
    kiln_qlinear_desc d;
    struct product p = start_qlinear(t, &d, 2, DEPTH, COLUMNS);
    rescale(p.x, 0, x_value);
    rescale(p.w, 0, INT8_MIN);
    for (int column = 0; column < COLUMNS; column++)
        set_value(p.w, column * DEPTH + draw(t, 0, DEPTH - 1), INT8_MIN + column);
    p.layer.x_zero = d.quantization.x.zero = x_zero;
    if (has_w_zero)
        rescale(p.layer.w_zero = input_as(t, KILN_I8, &d.quantization.w_zero, 1, COLUMNS), 0, INT8_MAX);
    else
        p.layer.w_sums = input_as(t, KILN_I32, &d.quantization.w_sums, 1, COLUMNS);
    if (output_dtype(t) != KILN_I32) {
        const double largest = (double)DEPTH * (x_value - x_zero) * (INT8_MIN - w_zero_of(&p.layer, 0));
        rescale(p.layer.bias = input_as(t, KILN_F32, &d.bias, 1, COLUMNS), 0, -largest);
    }
    if (is_byte(output_dtype(t)))
        d.quantization.y = (kiln_scaling){16, lowest_byte(output_dtype(t)) + 128};
    p.layer.want = output(t, &d.y, 2, COLUMNS);
    expect_product(t, &p);
    judge(t, &d.head, "qlinear of x = %d with a zero point of %d", x_value, x_zero);
}

static void qlinear_sums_the_extremes_exactly_over_a_long_depth(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS)) {
        const int lowest = lowest_byte(t->dtype), highest = lowest + UINT8_MAX;
        check_extremes(t, t->dtype == KILN_I8 ? lowest : highest, 0, false);
        check_extremes(t, lowest, highest, false);
        check_extremes(t, highest, lowest, true);
    }
}

/* Each sum is one element of x, and is halved, so every other result is a tie. A zero point that is odd would send them
 * the wrong way if it were added first. The second scale saturates at both ends. */
static void qlinear_rounds_ties_to_even_and_saturates(void **state)
{
    static const kiln_scaling from_lowest[] = {{2, 127}, {2, 128}, {2, 0}, {2, 255}, {0.25, 101}};
    struct trial *t = *state;
    while (next_precision(t, BYTES_TO_BYTES))
        for (size_t i = 0; i < COUNT(from_lowest); i++) {
            kiln_qlinear_desc d;
            struct product p = start_qlinear(t, &d, 16, 16, 16);
            for (int at = 0; at < 256; at++) {
                set_value(p.x, at, lowest_byte(t->dtype) + at);
                set_value(p.w, at, at / 16 == at % 16);
            }
            p.layer.x_zero = d.quantization.x.zero = lowest_byte(t->dtype) + 128;
            p.layer.w_sums = input_as(t, KILN_I32, &d.quantization.w_sums, 1, 16);
            d.quantization.y = (kiln_scaling){from_lowest[i].scale, lowest_byte(output_dtype(t)) + from_lowest[i].zero};
            p.layer.want = output(t, &d.y, 16, 16);
            expect_product(t, &p);
            for (int at = 0; at < 256; at++)
                assert_true(p.layer.want[at].error == 0);
            judge(t, &d.head, "qlinear with y_zero %d", d.quantization.y.zero);
        }
}

#define BAD_SCALE(name, value) \
    "kiln_qlinear: quantization." name ".scale is " value ", and must be from 2^-126 to 2^126"
#define ONLY_SUMS \
    "kiln_qlinear: y has i32, which takes the exact sums; it allows no scale, bias, residual or activation"

static void qlinear_refuses_numbers_that_its_tensors_cannot_have(void **state)
{
    struct trial *t = *state;
    require_cell("qlinear", "u8_to_u8", NULL);
    set_precision(t, "u8_to_u8");
    kiln_qlinear_desc good;
    start_qlinear(t, &good, 2, 16, 8);
    kiln_operand sums, halves;
    output_as(t, KILN_I32, &sums, 2, 8);
    output_as(t, KILN_F16, &halves, 2, 8);
    output(t, &good.y, 2, 8);
    upload_tensors(t);
    assert_refusal(t, good, d.quantization.x.zero = -1, KILN_INVALID_ARGUMENT,
                   "kiln_qlinear: quantization.x.zero is -1, which u8 cannot hold");
    assert_refusal(t, good, d.quantization.y.zero = 256, KILN_INVALID_ARGUMENT,
                   "kiln_qlinear: quantization.y.zero is 256, which u8 cannot hold");
    assert_refusal(t, good, d.quantization.y.scale = 0, KILN_INVALID_ARGUMENT, BAD_SCALE("y", "0"));
    assert_refusal(t, good, d.quantization.x.scale = 1e300, KILN_INVALID_ARGUMENT, BAD_SCALE("x", "1e+300"));
    assert_refusal(t, good, d.quantization.inner.zero = 3, KILN_INVALID_ARGUMENT, BAD_SCALE("inner", "0"));
    assert_refusal(t, good, (d.residual = d.y, d.quantization.residual.scale = -1), KILN_INVALID_ARGUMENT,
                   BAD_SCALE("residual", "-1"));
    assert_refusal(t, good, (d.y = halves, d.quantization.y.scale = 2), KILN_INVALID_ARGUMENT,
                   "kiln_qlinear: quantization.y is set, but that tensor is not one of i8 or u8");
    assert_refusal(t, good, (d.y = sums, d.activation = KILN_RELU), KILN_INVALID_ARGUMENT, ONLY_SUMS);
    assert_refusal(t, good, (d.y = sums, d.quantization.x.scale = 2), KILN_INVALID_ARGUMENT, ONLY_SUMS);
    assert_refusal(t, good, d.w.dtype = KILN_U8, KILN_INVALID_ARGUMENT, "kiln_qlinear: w has u8, and must have i8");
}

static bool takes_any_zero_points(const struct trial *t)
{
    return limits_of(t->kernel, "q_lacks_sums").max != 0;
}

static void check_sizes(struct trial *t, const int64_t *size)
{
    check(t, size[0], size[2], size[1], takes_any_zero_points(t) ? ANY_ZERO_POINTS : SYMMETRIC_WEIGHTS);
}

static void qlinear_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "qlinear", {check_sizes, {{"m", 3, .banded = true}, {"n", 8}, {"k", 16}}});
}

static void check_qmatmul(struct trial *t, struct product p, enum zero_points zero_points)
{
    kiln_qmatmul_desc d = kiln_qmatmul_defaults();
    d.batch = p.batch;
    d.m = p.m;
    d.n = p.n;
    d.k = p.k;
    d.transpose_b = !p.is_by_columns;
    p.layer.quantization = &d.quantization;
    p.x = input_bytes(t, t->dtype, &d.a, p.batch * p.m, p.k);
    p.w = input_bytes(t, KILN_I8, &d.b, p.batch * (p.is_by_columns ? p.k : p.n), p.is_by_columns ? p.n : p.k);
    const struct integer_operands operands = {NULL, NULL, &d.y, {p.batch * p.m, p.n}, p.batch * p.n, p.k};
    draw_integer_layer(t, &p.layer, operands, zero_points);
    expect_product(t, &p);
    judge(t, &d.head, "qmatmul, transpose_b %d", d.transpose_b);
}

static void qmatmul_is_right_for_a_batch_with_b_stored_either_way(void **state)
{
    struct trial *t = *state;
    while (next_precision(t, INTEGER_LAYERS))
        for (int round = 0; round < 4; round++) {
            t->placement = round < 2 ? ALIGNED_GAPS : SCATTERED;
            const struct product p = {
                .batch = 3, .m = 35, .n = 37, .k = round < 2 ? 80 : 71, .is_by_columns = round % 2};
            check_qmatmul(t, p, round == 0 ? SYMMETRIC_WEIGHTS : ANY_ZERO_POINTS);
        }
}

static void check_qmatmul_sizes(struct trial *t, const int64_t *size)
{
    const struct product p = {.batch = 2, .m = size[0], .n = size[1], .k = size[2], .is_by_columns = true};
    check_qmatmul(t, p, ANY_ZERO_POINTS);
}

static void qmatmul_is_right_at_every_edge(void **state)
{
    SWEEP(*state, "qmatmul", {check_qmatmul_sizes, {{"m", 3}, {"n", 8}, {"k", 16}}});
}

SUITE(qlinear, ON_EVERY_TARGET, TEST(qlinear_is_right_across_whole_and_ragged_tiles),
      TEST(qlinear_is_right_for_random_shapes_pitches_and_alignments), TEST(qlinear_fuses_every_activation),
      TEST(qlinear_sums_the_extremes_exactly_over_a_long_depth), TEST(qlinear_rounds_ties_to_even_and_saturates),
      TEST(qlinear_refuses_numbers_that_its_tensors_cannot_have),
      TEST(qlinear_is_right_when_a_block_walks_down_a_column_of_tiles), TEST(qlinear_is_right_at_every_edge),
      TEST(qmatmul_is_right_for_a_batch_with_b_stored_either_way), TEST(qmatmul_is_right_at_every_edge))

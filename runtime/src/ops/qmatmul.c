#include "quantized.h"

#define DESC kiln_qmatmul_desc

static const kiln_form qmatmul_forms[] = {KILN_FORM_QMATMUL_PLAIN, KILN_FORM_QMATMUL_TRANSPOSED};

static const kiln_attribute_spec qmatmul_attributes[] = {
    {SIZE(batch, 0)},
    {SIZE(m, 0)},
    {SIZE(n, 1)},
    {SIZE(k, 1)},
    {ATTRIBUTE(transpose_b, FLAG), .key = "trans_b", .selects_case = true},
    QUANTIZATION_ATTRIBUTES,
};

static const kiln_tensor_spec qmatmul_tensors[] = {
    {TENSOR(a, INPUT), SHAPE(MERGED(batch), AXIS(m), AXIS(k))},
    {TENSOR(b, WEIGHT), SHAPE(MERGED(batch), AXIS(k), AXIS(n), OR, MERGED(batch), AXIS(n), AXIS(k))},
    QUANTIZATION_TENSORS(AXIS(n), PRODUCT(batch, n)),
    {TENSOR(y, OUTPUT), SHAPE(MERGED(batch), AXIS(m), AXIS(n)), .is_written = true},
};

static bool check_qmatmul(kiln_call *call, kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    problem->form = &qmatmul_forms[desc->transpose_b];
    return kiln_check_product(call, "batch * n", (const int64_t[]){desc->batch, desc->n}, 2, UINT32_MAX);
}

static bool lower_qmatmul(kiln_call *call, const kiln_problem *problem)
{
    const DESC *desc = problem->desc;
    const kiln_tensor b = kiln_tensor_of(problem, &desc->b), y = kiln_tensor_of(problem, &desc->y);
    kiln_gemm_args args = kiln_gemm_of(problem, desc->m, desc->n, desc->k, kiln_tensor_of(problem, &desc->a), b);
    args.batches = (uint32_t)desc->batch;
    args.w_batch_bytes = (uint64_t)(desc->transpose_b ? desc->n : desc->k) * b.row_bytes;
    args.y_batch_bytes = (uint64_t)desc->m * y.row_bytes;
    args.output = kiln_output_of(y, (kiln_tensor){0}, false);
    const kiln_requantizing layer = {.quantization = &desc->quantization, .x = desc->a.dtype, .y = desc->y.dtype};
    return kiln_set_quantization(call, &args.quantization, layer) &&
           kiln_submit_args(call, problem, &args.launch, sizeof args);
}

const kiln_operation kiln_qmatmul_operation = {OPERATION(KILN_OP_QMATMUL, qmatmul), .form = qmatmul_forms,
                                               .check = check_qmatmul};

PUBLIC_FUNCTION(qmatmul)

#undef DESC

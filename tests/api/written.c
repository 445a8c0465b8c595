/* Safetensors files as the safetensors library writes them from PyTorch and NumPy, in every dtype that it takes. */
#include "harness/suite.h"
#include "reference/numbers.h"
#include "safetensors/safetensors.h"

/* Embedded, so that the tests need no source tree. */
#define EMBED(name)                                                                                             \
    __asm__(".pushsection .rodata\n" #name "_file: .incbin \"tests/api/written/" #name ".safetensors\"\n" #name \
            "_end:\n.popsection");                                                                              \
    extern const char name##_file[] __attribute__((visibility("hidden"))),                                      \
        name##_end[] __attribute__((visibility("hidden")))
EMBED(torch);
EMBED(numpy);

static void expect_values(const safetensors *file, const char *name, const char *spelling, kiln_dtype dtype)
{
    static const double values[] = {1, 0, 2, 4, 0, 8};
    const safetensor *tensor = safetensors_find(file, name);
    assert_non_null(tensor);
    assert_string_equal(tensor->dtype, spelling);
    assert_true(tensor->rank == 2 && tensor->shape[0] == 2 && tensor->shape[1] == 3);
    for (size_t i = 0; i < COUNT(values); i++)
        assert_true(decode(dtype, (const char *)tensor->data + i * kiln_dtype_size(dtype)) == values[i]);
}

static void load(safetensors *file, const char *start, const char *end, size_t tensors)
{
    if (!safetensors_parse(file, start, (uintptr_t)end - (uintptr_t)start))
        fail_because("%s", file->error);
    assert_int_equal(file->tensor_count, tensors);
    expect_values(file, "float16", "F16", KILN_F16);
    expect_values(file, "float32", "F32", KILN_F32);
    expect_values(file, "float64", "F64", KILN_F64);
    expect_values(file, "int32", "I32", KILN_I32);
    assert_int_equal(safetensors_find(file, "scalar")->rank, 0);
    assert_int_equal(safetensors_find(file, "empty")->bytes, 0);
}

static void a_file_from_pytorch_loads(void **state)
{
    (void)state;
    safetensors file;
    load(&file, torch_file, torch_end, 23);
    expect_values(&file, "bfloat16", "BF16", KILN_BF16);
    assert_int_equal(safetensors_find(&file, "float4_e2m1fn_x2")->bytes, 6);
    assert_non_null(safetensors_find(&file, "layer.0/\"é\""));
    assert_string_equal(file.metadata[0].value, "pt");
    safetensors_close(&file);
}

static void a_file_from_numpy_loads(void **state)
{
    (void)state;
    safetensors file;
    load(&file, numpy_file, numpy_end, 15);
    safetensors_close(&file);
}

static void a_header_past_the_limit_is_refused_unread(void **state)
{
    static uint64_t words[SAFETENSORS_MAX_HEADER / 8 + 2];
    (void)state;
    safetensors file;
    words[0] = SAFETENSORS_MAX_HEADER + 1;
    assert_false(safetensors_parse(&file, words, sizeof words));
    assert_string_equal(file.error, "the header has 16777217 bytes, but the limit is 16777216");
    safetensors_close(&file);
}

static void a_header_of_too_many_values_is_refused_but_commas_in_a_string_are_no_values(void **state)
{
    static const char opening[] = "{\"__metadata__\":{\"tags\":\"\\\"", closing[] = "\"}}";
    static struct {
        uint64_t length;
        char text[2 * SAFETENSORS_MAX_VALUES];
    } bytes;
    (void)state;
    safetensors file;
    bytes.length = sizeof bytes.text;
    memset(bytes.text, ',', sizeof bytes.text);
    assert_false(safetensors_parse(&file, &bytes, sizeof bytes));
    assert_string_equal(file.error, "the header has more than the limit of 1048576 JSON values");
    safetensors_close(&file);

    memcpy(bytes.text, opening, sizeof opening - 1);
    memcpy(bytes.text + sizeof bytes.text - (sizeof closing - 1), closing, sizeof closing - 1);
    assert_true(safetensors_parse(&file, &bytes, sizeof bytes));
    safetensors_close(&file);
}

SUITE(written, WITHOUT_A_DEVICE, TEST(a_file_from_pytorch_loads), TEST(a_file_from_numpy_loads),
      TEST(a_header_past_the_limit_is_refused_unread),
      TEST(a_header_of_too_many_values_is_refused_but_commas_in_a_string_are_no_values))

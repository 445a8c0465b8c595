#include "safetensors/safetensors.h"

#include <stdlib.h>

#include "harness/suite.h"

/* Parses an exact copy on the heap, so that a sanitizer sees any read past the end. */
static bool parse_copy(const uint8_t *bytes, size_t size, char *error)
{
    uint8_t *copy = malloc(size ? size : 1);
    assert_non_null(copy);
    safetensors file;
    bool parsed = safetensors_parse(&file, memcpy(copy, bytes, size), size);
    memcpy(error, file.error, SAFETENSORS_ERROR_SIZE);
    safetensors_close(&file);
    free(copy);
    return parsed;
}

static size_t assemble(uint8_t *bytes, const char *header, size_t data_bytes)
{
    size_t length = strlen(header);
    memset(bytes, 0, 8 + length + data_bytes);
    bytes[0] = (uint8_t)length;
    bytes[1] = (uint8_t)(length >> 8);
    for (size_t i = 0; i < length; i++)
        bytes[8 + i] = header[i] == '\'' ? '"' : header[i];
    return 8 + length + data_bytes;
}

static void written_tensors_are_read_back(void **state)
{
    const safetensor written[] = {{"quoted \"name\"", "F16", 2, {1, 3}, "abcdef", 6},
                                  {"scalar", "I32", 0, {0}, "ghij", 4}};
    (void)state;
    uint8_t bytes[512];
    size_t size;
    void *header = safetensors_header(written, 2, &size);
    assert_int_equal(size % 8, 0);
    memcpy(bytes, header, size);
    memcpy(bytes + size, "abcdefghij", sizeof "abcdefghij");
    free(header);

    safetensors file;
    assert_true(safetensors_parse(&file, bytes, size + 10));
    for (int i = 0; i < 2; i++) {
        const safetensor *read = safetensors_find(&file, written[i].name);
        assert_string_equal(read->dtype, written[i].dtype);
        assert_int_equal(read->rank, written[i].rank);
        assert_memory_equal(read->shape, written[i].shape, sizeof read->shape);
        assert_int_equal(read->bytes, written[i].bytes);
        assert_memory_equal(read->data, written[i].data, read->bytes);
    }
    assert_null(safetensors_find(&file, "absent"));
    safetensors_close(&file);
}

static void a_file_cut_short_anywhere_is_refused(void **state)
{
    (void)state;
    uint8_t bytes[512];
    char error[SAFETENSORS_ERROR_SIZE];
    size_t size =
        assemble(bytes, "{'__metadata__':{'op':'a'},'x':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}}  ", 8);
    assert_true(parse_copy(bytes, size, error));
    while (size-- > 0)
        assert_false(parse_copy(bytes, size, error));
}

static void a_damaged_header_is_refused_by_name(void **state)
{
    static const char *const cases[][2] = {
        {"[]", "the header is not a JSON object"},
        {"{'x':1}", "tensor x needs a dtype, a shape and two data_offsets"},
        {"{'x':{'dtype':'F32','shape':2,'data_offsets':[0,8]}}",
         "tensor x needs a dtype, a shape and two data_offsets"},
        {"{'x':{'dtype':'F24','shape':[2],'data_offsets':[0,6]}}", "tensor x has the unknown dtype F24"},
        {"{'x':{'dtype':'F32','shape':[-2],'data_offsets':[0,8]}}",
         "axis 0 of tensor x is not a whole number of at least 0"},
        {"{'x':{'dtype':'U8','shape':[1,1,1,1,1,1,1,1,1],'data_offsets':[0,1]}}",
         "tensor x has 9 axes, but the limit is 8"},
        {"{'x':{'dtype':'F32','shape':[4294967296,4294967296],'data_offsets':[0,0]}}",
         "the size of tensor x overflows"},
        {"{'x':{'dtype':'F32','shape':[1],'data_offsets':[0,8]}}",
         "tensor x holds 8 bytes, but its shape and dtype need 4"},
        {"{'x':{'dtype':'F32','shape':[2],'data_offsets':[-4,4]}}",
         "tensor x lies at bytes -4 to 4 of data that has 8: is the file cut short?"},
        {"{'__metadata__':{'heads':12}}", "heads in __metadata__ is not a string"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint8_t bytes[512];
        char error[SAFETENSORS_ERROR_SIZE];
        assert_false(parse_copy(bytes, assemble(bytes, cases[i][0], 8), error));
        assert_string_equal(error, cases[i][1]);
    }
}

SUITE(safetensors, WITHOUT_A_DEVICE, TEST(written_tensors_are_read_back), TEST(a_file_cut_short_anywhere_is_refused),
      TEST(a_damaged_header_is_refused_by_name))

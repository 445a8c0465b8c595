/* Weights in the layout of kiln_packed_weights. gen/meta/offline.lua describes these functions. */
#include "offline.h"
#include "tensor/internal.h"

static kiln_operand push_matrix(lua_State *L, kiln_dtype dtype, int64_t rows, int64_t columns)
{
    const struct tensor *tensor = tensor_push(L, dtype, 2, (int64_t[]){rows, columns});
    return (kiln_operand){tensor->data, tensor->bytes, dtype, 0};
}

static int pack_weights(lua_State *L)
{
    const struct tensor *given = tensor_check(L, 1);
    luaL_argcheck(L, given->rank == 2, 1, "a matrix is expected");
    const int64_t rows = given->shape[0], columns = given->shape[1];
    kiln_packed_weights w = {.bits = (int)luaL_checkinteger(L, 2), .group_size = luaL_checkinteger(L, 3)};
    luaL_argcheck(L, w.group_size > 0, 3, "a group has some weights");
    const bool has_zeros = lua_toboolean(L, 4);
    const kiln_dtype scale_dtype = check_dtype(L, 5);

    /* A view of a file may lie at any alignment, and a copy does not. */
    const struct tensor *source = tensor_push(L, given->dtype, 2, given->shape);
    copy_elements(source, given, false);
    w.words = push_matrix(L, KILN_I32, rows, kiln_packed_words(&w, columns));
    w.scales = push_matrix(L, scale_dtype, rows, kiln_packed_groups(&w, columns));
    if (has_zeros)
        w.zeros = push_matrix(L, KILN_U8, rows, kiln_packed_groups(&w, columns));

    char error[KILN_ERROR_SIZE];
    const kiln_operand operand = {source->data, source->bytes, source->dtype, 0};
    if (kiln_pack_weights(&w, operand, rows, columns, error) != KILN_OK)
        refuse(L, "%s", error);
    return has_zeros ? 3 : 2;
}

/* Moves the even nibbles of a word to its low half, and the odd ones to its high half. */
static uint32_t unzip_nibbles(uint32_t word)
{
    uint32_t unzipped = 0;
    for (int i = 0; i < 8; i++)
        unzipped |= (word >> 4 * i & 0xf) << (i / 2 * 4 + i % 2 * 16);
    return unzipped;
}

static int words_of_levels(lua_State *L)
{
    const struct tensor *bytes = tensor_pack(L, 1);
    const bool has_nibbles = luaL_checkinteger(L, 2) == 4;
    luaL_argcheck(L, bytes->dtype == KILN_U8 && bytes->rank == 2 && bytes->shape[1] % 4 == 0, 1,
                  "a matrix of whole words in u8 is expected");
    uint32_t *words = push_matrix(L, KILN_I32, bytes->shape[0], bytes->shape[1] / 4).data;
    memcpy(words, bytes->data, bytes->bytes);
    for (size_t i = 0; has_nibbles && i < bytes->bytes / 4; i++)
        words[i] = unzip_nibbles(words[i]);
    return 1;
}

const luaL_Reg offline_packing_functions[] = {
    {"pack_weights", pack_weights}, {"words_of_levels", words_of_levels}, {NULL, NULL}};

/* The work on whole images that would be slow in Lua. */
#include <ctype.h>
#include <stdbool.h>
#include <xxhash.h>

#include "host.h"

static int hash(lua_State *L)
{
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    lua_pushinteger(L, (lua_Integer)XXH64(bytes, size, 0));
    return 1;
}

/* host.c_literal(bytes): the C string literal that holds them. */
static int c_literal(lua_State *L)
{
    size_t size;
    const unsigned char *bytes = (const unsigned char *)luaL_checklstring(L, 1, &size);
    luaL_Buffer buffer;
    char *start = luaL_buffinitsize(L, &buffer, 4 * size + 2), *out = start;
    *out++ = '"';
    for (size_t i = 0; i < size; i++) {
        unsigned byte = bytes[i];
        if (isprint((int)byte) && byte != '"' && byte != '\\' && byte != '?') { /* '?' could start a trigraph */
            *out++ = (char)byte;
            continue;
        }
        bool digit_follows = isdigit(bytes[i + 1]); /* Lua ends every string with a NUL */
        *out++ = '\\';
        if (byte >= 0100 || digit_follows)
            *out++ = (char)('0' + (byte >> 6));
        if (byte >= 010 || digit_follows)
            *out++ = (char)('0' + (byte >> 3 & 7));
        *out++ = (char)('0' + (byte & 7));
    }
    *out++ = '"';
    luaL_pushresultsize(&buffer, (size_t)(out - start));
    return 1;
}

const luaL_Reg bytes_functions[] = {{"hash", hash}, {"c_literal", c_literal}, {NULL, NULL}};

#include "base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

CUresult complain(struct problem *problem, CUresult code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem->text, sizeof problem->text, format, arguments);
    va_end(arguments);
    problem->code = code;
    return code;
}

void *need_memory(void *memory, size_t bytes)
{
    if (!memory) {
        fprintf(stderr, "kiln-sim: the host has no room for %zu more bytes\n", bytes);
        abort();
    }
    return memory;
}

void *reallocate(void *memory, size_t bytes)
{
    return need_memory(realloc(memory, MAX(bytes, 1)), bytes);
}

void *allocate(size_t bytes)
{
    return memset(reallocate(NULL, bytes), 0, bytes);
}

char *copy_text(const char *text, size_t length)
{
    char *copy = reallocate(NULL, length + 1);
    memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

void *grow(void *items, size_t count, size_t item_size)
{
    enum { FIRST_CAPACITY = 16 };
    bool full = !items || (count >= FIRST_CAPACITY && (count & (count - 1)) == 0);
    return full ? reallocate(items, MAX(2 * count, FIRST_CAPACITY) * item_size) : items;
}

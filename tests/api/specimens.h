/* One problem of each family of operations, made of any number of independent items: rows, images or sequences. */
#ifndef KILN_TESTS_SPECIMENS_H
#define KILN_TESTS_SPECIMENS_H

#include "descriptor.h"
#include "kiln.h"

enum { MAX_PARTS = 16, MAX_SIZES = 12 };

struct part {
    const char *name;
    kiln_operand *operand;
    int64_t per_item, shared; /* elements; one of the two is zero */
    bool is_optional, may_be_output;
};

/* It points into itself, so it cannot be copied. */
struct specimen {
    const char *name;
    union descriptor desc;
    struct part parts[MAX_PARTS]; /* the output first; each has its dtype and length, but no data */
    int part_count;
    int64_t *sizes[MAX_SIZES]; /* the descriptor's sizes, up to a NULL */
    void *choices[MAX_SIZES];  /* and its enums and other ints */
};

/* Returns false past the last. */
bool make_specimen(struct specimen *s, int index, int64_t items);

/* The elements per item of the largest tensor. */
int64_t item_size(const struct specimen *s);

#endif

/* One problem of each family of operations, made of any number of independent items: rows, images or sequences. */
#ifndef KILN_TESTS_SPECIMENS_H
#define KILN_TESTS_SPECIMENS_H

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
    union {
        kiln_head head;
        kiln_activate_desc activate;
        kiln_linear_desc linear;
        kiln_conv_desc conv;
        kiln_separable_desc separable;
        kiln_reduce_desc reduce;
        kiln_heads_desc heads;
        kiln_matmul_desc matmul;
        kiln_softmax_desc softmax;
        kiln_norm_desc norm;
        kiln_pool_desc pool;
        kiln_binary_desc binary;
        kiln_permute_desc permute;
        kiln_upsample_desc upsample;
        kiln_embedding_desc embedding;
        kiln_cast_desc cast;
        kiln_attention_desc attention;
    } desc;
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

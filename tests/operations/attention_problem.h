/* Problems of attention and their float64 reference, for the suites of both of its sets of kernels. */
#ifndef KILN_TESTS_ATTENTION_PROBLEM_H
#define KILN_TESTS_ATTENTION_PROBLEM_H

#include "harness/trial.h"

struct sizes {
    int64_t batch, heads, key_heads, queries, keys, head_size;
};

/* Where q, k or v lies among a tensor's values on the host. It may be only some of its columns and rows. */
struct heads {
    struct tensor *tensor;
    int64_t first_column, row_stride, head_stride, batch_stride;
};

struct attention {
    kiln_attention_desc desc;
    struct heads q, k, v;
    struct tensor *mask, *lengths;
};

/* A tensor that has `rows` rows of `size` elements for each of `heads`. */
struct heads heads_in(struct tensor *tensor, kiln_head_layout layout, int64_t heads, int64_t rows, int64_t size);

/* Makes such a tensor for each of `batch` entries. */
struct heads heads_input(struct trial *t, kiln_operand *operand, kiln_head_layout layout, int64_t batch, int64_t heads,
                         int64_t rows, int64_t size);

kiln_attention_desc describe_attention(kiln_head_layout layout, struct sizes s);

/* Each makes q, k and v. */
struct attention with_inputs(struct trial *t, kiln_attention_desc desc);
struct attention make_attention(struct trial *t, kiln_head_layout layout, struct sizes s);

/* Each makes a mask of the descriptor's shape that hides a third of the keys. The first has finite biases elsewhere. */
void add_mask(struct trial *t, struct attention *p);
void add_boolean_mask(struct trial *t, struct attention *p);

/* Of every three rows of this f16 mask, one has only -65504 and minus infinity, and one has -65504 at all but its last
 * keys. */
void add_lowest_f16_mask(struct trial *t, struct attention *p);

/* Makes each key outweigh the one before it, and a key of zeros outweigh them all. Then one key too many or too few at
 * the end of what a query sees changes its result by far more than any rounding. The layout must be batched. */
void favour_later_keys(struct attention *p);

/* Sets every row of k and v to NaN that no query of its sequence has in reach, spare rows of a cache included. */
void poison_unread_keys(struct attention *p);

/* Works out y, in an array that `output` gave. */
void expect_attention(const struct attention *p, struct bounded *want);

/* Makes y, and has the problem judged. */
void check_attention(struct trial *t, struct attention p);

#endif

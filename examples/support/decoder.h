/* What the examples that decode token by token share: the caches, the state on the device, and the replay of a step.
 * docs/decoding.md explains them. */
#ifndef EXAMPLES_DECODER_H
#define EXAMPLES_DECODER_H

#include "bpe.h"

struct decoder {
    struct network *net;
    int64_t heads, key_heads, head_size, capacity, vocabulary;

    /* A step reads these two, and ends by setting them for the next. */
    kiln_operand token;    /* [1] of i32 */
    kiln_operand position; /* [1] of i32: how many tokens the caches hold */

    kiln_operand logits; /* [vocabulary] of f32 */
    kiln_graph *step;

    /* Under --save, what each replay has given. */
    struct tokens chosen;
    float *saved_logits;
};

/* One layer's keys and values, each [key_heads][capacity][head_size]. */
struct cache {
    kiln_operand k, v;
};

/* Allocates the tensors of a decoder whose network and sizes are set. */
void open_decoder(struct decoder *decoder);
void close_decoder(struct decoder *decoder);

struct cache new_cache(const struct decoder *decoder);

/* Each of the `rows` of `qkv` holds one token's queries, keys and values side by side. The first call appends the keys
 * and values at the position. The second lets the queries attend to the cache, which by then holds their own tokens. */
void add_append(const struct decoder *decoder, const struct cache *cache, int64_t rows, kiln_operand qkv);
void add_cached_attention(const struct decoder *decoder, const struct cache *cache, int64_t rows, kiln_operand qkv,
                          kiln_operand y);

/* Finds the `k` largest of the first `extent` logits. Only `indices` and `y` of the result are of use. */
kiln_top_k_desc add_top_k(const struct decoder *decoder, int64_t extent, int64_t k);

/* Makes `token` the input of the next step, with `position` tokens before it. */
void seek(const struct decoder *decoder, int32_t position, int32_t token);

/* Replays the step, and returns the token that the device has chosen. */
int32_t next_token(struct decoder *decoder);

/* For save_tensors. */
safetensor as_safetensor(const char *name, const struct tokens *tokens);

/* Times the steps that fill the last places of the caches, and prints their speed. */
void print_step_time(const struct decoder *decoder);

#endif

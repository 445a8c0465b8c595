#include "decoder.h"

#include <stdlib.h>

void open_decoder(struct decoder *decoder)
{
    decoder->token = new_tensor(decoder->net, KILN_I32, 1);
    decoder->position = new_tensor(decoder->net, KILN_I32, 1);
    decoder->logits = new_tensor(decoder->net, KILN_F32, decoder->vocabulary);
}

void close_decoder(struct decoder *decoder)
{
    check(decoder->net, kiln_graph_free(decoder->net->ctx, decoder->step));
    free(decoder->chosen.ids);
    free(decoder->saved_logits);
}

struct cache new_cache(const struct decoder *decoder)
{
    struct network *net = decoder->net;
    const int64_t count = decoder->key_heads * decoder->capacity * decoder->head_size;
    const struct cache cache = {new_tensor(net, net->dtype, count), new_tensor(net, net->dtype, count)};
    if (net->timed_replays) { /* only timing reads places that no token has filled */
        void *zeros = zeroed(cache.k.bytes, 1);
        check(net, kiln_upload(net->ctx, cache.k, zeros, cache.k.bytes));
        check(net, kiln_upload(net->ctx, cache.v, zeros, cache.v.bytes));
        free(zeros);
    }
    return cache;
}

/* The columns of a fused projection, from one of its heads on. */
static kiln_operand from_head(const struct decoder *decoder, kiln_operand qkv, int64_t head)
{
    return kiln_slice(qkv, head * decoder->head_size, (decoder->heads + 2 * decoder->key_heads) * decoder->head_size);
}

void add_append(const struct decoder *decoder, const struct cache *cache, int64_t rows, kiln_operand qkv)
{
    kiln_cache_append_desc append = kiln_cache_append_defaults();
    append.layout = KILN_HEADS_INTERLEAVED;
    append.tokens = rows;
    append.heads = decoder->key_heads;
    append.head_size = decoder->head_size;
    append.capacity = decoder->capacity;
    append.k = from_head(decoder, qkv, decoder->heads);
    append.v = from_head(decoder, qkv, decoder->heads + decoder->key_heads);
    append.k_cache = cache->k;
    append.v_cache = cache->v;
    append.k_strides.head = append.v_strides.head = decoder->capacity * decoder->head_size;
    append.lengths = decoder->position;
    add_step(decoder->net, &append.head);
}

void add_cached_attention(const struct decoder *decoder, const struct cache *cache, int64_t rows, kiln_operand qkv,
                          kiln_operand y)
{
    kiln_attention_desc attention = kiln_attention_defaults(decoder->heads, decoder->head_size);
    attention.layout = KILN_HEADS_INTERLEAVED;
    attention.key_heads = decoder->key_heads;
    attention.queries = rows;
    attention.keys = decoder->capacity;
    attention.causal = true;
    attention.q = from_head(decoder, qkv, 0);
    attention.k = cache->k;
    attention.v = cache->v;
    attention.k_strides.head = attention.v_strides.head = decoder->capacity * decoder->head_size;
    attention.lengths = decoder->position;
    attention.length_offset = rows;
    attention.y = y;
    add_step(decoder->net, &attention.head);
}

kiln_top_k_desc add_top_k(const struct decoder *decoder, int64_t extent, int64_t k)
{
    kiln_top_k_desc top = kiln_top_k_defaults();
    top.extent = extent;
    top.k = k;
    top.x = decoder->logits;
    top.indices = new_tensor(decoder->net, KILN_I32, k);
    top.y = new_tensor(decoder->net, KILN_F32, k);
    add_step(decoder->net, &top.head);
    return top;
}

void seek(const struct decoder *decoder, int32_t position, int32_t token)
{
    check(decoder->net, kiln_upload(decoder->net->ctx, decoder->position, &position, sizeof position));
    check(decoder->net, kiln_upload(decoder->net->ctx, decoder->token, &token, sizeof token));
}

int32_t next_token(struct decoder *decoder)
{
    struct network *net = decoder->net;
    int32_t token;
    check(net, kiln_graph_launch(net->ctx, decoder->step));
    check(net, kiln_download(net->ctx, &token, decoder->token, sizeof token));
    if (token < 0)
        fail("the logits are not numbers: the model's weights are damaged, or its activations overflow f16");
    if (net->save_path) {
        const int row = decoder->chosen.count;
        decoder->saved_logits = resized(decoder->saved_logits, row + 1, decoder->logits.bytes);
        download_floats(net, decoder->saved_logits + row * decoder->vocabulary, decoder->logits);
        append_token(&decoder->chosen, token);
    }
    return token;
}

safetensor as_safetensor(const char *name, const struct tokens *tokens)
{
    return (safetensor){name, "I32", 1, {tokens->count}, tokens->ids, tokens->count * sizeof *tokens->ids};
}

void print_step_time(const struct decoder *decoder)
{
    const int replays = decoder->net->timed_replays, context = (int)decoder->capacity;
    if (replays > context)
        fail("--time is %d, but the context has room for only %d tokens", replays, context);
    seek(decoder, context - replays, 0);
    const double seconds = time_graph(decoder->net, decoder->step);
    print_time(decoder->net, "With a context of %d, a token takes %.3f ms (%.1f tokens a second)", context,
               seconds * 1e3, 1 / seconds);
}

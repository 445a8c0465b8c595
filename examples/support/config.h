/* Reads the sizes of a model from Hugging Face's config.json, and its token ids from generation_config.json. */
#ifndef EXAMPLES_CONFIG_H
#define EXAMPLES_CONFIG_H

#include "bpe.h"

struct llama_config {
    int64_t layers, width, inner, vocabulary, positions;
    int64_t heads, key_heads, head_size;
    bool is_tied; /* the embeddings are also the weights of the last linear layer */
    double epsilon;
    double *frequencies; /* of the rotary embedding, in radians a position: [head_size / 2] */
    struct tokens ends;  /* each of them ends an answer */
};

struct whisper_config {
    int64_t width, vocabulary, mel_bins;
    struct whisper_stack {
        int64_t layers, heads, inner, positions;
    } encoder, decoder;

    int32_t start, end, transcribe, no_timestamps;
    int32_t first_timestamp, max_first_timestamp; /* the tokens of 0.00 s, and of the latest start of a window's text */
    struct tokens suppressed, suppressed_first;
    struct tokens languages; /* those to choose among; none for a model that knows only English */
};

struct llama_config read_llama_config(const struct network *net);
void free_llama_config(struct llama_config *config);

/* `language` is a code such as "de", or NULL for all that the model knows. */
struct whisper_config read_whisper_config(const struct network *net, const char *language);
void free_whisper_config(struct whisper_config *config);

bool has_token(const struct tokens *tokens, int32_t id);

#endif

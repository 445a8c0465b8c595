/* The byte-level BPE tokenizer of GPT-2, SmolLM, Llama 3 and Whisper, read from Hugging Face's tokenizer.json. */
#ifndef EXAMPLES_BPE_H
#define EXAMPLES_BPE_H

#include "network.h"

struct tokenizer;

struct tokens {
    int32_t *ids; /* the owner frees them */
    int count;
};

struct tokenizer *open_tokenizer(const struct network *net);
void close_tokenizer(struct tokenizer *tokenizer);

void append_token(struct tokens *tokens, int32_t id);

/* Appends what the tokenizer puts before any plain text, which is a beginning-of-sequence token or nothing. */
void encode_start(const struct tokenizer *tokenizer, struct tokens *tokens);

/* Appends the ids of a UTF-8 text. A special token that is spelt out in it becomes its own id. */
void encode(const struct tokenizer *tokenizer, const char *text, struct tokens *tokens);

/* Prints a token at once, unless it is special. If it ends inside a character, that character waits for the next. */
void print_token(struct tokenizer *tokenizer, int32_t id);

/* Ends the printed text and its line. */
void end_printing(struct tokenizer *tokenizer);

#endif

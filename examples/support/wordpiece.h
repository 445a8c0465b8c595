/* The tokenizer of uncased BERT models. */
#ifndef EXAMPLES_WORDPIECE_H
#define EXAMPLES_WORDPIECE_H

#include <jansson.h>
#include <stdint.h>

/* Writes the ids of [CLS], the UTF-8 text and [SEP], and returns their count. A text too long for `room` loses its end.
 * `tokenizer` is the model's tokenizer.json. */
int tokenize(const json_t *tokenizer, const char *text, int32_t *ids, int room);

#endif

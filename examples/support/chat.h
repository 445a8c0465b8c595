/* Puts a user's message into the form that a model's chat template gives it. */
#ifndef EXAMPLES_CHAT_H
#define EXAMPLES_CHAT_H

#include "bpe.h"

/* Appends the ids of a conversation that is ready for the model's answer. A model without a chat template gets the
 * message as plain text. */
void encode_chat(const struct network *net, const struct tokenizer *tokenizer, const char *message,
                 struct tokens *tokens);

#endif

/* A chat template is a Jinja program, which is not run here. Its markers tell which of two known forms it writes. */
#include "chat.h"

#include <ctype.h>
#include <stdlib.h>

/* Returns a copy of the template, or NULL if the model has none. */
static char *read_template(const struct network *net)
{
    if (has_file(net, "chat_template.jinja")) {
        char *path = formatted("%s/chat_template.jinja", net->folder), *template = read_text(path);
        free(path);
        return template;
    }
    if (!has_file(net, "tokenizer_config.json"))
        return NULL;
    json_t *config = read_json(net, "tokenizer_config.json");
    const json_t *entry = json_object_get(config, "chat_template");
    if (json_is_array(entry)) /* of named templates, with the default one first */
        entry = json_object_get(json_array_get(entry, 0), "template");
    char *template = json_is_string(entry) ? formatted("%s", json_string_value(entry)) : NULL;
    json_decref(config);
    return template;
}

/* ChatML, as in SmolLM. A system message that the template spells out whole is its default one. */
static char *in_chatml(const char *template, const char *message)
{
    static const char opening[] = "<|im_start|>system", closing[] = "<|im_end|>";
    static const char turn[] = "<|im_start|>user\n", answer[] = "<|im_end|>\n<|im_start|>assistant\n";
    for (const char *system = template; (system = strstr(system, opening));) {
        system += strlen(opening);
        system += strncmp(system, "\\n", 2) == 0 ? 2 : strspn(system, "\n");
        const int length = (int)strcspn(system, "<{}+~\\");
        if (length > 0 && strncmp(system + length, closing, strlen(closing)) == 0)
            return formatted("%s\n%.*s%s\n%s%s%s", opening, length, system, closing, turn, message, answer);
    }
    return formatted("%s%s%s", turn, message, answer);
}

/* Llama 3's form, which trims the message. */
static char *in_headers(const char *message)
{
    while (isspace((unsigned char)*message))
        message++;
    int length = (int)strlen(message);
    while (length > 0 && isspace((unsigned char)message[length - 1]))
        length--;
    return formatted("<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n%.*s<|eot_id|>"
                     "<|start_header_id|>assistant<|end_header_id|>\n\n",
                     length, message);
}

void encode_chat(const struct network *net, const struct tokenizer *tokenizer, const char *message,
                 struct tokens *tokens)
{
    char *template = read_template(net), *conversation = NULL;
    if (!template)
        encode_start(tokenizer, tokens);
    else if (strstr(template, "<|im_start|>"))
        conversation = in_chatml(template, message);
    else if (strstr(template, "<|start_header_id|>"))
        conversation = in_headers(message);
    else
        fail("the chat template in %s is neither ChatML nor Llama 3's: write its form in the prompt, and pass --raw",
             net->folder);
    encode(tokenizer, conversation ? conversation : message, tokens);
    free(conversation);
    free(template);
}

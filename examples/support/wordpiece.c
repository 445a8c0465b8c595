#include "wordpiece.h"

#include <ctype.h>
#include <utf8proc.h>

#include "network.h"

enum { MAX_WORD = 100, MAX_DECOMPOSITION = 4, MAX_UTF8 = 4 };

struct scan {
    const json_t *vocabulary;
    int32_t *ids;
    int count, room;
    int32_t word[MAX_WORD]; /* the code points since the last break */
    int64_t length;         /* which may be more than fit */
};

static int32_t id_of(const struct scan *scan, const char *token)
{
    const json_t *id = json_object_get(scan->vocabulary, token);
    if (!json_is_integer(id))
        fail("tokenizer.json has no %s in model.vocab", token);
    return (int32_t)json_integer_value(id);
}

static void emit(struct scan *scan, int32_t id)
{
    if (scan->count < scan->room)
        scan->ids[scan->count++] = id;
}

/* The id of word[first..end), which is spelt with ## in front unless it opens the word; NULL if it has none. */
static const json_t *find_piece(const struct scan *scan, int first, int end)
{
    utf8proc_uint8_t piece[sizeof "##" + MAX_WORD * MAX_UTF8] = "##", *next = first ? piece + 2 : piece;
    for (int i = first; i < end; i++)
        next += utf8proc_encode_char(scan->word[i], next);
    *next = 0;
    return json_object_get(scan->vocabulary, (const char *)piece);
}

/* Takes the longest known piece each time. A word that leaves a rest is unknown as a whole. */
static void end_word(struct scan *scan)
{
    const int count_before = scan->count;
    bool known = scan->length <= MAX_WORD;
    for (int first = 0, end; known && first < scan->length; first = end) {
        const json_t *id = NULL;
        for (end = (int)scan->length; end > first; end--)
            if ((id = find_piece(scan, first, end)))
                break;
        known = id != NULL;
        emit(scan, (int32_t)json_integer_value(id));
    }
    if (!known) {
        scan->count = count_before;
        emit(scan, id_of(scan, "[UNK]"));
    }
    scan->length = 0;
}

/* These blocks as Hugging Face's tokenizer has them: it leaves out the first 256 of Extension E. */
static bool is_ideograph(int32_t c)
{
    return (c >= 0x3400 && c <= 0x4dbf) || (c >= 0x4e00 && c <= 0x9fff) || (c >= 0xf900 && c <= 0xfaff) ||
           (c >= 0x20000 && c <= 0x2a6df) || (c >= 0x2a700 && c <= 0x2b81f) || (c >= 0x2b920 && c <= 0x2ceaf) ||
           (c >= 0x2f800 && c <= 0x2fa1f);
}

static bool is_between(int32_t c, utf8proc_category_t first, utf8proc_category_t last)
{
    return utf8proc_category(c) >= first && utf8proc_category(c) <= last;
}

/* Spaces end a word, controls and accents vanish, and each punctuation mark or ideograph is a word by itself. */
static void add_character(struct scan *scan, int32_t c)
{
    if (c == '\t' || c == '\n' || c == '\r' || is_between(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP)) {
        end_word(scan);
        return;
    }
    if (c == 0xfffd || utf8proc_category(c) == UTF8PROC_CATEGORY_MN ||
        is_between(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO))
        return;
    bool stands_alone =
        (c < 128 && ispunct(c)) || is_between(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) || is_ideograph(c);
    if (stands_alone)
        end_word(scan);
    if (scan->length++ < MAX_WORD)
        scan->word[scan->length - 1] = utf8proc_tolower(c);
    if (stands_alone)
        end_word(scan);
}

/* The token such as [MASK] that the text begins with, or NULL. */
static const char *special_token_at(const json_t *tokenizer, const char *text)
{
    const json_t *tokens = json_object_get(tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const char *token = json_string_value(json_object_get(json_array_get(tokens, i), "content"));
        if (token && *token && strncmp(text, token, strlen(token)) == 0)
            return token;
    }
    return NULL;
}

int tokenize(const json_t *tokenizer, const char *text, int32_t *ids, int room)
{
    struct scan scan = {json_object_get(json_object_get(tokenizer, "model"), "vocab"), ids, .room = room - 1};
    emit(&scan, id_of(&scan, "[CLS]"));
    for (const char *next = text; *next;) {
        const char *special = special_token_at(tokenizer, next);
        if (special) {
            end_word(&scan);
            emit(&scan, id_of(&scan, special));
            next += strlen(special);
            continue;
        }
        int32_t c, parts[MAX_DECOMPOSITION];
        utf8proc_ssize_t bytes = utf8proc_iterate((const utf8proc_uint8_t *)next, -1, &c);
        if (bytes < 0)
            fail("the text after \"%.*s\" is not UTF-8", (int)(next - text), text);
        next += bytes;
        utf8proc_ssize_t count = utf8proc_decompose_char(c, parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
        for (int i = 0; i < count && i < MAX_DECOMPOSITION; i++)
            add_character(&scan, parts[i]);
    }
    end_word(&scan);
    ids[scan.count] = id_of(&scan, "[SEP]");
    return scan.count + 1;
}

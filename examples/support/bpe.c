#include "bpe.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

enum { MAX_PATTERNS = 8, MAX_ID = 1 << 24, ALPHABET_END = 256 + 68, NO_ID = -1, NO_MERGE = INT_MAX };

struct spelling {
    const char *text; /* NULL for a token that is not printed */
    bool is_added;    /* it is plain UTF-8; the others are in the alphabet of bytes */
};

struct tokenizer {
    const char *folder;
    json_t *file, *model, *vocabulary, *added; /* the last three are parts of the first */
    json_t *ranks;                             /* from "LEFT RIGHT" to that merge's place in the file's list */
    pcre2_code *patterns[MAX_PATTERNS];        /* each cuts the pieces that the one before it gives */
    int pattern_count;

    /* The vocabulary writes each byte as one printable character. */
    int32_t character_of[256];
    uint8_t byte_of[ALPHABET_END];

    struct spelling *spellings;
    int spelling_count;
    uint8_t unfinished[4]; /* the start of a character that is not yet printed */
    int unfinished_count;
};

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool has_type(const json_t *object, const char *type)
{
    return strcmp(text_at(object, "type"), type) == 0;
}

static bool is_on(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* ---- Reading tokenizer.json ---- */

static _Noreturn void refuse(const struct tokenizer *tokenizer, const char *part)
{
    fail("%s/tokenizer.json: its %s is not supported; the example reads byte-level BPE, as in GPT-2 and Llama 3",
         tokenizer->folder, part);
}

static void add_pattern(struct tokenizer *tokenizer, const char *pattern)
{
    int error;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &error, &offset, NULL);
    if (!code || tokenizer->pattern_count == MAX_PATTERNS)
        refuse(tokenizer, "pre_tokenizer's regular expression");
    tokenizer->patterns[tokenizer->pattern_count++] = code;
}

static void read_pre_tokenizer(struct tokenizer *tokenizer, const json_t *step)
{
    const char *pattern = text_at(json_object_get(step, "pattern"), "Regex");
    if (has_type(step, "Sequence")) {
        const json_t *steps = json_object_get(step, "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            read_pre_tokenizer(tokenizer, json_array_get(steps, i));
    } else if (has_type(step, "Digits")) {
        add_pattern(tokenizer, is_on(step, "individual_digits") ? "\\p{N}" : "\\p{N}+");
    } else if (has_type(step, "Split") && *pattern && !is_on(step, "invert") &&
               strcmp(text_at(step, "behavior"), "Isolated") == 0) {
        add_pattern(tokenizer, pattern);
    } else if (has_type(step, "ByteLevel") && !is_on(step, "add_prefix_space")) {
        if (!json_is_false(json_object_get(step, "use_regex")))
            add_pattern(tokenizer, GPT2_PATTERN);
    } else {
        refuse(tokenizer, "pre_tokenizer");
    }
}

/* A merge is written as "LEFT RIGHT", or in newer files as a list of the two. */
static void read_merges(struct tokenizer *tokenizer)
{
    const json_t *merges = json_object_get(tokenizer->model, "merges");
    tokenizer->ranks = json_object();
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        json_t *merge = json_array_get(merges, rank);
        const char *left, *right;
        char *pair;
        if (json_is_string(merge))
            pair = formatted("%s", json_string_value(merge));
        else if (json_unpack(merge, "[ss!]", &left, &right) == 0)
            pair = formatted("%s %s", left, right);
        else
            refuse(tokenizer, "list of merges");
        json_object_set_new(tokenizer->ranks, pair, json_integer((json_int_t)rank));
        free(pair);
    }
}

static void set_spelling(struct tokenizer *tokenizer, const json_t *id_field, struct spelling spelling)
{
    const json_int_t id = json_integer_value(id_field);
    if (!json_is_integer(id_field) || id < 0 || id >= MAX_ID)
        refuse(tokenizer, "numbering of tokens");
    if (id >= tokenizer->spelling_count) {
        const int old_count = tokenizer->spelling_count, count = 2 * (int)id + 1;
        tokenizer->spellings = resized(tokenizer->spellings, count, sizeof spelling);
        memset(tokenizer->spellings + old_count, 0, (count - old_count) * sizeof spelling);
        tokenizer->spelling_count = count;
    }
    tokenizer->spellings[id] = spelling;
}

static void read_spellings(struct tokenizer *tokenizer)
{
    const char *text;
    const json_t *id;
    json_object_foreach(tokenizer->vocabulary, text, id)
    {
        set_spelling(tokenizer, id, (struct spelling){text, false});
    }
    for (size_t i = 0; i < json_array_size(tokenizer->added); i++) {
        const json_t *token = json_array_get(tokenizer->added, i);
        if (is_on(token, "lstrip") || is_on(token, "rstrip") || is_on(token, "single_word"))
            refuse(tokenizer, "way of matching added tokens");
        text = is_on(token, "special") ? NULL : text_at(token, "content");
        set_spelling(tokenizer, json_object_get(token, "id"), (struct spelling){text, true});
    }
}

/* A printable byte stands for itself, and the others take the characters from U+0100 on. */
static void make_alphabet(struct tokenizer *tokenizer)
{
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        const bool is_printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        tokenizer->character_of[byte] = is_printable ? byte : spare++;
        tokenizer->byte_of[tokenizer->character_of[byte]] = (uint8_t)byte;
    }
}

struct tokenizer *open_tokenizer(const struct network *net)
{
    struct tokenizer *tokenizer = zeroed(1, sizeof *tokenizer);
    tokenizer->folder = net->folder;
    tokenizer->file = read_json(net, "tokenizer.json");
    tokenizer->model = json_object_get(tokenizer->file, "model");
    tokenizer->vocabulary = json_object_get(tokenizer->model, "vocab");
    tokenizer->added = json_object_get(tokenizer->file, "added_tokens");
    if (!json_is_array(json_object_get(tokenizer->model, "merges")) ||
        !has_type(json_object_get(tokenizer->file, "decoder"), "ByteLevel"))
        refuse(tokenizer, "kind of vocabulary");
    if (json_is_object(json_object_get(tokenizer->file, "normalizer")))
        refuse(tokenizer, "normalizer");
    read_pre_tokenizer(tokenizer, json_object_get(tokenizer->file, "pre_tokenizer"));
    read_merges(tokenizer);
    read_spellings(tokenizer);
    make_alphabet(tokenizer);
    return tokenizer;
}

void close_tokenizer(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    for (int i = 0; i < tokenizer->pattern_count; i++)
        pcre2_code_free(tokenizer->patterns[i]);
    json_decref(tokenizer->ranks);
    json_decref(tokenizer->file);
    free(tokenizer->spellings);
    free(tokenizer);
}

/* ---- From text to ids ---- */

void append_token(struct tokens *tokens, int32_t id)
{
    tokens->ids = resized(tokens->ids, tokens->count + 1, sizeof id);
    tokens->ids[tokens->count++] = id;
}

/* One part of a word. It ends where the next begins. */
struct symbol {
    const char *start;
    int rank; /* of its merge with the next */
};

static int32_t id_of(const struct tokenizer *tokenizer, const char *start, const char *end)
{
    char *text = formatted("%.*s", (int)(end - start), start);
    const json_t *id = json_object_get(tokenizer->vocabulary, text);
    free(text);
    return id ? (int32_t)json_integer_value(id) : NO_ID;
}

static void find_rank(const struct tokenizer *tokenizer, struct symbol *left)
{
    const char *start = left[0].start, *middle = left[1].start, *end = left[2].start;
    char *pair = formatted("%.*s %.*s", (int)(middle - start), start, (int)(end - middle), middle);
    const json_t *rank = json_object_get(tokenizer->ranks, pair);
    free(pair);
    left->rank = rank ? (int)json_integer_value(rank) : NO_MERGE;
}

/* Joins the pair of the lowest rank until none can be joined, and returns how many symbols are left. */
static int merge_symbols(const struct tokenizer *tokenizer, struct symbol *symbols, int count)
{
    for (int i = 0; i + 1 < count; i++)
        find_rank(tokenizer, &symbols[i]);
    while (count > 1) {
        int best = 0;
        for (int i = 1; i + 1 < count; i++)
            if (symbols[i].rank < symbols[best].rank)
                best = i;
        if (symbols[best].rank == NO_MERGE)
            break;
        count--;
        memmove(symbols + best + 1, symbols + best + 2, (count - best) * sizeof *symbols);
        if (best > 0)
            find_rank(tokenizer, &symbols[best - 1]);
        if (best + 1 < count)
            find_rank(tokenizer, &symbols[best]);
    }
    return count;
}

static void encode_word(const struct tokenizer *tokenizer, const char *word, size_t length, struct tokens *tokens)
{
    char *spelt = zeroed(2 * length + 1, 1), *end = spelt;
    struct symbol *symbols = zeroed(length + 1, sizeof *symbols); /* one more marks the end of the last */
    int count = 0;
    for (size_t i = 0; i < length; i++) {
        char *next = end + utf8proc_encode_char(tokenizer->character_of[(uint8_t)word[i]], (uint8_t *)end);
        if (id_of(tokenizer, end, next) == NO_ID)
            continue; /* Hugging Face also drops a byte that the vocabulary lacks */
        symbols[count++].start = end;
        end = next;
    }
    symbols[count].start = end;

    if (is_on(tokenizer->model, "ignore_merges") && id_of(tokenizer, spelt, end) != NO_ID) {
        append_token(tokens, id_of(tokenizer, spelt, end));
    } else {
        count = merge_symbols(tokenizer, symbols, count);
        for (int i = 0; i < count; i++)
            append_token(tokens, id_of(tokenizer, symbols[i].start, symbols[i + 1].start));
    }
    free(symbols);
    free(spelt);
}

/* Cuts the text at both ends of each match of one pattern, and hands the pieces to the next pattern. */
static void encode_piece(const struct tokenizer *tokenizer, int stage, const char *text, size_t length,
                         struct tokens *tokens)
{
    if (stage == tokenizer->pattern_count) {
        encode_word(tokenizer, text, length, tokens);
        return;
    }
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    for (size_t done = 0; done < length;) {
        const int result = pcre2_match(tokenizer->patterns[stage], (PCRE2_SPTR)text, length, done,
                                       PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, match, NULL);
        if (result < 0 && result != PCRE2_ERROR_NOMATCH)
            fail("the text cannot be cut into words: PCRE2 gives the error %d", result);
        const size_t start = result < 0 ? length : pcre2_get_ovector_pointer(match)[0];
        const size_t end = result < 0 ? length : pcre2_get_ovector_pointer(match)[1];
        if (start > done)
            encode_piece(tokenizer, stage + 1, text + done, start - done, tokens);
        if (end > start)
            encode_piece(tokenizer, stage + 1, text + start, end - start, tokens);
        done = end;
    }
    pcre2_match_data_free(match);
}

/* Returns the length of the longest added token that starts the text, or zero. */
static size_t match_added_token(const struct tokenizer *tokenizer, const char *text, int32_t *id)
{
    size_t longest = 0;
    for (size_t i = 0; i < json_array_size(tokenizer->added); i++) {
        const json_t *token = json_array_get(tokenizer->added, i);
        const char *content = text_at(token, "content");
        const size_t length = strlen(content);
        if (length > longest && strncmp(text, content, length) == 0) {
            longest = length;
            *id = (int32_t)json_integer_value(json_object_get(token, "id"));
        }
    }
    return longest;
}

void encode(const struct tokenizer *tokenizer, const char *text, struct tokens *tokens)
{
    const char *plain = text; /* where the text after the last added token starts */
    while (*text) {
        int32_t id, character;
        const size_t length = match_added_token(tokenizer, text, &id);
        if (length > 0) {
            encode_piece(tokenizer, 0, plain, text - plain, tokens);
            append_token(tokens, id);
            plain = text += length;
            continue;
        }
        const utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)text, -1, &character);
        if (bytes < 0)
            fail("the text is not UTF-8: its byte 0x%02x starts no character", (uint8_t)*text);
        text += bytes;
    }
    encode_piece(tokenizer, 0, plain, text - plain, tokens);
}

/* A post-processor's template lists special tokens, then the text, and perhaps more special tokens. */
static void encode_template_start(const struct tokenizer *tokenizer, const json_t *processor, struct tokens *tokens)
{
    const json_t *processors = json_object_get(processor, "processors"), *parts = json_object_get(processor, "single");
    for (size_t i = 0; i < json_array_size(processors); i++)
        encode_template_start(tokenizer, json_array_get(processors, i), tokens);
    const json_t *special;
    for (size_t i = 0; (special = json_object_get(json_array_get(parts, i), "SpecialToken")); i++)
        encode(tokenizer, text_at(special, "id"), tokens);
}

void encode_start(const struct tokenizer *tokenizer, struct tokens *tokens)
{
    encode_template_start(tokenizer, json_object_get(tokenizer->file, "post_processor"), tokens);
}

/* ---- From ids to text ---- */

/* Prints the bytes that wait, or the replacement character if they are no character. */
static void print_unfinished(struct tokenizer *tokenizer)
{
    int32_t character;
    if (tokenizer->unfinished_count == 0)
        return;
    if (utf8proc_iterate(tokenizer->unfinished, tokenizer->unfinished_count, &character) > 0)
        fwrite(tokenizer->unfinished, 1, tokenizer->unfinished_count, stdout);
    else
        fputs(REPLACEMENT_CHARACTER, stdout);
    tokenizer->unfinished_count = 0;
}

static void print_byte(struct tokenizer *tokenizer, uint8_t byte)
{
    const bool is_continuation = (byte & 0xc0) == 0x80;
    if (!is_continuation)
        print_unfinished(tokenizer);
    tokenizer->unfinished[tokenizer->unfinished_count++] = byte;
    if (tokenizer->unfinished_count >= utf8proc_utf8class[tokenizer->unfinished[0]])
        print_unfinished(tokenizer);
}

void print_token(struct tokenizer *tokenizer, int32_t id)
{
    if (id >= tokenizer->spelling_count || !tokenizer->spellings[id].text)
        return;
    const struct spelling spelling = tokenizer->spellings[id];
    for (const uint8_t *at = (const uint8_t *)spelling.text; *at;) {
        if (spelling.is_added) {
            print_byte(tokenizer, *at++);
            continue;
        }
        int32_t character;
        at += utf8proc_iterate(at, -1, &character); /* the JSON reader has checked it */
        print_byte(tokenizer, character < ALPHABET_END ? tokenizer->byte_of[character] : '?');
    }
    fflush(stdout);
}

void end_printing(struct tokenizer *tokenizer)
{
    print_unfinished(tokenizer);
    putchar('\n');
}

#include "config.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_SIZE = 1 << 24, REQUIRED = 0 };

/* A JSON object, with what a message needs to name its file. */
struct source {
    const char *folder, *file_name;
    json_t *json;
};

static struct source open_source(const struct network *net, const char *file_name)
{
    return (struct source){net->folder, file_name, read_json(net, file_name)};
}

static _Noreturn void refuse(const struct source *source, const char *key, const char *wanted)
{
    const char *found = json_dumps(json_object_get(source->json, key), JSON_ENCODE_ANY);
    fail("%s/%s: %s is %s, and must be %s", source->folder, source->file_name, key, found ? found : "missing", wanted);
}

/* Returns NULL for a key that is missing or null. */
static json_t *value_at(const struct source *source, const char *key)
{
    json_t *value = json_object_get(source->json, key);
    return json_is_null(value) ? NULL : value;
}

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static int64_t size_at(const struct source *source, const char *key, int64_t fallback)
{
    const json_t *value = value_at(source, key);
    const int64_t size = value ? json_integer_value(value) : fallback;
    if (size < 1 || size > MAX_SIZE)
        refuse(source, key, "a whole number from 1 to 2^24");
    return size;
}

static double number_at(const struct source *source, const char *key, double fallback)
{
    const json_t *value = value_at(source, key);
    const double number = value ? json_number_value(value) : fallback;
    if (!(number > 0))
        refuse(source, key, "a positive number");
    return number;
}

static int32_t as_id(const struct source *source, const char *key, const json_t *value, int64_t vocabulary)
{
    if (!json_is_integer(value) || json_integer_value(value) < 0 || json_integer_value(value) >= vocabulary)
        refuse(source, key, "within the vocabulary");
    return (int32_t)json_integer_value(value);
}

static int32_t id_at(const struct source *source, const char *key, int64_t vocabulary)
{
    return as_id(source, key, value_at(source, key), vocabulary);
}

/* The value is one id, a list of them, or missing. */
static struct tokens ids_at(const struct source *source, const char *key, int64_t vocabulary)
{
    const json_t *value = value_at(source, key);
    struct tokens tokens = {0};
    if (value && !json_is_array(value))
        append_token(&tokens, as_id(source, key, value, vocabulary));
    for (size_t i = 0; i < json_array_size(value); i++)
        append_token(&tokens, as_id(source, key, json_array_get(value, i), vocabulary));
    return tokens;
}

static void require_off(const struct source *source, const char *key)
{
    if (json_is_true(value_at(source, key)))
        refuse(source, key, "false for this example");
}

static void require_activation(const struct source *source, const char *key, const char *name)
{
    if (value_at(source, key) && !is_text(value_at(source, key), name))
        refuse(source, key, name);
}

static struct source open_config(const struct network *net, const char *model_type)
{
    const struct source config = open_source(net, "config.json");
    const char *found = json_string_value(value_at(&config, "model_type"));
    if (!found || strcmp(found, model_type) != 0)
        fail("%s holds a model of another architecture: its model_type is '%s', and this example runs only '%s'",
             net->folder, found ? found : "", model_type);
    return config;
}

bool has_token(const struct tokens *tokens, int32_t id)
{
    for (int i = 0; i < tokens->count; i++)
        if (tokens->ids[i] == id)
            return true;
    return false;
}

/* ---- Llama ---- */

/* Llama 3.1 slows down the pairs that turn only a few times in the context that it was first trained on. */
static double scaled_as_llama3(const struct source *rope, double frequency)
{
    const double low = number_at(rope, "low_freq_factor", REQUIRED);
    const double high = number_at(rope, "high_freq_factor", REQUIRED);
    const double turns = number_at(rope, "original_max_position_embeddings", REQUIRED) * frequency / (2 * M_PI);
    const double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
    return frequency * (kept + (1 - kept) / number_at(rope, "factor", REQUIRED));
}

/* Before version 5, transformers wrote `rope_scaling` with `rope_theta` beside it. Now both are `rope_parameters`. */
static double *read_frequencies(const struct source *config, int64_t pairs)
{
    struct source rope = *config;
    rope.json = value_at(config, value_at(config, "rope_scaling") ? "rope_scaling" : "rope_parameters");
    const double theta = number_at(&rope, "rope_theta", number_at(config, "rope_theta", 10000));
    const char *type_key = value_at(&rope, "rope_type") ? "rope_type" : "type";
    const json_t *type = value_at(&rope, type_key);

    double *frequencies = zeroed(pairs, sizeof *frequencies);
    for (int64_t pair = 0; pair < pairs; pair++) {
        frequencies[pair] = pow(theta, -(double)pair / pairs);
        if (is_text(type, "llama3"))
            frequencies[pair] = scaled_as_llama3(&rope, frequencies[pair]);
        else if (type && !is_text(type, "default"))
            refuse(&rope, type_key, "default or llama3 for the rotary embedding of this example");
    }
    return frequencies;
}

struct llama_config read_llama_config(const struct network *net)
{
    const struct source config = open_config(net, "llama");
    require_activation(&config, "hidden_act", "silu");
    require_off(&config, "attention_bias");
    require_off(&config, "mlp_bias");
    if (value_at(&config, "quantization_config"))
        fail("%s holds quantised weights, and this example reads them only in f32, f16 or bf16", net->folder);

    struct llama_config llama = {
        .layers = size_at(&config, "num_hidden_layers", REQUIRED),
        .width = size_at(&config, "hidden_size", REQUIRED),
        .inner = size_at(&config, "intermediate_size", REQUIRED),
        .vocabulary = size_at(&config, "vocab_size", REQUIRED),
        .positions = size_at(&config, "max_position_embeddings", 2048),
        .heads = size_at(&config, "num_attention_heads", REQUIRED),
        .is_tied = json_is_true(value_at(&config, "tie_word_embeddings")),
        .epsilon = number_at(&config, "rms_norm_eps", 1e-6),
    };
    llama.key_heads = size_at(&config, "num_key_value_heads", llama.heads);
    llama.head_size = size_at(&config, "head_dim", llama.width / llama.heads);
    if (llama.heads % llama.key_heads != 0)
        refuse(&config, "num_key_value_heads", "a divisor of num_attention_heads");
    llama.frequencies = read_frequencies(&config, llama.head_size / 2);

    if (has_file(net, "generation_config.json")) {
        const struct source generation = open_source(net, "generation_config.json");
        llama.ends = ids_at(&generation, "eos_token_id", llama.vocabulary);
        json_decref(generation.json);
    }
    if (llama.ends.count == 0)
        llama.ends = ids_at(&config, "eos_token_id", llama.vocabulary);
    json_decref(config.json);
    return llama;
}

void free_llama_config(struct llama_config *config)
{
    free(config->frequencies);
    free(config->ends.ids);
}

/* ---- Whisper ---- */

static struct tokens read_languages(const struct source *generation, const char *language, int64_t vocabulary)
{
    json_t *known = value_at(generation, "lang_to_id");
    char *wanted = formatted("<|%s|>", language ? language : "");
    struct tokens languages = {0};
    const char *name;
    const json_t *id;
    json_object_foreach(known, name, id)
    {
        if (!language || strcasecmp(name, wanted) == 0)
            append_token(&languages, as_id(generation, "lang_to_id", id, vocabulary));
    }
    free(wanted);
    if (language && languages.count == 0 && strcasecmp(language, "en") != 0)
        fail("--language is '%s', and must be the code of one that the model knows, such as en", language);
    return languages;
}

struct whisper_config read_whisper_config(const struct network *net, const char *language)
{
    const struct source config = open_config(net, "whisper");
    require_activation(&config, "activation_function", "gelu");
    require_off(&config, "scale_embedding");
    struct whisper_config whisper = {
        .width = size_at(&config, "d_model", REQUIRED),
        .vocabulary = size_at(&config, "vocab_size", REQUIRED),
        .mel_bins = size_at(&config, "num_mel_bins", REQUIRED),
        .encoder.layers = size_at(&config, "encoder_layers", REQUIRED),
        .encoder.heads = size_at(&config, "encoder_attention_heads", REQUIRED),
        .encoder.inner = size_at(&config, "encoder_ffn_dim", REQUIRED),
        .encoder.positions = size_at(&config, "max_source_positions", REQUIRED),
        .decoder.layers = size_at(&config, "decoder_layers", REQUIRED),
        .decoder.heads = size_at(&config, "decoder_attention_heads", REQUIRED),
        .decoder.inner = size_at(&config, "decoder_ffn_dim", REQUIRED),
        .decoder.positions = size_at(&config, "max_target_positions", REQUIRED),
    };
    json_decref(config.json);

    const struct source generation = open_source(net, "generation_config.json");
    whisper.start = id_at(&generation, "decoder_start_token_id", whisper.vocabulary);
    whisper.end = id_at(&generation, "eos_token_id", whisper.vocabulary);
    whisper.no_timestamps = id_at(&generation, "no_timestamps_token_id", whisper.vocabulary);
    whisper.first_timestamp = whisper.no_timestamps + 1;
    whisper.max_first_timestamp =
        whisper.first_timestamp + (int32_t)size_at(&generation, "max_initial_timestamp_index", whisper.vocabulary);
    whisper.suppressed = ids_at(&generation, "suppress_tokens", whisper.vocabulary);
    whisper.suppressed_first = ids_at(&generation, "begin_suppress_tokens", whisper.vocabulary);
    whisper.languages = read_languages(&generation, language, whisper.vocabulary);
    if (whisper.languages.count > 0) {
        const json_t *transcribe = json_object_get(value_at(&generation, "task_to_id"), "transcribe");
        whisper.transcribe = as_id(&generation, "task_to_id", transcribe, whisper.vocabulary);
    }
    json_decref(generation.json);
    return whisper;
}

void free_whisper_config(struct whisper_config *config)
{
    free(config->suppressed.ids);
    free(config->suppressed_first.ids);
    free(config->languages.ids);
}

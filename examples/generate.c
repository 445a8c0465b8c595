/* Answers a prompt with a Llama-style language model, such as HuggingFaceTB/SmolLM2-135M-Instruct. Run it with
 * `make generate`. The prompt goes through the layers many rows at a time, and fills the caches. Each further token is
 * one replay of one graph of fused layers, which also chooses the token and advances the position. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kiln_bundle.h"
#include "support/chat.h"
#include "support/config.h"
#include "support/decoder.h"
#include "support/matrix.h"

enum { MAX_ROWS = 256, DEFAULT_CONTEXT = 2048, DEFAULT_TOP_K = 50 };
#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"

struct options {
    int context, max_tokens, top_k;
    double temperature;
    uint64_t seed;
    bool is_raw, only_prints_ids;
    const char *perplexity_path;
    int weight_bits;
};

struct layer {
    kiln_operand attention_norm, feed_forward_norm;
    struct matrix qkv, output, gate_up, down;
    struct cache cache;
};

struct model {
    struct network *net;
    struct llama_config config;
    struct decoder decoder;
    int weight_bits;
    struct layer *layers;
    struct matrix embeddings, head;
    kiln_operand final_norm, cos, sin;
    kiln_operand ids, x, normed, qkv, attended, gate_up, gated; /* MAX_ROWS rows each, which all layers share */
    kiln_operand wide_x;                                        /* the same as x, in f32 */
};

static const kiln_operand NONE;

/* ---- Loading ---- */

static struct layer load_layer(const struct model *model)
{
    struct network *net = model->net;
    const struct llama_config *config = &model->config;
    const int bits = model->weight_bits;
    const int64_t width = config->width, inner = config->inner;
    const int64_t queries = config->heads * config->head_size, keys = config->key_heads * config->head_size;
    const struct stack qkv = {{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, {queries, keys, keys}};
    struct layer layer = {.cache = new_cache(&model->decoder)};
    layer.attention_norm = load_weights(net, "input_layernorm", "weight", net->dtype, width);
    layer.qkv = load_matrix(net, bits, width, qkv);
    layer.output = load_matrix(net, bits, queries, (struct stack){{"self_attn.o_proj"}, {width}});
    layer.feed_forward_norm = load_weights(net, "post_attention_layernorm", "weight", net->dtype, width);
    layer.gate_up = load_matrix(net, bits, width, (struct stack){{"mlp.gate_proj", "mlp.up_proj"}, {inner, inner}});
    layer.down = load_matrix(net, bits, inner, (struct stack){{"mlp.down_proj"}, {width}});
    return layer;
}

static kiln_operand new_rotary_table(const struct model *model, double (*function)(double))
{
    const int64_t pairs = model->config.head_size / 2, positions = model->decoder.capacity;
    float *values = zeroed(positions * pairs, sizeof *values);
    for (int64_t position = 0; position < positions; position++)
        for (int64_t pair = 0; pair < pairs; pair++)
            values[position * pairs + pair] = function(position * model->config.frequencies[pair]);
    const kiln_operand table = new_tensor_of(model->net, KILN_F32, positions * pairs, values);
    free(values);
    return table;
}

static void load_model(struct model *model, int64_t context)
{
    struct network *net = model->net;
    const struct llama_config *config = &model->config;
    model->decoder = (struct decoder){.net = net,
                                      .heads = config->heads,
                                      .key_heads = config->key_heads,
                                      .head_size = config->head_size,
                                      .capacity = context,
                                      .vocabulary = config->vocabulary};
    open_decoder(&model->decoder);

    const int bits = model->weight_bits;
    const int64_t width = config->width, vocabulary = config->vocabulary;
    model->embeddings = model->head =
        load_matrix(net, bits, width, (struct stack){{"model.embed_tokens"}, {vocabulary}});
    if (!config->is_tied)
        model->head = load_matrix(net, bits, width, (struct stack){{"lm_head"}, {vocabulary}});
    model->final_norm = load_weights(net, "model.norm", "weight", net->dtype, config->width);
    model->layers = zeroed(config->layers, sizeof *model->layers);
    for (int i = 0; i < config->layers; i++) {
        set_scope(net, "model.layers.%d.", i);
        model->layers[i] = load_layer(model);
    }
    model->cos = new_rotary_table(model, cos);
    model->sin = new_rotary_table(model, sin);

    model->ids = new_tensor(net, KILN_I32, MAX_ROWS);
    model->x = new_tensor(net, net->dtype, MAX_ROWS * config->width);
    model->wide_x = new_tensor(net, KILN_F32, MAX_ROWS * config->width);
    model->normed = new_tensor(net, net->dtype, MAX_ROWS * config->width);
    model->qkv = new_tensor(net, net->dtype, MAX_ROWS * model->layers[0].qkv.out);
    model->attended = new_tensor(net, net->dtype, MAX_ROWS * config->heads * config->head_size);
    model->gate_up = new_tensor(net, net->dtype, MAX_ROWS * 2 * config->inner);
    model->gated = new_tensor(net, net->dtype, MAX_ROWS * config->inner);
}

/* ---- The network, for many tokens that follow those in the caches ---- */

/* normed = x / root_mean_square(x) * gamma */
static void add_norm(const struct model *model, int64_t rows, kiln_operand gamma)
{
    kiln_norm_desc norm = kiln_norm_defaults();
    norm.kind = KILN_RMS_NORM;
    norm.rows = rows;
    norm.columns = model->config.width;
    norm.epsilon = model->config.epsilon;
    norm.x = model->x;
    norm.gamma = gamma;
    norm.y = model->normed;
    add_step(model->net, &norm.head);
}

/* The queries and the keys are neighbours in qkv, so one launch rotates both. */
static void add_rotary(const struct model *model, int64_t rows, int64_t pitch)
{
    kiln_rotary_desc rotary = kiln_rotary_defaults();
    rotary.layout = KILN_HEADS_INTERLEAVED;
    rotary.tokens = rows;
    rotary.heads = model->config.heads + model->config.key_heads;
    rotary.head_size = model->config.head_size;
    rotary.pairs = model->config.head_size / 2;
    rotary.positions = model->decoder.capacity;
    rotary.x = rotary.y = kiln_slice(model->qkv, 0, pitch);
    rotary.cos = model->cos;
    rotary.sin = model->sin;
    rotary.lengths = model->decoder.position;
    add_step(model->net, &rotary.head);
}

/* gated = silu(gate) * up */
static void add_gate(const struct model *model, int64_t rows)
{
    const int64_t inner = model->config.inner;
    kiln_swiglu_desc swiglu = kiln_swiglu_defaults();
    swiglu.rank = 2;
    swiglu.shape[0] = rows;
    swiglu.shape[1] = inner;
    swiglu.gate = kiln_slice(model->gate_up, 0, 2 * inner);
    swiglu.up = kiln_slice(model->gate_up, inner, 2 * inner);
    swiglu.y = model->gated;
    add_step(model->net, &swiglu.head);
}

static void add_cast(const struct model *model, int64_t rows, kiln_operand from, kiln_operand to)
{
    kiln_cast_desc cast = kiln_cast_defaults();
    cast.rows = rows;
    cast.columns = model->config.width;
    cast.x = from;
    cast.y = to;
    add_step(model->net, &cast.head);
}

/* x += input * transpose(matrix). Rounding that running sum at every layer would be the largest error of f16 weights,
 * so it is kept in f32. Quantised weights lose far more than that, and do without. */
static void add_to_x(const struct model *model, int64_t rows, const struct matrix *matrix, kiln_operand input)
{
    const bool is_wide = model->weight_bits == PLAIN_BITS;
    const kiln_operand sum = is_wide ? model->wide_x : model->x;
    add_linear(model->net, rows, matrix, input, sum, sum);
    if (is_wide)
        add_cast(model, rows, sum, model->x);
}

static void add_layer(const struct model *model, int64_t rows, const struct layer *layer)
{
    add_norm(model, rows, layer->attention_norm);
    add_linear(model->net, rows, &layer->qkv, model->normed, NONE, model->qkv);
    add_rotary(model, rows, layer->qkv.out);
    add_append(&model->decoder, &layer->cache, rows, model->qkv);
    add_cached_attention(&model->decoder, &layer->cache, rows, model->qkv, model->attended);
    add_to_x(model, rows, &layer->output, model->attended);

    add_norm(model, rows, layer->feed_forward_norm);
    add_linear(model->net, rows, &layer->gate_up, model->normed, NONE, model->gate_up);
    add_gate(model, rows);
    add_to_x(model, rows, &layer->down, model->gated);
}

static void add_layers(const struct model *model, int64_t rows, kiln_operand ids)
{
    add_embedding(model->net, rows, &model->embeddings, ids, model->x);
    add_cast(model, rows, model->x, model->wide_x);
    for (int i = 0; i < model->config.layers; i++)
        add_layer(model, rows, &model->layers[i]);
}

static void add_logits(const struct model *model, int64_t rows, kiln_operand logits)
{
    add_norm(model, rows, model->final_norm);
    add_linear(model->net, rows, &model->head, model->normed, NONE, logits);
}

/* ---- The same for one token. There a launch costs as much as a small matrix, so the steps are fused. ---- */

/* y = rms_norm(x) * transpose(matrix), or without a gamma just the product. The caller may set more. */
static kiln_decode_linear_desc fused_linear(const struct model *model, const struct matrix *matrix, kiln_operand x,
                                            kiln_operand gamma, kiln_operand y)
{
    kiln_decode_linear_desc linear = kiln_decode_linear_defaults();
    linear.in_features = matrix->in;
    linear.out_features = matrix->out;
    linear.epsilon = model->config.epsilon;
    linear.x = x;
    linear.gamma = gamma;
    linear.w = matrix->w;
    linear.packed = matrix->packed;
    linear.y = y;
    return linear;
}

/* The norm, the projection, the rotary embedding and the append. The queries land at the start of qkv. */
static void add_fused_qkv(const struct model *model, const struct layer *layer)
{
    kiln_decode_qkv_desc qkv = kiln_decode_qkv_defaults();
    qkv.in_features = layer->qkv.in;
    qkv.heads = model->config.heads;
    qkv.key_heads = model->config.key_heads;
    qkv.head_size = model->config.head_size;
    qkv.capacity = model->decoder.capacity;
    qkv.epsilon = model->config.epsilon;
    qkv.x = model->x;
    qkv.gamma = layer->attention_norm;
    qkv.w = layer->qkv.w;
    qkv.packed = layer->qkv.packed;
    qkv.cos = model->cos;
    qkv.sin = model->sin;
    qkv.lengths = model->decoder.position;
    qkv.k_cache = layer->cache.k;
    qkv.v_cache = layer->cache.v;
    qkv.q = model->qkv;
    add_step(model->net, &qkv.head);
}

static void add_fused_layer(const struct model *model, const struct layer *layer)
{
    add_fused_qkv(model, layer);
    add_cached_attention(&model->decoder, &layer->cache, 1, model->qkv, model->attended);

    kiln_decode_linear_desc output = fused_linear(model, &layer->output, model->attended, NONE, model->x);
    output.residual = model->x;
    add_step(model->net, &output.head);

    kiln_decode_linear_desc up = fused_linear(model, &layer->gate_up, model->x, layer->feed_forward_norm, model->gated);
    up.gated = true;
    up.out_features = model->config.inner;
    add_step(model->net, &up.head);

    kiln_decode_linear_desc down = fused_linear(model, &layer->down, model->gated, NONE, model->x);
    down.residual = model->x;
    add_step(model->net, &down.head);
}

/* The graph of one token. It ends with decoding/kernels/choose_token.lua, which sets the inputs of its next replay. */
static void capture_step(struct model *model, const struct options *options)
{
    struct decoder *decoder = &model->decoder;
    add_embedding(model->net, 1, &model->embeddings, decoder->token, model->x);
    for (int i = 0; i < model->config.layers; i++)
        add_fused_layer(model, &model->layers[i]);
    const kiln_decode_linear_desc head =
        fused_linear(model, &model->head, model->x, model->final_norm, decoder->logits);
    add_step(model->net, &head.head);
    const kiln_top_k_desc top = add_top_k(decoder, decoder->vocabulary, options->top_k);

    kiln_choose_token_desc choose = kiln_choose_token_defaults();
    choose.dtype = KILN_F32;
    choose.count = options->top_k;
    choose.logits = top.y.data;
    choose.ids = top.indices.data;
    choose.temperature = options->temperature;
    choose.seed = options->seed;
    choose.token = decoder->token.data;
    choose.position = decoder->position.data;
    add_step(model->net, &choose.head);
    decoder->step = capture_steps(model->net);
}

/* ---- Running ---- */

/* Runs the layers on the tokens from `first` on, but not on the last one, and returns how many rows of x that fills. */
static int run_rows(const struct model *model, const struct tokens *tokens, int first)
{
    const int left = tokens->count - 1 - first, rows = left < MAX_ROWS ? left : MAX_ROWS;
    seek(&model->decoder, first, tokens->ids[first]);
    check(model->net, kiln_upload(model->net->ctx, model->ids, tokens->ids + first, rows * sizeof *tokens->ids));
    add_layers(model, rows, model->ids);
    run_steps(model->net);
    return rows;
}

static void print_answer(struct model *model, const struct options *options, struct tokenizer *tokenizer,
                         const struct tokens *prompt)
{
    struct decoder *decoder = &model->decoder;
    const int last = prompt->count - 1, room = options->context - prompt->count;
    for (int first = 0; first < last;)
        first += run_rows(model, prompt, first);
    capture_step(model, options);
    seek(decoder, last, prompt->ids[last]);

    int count = 0;
    for (; count < room && count < options->max_tokens; count++) {
        const int32_t token = next_token(decoder);
        if (has_token(&model->config.ends, token))
            break;
        print_token(tokenizer, token);
    }
    end_printing(tokenizer);
    if (count == room)
        fprintf(stderr, "The answer stops here, since the context of %d tokens is full.\n", options->context);

    const int64_t steps = decoder->chosen.count;
    const safetensor saved[] = {
        as_safetensor("prompt", prompt),
        as_safetensor("chosen", &decoder->chosen),
        {"logits", "F32", 2, {steps, decoder->vocabulary}, decoder->saved_logits, steps * decoder->logits.bytes},
    };
    save_tensors(model->net, saved, 3);
}

static double log_probability(const float *logits, int64_t count, int32_t id)
{
    double max = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++)
        max = fmax(max, logits[i]);
    for (int64_t i = 0; i < count; i++)
        sum += exp(logits[i] - max);
    return logits[id] - max - log(sum);
}

/* Each token but the first is predicted from all that precede it. */
static void print_perplexity(const struct model *model, const struct tokens *text)
{
    struct network *net = model->net;
    const int64_t vocabulary = model->config.vocabulary;
    const kiln_operand device_logits = new_tensor(net, KILN_F32, MAX_ROWS * vocabulary);
    float *logits = zeroed(device_logits.bytes, 1);
    double sum = 0;
    for (int first = 0, rows; first < text->count - 1; first += rows) {
        rows = run_rows(model, text, first);
        add_logits(model, rows, device_logits);
        run_steps(net);
        check(net, kiln_download(net->ctx, logits, device_logits, rows * vocabulary * sizeof *logits));
        for (int row = 0; row < rows; row++)
            sum += log_probability(logits + row * vocabulary, vocabulary, text->ids[first + row + 1]);
    }
    free(logits);
    printf("The perplexity of %d tokens is %.4f\n", text->count, exp(-sum / (text->count - 1)));
}

/* ---- The command line ---- */

static int weight_bits_of(const char *name)
{
    if (strcmp(name, "f16") == 0)
        return PLAIN_BITS;
    if (strcmp(name, "int8") == 0)
        return 8;
    if (strcmp(name, "int4") != 0)
        fail("--weights is '%s', and must be f16, int8 or int4", name);
    return 4;
}

static struct options read_options(struct network *net, int argc, char **argv)
{
    struct options options = {.max_tokens = INT32_MAX, .temperature = NAN};
    const char *weights = "int8";
    const struct setting settings[] = {
        {"weights", "FORM", "f16, or int8 (default) or int4, to which they are rounded on loading", .text = &weights},
        {"context", "N", "tokens that the caches hold, prompt and answer together (2048)", .count = &options.context},
        {"max-tokens", "N", "end the answer after N tokens", .count = &options.max_tokens},
        {"top-k", "K", "draw among the K likeliest tokens (1, or 50 with a temperature)", .count = &options.top_k},
        {"temperature", "T", "divide the logits by T before drawing (1)", .number = &options.temperature},
        {"seed", "N", "of the draws (0)", .seed = &options.seed},
        {"raw", NULL, "continue the prompt as it is, without the chat template", .flag = &options.is_raw},
        {"ids", NULL, "only print the token ids of the prompt", .flag = &options.only_prints_ids},
        {"perplexity", "FILE", "in place of a prompt: print that of a text", .text = &options.perplexity_path},
        {"random-weights", NULL, "use seeded weights of config.json's shape, for timing", .flag = &net->is_seeded},
        {0}};
    read_command_line(net, argc, argv, &(struct command){"PROMPT", 0, 1, settings});
    options.weight_bits = weight_bits_of(weights);
    if (net->input_count > 0 && options.perplexity_path)
        fail("give a prompt or --perplexity, but not both");
    if (net->input_count == 0 && !options.perplexity_path && !net->timed_replays)
        fail("give a prompt after the model's folder, or one of --perplexity and --time");
    if (options.top_k == 0)
        options.top_k = isnan(options.temperature) ? 1 : DEFAULT_TOP_K;
    if (options.temperature == 0)
        options.top_k = 1;
    if (options.top_k == 1 || isnan(options.temperature))
        options.temperature = 1;
    return options;
}

static void fit_options(struct options *options, const struct llama_config *config)
{
    if (options->context > config->positions)
        fail("--context is %d, but the model has only %d positions", options->context, (int)config->positions);
    if (options->context == 0)
        options->context = config->positions < DEFAULT_CONTEXT ? config->positions : DEFAULT_CONTEXT;
    if (options->top_k > config->vocabulary)
        options->top_k = config->vocabulary;
}

/* The tokens of the prompt, or of the text for --perplexity. */
static struct tokens read_input(const struct network *net, const struct options *options,
                                const struct tokenizer *tokenizer)
{
    struct tokens tokens = {0};
    if (options->perplexity_path) {
        char *text = read_text(options->perplexity_path);
        const size_t mark = strlen(UTF8_BYTE_ORDER_MARK);
        encode_start(tokenizer, &tokens);
        encode(tokenizer, strncmp(text, UTF8_BYTE_ORDER_MARK, mark) == 0 ? text + mark : text, &tokens);
        free(text);
        if (tokens.count < 2)
            fail("%s is too short: a perplexity needs at least 2 tokens", options->perplexity_path);
        return tokens;
    }
    const char *prompt = net->inputs[0];
    if (options->is_raw && *prompt) {
        encode_start(tokenizer, &tokens);
        encode(tokenizer, prompt, &tokens);
    } else if (prompt[strspn(prompt, " \t\r\n")]) {
        encode_chat(net, tokenizer, prompt, &tokens);
    }
    if (tokens.count == 0)
        fail("the prompt is empty: give the model something to answer");
    return tokens;
}

static void check_input(const struct tokens *input, const struct options *options, const struct llama_config *config)
{
    if (input->count >= options->context)
        fail("the %s has %d tokens, but a context of %d takes at most %d: shorten it, or raise --context (this model "
             "allows %d)",
             options->perplexity_path ? "text" : "prompt", input->count, options->context, options->context - 1,
             (int)config->positions);
    for (int i = 0; i < input->count; i++)
        if (input->ids[i] < 0 || input->ids[i] >= config->vocabulary)
            fail("the tokenizer gives the id %d, which the model lacks: is it another model's?", input->ids[i]);
}

static void run_model(struct model *model, const struct options *options, struct tokenizer *tokenizer,
                      const struct tokens *input)
{
    struct network *net = model->net;
    check_input(input, options, &model->config);
    open_weights(net);
    open_device(net);
    load_model(model, options->context);
    close_weights(net);

    if (options->perplexity_path)
        print_perplexity(model, input);
    else if (input->count > 0)
        print_answer(model, options, tokenizer, input);
    if (net->timed_replays) {
        if (!model->decoder.step)
            capture_step(model, options);
        print_step_time(&model->decoder);
    }
    free(model->layers);
    close_decoder(&model->decoder);
    close_network(net);
}

int main(int argc, char **argv)
{
    struct network net;
    struct options options = read_options(&net, argc, argv);
    struct model model = {.net = &net, .config = read_llama_config(&net), .weight_bits = options.weight_bits};
    fit_options(&options, &model.config);

    const bool has_input = net.input_count > 0 || options.perplexity_path;
    struct tokenizer *tokenizer = has_input ? open_tokenizer(&net) : NULL;
    const struct tokens input = has_input ? read_input(&net, &options, tokenizer) : (struct tokens){0};
    if (options.only_prints_ids) {
        for (int i = 0; i < input.count; i++)
            printf("%d%c", input.ids[i], i + 1 < input.count ? ' ' : '\n');
    } else {
        run_model(&model, &options, tokenizer, &input);
    }
    free(input.ids);
    close_tokenizer(tokenizer);
    free_llama_config(&model.config);
    return EXIT_SUCCESS;
}

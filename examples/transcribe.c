/* Writes down what is said in a sound file, with a Whisper model such as openai/whisper-tiny. Run it with
 * `make transcribe`. One graph encodes a window of 30 seconds, and gives each layer of the decoder its keys and values.
 * Each token is then one replay of a second graph, which also chooses the token and advances the position. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kiln_bundle.h"
#include "support/audio.h"
#include "support/config.h"
#include "support/decoder.h"

enum { TAPS = 3, FRAMES_PER_POSITION = 2, MAX_STACKED = 3 }; /* a timestamp counts the encoder's positions */

struct options {
    const char *language;
    bool only_reads;
};

/* The tensors of the encoder, or those of the decoder for one token. Each has `rows` rows. */
struct stack {
    struct network *net;
    int64_t rows, width, heads, inner;
    kiln_operand x, normed, qkv, attended, hidden;
};

/* y = activation(x * transpose(w) + bias) + residual. Layers that read the same x run as one, side by side. */
struct linear {
    const char *names[MAX_STACKED];
    int64_t in, out;
    kiln_activation activation;
    kiln_operand residual;
};

/* The state of decoding/kernels/choose_timed_token.lua. */
struct timestamps {
    int32_t last, in_a_row;
};

struct model {
    struct network *net;
    struct whisper_config config;
    int64_t window_frames;
    bool has_timestamps; /* a sound of several windows needs them, to find where the next window starts */

    kiln_graph *encoder;
    kiln_operand spectrogram; /* [window_frames][mel_bins] */
    kiln_operand *cross;      /* for each layer of the decoder, [positions][2 * width]: keys and values side by side */

    struct decoder decoder;
    kiln_operand mask; /* [vocabulary] of f32, the bias of the logits: minus infinity for a token that is suppressed */
    kiln_operand timestamps;
};

/* ---- What the encoder and the decoder share. Each function loads the weights that it needs. ---- */

static struct stack new_stack(const struct model *model, const struct whisper_stack *sizes, int64_t rows)
{
    struct network *net = model->net;
    const int64_t width = model->config.width;
    struct stack stack = {.net = net, .rows = rows, .width = width, .heads = sizes->heads, .inner = sizes->inner};
    stack.x = new_tensor(net, net->dtype, rows * width);
    stack.normed = new_tensor(net, net->dtype, rows * width);
    stack.qkv = new_tensor(net, net->dtype, rows * 3 * width);
    stack.attended = new_tensor(net, net->dtype, rows * width);
    stack.hidden = new_tensor(net, net->dtype, rows * sizes->inner);
    return stack;
}

static void add_linear(const struct stack *stack, kiln_operand x, kiln_operand y, struct linear layer)
{
    struct network *net = stack->net;
    const int stacked = 1 + !!layer.names[1] + !!layer.names[2];
    const int64_t out = stacked * layer.out;
    float *w = zeroed(out * layer.in, sizeof *w), *bias = zeroed(out, sizeof *bias);
    for (int i = 0; i < stacked; i++) {
        read_weights(net, layer.names[i], "weight", w + i * layer.out * layer.in, layer.out * layer.in);
        if (!strstr(layer.names[i], "k_proj")) /* keys have no bias */
            read_weights(net, layer.names[i], "bias", bias + i * layer.out, layer.out);
    }
    kiln_linear_desc linear = kiln_linear_defaults();
    linear.batch = stack->rows;
    linear.in_features = layer.in;
    linear.out_features = out;
    linear.activation = layer.activation;
    linear.x = x;
    linear.w = new_tensor_of(net, net->dtype, out * layer.in, w);
    linear.bias = new_tensor_of(net, net->dtype, out, bias);
    linear.residual = layer.residual;
    linear.y = y;
    add_step(net, &linear.head);
    free(bias);
    free(w);
}

/* normed = normalise(x) */
static void add_norm(const struct stack *stack, const char *name)
{
    kiln_norm_desc norm = kiln_norm_defaults();
    norm.rows = stack->rows;
    norm.columns = stack->width;
    norm.x = stack->x;
    norm.gamma = load_weights(stack->net, name, "weight", stack->net->dtype, stack->width);
    norm.beta = load_weights(stack->net, name, "bias", stack->net->dtype, stack->width);
    norm.y = stack->normed;
    add_step(stack->net, &norm.head);
}

static void add_qkv(const struct stack *stack)
{
    const struct linear qkv = {
        {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, .in = stack->width, .out = stack->width};
    add_norm(stack, "self_attn_layer_norm");
    add_linear(stack, stack->normed, stack->qkv, qkv);
}

/* The queries in qkv see all of the `keys` rows of `kv`, each of which holds keys and then values. */
static void add_attention(const struct stack *stack, kiln_operand kv, int64_t keys)
{
    kiln_attention_desc attention = kiln_attention_defaults(stack->heads, stack->width / stack->heads);
    attention.layout = KILN_HEADS_INTERLEAVED;
    attention.queries = stack->rows;
    attention.keys = keys;
    attention.q = kiln_slice(stack->qkv, 0, 3 * stack->width);
    attention.k = kv;
    attention.v = kiln_slice(kv, stack->width, kv.pitch);
    attention.y = stack->attended;
    add_step(stack->net, &attention.head);
}

/* x += project(attended) */
static void add_output(const struct stack *stack, const char *name)
{
    add_linear(stack, stack->attended, stack->x,
               (struct linear){{name}, .in = stack->width, .out = stack->width, .residual = stack->x});
}

static void add_feed_forward(const struct stack *stack)
{
    const int64_t width = stack->width, inner = stack->inner;
    add_norm(stack, "final_layer_norm");
    add_linear(stack, stack->normed, stack->hidden, (struct linear){{"fc1"}, .in = width, .out = inner, KILN_GELU});
    add_linear(stack, stack->hidden, stack->x,
               (struct linear){{"fc2"}, .in = inner, .out = width, .residual = stack->x});
}

/* ---- The encoder ---- */

/* A convolution along time, with GELU. The caller gives it x and y. */
static kiln_conv_desc load_conv(const struct model *model, const char *name, int64_t in, int64_t stride)
{
    struct network *net = model->net;
    const int64_t out = model->config.width, count = out * in * TAPS;
    float *stored = zeroed(count, sizeof *stored), *w = zeroed(count, sizeof *w);
    read_weights(net, name, "weight", stored, count);
    for (int64_t filter = 0; filter < out; filter++)
        for (int64_t channel = 0; channel < in; channel++)
            for (int tap = 0; tap < TAPS; tap++)
                w[(filter * TAPS + tap) * in + channel] = stored[(filter * in + channel) * TAPS + tap];

    kiln_conv_desc conv = kiln_conv_defaults();
    conv.batch = 1;
    conv.in_channels = in;
    conv.out_channels = out;
    conv.window.axes = 1;
    conv.window.input[0] = model->window_frames;
    conv.window.filter[0] = TAPS;
    conv.window.stride[0] = stride;
    conv.window.pad_before[0] = conv.window.pad_after[0] = TAPS / 2;
    conv.activation = KILN_GELU;
    conv.w = new_tensor_of(net, net->dtype, count, w);
    conv.bias = load_weights(net, name, "bias", net->dtype, out);
    free(w);
    free(stored);
    return conv;
}

static void add_convolutions(const struct model *model, const struct stack *stack)
{
    struct network *net = model->net;
    set_scope(net, "model.encoder.");
    kiln_conv_desc first = load_conv(model, "conv1", model->config.mel_bins, 1);
    first.x = model->spectrogram;
    first.y = new_tensor(net, net->dtype, model->window_frames * stack->width);
    add_step(net, &first.head);

    kiln_conv_desc second = load_conv(model, "conv2", stack->width, FRAMES_PER_POSITION);
    second.x = first.y;
    second.residual = load_weights(net, "embed_positions", "weight", net->dtype, stack->rows * stack->width);
    second.residual_after = true;
    second.y = stack->x;
    add_step(net, &second.head);
}

static void capture_encoder(struct model *model)
{
    struct network *net = model->net;
    const struct whisper_config *config = &model->config;
    const int64_t width = config->width;
    const struct stack stack = new_stack(model, &config->encoder, config->encoder.positions);
    model->spectrogram = new_tensor(net, net->dtype, model->window_frames * config->mel_bins);
    add_convolutions(model, &stack);
    for (int layer = 0; layer < config->encoder.layers; layer++) {
        set_scope(net, "model.encoder.layers.%d.", layer);
        add_qkv(&stack);
        add_attention(&stack, kiln_slice(stack.qkv, width, 3 * width), stack.rows);
        add_output(&stack, "self_attn.out_proj");
        add_feed_forward(&stack);
    }
    set_scope(net, "model.encoder.");
    add_norm(&stack, "layer_norm");

    model->cross = zeroed(config->decoder.layers, sizeof *model->cross);
    for (int layer = 0; layer < config->decoder.layers; layer++) {
        set_scope(net, "model.decoder.layers.%d.encoder_attn.", layer);
        model->cross[layer] = kiln_slice(new_tensor(net, net->dtype, stack.rows * 2 * width), 0, 2 * width);
        add_linear(&stack, stack.normed, model->cross[layer],
                   (struct linear){{"k_proj", "v_proj"}, .in = width, .out = width});
    }
    model->encoder = capture_steps(net);
}

/* ---- The decoder ---- */

/* y = the row of a table that `id` names. Returns the table. */
static kiln_operand add_lookup(const struct stack *stack, const char *name, int64_t rows, kiln_operand id,
                               kiln_operand y)
{
    kiln_embedding_desc embedding = kiln_embedding_defaults();
    embedding.count = 1;
    embedding.vocabulary = rows;
    embedding.features = stack->width;
    embedding.ids = id;
    embedding.w = load_weights(stack->net, name, "weight", stack->net->dtype, rows * stack->width);
    embedding.y = y;
    add_step(stack->net, &embedding.head);
    return embedding.w;
}

/* x = the token's embedding + the position's. Returns the table of the tokens, which also gives the logits. */
static kiln_operand add_embeddings(const struct decoder *decoder, const struct stack *stack)
{
    const kiln_operand table = add_lookup(stack, "embed_tokens", decoder->vocabulary, decoder->token, stack->x);
    add_lookup(stack, "embed_positions", decoder->capacity, decoder->position, stack->normed);
    kiln_binary_desc add = kiln_binary_defaults();
    add.kind = KILN_ADD;
    add.rank = 1;
    add.shape[0] = add.b_shape[0] = stack->width;
    add.a = add.y = stack->x;
    add.b = stack->normed;
    add_step(stack->net, &add.head);
    return table;
}

static void add_decoder_layer(const struct model *model, const struct stack *stack, kiln_operand cross)
{
    const struct cache cache = new_cache(&model->decoder);
    add_qkv(stack);
    add_append(&model->decoder, &cache, 1, stack->qkv);
    add_cached_attention(&model->decoder, &cache, 1, stack->qkv, stack->attended);
    add_output(stack, "self_attn.out_proj");

    add_norm(stack, "encoder_attn_layer_norm");
    add_linear(stack, stack->normed, stack->qkv,
               (struct linear){{"encoder_attn.q_proj"}, .in = stack->width, .out = stack->width});
    add_attention(stack, cross, model->config.encoder.positions);
    add_output(stack, "encoder_attn.out_proj");
    add_feed_forward(stack);
}

static void add_choice(const struct model *model, const struct stack *stack, kiln_operand embeddings)
{
    const struct decoder *decoder = &model->decoder;
    kiln_linear_desc logits = kiln_linear_defaults();
    logits.batch = 1;
    logits.in_features = stack->width;
    logits.out_features = decoder->vocabulary;
    logits.x = stack->normed;
    logits.w = embeddings;
    logits.bias = model->mask;
    logits.y = decoder->logits;
    add_step(model->net, &logits.head);

    kiln_choose_timed_token_desc choose = kiln_choose_timed_token_defaults();
    choose.dtype = KILN_F32;
    choose.vocabulary = decoder->vocabulary;
    choose.first_special = model->has_timestamps ? model->config.end : decoder->vocabulary;
    choose.first_timestamp = model->has_timestamps ? model->config.first_timestamp : decoder->vocabulary;
    const kiln_top_k_desc text = add_top_k(decoder, choose.first_special, 1);
    choose.logits = decoder->logits.data;
    choose.text_logit = text.y.data;
    choose.text_id = text.indices.data;
    choose.token = decoder->token.data;
    choose.position = decoder->position.data;
    choose.timestamps = model->timestamps.data;
    add_step(model->net, &choose.head);
}

static void capture_step(struct model *model)
{
    struct network *net = model->net;
    const struct whisper_config *config = &model->config;
    const struct stack stack = new_stack(model, &config->decoder, 1);
    model->decoder = (struct decoder){.net = net,
                                      .heads = stack.heads,
                                      .key_heads = stack.heads,
                                      .head_size = stack.width / stack.heads,
                                      .capacity = config->decoder.positions,
                                      .vocabulary = config->vocabulary};
    open_decoder(&model->decoder);
    model->mask = new_tensor(net, KILN_F32, config->vocabulary);
    model->timestamps = new_tensor(net, KILN_I32, sizeof(struct timestamps) / sizeof(int32_t));

    set_scope(net, "model.decoder.");
    const kiln_operand embeddings = add_embeddings(&model->decoder, &stack);
    for (int layer = 0; layer < config->decoder.layers; layer++) {
        set_scope(net, "model.decoder.layers.%d.", layer);
        add_decoder_layer(model, &stack, model->cross[layer]);
    }
    set_scope(net, "model.decoder.");
    add_norm(&stack, "layer_norm");
    add_choice(model, &stack, embeddings);
    model->decoder.step = capture_steps(net);
}

/* ---- Transcribing, by the rules of transformers' generate ---- */

enum choice { LANGUAGE, FIRST_TOKEN, LATER_TOKEN };

static bool is_allowed(const struct model *model, enum choice choice, int32_t id)
{
    const struct whisper_config *config = &model->config;
    if (choice == LANGUAGE)
        return has_token(&config->languages, id);
    if (has_token(&config->suppressed, id) || (choice == FIRST_TOKEN && has_token(&config->suppressed_first, id)))
        return false;
    if (model->has_timestamps && choice == FIRST_TOKEN)
        return id >= config->first_timestamp && id <= config->max_first_timestamp;
    return !model->has_timestamps || id != config->no_timestamps;
}

static void set_mask(const struct model *model, enum choice choice)
{
    float *mask = zeroed(model->mask.bytes, 1);
    for (int32_t id = 0; id < model->config.vocabulary; id++)
        mask[id] = is_allowed(model, choice, id) ? 0 : -INFINITY;
    upload_floats(model->net, model->mask, mask);
    free(mask);
}

/* A window starts as if a segment had just ended at its first timestamp. */
static void reset_timestamps(const struct model *model)
{
    struct timestamps state = {(int32_t)model->config.vocabulary, 0}; /* none can follow that */
    if (model->has_timestamps)
        state = (struct timestamps){model->config.first_timestamp, 1};
    check(model->net, kiln_upload(model->net->ctx, model->timestamps, &state, sizeof state));
}

/* Runs one step on a token of the program's choosing. */
static int32_t token_after(struct model *model, int32_t position, int32_t token)
{
    reset_timestamps(model);
    seek(&model->decoder, position, token);
    return next_token(&model->decoder);
}

static void encode_window(const struct model *model, const struct spectrogram *spectrogram, int64_t first_frame)
{
    const int64_t left = spectrogram->frames - first_frame, bins = spectrogram->bins;
    const int64_t frames = left < model->window_frames ? left : model->window_frames;
    float *window = zeroed(model->window_frames * bins, sizeof *window);
    memcpy(window, spectrogram->values + first_frame * bins, frames * bins * sizeof *window);
    upload_floats(model->net, model->spectrogram, window);
    free(window);
    check(model->net, kiln_graph_launch(model->net->ctx, model->encoder));
}

/* The tokens that start every window. The language is detected in the window that has just been encoded. */
static struct tokens make_prompt(struct model *model)
{
    const struct whisper_config *config = &model->config;
    struct tokens prompt = {0};
    append_token(&prompt, config->start);
    if (config->languages.count > 0) {
        set_mask(model, LANGUAGE);
        append_token(&prompt, token_after(model, 0, config->start));
        append_token(&prompt, config->transcribe);
    }
    if (!model->has_timestamps)
        append_token(&prompt, config->no_timestamps);
    return prompt;
}

/* Prints the tokens from `first` up to `limit`, apart from timestamps. */
static void print_text(const struct model *model, struct tokenizer *tokenizer, const struct tokens *tokens, int first,
                       int limit)
{
    for (int i = first; i < limit; i++)
        if (tokens->ids[i] < model->config.first_timestamp)
            print_token(tokenizer, tokens->ids[i]);
}

/* Decodes the window that has been encoded, prints its text, and returns by how many frames to move on.
 * Two timestamps in a row part two segments. If the window ends inside a later segment, the next starts with that. */
static int64_t decode_window(struct model *model, struct tokenizer *tokenizer, const struct tokens *prompt)
{
    const int32_t first_timestamp = model->config.first_timestamp;
    int32_t token = 0;
    set_mask(model, FIRST_TOKEN);
    for (int i = 0; i < prompt->count; i++)
        token = token_after(model, i, prompt->ids[i]);
    set_mask(model, LATER_TOKEN);

    struct tokens tokens = {0};
    int printed = 0, in_a_row = 0;
    int64_t finished_frames = 0;
    while (token != model->config.end) {
        append_token(&tokens, token);
        in_a_row = model->has_timestamps && token >= first_timestamp ? in_a_row + 1 : 0;
        if (in_a_row == 2)
            finished_frames = (tokens.ids[tokens.count - 2] - first_timestamp) * FRAMES_PER_POSITION;
        if (in_a_row > 0 || !model->has_timestamps) {
            print_text(model, tokenizer, &tokens, printed, tokens.count);
            printed = tokens.count;
        }
        if (prompt->count + tokens.count >= model->decoder.capacity)
            break;
        token = next_token(&model->decoder);
    }
    const bool is_whole = finished_frames == 0 || in_a_row == 1;
    if (is_whole)
        print_text(model, tokenizer, &tokens, printed, tokens.count);
    free(tokens.ids);
    return is_whole ? model->window_frames : finished_frames;
}

/* What --save writes beside the decoder's own record. */
struct record {
    struct tokens prompt;
    struct tokens first_frames, first_steps; /* of each window; its first step is that on the prompt's first token */
};

static struct record print_transcript(struct model *model, const struct spectrogram *spectrogram)
{
    struct tokenizer *tokenizer = open_tokenizer(model->net);
    struct record record = {0};
    for (int64_t frame = 0; frame < spectrogram->frames;) {
        encode_window(model, spectrogram, frame);
        if (frame == 0)
            record.prompt = make_prompt(model);
        append_token(&record.first_frames, (int32_t)frame);
        append_token(&record.first_steps, model->decoder.chosen.count);
        frame += decode_window(model, tokenizer, &record.prompt);
    }
    end_printing(tokenizer);
    close_tokenizer(tokenizer);
    return record;
}

static void print_times(struct model *model)
{
    float *silence = zeroed(model->window_frames * model->config.mel_bins, sizeof *silence);
    upload_floats(model->net, model->spectrogram, silence);
    free(silence);
    print_time(model->net, "Encoding a window takes %.3f ms", time_graph(model->net, model->encoder) * 1e3);
    set_mask(model, LATER_TOKEN);
    reset_timestamps(model);
    print_step_time(&model->decoder);
}

static void save_run(const struct model *model, const struct sound *sound, const struct spectrogram *spectrogram,
                     const struct record *record)
{
    const int64_t frames = spectrogram->frames, bins = spectrogram->bins;
    const struct decoder *decoder = &model->decoder;
    const int64_t steps = decoder->chosen.count;
    const safetensor saved[] = {
        {"samples", "F32", 1, {sound->count}, sound->samples, sound->count * sizeof(float)},
        {"spectrogram", "F32", 2, {frames, bins}, spectrogram->values, frames * bins * sizeof(float)},
        {"logits", "F32", 2, {steps, decoder->vocabulary}, decoder->saved_logits, steps * decoder->logits.bytes},
        as_safetensor("chosen", &decoder->chosen),
        as_safetensor("prompt", &record->prompt),
        as_safetensor("first_frames", &record->first_frames),
        as_safetensor("first_steps", &record->first_steps),
    };
    save_tensors(model->net, saved, sizeof saved / sizeof *saved);
}

/* ---- The command line ---- */

static struct options read_options(struct network *net, int argc, char **argv)
{
    struct options options = {0};
    const struct setting settings[] = {
        {"language", "CODE", "such as en or de; otherwise it is detected", .text = &options.language},
        {"spectrogram", NULL, "stop once the spectrogram is made, for --save", .flag = &options.only_reads},
        {0}};
    read_command_line(net, argc, argv, &(struct command){"AUDIO_FILE", 0, 1, settings});
    if (net->input_count == 0 && !net->timed_replays)
        fail("give a sound file after the model's folder, or --time");
    return options;
}

int main(int argc, char **argv)
{
    struct network net;
    const struct options options = read_options(&net, argc, argv);
    const struct sound sound = net.input_count > 0 ? read_sound(net.inputs[0]) : (struct sound){0};
    struct model model = {.net = &net, .config = read_whisper_config(&net, options.language)};
    model.window_frames = model.config.encoder.positions * FRAMES_PER_POSITION;
    const struct spectrogram spectrogram = log_mel_spectrogram(&sound, model.config.mel_bins, model.window_frames);
    model.has_timestamps = spectrogram.frames > model.window_frames;

    struct record record = {0};
    if (options.only_reads) {
        save_run(&model, &sound, &spectrogram, &record);
    } else {
        open_weights(&net);
        open_device(&net);
        capture_encoder(&model);
        capture_step(&model);
        if (net.input_count > 0)
            record = print_transcript(&model, &spectrogram);
        if (net.timed_replays)
            print_times(&model);
        save_run(&model, &sound, &spectrogram, &record);
        check(&net, kiln_graph_free(net.ctx, model.encoder));
        close_decoder(&model.decoder);
        close_network(&net);
    }
    free(record.prompt.ids);
    free(record.first_frames.ids);
    free(record.first_steps.ids);
    free(model.cross);
    free(spectrogram.values);
    free(sound.samples);
    free_whisper_config(&model.config);
    return EXIT_SUCCESS;
}

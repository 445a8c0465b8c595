/* Says how alike sentences are, with the weights of sentence-transformers/all-MiniLM-L6-v2. Run it with
 * `make similarity`. A layer is seven calls: one projection gives Q, K and V, which attention reads where they lie. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/network.h"
#include "support/wordpiece.h"

enum { LAYERS = 6, WIDTH = 384, HEADS = 12, INNER = 1536, VOCABULARY = 30522, POSITIONS = 512, TOKEN_TYPES = 2 };
enum { MAX_TOKENS = 256, MAX_BATCH = 8 };

/* The inputs of one forward pass: `size` sentences, padded to `length` tokens. Each tensor is [size][length]. */
struct batch {
    int64_t size, length, tokens;
    kiln_operand ids;
    kiln_operand mask;    /* 0 for a token, minus infinity for padding */
    kiln_operand pooling; /* 1 / the sentence's length for a token, 0 for padding */
};

/* Layers that read the same x run as one, with their weights stacked and their outputs side by side. */
struct linear {
    const char *names[3];
    int64_t in, out;
    kiln_activation activation;
};

static kiln_operand load_stacked(struct network *net, const char **names, int stacked, const char *part, int64_t each)
{
    float *values = zeroed(stacked * each, sizeof *values);
    for (int i = 0; i < stacked; i++)
        read_weights(net, names[i], part, values + i * each, each);
    kiln_operand tensor = new_tensor(net, net->dtype, stacked * each);
    upload_floats(net, tensor, values);
    free(values);
    return tensor;
}

static kiln_operand add_linear(struct network *net, const struct batch *batch, kiln_operand x, struct linear layer)
{
    const int stacked = 1 + !!layer.names[1] + !!layer.names[2];
    kiln_linear_desc linear = kiln_linear_defaults();
    linear.batch = batch->tokens;
    linear.in_features = layer.in;
    linear.out_features = stacked * layer.out;
    linear.activation = layer.activation;
    linear.x = x;
    linear.w = load_stacked(net, layer.names, stacked, "weight", layer.out * layer.in);
    linear.bias = load_stacked(net, layer.names, stacked, "bias", layer.out);
    linear.y = new_tensor(net, net->dtype, batch->tokens * linear.out_features);
    add_step(net, &linear.head);
    return linear.y;
}

/* x = normalise(x + residual) */
static void add_norm(struct network *net, const struct batch *batch, kiln_operand x, kiln_operand residual,
                     const char *layer)
{
    kiln_norm_desc norm = kiln_norm_defaults();
    norm.rows = batch->tokens;
    norm.columns = WIDTH;
    norm.epsilon = 1e-12;
    norm.x = norm.y = x;
    norm.residual = residual;
    norm.gamma = load_weights(net, layer, "weight", net->dtype, WIDTH);
    norm.beta = load_weights(net, layer, "bias", net->dtype, WIDTH);
    add_step(net, &norm.head);
}

static kiln_operand add_attention(struct network *net, const struct batch *batch, kiln_operand qkv)
{
    kiln_attention_desc attention = kiln_attention_defaults(HEADS, WIDTH / HEADS);
    attention.layout = KILN_HEADS_INTERLEAVED;
    attention.batch = batch->size;
    attention.queries = attention.keys = batch->length;
    attention.q = kiln_slice(qkv, 0, 3 * WIDTH);
    attention.k = kiln_slice(qkv, WIDTH, 3 * WIDTH);
    attention.v = kiln_slice(qkv, 2 * WIDTH, 3 * WIDTH);
    attention.mask = batch->mask;
    attention.y = new_tensor(net, net->dtype, batch->tokens * WIDTH);
    add_step(net, &attention.head);
    return attention.y;
}

static void add_layer(struct network *net, const struct batch *batch, kiln_operand x)
{
    const struct linear projection = {
        {"attention.self.query", "attention.self.key", "attention.self.value"}, .in = WIDTH, .out = WIDTH};
    kiln_operand y = add_attention(net, batch, add_linear(net, batch, x, projection));
    y = add_linear(net, batch, y, (struct linear){{"attention.output.dense"}, .in = WIDTH, .out = WIDTH});
    add_norm(net, batch, x, y, "attention.output.LayerNorm");
    y = add_linear(net, batch, x, (struct linear){{"intermediate.dense"}, .in = WIDTH, .out = INNER, KILN_GELU});
    y = add_linear(net, batch, y, (struct linear){{"output.dense"}, .in = INNER, .out = WIDTH});
    add_norm(net, batch, x, y, "output.LayerNorm");
}

/* Adds the first `rows` of a table to each sentence: one for each token, or one for all. */
static void add_table(struct network *net, const struct batch *batch, kiln_operand x, kiln_operand table, int64_t rows)
{
    kiln_binary_desc add = kiln_binary_defaults();
    add.kind = KILN_ADD;
    add.rank = 3;
    memcpy(add.shape, (int64_t[]){batch->size, batch->length, WIDTH}, 3 * sizeof(int64_t));
    memcpy(add.b_shape, (int64_t[]){1, rows, WIDTH}, 3 * sizeof(int64_t));
    add.a = add.y = x;
    add.b = table;
    add_step(net, &add.head);
}

static kiln_operand add_embeddings(struct network *net, const struct batch *batch)
{
    set_scope(net, "embeddings.");
    kiln_embedding_desc words = kiln_embedding_defaults();
    words.count = batch->tokens;
    words.vocabulary = VOCABULARY;
    words.features = WIDTH;
    words.ids = batch->ids;
    words.w = load_weights(net, "word_embeddings", "weight", net->dtype, VOCABULARY * WIDTH);
    words.y = new_tensor(net, net->dtype, batch->tokens * WIDTH);
    add_step(net, &words.head);

    kiln_operand types = load_weights(net, "token_type_embeddings", "weight", net->dtype, TOKEN_TYPES * WIDTH);
    kiln_operand positions = load_weights(net, "position_embeddings", "weight", net->dtype, POSITIONS * WIDTH);
    add_table(net, batch, words.y, types, 1);
    add_table(net, batch, words.y, positions, batch->length);
    add_norm(net, batch, words.y, (kiln_operand){0}, "LayerNorm");
    return words.y;
}

/* Returns [size][WIDTH]. The mean over a sentence's tokens is a product, so that one graph serves any lengths. */
static kiln_operand add_encoder(struct network *net, const struct batch *batch)
{
    kiln_operand x = add_embeddings(net, batch);
    for (int layer = 0; layer < LAYERS; layer++) {
        set_scope(net, "encoder.layer.%d.", layer);
        add_layer(net, batch, x);
    }
    kiln_matmul_desc mean = kiln_matmul_defaults();
    mean.batch = batch->size;
    mean.m = 1;
    mean.n = WIDTH;
    mean.k = batch->length;
    mean.a = batch->pooling;
    mean.b = x;
    mean.y = new_tensor(net, net->dtype, batch->size * WIDTH);
    add_step(net, &mean.head);
    return mean.y;
}

static void upload_batch(struct network *net, const struct batch *batch, int32_t (*ids)[MAX_TOKENS], const int *lengths)
{
    int32_t packed[MAX_BATCH * MAX_TOKENS];
    float mask[MAX_BATCH * MAX_TOKENS], pooling[MAX_BATCH * MAX_TOKENS];
    for (int64_t i = 0; i < batch->tokens; i++) {
        int64_t sentence = i / batch->length, token = i % batch->length;
        packed[i] = ids[sentence][token];
        mask[i] = token < lengths[sentence] ? 0 : -INFINITY;
        pooling[i] = token < lengths[sentence] ? 1.0f / lengths[sentence] : 0;
    }
    check(net, kiln_upload(net->ctx, batch->ids, packed, batch->ids.bytes));
    upload_floats(net, batch->mask, mask);
    upload_floats(net, batch->pooling, pooling);
}

static double dot(const float *a, const float *b)
{
    double sum = 0;
    for (int i = 0; i < WIDTH; i++)
        sum += a[i] * b[i];
    return sum;
}

static void print_cosines(char **sentences, float (*embeddings)[WIDTH], int count)
{
    for (int row = 0; row < count; row++) {
        for (int column = 0; column < count; column++) {
            const float *a = embeddings[row], *b = embeddings[column];
            printf("%6.2f", dot(a, b) / sqrt(dot(a, a) * dot(b, b)));
        }
        printf("  %s\n", sentences[row]);
    }
}

int main(int argc, char **argv)
{
    struct network net;
    open_network(&net, argc, argv, "SENTENCE");
    const int count = net.input_count, room = count + MAX_BATCH; /* empty sentences fill up the last batch */
    int32_t(*ids)[MAX_TOKENS] = zeroed(room, sizeof *ids);
    int *lengths = zeroed(room, sizeof *lengths);
    float(*embeddings)[WIDTH] = zeroed(room, sizeof *embeddings);

    struct batch batch = {.size = count < MAX_BATCH ? count : MAX_BATCH};
    json_t *tokenizer = read_json(&net, "tokenizer.json");
    for (int i = 0; i < count; i++) {
        lengths[i] = tokenize(tokenizer, net.inputs[i], ids[i], MAX_TOKENS);
        batch.length = lengths[i] > batch.length ? lengths[i] : batch.length;
    }
    json_decref(tokenizer);
    batch.tokens = batch.size * batch.length;
    batch.ids = new_tensor(&net, KILN_I32, batch.tokens);
    batch.mask = new_tensor(&net, net.dtype, batch.tokens);
    batch.pooling = new_tensor(&net, net.dtype, batch.tokens);
    kiln_operand output = add_encoder(&net, &batch);

    for (int64_t first = 0; first < count; first += batch.size) {
        upload_batch(&net, &batch, ids + first, lengths + first);
        forward(&net);
        download_floats(&net, (float *)(embeddings + first), output);
    }
    print_cosines(net.inputs, embeddings, count);

    const safetensor saved[] = {
        {"ids", "I32", 2, {count, MAX_TOKENS}, ids, count * sizeof *ids},
        {"embeddings", "F32", 2, {count, WIDTH}, embeddings, count * sizeof *embeddings},
    };
    save_tensors(&net, saved, 2);
    free(embeddings);
    free(lengths);
    free(ids);
    close_network(&net);
    return EXIT_SUCCESS;
}

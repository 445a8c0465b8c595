/* What the examples share: a network is an array of descriptors, captured once as a CUDA graph and then replayed.
 * Any failure prints its cause and exits with its kiln_status. */
#ifndef EXAMPLES_NETWORK_H
#define EXAMPLES_NETWORK_H

#include <jansson.h>

#include "kiln.h"
#include "safetensors/safetensors.h"

struct network {
    const char *folder; /* of the model's files */
    char **inputs;      /* the rest of the command line */
    int input_count;
    const char *record_path, *layers_path, *save_path;
    int timed_replays;

    kiln_context *ctx;
    kiln_dtype dtype;
    safetensors *shards; /* the files of weights */
    int shard_count;
    bool is_seeded; /* the weights are pseudo-random numbers, and no file is read */
    char scope[64];
    kiln_head **steps;
    kiln_operand *buffers;
    int step_count, buffer_count;
    kiln_graph *graph;
};

/* ---- Opening ---- */

/* Reads the command line, whose usage calls the inputs `input_name`, and opens the weights and the device. */
void open_network(struct network *net, int argc, char **argv, const char *input_name);
void close_network(struct network *net);

/* An option of the command line. Exactly one of its pointers is set, and receives the value. */
struct setting {
    const char *name, *argument, *help;
    const char **text;
    int *count;     /* a whole number from 1 on */
    double *number; /* from 0 on */
    uint64_t *seed;
    bool *flag; /* takes no argument */
};

struct command {
    const char *inputs; /* as the usage shows them, after the model's folder */
    int min_inputs, max_inputs;
    const struct setting *settings; /* the program's own, up to one without a name */
};

/* The parts of open_network, for a program that has options of its own. The first one initialises `net`. */
void read_command_line(struct network *net, int argc, char **argv, const struct command *command);
void open_weights(struct network *net);
void open_device(struct network *net);
void close_weights(struct network *net);

/* ---- Building ---- */

/* Device memory that lasts as long as the network. */
kiln_operand new_tensor(struct network *net, kiln_dtype dtype, int64_t count);
kiln_operand new_tensor_of(struct network *net, kiln_dtype dtype, int64_t count, const float *values);

/* Weights are named SCOPE LAYER.PART, as in "layer1.0." "conv1" "weight". They are `count` numbers in f32, f16 or bf16,
 * in model.safetensors or in the shards that model.safetensors.index.json lists. */
__attribute__((format(printf, 2, 3))) void set_scope(struct network *net, const char *format, ...);
void read_weights(struct network *net, const char *layer, const char *part, float *values, int64_t count);
kiln_operand load_weights(struct network *net, const char *layer, const char *part, kiln_dtype dtype, int64_t count);

/* Prepares any descriptor and appends a copy. */
void add_step(struct network *net, const kiln_head *desc);

/* ---- Running ---- */

/* Both convert between the host's floats and the tensor's f16 or f32, and copy the whole tensor. */
void upload_floats(struct network *net, kiln_operand to, const float *values);
void download_floats(struct network *net, float *values, kiln_operand from);

/* Each takes the steps that were added since the last such call: to run them once, or to make a graph of them. */
void run_steps(struct network *net);
kiln_graph *capture_steps(struct network *net);

/* For a network of one graph: captures it the first time, and replays it. */
void forward(struct network *net);

/* The mean seconds of the replays that --time asks for. */
double time_graph(struct network *net, kiln_graph *graph);

/* Prints a sentence about a time, and ends it with the device and with how far that time can be trusted. */
__attribute__((format(printf, 2, 3))) void print_time(const struct network *net, const char *format, ...);

/* Writes the file that --save names, if it was given. */
void save_tensors(const struct network *net, const safetensor *tensors, size_t count);

/* ---- Odds and ends ---- */

__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
void check(const struct network *net, kiln_status status);
void *zeroed(size_t count, size_t size);
void *resized(void *memory, size_t count, size_t size);
float from_f16(uint16_t bits);

/* The caller frees what these two return. */
__attribute__((format(printf, 1, 2))) char *formatted(const char *format, ...);
char *read_text(const char *path);

/* These two look in the model's folder. */
bool has_file(const struct network *net, const char *file_name);
json_t *read_json(const struct network *net, const char *file_name);

#endif

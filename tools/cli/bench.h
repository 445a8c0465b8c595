/* The parts of kiln bench. Functions that return an int return an exit status. */
#ifndef KILN_CLI_BENCH_H
#define KILN_CLI_BENCH_H

#include "commands.h"
#include "json.h"

enum { MAX_LAYER_LINE = 512 };

/* layers.c. One line of a list: a name, an operation, and its words. */
struct layer {
    struct layer *next;
    char line[MAX_LAYER_LINE], *words[MAX_LAYER_LINE / 2];
    const char *name;
    struct problem problem;
    kiln_operand buffers[MAX_OPERANDS];
};

int read_layers(const char *path, struct layer **layers); /* free them whatever the result */
void free_layers(struct layer *layers);
int fill_layer(kiln_context *ctx, struct layer *layer); /* with random data; empty it whatever the result */
void empty_layer(kiln_context *ctx, struct layer *layer);

/* timing.c */
double wall_seconds(void);

/* A time as it is reported: null in a rehearsal, where it is the simulator's. */
json_t *reported_time(double seconds, const struct options *options);

/* Adds to `report` the time of the chosen kernels, and of every variant that applies. */
int time_layer(kiln_context *ctx, const struct problem *p, const struct options *options, json_t *report);

#endif

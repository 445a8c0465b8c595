/* The tool's commands on a model. Functions that return an int return an exit status. */
#ifndef KILN_CLI_MODEL_COMMANDS_H
#define KILN_CLI_MODEL_COMMANDS_H

#include "cli/commands.h"

/* What the command line asks of a model. */
struct request {
    struct options options; /* with `kernels` set to the scratch folder */
    const char *source;     /* an ONNX file, a manifest, or a model that is compiled already */
    const char *inputs_path;
    safetensors inputs;                                                      /* empty if there is no such file */
    const char *precision, *weights, *optimise, *model, *shapes, *tolerance; /* the KEY=VALUE words; NULL if absent */
    kiln_device device;
    const char *scratch; /* a folder that lasts as long as the command */
};

struct model_command;

/* Whether a path is that of a model, and not of tensors or a list of layers. Its ending decides. */
bool names_a_model(const char *path);
bool has_ending(const char *path, const char *ending);

const struct model_command *find_model_command(const char *name); /* NULL if there is none */
int run_model_command(const struct model_command *command, const struct options *options);

int model_run(const struct request *request);
int model_explain(const struct request *request);
int model_bench(const struct request *request);
int model_tune(const struct request *request);
int model_check(const struct request *request);

#endif

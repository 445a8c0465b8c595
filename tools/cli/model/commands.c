/* Reads the command line of a command on a model, and gives the command its inputs and a scratch folder. */
#include "commands.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "probe.h"
#include "scratch.h"

struct model_command {
    const char *name;
    int (*run)(const struct request *request);
    bool needs_inputs;
    bool times;        /* so it never falls back to the simulator */
    const char *takes; /* its options and keys beside those that all have, each with a space on either side */
};

static const char common_options[] = " --sim --gpu --shape optimise model shapes ";

static const struct model_command commands[] = {
    {"run", model_run, true, false, " precision weights -o --profile "},
    {"explain", model_explain, false, false, " precision weights --json "},
    {"bench", model_bench, false, true, " precision weights --json --trace --rehearse "},
    {"tune", model_tune, false, true, " precision weights -o --json --rehearse --time-limit "},
    {"check", model_check, true, false, " precision tolerance "},
};

bool has_ending(const char *path, const char *ending)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

bool names_a_model(const char *path)
{
    return has_ending(path, ".onnx") || has_ending(path, ".lua") || has_ending(path, ".so");
}

const struct model_command *find_model_command(const char *name)
{
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

static int require_taken(const struct model_command *command, const char *name)
{
    char word[KEY_SIZE];
    snprintf(word, sizeof word, " %s ", name);
    if (strstr(common_options, word) || strstr(command->takes, word))
        return EXIT_SUCCESS;
    return complain(EXIT_BAD_INPUT, "for a model, %s does not take %s; see kiln --help", command->name, name);
}

static int check_options(const struct model_command *command, const struct options *options)
{
    const struct {
        const char *name;
        bool is_given;
    } given[] = {
        {"-o", options->output},           {"--profile", options->profile},
        {"--json", options->json},         {"--trace", options->trace},
        {"--rehearse", options->rehearse}, {"--time-limit", options->time_limit},
        {"--variant", options->variant},   {"--record", options->record},
        {"--layer", options->layer_count}, {"--chosen", options->chosen_only},
        {"--save", options->save},
    };
    for (size_t i = 0; i < sizeof given / sizeof *given; i++)
        if (given[i].is_given && require_taken(command, given[i].name))
            return EXIT_BAD_INPUT;
    return EXIT_SUCCESS;
}

/* A word is KEY=VALUE, or else the file of inputs, whose name may hold an equals sign too. */
static int read_word(struct request *request, const struct model_command *command, const char *word)
{
    const struct {
        const char *key, **value;
    } keys[] = {
        {"precision", &request->precision}, {"optimise", &request->optimise},   {"model", &request->model},
        {"shapes", &request->shapes},       {"tolerance", &request->tolerance}, {"weights", &request->weights},
    };
    size_t length = strcspn(word, "=");
    if (!word[length] || has_ending(word, ".safetensors")) {
        if (request->inputs_path)
            return complain(EXIT_BAD_INPUT, "one file of inputs at a time, not %s and %s", request->inputs_path, word);
        request->inputs_path = word;
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (strlen(keys[i].key) == length && strncmp(keys[i].key, word, length) == 0) {
            *keys[i].value = word + length + 1;
            return require_taken(command, keys[i].key);
        }
    return complain(EXIT_BAD_INPUT,
                    "a model has no key '%.*s'; there are precision, weights, optimise, model, shapes and tolerance",
                    (int)length, word);
}

static int read_request(struct request *request, const struct model_command *command)
{
    const struct options *options = &request->options;
    int result = check_options(command, options);
    for (int i = 1; !result && i < options->word_count; i++)
        result = read_word(request, command, options->words[i]);
    if (result)
        return result;
    if (request->optimise && strcmp(request->optimise, "0") != 0 && strcmp(request->optimise, "1") != 0)
        return complain(EXIT_BAD_INPUT, "optimise is '%s', but must be 0 or 1", request->optimise);
    if (!request->inputs_path && command->needs_inputs)
        return complain(EXIT_BAD_INPUT, "%s needs a file of inputs after the model; see kiln --help", command->name);
    if (request->inputs_path && options->shape_count)
        return complain(EXIT_BAD_INPUT, "%s gives the inputs' shapes, so --shape cannot", request->inputs_path);
    if (request->inputs_path && !safetensors_open(&request->inputs, request->inputs_path))
        return complain(EXIT_BAD_INPUT, "%s: %s", request->inputs_path, request->inputs.error);
    return EXIT_SUCCESS;
}

int run_model_command(const struct model_command *command, const struct options *options)
{
    struct request request = {.options = *options, .source = options->words[0]};
    struct scratch scratch;
    signal(SIGCHLD, SIG_DFL); /* if the caller had it ignored, no child could be waited for */
    request.options.gpu |= command->times && !options->simulate;
    int result = read_request(&request, command);
    if (!result)
        result = probe_device(&request.device, &request.options);
    if (!result)
        result = make_scratch(&scratch);
    if (!result) {
        request.scratch = request.options.kernels = scratch.path;
        result = command->run(&request);
        remove_scratch(&scratch);
    }
    safetensors_close(&request.inputs);
    return result;
}

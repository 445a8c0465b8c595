/* Reads an example's command line: the options that all have, the program's own, the model's folder and the inputs. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "network.h"

enum { MAX_SETTINGS = 32, HELP_COLUMN = 21 };

static _Noreturn void fail_with_usage(const char *program, const char *inputs, const struct setting *settings)
{
    fprintf(stderr, "usage: %s [OPTION...] MODEL_FOLDER %s\n", program, inputs);
    for (const struct setting *each = settings; each->name; each++) {
        const int width = fprintf(stderr, "  --%s %s", each->name, each->flag ? "" : each->argument);
        fprintf(stderr, "%*s%s\n", HELP_COLUMN - width, "", each->help);
    }
    exit(KILN_INVALID_ARGUMENT);
}

static uint64_t whole_number(const struct setting *setting, const char *text, uint64_t min, uint64_t max)
{
    char *end;
    errno = 0;
    const unsigned long long value = strtoull(text, &end, 10);
    if (end == text || *end || errno || strchr(text, '-') || value < min || value > max)
        fail("--%s is '%s', and must be a whole number from %llu to %llu", setting->name, text, (unsigned long long)min,
             (unsigned long long)max);
    return value;
}

static void store(const struct setting *setting, const char *text)
{
    if (setting->flag) {
        *setting->flag = true;
    } else if (setting->text) {
        *setting->text = text;
    } else if (setting->count) {
        *setting->count = (int)whole_number(setting, text, 1, INT_MAX);
    } else if (setting->seed) {
        *setting->seed = whole_number(setting, text, 0, UINT64_MAX);
    } else if (setting->number) {
        char *end;
        *setting->number = strtod(text, &end);
        if (end == text || *end || !isfinite(*setting->number) || *setting->number < 0)
            fail("--%s is '%s', and must be a number from 0 on, such as 0.7", setting->name, text);
    }
}

void read_command_line(struct network *net, int argc, char **argv, const struct command *command)
{
    *net = (struct network){.dtype = KILN_F16};
    const struct setting common[] = {
        {"record", "FILE", "write a manifest of just the kernels that the network uses", .text = &net->record_path},
        {"layers", "FILE", "write the list of the network's problems, for kiln tune and kiln bench",
         .text = &net->layers_path},
        {"save", "FILE", "write the network's inputs and outputs as safetensors", .text = &net->save_path},
        {"time", "N", "replay the forward pass N more times, and print the mean time", .count = &net->timed_replays},
    };
    const int common_count = sizeof common / sizeof *common;
    struct setting settings[MAX_SETTINGS + 1] = {0};
    int count = 0;
    for (; command->settings[count].name; count++) {
        if (count + common_count == MAX_SETTINGS)
            fail("the program has more than MAX_SETTINGS options");
        settings[count] = command->settings[count];
    }
    memcpy(settings + count, common, sizeof common);

    /* Each option needs a value of its own, or getopt would accept an ambiguous abbreviation. */
    struct option options[MAX_SETTINGS + 1] = {0};
    for (int i = 0; settings[i].name; i++)
        options[i] = (struct option){settings[i].name, settings[i].flag ? no_argument : required_argument, NULL, i};
    for (int found; (found = getopt_long(argc, argv, "+", options, NULL)) != -1;) {
        if (found == '?')
            fail_with_usage(argv[0], command->inputs, settings);
        store(&settings[found], optarg);
    }
    net->input_count = argc - optind - 1;
    if (net->input_count < command->min_inputs || net->input_count > command->max_inputs)
        fail_with_usage(argv[0], command->inputs, settings);
    net->folder = argv[optind];
    net->inputs = argv + optind + 1;
}

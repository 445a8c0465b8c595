/* The kiln tool: its command line and its way of reporting errors. */
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "model/commands.h"

static const char usage[] =
    "Usage: kiln run [OPTIONS] IN.safetensors -o OUT.safetensors [KEY=VALUE ...]\n"
    "       kiln explain [OPTIONS] IN.safetensors [KEY=VALUE ...]\n"
    "       kiln explain [OPTIONS] OPERATION [TENSOR=SHAPE ...] [TENSOR ...] [KEY=VALUE ...]\n"
    "       kiln bench [OPTIONS] LAYERS.txt\n"
    "       kiln tune [OPTIONS] LAYERS.txt [-o FILE.tuning]\n"
    "       kiln run [OPTIONS] MODEL.onnx IN.safetensors -o OUT.safetensors [KEY=VALUE ...]\n"
    "       kiln check [OPTIONS] MODEL.onnx IN.safetensors [KEY=VALUE ...]\n"
    "       kiln explain|bench|tune [OPTIONS] MODEL.onnx [IN.safetensors] [KEY=VALUE ...]\n"
    "       kiln info [--sim DEVICE]\n"
    "\n"
    "  run       Run one operation on a file's tensors and write the result, y\n"
    "  explain   Show the kernel that a problem gets, and why the others are passed over\n"
    "  bench     Time a list of layers with every variant that applies, on the GPU or the simulator's clock\n"
    "  tune      Time them likewise, and write the fastest variants into a file that a manifest can name\n"
    "  check     Run a model in f32 and f16, and name the first node that overflows or drifts\n"
    "  info      Show what the bundle holds, and what this machine's GPU would load\n"
    "\n"
    "Options:\n"
    "  --gpu              Use the GPU; the default is the GPU if there is one, else the simulator\n"
    "  --sim DEVICE       Use the simulator, as a target such as sm_87 or a model such as orin-nano\n"
    "  --profile          Print the simulator's counters for each launch\n"
    "  --variant NAME     Use this kernel variant instead of the one that the cost rule picks\n"
    "  --splits N         With --variant: divide its sums into at most N parts\n"
    "  --record FILE      Write a manifest of just the kernels that the problem uses\n"
    "  --json             Let explain, bench and tune print JSON\n"
    "  -o, --output FILE  Where run writes y, and tune its file\n"
    "  -h, --help         Show this text\n"
    "  --version          Show the version\n"
    "\n"
    "Options of bench, which tune takes too but for --chosen, --trace and --save:\n"
    "  --sim DEVICE       Give modelled times for orin-nano, orin-nx or agx-orin\n"
    "  --layer NAME       Take only this layer; NAME may hold * and ?, and the option may be repeated\n"
    "  --chosen           Time only the variants that the cost rule picks\n"
    "  --trace FILE       With --sim: write the launches as a trace that Perfetto opens\n"
    "  --rehearse         Take every step once and show no times, on any device\n"
    "  --time-limit N     Count a kernel as hung after N seconds; on a GPU the default is 60\n"
    "  --save FOLDER      Write each layer's inputs and result there, as safetensors\n"
    "\n"
    "A model is baked for the device and compiled with $CC. A manifest that has `models` may take its place.\n"
    "  --shape INPUT=1,3,640,640  Fix an input's shape, where no file of inputs does; may be repeated\n"
    "  precision=f16              Or f32 or bf16: the type of the tensors inside\n"
    "  weights=int4               Or int8: quantise the weights of linear layers\n"
    "  optimise=0                 Fuse nothing\n"
    "  model=NAME, shapes=LABEL   Pick one of a manifest's models, and one of its sets of shapes\n"
    "  tolerance=0.02             For check: the relative error that counts as drift\n"
    "\n"
    "Example: kiln explain --sim orin-nano linear x=128,384 w=1536,384 bias dtype=f16 act=gelu\n"
    "\n"
    "Operations:";

static void print_help(void)
{
    fputs(usage, stdout);
    for (int i = 0; operation_name(i); i++)
        printf("%s %s", i % 8 ? "" : "\n ", operation_name(i));
    putchar('\n');
}

int complain(int exit_status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("kiln: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return exit_status;
}

int exit_status_of(kiln_status status)
{
    switch (status) {
    case KILN_OK: return EXIT_SUCCESS;
    case KILN_INVALID_ARGUMENT:
    case KILN_BUFFER_TOO_SMALL:
    case KILN_TOO_LARGE:
    case KILN_NOT_IN_BUNDLE: return EXIT_BAD_INPUT;
    default: return EXIT_FAILURE;
    }
}

int check_status(const kiln_context *ctx, kiln_status status)
{
    return status == KILN_OK ? EXIT_SUCCESS : complain(exit_status_of(status), "%s", kiln_error(ctx));
}

static int dispatch(const char *command, const struct options *options)
{
    bool runs = strcmp(command, "run") == 0, explains = strcmp(command, "explain") == 0;
    bool benches = strcmp(command, "bench") == 0, tunes = strcmp(command, "tune") == 0;
    if (options->gpu && (options->simulate || options->profile))
        return complain(EXIT_BAD_INPUT, "--gpu cannot go with --sim or --profile, which need the simulator");
    if (options->splits && !options->variant)
        return complain(EXIT_BAD_INPUT, "--splits needs --variant");
    if (options->word_count && names_a_model(options->words[0]) && find_model_command(command))
        return run_model_command(find_model_command(command), options);
    if (strcmp(command, "check") == 0)
        return complain(EXIT_BAD_INPUT, "check needs a model, MODEL.onnx, and a file of inputs; see kiln --help");
    if (options->shape_count)
        return complain(EXIT_BAD_INPUT, "--shape goes with a model, whose name ends in .onnx");
    if (tunes)
        return command_tune(options);
    if (!runs && (options->output || (options->profile && !benches)))
        return complain(EXIT_BAD_INPUT, "only run and tune take -o, and only run and bench take --profile");
    if (!benches && (options->rehearse || (options->json && !explains)))
        return complain(EXIT_BAD_INPUT, "only bench and tune take --rehearse, and only they and explain take --json");
    if (!benches &&
        (options->layer_count || options->chosen_only || options->trace || options->time_limit || options->save))
        return complain(EXIT_BAD_INPUT, "only bench takes --layer, --chosen, --trace, --time-limit and --save");
    if (runs)
        return command_run(options);
    if (explains)
        return command_explain(options);
    if (benches)
        return command_bench(options);
    if (strcmp(command, "info") == 0)
        return command_info(options);
    return complain(EXIT_BAD_INPUT, "there is no command '%s'; there are run, explain, bench, tune, check and info",
                    command);
}

static bool parse_count(const char *text, int *count)
{
    char *end;
    long value = strtol(text, &end, 10);
    *count = (int)value;
    return *end == '\0' && value >= 1 && value <= INT_MAX;
}

int main(int argc, char **argv)
{
    static const struct option long_options[] = {
        {"gpu", no_argument, NULL, 'g'},
        {"sim", required_argument, NULL, 's'},
        {"profile", no_argument, NULL, 'p'},
        {"variant", required_argument, NULL, 'v'},
        {"splits", required_argument, NULL, 'k'},
        {"record", required_argument, NULL, 'r'},
        {"output", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"json", no_argument, NULL, 'j'},
        {"rehearse", no_argument, NULL, 'e'},
        {"layer", required_argument, NULL, 'l'},
        {"chosen", no_argument, NULL, 'c'},
        {"trace", required_argument, NULL, 't'},
        {"time-limit", required_argument, NULL, 'T'},
        {"save", required_argument, NULL, 'S'},
        {"shape", required_argument, NULL, 'x'},
        {NULL, 0, NULL, 0},
    };
    struct options options = {0};
    for (int option; (option = getopt_long(argc, argv, "o:h", long_options, NULL)) != -1;) {
        switch (option) {
        case 'g': options.gpu = true; break;
        case 's': options.simulate = optarg; break;
        case 'p': options.profile = true; break;
        case 'j': options.json = true; break;
        case 'e': options.rehearse = true; break;
        case 'v': options.variant = optarg; break;
        case 'r': options.record = optarg; break;
        case 'o': options.output = optarg; break;
        case 'c': options.chosen_only = true; break;
        case 't': options.trace = optarg; break;
        case 'S': options.save = optarg; break;
        case 'l':
            if (options.layer_count == MAX_LAYER_PATTERNS)
                return complain(EXIT_BAD_INPUT, "--layer may be given at most %d times", MAX_LAYER_PATTERNS);
            options.layers[options.layer_count++] = optarg;
            break;
        case 'x':
            if (options.shape_count == MAX_SHAPES)
                return complain(EXIT_BAD_INPUT, "--shape may be given at most %d times", MAX_SHAPES);
            options.shapes[options.shape_count++] = optarg;
            break;
        case 'T':
            if (!parse_count(optarg, &options.time_limit))
                return complain(EXIT_BAD_INPUT, "--time-limit is '%s', but must be whole seconds from 1 on", optarg);
            break;
        case 'k':
            if (!parse_count(optarg, &options.splits))
                return complain(EXIT_BAD_INPUT, "--splits is '%s', but must be a whole number from 1 on", optarg);
            break;
        case 'h': print_help(); return EXIT_SUCCESS;
        case 'V': printf("kiln %s\n", kiln_version()); return EXIT_SUCCESS;
        default: return complain(EXIT_BAD_INPUT, "see kiln --help");
        }
    }
    if (optind == argc)
        return complain(EXIT_BAD_INPUT, "needs a command: run, explain, bench, tune, check or info; see kiln --help");
    options.words = argv + optind + 1;
    options.word_count = argc - optind - 1;
    return dispatch(argv[optind], &options);
}

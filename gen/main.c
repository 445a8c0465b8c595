/* kiln-gen: reads the command line, starts Lua, and hands over to the embedded driver. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "host.h"
#include "kiln.h"

enum { FAILED = 1, BAD_USAGE = 2 };

static const char usage[] =
    "usage: kiln-gen MANIFEST -o DIR [options]\n"
    "       kiln-gen MODEL.onnx -o DIR [options]\n"
    "Bakes the kernels that MANIFEST asks for, or that the model launches, into DIR/kiln_bundle.c.\n"
    "A model also gets NAME.c, NAME.h and NAME.weights, and a list of its steps in NAME.txt.\n\n"
    "  -o, --output DIR        where the bundle and its readable kernels go\n"
    "      --amalgamate        write kiln.c and kiln.h instead, which hold the runtime too\n"
    "      --check             only look for mistakes, without ptxas; with -o, write just the headers\n"
    "      --targets LIST      bake these instead of the manifest's, as in sm_87,sm_90\n"
    "      --ptxas FILE        use this assembler and look for no other; may be repeated\n"
    "  -j, --jobs N            assemblers at once (default: one per core)\n"
    "      --timeout SECONDS   for one assembler run (default: 300)\n"
    "      --cache DIR         assembled kernels (default: .cache in the output folder)\n"
    "      --templates DIR     Kiln's own templates (default: ../share/kiln/templates)\n"
    "      --lock FILE         also write a digest of each variant's PTX\n"
    "      --args-header FILE  also write the C form of the kernels' argument blocks\n"
    "      --rewrite FILE      print a template as the plain Lua that it runs as\n"
    "  -q, --quiet             print only errors and notes\n"
    "  -h, --help\n"
    "      --version\n\n"
    "For MODEL.onnx, or in place of the settings of a manifest's model:\n"
    "      --model NAME        bake only this one of the manifest's models\n"
    "      --shape INPUT=LIST  fix an input's shape, as in images=1,3,640,640; may be repeated\n"
    "      --precision NAME    of the floating-point tensors inside: f16 (default), f32 or bf16\n"
    "      --weights BITS      quantise the weights of linear layers to int4 or int8\n"
    "      --name NAME         of its files and functions (default: the file's)\n"
    "      --embed-weights     put the weights in NAME.c, and write no NAME.weights\n"
    "      --keep-f32 NODE     compute this node in f32; may be repeated\n"
    "      --no-optimise       fuse nothing, to tell whether a fusion is at fault\n"
    "      --keep-tensors      give every tensor memory of its own, and list them in NAME.json\n"
    "      --keep-variants     bake every variant of the model's cells, not only those that it launches\n";

static const struct option known_options[] = {
    {"output", required_argument, NULL, 'o'},
    {"targets", required_argument, NULL, 1},
    {"ptxas", required_argument, NULL, 2},
    {"jobs", required_argument, NULL, 'j'},
    {"timeout", required_argument, NULL, 3},
    {"cache", required_argument, NULL, 4},
    {"templates", required_argument, NULL, 5},
    {"lock", required_argument, NULL, 6},
    {"args-header", required_argument, NULL, 7},
    {"rewrite", required_argument, NULL, 8},
    {"quiet", no_argument, NULL, 'q'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {"amalgamate", no_argument, NULL, 9},
    {"check", no_argument, NULL, 10},
    {"shape", required_argument, NULL, 11},
    {"precision", required_argument, NULL, 12},
    {"name", required_argument, NULL, 13},
    {"embed-weights", no_argument, NULL, 14},
    {"keep-f32", required_argument, NULL, 15},
    {"no-optimise", no_argument, NULL, 16},
    {"keep-tensors", no_argument, NULL, 17},
    {"keep-variants", no_argument, NULL, 18},
    {"model", required_argument, NULL, 19},
    {"weights", required_argument, NULL, 20},
    {NULL, 0, NULL, 0},
};

static void append_option(lua_State *L, const char *name, const char *value)
{
    luaL_getsubtable(L, -1, name);
    lua_pushstring(L, value ? value : "");
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    lua_pop(L, 1);
}

/* Pushes a table from each option's name to the list of its values. Returns an exit status, or -1 to go on. */
static int push_options(lua_State *L, int argc, char **argv)
{
    lua_newtable(L);
    for (int code; (code = getopt_long(argc, argv, "o:j:qh", known_options, NULL)) != -1;) {
        if (code == 'h' || code == 'V') {
            fputs(code == 'h' ? usage : "kiln-gen " KILN_VERSION "\n", stdout);
            return 0;
        }
        const struct option *option = known_options;
        while (option->name && option->val != code)
            option++;
        if (!option->name) {
            fputs("Try kiln-gen --help.\n", stderr);
            return BAD_USAGE;
        }
        append_option(L, option->name, optarg);
    }
    if (argc == 1) {
        fputs(usage, stderr);
        return BAD_USAGE;
    }
    for (int i = optind; i < argc; i++)
        append_option(L, "manifest", argv[i]);
    return -1;
}

static int run_driver(lua_State *L)
{
    host_open(L);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "main");
    lua_call(L, 1, 1);
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    return 1;
}

/* Whatever started the generator may have ignored or blocked what the timers and wait() depend on. */
static void reset_inherited_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then a write error like any other */
    reset_inherited_signals();
    lua_State *L = limits_new_state();
    if (!L) {
        fputs("kiln-gen: out of memory\n", stderr);
        return FAILED;
    }
    lua_pushcfunction(L, run_driver);
    int status = push_options(L, argc, argv);
    if (status < 0 && lua_pcall(L, 1, 1, 0) == LUA_OK) {
        status = (int)lua_tointeger(L, -1);
    } else if (status < 0) {
        fprintf(stderr, "kiln-gen: %s\n", lua_tostring(L, -1));
        status = FAILED;
    }
    lua_close(L);
    return status;
}

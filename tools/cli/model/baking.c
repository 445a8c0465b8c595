#include "baking.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "programs.h"

enum { GENERATOR_REFUSED = 1 }; /* kiln-gen's exit status for a bad model or manifest */

/* ---- kiln-gen ---- */

/* Orins share a target, and an AGX Orin's many multiprocessors call for other kernels. */
static void add_target(struct command_line *line, const kiln_device *device)
{
    if (device->sm == 87 && device->sm_count > 8)
        add_word(line, "--targets=agx-orin");
    else
        add_word(line, "--targets=sm_%d", device->sm);
}

static bool make_writable_folder(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    mkdir(path, 0700);
    return access(path, W_OK | X_OK) == 0;
}

/* Where assembled kernels are kept. Without a folder that can be written, they last only for this command. */
static void add_cache(struct command_line *line, const char *scratch)
{
    const char *own = getenv("KILN_CACHE"), *shared = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    char folder[PATH_MAX] = "";
    if (own && *own)
        snprintf(folder, sizeof folder, "%s", own);
    else if (shared && *shared == '/')
        snprintf(folder, sizeof folder, "%s/kiln", shared);
    else if (home && *home)
        snprintf(folder, sizeof folder, "%s/.cache/kiln", home);
    if (!*folder || !make_writable_folder(folder))
        snprintf(folder, sizeof folder, "%s/.cache", scratch);
    add_word(line, "--cache=%s", folder);
}

/* A manifest states its own shapes, and the inputs only pick among them. */
static void add_shapes(struct command_line *line, const struct request *request)
{
    for (int i = 0; i < request->options.shape_count; i++)
        add_word(line, "--shape=%s", request->options.shapes[i]);
    for (size_t i = 0; has_ending(request->source, ".onnx") && i < request->inputs.tensor_count; i++) {
        const safetensor *input = &request->inputs.tensors[i];
        char extents[24 * SAFETENSORS_MAX_RANK] = "";
        for (int axis = 0, used = 0; axis < input->rank; axis++)
            used += snprintf(extents + used, sizeof extents - used, "%s%" PRId64, axis ? "," : "", input->shape[axis]);
        add_word(line, "--shape=%s=%s", input->name, extents);
    }
}

static void add_settings(struct command_line *line, const struct request *request, const struct recipe *recipe)
{
    if (request->model)
        add_word(line, "--model=%s", request->model);
    if (recipe->precision)
        add_word(line, "--precision=%s", recipe->precision);
    if (request->weights)
        add_word(line, "--weights=%s", request->weights);
    if (request->optimise && strcmp(request->optimise, "0") == 0)
        add_word(line, "--no-optimise");
    if (recipe->keeps_tensors)
        add_word(line, "--keep-tensors");
    if (recipe->keeps_variants)
        add_word(line, "--keep-variants");
    json_t *nodes = (json_t *)recipe->keep_f32;
    for (void *node = json_object_iter(nodes); node; node = json_object_iter_next(nodes, node))
        add_word(line, "--keep-f32=%s", json_object_iter_key(node));
}

static int generate(const char *folder, const struct request *request, const struct recipe *recipe)
{
    struct command_line line = {0};
    add_word(&line, "%s/bin/kiln-gen", installation_root());
    add_word(&line, "--output=%s", folder);
    add_target(&line, &request->device);
    add_word(&line, "--name=model");
    add_cache(&line, request->scratch);
    add_shapes(&line, request);
    add_settings(&line, request, recipe);
    add_word(&line, "--");
    add_word(&line, "%s", request->source);
    int status = run_program(&line, request->scratch);
    return status == 0 ? EXIT_SUCCESS : status == GENERATOR_REFUSED ? EXIT_BAD_INPUT : EXIT_FAILURE;
}

/* ---- Compiling and loading ---- */

/* The shell splits $CC into words. The code only fills descriptors, once, so optimising it would gain nothing.
 * -Bsymbolic keeps it on its own bundle, whose name may be that of the tool's. */
static int compile(const char *folder, const char *scratch)
{
    static const char *const words[] = {
        "/bin/sh", "-c", "exec ${CC:-cc} \"$@\" >&2", "$CC", "-std=c11", "-O0", "-fPIC", "-shared", "-Wl,-Bsymbolic"};
    struct command_line line = {0};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        add_word(&line, "%s", words[i]);
    add_word(&line, "-I%s/include", installation_root());
    add_word(&line, "-o%s/model.so", folder);
    add_word(&line, "%s/model.c", folder);
    add_word(&line, "%s/kiln_bundle.c", folder);
    if (run_program(&line, scratch) == 0)
        return EXIT_SUCCESS;
    return complain(EXIT_FAILURE,
                    "cannot compile the baked model; $CC, or else cc, must be a C compiler for this machine");
}

/* FOLDER/NAME.so exports NAME_spec, and its weights lie beside it. */
static int load(struct baked *baked, const char *name, int failure)
{
    char path[sizeof baked->weights], symbol[NAME_MAX + sizeof "_spec"];
    snprintf(path, sizeof path, "%s/%s.so", baked->folder, name);
    snprintf(symbol, sizeof symbol, "%s_spec", name);
    snprintf(baked->weights, sizeof baked->weights, "%s/%s.weights", baked->folder, name);
    void *library = dlopen(path, RTLD_NOW);
    baked->spec = library ? dlsym(library, symbol) : NULL;
    if (!baked->spec)
        return complain(failure, "cannot load the baked model: %s", dlerror());
    if (baked->spec->format != KILN_MODEL_FORMAT)
        return complain(failure, "%s was baked by another release of Kiln", path);
    return EXIT_SUCCESS;
}

static int load_compiled(struct baked *baked, const struct request *request, const struct recipe *recipe)
{
    if (recipe->precision || recipe->keeps_tensors || recipe->keeps_variants || request->optimise || request->weights ||
        request->model || request->options.shape_count)
        return complain(EXIT_BAD_INPUT, "%s is baked already, and this needs the ONNX file", request->source);
    char path[PATH_MAX], name[NAME_MAX + 1];
    const char *slash = strrchr(request->source, '/'), *file = slash ? slash + 1 : request->source;
    snprintf(name, sizeof name, "%.*s", (int)(strlen(file) - strlen(".so")), file);
    snprintf(path, sizeof path, "%s", request->source);
    snprintf(baked->folder, sizeof baked->folder, "%s", dirname(path));
    return load(baked, name, EXIT_BAD_INPUT);
}

int bake_model(struct baked *baked, const struct request *request, const struct recipe *recipe)
{
    static int bakes;
    if (has_ending(request->source, ".so"))
        return load_compiled(baked, request, recipe);

    snprintf(baked->folder, sizeof baked->folder, "%s/%d", request->scratch, ++bakes);
    int result = generate(baked->folder, request, recipe);
    if (!result)
        result = compile(baked->folder, request->scratch);
    return result ? result : load(baked, "model", EXIT_FAILURE);
}

/* The program is linked with --wrap for each __wrap_ function here. */
#include "injection.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

_Thread_local struct heap heap;
const char *hidden_symbol;

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void __real_free(void *memory);
void *__real_dlsym(void *library, const char *name);

static void *counted(void *memory)
{
    heap.live += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t bytes)
{
    return ++heap.calls == heap.failing ? NULL : counted(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return ++heap.calls == heap.failing ? NULL : counted(__real_calloc(count, size));
}

void __wrap_free(void *memory)
{
    heap.live -= memory != NULL;
    __real_free(memory);
}

void *__wrap_dlsym(void *library, const char *name)
{
    return hidden_symbol && strcmp(name, hidden_symbol) == 0 ? NULL : __real_dlsym(library, name);
}

kiln_options shim_options(void)
{
    static char path[PATH_MAX];
    if (!*path)
        snprintf(path, sizeof path, "%s/tests/shim-driver.so", settings.build);
    kiln_options options = kiln_options_defaults();
    options.driver = path;
    return options;
}

struct shim *shim(void)
{
    static __typeof__(&shim_controls) controls;
    static void *simulator;
    if (!controls) {
        void *library = dlopen(shim_options().driver, RTLD_NOW);
        if (!library || !(simulator = dlopen(simulator_path(), RTLD_NOW)))
            fail_because("%s", dlerror());
        controls = dlsym(library, "shim_controls");
    }
    return controls(simulator);
}

void restart_simulator(const char *devices)
{
    setenv("KILN_SIM_SM", devices, true);
    CALL(kiln_sim_reset)();
    *shim() = (struct shim){0};
    heap = (struct heap){0};
    hidden_symbol = NULL;
}

kiln_context *open_or_fail(const kiln_bundle *bundle, kiln_options options)
{
    kiln_context *ctx;
    kiln_status status = kiln_open(&ctx, bundle, &options);
    assert_ok(ctx, status);
    return ctx;
}

void expect_words(const kiln_context *ctx, const char *words)
{
    if (!strstr(kiln_error(ctx), words))
        fail_because("want '%s' in: %s", words, kiln_error(ctx));
}

uint64_t live_objects(void)
{
    kiln_sim_resources live = CALL(kiln_sim_live_resources)();
    return live.allocations + live.modules + live.context_references + live.streams + live.events + live.graphs;
}

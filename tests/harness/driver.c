#include "driver.h"

#include <dlfcn.h>

#include "suite.h"

static void *find_symbol(const char *name)
{
    static void *library;
    if (!library)
        library = dlopen(settings.gpu ? "libcuda.so.1" : simulator_path(), RTLD_NOW);
    return library ? dlsym(library, name) : NULL;
}

void *driver_symbol(const char *name)
{
    void *symbol = find_symbol(name);
    if (!symbol)
        fail_because("%s", dlerror());
    return symbol;
}

bool is_simulated(void)
{
    return find_symbol("kiln_sim_reset");
}

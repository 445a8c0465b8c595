#include "shim.h"

#include <dlfcn.h>

#include "../../runtime/src/driver.h"

static void *simulator;
static _Thread_local struct shim shim;

struct shim *shim_controls(void *library)
{
    if (!simulator)
        simulator = library;
    return &shim;
}

/* The simulator has one lock, which would order all threads and hide the runtime's races from ThreadSanitizer. */
#define ANNOTATIONS(X, when) X(AnnotateIgnoreSync##when) X(AnnotateIgnoreReads##when) X(AnnotateIgnoreWrites##when)
#define DECLARE(name) __attribute__((weak)) void name(const char *file, int line);
#define ANNOTATE(name) \
    if (name)          \
        name(__FILE__, __LINE__);
ANNOTATIONS(DECLARE, Begin)
ANNOTATIONS(DECLARE, End)

/* Every argument is an integer or a pointer and none of the functions has more than twelve, so under Linux's 64-bit
 * calling conventions one signature forwards them all. */
#define TWELVE(type) type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k, type l

static int forward(const char *name, TWELVE(uint64_t))
{
    if (++shim.calls >= shim.first_failing && shim.calls <= shim.last_failing) {
        shim.failed = shim.failed ? shim.failed : name;
        return shim.code;
    }
    ANNOTATIONS(ANNOTATE, Begin)
    int (*function)(TWELVE(uint64_t)) = dlsym(simulator, name);
    int code = function(TWELVE());
    ANNOTATIONS(ANNOTATE, End)
    return code;
}

#define FORWARD(name, parameters)        \
    int name(TWELVE(uint64_t))           \
    {                                    \
        return forward(#name, TWELVE()); \
    }
KILN_DRIVER_FUNCTIONS(FORWARD)
KILN_NEWER_DRIVER_FUNCTIONS(FORWARD)

/* The faults that a test can inject into the runtime: the driver's, the allocator's and the dynamic linker's. */
#ifndef KILN_TESTS_INJECTION_H
#define KILN_TESTS_INJECTION_H

#include "harness/driver.h"
#include "harness/trial.h"
#include "shim.h"

enum { CUDA_OUT_OF_MEMORY = 2, CUDA_LAUNCH_FAILED = 719, CUDA_UNKNOWN = 999 };

/* The program's own calls to malloc, calloc and free on this thread, the runtime's among them. */
extern _Thread_local struct heap {
    long calls, live;
    long failing; /* counted from 1; zero fails none */
} heap;

extern const char *hidden_symbol; /* dlsym does not find it */

struct shim *shim(void);
kiln_options shim_options(void);

/* Starts the simulator anew with a list of devices, with no fault armed. */
void restart_simulator(const char *devices);

kiln_context *open_or_fail(const kiln_bundle *bundle, kiln_options options);
void expect_words(const kiln_context *ctx, const char *words);

/* The number of driver objects and context references that are alive. */
uint64_t live_objects(void);

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxReset_v2(int device);

#endif

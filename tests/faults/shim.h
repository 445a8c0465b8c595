/* A driver that stands in front of the simulator, and fails the calls that it is told to. */
#ifndef KILN_TESTS_SHIM_H
#define KILN_TESTS_SHIM_H

#include <stdbool.h>

/* Each thread has its own. */
struct shim {
    long calls;
    long first_failing, last_failing; /* counted from 1; zeros fail none */
    int code;                         /* what they return, without reaching the simulator */
    const char *failed;               /* the first function that did */
};

/* The library's one export beside the driver's functions. `simulator` is a dlopen handle, and is set once. */
struct shim *shim_controls(void *simulator);

#endif

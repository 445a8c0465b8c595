/* Each activation by its definition, in long double. */
#ifndef KILN_TESTS_ACTIVATIONS_H
#define KILN_TESTS_ACTIVATIONS_H

#include "kiln.h"

struct activation {
    const char *name;
    kiln_activation id;
};

enum { ACTIVATION_COUNT = 11 };
extern const struct activation activations[ACTIVATION_COUNT];

const char *activation_name(kiln_activation id);

/* NaN stays NaN, and at an infinity each takes its limit. */
long double activate(kiln_activation id, long double z, double slope);

#endif

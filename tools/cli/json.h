/* What --json prints. Each function that returns an object returns a new one. */
#ifndef KILN_CLI_JSON_H
#define KILN_CLI_JSON_H

#include <jansson.h>

#include "problem.h"

json_t *device_as_json(const kiln_device *device);
json_t *plan_as_json(const struct problem *p, const kiln_plan *plan);

/* Prints the object as one line. Returns an exit status; NULL stands for a lack of memory. */
int print_json(const json_t *object);

#endif

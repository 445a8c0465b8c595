/* A small program's life, in steps that can each be tried again: it opens a handle, runs a linear layer directly and
 * through a graph, and tidies up. Its numbers are small integers, so the result is exact. */
#ifndef KILN_TESTS_JOB_H
#define KILN_TESTS_JOB_H

#include "injection.h"

enum { ROWS = 2, DEPTH = 256, COLUMNS = 8 };

struct job {
    const kiln_bundle *bundle;
    kiln_options options;
    int salt; /* makes its numbers its own */
    kiln_context *ctx;
    kiln_linear_desc desc;
    kiln_graph *graph;
    int wrong_results;
};

struct job new_job(kiln_options options, int salt);

typedef kiln_status job_step(struct job *job);
job_step open_handle, allocate, upload, split_in_two, split_in_four, prepare, run, check, clear, record, replay,
    time_replays, free_graph, free_operands, close_handle;

kiln_status split(struct job *job, int parts); /* forces a variant that then needs scratch memory */

extern job_step *const whole_life[]; /* ends with NULL */

/* Takes steps up to a NULL, and fails the test if one fails. */
void take_steps(struct job *job, job_step *const *steps);
#define TAKE_STEPS(job, ...) take_steps(job, (job_step *const[]){__VA_ARGS__, NULL})

#endif

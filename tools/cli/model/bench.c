/* kiln bench, on a model: times each step on what the steps before it have written, and then one whole pass. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/timing.h"
#include "cli/trace.h"
#include "descriptions.h"
#include "session.h"

struct bench {
    struct session session;
    struct stopwatch watch;
    bool prints_json;
    json_t *heading, *reports;
    const kiln_model_step *step; /* that is being timed */
};

/* ---- The table ---- */

static void print_heading(const struct bench *bench)
{
    const kiln_device *device = kiln_get_device(bench->session.ctx);
    printf("%s (%d multiprocessors, target %s)\n", device->name, device->sm_count, device->target);
    static const char *const methods[] = {
        [NO_CLOCK] = "This is a rehearsal: it shows no times.",
        [DEVICE_CLOCK] = "Each step is repeated alone, so the steps' times need not add up to that of a pass.",
        [MODELLED_CLOCK] = "Every time is modelled, not measured. The pass starts with an empty L2.",
    };
    printf("%s\n\n%5s  %-44s %10s %10s  %-11s  %s\n", methods[bench->watch.clock], "step", "kernel", "us", "floor us",
           "bound", "nodes");
}

static void print_microseconds(const json_t *timed, const char *key)
{
    double seconds = number_in(timed, key);
    printf(isfinite(seconds) ? " %10.2f" : "          -", 1e6 * seconds);
}

/* The clock tells each launch's time. A GPU tells only the step's, which is shown beside its first kernel. */
static void print_rows(const json_t *report)
{
    const json_t *launches = json_object_get(report, "launches"), *kernels = json_object_get(report, "kernels");
    const json_t *rows = json_array_size(launches) ? launches : kernels;
    for (size_t i = 0; i == 0 || i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *bound = text_in(row, "bound");
        printf(i == 0 ? "%5.0f" : "     ", number_in(report, "step"));
        printf("  %-44s", row ? text_in(row, "kernel") : text_in(report, "operation"));
        print_microseconds(i == 0 && rows != launches ? report : row, "seconds");
        print_microseconds(row, "floor_seconds");
        printf("  %-11s  %s\n", bound ? bound : "", i == 0 ? printable(text_in(report, "nodes")).text : "");
    }
    fflush(stdout);
}

static void print_pass(const struct bench *bench, const json_t *pass)
{
    double milliseconds = 1e3 * number_in(pass, "seconds"), launches = number_in(pass, "launch_count");
    if (bench->watch.clock == NO_CLOCK)
        printf("\nThe rehearsal ran one pass of %.0f launches\n", launches);
    else
        printf("\n%.4f ms %s for one pass of %.0f launches\n", milliseconds,
               bench->watch.clock == MODELLED_CLOCK ? "modelled" : "measured", launches);
}

/* ---- Timing ---- */

static kiln_status queue_step(const kiln_model_step *step, void *ctx)
{
    const kiln_model_copy *copy = step->copy;
    return copy ? kiln_copy_bytes(ctx, copy->to, copy->from, copy->bytes) : kiln_run(ctx, step->desc);
}

static kiln_status queue_timed_step(const void *what, int copy)
{
    const struct bench *bench = what;
    (void)copy;
    return queue_step(bench->step, bench->session.ctx);
}

static kiln_status queue_pass(const void *what, int copy)
{
    const struct session *session = what;
    (void)copy;
    return kiln_model_each_step(session->model, session->shapes, queue_step, session->ctx);
}

static struct call whole_pass(const struct bench *bench)
{
    return (struct call){bench->session.ctx, queue_pass, &bench->session, 1};
}

/* Repeating a step changes at most the values of a residual that it overwrites, on which no time depends. */
static kiln_status time_step(const kiln_model_step *step, void *user)
{
    struct bench *bench = user;
    json_t *report = NULL;
    bench->step = step;
    kiln_status status = model_step_as_json(bench->session.ctx, step, &report);
    if (status == KILN_OK)
        status =
            time_call(&bench->watch, (struct call){bench->session.ctx, queue_timed_step, bench, 1}, INFINITY, report);
    json_array_append_new(bench->reports, report);
    if (status == KILN_OK && bench->prints_json)
        print_json(report); /* a failure shows again at the last line */
    else if (status == KILN_OK)
        print_rows(report);
    return status;
}

static double sum_over_steps(const struct bench *bench, const char *key)
{
    double sum = 0;
    for (size_t i = 0; i < json_array_size(bench->reports); i++)
        sum += number_in(json_array_get(bench->reports, i), key);
    return sum;
}

/* On the clock the steps have run back to back, as in the model's graph, so their times add up to the pass. */
static int time_pass(const struct bench *bench)
{
    json_t *pass =
        json_pack("{sI sI ss}", "step_count", (json_int_t)json_array_size(bench->reports), "launch_count",
                  (json_int_t)sum_over_steps(bench, "launch_count"), "clock", clock_name(bench->watch.clock));
    int result = EXIT_SUCCESS;
    if (bench->watch.clock == MODELLED_CLOCK)
        json_object_set_new(pass, "seconds", json_real(sum_over_steps(bench, "seconds")));
    else
        result = check_status(bench->session.ctx, time_call(&bench->watch, whole_pass(bench), INFINITY, pass));
    if (!result && bench->prints_json)
        result = print_json(pass);
    else if (!result)
        print_pass(bench, pass);
    json_decref(pass);
    return result || fflush(stdout) == 0 ? result : complain(EXIT_FAILURE, "cannot write to standard output");
}

static int time_model(struct bench *bench)
{
    const struct session *session = &bench->session;
    json_t *device = device_as_json(kiln_get_device(session->ctx));
    json_object_update_new(device, hardware_as_json(session->ctx));
    bench->heading = json_pack("{so sb ss so}", "device", device, "rehearsal", bench->watch.clock == NO_CLOCK, "clock",
                               clock_name(bench->watch.clock), "method", method_as_json());
    if (bench->prints_json)
        print_json(bench->heading);
    else
        print_heading(bench);

    int result = check_status(session->ctx, warm_up(&bench->watch, whole_pass(bench)));
    if (!result)
        result = check_model_status(session, kiln_model_each_step(session->model, session->shapes, time_step, bench));
    return result ? result : time_pass(bench);
}

int model_bench(const struct request *request)
{
    struct request timed = *request;
    struct options *options = &timed.options;
    options->clock = options->simulate && !options->rehearse;
    if (options->trace && !options->clock)
        return complain(EXIT_BAD_INPUT, "--trace needs the modelled clock: give --sim, and not --rehearse");

    struct baked baked;
    struct bench bench = {.prints_json = options->json, .reports = json_array()};
    int result = bake_model(&baked, &timed, &(struct recipe){.precision = request->precision});
    if (!result)
        result = open_session(&bench.session, &timed, &baked, ON_DEVICE);
    if (!result)
        result = start_stopwatch(&bench.watch, bench.session.ctx, options->rehearse);
    if (!result)
        result = upload_inputs(&bench.session, request);
    if (!result)
        result = time_model(&bench);
    if (!result && options->trace)
        result = write_trace(options->trace, bench.heading, bench.reports);
    json_decref(bench.heading);
    json_decref(bench.reports);
    close_session(&bench.session);
    return result;
}

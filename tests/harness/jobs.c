/* Runs the suites, each on each target in a process of its own: the simulator is one device for a process's life, and
 * a fault spoils a context for good. This process never loads a driver, since a forked child could not use it. */
#include "jobs.h"

#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "trial.h"

enum { MAX_SUITES = 96, MAX_TESTS = 64 };
enum { MAX_GPU_JOBS = 8 }; /* each process holds a context, which is hundreds of megabytes */

struct job {
    const struct suite *suite;
    const char *target;
    pid_t process;
    unsigned progress_seen;
    double progress_time; /* when that last changed */
    FILE *log;
    bool done, failed, hung;
    double cpu_seconds;
    struct tally tally;
};

struct tally *tally;
static struct suite suites[MAX_SUITES];
static int suite_count;

void register_suite(struct suite suite)
{
    if (suite_count == MAX_SUITES || suite.count > MAX_TESTS)
        abort();
    suites[suite_count++] = suite;
}

static bool tests_an_operation(const struct suite *suite)
{
    return strstr(suite->file, "tests/operations/");
}

static size_t select_tests(const struct suite *suite, struct CMUnitTest *selected)
{
    size_t count = 0;
    if (settings.each_kernel && !tests_an_operation(suite))
        return 0;
    for (size_t i = 0; i < suite->count; i++)
        if (!settings.pattern || fnmatch(settings.pattern, suite->name, 0) == 0 ||
            fnmatch(settings.pattern, suite->tests[i].name, 0) == 0)
            selected[count++] = as_cmocka_test(&suite->tests[i]);
    return count;
}

static _Noreturn void run_job(struct job *job)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (job->log) {
        dup2(fileno(job->log), STDOUT_FILENO);
        dup2(fileno(job->log), STDERR_FILENO);
    }
    settings.target = job->target;
    tally = &job->tally;
    char text[PATH_MAX];
    snprintf(text, sizeof text, "sm_%d", sm_of(job->target));
    setenv("KILN_SIM_SM", text, true);
    snprintf(text, sizeof text, "%s/kernels/", settings.build);
    setenv("KILN_SIM_PTX", text, !settings.gpu);
    snprintf(text, sizeof text, "%llu", (unsigned long long)settings.seed);
    setenv("KILN_SIM_SEED", text, false);
    setenv("KILN_SIM_THREADS", "1", false); /* the other cores have jobs of their own */

    struct CMUnitTest tests[MAX_TESTS];
    size_t count = select_tests(job->suite, tests);
    CMFixtureFunction open = job->suite->scope == WITHOUT_A_DEVICE ? NULL : open_shared_handle;
    exit(_cmocka_run_group_tests(job->suite->name, tests, count, open, close_shared_handle) != 0);
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void start_job(struct job *job)
{
    job->log = settings.verbose ? NULL : tmpfile();
    fflush(stdout);
    pid_t process = fork();
    if (process == 0)
        run_job(job);
    if (process < 0) {
        perror("kiln-tests: fork");
        exit(EXIT_FAILURE);
    }
    job->process = process;
    job->progress_time = seconds_now();
}

static void print_failure(struct job *job, int status)
{
    printf("---- %s on %s, seed %llu ----\n", job->suite->name, job->target, (unsigned long long)settings.seed);
    char line[1024];
    for (bool readable = job->log && fseek(job->log, 0, SEEK_SET) == 0; readable && fgets(line, sizeof line, job->log);)
        if (strncmp(line, "[ RUN ", 6) != 0 && !strstr(line, " OK ]") && !strstr(line, "SKIPPED"))
            fputs(line, stdout);
    if (WIFSIGNALED(status))
        printf("ended by the signal %s\n", strsignal(WTERMSIG(status)));
}

/* Prints a suite's line once all of its jobs have ended. */
static void print_suite(const struct job *jobs, int count, const struct suite *suite)
{
    struct CMUnitTest tests[MAX_TESTS];
    struct job sum = {0};
    int runs = 0;
    for (const struct job *job = jobs; job < jobs + count; job++) {
        if (job->suite != suite)
            continue;
        if (!job->done)
            return;
        runs += (int)select_tests(suite, tests);
        sum.failed |= job->failed;
        sum.cpu_seconds += job->cpu_seconds;
        sum.tally.skipped += job->tally.skipped;
        sum.tally.problems += job->tally.problems;
        sum.tally.launches += job->tally.launches;
    }
    const char *result = sum.failed ? "FAILED" : sum.tally.skipped == runs ? "skipped" : "ok";
    printf("%-14s %-8s %6d %8d %9d %9d %8.1f\n", suite->name, result, runs - sum.tally.skipped, sum.tally.skipped,
           sum.tally.problems, sum.tally.launches, sum.cpu_seconds);
}

static void kill_if_hung(struct job *job)
{
    const struct tally *seen = &job->tally;
    if (seen->progress != job->progress_seen) {
        job->progress_seen = seen->progress;
        job->progress_time = seconds_now();
    } else if (seconds_now() - job->progress_time > settings.time_limit) {
        job->hung = true;
        printf("HUNG %s/%s: %s\n", job->suite->name, seen->test ? seen->test : "opening the device",
               *seen->running ? seen->running : "no kernel of a judged problem");
        kill(job->process, SIGKILL);
    }
}

static pid_t wait_for_a_job(struct job *jobs, int count, int *status, struct rusage *used)
{
    enum { POLL_MICROSECONDS = 10000 };
    pid_t process;
    while ((process = wait4(-1, status, settings.time_limit > 0 ? WNOHANG : 0, used)) == 0) {
        for (struct job *job = jobs; job < jobs + count; job++)
            if (job->process && !job->done && !job->hung)
                kill_if_hung(job);
        usleep(POLL_MICROSECONDS);
    }
    return process;
}

static bool finish_a_job(struct job *jobs, int count)
{
    int status;
    struct rusage used;
    pid_t process = wait_for_a_job(jobs, count, &status, &used);
    struct job *job = jobs;
    while (job->done || job->process != process)
        if (++job == jobs + count)
            abort();
    job->done = true;
    job->failed = status != 0;
    job->cpu_seconds =
        (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) + 1e-6 * (used.ru_utime.tv_usec + used.ru_stime.tv_usec);
    if (job->failed)
        print_failure(job, status);
    if (job->log)
        fclose(job->log);
    print_suite(jobs, count, job->suite);
    return !job->failed;
}

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    return memory;
}

bool run_suites(void)
{
    const struct targets *targets = &settings.targets;
    struct job *jobs = shared_memory(MAX_SUITES * MAX_TARGETS * sizeof *jobs);
    struct CMUnitTest tests[MAX_TESTS];
    int count = 0;
    for (int turn = 0; turn < 2; turn++) /* the operations go first, so that a run that is cut short loses least */
        for (const struct suite *suite = suites; suite < suites + suite_count; suite++) {
            if (tests_an_operation(suite) != (turn == 0) || !select_tests(suite, tests))
                continue;
            for (int i = 0; i < (suite->scope == ON_EVERY_TARGET ? targets->count : 1); i++)
                jobs[count++] = (struct job){.suite = suite, .target = targets->names[i]};
        }
    if (count == 0) {
        printf("no suite or test matches '%s'\n", settings.pattern ? settings.pattern : "*");
        return false;
    }

    printf("%-14s %-8s %6s %8s %9s %9s %8s\n", "suite", "result", "tests", "skipped", "problems", "launches", "CPU s");
    long max_jobs = settings.verbose ? 1 : sysconf(_SC_NPROCESSORS_ONLN);
    if (settings.gpu && max_jobs > MAX_GPU_JOBS)
        max_jobs = MAX_GPU_JOBS;
    bool passed = true;
    for (int started = 0, finished = 0; finished < count; finished++) {
        while (started < count && started - finished < max_jobs)
            start_job(&jobs[started++]);
        passed &= finish_a_job(jobs, count);
    }
    return passed;
}

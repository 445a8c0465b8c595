/* Preloaded into kiln-gen, and told by the environment what to do to it:
 *
 *     KILL_AT=N   kill it just before its Nth change to the file system
 *     FULL_AT=N   the disk is full from the Nth file that it writes on
 *     COLLIDE=S   all short strings that hold S have one hash
 *     USAGE=1     print its own processor time in ms and its peak memory in KiB
 */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static long setting(const char *name)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : 0;
}

__attribute__((constructor)) static void spare_the_children(void)
{
    unsetenv("LD_PRELOAD");
}

__attribute__((destructor)) static void report_usage(void)
{
    struct rusage usage;
    if (setting("USAGE") && getrusage(RUSAGE_SELF, &usage) == 0)
        printf("%ld %ld\n", usage.ru_utime.tv_sec * 1000 + usage.ru_utime.tv_usec / 1000, usage.ru_maxrss);
}

static void before_change(void)
{
    static long changes;
    if (++changes == setting("KILL_AT"))
        raise(SIGKILL);
}

int rename(const char *from, const char *to) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    before_change();
    return REAL(rename)(from, to);
}

int remove(const char *path) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    before_change();
    return REAL(remove)(path);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
size_t fwrite(const void *bytes, size_t size, size_t count, FILE *file)
{
    static long writes;
    if (file == stdout || file == stderr)
        return REAL(fwrite)(bytes, size, count, file);
    size_t done = REAL(fwrite)(bytes, size, count / 2, file);
    fflush(file);
    before_change();
    if (setting("FULL_AT") && ++writes >= setting("FULL_AT")) {
        errno = ENOSPC;
        return done;
    }
    return done + REAL(fwrite)((const char *)bytes + done * size, size, count - done, file);
}

uint64_t XXH64(const void *bytes, size_t size, uint64_t seed)
{
    const char *part = getenv("COLLIDE");
    return part && size < 64 && memmem(bytes, size, part, strlen(part)) ? 1 : REAL(XXH64)(bytes, size, seed);
}

/* The devices that the fuzzers' bundle serves. */
#ifndef KILN_FUZZ_DEVICES_H
#define KILN_FUZZ_DEVICES_H

#include "cli/bundle.h"
#include "fuzz.h"

struct devices {
    int sm[UINT8_MAX], count;
};

static void note_device(const kiln_target_info *target, void *user)
{
    struct devices *devices = user;
    if (strncmp(target->name, "sm_", 3) == 0 && devices->count < UINT8_MAX)
        devices->sm[devices->count++] = (int)strtol(target->name + 3, NULL, 10);
}

/* The compute capability of one of them, for any `choice`. */
static int served_device(uint64_t choice)
{
    static struct devices devices;
    if (!devices.count)
        kiln_each_target(&kiln_default_bundle, note_device, &devices);
    REQUIRE(devices.count);
    return devices.sm[choice % devices.count];
}

#endif

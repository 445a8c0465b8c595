/* XXH64 with seed 0, from its specification: the runtime links nothing but libc. Tests hold it against the library. */
#include "internal.h"

static const uint64_t hash_prime[5] = {UINT64_C(0x9E3779B185EBCA87), UINT64_C(0xC2B2AE3D27D4EB4F),
                                       UINT64_C(0x165667B19E3779F9), UINT64_C(0x85EBCA77C2B2AE63),
                                       UINT64_C(0x27D4EB2F165667C5)};

static uint64_t rotated(uint64_t value, int bits)
{
    return value << bits | value >> (64 - bits);
}

static uint64_t take_bytes(const unsigned char **at, size_t count)
{
    uint64_t value = 0;
    memcpy(&value, *at, count);
    *at += count;
    return value;
}

static uint64_t absorbed(uint64_t state, uint64_t word)
{
    return rotated(state + word * hash_prime[1], 31) * hash_prime[0];
}

uint64_t kiln_hash(const void *bytes, size_t size)
{
    const uint64_t *prime = hash_prime;
    const unsigned char *at = bytes, *end = at + size;
    uint64_t hash = prime[4];
    if (size >= 32) {
        uint64_t lanes[4] = {prime[0] + prime[1], prime[1], 0, 0 - prime[0]};
        while (end - at >= 32)
            for (int i = 0; i < 4; i++)
                lanes[i] = absorbed(lanes[i], take_bytes(&at, 8));
        hash = rotated(lanes[0], 1) + rotated(lanes[1], 7) + rotated(lanes[2], 12) + rotated(lanes[3], 18);
        for (int i = 0; i < 4; i++)
            hash = (hash ^ absorbed(0, lanes[i])) * prime[0] + prime[3];
    }
    hash += size;
    while (end - at >= 8)
        hash = rotated(hash ^ absorbed(0, take_bytes(&at, 8)), 27) * prime[0] + prime[3];
    if (end - at >= 4)
        hash = rotated(hash ^ take_bytes(&at, 4) * prime[0], 23) * prime[1] + prime[2];
    while (at < end)
        hash = rotated(hash ^ take_bytes(&at, 1) * prime[4], 11) * prime[0];
    hash = (hash ^ hash >> 33) * prime[1];
    hash = (hash ^ hash >> 29) * prime[2];
    return hash ^ hash >> 32;
}

kiln_activation kiln_activation_named(const char *name)
{
    return name && strcmp(name, "none") != 0 ? kiln_hash(name, strlen(name)) : KILN_NO_ACTIVATION;
}

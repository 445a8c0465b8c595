/* Loops over the lanes of a warp, written so that the compiler makes vector code of them. */
#ifndef SIM_LANES_H
#define SIM_LANES_H

#include "ptx/kernel.h"

/* One copy of the function for each x86 vector width, chosen on loading. Sanitized code would gain nothing. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 && \
    !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif

/* Every lane, where no lane reads what another writes. */
#define FOR_ALL_LANES() _Pragma("omp simd") for (int lane = 0; lane < WARP_SIZE; lane++)

/* The lanes of a mask, in order. */
#define FOR_LANES(mask) for (lane_mask left = (mask), lane; left && (lane = first_lane(left), true); left &= left - 1)

INLINE unsigned first_lane(lane_mask lanes)
{
    return (unsigned)__builtin_ctz(lanes);
}

INLINE lane_mask lane_bit(unsigned lane)
{
    return (lane_mask)1 << lane;
}

/* The lanes in which a predicate holds. */
INLINE lane_mask true_lanes(const struct row *predicate)
{
    lane_mask lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        lanes |= predicate->lane[lane] & lane_bit(lane);
    return lanes;
}

INLINE void blend(struct row *to, const struct row *from, lane_mask lanes)
{
    FOR_ALL_LANES () {
        uint32_t chosen = -(lanes >> lane & 1);
        to->lane[lane] = (from->lane[lane] & chosen) | (to->lane[lane] & ~chosen);
    }
}

INLINE uint64_t wide_source(const struct instr *in, const struct row *rows, int source, unsigned lane)
{
    return rows[in->src[source]].lane[lane] | (uint64_t)rows[in->src[SRC_HIGH + source]].lane[lane] << 32;
}

/* Which lanes of a row were never initialised: a mask for the low 16 bits, and above it one for the high 16. */
typedef uint64_t taint_mask;

INLINE taint_mask both_halves(lane_mask lanes)
{
    return lanes | (taint_mask)lanes << 32;
}

INLINE lane_mask either_half(taint_mask taint)
{
    return (lane_mask)(taint | taint >> 32);
}

#endif

/* Computations that leave the fast path: some lanes are off, or some source bits were never initialised. */
#include "machine/machine.h"

INLINE void replace_junk(struct row *to, const struct row *from, taint_mask taint, uint32_t filler)
{
    lane_mask low = (lane_mask)taint, high = (lane_mask)(taint >> 32);
    FOR_ALL_LANES () {
        uint32_t junk = (-(low >> lane & 1) & 0xffff) | -(high >> lane & 1) << 16;
        to->lane[lane] = (from->lane[lane] & ~junk) | (filler & junk);
    }
}

INLINE taint_mask differences(const struct row *a, const struct row *b)
{
    lane_mask low = 0, high = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        uint32_t changed = a->lane[lane] ^ b->lane[lane];
        low |= (uint32_t)((changed & 0xffff) != 0) << lane;
        high |= (uint32_t)(changed >> 16 != 0) << lane;
    }
    return low | (taint_mask)high << 32;
}

/* Runs the computation with each source's junk as all zeros and as all ones, and sees what that changes. */
INLINE void probe(struct warp *warp, const struct instr *in, lane_mask lanes, const struct row *result,
                  taint_mask taint[2])
{
    struct instr trial = *in;
    unsigned tainted = 0;
    for (int source = 0; source < SOURCES; source++) {
        if (warp->taint[in->src[source]] & both_halves(lanes)) {
            tainted |= 1U << source;
            trial.src[source] = ROW_SPARE_SRC + source;
        }
    }
    unsigned ones = tainted;
    do {
        for (int source = 0; source < SOURCES; source++)
            if (tainted >> source & 1)
                replace_junk(&warp->rows[trial.src[source]], &warp->rows[in->src[source]], warp->taint[in->src[source]],
                             -(ones >> source & 1));
        struct row *other = &warp->rows[ROW_SPARE_DST];
        in->compute(&trial, warp->rows, other, lanes);
        for (int word = 0; word <= in->wide; word++)
            taint[word] |= differences(&result[word], &other[word]);
        ones = (ones - 1) & tainted;
    } while (ones != tainted);
}

VECTORISED void compute_carefully(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    taint_mask sources = 0, taint[2] = {0, 0};
    for (int source = 0; source < SOURCES; source++)
        sources |= warp->taint[in->src[source]] & both_halves(lanes);
    struct row result[2] = {0};
    in->compute(in, warp->rows, result, lanes);
    if (sources && in->spread == SPREAD_PROBED)
        probe(warp, in, lanes, result, taint);
    else
        taint[0] = taint[1] = in->spread == SPREAD_HALVES ? sources : both_halves(either_half(sources));
    for (int word = 0; word <= in->wide; word++)
        write_row(warp, in->dst[0] + word, &result[word], taint[word], lanes);
}

/* What the instructions that touch memory share. */
#ifndef SIM_TRANSFER_H
#define SIM_TRANSFER_H

#include "isa/isa.h"
#include "machine/memory.h"

/* Move in->count elements of in->type a lane between an access and the rows listed. */
void access_to_rows(struct warp *warp, struct access *access, const row_id *rows);
void rows_to_access(const struct warp *warp, struct access *access, const row_id *rows);

/* Takes .v2, .v4 or .v8 and sets count; then reads that many elements into the kernel's list. */
void take_vector_size(struct decoder *d, struct instr *in);
void read_elements(struct decoder *d, const struct instr *in, bool is_destination, struct value *elements);

/* Hints change no result. The first returns whether a cache policy operand follows, which the second skips. */
bool take_cache_hints(struct decoder *d);
void skip_cache_policy(struct decoder *d, bool present);

static inline unsigned access_size(const struct instr *in)
{
    return in->count * types[in->type].bits / 8;
}

#endif

/* What the instructions that only compute do to their values. */
#ifndef SIM_SASS_COMPUTE_H
#define SIM_SASS_COMPUTE_H

#include "sass/instruction.h"

/* integer.c */
sass_computation sass_move, sass_iadd3, sass_imad, sass_lea, sass_lop3, sass_shf, sass_prmt, sass_select, sass_isetp,
    sass_imnmx, sass_iabs, sass_flo, sass_popc, sass_brev, sass_sgxt, sass_bmsk, sass_idp, sass_plop3, sass_p2r;

/* floating.c */
sass_computation sass_add, sass_multiply, sass_fma, sass_min_max, sass_compare, sass_fchk, sass_mufu, sass_round,
    sass_convert, sass_pack, sass_pack_bytes;

/* collective.c */
sass_computation sass_shuffle, sass_vote, sass_redux, sass_r2ur, sass_b2r, sass_mma;

#define EACH_LANE() for (unsigned lane = 0; lane < WARP_SIZE; lane++)

INLINE uint64_t wide_lane(const struct row *rows, unsigned lane)
{
    return rows[0].lane[lane] | (uint64_t)rows[1].lane[lane] << 32;
}

/* A source's bits in one lane, before its modifiers. */
INLINE uint64_t source_bits(const struct sass_instruction *in, const struct sass_values *values, int source,
                            unsigned lane)
{
    return in->sources[source].words == 2 ? wide_lane(values->sources[source], lane)
                                          : values->sources[source]->lane[lane];
}

INLINE void set_wide_result(struct sass_values *values, unsigned lane, uint64_t value)
{
    values->result[0].lane[lane] = (uint32_t)value;
    values->result[1].lane[lane] = (uint32_t)(value >> 32);
}

/* The two results of a comparison: its outcome and the opposite, each combined with the instruction's condition. */
INLINE void set_comparison(const struct sass_instruction *in, struct sass_values *values, lane_mask first,
                           lane_mask second)
{
    lane_mask outcomes[2] = {first, second}, condition = values->conditions[0];
    for (int i = 0; i < 2; i++)
        values->predicates[i] = in->function == FUNCTION_OR    ? outcomes[i] | condition
                                : in->function == FUNCTION_XOR ? outcomes[i] ^ condition
                                                               : outcomes[i] & condition;
}

/* The step of an atomic or of a reduction across lanes. CAS is not among them. */
uint64_t sass_combine(const struct sass_instruction *in, enum type type, uint64_t old, uint64_t operand);

#endif

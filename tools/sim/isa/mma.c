/* mma.sync: where the operands lie in registers. tensor_sum.c adds floats narrower than f64.
 *
 * All shapes but Volta's share one layout. Lane 4g + t holds pieces of row g of A (and of row g + 8, in its odd
 * registers, if M is 16) and of column g of B. Element e of its registers meets element e of the other operand's lane
 * with the same t. Here that pair is number 4e + t along K, which keeps each half of K together as the adders need.
 * A lane's accumulators are columns 2t and 2t + 1 of its rows. */
#include "isa/tensor_sum.h"
#include "isa/transfer.h"

/* mode is M and count is K. type is that of D and C; source_type and second_type are those of A and B. */
struct form {
    enum type d, a, b;
    unsigned halves; /* M / 8 */
    unsigned depth;  /* K / 4 */
};

struct fragments {
    const row_id *d, *a, *b, *c;
};

INLINE struct form form_of(const struct instr *in)
{
    return (struct form){in->type, in->source_type, in->second_type, in->mode / 8U, in->count / 4U};
}

INLINE unsigned rows_for(enum type type, unsigned elements)
{
    return elements * types[type].bits / 32;
}

INLINE struct fragments fragments_of(const struct warp *warp, const struct instr *in, struct form form)
{
    struct fragments f = {.d = list_of(warp, in)};
    f.a = f.d + rows_for(form.d, 2 * form.halves);
    f.b = f.a + rows_for(form.a, form.halves * form.depth);
    f.c = f.b + rows_for(form.b, form.depth);
    return f;
}

/* Every element of one register. Returns how many there are. */
INLINE unsigned unpack(const uint32_t *word, enum type type, float to[][WARP_SIZE])
{
    switch (type) {
    case F16:
        FOR_ALL_LANES () {
            to[0][lane] = f32_of_f16(word[lane]);
            to[1][lane] = f32_of_f16(word[lane] >> 16);
        }
        return 2;
    case BF16:
        FOR_ALL_LANES () {
            to[0][lane] = f32_of(word[lane] << 16);
            to[1][lane] = f32_of(word[lane] & 0xffff0000);
        }
        return 2;
    case TF32:
    case F32:
        FOR_ALL_LANES ()
            to[0][lane] = f32_of(word[lane] & (type == TF32 ? 0xffffe000 : UINT32_MAX));
        return 1;
    case S8:
    case U8:
        for (unsigned i = 0; i < 4; i++)
            FOR_ALL_LANES ()
                to[i][lane] = type == S8 ? (float)(int8_t)(word[lane] >> 8 * i) : (float)(uint8_t)(word[lane] >> 8 * i);
        return 4;
    default:
        for (unsigned i = 0, bits = types[type].bits; i < 32 / bits; i++)
            for (int lane = 0; lane < WARP_SIZE; lane++)
                to[i][lane] = is_float(type) ? (float)unpack_float(word[lane] >> i * bits, type)
                                             : (float)(int64_t)extend(word[lane] >> i * bits, type);
        return 32 / types[type].bits;
    }
}

/* Lane 4g + t goes to place 8t + g. */
INLINE const uint32_t *by_columns(const uint32_t *word, struct row *to)
{
#pragma omp simd
    for (int g = 0; g < 8; g++)
        for (int t = 0; t < 4; t++)
            to->lane[8 * t + g] = word[4 * g + t];
    return to->lane;
}

/* `count` elements from every `stride`th register. */
INLINE void unpack_all(const struct warp *warp, const row_id *rows, unsigned stride, enum type type, unsigned count,
                       bool transposed, float to[][WARP_SIZE])
{
    for (unsigned done = 0; done < count; rows += stride) {
        const uint32_t *word = warp->rows[*rows].lane;
        struct row moved;
        done += unpack(transposed ? by_columns(word, &moved) : word, type, to + done);
    }
}

INLINE void load_factors(const struct warp *warp, struct form form, const struct fragments *f, struct mma_operands *x)
{
    for (unsigned half = 0; half < form.halves; half++)
        unpack_all(warp, f->a + half, form.halves, form.a, form.depth, false, x->a[half]);
    unpack_all(warp, f->b, 1, form.b, form.depth, true, (float(*)[WARP_SIZE])x->b);
}

/* Element i of one lane's fragment. */
static void store_element(struct warp *warp, const struct instr *in, const row_id *rows, unsigned i, unsigned lane,
                          uint64_t bits)
{
    if (in->type == F16) {
        uint32_t *word = &warp->rows[rows[i / 2]].lane[lane];
        *word = i % 2 ? (*word & 0xffff) | (uint32_t)bits << 16 : (uint32_t)bits;
    } else if (in->type == F64) {
        warp->rows[rows[2 * i]].lane[lane] = (uint32_t)bits;
        warp->rows[rows[2 * i + 1]].lane[lane] = (uint32_t)(bits >> 32);
    } else {
        warp->rows[rows[i]].lane[lane] = (uint32_t)bits;
    }
}

static uint64_t encode_sum(enum type type, float sum)
{
    return type == F32 ? canonical_f32(sum) : pack_float(sum, F16, ROUND_NEAREST);
}

INLINE void multiply_floats(struct warp *warp, const struct instr *in, struct form form, const struct fragments *f)
{
    struct mma_operands x;
    _Alignas(64) float c[4][WARP_SIZE];
    float(*pairs)[2 * WARP_SIZE] = (float(*)[2 * WARP_SIZE]) x.sums; /* lane l has 2l and 2l + 1 of each half */
    load_factors(warp, form, f, &x);
    unpack_all(warp, f->c, 1, form.d, 4, false, c);
    for (unsigned half = 0; half < 2; half++) {
        FOR_ALL_LANES () {
            pairs[half][2 * lane] = c[2 * half][lane];
            pairs[half][2 * lane + 1] = c[2 * half + 1][lane];
        }
    }
    tensor_sums((struct sum_form){warp->block->launch->request.sm, form.a, form.b, form.d, form.d, 4 * form.depth}, &x);
    for (unsigned half = 0; half < 2; half++) {
        if (form.d == F16) {
            for (unsigned i = 0; i < 2 * WARP_SIZE; i++)
                store_element(warp, in, f->d, 2 * half + i % 2, i / 2, encode_sum(F16, pairs[half][i]));
            continue;
        }
        uint32_t *even = warp->rows[f->d[2 * half]].lane, *odd = warp->rows[f->d[2 * half + 1]].lane;
        FOR_ALL_LANES () {
            even[lane] = canonical_f32(pairs[half][2 * lane]);
            odd[lane] = canonical_f32(pairs[half][2 * lane + 1]);
        }
    }
}

/* The products of one instruction add up to less than 2^24, so floats hold their sum exactly. */
INLINE void multiply_integers(struct warp *warp, const struct instr *in, struct form form, const struct fragments *f)
{
    struct mma_operands x;
    uint32_t totals[4][WARP_SIZE]; /* D may share registers with C */
    load_factors(warp, form, f, &x);
    for (unsigned half = 0; half < form.halves; half++) {
        float products[8][8] = {{0}};
        for (unsigned k = 0; k < 4 * form.depth; k++)
            for (unsigned row = 0; row < 8; row++)
                for (unsigned column = 0; column < 8; column++)
                    products[row][column] += ELEMENT_OF_A(x.a, 8 * half + row, k) * x.b[k][column];
        for (unsigned i = 2 * half; i < 2 * half + 2; i++) {
            FOR_ALL_LANES () {
                const int64_t sum =
                    (int32_t)warp->rows[f->c[i]].lane[lane] + (int64_t)products[lane / 4][lane % 4 * 2 + i % 2];
                totals[i][lane] = (uint32_t)(in->flags & FLAG_SATFINITE ? MAX(MIN(sum, INT32_MAX), INT32_MIN) : sum);
            }
        }
    }
    for (unsigned i = 0; i < 2 * form.halves; i++)
        memcpy(warp->rows[f->d[i]].lane, totals[i], sizeof totals[i]);
}

static double f64_element(const struct warp *warp, const row_id *rows, unsigned i, unsigned lane)
{
    return f64_of(warp->rows[rows[2 * i]].lane[lane] | (uint64_t)warp->rows[rows[2 * i + 1]].lane[lane] << 32);
}

/* A chain of FMAs. */
static uint64_t f64_sum(const struct warp *warp, const struct instr *in, const struct fragments *f, unsigned i,
                        unsigned lane)
{
    double sum = f64_element(warp, f->c, i, lane);
    for (unsigned k = 0; k < in->count; k++) {
        double a = f64_element(warp, f->a, k / 4 * form_of(in).halves + i / 2, lane / 4 * 4 + k % 4);
        double b = f64_element(warp, f->b, k / 4, (lane % 4 * 2 + i % 2) * 4 + k % 4);
        sum = in->rounding == ROUND_NEAREST ? fma(a, b, sum) : directed(ARITHMETIC_FMA, in->rounding, a, b, sum);
    }
    return bits_of_f64(sum);
}

static void multiply_f64(struct warp *warp, const struct instr *in, const struct fragments *f)
{
    const struct form form = form_of(in);
    uint64_t sums[4][WARP_SIZE]; /* D may share registers with A or B */
    for (unsigned i = 0; i < 2 * form.halves; i++)
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            sums[i][lane] = f64_sum(warp, in, f, i, lane);
    for (unsigned i = 0; i < 2 * form.halves; i++)
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            store_element(warp, in, f->d, i, lane, sums[i][lane]);
}

/* Junk in a row of A spoils that row of D, and junk in a column of B that column. */
static void spread_taint(struct warp *warp, const struct instr *in, const struct fragments *f)
{
    lane_mask junk_a[2] = {0, 0}, junk_b = 0, spoiled[4] = {0};
    for (unsigned i = 0; i < f->b - f->a; i++)
        junk_a[i / (in->type == F64 ? 2 : 1) % form_of(in).halves] |= either_half(warp->taint[f->a[i]]);
    for (unsigned i = 0; i < f->c - f->b; i++)
        junk_b |= either_half(warp->taint[f->b[i]]);
    for (unsigned g = 0; g < 8; g++)
        for (unsigned i = 0; i < 4; i++)
            spoiled[i] |= (junk_a[i / 2] >> 4 * g & 0xf ? 0xfU << 4 * g : 0) |
                          (g % 2 == i % 2 && (junk_b >> 4 * g & 0xf) ? 0x11111111U << g / 2 : 0);

    taint_mask taint[8];
    for (unsigned i = 0; i < f->a - f->d; i++)
        taint[i] = warp->taint[f->c[i]] | (in->type == F16 ? spoiled[2 * i] | (taint_mask)spoiled[2 * i + 1] << 32
                                                           : both_halves(spoiled[in->type == F64 ? i / 2 : i]));
    for (unsigned i = 0; i < f->a - f->d; i++)
        warp->taint[f->d[i]] = taint[i];
}

INLINE void multiply_as(struct warp *warp, const struct instr *in, struct form form)
{
    const struct fragments f = fragments_of(warp, in, form);
    if (form.d == S32)
        multiply_integers(warp, in, form, &f);
    else if (form.d == F64)
        multiply_f64(warp, in, &f);
    else
        multiply_floats(warp, in, form, &f);

    taint_mask junk = 0;
    for (const row_id *row = f.d; row < f.c + (f.a - f.d); row++)
        junk |= warp->taint[*row];
    if (junk)
        spread_taint(warp, in, &f);
}

/* The same code for any form, and again with the common ones as constants. */
#define MULTIPLY_AS(name, ...)                                                              \
    VECTORISED static void name(struct warp *warp, const struct instr *in, lane_mask lanes) \
    {                                                                                       \
        (void)lanes;                                                                        \
        multiply_as(warp, in, __VA_ARGS__);                                                 \
    }
MULTIPLY_AS(multiply, form_of(in))
MULTIPLY_AS(multiply_f16, (struct form){F32, F16, F16, 2, 4})
MULTIPLY_AS(multiply_bf16, (struct form){F32, BF16, BF16, 2, 4})
MULTIPLY_AS(multiply_s8, (struct form){S32, S8, S8, 2, 8})
MULTIPLY_AS(multiply_u8, (struct form){S32, U8, S8, 2, 8})

effect_fn *multiplier_for(const struct instr *in)
{
    if (in->count == 32 && in->mode == 16 && in->second_type == S8)
        return in->source_type == S8 ? multiply_s8 : multiply_u8;
    if (in->type != F32 || in->count != 16)
        return multiply;
    return in->source_type == F16 ? multiply_f16 : in->source_type == BF16 ? multiply_bf16 : multiply;
}

/* Volta's m8n8k4 is four products at once, each by lanes 4q to 4q + 3 and those 16 above. mode holds these flags. */
enum { A_BY_COLUMNS = 1, B_BY_ROWS = 2 };

struct place {
    unsigned row, column;
};

static struct place volta_accumulator(enum type type, unsigned lane, unsigned i)
{
    if (type == F16)
        return (struct place){lane % 4 + lane / 16 * 4, i};
    return (struct place){(lane & 1) + (i & 2) + lane / 16 * 4, (i & 4) + (lane & 2) + (i & 1)};
}

/* Element k of a row of A or column of B. */
static float volta_factor(float elements[][WARP_SIZE], bool across_lanes, unsigned quad, unsigned line, unsigned k)
{
    unsigned first = 4 * quad + line / 4 * 16;
    return across_lanes ? elements[line % 4][first + k] : elements[k][first + line % 4];
}

/* second_type is that of C here. Junk anywhere in one of the four products spoils all of it. */
static void multiply_volta(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    const row_id *d = list_of(warp, in), *a = d + rows_for(in->type, 8), *c = a + 4;
    const struct sum_form form = {warp->block->launch->request.sm, F16, F16, in->second_type, in->type, 4};
    float factors[8][WARP_SIZE], addends[8][WARP_SIZE], accumulators[4][8][8];
    unpack_all(warp, a, 1, F16, 8, false, factors);
    unpack_all(warp, c, 1, in->second_type, 8, false, addends);
    lane_mask junk = 0, spoiled = 0;
    for (const row_id *row = a; row < c + rows_for(in->second_type, 8); row++)
        junk |= either_half(warp->taint[*row]);
    FOR_LANES (lanes) {
        spoiled |= junk >> lane & 1 ? 0x000f000fU << (lane & 12) : 0;
        for (unsigned i = 0; i < 8; i++) {
            struct place at = volta_accumulator(in->second_type, lane, i);
            accumulators[lane / 4 % 4][at.row][at.column] = addends[i][lane];
        }
    }
    FOR_LANES (lanes) {
        for (unsigned i = 0, quad = lane / 4 % 4; i < 8; i++) {
            struct place at = volta_accumulator(in->type, lane, i);
            float row[4], column[4];
            for (unsigned k = 0; k < 4; k++) {
                row[k] = volta_factor(factors, in->mode & A_BY_COLUMNS, quad, at.row, k);
                column[k] = volta_factor(factors + 4, in->mode & B_BY_ROWS, quad, at.column, k);
            }
            float sum = tensor_sum(form, row, column, accumulators[quad][at.row][at.column]);
            store_element(warp, in, d, i, lane, encode_sum(in->type, sum));
        }
    }
    for (; d < a; d++)
        warp->taint[*d] = both_halves(spoiled);
}

static void read_fragment(struct decoder *d, enum type type, unsigned elements, bool is_destination)
{
    struct instr vector = {.type = type == F64 ? F64 : B32, .count = type == F64 ? elements : rows_for(type, elements)};
    struct value values[8];
    read_elements(d, &vector, is_destination, values);
}

/* The first target that has the form, or zero if none does. */
static unsigned first_sm_with(const struct instr *in, enum type addend)
{
    unsigned m = in->mode, k = in->count, bits = types[in->source_type].bits, row_bits = k * bits;
    bool is_integer = !is_float(in->source_type);
    if (addend != in->type || types[in->second_type].bits != bits || is_integer == is_float(in->second_type) ||
        (bits > 8 && in->second_type != in->source_type))
        return 0;
    if (in->source_type == F64)
        return in->type != F64 ? 0 : m == 8 ? 80 * (k == 4) : 90 * (k <= 16);
    if (row_bits != 128 && (row_bits != 256 || m == 8))
        return 0;
    if (is_integer)
        return in->type != S32 ? 0 : m == 8 ? 75 : 80;
    if (m == 8 || (in->type != F32 && (in->type != F16 || in->source_type == BF16 || in->source_type == TF32)))
        return 0;
    return bits == 8 ? 89 : in->source_type == F16 && k == 8 ? 75 : 80;
}

void decode_mma(struct decoder *d, int variant)
{
    (void)variant;
    static const uint8_t depths[] = {4, 16, 32, 4, 8, 16, 32, 64};
    const type_set factors = T(F16) | T(BF16) | T(TF32) | T(F64) | T(E4M3) | T(E5M2) | T(U8) | T(S8) | T(U4) | T(S4);
    struct instr in = take_whole_warp_step(d, multiply);
    int shape = need_choice(d, "m8n8k4 m8n8k16 m8n8k32 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64");
    unsigned layouts = need_choice(d, "row col") ? A_BY_COLUMNS : 0;
    layouts |= need_choice(d, "col row") ? B_BY_ROWS : 0;
    in.mode = shape < 3 ? 8 : 16;
    in.count = depths[shape];
    in.type = need_type(d, T(F16) | T(F32) | T(F64) | T(S32));
    in.source_type = need_type(d, factors);
    in.second_type = need_type(d, factors);
    enum type addend = need_type(d, T(F16) | T(F32) | T(in.type));
    unsigned accumulators = in.mode / 4, a_elements = in.mode * in.count / WARP_SIZE, b_elements = in.count / 4;
    enum type b_type = in.second_type;

    if (shape == 0 && in.source_type == F16 && b_type == F16 && (in.type == F16 || in.type == F32)) {
        in.effect = multiply_volta;
        in.mode = layouts;
        in.second_type = addend;
        accumulators = 8;
        a_elements = b_elements = 4;
    } else if (layouts || !first_sm_with(&in, addend)) {
        reject(d, "has no such form");
    } else {
        need_sm(d, first_sm_with(&in, addend));
        in.effect = multiplier_for(&in);
    }
    if (in.type == S32)
        in.flags |= take_flag(d, "satfinite", FLAG_SATFINITE);
    if (in.type == F64)
        take_rounding(d, &in);
    read_fragment(d, in.type, accumulators, true);
    read_fragment(d, in.source_type, a_elements, false);
    read_fragment(d, b_type, b_elements, false);
    read_fragment(d, addend, accumulators, false);
    emit(d, in);
}

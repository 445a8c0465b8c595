/* mma.sync. Products are summed without rounding and the sum is cut towards zero once; f64 is a chain of FMAs.
 *
 * All shapes but Volta's share one layout. Lane 4g + t holds pieces of row g of A (and of row g + 8, in its odd
 * registers, if M is 16) and of column g of B. Element e of its registers meets element e of the other operand's lane
 * with the same t, so the order of K never matters. Its accumulators are columns 2t and 2t + 1 of those rows. */
#include "isa/transfer.h"

#include <fenv.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { N = 8, MAX_M = 16, MAX_DEPTH = 16 /* elements of one row in one lane: K / 4 */ };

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

/* Every element of one register, of which f64 has two rows. Returns how many there are. */
INLINE unsigned unpack(const uint32_t *word, const uint32_t *high_word, enum type type, double to[][WARP_SIZE])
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
    case F64:
        FOR_ALL_LANES ()
            to[0][lane] = f64_of(word[lane] | (uint64_t)high_word[lane] << 32);
        return 1;
    default:
        for (unsigned i = 0, bits = types[type].bits; i < 32 / bits; i++)
            for (int lane = 0; lane < WARP_SIZE; lane++)
                to[i][lane] = is_float(type) ? unpack_float(word[lane] >> i * bits, type)
                                             : (double)(int64_t)extend(word[lane] >> i * bits, type);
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
                       bool transposed, double to[][WARP_SIZE])
{
    unsigned high = type == F64;
    for (unsigned done = 0; done < count; rows += stride << high) {
        const uint32_t *word = warp->rows[rows[0]].lane, *high_word = warp->rows[rows[high]].lane;
        struct row moved[2];
        done += unpack(transposed ? by_columns(word, &moved[0]) : word,
                       transposed && high ? by_columns(high_word, &moved[1]) : high_word, type, to + done);
    }
}

/* A row of D. The compiler cuts it to the width of the host's vectors. */
typedef double octet __attribute__((vector_size(N * sizeof(double))));

union accumulators {
    octet rows[MAX_M];
    double elements[2][2 * WARP_SIZE]; /* lane l has 2l and 2l + 1 */
};

struct operands {
    _Alignas(64) double a[2][MAX_DEPTH][WARP_SIZE];
    union {
        octet rows[4 * MAX_DEPTH];
        double elements[MAX_DEPTH][WARP_SIZE];
    } b;
    union accumulators c, d;
};

INLINE void load_operands(const struct warp *warp, struct form form, const struct fragments *f, struct operands *x)
{
    _Alignas(64) double c[4][WARP_SIZE];
    for (unsigned half = 0; half < form.halves; half++)
        unpack_all(warp, f->a + half * (form.a == F64 ? 2 : 1), form.halves, form.a, form.depth, false, x->a[half]);
    unpack_all(warp, f->b, 1, form.b, form.depth, true, x->b.elements);
    unpack_all(warp, f->c, 1, form.d, 2 * form.halves, false, c);
    for (unsigned half = 0; half < form.halves; half++) {
        FOR_ALL_LANES () {
            x->c.elements[half][2 * lane] = c[2 * half][lane];
            x->c.elements[half][2 * lane + 1] = c[2 * half + 1][lane];
        }
    }
}

/* Returns whether the host has rounded anything since the last call. No work on the operands moves across it. */
INLINE bool take_inexact_flag(const struct operands *x)
{
    __asm__ volatile("" : : "r"(x) : "memory");
#ifdef __x86_64__ /* where fenv.h would also visit the slow x87 unit */
    unsigned status = _mm_getcsr();
    bool inexact = status & _MM_EXCEPT_INEXACT;
    if (inexact)
        _mm_setcsr(status & ~_MM_EXCEPT_INEXACT);
#else
    bool inexact = fetestexcept(FE_INEXACT);
    feclearexcept(FE_INEXACT);
#endif
    __asm__ volatile("" : : "r"(x) : "memory");
    return inexact;
}

/* Each product is exact in a double. With `error`, what each addition drops is kept there: 106 bits in all. */
INLINE void sum_products(struct form form, struct operands *x, union accumulators *error)
{
    for (unsigned half = 0; half < form.halves; half++) {
        octet sum[8], dropped[8] = {0};
        for (int g = 0; g < 8; g++)
            sum[g] = x->c.rows[8 * half + g];
#pragma GCC unroll 4
        for (unsigned k = 0; k < 4 * form.depth; k++) {
            for (int g = 0; g < 8; g++) {
                octet product = x->a[half][k / 4][4 * g + k % 4] * x->b.rows[k], next = sum[g] + product;
                if (error)
                    dropped[g] += SUM_ERROR(sum[g], product, next);
                sum[g] = next;
            }
        }
        for (int g = 0; g < 8; g++) {
            x->d.rows[8 * half + g] = sum[g];
            if (error)
                error->rows[8 * half + g] = dropped[g];
        }
    }
}

INLINE void chain_products(const struct instr *in, struct form form, struct operands *x)
{
    x->d = x->c;
    for (unsigned k = 0; k < 4 * form.depth; k++) {
        for (unsigned m = 0; m < 8 * form.halves; m++) {
            double a = x->a[m / 8][k / 4][m % 8 * 4 + k % 4], *sum = &x->d.elements[m / 8][m % 8 * N];
            const octet b = x->b.rows[k];
            for (int n = 0; n < N; n++)
                sum[n] = in->rounding == ROUND_NEAREST ? fma(a, b[n], sum[n])
                                                       : directed(ARITHMETIC_FMA, in->rounding, a, b[n], sum[n]);
        }
    }
}

/* An infinite sum leaves NaN as its error. */
INLINE double total_of(double sum, double error)
{
    return sticky_sum(sum, isnan(error) ? 0 : error);
}

/* For the rare operands whose sum does not fit one double. */
VECTORISED static void sum_carefully(struct form form, struct operands *x)
{
    union accumulators error;
    sum_products(form, x, &error);
    for (unsigned half = 0; half < form.halves; half++)
        for (int i = 0; i < 2 * WARP_SIZE; i++)
            x->d.elements[half][i] = total_of(x->d.elements[half][i], error.elements[half][i]);
}

/* Towards zero, except that overflow still gives infinity. */
INLINE uint32_t truncate_to_f32(double value)
{
    float nearest = (float)value;
    return canonical_f32(nearest) - (uint32_t)((fabs((double)nearest) > fabs(value)) & (fabs(value) < 0x1p128));
}

static uint64_t truncate_to(const struct instr *in, double value)
{
    if (in->type == S32)
        return (uint64_t)(int64_t)(in->flags & FLAG_SATFINITE ? MAX(MIN(value, INT32_MAX), INT32_MIN) : value);
    if (in->type == F32)
        return truncate_to_f32(value);
    return pack_float(value, in->type, fabs(value) < 0x1p16 ? ROUND_ZERO : ROUND_NEAREST);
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

INLINE void store_sums(struct warp *warp, const struct instr *in, struct form form, const row_id *rows,
                       const struct operands *x)
{
    for (unsigned half = 0; half < form.halves; half++) {
        const double *sum = x->d.elements[half];
        if (form.d == F32) {
            uint32_t bits[2 * WARP_SIZE], *even = warp->rows[rows[2 * half]].lane,
                                          *odd = warp->rows[rows[2 * half + 1]].lane;
            for (int i = 0; i < 2 * WARP_SIZE; i++)
                bits[i] = truncate_to_f32(sum[i]);
            FOR_ALL_LANES () {
                even[lane] = bits[2 * lane];
                odd[lane] = bits[2 * lane + 1];
            }
            continue;
        }
        for (unsigned i = 0; i < 2 * WARP_SIZE; i++)
            store_element(warp, in, rows, 2 * half + i % 2, i / 2,
                          form.d == F64 ? bits_of_f64(sum[i]) : truncate_to(in, sum[i]));
    }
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
    struct operands x;
    load_operands(warp, form, &f, &x);
    if (form.d == F64) {
        chain_products(in, form, &x);
    } else {
        take_inexact_flag(&x);
        sum_products(form, &x, NULL);
        if (take_inexact_flag(&x))
            sum_carefully(form_of(in), &x);
    }
    store_sums(warp, in, form, f.d, &x);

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

effect_fn *multiplier_for(const struct instr *in)
{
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
static double volta_factor(double elements[][WARP_SIZE], bool across_lanes, unsigned quad, unsigned line, unsigned k)
{
    unsigned first = 4 * quad + line / 4 * 16;
    return across_lanes ? elements[line % 4][first + k] : elements[k][first + line % 4];
}

/* second_type is that of C here. Junk anywhere in one of the four products spoils all of it. */
static void multiply_volta(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    const row_id *d = list_of(warp, in), *a = d + rows_for(in->type, 8), *c = a + 4;
    double factors[8][WARP_SIZE], addends[8][WARP_SIZE], accumulators[4][8][8];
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
            double sum = accumulators[quad][at.row][at.column], error = 0;
            for (unsigned k = 0; k < 4; k++) {
                double product = volta_factor(factors, in->mode & A_BY_COLUMNS, quad, at.row, k) *
                                 volta_factor(factors + 4, in->mode & B_BY_ROWS, quad, at.column, k);
                double next = sum + product;
                error += SUM_ERROR(sum, product, next);
                sum = next;
            }
            store_element(warp, in, d, i, lane, truncate_to(in, total_of(sum, error)));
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

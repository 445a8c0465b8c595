/* ldmatrix, stmatrix and movmatrix. An 8x8 matrix of 16-bit elements is eight rows of 16 bytes; laid end to end they
 * are exactly a register of the warp, two elements a lane. */
#include "isa/transfer.h"

enum { ROW_BYTES = 16, MATRIX_ROWS = 8 };

INLINE void transpose(struct row *matrix, taint_mask *taint)
{
    uint16_t from[MATRIX_ROWS][MATRIX_ROWS], to[MATRIX_ROWS][MATRIX_ROWS];
    memcpy(from, matrix, sizeof from);
    for (int row = 0; row < MATRIX_ROWS; row++)
        for (int column = 0; column < MATRIX_ROWS; column++)
            to[column][row] = from[row][column];
    memcpy(matrix, to, sizeof to);

    taint_mask moved = 0;
    for (taint_mask left = *taint; left; left &= left - 1) {
        unsigned bit = (unsigned)__builtin_ctzll(left), row = bit % 32 / 4, column = bit % 4 * 2 + bit / 32;
        moved |= (taint_mask)1 << (row % 2 * 32 + column * 4 + row / 2);
    }
    *taint = moved;
}

VECTORISED void transpose_fragment(struct row *matrix, taint_mask *taint)
{
    transpose(matrix, taint);
}

/* Lanes 8i to 8i + 7 give the rows of matrix i. */
static void locate_rows(struct warp *warp, struct access *access, const struct instr *in)
{
    access_begin(access, in, (lane_mask)low_bits(MATRIX_ROWS * in->count), ROW_BYTES);
    access->by_warp = true;
    access_locate(warp, access, in->space, SRC_A, in->offset);
    FOR_LANES (in->space == SPACE_GENERIC ? access->lanes : 0)
        if (space_of(access->address[lane]) != SPACE_SHARED)
            fault(warp, in, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "a matrix row must be in shared memory");
}

VECTORISED static void load_matrices(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    (void)lanes;
    struct access access;
    locate_rows(warp, &access, in);
    memory_read(warp, &access);
    const row_id *rows = list_of(warp, in);
    for (unsigned i = 0; i < in->count; i++) {
        taint_mask taint = 0;
        FOR_LANES (access.junk_lanes >> MATRIX_ROWS * i & 0xff)
            for (unsigned column = 0; column < MATRIX_ROWS; column++)
                if (access.junk[MATRIX_ROWS * i + lane] >> 2 * column & 3)
                    taint |= (taint_mask)1 << (column % 2 * 32 + lane * 4 + column / 2);
        memcpy(&warp->rows[rows[i]], access.bytes + i * sizeof(struct row), sizeof(struct row));
        if (in->flags & FLAG_TRANSPOSE)
            transpose(&warp->rows[rows[i]], &taint);
        warp->taint[rows[i]] = taint;
    }
}

VECTORISED static void store_matrices(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    (void)lanes;
    struct access access;
    locate_rows(warp, &access, in);
    const row_id *rows = list_of(warp, in);
    for (unsigned i = 0; i < in->count; i++) {
        struct row matrix = warp->rows[rows[i]];
        taint_mask taint = warp->taint[rows[i]];
        if (in->flags & FLAG_TRANSPOSE)
            transpose(&matrix, &taint);
        memcpy(access.bytes + i * sizeof matrix, &matrix, sizeof matrix);
        for (; taint; taint &= taint - 1) {
            unsigned bit = (unsigned)__builtin_ctzll(taint);
            mark_junk(&access, MATRIX_ROWS * i + bit % 32 / 4, 3U << (bit % 4 * 4 + bit / 32 * 2));
        }
    }
    memory_write(warp, &access);
}

struct instr take_whole_warp_step(struct decoder *d, effect_fn *effect)
{
    need_choice(d, "sync");
    need_choice(d, "aligned");
    struct instr in = collective_step(effect, ROW_ONES);
    in.flags = FLAG_ALIGNED | FLAG_WHOLE_WARP;
    in.list = d->kernel->list_count;
    return in;
}

static struct instr take_matrix_step(struct decoder *d, effect_fn *effect)
{
    struct instr in = take_whole_warp_step(d, effect);
    need_choice(d, "m8n8");
    need_type(d, T(B16));
    in.type = B32;
    in.flags |= take_flag(d, "trans", FLAG_TRANSPOSE);
    return in;
}

void decode_matrix_access(struct decoder *d, int stores)
{
    struct instr in = take_matrix_step(d, stores ? store_matrices : load_matrices);
    in.count = 1 << need_choice(d, "x1 x2 x4");
    in.space = take_choice(d, "shared shared::cta") >= 0 ? SPACE_SHARED : SPACE_GENERIC;
    struct value matrices[4];
    if (stores)
        read_address(d, &in);
    read_elements(d, &in, !stores, matrices);
    if (!stores)
        read_address(d, &in);
    emit(d, in);
}

static void move_matrix(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    (void)lanes;
    warp->rows[in->dst[0]] = warp->rows[in->src[SRC_A]];
    warp->taint[in->dst[0]] = warp->taint[in->src[SRC_A]];
    transpose(&warp->rows[in->dst[0]], &warp->taint[in->dst[0]]);
}

void decode_movmatrix(struct decoder *d, int variant)
{
    (void)variant;
    struct instr in = take_matrix_step(d, move_matrix);
    if (!(in.flags & FLAG_TRANSPOSE))
        reject(d, "needs .trans");
    emit_with_operands(d, in, B32, B32, NO_TYPE, NO_TYPE);
}

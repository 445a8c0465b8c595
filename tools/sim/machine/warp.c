/* The interpreter. Lanes that branch apart become separate paths; the path furthest behind runs first, so they meet
 * again where their code does. */
#include "machine/machine.h"

/* Backward branches before a path lets others run, one of which it may be waiting for. */
enum { TURN = 256 };

static void add_path(struct warp *warp, uint32_t step, lane_mask lanes, int state)
{
    if (!lanes)
        return;
    for (unsigned i = 0; i < warp->path_count; i++) {
        struct path *path = &warp->paths[i];
        if (path->step == step) {
            *path = (struct path){step, path->lanes | lanes, state == PATH_YIELDED ? PATH_YIELDED : PATH_READY};
            return;
        }
    }
    warp->paths[warp->path_count++] = (struct path){step, lanes, state};
}

static bool wake_paths(struct warp *warp, unsigned state)
{
    bool any = false;
    for (unsigned i = 0; i < warp->path_count; i++) {
        if (warp->paths[i].state == state) {
            warp->paths[i].state = PATH_READY;
            any = true;
        }
    }
    return any;
}

static void exit_lanes(struct warp *warp, lane_mask lanes)
{
    if (warp->block->first_exited < 0)
        warp->block->first_exited = (int)thread_of(warp, first_lane(lanes));
    warp->live &= ~lanes;
    wake_paths(warp, PATH_GATHERING);
}

static void branch_by_table(struct warp *warp, const struct instr *in, uint32_t step, lane_mask lanes)
{
    need_initialised(warp, in, in->src[SRC_A], lanes, "the index");
    FOR_LANES (lanes) {
        uint32_t index = warp->rows[in->src[SRC_A]].lane[lane];
        if (index >= in->count)
            fault(warp, in, lane, CUDA_ERROR_LAUNCH_FAILED, "brx.idx has %u targets, but the index is %u", in->count,
                  index);
        add_path(warp, step + 1 + index, lane_bit(lane), PATH_READY);
    }
}

/* The lanes that a collective step still waits for, when these have come. */
static lane_mask absent_members(const struct warp *warp, const struct instr *in, lane_mask lanes)
{
    lane_mask members = ALL_LANES;
    if (in->src[SRC_MEMBERS] != ROW_ONES) {
        need_initialised(warp, in, in->src[SRC_MEMBERS], lanes, "the member mask");
        const uint32_t *masks = warp->rows[in->src[SRC_MEMBERS]].lane;
        members = 0;
        FOR_LANES (lanes) {
            if (!(masks[lane] >> lane & 1))
                fault(warp, in, lane, CUDA_ERROR_LAUNCH_FAILED, "the member mask %#x leaves out the lane that uses it",
                      masks[lane]);
            unsigned leader = first_lane(masks[lane] & lanes);
            if (masks[leader] != masks[lane])
                fault(warp, in, lane, CUDA_ERROR_LAUNCH_FAILED,
                      "the member mask %#x includes lane %u, whose mask is %#x", masks[lane], leader, masks[leader]);
            members |= masks[lane];
        }
    }
    lane_mask excused = warp->block->kernel->tolerances & ALLOW_EARLY_EXIT ? ~warp->live : ~warp->present;
    lane_mask gone = members & ~warp->live & (in->flags & FLAG_WHOLE_WARP ? ALL_LANES : ~excused);
    if (gone)
        fault(warp, in, first_lane(lanes), CUDA_ERROR_LAUNCH_FAILED,
              "lanes %#010x of the warp never reach this instruction: they %s", gone,
              gone & warp->present ? "have exited" : "lie outside the block");
    return members & warp->live & ~lanes;
}

/* Unless it is .aligned, a collective may be completed by lanes at different instructions of the same kind. */
static bool complete_apart(struct warp *warp, const struct path *first)
{
    const struct instr *code = warp->block->kernel->code, *in = &code[first->step];
    lane_mask members = warp->rows[in->src[SRC_MEMBERS]].lane[first_lane(first->lanes)], lanes = 0;
    for (const struct path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        const struct instr *other = &code[path->step];
        if (!(path->lanes & members) || (other->flags & FLAG_ALIGNED) || other->effect != in->effect ||
            other->mode != in->mode || other->type != in->type)
            continue;
        lanes |= path->lanes;
        for (int source = 0; source < SOURCES; source++)
            write_row(warp, ROW_SPARE_SRC + source, &warp->rows[other->src[source]], warp->taint[other->src[source]],
                      path->lanes);
    }
    struct instr *joint = &warp->joint_step;
    *joint = *in;
    for (int source = 0; source < SOURCES; source++)
        joint->src[source] = ROW_SPARE_SRC + source;
    joint->dst[0] = ROW_SPARE_DST;
    joint->dst[1] = ROW_SPARE_DST + 1;
    if (!lanes || absent_members(warp, joint, lanes))
        return false;

    warp->block->instructions[in->counter]++;
    in->effect(warp, joint, lanes);
    for (struct path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (!(path->lanes & lanes))
            continue;
        for (int i = 0; i < 2; i++)
            if (code[path->step].dst[i] != ROW_ZERO)
                write_row(warp, code[path->step].dst[i], &warp->rows[joint->dst[i]], warp->taint[joint->dst[i]],
                          path->lanes);
        *path = (struct path){path->step + 1, path->lanes, PATH_READY};
    }
    return true;
}

static void resolve_stall(struct warp *warp)
{
    for (unsigned i = 0; i < warp->path_count; i++)
        if (complete_apart(warp, &warp->paths[i]))
            return;
    const struct instr *code = warp->block->kernel->code;
    const struct path *here = &warp->paths[0], *there = &warp->paths[warp->path_count - 1];
    fault(warp, &code[here->step], first_lane(here->lanes), CUDA_ERROR_LAUNCH_FAILED,
          "lanes %#010x of the warp never reach this instruction: they wait at line %u", there->lanes,
          code[there->step].line);
}

/* A computation under an uninitialised guard has an uninitialised result. Anything else cannot go on. */
static lane_mask drop_unknown_lanes(struct warp *warp, const struct instr *in, lane_mask lanes)
{
    if (in->step != STEP_COMPUTE)
        need_initialised(warp, in, in->guard, lanes,
                         in->step == STEP_BRANCH ? "the branch condition" : "the guard predicate");
    lane_mask unknown = either_half(warp->taint[in->guard]) & lanes;
    for (int word = 0; word <= in->wide; word++)
        warp->taint[in->dst[0] + word] |= both_halves(unknown);
    return lanes & ~unknown;
}

/* Runs lanes from a step until they part, wait, exit or catch up with the path at `meeting`. */
VECTORISED static void run_path(struct warp *warp, uint32_t step, lane_mask lanes, uint32_t meeting)
{
    const struct instr *code = warp->block->kernel->code;
    struct row *rows = warp->rows;
    taint_mask *taint = warp->taint;
    uint64_t *counts = warp->block->instructions;
    const taint_mask watched = both_halves(lanes);
    const lane_mask live = warp->live;
    while (step < meeting) {
        const struct instr *in = &code[step++];
        counts[in->counter]++;
        lane_mask active = lanes;
        if (in->guard) {
            if (taint[in->guard] & watched)
                active = drop_unknown_lanes(warp, in, lanes);
            active &= true_lanes(&rows[in->guard]) ^ -(lane_mask)in->guard_negated;
            if (!active)
                continue;
        }
        if (__builtin_expect(in->step == STEP_COMPUTE, true)) {
            const row_id *src = in->src;
            taint_mask junk =
                taint[src[0]] | taint[src[1]] | taint[src[2]] | taint[src[3]] | taint[src[4]] | taint[src[5]];
            if (active == live && !(junk & watched)) {
                taint[in->dst[0]] = taint[in->dst[0] + in->wide] = 0;
                in->compute(in, rows, &rows[in->dst[0]], active);
            } else {
                compute_carefully(warp, in, active);
            }
            continue;
        }
        if (in->step == STEP_EFFECT) {
            in->effect(warp, in, active);
            continue;
        }

        add_path(warp, step, lanes & ~active, PATH_READY);
        if (in->step == STEP_BRANCH) {
            bool tired = in->target < step && --warp->turn < 0;
            if (active != lanes || tired) {
                add_path(warp, in->target, active, tired ? PATH_YIELDED : PATH_READY);
                return;
            }
            step = in->target;
        } else if (in->step == STEP_COLLECTIVE) {
            bool whole_warp = active == ALL_LANES && in->src[SRC_MEMBERS] == ROW_ONES;
            if (!whole_warp && absent_members(warp, in, active)) {
                counts[in->counter]--;
                add_path(warp, step - 1, active, PATH_GATHERING);
                return;
            }
            in->effect(warp, in, active);
            if (active != lanes || warp->waiting_at) {
                add_path(warp, step, active, PATH_READY);
                return;
            }
        } else {
            if (in->step == STEP_TABLE)
                branch_by_table(warp, in, step - 1, active);
            else
                exit_lanes(warp, active);
            return;
        }
    }
    add_path(warp, step, lanes, PATH_READY);
}

void warp_run(struct warp *warp)
{
    warp->turn = TURN;
    while (warp->live && !warp->waiting_at) {
        struct path *next = NULL;
        for (struct path *path = warp->paths; path < warp->paths + warp->path_count; path++)
            if (path->state == PATH_READY && (!next || path->step < next->step))
                next = path;
        if (!next) {
            if (wake_paths(warp, PATH_YIELDED))
                return;
            resolve_stall(warp);
            continue;
        }
        struct path chosen = *next;
        *next = warp->paths[--warp->path_count];
        uint32_t meeting = UINT32_MAX;
        for (const struct path *path = warp->paths; path < warp->paths + warp->path_count; path++)
            if (path->step > chosen.step)
                meeting = MIN(meeting, path->step);
        run_path(warp, chosen.step, chosen.lanes, meeting);
    }
}

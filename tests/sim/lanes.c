/* Control flow, state spaces, and what lanes and warps do together. */
#include "harness.h"

#define KEEP "st.global.u32 [%my_out], %r0;"
#define EXPECT_EACH(threads, expected)       \
    for (unsigned t = 0; t < (threads); t++) \
    assert_int_equal(out.u32[t], (uint32_t)(expected))

TEST(divergent_lanes_meet_again)
{
    RUN("mov.u32 %r1, 0; mov.u32 %r2, 0;"
        "again: setp.ge.u32 %p0, %r2, %t; @%p0 bra done; add.u32 %r1, %r1, 3; add.u32 %r2, %r2, 1; bra again;"
        "done: activemask.b32 %r3; add.u32 %r0, %r1, %r3;" KEEP);
    EXPECT_EACH(32, 3 * t - 1);
}

TEST(a_branch_table_sends_each_lane_its_own_way)
{
    RUN("rem.u32 %r1, %t, 3; ways: .branchtargets zero, one, two; brx.idx %r1, ways;"
        "two: mov.u32 %r0, 20; bra done; zero: mov.u32 %r0, 0; bra done; one: mov.u32 %r0, 10; done:" KEEP);
    EXPECT_EACH(32, t % 3 * 10);
}

TEST(inner_scopes_hide_registers_and_labels)
{
    RUN("mov.u32 %r0, 1; { .reg .b32 %r0; mov.u32 %r0, 50; bra skip; trap; skip: mov.u32 %r1, %r0; }"
        "{ bra skip; } trap; skip: add.u32 %r0, %r0, %r1;" KEEP);
    EXPECT_EACH(32, 51);
}

TEST(functions_take_arguments_and_return_early)
{
    RUN("mov.u32 %r0, 7; setp.lt.u32 %p0, %t, 20;"
        "{ .param .b32 x; .param .b32 y; st.param.b32 [x], %t; st.param.b32 [y], %r0; @%p0 call (y), halve, (x);"
        "  ld.param.b32 %r0, [y]; }" KEEP,
        .before = ".func (.param .b32 result) halve(.param .b32 value) { .reg .b32 %r<2>; .reg .pred %p;"
                  "ld.param.b32 %r0, [value]; st.param.b32 [result], 99; and.b32 %r1, %r0, 1; setp.eq.u32 %p, %r1, 1;"
                  "@%p ret; shr.u32 %r0, %r0, 1; st.param.b32 [result], %r0; ret; }");
    EXPECT_EACH(32, t >= 20 ? 7 : t % 2 ? 99 : t / 2);
}

TEST(one_generic_load_reaches_every_state_space)
{
    RUN(".local .b32 mine; st.local.u32 [mine], %t; st.shared.u32 [%my_s], 200;"
        "cvta.local.u64 %x0, mine; cvt.u64.u32 %x1, %my_s; cvta.shared.u64 %x1, %x1; cvta.const.u64 %x2, table+4;"
        "setp.lt.u32 %p0, %t, 10; setp.lt.u32 %p1, %t, 20; selp.b64 %x3, %x1, %x2, %p1; selp.b64 %x3, %x0, %x3, %p0;"
        "ld.u32 %r0, [%x3]; isspacep.shared %p2, %x3; @%p2 add.u32 %r0, %r0, 1;" KEEP,
        .before = ".const .u32 table[] = {5, 300};");
    EXPECT_EACH(32, t < 10 ? t : t < 20 ? 201 : 300);
}

TEST(special_registers_describe_the_thread)
{
    RUN("mov.u32 %r1, %laneid; mov.u32 %r2, %warpid; mov.u32 %r3, %lanemask_le; mov.u32 %r4, %dynamic_smem_size;"
        "popc.b32 %r3, %r3; mad.lo.u32 %r0, %r2, 1000, %r1; mad.lo.u32 %r0, %r3, 10000, %r0; add.u32 %r0, %r0, "
        "%r4;" KEEP,
        .threads = 70, .dynamic_shared = 100);
    EXPECT_EACH(70, t / 32 * 1000 + t % 32 + (t % 32 + 1) * 10000 + 100);
}

TEST(shuffles_stay_in_their_segment_and_say_when_they_did)
{
    RUN("shfl.sync.down.b32 %r0|%p0, %t, 3, 0x181f, -1; @!%p0 add.u32 %r0, %r0, 100;" KEEP);
    EXPECT_EACH(32, t % 8 < 5 ? t + 3 : t + 100);
    RUN("shfl.sync.up.b32 %r0, %t, 2, 0x1000, -1;" KEEP);
    EXPECT_EACH(32, t % 16 < 2 ? t : t - 2);
}

TEST(a_shuffle_joins_lanes_from_different_branches)
{
    RUN("setp.lt.u32 %p0, %t, 16; add.u32 %r1, %t, 100; @%p0 bra low; shfl.sync.bfly.b32 %r0, %t, 16, 31, -1; bra done;"
        "low: shfl.sync.bfly.b32 %r2, %r1, 16, 31, -1; mov.u32 %r0, %r2; done:" KEEP);
    EXPECT_EACH(32, t < 16 ? t + 16 : t + 84);
}

#define HALF_WARPS "setp.lt.u32 %p0, %t, 16; selp.b32 %r9, 0xffff, 0xffff0000, %p0;"

TEST(votes_matches_and_reductions_cover_their_members)
{
    RUN(HALF_WARPS "redux.sync.add.u32 %r0, %t, %r9;" KEEP);
    EXPECT_EACH(32, t < 16 ? 120 : 376);
    RUN("sub.s32 %r1, %t, 5; redux.sync.min.s32 %r0, %r1, -1;" KEEP);
    EXPECT_EACH(32, -5);
    RUN(HALF_WARPS "setp.lt.u32 %p1, %t, 20; vote.sync.uni.pred %p2, !%p1, %r9; selp.u32 %r0, 1, 0, %p2;" KEEP);
    EXPECT_EACH(32, t < 16);
    RUN("and.b32 %r1, %t, 3; match.any.sync.b32 %r0, %r1, -1;" KEEP);
    EXPECT_EACH(32, 0x11111111U << t % 4);
    RUN(HALF_WARPS "elect.sync %r0|%p1, %r9; @%p1 add.u32 %r0, %r0, 100;" KEEP);
    EXPECT_EACH(32, t / 16 * 16 + (t % 16 ? 0 : 100));
}

TEST(a_barrier_counts_votes)
{
    RUN("setp.lt.u32 %p0, %t, 45; bar.red.popc.u32 %r0, 0, !%p0; bar.red.and.pred %p1, 1, %p0;"
        "bar.red.or.pred %p2, 1, %p0; @%p1 add.u32 %r0, %r0, 1000; @%p2 add.u32 %r0, %r0, 100;" KEEP,
        .threads = 70);
    EXPECT_EACH(70, 125);
}

TEST(lanes_take_turns_at_a_lock)
{
    const uint32_t lock_and_count[2] = {0, 0};
    RUN("spin: atom.acquire.gpu.global.cas.b32 %r1, [%in], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra spin;"
        "ld.global.u32 %r0, [%in+4]; add.u32 %r2, %r0, 1; st.global.u32 [%in+4], %r2;"
        "atom.release.gpu.global.exch.b32 %r1, [%in], 0; mad.wide.u32 %x0, %r0, 4, %out; st.global.u32 [%x0], %r0;",
        .threads = 40, .blocks = 3, .in = lock_and_count, .in_bytes = 8);
    EXPECT_EACH(120, t);
}

/* Each block's warps note the order in which they ran. */
static uint64_t order_under(const char *settings)
{
    const uint32_t zero = 0;
    RUN("and.b32 %r1, %t, 31; setp.ne.u32 %p0, %r1, 0; @%p0 ret; atom.global.add.u32 %r1, [%in], 1;"
        "mad.wide.u32 %x0, %r1, 4, %out; mad.lo.u32 %r0, %block, 1000, %t; st.global.u32 [%x0], %r0;",
        .settings = settings, .threads = 128, .blocks = 7, .in = &zero, .in_bytes = 4);
    uint64_t blocks = 0, warps = 0;
    for (int i = 0; i < 28; i++) {
        blocks = scramble(blocks + out.u32[i] / 1000);
        warps = scramble(warps + out.u32[i] % 1000);
    }
    return blocks << 32 | (uint32_t)warps;
}

TEST(the_seed_decides_the_order_of_blocks_and_warps)
{
    uint64_t first = order_under("KILN_SIM_SEED=1 KILN_SIM_THREADS=1"),
             other = order_under("KILN_SIM_SEED=2 KILN_SIM_THREADS=1");
    assert_int_equal(order_under("KILN_SIM_SEED=1 KILN_SIM_THREADS=1"), first);
    assert_int_not_equal(first >> 32, other >> 32);
    assert_int_not_equal((uint32_t)first, (uint32_t)other);
}

TEST(every_block_runs_once_on_any_number_of_threads)
{
    RUN("mad.wide.u32 %x0, %block, 4, %out; st.global.u32 [%x0], %block;", .settings = "KILN_SIM_THREADS=4",
        .threads = 1, .blocks = 12000);
    EXPECT_EACH(12000, t);
    assert_int_equal(kiln_sim_last_counters().blocks, 12000);
}

TEST(only_the_chosen_blocks_run)
{
    RUN("mad.wide.u32 %x0, %block, 4, %out; st.global.u32 [%x0], %block;", .settings = "KILN_SIM_BLOCKS=3-5",
        .blocks = 9);
    EXPECT_EACH(9, t >= 3 && t <= 5 ? t : UINT32_MAX);
}

TEST(cp_async_fills_what_it_does_not_fetch_with_zeros)
{
    const uint32_t ones[2] = {0x11111111, 0x11111111};
    /* Lane t asks for t bytes. Those past 8 ask for none, at an address that must not be touched. */
    RUN("setp.le.u32 %p0, %t, 8; selp.u32 %r1, %t, 0, %p0; selp.b64 %x0, %in, 1, %p0; mad.lo.u32 %r2, %t, 16, %s;"
        "cp.async.cg.shared.global.L2::128B [%r2], [%x0], 16, %r1; cp.async.ca.shared.global [%my_s+512], [%x0], 4, "
        "!%p0;"
        "cp.async.wait_all; ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r2]; ld.shared.b32 %r8, [%my_s+512];"
        "add.u32 %r4, %r4, %r6; mov.b64 %x1, {%r4, %r5}; popc.b64 %r0, %x1; popc.b32 %r8, %r8; mad.lo.u32 %r0, %r8, "
        "100, %r0;" KEEP,
        .in = ones, .in_bytes = sizeof ones);
    EXPECT_EACH(32, t <= 8 ? 2 * t + 800 : 0);
}

TEST(a_loop_that_waits_on_the_clock_ends)
{
    RUN("mov.u64 %x0, %clock64; wait: mov.u64 %x1, %clock64; sub.u64 %x1, %x1, %x0; setp.lt.u64 %p0, %x1, 1000;"
        "@%p0 bra wait; cvt.u32.u64 %r0, %x1;" KEEP);
    assert_in_range(out.u32[0], 1000, 1004);
}

TEST(a_kernel_can_print)
{
    /* "%d %.1f %s\n", and "ok" after it */
    const char *format = ".global .b8 format[] = {37, 100, 32, 37, 46, 49, 102, 32, 37, 115, 10, 0, 111, 107, 0};";
    char printed[64] = "";
    FILE *usual = stdout;
    stdout = fmemopen(printed, sizeof printed, "w");
    CUresult result = attempt((struct trial){
        .body = ".local .b64 values[3]; neg.s32 %r0, %t; cvta.global.u64 %x0, format; add.u64 %x1, %x0, 12;"
                "st.local.b32 [values], %r0; st.local.f64 [values+8], 2.5; st.local.b64 [values+16], %x1;"
                ".param .b64 text, list; .param .b32 count; cvta.local.u64 %x2, values; st.param.b64 [text], %x0;"
                "st.param.b64 [list], %x2; call (count), vprintf, (text, list); ld.param.b32 %r0, [count];" KEEP,
        .before = format,
        .threads = 2});
    fclose(stdout);
    stdout = usual;
    OK(result);
    assert_string_equal(printed, "0 2.5 ok\n-1 2.5 ok\n");
}

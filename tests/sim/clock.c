/* The modelled clock, on kernels small enough to time by hand. Nothing here reads the host's time. */
#include "timed.h"

#include "clock/figures.h"

#include <math.h>
#include <unistd.h>

#define assert_near(value, expected, share)                                               \
    do {                                                                                  \
        double actual = (double)(value), wanted = (double)(expected);                     \
        if (!(fabs(actual - wanted) <= (share)*wanted))                                   \
            fail_msg("%s is %g, and not within %g of %g", #value, actual, share, wanted); \
    } while (0)

static double cycles_of(kiln_sim_timing timing)
{
    return (timing.duration - timing.gap) * NANO_CYCLES_A_MICROSECOND;
}

/* Repeats the body as often as the first word of `in` says, and then stores %r1. */
#define LOOP(before, body)                                                                      \
    "ld.global.u32 %r0, [%in]; mov.b32 %r1, %t;" before "again: .pragma \"nounroll\";" body     \
    "sub.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again; setp.eq.u32 %p0, %block, 0;" \
    "@%p0 st.global.b32 [%my_out], %r1;"
#define TIMES_4(text) text text text text
#define TIMES_16(text) TIMES_4(TIMES_4(text))
#define TIMES_64(text) TIMES_4(TIMES_16(text))

/* What one more turn of such a loop costs. */
static double cycles_a_turn(struct timed launch)
{
    launch.out = zeros(4096);
    launch.in = upload_word(100);
    time_of(launch); /* so that the count is in L2 for both */
    double fewer = cycles_of(time_of(launch));
    launch.in = upload_word(200);
    time_of(launch);
    return (cycles_of(time_of(launch)) - fewer) / 100;
}

/* Each thread of the grid loads 16 bytes, or stores them. */
#define OWN_VECTOR(base) "mov.u32 %r0, %ntid.x; mad.lo.u32 %r0, %block, %r0, %t; mad.wide.u32 %x0, %r0, 16, " base ";"
static const char read_all[] =
    OWN_VECTOR("%in") "ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%x0]; lop3.b32 %r1, %r1, %r2, %r3, 0xfe;"
                      "or.b32 %r1, %r1, %r4; setp.ne.u32 %p0, %r1, 0; @%p0 trap;";
static const char write_all[] = OWN_VECTOR("%out") "st.global.v4.b32 [%x0], {%t, %t, %t, %t};";
enum { MIB = 1 << 20, BLOCKS_A_MIB = MIB / 16 / 256 };

TEST(events_read_the_sum_of_the_launches_between_them)
{
    CUfunction function = timed_kernel(write_all);
    CUdeviceptr out = zeros(MIB);
    CUevent start, end;
    OK(cuEventCreate(&start, 0));
    OK(cuEventCreate(&end, 0));
    OK(cuEventRecord(start, NULL));
    kiln_sim_timing small = TIME(function, .out = out), large = TIME(function, BLOCKS_A_MIB, 256, .out = out);
    OK(cuEventRecord(end, NULL));
    float milliseconds;
    OK(cuEventElapsedTime(&milliseconds, start, end));
    assert_true(kiln_sim_is_timing());
    assert_string_equal(small.kernel, "test");
    assert_near(small.duration, 5.3, 0.05);
    assert_near(large.start, small.start + small.duration, 1e-9);
    assert_near(1e3 * milliseconds, small.duration + large.duration, 1e-6);
    assert_int_equal(word_at(out + MIB - 4), 255); /* the PTX still runs */
}

TEST(a_graph_takes_time_when_it_is_replayed_and_not_when_it_is_captured)
{
    CUfunction function = timed_kernel(write_all);
    CUdeviceptr in = 0, out = zeros(512);
    CUstream stream;
    CUgraph graph;
    CUgraphExec replay;
    kiln_sim_timing timing;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&in, &out}, NULL));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&replay, graph, 0));
    assert_false(kiln_sim_next_timing(&timing));
    for (int i = 0; i < 2; i++) {
        OK(cuGraphLaunch(replay, stream));
        assert_true(kiln_sim_next_timing(&timing));
    }
}

TEST(the_clock_refuses_other_devices_and_ptx_text)
{
    REFUSED(restart("KILN_SIM_TIME=1 KILN_SIM_SM=t4"), NOT_SUPPORTED,
            "Tesla T4 (t4); it serves agx-orin, orin-nano, orin-nx");
    boot("KILN_SIM_TIME=1 KILN_SIM_SM=orin-nx");
    CUmodule module;
    REFUSED(cuModuleLoadData(&module, kernel_text(&(struct trial){.body = "ret;", .sm = 87})), NOT_SUPPORTED,
            "PTX text");
    boot("KILN_SIM_SM=orin-nx");
    assert_false(kiln_sim_is_timing());
}

TEST(a_cubin_without_its_ptx_can_be_timed_but_not_computed)
{
    CUfunction function = timed_kernel(write_all);
    kiln_sim_timing with_ptx = TIME(function, .out = zeros(512));
    unlink(scratch_path("timed.ptx"));
    boot("KILN_SIM_TIME=1 KILN_SIM_SM=orin-nano");
    kiln_sim_compute(false);
    struct timed launch = {load_text(read_scratch("timed.cubin"), "test"), .out = zeros(512)};
    assert_near(time_of(launch).duration, with_ptx.duration, 0.0);
    assert_int_equal(word_at(launch.out + 16), 0);
    kiln_sim_compute(true);
    REFUSED(attempt_timed(launch), LAUNCH_FAILED, "loaded without its PTX");
}

TEST(a_chain_of_math_waits_for_each_result_and_other_warps_fill_the_gaps)
{
    CUfunction function = timed_kernel(LOOP("", TIMES_64("fma.rn.f32 %r1, %r1, %r1, %r1;")));
    double alone = cycles_a_turn((struct timed){function, .threads = 32});
    assert_near(alone, 64 * 4, 0.1);
    assert_near(cycles_a_turn((struct timed){function, .threads = 256}), alone, 0.05);
    assert_int_equal(TIME(function, 8, 1024, .in = upload_word(50), .out = zeros(4096)).bound, KILN_SIM_BOUND_ISSUE);
    assert_int_equal(TIME(function, 8, 32, .in = upload_word(50), .out = zeros(4096)).bound, KILN_SIM_BOUND_LATENCY);
    assert_int_equal(TIME(function, 1, 1024, .in = upload_word(50), .out = zeros(4096)).bound, KILN_SIM_BOUND_TAIL);
}

TEST(a_scheduler_issues_one_instruction_a_cycle)
{
    CUfunction function = timed_kernel(LOOP("add.u32 %r2, %t, 1; add.u32 %r3, %t, 2; add.u32 %r4, %t, 3;",
                                            TIMES_16("fma.rn.f32 %r1, %r1, %r2, %r2; fma.rn.f32 %r2, %r2, %r3, %r3;"
                                                     "fma.rn.f32 %r3, %r3, %r4, %r4; fma.rn.f32 %r4, %r4, %r4, %r4;")));
    assert_near(cycles_a_turn((struct timed){function, .threads = 1024}), 8 * (64 + 3), 0.05);
}

TEST(tensor_cores_reach_the_peak_of_each_device)
{
#define MMA(sums) "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " sums ", {%t, %t, %t, %t}, {%t, %t}," sums ";"
#define START(sums) "ld.volatile.global.v4.b32 " sums ", [%out];"
#define FOUR_TILES(of)                                                                     \
    of("{%r4, %r5, %r6, %r7}") of("{%r8, %r9, %r10, %r11}") of("{%r12, %r13, %r14, %r15}") \
        of("{%r16, %r17, %r18, %r19}")
    assemble_timed(
        12, LOOP(FOUR_TILES(START), TIMES_4(FOUR_TILES(MMA))) "st.global.v4.b32 [%out], {%r4, %r8, %r12, %r16};");
    static const struct {
        const char *settings;
        double teraflops;
    } devices[] = {{"KILN_SIM_SM=orin-nano", 16.7}, {"KILN_SIM_SM=orin-nx", 19.2}, {"KILN_SIM_SM=agx-orin", 42.6}};
    for (size_t i = 0; i < COUNT(devices); i++) {
        CUfunction function = load_timed(devices[i].settings);
        kiln_sim_compute(false);
        kiln_sim_timing timing = TIME(function, 16, 1024, .in = upload_word(50), .out = zeros(4096));
        double megaflop = 16 * 32 * 50 * 16 * (2.0 * 16 * 8 * 16) / 1e6;
        assert_near(megaflop / timing.floor, devices[i].teraflops, 0.005);
        assert_near(timing.duration - timing.gap, timing.floor, 0.1);
        assert_int_equal(timing.bound, KILN_SIM_BOUND_TENSOR);
    }
}

TEST(lanes_that_part_pay_for_both_ways)
{
    CUfunction function = timed_kernel(
        LOOP("", "setp.lt.u32 %p1, %t, 16; @%p1 bra other;" TIMES_64(
                     "fma.rn.f32 %r1, %r1, %r1, %r1;") "bra met;"
                                                       "other:" TIMES_64("mad.lo.u32 %r1, %r1, %r1, %t;") "met:"));
    assert_near(cycles_a_turn((struct timed){function, .threads = 32}),
                2 * cycles_a_turn((struct timed){function, .threads = 16}), 0.1);
}

TEST(bank_conflicts_cost_a_pass_each)
{
    CUfunction function =
        timed_kernel(LOOP("mov.u32 %r2, dynamic; mov.u32 %r3, %dynamic_smem_size; and.b32 %r4, %t, 31;"
                          "shr.u32 %r3, %r3, 5; mad.lo.u32 %r2, %r4, %r3, %r2;",
                          TIMES_16("st.volatile.shared.b32 [%r2], %t;")));
    struct timed spread = {function, .threads = 128, .dynamic_shared = 32 * 4, .in = upload_word(1), .out = zeros(512)};
    struct timed clashing = spread;
    clashing.dynamic_shared = 32 * 32;
    assert_int_equal(time_of(spread).bank_conflicts, 0);
    assert_int_equal(time_of(clashing).bank_conflicts, 4 * 16 * 7);
    assert_near(cycles_a_turn(spread), 4 * 16 * MEMORY_ISSUE_CYCLES, 0.05);
    assert_near(cycles_a_turn(clashing), 4 * 16 * 8, 0.05);
}

/* Follows a ring of offsets that are one line apart, so every address depends on loaded data. */
static double cycles_a_hop(CUfunction function, unsigned lines, bool is_warm)
{
    enum { HOPS = 2048 };
    uint32_t *ring = calloc(lines + 1, 128);
    ring[0] = HOPS;
    for (unsigned line = 1; line <= lines; line++)
        ring[32 * line] = 128 * (line % lines + 1);
    struct timed launch = {function, .threads = 1, .in = upload(ring, (lines + 1) * 128), .out = zeros(4)};
    free(ring);
    if (is_warm)
        time_of(launch);
    return cycles_of(time_of(launch)) / HOPS;
}

TEST(a_load_takes_as_long_as_the_level_that_holds_its_data)
{
    enum { ADDRESS_CYCLES = 12, NANO_DRAM_LATENCY = 470 };
    CUfunction function = timed_kernel(
        LOOP("mov.b32 %r1, 128;", "cvt.u64.u32 %x0, %r1; add.u64 %x0, %x0, %in; ld.global.u32 %r1, [%x0];"));
    assert_near(cycles_a_hop(function, 2, true), L1_LATENCY + ADDRESS_CYCLES, 0.1);
    assert_near(cycles_a_hop(function, 2048, true), L2_LATENCY + ADDRESS_CYCLES, 0.05);
    assert_near(cycles_a_hop(function, 2048, false), L2_LATENCY + NANO_DRAM_LATENCY + ADDRESS_CYCLES, 0.05);
}

TEST(a_stream_of_reads_is_bound_by_dram)
{
    CUfunction function = timed_kernel(read_all);
    kiln_sim_timing timing = TIME(function, 8 * BLOCKS_A_MIB, 256, .in = zeros(8 * MIB));
    assert_int_equal(timing.dram_bytes, 8 * MIB);
    assert_near(timing.floor, 8 * MIB / 102e3, 1e-6);
    assert_near(timing.duration - timing.gap, timing.floor / 0.85, 0.02);
    assert_int_equal(timing.bound, KILN_SIM_BOUND_DRAM);
}

TEST(l2_lasts_between_launches_until_it_is_overwritten_or_flushed)
{
    CUfunction function = timed_kernel(read_all);
    struct timed launch = {function, BLOCKS_A_MIB, 256, .in = zeros(MIB)};
    kiln_sim_timing cold = time_of(launch), warm = time_of(launch);
    assert_int_equal(cold.dram_bytes, MIB);
    assert_int_equal(warm.dram_bytes, 0);
    assert_int_equal(warm.bound, KILN_SIM_BOUND_L2);
    assert_near(cycles_of(warm), MIB / (8.0 * L2_BYTES_A_CYCLE), 0.15);
    OK(cuMemsetD8_v2(launch.in, 0, MIB / 4));
    assert_int_equal(time_of(launch).dram_bytes, MIB / 4);
    kiln_sim_flush_caches();
    assert_near(time_of(launch).duration, cold.duration, 1e-3);
}

TEST(a_prefetch_brings_its_lines_to_l2_for_a_later_read)
{
    CUfunction function = timed_kernel(OWN_VECTOR(
        "%out") "prefetch.global.L2 [%x0];"
                "mad.wide.u32 %x0, %r0, 16, %in; ld.global.u32 %r1, [%x0]; setp.ne.u32 %p0, %r1, 0; @%p0 trap;");
    const CUdeviceptr first = zeros(MIB / 2), second = zeros(MIB / 2);
    assert_int_equal(TIME(function, BLOCKS_A_MIB / 2, 256, .in = first, .out = second).dram_bytes, MIB);
    assert_int_equal(TIME(function, BLOCKS_A_MIB / 2, 256, .in = second, .out = first).dram_bytes, 0);
}

TEST(stores_reach_dram_only_when_l2_evicts_them)
{
    CUfunction function = timed_kernel(write_all);
    assert_int_equal(TIME(function, BLOCKS_A_MIB, 256, .out = zeros(MIB)).dram_bytes, 0);
    kiln_sim_timing large = TIME(function, 8 * BLOCKS_A_MIB, 256, .out = zeros(8 * MIB));
    assert_near(large.dram_bytes, 7 * MIB, 0.01);
    assert_near(large.duration - large.gap, 7 * MIB / (0.85 * 102e3), 0.1);
}

TEST(a_wait_for_copies_leaves_the_later_groups_in_flight)
{
#define COPY_LOOP(in_flight)                                           \
    LOOP("mad.wide.u32 %x0, %t, 16, %in; mad.lo.u32 %r2, %t, 16, %s;", \
         "cp.async.cg.shared.global [%r2], [%x0], 16; cp.async.commit_group; cp.async.wait_group " in_flight ";")
    double cycles[2];
    for (int i = 0; i < 2; i++) {
        CUfunction function = timed_kernel(i ? COPY_LOOP("1") : COPY_LOOP("0"));
        kiln_sim_compute(false); /* the copies overlap each other, which the PTX's checks would refuse */
        struct timed launch = {function, .in = upload((uint32_t[128]){1000}, 512), .out = zeros(128)};
        cycles[i] = cycles_of(time_of(launch)) / 1000;
    }
    assert_in_range(cycles[0], L2_LATENCY, 1.3 * L2_LATENCY);
    assert_near(cycles[1], cycles[0] / 2, 0.15);
}

TEST(shared_memory_limits_the_blocks_that_run_at_once)
{
    CUfunction function = timed_kernel(LOOP("", TIMES_16("fma.rn.f32 %r1, %r1, %r1, %r1;")));
    OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 100000));
    struct timed launch = {function, 32, .in = upload_word(200), .out = zeros(128)};
    kiln_sim_timing together = time_of(launch);
    launch.dynamic_shared = 100000;
    kiln_sim_timing in_turn = time_of(launch);
    assert_int_equal(together.resident_blocks, 16);
    assert_int_equal(in_turn.resident_blocks, 1);
    assert_near(cycles_of(in_turn), 4 * cycles_of(together), 0.05);
}

/* Four instructions a turn. Thread 0 stores 1000. */
#define COUNTED_LOOP LOOP("", "mad.lo.u32 %r1, %r1, %t, 1000;")

TEST(a_branch_sees_memory_as_the_launch_finds_it)
{
    CUfunction function = timed_kernel(COUNTED_LOOP);
    CUdeviceptr count = upload_word(10);
    struct timed in_place = {function, .threads = 1, .in = count, .out = count};
    uint64_t first = time_of(in_place).instructions, second = time_of(in_place).instructions;
    assert_int_equal(word_at(count), 1000);
    assert_int_equal(second - first, 990 * 4);
}

TEST(a_block_sees_what_others_have_counted_and_the_count_is_made_once)
{
    CUfunction function =
        timed_kernel("atom.global.add.u32 %r5, [%out+4], 1; setp.ne.u32 %p1, %r5, 39; @%p1 ret;" COUNTED_LOOP);
    struct timed launch = {function, 39, 1, .in = upload_word(1000), .out = zeros(8)};
    assert_in_range(time_of(launch).instructions, 39, 39 * 50);
    assert_int_equal(word_at(launch.out + 4), 39);
    launch.blocks = 40;
    launch.out = zeros(8);
    assert_in_range(time_of(launch).instructions, 4000, 4000 + 40 * 50); /* the last block alone runs the loop */
}

TEST(a_large_grid_is_sampled_and_its_uneven_blocks_are_weighed)
{
    /* Blocks from the second word of `in` on exit at once. */
    CUfunction function = timed_kernel("ld.global.u32 %r5, [%in+4]; setp.ge.u32 %p1, %block, %r5; @%p1 ret;" LOOP(
        "", TIMES_64("fma.rn.f32 %r1, %r1, %r1, %r1;")));
    kiln_sim_compute(false);
    struct timed launch = {function, 4 * 48, 256, .in = upload((uint32_t[]){20, 4800}, 8), .out = zeros(1024)};
    kiln_sim_timing few = time_of(launch);
    assert_int_equal(few.timed_blocks, few.blocks);
    launch.blocks = 4800;
    kiln_sim_timing many = time_of(launch);
    assert_in_range(many.timed_blocks, 2 * 48, 8 * 48);
    assert_near(many.instructions, 25 * few.instructions, 0.01);
    assert_near(cycles_of(many), 25 * cycles_of(few), 0.04);
    launch.blocks = 2 * 4800;
    assert_near(cycles_of(time_of(launch)), cycles_of(many), 0.05);
}

TEST(a_kernel_that_never_ends_is_reported)
{
    CUfunction function =
        timed_kernel("again: ld.volatile.global.u32 %r0, [%in]; setp.eq.u32 %p0, %r0, 0; @%p0 bra again;");
    kiln_sim_compute(false);
    REFUSED(attempt_timed((struct timed){function, .threads = 1, .in = upload_word(0)}), LAUNCH_TIMEOUT,
            "no block of test ends");
}

/* Planted bugs in addresses, initialisation and convergence, each beside the nearest correct kernel. */
#include "harness.h"

static const uint32_t zeros[64];

TEST(a_fault_names_kernel_line_block_and_thread)
{
    assert_int_equal(attempt((struct trial){.body = "setp.eq.u32 %p0, %block, 2;\n@%p0 st.global.u32 [%my_out], %t;",
                                            .threads = 64,
                                            .blocks = 4,
                                            .out_bytes = 252}),
                     CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_string_equal(kiln_sim_last_fault(),
                        "<ptx>:11: writes 4 bytes out of bounds, at offset 252 of an allocation of 252 bytes\n"
                        "  in kernel test, block (2,0,0), thread (63,0,0)");
}

TEST(global_accesses_stay_inside_their_allocation)
{
    RUN("ld.global.u32 %r0, [%my_in];", .in = zeros, .in_bytes = 128);
    FAULTS(ILLEGAL_ADDRESS, "offset 124 of an allocation of 127", "ld.global.u32 %r0, [%my_in];", .in = zeros,
           .in_bytes = 127);
    FAULTS(ILLEGAL_ADDRESS, "offset -4 of", "ld.global.u32 %r0, [%my_in+-4];", .in = zeros, .in_bytes = 128);
    FAULTS(ILLEGAL_ADDRESS, "in no allocation", "mov.u64 %x0, 0; ld.u32 %r0, [%x0];");
    FAULTS(ILLEGAL_ADDRESS, "out of bounds", "red.global.add.u32 [%in+8], 1;", .in = zeros, .in_bytes = 8);
    FAULTS(ILLEGAL_ADDRESS, "reads 9 bytes out of bounds", "cp.async.cg.shared.global [%s], [%in], 16, 9;", .in = zeros,
           .in_bytes = 8);
}

TEST(address_arithmetic_that_drops_a_carry_is_caught)
{
    FAULTS(ILLEGAL_ADDRESS, "out of bounds",
           "mov.b64 {%r0, %r1}, %out; add.u32 %r0, %r0, 256; mov.b64 %x0, {%r0, %r1}; st.global.u32 [%x0], 1;");
}

TEST(shared_local_and_parameter_accesses_stay_inside)
{
    RUN("st.shared.u32 [%s+1020], 1; st.shared.u32 [dynamic+60], 1;", .dynamic_shared = 64);
    FAULTS(ILLEGAL_ADDRESS, "offset 1024 of 1024 bytes of static", "st.shared.u32 [%s+1024], 1;", .dynamic_shared = 64);
    FAULTS(ILLEGAL_ADDRESS, "offset -4 of", "ld.shared.u32 %r0, [%s+-4];");
    FAULTS(ILLEGAL_ADDRESS, "offset 64 of 64 bytes of dynamic", "ld.shared.u32 %r0, [dynamic+64];",
           .dynamic_shared = 64);
    FAULTS(ILLEGAL_ADDRESS, "8 bytes of local", ".local .b32 two[2]; st.local.u32 [two+8], 1;");
    FAULTS(ILLEGAL_ADDRESS, "16 bytes of parameters", "ld.param.u32 %r0, [out+8];");
}

TEST(an_access_is_aligned_to_its_whole_size)
{
    FAULTS(MISALIGNED_ADDRESS, "of 16 bytes", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%out+8];");
    FAULTS(MISALIGNED_ADDRESS, "of 2 bytes", "st.shared.u16 [%s+1], 0;");
    FAULTS(MISALIGNED_ADDRESS, "of 16 bytes", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s+8];");
    FAULTS(MISALIGNED_ADDRESS, "of 8 bytes", "cp.async.ca.shared.global [%s], [%out+4], 8;");
    FAULTS(MISALIGNED_ADDRESS, "of 8 bytes", "cp.async.ca.shared.global [%s+4], [%out], 8;");
}

TEST(dynamic_shared_memory_has_only_its_declared_alignment)
{
    const char *body = "mov.u32 %r0, dynamic; st.global.u32 [%out], %r0;";
    RUN(body);
    assert_int_equal(out.u32[0] % 32, 16);
    RUN(body, .settings = "KILN_SIM_ALLOW=aligned-shared");
    assert_int_equal(out.u32[0] % 1024, 0);
}

TEST(freed_and_foreign_memory_is_out_of_reach)
{
    for (int foreign = 0; foreign < 2; foreign++) {
        CUcontext other;
        boot("KILN_SIM_SM=100");
        CUdeviceptr address = upload(zeros, sizeof zeros);
        OK(foreign ? cuCtxCreate_v2(&other, 0, 0) : cuMemFree_v2(address));
        upload(zeros, sizeof zeros);
        CUfunction function = load_text(kernel_text(&(struct trial){.body = "ld.global.u32 %r0, [%in];"}), "test");
        OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&address, &address}, NULL));
        REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS, foreign ? "another context" : "was freed");
    }
}

#define STORES_JUNK(...) FAULTS(LAUNCH_FAILED, "stores a value that was never initialised", __VA_ARGS__)
#define KEEP "st.global.u32 [%my_out], %r0;"

TEST(junk_from_any_source_may_not_reach_global_memory)
{
    STORES_JUNK(KEEP);
    STORES_JUNK("ld.global.u32 %r0, [%out+512];" KEEP);
    STORES_JUNK("ld.shared.u32 %r0, [%my_s];" KEEP);
    STORES_JUNK(".local .b32 mine; ld.local.u32 %r0, [mine];" KEEP);
    STORES_JUNK("st.shared.u16 [%my_s], 1; ld.shared.u32 %r0, [%my_s];" KEEP);
    STORES_JUNK("st.shared.u32 [%my_s], %r1; ld.shared.u32 %r0, [%my_s];" KEEP);
    STORES_JUNK(
        "cp.async.ca.shared.global [%my_s], [%my_out+512], 4; cp.async.wait_all; ld.shared.u32 %r0, [%my_s];" KEEP);
    STORES_JUNK("red.global.add.u32 [%out], 1;");
    STORES_JUNK("setp.eq.u32 %p0, %block, 0; @%p0 mov.u32 %r0, 1; mad.wide.u32 %my_out, %block, 128, %my_out;" KEEP,
                .blocks = 2);
}

TEST(junk_spreads_through_arithmetic_guards_and_shuffles)
{
    STORES_JUNK("mul.f32 %r0, %r1, 0.0;" KEEP);
    STORES_JUNK("max.f32 %r0, %r1, 1.0;" KEEP);
    STORES_JUNK("xor.b32 %r0, %r1, %r2;" KEEP);
    STORES_JUNK("setp.eq.u32 %p0, %r1, 5; selp.u32 %r0, 1, 2, %p0;" KEEP);
    STORES_JUNK("mov.u32 %r0, 0; @%p0 mov.u32 %r0, 1;" KEEP);
    STORES_JUNK("setp.ne.u32 %p0, %t, 7; @%p0 mov.u32 %r1, 1; shfl.sync.idx.b32 %r0, %r1, 7, 31, -1;" KEEP);
    STORES_JUNK("setp.ne.u32 %p0, %t, 7; @%p0 mov.u32 %r1, 1; redux.sync.add.u32 %r0, %r1, -1; @%p0 " KEEP);
    STORES_JUNK("setp.lt.u32 %p0, %t, 16; @!%p0 ret; shfl.sync.down.b32 %r0, %t, 1, 31, 0xffff;" KEEP);
}

TEST(junk_that_is_masked_away_is_harmless)
{
    static const char *const bodies[] = {
        "setp.lt.u32 %p0, %t, 99; add.f32 %r1, %r1, %r2; selp.u32 %r0, 7, %r1, %p0;" KEEP,
        "and.b32 %r1, %r1, 0; add.u32 %r0, %r1, 7;" KEEP,
        "setp.lt.u32 %p0, %t, 99; or.pred %p0, %p0, %p1; mov.u32 %r0, 7; @%p0 " KEEP,
        "st.shared.u16 [%my_s], 7; ld.shared.u32 %r1, [%my_s]; mov.b32 {%h0, %h1}, %r1; cvt.u32.u16 %r0, %h0;" KEEP,
        "mov.b16 %h0, 7; mov.b32 %r1, {%h1, %h0}; add.f16x2 %r1, %r1, %r9; mov.b32 %r1, {%h1, %h0}; shr.u32 %r0, %r1, "
        "16;" KEEP,
        "mov.u32 %r1, 7; mov.b64 %x0, {%r1, %r2}; cvt.u32.u64 %r0, %x0;" KEEP,
        "cvt.rn.f16x2.f32 %r1, %r2, 0f34E00000; add.f16x2 %r1, %r1, %r1; and.b32 %r1, %r1, 0xffff; shr.u32 %r0, %r1, "
        "1;" KEEP,
    };
    for (size_t i = 0; i < COUNT(bodies); i++) {
        RUN(bodies[i]);
        assert_int_equal(out.u32[31], 7);
    }
}

TEST(junk_may_not_steer)
{
    FAULTS(LAUNCH_FAILED, "the branch condition was never", "setp.eq.u32 %p0, %r0, 0; @%p0 bra end; end:");
    FAULTS(LAUNCH_FAILED, "the guard predicate was never", "@%p0 st.global.u32 [%out], 1;");
    FAULTS(LAUNCH_FAILED, "the address was never", "mad.wide.u32 %x0, %r0, 0, %out; ld.global.u32 %r0, [%x0];");
    FAULTS(LAUNCH_FAILED, "the index was never", "ways: .branchtargets end; brx.idx %r0, ways; end:");
}

TEST(a_skipped_load_leaves_junk_unless_allowed)
{
    const char *body = "setp.lt.u32 %p0, %t, 9; @%p0 ld.global.u32 %r0, [%my_in];" KEEP;
    STORES_JUNK(body, .in = zeros, .in_bytes = 36);
    RUN(body, .in = zeros, .in_bytes = 36, .settings = "KILN_SIM_ALLOW=skipped-load");
    assert_int_equal(out.u32[8], 0);
    assert_int_equal(out.u32[9], UINT32_MAX);
}

#define LOW_LANES "setp.lt.u32 %p0, %t, 16;"

TEST(every_thread_reaches_a_barrier)
{
    FAULTS(LAUNCH_FAILED, "lanes 0xffff0000 of the warp never reach", LOW_LANES "@%p0 bar.sync 0;");
    FAULTS(LAUNCH_FAILED, "they wait at line", LOW_LANES "@%p0 bra low; bar.sync 0; ret;\nlow: bar.sync 0;");
    RUN(LOW_LANES "@%p0 bra low; barrier.sync 0; ret; low: barrier.sync 0;");
    const char *one_warp_leaves = "setp.ge.u32 %p0, %t, 32; @%p0 ret; bar.sync 0;";
    FAULTS(LAUNCH_FAILED, "thread (32,0,0) never reaches this barrier", one_warp_leaves, .threads = 64);
    RUN(one_warp_leaves, .threads = 64, .settings = "KILN_SIM_ALLOW=early-exit");
}

TEST(every_member_reaches_a_warp_wide_instruction)
{
    FAULTS(LAUNCH_FAILED, "have exited", LOW_LANES "@%p0 shfl.sync.idx.b32 %r0, %t, 0, 31, -1;");
    FAULTS(LAUNCH_FAILED, "they wait at line", LOW_LANES "@%p0 vote.sync.any.pred %p1, %p0, -1; bar.sync 0;");
    FAULTS(LAUNCH_FAILED, "leaves out the lane", "bar.warp.sync 0xffff;");
    FAULTS(LAUNCH_FAILED, "whose mask is", LOW_LANES "selp.b32 %r0, 0xffff, -1, %p0; bar.warp.sync %r0;");
    FAULTS(LAUNCH_FAILED, "have exited", LOW_LANES "@%p0 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s];",
           .settings = "KILN_SIM_ALLOW=all");
    FAULTS(LAUNCH_FAILED, "outside the block", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s];", .threads = 31);
}

TEST(deadlocks_are_reported)
{
    FAULTS(LAUNCH_TIMEOUT, "deadlock: barrier 0 has 32 of its 64", "shr.u32 %r0, %t, 5; bar.sync %r0;", .threads = 64);
    FAULTS(LAUNCH_TIMEOUT, "deadlock: barrier 3 has 64 of its 96", "bar.sync 3, 96;", .threads = 64);
    FAULTS(LAUNCH_TIMEOUT, "deadlock: this loop repeats",
           "spin: ld.volatile.global.u32 %r0, [%in]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;", .blocks = 3, .in = zeros,
           .in_bytes = 4, .settings = "KILN_SIM_THREADS=2");
    FAULTS(LAUNCH_TIMEOUT, ":11: deadlock: this loop",
           "setp.ge.u32 %p0, %t, 32; @%p0 bra spin; bar.sync 0; ret;\nspin: bra spin;", .threads = 64);
    RUN("mov.u32 %r0, 0; count: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 1000000; @%p0 bra count;" KEEP);
    assert_int_equal(out.u32[0], 1000000);
}

TEST(undefined_operands_and_traps_are_reported)
{
    FAULTS(LAUNCH_FAILED, "has 1 targets, but the index is 1", "ways: .branchtargets end; brx.idx %t, ways; end:");
    FAULTS(LAUNCH_FAILED, "source size 5 is more than the 4", "cp.async.ca.shared.global [%my_s], [%out], 4, %t;");
    FAULTS(LAUNCH_FAILED, "barrier 16", "bar.sync 16;");
    FAULTS(LAUNCH_FAILED, "threads here and", "and.b32 %r0, %t, 32; add.u32 %r0, %r0, 64; bar.sync 1, %r0;",
           .threads = 64);
    FAULTS(LAUNCH_FAILED, "twice", "bar.arrive 1, 64; bar.arrive 1, 64;");
    FAULTS(LAUNCH_FAILED, "trap", "trap;");
    FAULTS(ASSERT, "assertion", "call __assertfail;");
}

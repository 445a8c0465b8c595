/* Counters, against kernels small enough to count by eye. */
#include "harness.h"

static const uint32_t words[1024];

TEST(instructions_are_counted_once_a_warp_by_class)
{
    RUN("mov.u32 %r0, 0; again: fma.rn.f32 %r1, %t, %t, %t; setp.lt.and.u32 %p0|%p1, %r0, 4, 1; add.u32 %r0, %r0, 1;"
        "@%p0 bra again; add.f64 %x0, %in, %in; rcp.rn.f32 %r2, %t; bar.sync 0;",
        .threads = 40, .blocks = 3);
    kiln_sim_counters counters = kiln_sim_last_counters();
    assert_int_equal(counters.blocks, 3);
    assert_int_equal(counters.instructions[KILN_SIM_FLOAT], 6 * 5);
    assert_int_equal(counters.instructions[KILN_SIM_COMPARE], 6 * 5);
    assert_int_equal(counters.instructions[KILN_SIM_BRANCH], 6 * 5);
    assert_int_equal(counters.instructions[KILN_SIM_DOUBLE], 6);
    assert_int_equal(counters.instructions[KILN_SIM_SPECIAL], 6);
    assert_int_equal(counters.instructions[KILN_SIM_SYNC], 6);
}

TEST(sectors_show_how_well_accesses_coalesce)
{
    RUN("ld.global.u32 %r0, [%my_in+4]; mad.wide.u32 %x0, %t, 64, %out; st.global.u16 [%x0], 1;", .in = words,
        .in_bytes = sizeof words);
    kiln_sim_counters counters = kiln_sim_last_counters();
    assert_memory_equal(&counters.global_loads, (&(kiln_sim_traffic){1, 128, 5}), sizeof(kiln_sim_traffic));
    assert_memory_equal(&counters.global_stores, (&(kiln_sim_traffic){1, 64, 32}), sizeof(kiln_sim_traffic));
}

TEST(bank_conflicts_follow_the_stride_and_the_width)
{
    static const struct {
        const char *access;
        unsigned stride, conflicts;
    } cases[] = {
        {"ld.shared.u32 %r0, [%r9]", 4, 0},
        {"ld.shared.u32 %r0, [%r9]", 0, 0},
        {"ld.shared.u8 %r0, [%r9]", 1, 0},
        {"st.shared.u32 [%r9], 0", 8, 1},
        {"ld.shared.u32 %r0, [%r9]", 128, 31},
        {"ld.shared.u32 %r0, [%r9]", 132, 0},
        {"ld.shared.u64 %x0, [%r9]", 8, 0},
        {"ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r9]", 16, 0},
        {"ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r9]", 32, 4},
        {"ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%r9]", 128, 14},
        {"ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%r9]", 144, 0},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char body[256];
        snprintf(body, sizeof body, "mov.u32 %%r9, dynamic; mad.lo.u32 %%r9, %%t, %u, %%r9;\n%s;", cases[i].stride,
                 cases[i].access);
        RUN(body, .dynamic_shared = 8192);
        kiln_sim_counters counters = kiln_sim_last_counters();
        assert_int_equal(counters.shared_requests, 1);
        assert_int_equal(counters.bank_conflicts, cases[i].conflicts);
        assert_int_equal(counters.most_conflict_line, cases[i].conflicts ? BODY_LINE + 1 : 0);
    }
}

TEST(the_profile_prints_the_counters)
{
    char printed[2048] = "";
    FILE *usual = stderr;
    stderr = fmemopen(printed, sizeof printed, "w");
    CUresult result = attempt((struct trial){.body = "mad.wide.u32 %x0, %t, 8, %out; st.global.u32 [%x0], 1;",
                                             .settings = "KILN_SIM_PROFILE=1"});
    fclose(stderr);
    stderr = usual;
    OK(result);
    assert_non_null(strstr(printed, "test: grid 1x1x1, block 32x1x1, 1024 shared bytes"));
    assert_non_null(strstr(printed, "128 bytes in 8 sectors: 2.00 touched"));
}

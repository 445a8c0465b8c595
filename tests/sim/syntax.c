/* Reading PTX, good and bad. */
#include "harness.h"

TEST(what_is_unknown_is_an_error_with_its_line)
{
    static const char *const cases[][2] = {
        {"frobnicate.b32 %r0;", "<ptx>:10: frobnicate.b32 is not an instruction"},
        {"// one\n/* two\n*/ add.wild.u32 %r0, %t, 1;", "<ptx>:12: add.wild.u32 has the modifier .wild"},
        {"add.sat.u32 %r0, %t, 1;", "the modifier .sat"},
        {"fma.f32 %r0, %t, %t, %t;", "needs a rounding mode"},
        {"cvt.f16.f32 %h0, %t;", "needs a rounding mode"},
        {"popc.b16 %r0, %h0;", "does not take the type .b16"},
        {"add.u64 %x0, %r0, 1;", "which %r0 cannot hold"},
        {"mov.u32 %r32, 1;", "'%r32', which is no register"},
        {"mov.u32 %r0, %pm0;", "unknown name '%pm0'"},
        {"\nbra nowhere;", "<ptx>:11: unknown label 'nowhere'"},
        {"{ inner: ret; } bra inner;", "unknown label 'inner'"},
        {"add.u32 %r0, %t;", "expected ','"},
        {"mov.u32 %r0, 1 / 0;", "divides by zero"},
        {"cp.async.cg.shared.global [%s], [%in], 8;", "cannot copy 8 bytes"},
        {"mma.sync.aligned.m16n8k4.row.col.f32.f16.f16.f32 {%r0}, {%r0}, {%r0}, {%r0};", "has no such form"},
        {"call missing;", "no function defined"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        FAULTS(INVALID_PTX, cases[i][1], cases[i][0]);
    FAULTS(INVALID_PTX, "recursion", "call again;", .before = ".func again() { call again; }");
}

TEST(an_instruction_needs_a_target_that_has_it)
{
    CUmodule module;
    CUfunction function;
    boot("KILN_SIM_SM=80");
    OK(cuModuleLoadData(&module, ".version 7.0 .target sm_75 .address_size 64 .entry k() { cp.async.wait_all; }"));
    REFUSED(cuModuleGetFunction(&function, module, "k"), INVALID_PTX, "needs sm_80, but the target is sm_75");
}

TEST(literals_are_read_in_every_notation)
{
    RUN("st.global.v4.u32 [%out], {0x1F, 017, 0b101, 9U}; st.global.v4.u32 [%out+16], {-1, ~3 & 0xff, 2 + 3 * (1 << "
        "4), WARP_SZ};"
        "st.global.v4.f32 [%out+32], {0f40400000, -1.5e-1, 0d4000000000000000, .5}; st.global.f64 [%out+48], "
        "0f3F800000;");
    const uint32_t integers[] = {31, 15, 5, 9, UINT32_MAX, 252, 50, 32};
    const float floats[] = {3, -0.15F, 2, 0.5F};
    assert_memory_equal(out.u32, integers, sizeof integers);
    assert_memory_equal(out.f32 + 8, floats, sizeof floats);
    assert_true(out.f64[6] == 1);
}

TEST(debugging_directives_and_braces_in_comments_are_passed_over)
{
    RUN(".loc 1 7 0, function_name $L__info, inlined_at 1 2 3\n.pragma \"nounroll}\"; // }\n/* { */ st.global.u32 "
        "[%out], 4;",
        .before = ".file 1 \"a{b.cu\"\n.section .debug_str { $L__info: .b8 1, 2 }");
    assert_int_equal(out.u32[0], 4);
}

static bool loads(const char *text)
{
    CUmodule module;
    CUfunction function;
    if (cuModuleLoadData(&module, text))
        return false;
    bool found = cuModuleGetFunction(&function, module, "test") == CUDA_SUCCESS;
    OK(cuModuleUnload(module));
    return found;
}

TEST(text_cut_short_anywhere_is_refused)
{
    const char *text = kernel_text(&(struct trial){.body = "/* c */ .pragma \"x\"; mov.b64 {%r0, %r1}, %in;",
                                                   .before = ".global .u32 g[2] = {1, 2};"});
    boot("KILN_SIM_SM=100");
    assert_true(loads(text));
    for (size_t length = 0; length < strlen(text) - 1; length++) {
        char *part = strndup(text, length);
        assert_false(loads(part));
        free(part);
    }
    assert_int_equal(kiln_sim_live_resources().modules, 0);
}

TEST(oversized_text_is_refused)
{
    char nested[1001] = "";
    memset(memset(nested, '}', 1000), '{', 500);
    FAULTS(INVALID_PTX, "scopes nest", nested);
    FAULTS(INVALID_PTX, "declares at most", ".reg .b32 %many<4000000000>;");
    FAULTS(INVALID_PTX, "does not fit", ".local .b8 big[1000000];");
    FAULTS(INVALID_PTX, "static shared memory", ".shared .b8 big[49152]; mov.u32 %r0, big;");
}

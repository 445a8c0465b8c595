/* The clock's reading of machine code, held to the simulator's reading of the PTX that it was assembled from.
 * The PTX runs first and stores its results. Under the clock, the kernel then traps if it computes any other. */
#include "timed.h"

/* Each snippet puts its result in %r9. It finds random bits in %r0 to %r2, and as pairs in %x0 and %x1; moderate
 * floats in %r3 to %r5; pairs of small whole f16 numbers in %r6 and %r7; and a count below 70 in %r8. */
// NOLINTBEGIN(bugprone-suspicious-missing-comma): a long snippet spans several lines
static const char *const integers[] = {
    "mad.lo.u32 %r9, %r0, %r1, %r2;",
    "sub.u32 %r9, %r0, %r1; sub.u32 %r9, %r9, %r2;",
    "mul.hi.s32 %r9, %r0, %r1;",
    "mad.hi.u32 %r9, %r0, %r1, %r2;",
    "mad.wide.s32 %x9, %r0, %r1, %x1; FOLD",
    "mad.lo.u64 %x9, %x0, %x1, %x0; FOLD",
    "mul.hi.u64 %x9, %x0, %x1; FOLD",
    "sub.u64 %x9, %x0, %x1; FOLD",
    "and.b64 %x9, %x1, 1; sub.u64 %x9, %x0, %x9; FOLD",
    "add.u64 %x9, %x0, %x1; cvt.u64.u32 %x8, %r1; add.u64 %x9, %x9, %x8; FOLD",
    "shl.b64 %x9, %x0, 5; add.u64 %x9, %x9, %x1; FOLD",
    "shl.b64 %x9, %x0, 3; sub.u64 %x9, %x1, %x9; FOLD",
    "mul.wide.s32 %x9, %r0, 8; add.u64 %x9, %x9, %x1; FOLD",
    "shr.s32 %r9, %r0, 7; add.u32 %r9, %r9, %r1;",
    "shl.b64 %x9, %x0, %r8; FOLD",
    "shr.s64 %x9, %x0, %r8; FOLD",
    "shr.u64 %x9, %x0, %r8; FOLD",
    "shr.s32 %r9, %r0, %r8;",
    "shl.b32 %r9, %r0, %r8;",
    "shf.l.wrap.b32 %r9, %r0, %r1, %r2;",
    "shf.r.clamp.b32 %r9, %r0, %r1, %r8;",
    "lop3.b32 %r9, %r0, %r1, %r2, 0xb4;",
    "prmt.b32 %r9, %r0, %r1, %r2;",
    "bfe.s32 %r9, %r0, 5, 11;",
    "bfi.b32 %r9, %r0, %r1, %r8, 9;",
    "min.s32 %r9, %r0, %r1; max.u32 %r9, %r9, %r2;",
    "abs.s32 %r9, %r0;",
    "shr.u32 %r9, %r0, %r8; clz.b32 %r9, %r9;",
    "bfind.s32 %r9, %r0;",
    "popc.b32 %r9, %r0;",
    "brev.b32 %r9, %r0;",
    "shr.s32 %r9, %r0, 22; shr.s32 %r10, %r1, 23; cvt.pack.sat.u8.s32.b32 %r9, %r9, %r10, %r2;",
    "mul.f32 %r9, %r3, 40.0; cvt.rni.s32.f32 %r9, %r9; cvt.rni.s32.f32 %r10, %r4;"
    "cvt.pack.sat.u8.s32.b32 %r9, %r9, %r10, %r2;",
    "dp4a.u32.s32 %r9, %r0, %r1, %r2;",
    "or.b32 %r9, %r8, 1; div.u32 %r9, %r0, %r9;",
    "or.b32 %r9, %r8, 1; rem.s32 %r9, %r0, %r9;",
    "shr.u64 %x9, %x1, 20; or.b64 %x9, %x9, 1; div.u64 %x9, %x0, %x9; FOLD",
    "setp.lt.s64 %p0, %x0, %x1; selp.b32 %r9, %r1, %r2, %p0;",
    "mov.b64 %x9, {%r2, %r1}; setp.ge.u64 %p0, %x0, %x9; selp.b32 %r9, %r0, %r2, %p0;",
    "setp.lt.s32 %p0, %r0, %r1; setp.gt.or.u32 %p1, %r1, %r2, %p0; setp.gt.u32 %p2, %r8, 30; xor.pred %p0, %p1, %p2;"
    "selp.b32 %r9, 5, 7, %p0;",
    "ld.global.s8 %r9, [%my_in+129];",
    "mov.u32 %r9, %ntid.x; mov.u32 %r10, %nctaid.x; mov.u32 %r11, %laneid; mad.lo.u32 %r9, %r9, %r11, %r10;",
    "shfl.sync.up.b32 %r9, %r0, 3, 0x1000, -1;",
    "shfl.sync.down.b32 %r9, %r0, 5, 0x181f, -1;",
    "shfl.sync.idx.b32 %r9, %r0, %r8, 0x1f, -1; shfl.sync.bfly.b32 %r9, %r9, 6, 0x1f, -1;",
    "setp.gt.u32 %p0, %r8, 30; vote.sync.ballot.b32 %r9, %p0, -1; vote.sync.all.pred %p0, %p0, -1; @%p0 mov.b32 %r9, "
    "0;",
    "redux.sync.min.s32 %r9, %r0, -1; redux.sync.add.u32 %r10, %r1, -1; add.u32 %r9, %r9, %r10;",
    "mov.u32 %r9, 1; mov.u32 %r10, %r8; { again: mad.lo.u32 %r9, %r9, 3, %r10; sub.s32 %r10, %r10, 1;"
    "setp.gt.s32 %p0, %r10, 0; @%p0 bra again; }",
    "{ cases: .branchtargets a, b, c; rem.u32 %r9, %r8, 3; brx.idx %r9, cases;"
    "a: mul.lo.u32 %r9, %r0, %r1; bra done; b: div.u32 %r9, %r0, 7; bra done; c: xor.b32 %r9, %r0, %r2; done: }",
    "{ .local .b32 a[4]; mov.u64 %x9, a; st.local.v2.b32 [a], {%r0, %r1}; st.local.b32 [a+8], %r2; st.local.b32 "
    "[a+12], %r8;"
    "and.b64 %x8, %x0, 12; add.u64 %x9, %x9, %x8; ld.local.b32 %r9, [%x9]; }",
    NULL,
};

static const char *const floats[] = {
    "fma.rn.f32 %r9, %r3, %r4, %r5;",
    "mul.rz.f32 %r9, %r3, %r4; sub.rp.f32 %r9, %r9, %r5;",
    "abs.f32 %r9, %r3; neg.f32 %r10, %r4; max.f32 %r9, %r9, %r10; add.sat.f32 %r9, %r9, %r5;",
    "div.rn.f32 %r9, %r3, %r4;",
    "and.b32 %r9, %r0, 0x80ffffff; div.rn.f32 %r9, %r9, %r4;",
    "abs.f32 %r9, %r3; sqrt.rn.f32 %r9, %r9;",
    "setp.ltu.f32 %p0, %r3, %r4; selp.f32 %r9, %r3, 0f7fc12345, %p0;",
    "set.gt.f32.f32 %r9, %r3, %r4;",
    "cvt.rmi.f32.f32 %r9, %r3;",
    "cvt.rni.s32.f32 %r9, %r3;",
    "cvt.rzi.u32.f32 %r9, %r3;",
    "cvt.rn.f32.s32 %r9, %r0;",
    "cvt.rz.f32.u64 %r9, %x0;",
    "cvt.rn.f16x2.f32 %r9, %r3, %r4;",
    "cvt.rn.relu.bf16x2.f32 %r9, %r3, %r4;",
    "mov.b32 {%h0, %h1}, %r6; cvt.f32.f16 %r9, %h1;",
    "fma.rn.f16x2 %r9, %r6, %r7, %r6; max.f16x2 %r9, %r9, %r7;",
    "mov.b32 %r9, 0x3c004000; add.rn.f16x2 %r9, %r6, %r9; mul.rn.f16x2 %r9, %r9, %r7;",
    "setp.lt.f16x2 %p0|%p1, %r6, %r7; selp.b32 %r9, 1, 2, %p0; @%p1 add.u32 %r9, %r9, 4;",
    "cvt.f64.f32 %x8, %r3; cvt.rn.f64.s32 %x9, %r0; fma.rn.f64 %x9, %x8, %x9, 1.5; FOLD",
    "cvt.f64.f32 %x8, %r3; cvt.f64.f32 %x9, %r4; max.f64 %x9, %x8, %x9; cvt.rn.f32.f64 %r9, %x9;",
    "cvt.f64.f32 %x8, %r3; cvt.f64.f32 %x9, %r4; div.rn.f64 %x9, %x8, %x9; FOLD",
    NULL,
};

#define SUMS "{%r9, %r10, %r11, %r12}"
#define MIX_SUMS "mad.lo.u32 %r9, %r9, 3, %r10; mad.lo.u32 %r9, %r9, 5, %r11; mad.lo.u32 %r9, %r9, 7, %r12;"
#define SHARE "bar.sync 0; st.shared.b32 [%my_s], %r0; st.shared.b32 [%my_s+128], %r1; bar.sync 0;"

/* These need the full slice. */
static const char *const exchanges[] = {
    SHARE "and.b32 %r9, %r2, 0xfc; add.u32 %r9, %r9, %s; ld.shared.b32 %r9, [%r9];",
    SHARE
    "and.b32 %r9, %t, 15; mad.lo.u32 %r9, %r9, 16, %s; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r9, %r10}, [%r9];"
    "mad.lo.u32 %r9, %r9, 3, %r10;",
    SHARE
    "and.b32 %r9, %t, 7; mad.lo.u32 %r9, %r9, 16, %s; ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r9}, [%r9];",
    SHARE "rem.u32 %r10, %r8, 5; cp.async.ca.shared.global [%my_s], [%my_in+256], 4, %r10; cp.async.wait_all;"
          "ld.shared.b32 %r9, [%my_s];",
    SHARE "atom.shared.add.u32 %r9, [%s], %r1; bar.sync 0; ld.shared.b32 %r9, [%s];",
    SHARE "and.b32 %r10, %r2, 12; add.u32 %r10, %r10, %s; atom.shared.add.u32 %r11, [%r10], 1; bar.sync 0;"
          "ld.shared.b32 %r9, [%r10];",
    "setp.gt.u32 %p0, %r8, 30; bar.red.popc.u32 %r9, 0, %p0;",
    "setp.gt.u32 %p0, %r8, 30; bar.red.and.pred %p1, 0, %p0; bar.red.or.pred %p2, 0, %p0; selp.b32 %r9, 1, 2, %p1;"
    "@%p2 add.u32 %r9, %r9, 4;",
    "cvt.rn.f32.u32 %r13, %r8; mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " SUMS
    ", {%r6, %r7, %r7, %r6}, {%r7, %r6}, {%r13, %r13, %r13, %r13};" MIX_SUMS,
    "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 " SUMS
    ", {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r8, %t, %r8, %t};" MIX_SUMS,
    NULL,
};

// NOLINTEND(bugprone-suspicious-missing-comma)

/* `in` has rows of one word a lane: the snippet to check, nine of operands, and then what each snippet must give. */
enum { OPERANDS = 9, FIRST_EXPECTED = 1 + OPERANDS, MAX_SNIPPETS = 64 };
typedef uint32_t input_rows[FIRST_EXPECTED + MAX_SNIPPETS][32];

static const char *checking_body(const char *const *snippets)
{
    static char body[60000];
    FILE *text = fmemopen(body, sizeof body, "w");
    fputs("ld.global.u32 %r20, [%in];", text);
    for (int i = 0; i < OPERANDS; i++)
        fprintf(text, "ld.global.b32 %%r%d, [%%my_in+%d];", i, 128 * (1 + i));
    fputs("mov.b64 %x0, {%r0, %r1}; mov.b64 %x1, {%r2, %r0};\n", text);
    for (int i = 0; snippets[i]; i++) {
        const char *fold = strstr(snippets[i], "FOLD"); /* from a result of 64 bits */
        fprintf(text, "%.*s %s\n", fold ? (int)(fold - snippets[i]) : INT32_MAX, snippets[i],
                fold ? "mov.b64 {%r9, %r10}, %x9; mad.lo.u32 %r9, %r10, 3, %r9;" : "");
        fprintf(text,
                "st.global.b32 [%%my_out+%d], %%r9; ld.global.b32 %%r21, [%%my_in+%d]; setp.eq.u32 %%p7, %%r20, %d;"
                "setp.ne.and.u32 %%p7, %%r9, %%r21, %%p7; @%%p7 trap;\n",
                128 * i, 128 * (FIRST_EXPECTED + i), i);
    }
    fclose(text);
    return body;
}

static void draw_operands(input_rows in)
{
    static const uint32_t whole_halves[] = {0x0000, 0x3c00, 0x4000, 0x4200, 0xbc00, 0xc000, 0xc400, 0x4500};
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < 3; i++) {
            in[1 + i][lane] = lane == i ? 0 : random_word();
            in[4 + i][lane] = bits_from((float)(int32_t)random_word() / 0x1p26F);
        }
        for (int i = 0; i < 2; i++)
            in[7 + i][lane] = whole_halves[random_word() % 8] | whole_halves[random_word() % 8] << 16;
        in[9][lane] = random_word() % 70;
    }
}

static void check_snippets(int ptxas_major, const char *const *snippets)
{
    static input_rows in;
    draw_operands(in);
    in[0][0] = UINT32_MAX;
    assemble_timed(ptxas_major, checking_body(snippets));
    struct timed launch = {.function = load_timed("KILN_SIM_TIME=0")};
    launch.in = upload(in, sizeof in);
    launch.out = zeros(sizeof in);
    if (attempt_timed(launch))
        fail_msg("%s", kiln_sim_last_fault());
    OK(cuMemcpyDtoH_v2(in[FIRST_EXPECTED], launch.out, MAX_SNIPPETS * sizeof in[0]));

    for (uint32_t i = 0; snippets[i]; i++) {
        launch = (struct timed){.function = load_timed(""), .out = zeros(sizeof in)};
        kiln_sim_compute(false);
        in[0][0] = i;
        launch.in = upload(in, sizeof in);
        if (attempt_timed(launch))
            fail_msg("%s\nwith ptxas %d, in: %s", kiln_sim_last_fault(), ptxas_major, snippets[i]);
        in[FIRST_EXPECTED + i][i % 32] ^= 1; /* and a wrong value is noticed */
        launch.in = upload(in, sizeof in);
        REFUSED(attempt_timed(launch), LAUNCH_FAILED, "the machine code traps");
    }
}

TEST(machine_code_computes_the_integers_that_its_ptx_does)
{
    check_snippets(12, integers);
    check_snippets(13, integers);
}

TEST(machine_code_computes_the_floats_that_its_ptx_does)
{
    check_snippets(12, floats);
    check_snippets(13, floats);
}

TEST(machine_code_exchanges_the_values_that_its_ptx_does)
{
    check_snippets(12, exchanges);
    check_snippets(13, exchanges);
}

TEST(the_clock_refuses_an_instruction_that_it_does_not_know_by_name)
{
    CUfunction function = timed_kernel("match.any.sync.b32 %r0, %t, -1; st.global.b32 [%my_out], %r0;");
    REFUSED(attempt_timed((struct timed){function, .out = zeros(128)}), NOT_SUPPORTED, "MATCH.ANY");
}

TEST(the_clock_refuses_to_branch_on_what_it_can_time_but_not_compute)
{
    static const char move[] = "ld.global.u32 %r0, [%in]; movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;";
    char body[256];
    snprintf(body, sizeof body, "%s st.global.b32 [%%my_out], %%r1;", move);
    CUfunction function = timed_kernel(body);
    OK(attempt_timed((struct timed){function, .in = upload_word(1), .out = zeros(128)}));

    snprintf(body, sizeof body, "%s setp.eq.u32 %%p0, %%r1, 5; @%%p0 st.global.b32 [%%my_out], %%t;", move);
    function = timed_kernel(body);
    REFUSED(attempt_timed((struct timed){function, .in = upload_word(1), .out = zeros(128)}), NOT_SUPPORTED, "MOVM");
}

TEST(the_clock_reports_an_address_outside_its_allocation)
{
    CUfunction function = timed_kernel("st.global.b32 [%my_out], %t;");
    kiln_sim_compute(false);
    REFUSED(attempt_timed((struct timed){function, .out = zeros(124)}), ILLEGAL_ADDRESS, "STG.E");
}

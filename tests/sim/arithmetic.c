/* Single instructions, on operands whose results follow from the ISA's definitions. */
#include "harness.h"

/* The operands are %a, %b and %c in 32 bits, %A in 64, %ha in 16 and %pa as a predicate; the result is %d likewise. */
struct example {
    const char *statement;
    uint64_t a, b, c, expected;
};

#define OPERANDS                                                                                                       \
    ".reg .b32 %a, %b, %c, %d; .reg .b64 %A, %B, %C, %D; .reg .b16 %ha, %hb, %hc, %hd; .reg .pred %pa, %pb, %pc, %pd;" \
    "ld.global.u64 %A, [%in]; ld.global.u64 %B, [%in+8]; ld.global.u64 %C, [%in+16];"                                  \
    "ld.global.u32 %a, [%in]; ld.global.u32 %b, [%in+8]; ld.global.u32 %c, [%in+16];"                                  \
    "ld.global.u16 %ha, [%in]; ld.global.u16 %hb, [%in+8]; ld.global.u16 %hc, [%in+16];"                               \
    "setp.ne.u32 %pa, %a, 0; setp.ne.u32 %pb, %b, 0; setp.ne.u32 %pc, %c, 0;"                                          \
    "mov.b64 %D, 0; mov.b32 %d, 0; mov.b16 %hd, 0; mov.pred %pd, 0;\n"
#define RESULTS                                                                           \
    "st.global.u64 [%out], %D; st.global.u32 [%out+8], %d; st.global.u16 [%out+12], %hd;" \
    "selp.u16 %h0, 1, 0, %pd; st.global.u16 [%out+14], %h0;\n"

/* ptxas sees every statement too, so that none tests a form that does not exist. */
static void check_examples(const struct example *examples, size_t count)
{
    static char body[4096], all[60000];
    int used = snprintf(all, sizeof all, "%s", OPERANDS), wrong = 0;
    for (const struct example *example = examples; example < examples + count; example++) {
        const uint64_t operands[] = {example->a, example->b, example->c};
        snprintf(body, sizeof body, "%s%s;\n%s", OPERANDS, example->statement, RESULTS);
        RUN(body, .threads = 1, .in = operands, .in_bytes = sizeof operands, .out_bytes = 16);
        uint64_t result = out.u64[0] | out.u32[2] | out.u16[6] | out.u16[7];
        if (result != example->expected) {
            print_error("%s of %#lx, %#lx, %#lx gave %#lx, not %#lx\n", example->statement, example->a, example->b,
                        example->c, result, example->expected);
            wrong++;
        }
        used += snprintf(all + used, sizeof all - used, "%s;\n", example->statement);
    }
    assert_int_equal(wrong, 0);
    assemble(13, "sm_100", "examples", kernel_text(&(struct trial){.body = all}));
}

#define N(value) ((uint64_t)(int64_t)(value))
#define W(value) ((uint32_t)(value))

TEST(integer_arithmetic_follows_the_isa)
{
    static const struct example examples[] = {
        {"add.u16 %hd, %ha, %hb", 0xffff, 2, 0, 1},
        {"add.s64 %D, %A, %B", 0xffffffff, 1, 0, 0x100000000},
        {"add.sat.s32 %d, %a, %b", 0x7fffffff, 5, 0, 0x7fffffff},
        {"sub.sat.s32 %d, %a, %b", 0x80000000, 5, 0, 0x80000000},
        {"sub.s64 %D, %A, %B", 1, 2, 0, N(-1)},
        {"add.u16x2 %d, %a, %b", 0x0001ffff, 0x00010001, 0, 0x00020000},
        {"mul.lo.s64 %D, %A, %B", N(-3), 0x100000001, 0, N(-0x300000003)},
        {"mul.hi.s32 %d, %a, %b", W(-2), 0x40000000, 0, W(-1)},
        {"mul.hi.u32 %d, %a, %b", W(-2), 0x40000000, 0, 0x3fffffff},
        {"mul.hi.u16 %hd, %ha, %hb", 0xffff, 0xffff, 0, 0xfffe},
        {"mul.hi.u64 %D, %A, %B", N(-1), N(-1), 0, N(-2)},
        {"mul.hi.s64 %D, %A, %B", N(-1), 5, 0, N(-1)},
        {"mul.wide.s16 %d, %ha, %hb", 0xffff, 300, 0, W(-300)},
        {"mul.wide.u32 %D, %a, %b", W(-1), 2, 0, 0x1fffffffe},
        {"mad.wide.s32 %D, %a, %b, %C", W(-1), 2, 1, N(-1)},
        {"mad.hi.sat.s32 %d, %a, %b, %c", 0x7fffffff, 0x7fffffff, 0x7fffffff, 0x7fffffff},
        {"mul24.lo.s32 %d, %a, %b", 0x01ffffff, 3, 0, W(-3)},
        {"mad24.hi.u32 %d, %a, %b, %c", 0xffffff, 0x10000, 1, 0x1000000},
        {"sad.s32 %d, %a, %b, %c", W(-5), 5, 1, 11},
        {"sad.u32 %d, %a, %b, %c", W(-5), 5, 1, W(-9)},
        {"div.s32 %d, %a, %b", W(-7), 2, 0, W(-3)},
        {"div.s32 %d, %a, %b", 0x80000000, W(-1), 0, 0x80000000},
        {"div.u32 %d, %a, %b", W(-1), 1, 0, W(-1)},
        {"div.u32 %d, %a, %b", W(-2), W(-1), 0, 0},
        {"div.u64 %D, %A, %B", N(-1), 16, 0, 0x0fffffffffffffff},
        {"rem.s16 %hd, %ha, %hb", 0xfff9, 2, 0, 0xffff},
        {"rem.u32 %d, %a, %b", W(-1), 10, 0, 5},
        {"abs.s16 %hd, %ha", 0xfff9, 0, 0, 7},
        {"neg.s64 %D, %A", 7, 0, 0, N(-7)},
        {"min.s32 %d, %a, %b", W(-1), 1, 0, W(-1)},
        {"min.u64 %D, %A, %B", N(-1), 1, 0, 1},
        {"max.s64 %D, %A, %B", N(-1), 1, 0, 1},
        {"max.u16 %hd, %ha, %hb", 0xffff, 1, 0, 0xffff},
        {"min.relu.s32 %d, %a, %b", W(-1), 1, 0, 0},
        {"max.s16x2 %d, %a, %b", 0xffff0005, 0x00010002, 0, 0x00010005},
        {"add.cc.u32 %r0, %a, %b; addc.u32 %d, %c, 0", W(-1), 1, 7, 8},
        {"sub.cc.u64 %x0, %A, %B; subc.u64 %D, %C, 0", 0, 1, 7, 6},
        {"mad.lo.cc.u32 %r0, %a, %b, %c; madc.hi.u32 %d, %a, %b, 0", W(-1), W(-1), W(-1), W(-1)},
        {"dp4a.s32.u32 %d, %a, %b, %c", 0x01ff0203, 0xff020101, 100, 100 + 255 - 2 + 2 + 3},
        {"dp2a.hi.u32.s32 %d, %a, %b, %c", 0xffff0002, 0xff030000, 70000, 70000 - 65535 + 6},
    };
    check_examples(examples, COUNT(examples));
}

TEST(bit_operations_follow_the_isa)
{
    static const struct example examples[] = {
        {"and.b64 %D, %A, %B", 0xf0000000f0, 0x3000000030, 0, 0x3000000030},
        {"or.b16 %hd, %ha, %hb", 0xf0, 0x0f, 0, 0xff},
        {"xor.pred %pd, %pa, %pb", 1, 1, 0, 0},
        {"not.pred %pd, %pa", 0, 0, 0, 1},
        {"not.b64 %D, %A", 1, 0, 0, N(-2)},
        {"cnot.b32 %d, %a", 0, 0, 0, 1},
        {"lop3.b32 %d, %a, %b, %c, 0x1e", 0xf0, 0xcc, 0xaa, 0x1e},
        {"lop3.b32 %d, %a, %b, %c, (0xf0 & 0xcc) ^ 0xaa", 6, 3, 8, 10},
        {"lop3.and.b32 _|%pd, %a, %b, %c, 0x80, %pa", 3, 3, 2, 1},
        {"shl.b32 %d, %a, %b", 1, 32, 0, 0},
        {"shl.b64 %D, %A, %b", 1, 40, 0, 0x10000000000},
        {"shr.s32 %d, %a, %b", 0x80000000, 99, 0, W(-1)},
        {"shr.s16 %hd, %ha, %b", 0x8000, 4, 0, 0xf800},
        {"add.u16 %h1, %ha, %ha; shr.u16 %hd, %h1, %b", 0xc000, 4, 0, 0x0800},
        {"shr.u64 %D, %A, %b", N(-1), 64, 0, 0},
        {"shf.l.wrap.b32 %d, %a, %b, %c", 0x80000000, 1, 33, 3},
        {"shf.r.clamp.b32 %d, %a, %b, %c", 5, 9, 33, 9},
        {"prmt.b32 %d, %a, %b, %c", 0x83828180, 0x07060504, 0x7c90, 0x0700ff80},
        {"prmt.b32.f4e %d, %a, %b, %c", 0x03020100, 0x07060504, 1, 0x04030201},
        {"prmt.b32.b4e %d, %a, %b, %c", 0x03020100, 0x07060504, 1, 0x06070001},
        {"prmt.b32.ecl %d, %a, %b, %c", 0x03020100, 0, 2, 0x03020202},
        {"prmt.b32.rc16 %d, %a, %b, %c", 0x03020100, 0, 1, 0x03020302},
        {"popc.b64 %d, %A", N(-2), 0, 0, 63},
        {"clz.b32 %d, %a", 0, 0, 0, 32},
        {"clz.b64 %d, %A", 0x100000000, 0, 0, 31},
        {"bfind.s32 %d, %a", W(-5), 0, 0, 2},
        {"bfind.u64 %d, %A", 0, 0, 0, W(-1)},
        {"bfind.shiftamt.u32 %d, %a", 0x100, 0, 0, 23},
        {"brev.b64 %D, %A", 6, 0, 0, 0x6000000000000000},
        {"bfe.u32 %d, %a, %b, %c", 0xabcd, 4, 8, 0xbc},
        {"bfe.u32 %d, %a, %b, %c", 0xf0000000, 28, 40, 0xf},
        {"bfe.s32 %d, %a, %b, %c", 0xabcd, 4, 8, W(-0x44)},
        {"bfe.s32 %d, %a, %b, %c", 0x80000000, 40, 3, W(-1)},
        {"bfi.b32 %d, %a, %b, %c, 8", 0x1ff, 0, 28, 0xf0000000},
        {"bfi.b64 %D, %A, %B, %c, 8", 0x12, N(-1), 32, 0xffffff12ffffffff},
        {"fns.b32 %d, %a, %b, %c", 0xaaaaaaaa, 3, 2, 5},
        {"fns.b32 %d, %a, %b, %c", 0xaaaaaaaa, 2, W(-1), 1},
        {"szext.wrap.s32 %d, %a, %b", 0x1f, 36, 0, W(-1)},
        {"szext.clamp.u32 %d, %a, %b", 0x1f, 36, 0, 0x1f},
        {"bmsk.clamp.b32 %d, %a, %b", 4, 40, 0, 0xfffffff0},
        {"bmsk.wrap.b32 %d, %a, %b", 33, 34, 0, 6},
        {"mov.b64 %D, {%b, %a}", 1, 2, 0, 0x100000002},
        {"mov.b64 %D, {%ha, %hb, %hc, %ha}", 1, 2, 3, 0x0001000300020001},
        {"mov.b64 {_, _, %hd, _}, %A", 0x0004000300020001, 0, 0, 3},
        {"mov.b32 {_, %hd}, %a", 0x12345678, 0, 0, 0x1234},
        {"{ .reg .b8 %y<4>; mov.b32 {%y0, %y1, %y2, %y3}, %a; mov.b32 %d, {%y3, %y2, %y1, %y0}; } not.b32 %r0, %a",
         0x01020304, 0, 0, 0x04030201},
        {"ld.global.s8 %D, [%in]", 0x80, 0, 0, N(-128)},
        {"ld.global.u16 %D, [%in+2]", 0x80000000, 0, 0, 0x8000},
    };
    check_examples(examples, COUNT(examples));
}

enum {
    ONE = 0x3f800000,
    TWO = 0x40000000,
    THREE = 0x40400000,
    TINY = 0x30000000,
    QUIET = 0x7fc00000,
    CANONICAL = 0x7fffffff
};
#define MINUS 0x80000000
#define ONE64 0x3ff0000000000000
#define THREE64 0x4008000000000000

TEST(float_arithmetic_follows_the_isa)
{
    static const struct example examples[] = {
        {"add.rp.f32 %d, %a, %b", ONE, TINY, 0, ONE + 1},
        {"sub.rz.f32 %d, %a, %b", ONE, 1, 0, ONE - 1},
        {"sub.rm.f32 %d, %a, %b", ONE, ONE, 0, MINUS},
        {"mul.rm.f32 %d, %a, %b", 0, ONE, 0, 0},
        {"mul.rz.f32 %d, %a, %b", 0x7f000000, THREE, 0, 0x7f7fffff},
        {"add.f32 %d, %a, %b", 1, 2, 0, 3},
        {"add.ftz.f32 %d, %a, %b", 1, 2, 0, 0},
        {"mul.ftz.f32 %d, %a, %b", MINUS | 0x00800000, 0x3f000000, 0, MINUS},
        {"add.sat.f32 %d, %a, %b", QUIET, ONE, 0, 0},
        {"mad.rn.sat.f32 %d, %a, %b, %c", TWO, TWO, ONE, ONE},
        {"fma.rn.f32 %d, %a, %b, %c", ONE + 1, ONE + 1, MINUS | (ONE + 2), 0x28800000},
        {"add.f32 %d, %a, %b", QUIET, ONE, 0, CANONICAL},
        {"add.rn.f32x2 %D, %A, %B", 0x3f80000040000000, 0x3f8000003f800000, 0, 0x4000000040400000},
        {"div.rn.f32 %d, %a, %b", ONE, THREE, 0, 0x3eaaaaab},
        {"div.rz.f32 %d, %a, %b", ONE, THREE, 0, 0x3eaaaaaa},
        {"div.approx.f32 %d, %a, %b", 0x7f000000, 0x7f000000, 0, 0},
        {"rcp.rn.f64 %D, %A", THREE64, 0, 0, 0x3fd5555555555555},
        {"rcp.rp.f64 %D, %A", THREE64, 0, 0, 0x3fd5555555555556},
        {"rcp.approx.ftz.f64 %D, %A", THREE64 + 99, 0, 0, 0x3fd5555500000000},
        {"sqrt.rp.f32 %d, %a", TWO, 0, 0, 0x3fb504f4},
        {"sqrt.rz.f64 %D, %A", 0x4000000000000000, 0, 0, 0x3ff6a09e667f3bcc},
        {"add.rp.f64 %D, %A, %B", ONE64, 1, 0, ONE64 + 1},
        {"ex2.approx.f32 %d, %a", 0, 0, 0, ONE},
        {"ex2.approx.ftz.f32 %d, %a", 0xc3020000, 0, 0, 0},
        {"tanh.approx.f32 %d, %a", 0xff800000, 0, 0, MINUS | ONE},
        {"rsqrt.approx.f32 %d, %a", MINUS, 0, 0, 0xff800000},
        {"abs.ftz.f32 %d, %a", MINUS | 1, 0, 0, 0},
        {"neg.f64 %D, %A", 0, 0, 0, 0x8000000000000000},
        {"copysign.f32 %d, %a, %b", MINUS, TWO, 0, MINUS | TWO},
        {"max.f32 %d, %a, %b", QUIET, MINUS | ONE, 0, MINUS | ONE},
        {"max.f32 %d, %a, %b", MINUS, 0, 0, 0},
        {"min.f32 %d, %a, %b", MINUS | ONE, MINUS | TWO, 0, MINUS | TWO},
        {"min.f32 %d, %a, %b", ONE, QUIET, 0, ONE},
        {"max.NaN.f32 %d, %a, %b", ONE, QUIET, 0, CANONICAL},
        {"min.f64 %D, %A, %B", 0, 0x8000000000000000, 0, 0x8000000000000000},
        {"max.xorsign.abs.f32 %d, %a, %b", MINUS | ONE, TWO, 0, MINUS | TWO},
        {"max.abs.f32 %d, %a, %b, %c", ONE, TWO, MINUS | THREE, THREE},
        {"testp.subnormal.f32 %pd, %a", 1, 0, 0, 1},
        {"testp.normal.f64 %pd, %A", 0, 0, 0, 1},
        {"testp.finite.f32 %pd, %a", QUIET, 0, 0, 0},
        {"add.f16 %hd, %ha, %hb", 0x7bff, 0x4c00, 0, 0x7c00},
        {"sub.ftz.f16 %hd, %ha, %hb", 0x0401, 0x0400, 0, 0},
        {"mul.sat.f16x2 %d, %a, %b", 0x4000bc00, 0x40003c00, 0, 0x3c000000},
        {"fma.rn.relu.f16 %hd, %ha, %hb, %hc", 0xc000, 0x4000, 0x3c00, 0},
        {"fma.rn.bf16 %hd, %ha, %hb, %hc", 0x3f88, 0x3f88, 0x0080, 0x3f91}, /* a tie, but for the tiny addend */
        {"min.NaN.bf16x2 %d, %a, %b", 0x7fc03f80, 0x3f804000, 0, 0x7fff3f80},
        {"neg.bf16x2 %d, %a", 0x3f80bf80, 0, 0, 0xbf803f80},
        {"fma.rn.f32.f16 %d, %ha, %hb, %c", 0x3c00, 0x4000, ONE, THREE},
        {"sub.f32.bf16 %d, %ha, %b", 0x4040, ONE, 0, TWO},
    };
    check_examples(examples, COUNT(examples));
}

TEST(comparisons_follow_the_isa)
{
    static const struct example examples[] = {
        {"setp.lt.s16 %pd, %ha, %hb", 0xffff, 1, 0, 1},
        {"setp.lo.u32 %pd, %a, %b", W(-1), 1, 0, 0},
        {"setp.hs.u64 %pd, %A, %B", 0x100000000, 1, 0, 1},
        {"setp.le.s64 %pd, %A, %B", N(-1), 1, 0, 1},
        {"setp.ne.f32 %pd, %a, %b", QUIET, ONE, 0, 0},
        {"setp.neu.f32 %pd, %a, %b", QUIET, ONE, 0, 1},
        {"setp.num.f64 %pd, %A, %B", ONE64, THREE64, 0, 1},
        {"setp.nan.f16 %pd, %ha, %hb", 0x7e00, 0, 0, 1},
        {"setp.eq.ftz.f32 %pd, %a, %b", 1, MINUS, 0, 1},
        {"setp.gt.and.s32 %pd, %a, %b, !%pc", 2, 1, 1, 0},
        {"setp.gt.or.s32 %p0|%pd, %a, %b, %pc", 1, 2, 0, 1},
        {"@%pa setp.eq.u32 %pa|%pd, %a, %b", 1, 2, 0, 1},
        {"setp.gt.bf16x2 %p0|%pd, %a, %b", 0x40003f80, 0x3f804000, 0, 1},
        {"set.lt.u32.f32 %d, %a, %b", ONE, TWO, 0, W(-1)},
        {"set.lt.xor.f32.s32 %d, %a, %b, %pc", 2, 1, 1, ONE},
        {"set.geu.f16x2.f16x2 %d, %a, %b", 0x7e000000, 0x3c003c00, 0, 0x3c000000},
        {"set.eq.u32.f16x2 %d, %a, %b", 0x40003c00, 0x3c003c00, 0, 0xffff},
        {"selp.b64 %D, %A, %B, %pc", N(-5), 7, 1, N(-5)},
        {"slct.u32.f32 %d, %a, %b, %c", 1, 2, MINUS, 1},
        {"slct.u64.s32 %D, %A, %B, %c", 1, 2, W(-1), 2},
    };
    check_examples(examples, COUNT(examples));
}

TEST(conversions_follow_the_isa)
{
    static const struct example examples[] = {
        {"cvt.s32.s8 %d, %a", 0x180, 0, 0, W(-128)},
        {"cvt.u64.s32 %D, %a", W(-1), 0, 0, N(-1)},
        {"cvt.s64.u32 %D, %a", W(-1), 0, 0, W(-1)},
        {"cvt.u32.u64 %d, %A", 0x500000007, 0, 0, 7},
        {"cvt.s8.s32 %d, %a", 0x1ff, 0, 0, W(-1)},
        {"cvt.sat.u8.s32 %d, %a", W(-1), 0, 0, 0},
        {"cvt.sat.s32.u64 %d, %A", N(-1), 0, 0, 0x7fffffff},
        {"cvt.rni.s32.f32 %d, %a", 0x40200000, 0, 0, 2},
        {"cvt.rmi.s64.f32 %D, %a", MINUS | 1, 0, 0, N(-1)},
        {"cvt.rmi.ftz.s32.f32 %d, %a", MINUS | 1, 0, 0, 0},
        {"cvt.rzi.u32.f32 %d, %a", 0x7f800000, 0, 0, W(-1)},
        {"cvt.rzi.s32.f32 %d, %a", QUIET, 0, 0, 0},
        {"cvt.rzi.s32.f64 %d, %A", N(-1), 0, 0, 0x80000000},
        {"cvt.rpi.f64.f64 %D, %A", 1, 0, 0, ONE64},
        {"cvt.rn.f32.u32 %d, %a", W(-1), 0, 0, 0x4f800000},
        {"cvt.rz.f32.u32 %d, %a", W(-1), 0, 0, 0x4f7fffff},
        {"cvt.rn.f32.s64 %d, %A", 0x4000004000000001, 0, 0, 0x5e800001}, /* through double it would tie */
        {"cvt.rm.f64.s64 %D, %A", INT64_MAX, 0, 0, 0x43dfffffffffffff},
        {"cvt.rm.f32.s32 %d, %a", 0, 0, 0, 0},
        {"cvt.rn.f16.s32 %hd, %a", 2049, 0, 0, 0x6800},
        {"cvt.rn.f16.f32 %hd, %a", 0x477ff000, 0, 0, 0x7c00},
        {"cvt.rn.satfinite.f16.f32 %hd, %a", 0xff800000, 0, 0, 0xfbff},
        {"cvt.rp.f16.f32 %hd, %a", 1, 0, 0, 1},
        {"cvt.rn.f16.f64 %hd, %A", 0x3ff0020000000001, 0, 0, 0x3c01},
        {"cvt.rn.relu.f16x2.f32 %d, %a, %b", QUIET, MINUS | ONE, 0, 0x7fff0000},
        {"cvt.rn.bf16x2.f32 %d, %a, %b", ONE + 0x8000, ONE + 0x18000, 0, 0x3f803f82},
        {"cvt.rz.bf16.f32 %hd, %a", ONE + 0xffff, 0, 0, 0x3f80},
        {"cvt.f32.bf16 %d, %ha", 0x4040, 0, 0, THREE},
        {"cvt.f64.f16 %D, %ha", 0x0001, 0, 0, 0x3e70000000000000},
        {"cvt.rna.tf32.f32 %d, %a", ONE + 0x1000, 0, 0, ONE + 0x2000},
        {"cvt.rn.tf32.f32 %d, %a", ONE + 0x1000, 0, 0, ONE},
        {"cvt.sat.f32.f32 %d, %a", TWO, 0, 0, ONE},
        {"cvt.rz.f32.f64 %d, %A", 0x7fe0000000000000, 0, 0, 0x7f7fffff},
        {"cvt.rn.satfinite.e4m3x2.f32 %hd, %a, %b", 0x44000000, MINUS | THREE, 0, 0x7ec4},
        {"cvt.rn.satfinite.e5m2x2.f16x2 %hd, %a", 0x7c003c00, 0, 0, 0x7b3c},
        {"cvt.rn.f16x2.e4m3x2 %d, %ha", 0x7e01, 0, 0, 0x5f001800},
        {"cvt.pack.sat.s16.s32 %d, %a, %b", 99999, W(-2), 0, 0x7ffffffe},
        {"cvt.pack.sat.u8.s32.b32 %d, %a, %b, %c", 300, W(-2), 0x1234, 0x1234ff00},
    };
    check_examples(examples, COUNT(examples));
}

#define ATOM(statement) "st.shared.u64 [%s], %A; " statement "; ld.shared.u64 %D, [%s]"

TEST(atomics_follow_the_isa)
{
    static const struct example examples[] = {
        {"atom.global.add.u32 %d, [%in], %b", 5, 7, 0, 5},
        {ATOM("red.shared.add.u64 [%s], %B"), W(-1), 1, 0, 0x100000000},
        {ATOM("red.shared.min.s32 [%s], %b"), 5, W(-1), 0, W(-1)},
        {ATOM("red.shared.max.u32 [%s], %b"), 5, W(-1), 0, W(-1)},
        {ATOM("red.shared.and.b32 [%s], %b"), 6, 3, 0, 2},
        {ATOM("red.shared.inc.u32 [%s], %b"), 5, 5, 0, 0},
        {ATOM("red.shared.dec.u32 [%s], %b"), 0, 5, 0, 5},
        {ATOM("atom.shared.exch.b64 %x0, [%s], %B"), 1, 9, 0, 9},
        {ATOM("atom.shared.cas.b32 %r0, [%s], %b, %c"), 1, 2, 3, 1},
        {ATOM("atom.shared.cas.b16 %h1, [%s], %hb, %hc"), 0x70002, 2, 3, 0x70003},
        {ATOM("red.shared.add.noftz.f16x2 [%s], %b"), 0x3c004000, 0x3c003c00, 0, 0x40004200},
        {ATOM("red.shared.add.f32 [%s], %b"), 1, 1, 0, 2},
        {"red.global.add.f32 [%in], %b; ld.global.u32 %d, [%in]", 1, 1, 0, 0},
        {"red.global.add.v2.f32 [%in], {%b, %c}; ld.global.u64 %D, [%in]", ONE, ONE, THREE, 0x4040000040000000},
    };
    check_examples(examples, COUNT(examples));
}

/* Real cubins, from both assemblers. */
#include "harness.h"

#include <sys/stat.h>

static void make_cubin(int ptxas, const char *target, const char *name, const char *body)
{
    char ptx[32768];
    snprintf(ptx, sizeof ptx,
             ".version %s\n.target %s\n.address_size 64\n.entry other() { ret; }\n"
             ".entry k(.param .align 8 .b8 args[16]) { .reg .b32 %%r<200>; .reg .b64 %%x; .reg .pred %%p;\n"
             "ld.param.u64 %%x, [args]; ld.param.u32 %%r0, [args+8];\n%s }\n",
             ptxas == 12 ? "8.0" : "9.0", target, body);
    assemble(ptxas, target, name, ptx);
}

static const char echo[] = ".shared .b32 s[25]; st.volatile.shared.b32 [s+96], %r0; ld.volatile.shared.b32 %r1, "
                           "[s+96]; st.global.b32 [%x], %r1;";

static CUresult load(const char *settings, const char *file, CUfunction *function)
{
    CUmodule module;
    boot(settings);
    CUresult result = cuModuleLoadData(&module, read_scratch(file));
    return result ? result : cuModuleGetFunction(function, module, "k");
}

static CUresult launch(CUfunction function, unsigned threads, CUdeviceptr address)
{
    return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, NULL, (void *[]){(uint64_t[]){address, 77}}, NULL);
}

TEST(a_cubin_runs_only_where_the_driver_would_load_it)
{
    static const struct {
        int ptxas;
        const char *target, *runs_on, *refused_by;
    } cases[] = {
        {12, "sm_80", "89", "87"},     {12, "sm_86", "86", "80"},     {12, "sm_87", "87", "89"},
        {12, "sm_72", "72", "75"},     {12, "sm_90a", "90", "100"},   {13, "sm_100", "103", "110"},
        {13, "sm_100a", "100", "103"}, {13, "sm_120f", "121", "130"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char settings[64];
        CUfunction function = NULL;
        int shared;
        make_cubin(cases[i].ptxas, cases[i].target, "target", echo);
        snprintf(settings, sizeof settings, "KILN_SIM_SM=%s", cases[i].refused_by);
        REFUSED(load(settings, "target.cubin", &function), NO_BINARY_FOR_GPU, "does not run on");
        snprintf(settings, sizeof settings, "KILN_SIM_SM=%s CUDA_DISABLE_PTX_JIT=1", cases[i].runs_on);
        OK(load(settings, "target.cubin", &function));
        CUdeviceptr address = upload(NULL, 4);
        OK(launch(function, 1, address));
        assert_int_equal(word_at(address), 77);
        OK(cuFuncGetAttribute(&shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
        assert_int_equal(shared, 100);
    }
}

TEST(a_cubin_needs_a_driver_of_its_toolkits_major_version)
{
    CUfunction function;
    make_cubin(13, "sm_87", "new", echo);
    make_cubin(12, "sm_87", "old", echo);
    REFUSED(load("KILN_SIM_DRIVER=12.9", "new.cubin", &function), INVALID_IMAGE, "ptxas 13.0 needs a CUDA 13 driver");
    OK(load("KILN_SIM_DRIVER=13.0", "new.cubin", &function));
    OK(load("KILN_SIM_DRIVER=12.2", "old.cubin", &function));
    REFUSED(load("KILN_SIM_DRIVER=11.4", "old.cubin", &function), INVALID_IMAGE, "needs a CUDA 12 driver");
}

TEST(the_source_is_found_by_the_cubins_content)
{
    CUfunction function = NULL;
    CUmodule module;
    mkdir(scratch_path("deep"), 0700);
    make_cubin(12, "sm_87", "deep/five", "st.global.b32 [%x], 5;");
    make_cubin(12, "sm_87", "deep/six", "st.global.b32 [%x], 6;");
    for (unsigned value = 5; value <= 6; value++) {
        OK(load("", value == 5 ? "deep/five.cubin" : "deep/six.cubin", &function));
        CUdeviceptr address = upload(NULL, 4);
        OK(launch(function, 1, address));
        assert_int_equal(word_at(address), value);
    }
    OK(launch(function, 1, 0));
    REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS, "deep/six.ptx:7: ");

    REFUSED(load("KILN_SIM_PTX=/nonexistent", "deep/six.cubin", &function), INVALID_IMAGE,
            "no file under KILN_SIM_PTX");
    boot("");
    uint8_t *damaged = read_scratch("deep/six.cubin");
    damaged[1500] ^= 1;
    REFUSED(cuModuleLoadData(&module, damaged), INVALID_IMAGE, "no file under");
    remove(scratch_path("deep/six.ptx"));
    REFUSED(load("", "deep/six.cubin", &function), FILE_NOT_FOUND, "six.ptx");
}

TEST(the_cubins_registers_limit_the_block)
{
    char body[16384], *at = body;
    for (int i = 0; i < 300; i++)
        at += i < 150 ? sprintf(at, "ld.volatile.global.b32 %%r%d, [%%x];", i)
                      : sprintf(at, "st.volatile.global.b32 [%%x], %%r%d;", i - 150);
    make_cubin(12, "sm_87", "hungry", body);
    CUfunction function = NULL;
    int registers;
    OK(load("", "hungry.cubin", &function));
    OK(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
    assert_in_range(registers, 150, 168);
    CUdeviceptr address = upload(&out, 4);
    OK(launch(function, 384, address));
    REFUSED(launch(function, 385, address), LAUNCH_OUT_OF_RESOURCES, "only 384 fit");
}

TEST(cubins_are_held_to_the_strict_rules_and_text_is_not)
{
    CUfunction function = NULL;
    make_cubin(12, "sm_87", "loose", "mov.u32 %r1, %tid.x; setp.eq.u32 %p, %r1, 0; @%p ret; bar.sync 0;");
    OK(load("", "loose.cubin", &function));
    OK(launch(function, 32, 0));
    REFUSED(cuCtxSynchronize(), LAUNCH_FAILED, "never reach");
    OK(load("KILN_SIM_ALLOW=early-exit", "loose.cubin", &function));
    OK(launch(function, 32, 0));
    OK(cuCtxSynchronize());

    CUmodule module;
    boot("");
    OK(cuModuleLoad(&module, scratch_path("loose.ptx")));
    OK(cuModuleGetFunction(&function, module, "k"));
    OK(launch(function, 32, 0));
    OK(cuCtxSynchronize());
    REFUSED(cuModuleGetFunction(&function, module, "absent"), NOT_FOUND, "no entry 'absent'");
}

/* The simulator's PTX parser and decoder: any text gives kernels, or a code and a sentence. */
#include "fuzz.h"
#include "ptx/program.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct program program;
    struct problem problem = {0};
    bool parsed = program_parse(&program, text_of(data, size), strdup("fuzz.ptx"), &problem) == CUDA_SUCCESS;
    REQUIRE(parsed || (problem.code && *problem.text));
    for (size_t i = 0; parsed && i < program.routine_count; i++) {
        if (!program.routines[i].is_entry)
            continue;
        problem = (struct problem){0};
        struct kernel *kernel = kernel_decode(&program, &program.routines[i], size % 2 ? ALLOW_ALL : 0, &problem);
        REQUIRE(kernel || (problem.code && *problem.text));
        if (kernel)
            kernel_free(kernel);
    }
    program_free(&program);
    return 0;
}

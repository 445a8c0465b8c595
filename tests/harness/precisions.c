/* Which precision and activation a trial's next problem has. */
#include <stdio.h>

#include "inventory.h"
#include "kernels.h"
#include "trial.h"

static const struct precision {
    enum precisions member;
    kiln_dtype dtype;
    kiln_math math;
    enum mixture mixture;
    kiln_dtype integer_output;
} precisions[] = {
    {F32, KILN_F32, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {F16, KILN_F16, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {BF16, KILN_BF16, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {F64, KILN_F64, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {TF32, KILN_F32, KILN_MATH_TF32, UNMIXED, KILN_NO_DTYPE},
    {F16_BIAS32, KILN_F16, KILN_MATH_DEFAULT, F32_BIAS, KILN_NO_DTYPE},
    {BF16_BIAS32, KILN_BF16, KILN_MATH_DEFAULT, F32_BIAS, KILN_NO_DTYPE},
    {F16_OUT32, KILN_F16, KILN_MATH_DEFAULT, F32_BIAS_AND_OUTPUT, KILN_NO_DTYPE},
    {BF16_OUT32, KILN_BF16, KILN_MATH_DEFAULT, F32_BIAS_AND_OUTPUT, KILN_NO_DTYPE},
    {I32, KILN_I32, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {I64, KILN_I64, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {U8, KILN_U8, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {I8, KILN_I8, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {BOOL, KILN_BOOL, KILN_MATH_DEFAULT, UNMIXED, KILN_NO_DTYPE},
    {BYTES_TO_BYTES, KILN_I8, KILN_MATH_DEFAULT, UNMIXED, KILN_I8},
    {BYTES_TO_BYTES, KILN_I8, KILN_MATH_DEFAULT, UNMIXED, KILN_U8},
    {BYTES_TO_FLOATS, KILN_I8, KILN_MATH_DEFAULT, UNMIXED, KILN_F16},
    {BYTES_TO_FLOATS, KILN_I8, KILN_MATH_DEFAULT, UNMIXED, KILN_BF16},
    {BYTES_TO_FLOATS, KILN_I8, KILN_MATH_DEFAULT, UNMIXED, KILN_F32},
    {BYTES_TO_SUMS, KILN_I8, KILN_MATH_DEFAULT, UNMIXED, KILN_I32},
    {BYTES_TO_BYTES, KILN_U8, KILN_MATH_DEFAULT, UNMIXED, KILN_I8},
    {BYTES_TO_BYTES, KILN_U8, KILN_MATH_DEFAULT, UNMIXED, KILN_U8},
    {BYTES_TO_FLOATS, KILN_U8, KILN_MATH_DEFAULT, UNMIXED, KILN_F16},
    {BYTES_TO_FLOATS, KILN_U8, KILN_MATH_DEFAULT, UNMIXED, KILN_BF16},
    {BYTES_TO_FLOATS, KILN_U8, KILN_MATH_DEFAULT, UNMIXED, KILN_F32},
    {BYTES_TO_SUMS, KILN_U8, KILN_MATH_DEFAULT, UNMIXED, KILN_I32},
};

static void use_precision(struct trial *t, const struct precision *p)
{
    t->dtype = p->dtype;
    t->math = p->math;
    t->mixture = p->mixture;
    t->integer_output = p->integer_output;
}

bool next_precision(struct trial *t, enum precisions set)
{
    bool passed_current = t->dtype == KILN_NO_DTYPE;
    for (const struct precision *p = precisions; p < precisions + COUNT(precisions); p++) {
        if (passed_current && set & p->member) {
            use_precision(t, p);
            return true;
        }
        passed_current |= p->dtype == t->dtype && p->math == t->math && p->mixture == t->mixture &&
                          p->integer_output == t->integer_output;
    }
    use_precision(t, &(struct precision){.dtype = KILN_NO_DTYPE});
    return false;
}

const char *precision_name(const struct trial *t)
{
    static char name[16];
    if (t->integer_output) {
        snprintf(name, sizeof name, "%s_to_%s", kiln_dtype_name(t->dtype), kiln_dtype_name(t->integer_output));
        return name;
    }
    if (t->mixture == F32_BIAS)
        return t->dtype == KILN_F16 ? "f16_bias32" : "bf16_bias32";
    if (t->mixture == F32_BIAS_AND_OUTPUT)
        return t->dtype == KILN_F16 ? "f16_out32" : "bf16_out32";
    return t->math == KILN_MATH_TF32 ? "tf32" : kiln_dtype_name(t->dtype);
}

kiln_dtype bias_dtype(const struct trial *t)
{
    return t->mixture == UNMIXED ? t->dtype : KILN_F32;
}

kiln_dtype output_dtype(const struct trial *t)
{
    return t->integer_output ? t->integer_output : t->mixture == F32_BIAS_AND_OUTPUT ? KILN_F32 : t->dtype;
}

void set_precision(struct trial *t, const char *name)
{
    t->dtype = KILN_NO_DTYPE;
    while (next_precision(t, ALL_AND_MIXED | INTEGER_DTYPES | INTEGER_LAYERS))
        if (strcmp(precision_name(t), name) == 0)
            return;
    fail_because("the tests know no precision named %s", name);
}

enum { MAX_DRAWS = 200 }; /* enough to find the only choice that a bundle has */

void draw_precision(struct trial *t, const char *operation, enum precisions set)
{
    require_cell(operation, NULL, NULL);
    for (int attempt = 0; attempt < MAX_DRAWS; attempt++) {
        const struct precision *p = &precisions[draw(t, 0, COUNT(precisions) - 1)];
        if (!(set & p->member))
            continue;
        use_precision(t, p);
        if (settings.complete || bundle_has(operation, precision_name(t), NULL))
            return;
    }
    skip_test();
}

static kiln_activation draw_kernels_activation(struct trial *t)
{
    const struct kernel *kernel = t->kernel;
    for (int i = 0; t->bare && i < kernel->activation_count; i++)
        if (kernel->activations[i] == KILN_NO_ACTIVATION)
            return KILN_NO_ACTIVATION;
    return kernel->activations[draw(t, 0, kernel->activation_count - 1)];
}

kiln_activation draw_activation(struct trial *t, const char *operation)
{
    if (t->kernel)
        return draw_kernels_activation(t);
    bool any_will_do = settings.complete || !bundle_has(operation, precision_name(t), NULL);
    for (int attempt = 0; attempt < MAX_DRAWS; attempt++) {
        const struct activation *activation = &activations[draw(t, 0, ACTIVATION_COUNT - 1)];
        if (any_will_do || bundle_has(operation, precision_name(t), activation->name))
            return activation->id;
    }
    return KILN_NO_ACTIVATION;
}

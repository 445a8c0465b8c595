/* Start-up, error texts and devices. */
#include "driver/driver.h"

#include <stdio.h>

CUresult cuInit(unsigned flags)
{
    LOCK_DRIVER;
    NEED(flags == 0);
    struct problem problem;
    if (!driver.initialised && settings_read(&driver.settings, &problem))
        return refuse(NULL, problem.code, "%s", problem.text);
    driver.initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    LOCK_DRIVER;
    NEED(version);
    struct problem problem;
    if (!driver.initialised && settings_read_driver(&driver.settings.driver_version, &problem))
        return refuse(NULL, problem.code, "%s", problem.text);
    *version = (int)driver.settings.driver_version;
    return CUDA_SUCCESS;
}

static CUresult describe(CUresult code, const char **result, bool by_name)
{
    static const struct {
        CUresult code;
        const char *name, *text;
    } results[] = {{CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
#define ROW(name, code, text) {code, "CUDA_ERROR_" #name, text},
                   SIM_ERRORS(ROW)
#undef ROW
    };
    if (!result)
        return CUDA_ERROR_INVALID_VALUE;
    *result = NULL;
    for (size_t i = 0; i < COUNT(results); i++)
        if (results[i].code == code)
            *result = by_name ? results[i].name : results[i].text;
    return *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    return describe(code, name, true);
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    return describe(code, text, false);
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER;
    NEED(count);
    *count = driver.settings.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER;
    NEED(device);
    TRY(need_device(__func__, ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER;
    NEED(name && size > 0);
    TRY(need_device(__func__, device));
    snprintf(name, (size_t)size, "%s (simulated)", driver.settings.models[device]->name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device)
{
    ENTER;
    NEED(value);
    TRY(need_device(__func__, device));
    if (!model_attribute(driver.settings.models[device], attribute, value))
        return REFUSE(INVALID_VALUE, "attribute %d is not simulated", attribute);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    ENTER;
    NEED(bytes);
    TRY(need_device(__func__, device));
    *bytes = (size_t)driver.settings.models[device]->memory_gib << 30;
    return CUDA_SUCCESS;
}

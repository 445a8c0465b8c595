/* Prints the target of this machine's first GPU, such as sm_87, or nothing if it has none. It asks the driver itself,
 * because a handle needs a bundle and the answer decides which to bake. */
#include <dlfcn.h>
#include <stdio.h>

enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        return 0;
    int (*init)(unsigned flags) = dlsym(driver, "cuInit");
    int (*get_device)(int *device, int ordinal) = dlsym(driver, "cuDeviceGet");
    int (*get_attribute)(int *value, int attribute, int device) = dlsym(driver, "cuDeviceGetAttribute");
    int device, major, minor;
    if (init && get_device && get_attribute && init(0) == 0 && get_device(&device, 0) == 0 &&
        get_attribute(&major, COMPUTE_CAPABILITY_MAJOR, device) == 0 &&
        get_attribute(&minor, COMPUTE_CAPABILITY_MINOR, device) == 0)
        printf("sm_%d%d\n", major, minor);
    return 0;
}

/* Behaves as the CUDA toolkit's stub of libcuda.so.1: each function returns 34 and writes nothing. */
#define STUB(name) \
    int name(void) \
    {              \
        return 34; \
    }

STUB(cuInit)
STUB(cuDriverGetVersion)
STUB(cuGetErrorString)

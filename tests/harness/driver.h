/* The driver under test, called directly: as another CUDA program would, or for the simulator's own controls. */
#ifndef KILN_TESTS_DRIVER_H
#define KILN_TESTS_DRIVER_H

#include "sim/kiln_sim.h"

void *driver_symbol(const char *name);
bool is_simulated(void); /* also with --gpu, if the simulator stands in for the machine's driver */

/* CALL(function)(arguments), for any declared function that the driver exports. */
#define CALL(function) ((__typeof__(&(function)))driver_symbol(#function))

int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuCtxDestroy_v2(void *context);
int cuCtxGetCurrent(void **context);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamDestroy_v2(void *stream);
int cuStreamSynchronize(void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);
int cuGraphLaunch(void *executable, void *stream);
int cuGraphExecDestroy(void *executable);
int cuGraphDestroy(void *graph);
int cuMemAlloc_v2(void **address, unsigned long bytes);
int cuMemFree_v2(void *address);
int cuMemcpyHtoDAsync_v2(void *address, const void *host, unsigned long bytes, void *stream);
int cuMemcpyDtoH_v2(void *host, const void *address, unsigned long bytes);

#endif

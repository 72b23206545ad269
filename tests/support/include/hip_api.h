// The few HIP declarations that the tests need; some distributions ship the library without
// headers.
#pragma once
#include <cstddef>
#include <cstdint>

extern "C" {
using HipHandle = struct HipOpaque*;  // a stream, event, module, function or graph
enum HipCopyKind { kHostToDevice = 1, kDeviceToHost = 2, kDeviceToDevice = 3 };

int hipRuntimeGetVersion(int*);
int hipGetDeviceCount(int*);
int hipStreamQuery(HipHandle);
int hipSetDevice(int);
int hipDeviceSynchronize();
int hipMalloc(void**, size_t);
int hipHostMalloc(void**, size_t, unsigned flags);
int hipFree(void*);
int hipMemset(void*, int, size_t);
int hipMemcpy(void* to, const void* from, size_t, HipCopyKind);
int hipMemcpyAsync(void* to, const void* from, size_t, HipCopyKind, HipHandle stream);
int hipModuleLoad(HipHandle*, const char* path);
int hipModuleGetFunction(HipHandle*, HipHandle module, const char* name);
int hipModuleLaunchKernel(HipHandle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, HipHandle stream, void** args, void** extra);
int hipStreamCreate(HipHandle*);
int hipStreamDestroy(HipHandle);
int hipStreamSynchronize(HipHandle);
int hipStreamWaitEvent(HipHandle stream, HipHandle event, unsigned flags);
int hipStreamBeginCapture(HipHandle stream, int mode);
int hipStreamEndCapture(HipHandle stream, HipHandle* graph);
int hipLaunchHostFunc(HipHandle stream, void (*)(void*), void*);
int hipEventCreate(HipHandle*);
int hipEventRecord(HipHandle event, HipHandle stream);
int hipEventElapsedTime(float* ms, HipHandle start, HipHandle stop);
int hipGraphInstantiate(HipHandle*, HipHandle graph, HipHandle* error_node, char* log,
                        size_t log_bytes);
int hipGraphLaunch(HipHandle, HipHandle stream);

constexpr uint32_t kOperations = 2, kApiCalls = 3;  // tracer domains
constexpr uint32_t kDispatchOperation = 0;
const char* hipApiName(uint32_t id);
void hipRegisterTracerCallback(int (*)(uint32_t domain, uint32_t id, void* data));
}

// Real HIP on the virtual GPU. Usage: hip_app CODE_OBJECT
#include <cstring>
#include <numeric>
#include <vector>

#include "expect.h"
#include "hip_api.h"

static void launch(HipHandle function, HipHandle stream, uint64_t ns, void* data) {
  uint64_t run_for = VGPU_RUN_FOR(ns);
  void* args[] = {&run_for, &data};
  OK(hipModuleLaunchKernel(function, 4, 1, 1, 256, 1, 1, 0, stream, args, nullptr));
}

static void round_trip(size_t words, HipHandle stream) {
  const size_t bytes = 4 * words;
  std::vector<uint32_t> source(words), result(words);
  std::iota(source.begin(), source.end(), 1);
  void *a, *b, *pinned;
  OK(hipMalloc(&a, bytes));
  OK(hipMalloc(&b, bytes));
  OK(hipHostMalloc(&pinned, bytes, 0));
  OK(hipMemcpy(a, source.data(), bytes, kHostToDevice));
  OK(hipMemcpyAsync(b, a, bytes, kDeviceToDevice, stream));
  OK(hipMemcpyAsync(pinned, b, bytes, kDeviceToHost, stream));
  OK(hipStreamSynchronize(stream));
  EXPECT(!memcmp(pinned, source.data(), bytes));
  OK(hipMemset(b, 0x5a, bytes - 4));
  OK(hipMemcpy(result.data(), b, bytes, kDeviceToHost));
  EXPECT(result[0] == 0x5a5a5a5a && result[words - 2] == 0x5a5a5a5a &&
         result.back() == source.back());
  OK(hipFree(a));
  OK(hipFree(b));
}

static void use_device(int device, const char* code) {
  HipHandle module, alpha, beta, first, second, start, stop, graph, runnable;
  void* data;
  OK(hipSetDevice(device));
  OK(hipStreamCreate(&first));
  OK(hipStreamCreate(&second));
  for (size_t words : {7, 5000, 3 << 20}) round_trip(words, first);

  OK(hipMalloc(&data, 4096));
  OK(hipModuleLoad(&module, code));
  OK(hipModuleGetFunction(&alpha, module, "alpha"));
  OK(hipModuleGetFunction(&beta, module, "beta"));
  OK(hipEventCreate(&start));
  OK(hipEventCreate(&stop));
  OK(hipEventRecord(start, first));
  launch(alpha, first, 20 * kMs, data);
  OK(hipEventRecord(stop, first));
  OK(hipStreamWaitEvent(second, stop, 0));
  launch(beta, second, kMs, data);
  OK(hipStreamSynchronize(second));
  float ms;
  OK(hipEventElapsedTime(&ms, start, stop));
  EXPECT(ms >= 19.99f);

  OK(hipStreamBeginCapture(first, 0));
  for (HipHandle function : {alpha, beta, alpha}) launch(function, first, 100000, data);
  OK(hipStreamEndCapture(first, &graph));
  OK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
  for (int i = 0; i < 2; i++) OK(hipGraphLaunch(runnable, first));
  OK(hipDeviceSynchronize());
  OK(hipStreamDestroy(first));
  OK(hipStreamDestroy(second));
}

int main(int, char** argv) {
  int devices;
  OK(hipGetDeviceCount(&devices));
  for (int device = 0; device < devices; device++) use_device(device, argv[1]);
}

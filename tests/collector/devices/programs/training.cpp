// A HIP program that gives each category of one process something to record.
// Usage: training CODE_OBJECT
#include <cstring>
#include <initializer_list>

#include "expect.h"
#include "hip_api.h"

extern "C" int roctxRangePushA(const char*);
extern "C" int roctxRangePop();

namespace {

constexpr int kSteps = 4;
constexpr size_t kBatchBytes = 8 << 20, kResultBytes = 2 << 20;

struct Range {
  explicit Range(const char* name) { roctxRangePushA(name); }
  ~Range() { roctxRangePop(); }
};

void launch(HipHandle function, HipHandle stream, uint64_t ns, void* data) {
  uint64_t run_for = VGPU_RUN_FOR(ns);
  void* args[] = {&run_for, &data};
  OK(hipModuleLaunchKernel(function, 64, 1, 1, 256, 1, 1, 0, stream, args, nullptr));
}

}  // namespace

int main(int, char** argv) {
  HipHandle module, forward, backward, update, stream, graph, updates;
  void *batch, *result, *weights;
  {
    const Range range("set up");
    OK(hipStreamCreate(&stream));
    OK(hipModuleLoad(&module, argv[1]));
    OK(hipModuleGetFunction(&forward, module, "forward"));
    OK(hipModuleGetFunction(&backward, module, "backward"));
    OK(hipModuleGetFunction(&update, module, "update"));
    OK(hipHostMalloc(&batch, kBatchBytes, 0));
    OK(hipHostMalloc(&result, kResultBytes, 0));
    OK(hipMalloc(&weights, 4 * kBatchBytes));
    OK(hipStreamBeginCapture(stream, 0));
    for (int i = 0; i < 3; i++) launch(update, stream, 4 * kMs, weights);
    OK(hipStreamEndCapture(stream, &graph));
    OK(hipGraphInstantiate(&updates, graph, nullptr, nullptr, 0));
  }
  for (int step = 0; step < kSteps; step++) {
    const Range range("step");
    void* activations;
    memset(batch, step + 1, kBatchBytes);
    OK(hipMalloc(&activations, kBatchBytes));
    OK(hipMemcpyAsync(activations, batch, kBatchBytes, kHostToDevice, stream));
    launch(forward, stream, 20 * kMs, activations);
    launch(backward, stream, 40 * kMs, activations);
    for (auto scenario : {VGPU_SMI_PAGE_FAULT, VGPU_SMI_PREFETCH, VGPU_SMI_EVICTION}) {
      VGPU(vgpu_smi_emit)(0, scenario, uintptr_t(batch), 512);
    }
    OK(hipGraphLaunch(updates, stream));
    OK(hipMemcpyAsync(result, activations, kResultBytes, kDeviceToHost, stream));
    OK(hipStreamSynchronize(stream));
    EXPECT(!memcmp(result, batch, kResultBytes));
    OK(hipFree(activations));
  }
  // HIP's handler thread frees a buffer that a finished command still held. This runs after that.
  const auto nothing = [](void*) {};
  OK(hipLaunchHostFunc(stream, nothing, nullptr));
  OK(hipStreamSynchronize(stream));
}

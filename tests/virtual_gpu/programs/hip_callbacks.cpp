// Prints what HIP reports through hipRegisterTracerCallback. Usage: hip_callbacks CODE_OBJECT
#include <atomic>

#include "expect.h"
#include "hip_api.h"

namespace {

// A private structure of HIP. The size of the middle part depends on the release.
struct ApiCall {
  uint64_t correlation_id;
  char arguments_and_scratch[1528];
  void (*on_enter)(uint32_t id, ApiCall*);
  void (*on_exit)(uint32_t id, ApiCall*);
};

struct Operation {
  uint32_t domain, kind, operation;
  uint64_t correlation_id, start_ns, end_ns, device, queue;
  const char* kernel_name;
};

void print_call(const char* phase, uint32_t id, ApiCall* call) {
  printf(R"({"kind":"%s","name":"%s","id":%lu})"
         "\n",
         phase, hipApiName(id), call->correlation_id);
}

// Returns 0 for what it wants to hear about.
int on_report(uint32_t domain, uint32_t id, void* data) {
  static std::atomic<uint64_t> calls;
  if (domain == kApiCalls) {
    ApiCall& call = *static_cast<ApiCall*>(data);
    call.correlation_id = ++calls;
    call.on_enter = [](uint32_t id, ApiCall* call) { print_call("enter", id, call); };
    call.on_exit = [](uint32_t id, ApiCall* call) { print_call("exit", id, call); };
    return 0;
  }
  if (domain != kOperations || id != kDispatchOperation) return -1;
  if (reinterpret_cast<uintptr_t>(data) == 1) return 0;  // HIP 7.2 announces a record like this
  if (auto* done = static_cast<Operation*>(data))
    printf(R"({"kind":"kernel","name":"%s","id":%lu,"start":%lu,"end":%lu})"
           "\n",
           done->kernel_name, done->correlation_id, done->start_ns, done->end_ns);
  return 0;
}

}  // namespace

int main(int, char** argv) {
  int version;
  OK(hipRuntimeGetVersion(&version));
  EXPECT(version / 100000 >= 600 && version / 100000 <= 702);  // where ApiCall was checked
  hipRegisterTracerCallback(on_report);

  HipHandle module, alpha, stream;
  OK(hipModuleLoad(&module, argv[1]));
  OK(hipModuleGetFunction(&alpha, module, "alpha"));
  OK(hipStreamCreate(&stream));
  uint64_t run_for = VGPU_RUN_FOR(2 * kMs), data = 0;
  void* args[] = {&run_for, &data};
  for (int i = 0; i < 3; i++)
    OK(hipModuleLaunchKernel(alpha, 4, 1, 1, 256, 1, 1, 0, stream, args, nullptr));
  OK(hipStreamSynchronize(stream));
  OK(hipStreamDestroy(stream));
}

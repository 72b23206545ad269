// Measures hipModuleLaunchKernel; see measure.h. With HIP_RECORDS set, HIP itself times each
// kernel.
#include "hip_api.h"
#include "measure.h"

int main(int, char** argv) {
  Load work(argv);
  if (getenv("HIP_RECORDS"))
    hipRegisterTracerCallback([](uint32_t domain, uint32_t id, void*) {
      return domain == kOperations && id == kDispatchOperation ? 0 : -1;
    });
  HipHandle module, alpha, stream;
  OK(hipModuleLoad(&module, work.code));
  OK(hipModuleGetFunction(&alpha, module, "alpha"));
  OK(hipStreamCreate(&stream));
  uint64_t run_for = VGPU_RUN_FOR(work.kernel_ns), data = 0;
  void* args[] = {&run_for, &data};
  auto submit = [&] {
    for (long i = 0; i < work.batch_size; i++)
      OK(hipModuleLaunchKernel(alpha, 4, 1, 1, 256, 1, 1, 0, stream, args, nullptr));
  };
  measure(work, submit, [&] { return hipStreamQuery(stream); });
}

// Lets Python launch kernels. A kernel's grid size says which launch it was.
#include "app.h"

namespace {
struct Gpu {
  App app;
  uint64_t kernel;
  void* arguments = app.kernarg(2000);
  Queue queue{app.gpus[0]};

  explicit Gpu(const char* path)
      : kernel(kernel_object(load(app.gpus[0], path), app.gpus[0], "alpha")) {}
};
Gpu* gpu;
}  // namespace

extern "C" void open_gpu(const char* code_object) { gpu = new Gpu(code_object); }

extern "C" void launch(uint32_t grid) {
  const hsa_signal_t done = new_signal();
  gpu->queue.dispatch(gpu->kernel, gpu->arguments, done, Queue::kInOrder, grid);
  await(done);
  OK(hsa_signal_destroy(done));
}

// A mark asks for the thread's span, as a launch does.
extern "C" void mark_for_ever() {
  const auto mark = reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "roctxMarkA"));
  for (;; usleep(100)) mark("daemon");
}

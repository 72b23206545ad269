// Something to trace: two small queues on each GPU run kernels of varied length.
// Usage: workload CODE_OBJECT
#include <deque>

#include "app.h"

int main(int, char** argv) {
  App app;
  std::deque<Queue> queues;
  constexpr int kPerQueue = 200;
  void* args[] = {app.kernarg(50000), app.kernarg(300000), app.kernarg(kMs)};
  hsa_signal_t done = new_signal(0);
  for (hsa_agent_t gpu : app.gpus) {
    hsa_executable_t code = load(gpu, argv[1]);
    for (const char* name : {"alpha", "beta"}) {
      Queue& queue = queues.emplace_back(gpu, 64);
      for (int i = 0; i < kPerQueue; i++) {
        bool signals = i % 10 == 9;
        if (signals) hsa_signal_add_relaxed(done, 1);
        queue.dispatch(kernel_object(code, gpu, name), args[i % 3], signals ? done : hsa_signal_t{},
                       i % 2 ? Queue::kInOrder : 0, 256 * (i + 1));
      }
    }
  }
  await(done);
}

// Measures bare AQL dispatches; see measure.h.
#include "app.h"
#include "measure.h"

int main(int, char** argv) {
  Load work(argv);
  App app;
  uint64_t kernel = kernel_object(load(app.gpus[0], work.code), app.gpus[0], "alpha");
  void* args = app.kernarg(work.kernel_ns);
  Queue queue(app.gpus[0]);
  hsa_signal_t done = new_signal();
  auto submit = [&] {
    hsa_signal_silent_store_relaxed(done, 1);
    for (long i = 1; i <= work.batch_size; i++)
      queue.dispatch(kernel, args, i == work.batch_size ? done : hsa_signal_t{});
  };
  measure(work, submit, [&] { return hsa_signal_load_scacquire(done); });
}

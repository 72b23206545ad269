// A process that forks after shutting the runtime down can use GPUs on both sides.
// Usage: fork CODE_OBJECT
#include <sys/wait.h>

#include "app.h"

static void run_a_kernel(const char* code) {
  App app;
  Queue queue(app.gpus[0]);
  hsa_signal_t done = new_signal();
  queue.dispatch(kernel_object(load(app.gpus[0], code), app.gpus[0], "alpha"), app.kernarg(kMs),
                 done);
  await(done);
}

int main(int, char** argv) {
  run_a_kernel(argv[1]);
  pid_t child = fork();
  run_a_kernel(argv[1]);
  int status = 0;
  if (child) waitpid(child, &status, 0);
  EXPECT(status == 0);
}

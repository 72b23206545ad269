// On a machine that was suspended for an hour, the wall clock steps back 2 s between two kernels.
// It prints the Unix times around each, then waits for a line. Usage: PROGRAM CODE_OBJECT
#include <sys/syscall.h>

#include <atomic>

#include "app.h"

static std::atomic<int> seconds_fast{2};

// Every library of the process gets this one.
extern "C" int clock_gettime(clockid_t clock, timespec* time) {
  const int status = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_BOOTTIME) time->tv_sec += 3600;
  if (clock == CLOCK_REALTIME) time->tv_sec += seconds_fast;
  return status;
}

int main(int, char** argv) {
  App app;
  const uint64_t alpha = kernel_object(load(app.gpus[0], argv[1]), app.gpus[0], "alpha");
  Queue queue(app.gpus[0]);
  for (uint32_t grid : {1, 2}) {
    const hsa_signal_t done = new_signal();
    const uint64_t before = clock_ns(CLOCK_REALTIME);
    queue.dispatch(alpha, app.kernarg(3 * kMs), done, Queue::kInOrder, grid);
    await(done);
    printf("%lu %lu\n", before, clock_ns(CLOCK_REALTIME));
    fflush(stdout);
    seconds_fast = 0;
    getchar();
  }
}

// For each line on standard input, prints the CPU ns that a HIP launch takes on its thread. It
// sleeps between bursts, so no time spent spinning on the GPU is counted.
// Usage: hip_launch_time CODE_OBJECT
#include <unistd.h>

#include "expect.h"
#include "hip_api.h"

int main(int, char** argv) {
  constexpr int kBurst = 100, kCountedBursts = 8, kPauseUs = 2000;
  HipHandle module, alpha, stream;
  OK(hipModuleLoad(&module, argv[1]));
  OK(hipModuleGetFunction(&alpha, module, "alpha"));
  OK(hipStreamCreate(&stream));
  uint64_t run_for = VGPU_RUN_FOR(100), data = 0;
  void* args[] = {&run_for, &data};
  const auto launch_ns = [&](int bursts) {
    uint64_t ns = 0;
    for (int burst = 0; burst < bursts; burst++) {
      const uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
      for (int i = 0; i < kBurst; i++) {
        OK(hipModuleLaunchKernel(alpha, 4, 1, 1, 256, 1, 1, 0, stream, args, nullptr));
      }
      ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
      do usleep(kPauseUs);
      while (hipStreamQuery(stream));
    }
    return double(ns) / (bursts * kBurst);
  };
  launch_ns(200);  // once around HIP's ring
  while (getchar() == '\n') {
    launch_ns(2);  // other processes have had the caches
    printf("%.1f\n", launch_ns(kCountedBursts));
    fflush(stdout);
  }
}

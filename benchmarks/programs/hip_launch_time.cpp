// For each line on standard input, prints the CPU ns that a HIP launch takes on its thread. It
// sleeps between bursts, so no time spent spinning on the GPU is counted.
// Usage: hip_launch_time CODE_OBJECT
#include <unistd.h>

#include "alpha.h"

int main(int, char** argv) {
  constexpr int kBurst = 100, kCountedBursts = 8, kPauseUs = 500;
  Alpha alpha(argv[1]);
  const auto launch_ns = [&](int bursts) {
    uint64_t ns = 0;
    for (int burst = 0; burst < bursts; burst++) {
      const uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
      for (int i = 0; i < kBurst; i++) {
        alpha.launch();
      }
      ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
      do usleep(kPauseUs);
      while (hipStreamQuery(alpha.stream));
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

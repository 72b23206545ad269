// Prints the instructions that a HIP launch takes on its thread. It single-steps, as virtual
// machines lack the hardware's counters and HIP takes minutes to start under valgrind.
// Usage: hip_instructions CODE_OBJECT [after-turns]
//
// With the second word, it first launches one kernel for each line on standard input.
//
// It gives the third lowest count of 32, which is that of a launch with no occasional work. A mean
// would vary from run to run, as malloc may spend 28,000 instructions on sorting the commands that
// HIP has just freed, and the collector's sweep takes a launch this slow for one that has stalled.
#include <x86intrin.h>

#include <algorithm>
#include <csignal>

#include "alpha.h"

static volatile long steps = 0;

int main(int argc, char** argv) {
  constexpr unsigned long long kTrapFlag = 0x100;
  constexpr int kWarmUp = 2000, kCounted = 32, kBurst = 64;
  Alpha alpha(argv[1]);
  while (argc > 2 && getchar() == '\n') {
    alpha.launch();
    OK(hipStreamSynchronize(alpha.stream));
    puts("1");
    fflush(stdout);
  }
  signal(SIGTRAP, [](int) { steps = steps + 1; });
  long counts[kCounted];
  for (int i = 0; i < kWarmUp + kCounted; i++) {
    steps = 0;
    if (i >= kWarmUp) __writeeflags(__readeflags() | kTrapFlag);
    alpha.launch();
    __writeeflags(__readeflags() & ~kTrapFlag);
    if (i >= kWarmUp) counts[i - kWarmUp] = steps;
    if (i % kBurst == 0) OK(hipStreamSynchronize(alpha.stream));
  }
  OK(hipStreamSynchronize(alpha.stream));
  std::sort(counts, counts + kCounted);
  printf("%ld\n", counts[2]);
}

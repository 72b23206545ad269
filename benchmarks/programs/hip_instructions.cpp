// Prints the instructions that a HIP launch takes on its thread. It single-steps, as virtual
// machines lack the hardware's counters and HIP takes minutes to start under valgrind.
// Usage: hip_instructions CODE_OBJECT [after-turns]
//
// With the second word, it first launches one kernel for each line on standard input.
//
// It gives the fewest of several launches. A mean would vary from run to run, as malloc at times
// spends 28,000 instructions on merging the commands that HIP's own thread has freed.
#include <x86intrin.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "alpha.h"

static volatile long steps = 0;

int main(int argc, char** argv) {
  constexpr unsigned long long kTrapFlag = 0x100;
  constexpr int kWarmUp = 2000, kCounted = 24, kBurst = 64;
  Alpha alpha(argv[1]);
  while (argc > 2 && getchar() == '\n') {
    alpha.launch();
    OK(hipStreamSynchronize(alpha.stream));
    puts("1");
    fflush(stdout);
  }
  signal(SIGTRAP, [](int) { steps = steps + 1; });
  long fewest = LONG_MAX;
  for (int i = 0; i < kWarmUp + kCounted; i++) {
    steps = 0;
    if (i >= kWarmUp) __writeeflags(__readeflags() | kTrapFlag);
    alpha.launch();
    __writeeflags(__readeflags() & ~kTrapFlag);
    if (i >= kWarmUp) fewest = std::min(fewest, long{steps});
    if (i % kBurst == 0) OK(hipStreamSynchronize(alpha.stream));
  }
  OK(hipStreamSynchronize(alpha.stream));
  printf("%ld\n", fewest);
}

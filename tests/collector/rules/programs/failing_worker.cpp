// A thread of the collector whose body fails twice. It prints the tries, and the failures counted.
#include <unistd.h>

#include <cstdio>
#include <new>

#include "support/guarded.h"
#include "support/worker.h"

int main() {
  static std::atomic<int> tries{0};
  static wavespan::Worker worker;
  worker.start("worker", [](wavespan::Worker&) {
    if (++tries < 3) throw std::bad_alloc();
  });
  for (int naps = 0; tries < 3 && naps < 30000; naps++) usleep(1000);
  worker.stop(60'000'000'000);
  printf("%d %lu\n", tries.load(), wavespan::take_recent_failures());
}

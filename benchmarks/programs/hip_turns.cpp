// Does one turn of work for each line on standard input, and prints the CPU ns of all threads but
// the virtual GPU's. It sleeps while the GPU works, so no time spent spinning on it is counted.
// Usage: hip_turns CODE_OBJECT
//
//   launch       for each kernel, in bursts of 100
//   graph        for each kernel of a graph of 1,000
//   copy         for each copy of 1 MiB by a copy engine, one at a time
//   copies       for each copy of 128 KiB by a copy engine, in bursts of 50
//   rest         for each second of doing nothing
//   submitting   does nothing, and prints the part of the last figure that the submitting took
//   units        does nothing, and prints the kernels or copies of the last turn
//
// A turn counts from the end of the one before, since a tracer's threads catch up in between.
#include <unistd.h>

#include <iostream>
#include <string>

#include "alpha.h"

namespace {

constexpr int kPauseUs = 2000, kRestUs = 300000;
constexpr size_t kCopyBytes = 1 << 20;

uint64_t host_cpu_ns() {
  vgpu_stats stats;
  VGPU(vgpu_get_stats)(&stats);
  return clock_ns(CLOCK_PROCESS_CPUTIME_ID) - stats.engine_cpu_ns;
}

struct Turns : Alpha {
  explicit Turns(const char* code) : Alpha(code) {
    OK(hipHostMalloc(&host, kCopyBytes, 0));
    OK(hipMalloc(&device, kCopyBytes));
  }

  // Returns the units of work done.
  template <class Submit>
  int bursts(int count, int each, Submit submit) {
    for (int burst = 0; burst < count; burst++) {
      submitting_ns -= clock_ns(CLOCK_THREAD_CPUTIME_ID);
      for (int i = 0; i < each; i++) submit();
      submitting_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID);
      do usleep(kPauseUs);
      while (hipStreamQuery(stream));
    }
    return count * each;
  }

  int launches(int count) {
    return bursts(count, 100, [&] { launch(); });
  }

  int copies(int count, int each, size_t bytes) {
    return bursts(count, each,
                  [&] { OK(hipMemcpyAsync(device, host, bytes, kHostToDevice, stream)); });
  }

  int replays(int count) {
    constexpr int kKernels = 1000;
    if (graph == nullptr) {
      HipHandle captured;
      OK(hipStreamBeginCapture(stream, 0));
      for (int i = 0; i < kKernels; i++) launch();
      OK(hipStreamEndCapture(stream, &captured));
      OK(hipGraphInstantiate(&graph, captured, nullptr, nullptr, 0));
    }
    return kKernels * bursts(count, 1, [&] { OK(hipGraphLaunch(graph, stream)); });
  }

  void *host, *device;
  HipHandle graph = nullptr;
  uint64_t submitting_ns = 0;
};

}  // namespace

int main(int, char** argv) {
  Turns turns(argv[1]);
  turns.launches(170);  // once around HIP's ring
  uint64_t before = host_cpu_ns();
  double units = 1;
  for (std::string work; std::cin >> work;) {
    if (work == "submitting" || work == "units") {
      std::cout << (work == "units" ? units : turns.submitting_ns / units) << std::endl;
      continue;
    }
    turns.submitting_ns = 0;
    if (work == "launch") units = turns.launches(20);
    if (work == "graph") units = turns.replays(10);
    if (work == "copy") units = turns.copies(30, 1, kCopyBytes);
    if (work == "copies") units = turns.copies(15, 50, kCopyBytes / 8);
    if (work == "rest") {
      usleep(kRestUs);  // for threads to park
      before = host_cpu_ns();
      usleep(kRestUs);
      units = kRestUs / 1e6;
    }
    const uint64_t after = host_cpu_ns();
    std::cout << (after - before) / units << std::endl;
    before = after;
  }
}

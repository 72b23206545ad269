// Does one turn of work for each line on standard input, and prints the CPU ns of all threads but
// the virtual GPU's. It sleeps while the GPU works, so no time spent spinning on it is counted.
// Usage: hip_turns CODE_OBJECT
//
//   launch   for each kernel, in bursts of 100
//   copy     for each copy by the copy engine
//   rest     for each second of doing nothing
#include <unistd.h>

#include <iostream>
#include <string>

#include "expect.h"
#include "hip_api.h"

namespace {

uint64_t host_cpu_ns() {
  vgpu_stats stats;
  VGPU(vgpu_get_stats)(&stats);
  return clock_ns(CLOCK_PROCESS_CPUTIME_ID) - stats.engine_cpu_ns;
}

}  // namespace

int main(int, char** argv) {
  constexpr int kBurst = 100, kBursts = 20, kCopies = 20, kPauseUs = 2000, kRestUs = 300000;
  constexpr size_t kBytes = 1 << 20;
  HipHandle module, alpha, stream;
  void *host, *device;
  OK(hipModuleLoad(&module, argv[1]));
  OK(hipModuleGetFunction(&alpha, module, "alpha"));
  OK(hipStreamCreate(&stream));
  OK(hipHostMalloc(&host, kBytes, 0));
  OK(hipMalloc(&device, kBytes));
  uint64_t run_for = VGPU_RUN_FOR(100), data = 0;
  void* args[] = {&run_for, &data};
  const auto sleep_until_done = [&] {
    do usleep(kPauseUs);
    while (hipStreamQuery(stream));
  };
  const auto launch = [&](int bursts) {
    for (int i = 1; i <= bursts * kBurst; i++) {
      OK(hipModuleLaunchKernel(alpha, 4, 1, 1, 256, 1, 1, 0, stream, args, nullptr));
      if (i % kBurst == 0) sleep_until_done();
    }
  };
  launch(200);  // once around HIP's ring
  for (std::string work; std::cin >> work;) {
    launch(2);                            // other processes have had the caches
    if (work == "rest") usleep(kRestUs);  // for threads to park
    const uint64_t before = host_cpu_ns();
    if (work == "launch") launch(kBursts);
    for (int i = 0; work == "copy" && i < kCopies; i++) {
      OK(hipMemcpyAsync(device, host, kBytes, kHostToDevice, stream));
      sleep_until_done();
    }
    if (work == "rest") usleep(kRestUs);
    const double units = work == "launch" ? kBursts * kBurst
                         : work == "copy" ? kCopies
                                          : kRestUs / 1e6;
    std::cout << (host_cpu_ns() - before) / units << std::endl;
  }
}

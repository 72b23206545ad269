// Real HIP. Each kernel's grid tells which launch it is.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "hip_api.h"
#include "scenes.h"

// Its grid is in work-items.
extern "C" int hipExtModuleLaunchKernel(HipHandle function, uint32_t, uint32_t, uint32_t, uint32_t,
                                        uint32_t, uint32_t, size_t shared_bytes, HipHandle stream,
                                        void** args, void** extra, HipHandle start, HipHandle stop,
                                        uint32_t flags);

namespace {

struct Alpha {
  Alpha(const char* code, uint64_t ns, const char* name = "alpha") : run_for(VGPU_RUN_FOR(ns)) {
    HipHandle module;
    OK(hipModuleLoad(&module, code));
    OK(hipModuleGetFunction(&function, module, name));
  }
  HipHandle function;
  uint64_t run_for, data = 0;
  void* args[2] = {&run_for, &data};
};

// A graph of 64 kernels, eight times, on two streams in turn.
void graph(char** arguments) {
  Alpha alpha(arguments[0], 10000);
  HipHandle streams[2], captured, runnable;
  for (HipHandle& stream : streams) OK(hipStreamCreate(&stream));
  OK(hipStreamBeginCapture(streams[0], 0));
  for (unsigned blocks = 1; blocks <= 64; blocks++) {
    OK(hipModuleLaunchKernel(alpha.function, blocks, 1, 1, 1, 1, 1, 0, streams[0], alpha.args, {}));
  }
  OK(hipStreamEndCapture(streams[0], &captured));
  OK(hipGraphInstantiate(&runnable, captured, nullptr, nullptr, 0));
  for (int replay = 0; replay < 8; replay++) OK(hipGraphLaunch(runnable, streams[replay % 2]));
  OK(hipDeviceSynchronize());
}

// Two threads each replay a graph of 1,237 kernels. Then: how many times.
void long_graphs(char** arguments) {
  Alpha alpha(arguments[0], 100);
  HipHandle streams[2], runnable[2];
  for (unsigned number = 0; number < 2; number++) {
    HipHandle captured;
    OK(hipStreamCreate(&streams[number]));
    OK(hipStreamBeginCapture(streams[number], 0));
    for (unsigned blocks = 1; blocks <= 1237; blocks++) {
      OK(hipModuleLaunchKernel(alpha.function, blocks, 1 + number, 1, 1, 1, 1, 0, streams[number],
                               alpha.args, {}));
    }
    OK(hipStreamEndCapture(streams[number], &captured));
    OK(hipGraphInstantiate(&runnable[number], captured, nullptr, nullptr, 0));
  }
  const auto replay = [&](unsigned number) {
    for (int left = atoi(arguments[1]); left > 0; left--) {
      OK(hipGraphLaunch(runnable[number], streams[number]));
    }
    OK(hipStreamSynchronize(streams[number]));
  };
  std::thread other(replay, 1);
  replay(0);
  other.join();
}

// 10,000 alphas finish, and then a beta hangs.
void hang(char** arguments) {
  Alpha quick(arguments[0], 100), endless(arguments[0], 1000000 * kMs, "beta");
  for (int i = 0; i <= 10000; i++) {
    Alpha& kernel = i < 10000 ? quick : endless;
    OK(hipModuleLaunchKernel(kernel.function, 1, 1, 1, 1, 1, 1, 0, nullptr, kernel.args, {}));
  }
  printf("%d\n", getpid());
  OK(hipDeviceSynchronize());
}

// Between two events that are tied to kernels, HIP measures the second kernel: here, 2 ms.
void timed_by_events(char** arguments) {
  constexpr uint32_t kAnyOrder = 1;
  Alpha alpha(arguments[0], 2 * kMs);
  HipHandle stream, events[6];
  OK(hipStreamCreate(&stream));
  for (uint32_t i = 0; i < 6; i++) {
    OK(hipEventCreate(&events[i]));
    OK(hipExtModuleLaunchKernel(alpha.function, i + 1, 1, 1, 1, 1, 1, 0, stream, alpha.args,
                                nullptr, nullptr, events[i], i > 2 ? kAnyOrder : 0));
    OK(hipStreamSynchronize(stream));
  }
  for (int i = 1; i < 6; i++) {
    float ms;
    OK(hipEventElapsedTime(&ms, events[i - 1], events[i]));
    printf("%f\n", ms);
  }
}

// HIP runs host functions on the runtime's one handler thread. This one waits for a copy.
void copy_during_host_function(char** arguments) {
  constexpr size_t kBytes = 8 << 20;
  static std::atomic<bool> entered, copied;
  Alpha alpha(arguments[0], 20 * kMs);
  HipHandle blocked, copying;
  void *host, *device;
  OK(hipStreamCreate(&blocked));
  OK(hipStreamCreate(&copying));
  OK(hipHostMalloc(&host, kBytes, 0));
  OK(hipMalloc(&device, kBytes));
  const auto wait_for_the_copy = [](void*) {
    entered = true;
    for (int ms = 0; !copied; ms++) {
      EXPECT(ms < 20000);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  };
  OK(hipModuleLaunchKernel(alpha.function, 1, 1, 1, 1, 1, 1, 0, blocked, alpha.args, {}));
  OK(hipLaunchHostFunc(blocked, wait_for_the_copy, nullptr));
  while (!entered) std::this_thread::yield();
  OK(hipMemcpyAsync(device, host, kBytes, kHostToDevice, copying));
  OK(hipStreamSynchronize(copying));
  copied = true;
  OK(hipDeviceSynchronize());
}

}  // namespace

int main(int, char** argv) {
  return play(argv, {SCENE(graph), SCENE(long_graphs), SCENE(hang), SCENE(timed_by_events),
                     SCENE(copy_during_host_function)});
}

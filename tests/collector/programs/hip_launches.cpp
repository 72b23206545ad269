// Real HIP. Each kernel's grid tells which launch it is.
#include "hip_api.h"
#include "scenes.h"

// Its grid is in work-items.
extern "C" int hipExtModuleLaunchKernel(HipHandle function, uint32_t, uint32_t, uint32_t, uint32_t,
                                        uint32_t, uint32_t, size_t shared_bytes, HipHandle stream,
                                        void** args, void** extra, HipHandle start, HipHandle stop,
                                        uint32_t flags);

namespace {

struct Alpha {
  Alpha(const char* code, uint64_t ns) : run_for(VGPU_RUN_FOR(ns)) {
    HipHandle module;
    OK(hipModuleLoad(&module, code));
    OK(hipModuleGetFunction(&function, module, "alpha"));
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

}  // namespace

int main(int, char** argv) { return play(argv, {SCENE(graph), SCENE(timed_by_events)}); }

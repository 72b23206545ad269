// HIP work whose trace can be checked without a log of the GPU, and whose speed is measured.
// Each kernel's grid says which part launched it. Usage: gpu_check KERNELS_PER_PART
#include <algorithm>
#include <vector>

#include "expect.h"
#include "hip_api.h"

extern "C" {
int hipModuleLoadData(HipHandle* module, const void* image);
int hiprtcCreateProgram(HipHandle*, const char* source, const char* name, int header_count,
                        const char** headers, const char** header_names);
int hiprtcCompileProgram(HipHandle, int option_count, const char** options);
int hiprtcGetCodeSize(HipHandle, size_t*);
int hiprtcGetCode(HipHandle, char*);
}

namespace {

// The virtual GPU reads the same argument. Most GPUs' clock counts 10 ns; the check needs only
// that the length repeats.
constexpr const char* kSource = R"(
extern "C" __global__ void spin(unsigned long long run_for) {
  const unsigned long long ticks = (run_for & 0xFFFFFFFF) / 10, start = wall_clock64();
  while (wall_clock64() - start < ticks) {}
})";
enum Grid : unsigned { kWarmUp = 1, kTimed, kStreamed, kReplayed };
constexpr int kTimedKernels = 21, kGraphKernels = 50, kBurst = 100;

HipHandle compile() {
  HipHandle program, module, function;
  OK(hiprtcCreateProgram(&program, kSource, "spin.hip", 0, nullptr, nullptr));
  OK(hiprtcCompileProgram(program, 0, nullptr));
  size_t bytes;
  OK(hiprtcGetCodeSize(program, &bytes));
  static std::vector<char> image(bytes);
  OK(hiprtcGetCode(program, image.data()));
  OK(hipModuleLoadData(&module, image.data()));
  OK(hipModuleGetFunction(&function, module, "spin"));
  return function;
}

}  // namespace

int main(int, char** argv) {
  const long count = atol(argv[1]);
  const HipHandle spin = compile();
  HipHandle stream, start, stop, captured, graph;
  OK(hipStreamCreate(&stream));
  OK(hipEventCreate(&start));
  OK(hipEventCreate(&stop));
  const auto launch = [&](Grid grid, uint64_t ns) {
    uint64_t run_for = VGPU_RUN_FOR(ns);
    void* args[] = {&run_for};
    OK(hipModuleLaunchKernel(spin, grid, 1, 1, 1, 1, 1, 0, stream, args, nullptr));
  };
  for (int i = 0; i < 1000; i++) launch(kWarmUp, 0);
  OK(hipStreamSynchronize(stream));

  std::vector<float> event_ms(kTimedKernels);
  printf("{\"timed_between\":[");
  for (float& ms : event_ms) {
    const uint64_t before = clock_ns();
    OK(hipEventRecord(start, stream));
    launch(kTimed, 5 * kMs);
    OK(hipEventRecord(stop, stream));
    OK(hipStreamSynchronize(stream));
    printf("%s[%lu,%lu]", &ms == event_ms.data() ? "" : ",", before, clock_ns());
    OK(hipEventElapsedTime(&ms, start, stop));
  }
  printf("],\"event_ns\":%.0f", 1e6 * *std::min_element(event_ms.begin(), event_ms.end()));

  uint64_t launch_ns = 0, began = clock_ns();
  for (long done = 0; done < count; done += kBurst) {
    const uint64_t before = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < kBurst; i++) launch(kStreamed, 0);
    launch_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - before;
    OK(hipStreamSynchronize(stream));
  }
  printf(",\"launch_ns\":%.1f", double(launch_ns) / count);
  printf(",\"streamed_ns\":%.1f", double(clock_ns() - began) / count);

  OK(hipStreamBeginCapture(stream, 0));
  for (int i = 0; i < kGraphKernels; i++) launch(kReplayed, 0);
  OK(hipStreamEndCapture(stream, &captured));
  OK(hipGraphInstantiate(&graph, captured, nullptr, nullptr, 0));
  began = clock_ns();
  for (long done = 0; done < count; done += kGraphKernels) OK(hipGraphLaunch(graph, stream));
  OK(hipStreamSynchronize(stream));
  printf(",\"replayed_ns\":%.1f", double(clock_ns() - began) / count);
  printf(",\"launched\":{\"%u\":1000,\"%u\":%d,\"%u\":%ld,\"%u\":%ld}}\n", kWarmUp, kTimed,
         kTimedKernels, kStreamed, count, kReplayed, count);
}

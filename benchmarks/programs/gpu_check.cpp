// HIP work whose trace can be checked without a log of the GPU, and whose speed is measured.
// Each kernel's grid says which part launched it. Usage: gpu_check KERNELS_PER_PART [WITNESS_FILE]
// With a file, kernels differ in length and note their own times. Without one, they are empty.
#include <algorithm>
#include <fstream>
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

// The virtual GPU reads the same first argument. Most GPUs' clock counts 10 ns; the check needs
// only that the length repeats. `stamps` has a count, and then two ticks for each kernel.
constexpr const char* kSource = R"(
extern "C" __global__ void spin(unsigned long long run_for, unsigned long long* stamps) {
  const unsigned long long ticks = (run_for & 0xFFFFFFFF) / 10, start = wall_clock64();
  while (wall_clock64() - start < ticks) {}
  if (stamps && blockIdx.x == 0) {
    const unsigned long long place = atomicAdd(stamps, 1ull);
    stamps[2 * place + 1] = start;
    stamps[2 * place + 2] = wall_clock64();
  }
})";
enum Grid : unsigned { kWarmUp = 1, kTimed, kStreamed, kReplayed };
constexpr int kWarmUpKernels = 1000, kTimedKernels = 21, kGraphKernels = 50, kBurst = 100;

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

// A row of the witness file. All kernels are on one stream, so they run in the rows' order.
struct Witnessed {
  uint64_t grid, launched_ns, waited_ns, first_tick, last_tick;
};

class Work {
 public:
  Work(long most_kernels, bool is_witnessed) : stamps_(2 * most_kernels + 1) {
    OK(hipStreamCreate(&stream));
    if (!is_witnessed) return;
    kernels_.reserve(most_kernels);
    OK(hipMalloc(&stamps_on_gpu_, stamps_.size() * 8));
    OK(hipMemset(stamps_on_gpu_, 0, stamps_.size() * 8));
    OK(hipDeviceSynchronize());
  }

  // Neighbours differ by far more than the check's slack, so that swapped times show.
  uint64_t length_ns(long number) const { return stamps_on_gpu_ ? number * 3 % 5 * 30'000 : 0; }

  void enqueue(Grid grid, uint64_t ns) {
    uint64_t run_for = VGPU_RUN_FOR(ns);
    void* args[] = {&run_for, &stamps_on_gpu_};
    OK(hipModuleLaunchKernel(spin_, grid, 1, 1, 1, 1, 1, 0, stream, args, nullptr));
  }

  void expect(Grid grid, int count) {
    if (stamps_on_gpu_) kernels_.insert(kernels_.end(), count, {grid, clock_ns(), 0, 0, 0});
  }

  void launch(Grid grid, uint64_t ns) {
    expect(grid, 1);
    enqueue(grid, ns);
  }

  void wait() {
    OK(hipStreamSynchronize(stream));
    for (const uint64_t now = clock_ns(); waited_ < kernels_.size(); ++waited_) {
      kernels_[waited_].waited_ns = now;
    }
  }

  bool write_witness(const char* path) {
    OK(hipMemcpy(stamps_.data(), stamps_on_gpu_, stamps_.size() * 8, kDeviceToHost));
    for (size_t place = 0; place < kernels_.size(); ++place) {
      kernels_[place].first_tick = stamps_[2 * place + 1];
      kernels_[place].last_tick = stamps_[2 * place + 2];
    }
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(kernels_.data()), kernels_.size() * sizeof(Witnessed));
    return file.flush().good();
  }

  HipHandle stream = nullptr;

 private:
  HipHandle spin_ = compile();
  std::vector<uint64_t> stamps_;
  void* stamps_on_gpu_ = nullptr;
  std::vector<Witnessed> kernels_;
  size_t waited_ = 0;
};

void time_by_events(Work& work) {
  HipHandle start, stop;
  OK(hipEventCreate(&start));
  OK(hipEventCreate(&stop));
  std::vector<float> event_ms(kTimedKernels);
  for (float& ms : event_ms) {
    OK(hipEventRecord(start, work.stream));
    work.launch(kTimed, 5 * kMs);
    OK(hipEventRecord(stop, work.stream));
    work.wait();
    OK(hipEventElapsedTime(&ms, start, stop));
  }
  printf("\"event_ns\":%.0f", 1e6 * *std::min_element(event_ms.begin(), event_ms.end()));
}

void launch_in_bursts(Work& work, long count) {
  uint64_t launch_ns = 0;
  const uint64_t began = clock_ns();
  for (long done = 0; done < count; done += kBurst) {
    const uint64_t before = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < kBurst; i++) work.launch(kStreamed, work.length_ns(i));
    launch_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - before;
    work.wait();
  }
  printf(",\"launch_ns\":%.1f", double(launch_ns) / count);
  printf(",\"streamed_ns\":%.1f", double(clock_ns() - began) / count);
}

void replay_graph(Work& work, long count) {
  HipHandle captured, graph;
  OK(hipStreamBeginCapture(work.stream, 0));
  for (int i = 0; i < kGraphKernels; i++) work.enqueue(kReplayed, work.length_ns(i));
  OK(hipStreamEndCapture(work.stream, &captured));
  OK(hipGraphInstantiate(&graph, captured, nullptr, nullptr, 0));
  const uint64_t began = clock_ns();
  for (long done = 0; done < count; done += kGraphKernels) {
    work.expect(kReplayed, kGraphKernels);
    OK(hipGraphLaunch(graph, work.stream));
  }
  work.wait();
  printf(",\"replayed_ns\":%.1f", double(clock_ns() - began) / count);
}

}  // namespace

int main(int argc, char** argv) {
  const long count = atol(argv[1]) / kBurst * kBurst;
  const bool is_witnessed = argc > 2;
  Work work(kWarmUpKernels + kTimedKernels + 2 * count, is_witnessed);
  for (int i = 0; i < kWarmUpKernels; i++) work.launch(kWarmUp, 0);
  work.wait();
  printf("{");
  time_by_events(work);
  launch_in_bursts(work, count);
  replay_graph(work, count);
  printf(",\"kernels\":%ld}\n", kWarmUpKernels + kTimedKernels + 2 * count);
  return is_witnessed && !work.write_witness(argv[2]) ? 1 : 0;
}

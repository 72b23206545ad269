// A HIP program that carries out the orders on its standard input. It answers first with its pid,
// and then with the kernels that it has finished. Usage: hip_orders CODE_OBJECT
// With OFFER_TABLE set, it hands over HIP's real dispatch table, which conda-forge's build does
// not.
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <iostream>
#include <thread>
#include <vector>

#include "expect.h"
#include "hip_api.h"
#include "table_offer.h"

struct Dim3 {
  unsigned x, y, z;
};
struct Extent {
  size_t width, height, depth;
};
struct PitchedPointer {
  void* pointer;
  size_t pitch, width, height;
};
struct ChannelFormat {
  int x, y, z, w, kind;
};

extern "C" {
int hipLaunchKernel(const void*, Dim3, Dim3, void** args, size_t shared_bytes, HipHandle stream);
int hipLaunchCooperativeKernel(const void*, Dim3, Dim3, void** args, unsigned shared_bytes,
                               HipHandle stream);
int hipExtModuleLaunchKernel(HipHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             size_t shared_bytes, HipHandle stream, void** args, void** extra,
                             HipHandle start, HipHandle stop, unsigned flags);
int hipMemsetAsync(void*, int, size_t, HipHandle stream);
int hipMemsetD32Async(void*, int, size_t count, HipHandle stream);
int hipMemset3DAsync(PitchedPointer, int, Extent, HipHandle stream);
int hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                     size_t height, HipCopyKind, HipHandle stream);
int hipMemcpyPeerAsync(void* to, int, const void* from, int, size_t, HipHandle stream);
int hipMallocPitch(void**, size_t* pitch, size_t width, size_t height);
int hipStreamSynchronize_spt(HipHandle);
int hipGraphDestroy(HipHandle);
int hipGraphExecDestroy(HipHandle);
int hipGraphExecUpdate(HipHandle, HipHandle graph, HipHandle* error_node, int* result);
int hipGraphGetNodes(HipHandle graph, HipHandle* nodes, size_t* count);
int hipGraphNodeSetEnabled(HipHandle, HipHandle node, unsigned enabled);
ChannelFormat hipCreateChannelDesc(int x, int y, int z, int w, int kind);
}

namespace {

HipHandle alpha, beta, first, second;
std::atomic<long> kernels;

// The one object of HIP that is its own size followed by hundreds of addresses in HIP.
void offer_hips_table() {
  hipApiName(1);  // fills it
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void*) {
        if (!strstr(library->dlpi_name, "libamdhip64")) return 0;
        for (int i = 0; i < library->dlpi_phnum; i++) {
          const auto& segment = library->dlpi_phdr[i];
          if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W)) continue;
          const uint64_t start = library->dlpi_addr + segment.p_vaddr;
          auto* word = reinterpret_cast<uint64_t*>((start + segment.p_filesz) & ~7ul);
          for (; uint64_t(word + 440) < start + segment.p_memsz; word++) {
            if (*word % 8 || *word < 8 * 440 || *word > 8 * 480) continue;
            if (word[1] < library->dlpi_addr || word[1] > start) continue;
            offer_table("hip", word);
            return 1;
          }
        }
        EXPECT(!"HIP has a table");
        return 1;
      },
      nullptr);
}

void launch(HipHandle function, HipHandle stream, uint64_t ns = 1000) {
  uint64_t run_for = VGPU_RUN_FOR(ns), data = 0;
  void* args[] = {&run_for, &data};
  OK(hipModuleLaunchKernel(function, 4, 1, 1, 256, 1, 1, 0, stream, args, nullptr));
}

// One call for each way in which a stream or a size is passed.
void tour() {
  constexpr size_t kLarge = 2 << 20;
  void *a, *b, *pinned, *pitched;
  size_t pitch;
  OK(hipMalloc(&a, kLarge));
  OK(hipMalloc(&b, kLarge + 1));
  OK(hipHostMalloc(&pinned, kLarge + 2, 0));
  OK(hipMallocPitch(&pitched, &pitch, 64, 6));
  OK(hipMemsetAsync(a, 7, 4096, first));
  OK(hipMemsetD32Async(a, 7, 100, second));
  OK(hipMemset3DAsync({pitched, pitch, 64, 3}, 7, {64, 3, 2}, second));
  OK(hipMemset(b, 0, 512));
  OK(hipMemcpyAsync(b, a, 8192, kDeviceToDevice, first));
  OK(hipMemcpyAsync(a, pinned, kLarge, kHostToDevice, second));
  OK(hipMemcpy2DAsync(b, 256, a, 256, 100, 5, kDeviceToDevice, second));
  OK(hipMemcpyPeerAsync(b, 0, a, 0, 300, first));

  launch(alpha, first);
  launch(beta, nullptr);
  uint64_t run_for = VGPU_RUN_FOR(1000), data = 0;
  void* args[] = {&run_for, &data};
  OK(hipExtModuleLaunchKernel(beta, 512, 1, 1, 128, 1, 1, 0, second, args, nullptr, nullptr,
                              nullptr, 0));
  kernels += 3;
  // These fail for want of a registered kernel.
  EXPECT(hipLaunchKernel(nullptr, {1, 2, 3}, {4, 5, 6}, args, 0, second) != 0);
  EXPECT(hipLaunchCooperativeKernel(nullptr, {1, 2, 3}, {4, 5, 6}, args, 0, first) != 0);
  const ChannelFormat format = hipCreateChannelDesc(8, 16, 32, 0, 2);
  EXPECT(format.x == 8 && format.y == 16 && format.z == 32 && format.kind == 2);
  OK(hipDeviceSynchronize());
}

// Each new stream may get the handle of the one before.
void short_lived_streams(long count, long launches) {
  for (long i = 0; i < count; i++) {
    HipHandle stream;
    OK(hipStreamCreate(&stream));
    for (long k = 0; k < launches; k++) launch(alpha, stream);
    OK(hipStreamSynchronize(stream));
    OK(hipStreamDestroy(stream));
    kernels += launches;
  }
}

// Until the new stream has the handle of the one before it, or enough tries have failed.
void renew_first_stream() {
  const HipHandle old = first;
  for (int tries = 0; tries == 0 || (first != old && tries < 20); tries++) {
    OK(hipStreamDestroy(first));
    OK(hipStreamCreate(&first));
  }
}

void replay_graph(long size, long replays) {
  HipHandle graph, runnable[2];
  OK(hipStreamBeginCapture(first, 0));
  for (long i = 0; i < size; i++) launch(i % 2 ? beta : alpha, first, 100000);
  OK(hipStreamEndCapture(first, &graph));
  for (HipHandle& each : runnable) OK(hipGraphInstantiate(&each, graph, nullptr, nullptr, 0));
  for (long i = 0; i < replays; i++) OK(hipGraphLaunch(runnable[i % 2], i % 2 ? second : first));
  OK(hipDeviceSynchronize());
  kernels += size * replays;
}

constexpr long kGraphSize = 20;

HipHandle graph_of(HipHandle function, uint64_t first_ns = 1000) {
  HipHandle graph;
  OK(hipStreamBeginCapture(first, 0));
  for (long i = 0; i < kGraphSize; i++) launch(function, first, i ? 1000 : first_ns);
  OK(hipStreamEndCapture(first, &graph));
  return graph;
}

// Each is destroyed right after its launches, or the wait for them.
void short_lived_graphs(long count, bool wait, uint64_t first_ns = 1000) {
  for (long i = 0; i < count; i++) {
    HipHandle graph = graph_of(alpha, first_ns), runnable;
    OK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
    for (int k = 0; k < 3; k++) OK(hipGraphLaunch(runnable, first));
    if (wait) OK(hipStreamSynchronize(first));
    OK(hipGraphExecDestroy(runnable));
    OK(hipGraphDestroy(graph));
  }
}

// Each stream is destroyed right after the graph's launches on it, or the wait for them.
void graphs_on_short_lived_streams(long count) {
  HipHandle runnable, stream;
  OK(hipGraphInstantiate(&runnable, graph_of(alpha), nullptr, nullptr, 0));
  for (long i = 0; i < count; i++) {
    OK(hipStreamCreate(&stream));
    for (int k = 0; k < 3; k++) OK(hipGraphLaunch(runnable, stream));
    if (i % 2) OK(hipStreamSynchronize(stream));
    OK(hipStreamDestroy(stream));
  }
}

// Each round launches it twice. It then gets other kernels, or loses or regains its first.
void changing_graph(long rounds, bool switches, long pause_us = 0) {
  HipHandle graphs[] = {graph_of(alpha), graph_of(beta)}, runnable, nodes[kGraphSize], failed;
  size_t count = kGraphSize;
  int result;
  OK(hipGraphGetNodes(graphs[0], nodes, &count));
  OK(hipGraphInstantiate(&runnable, graphs[0], nullptr, nullptr, 0));
  for (long i = 0; i < rounds; i++) {
    for (int k = 0; k < 2; k++) OK(hipGraphLaunch(runnable, first));
    OK(hipStreamSynchronize(first));
    if (pause_us) usleep(pause_us);
    if (switches) {
      OK(hipGraphNodeSetEnabled(runnable, nodes[0], i % 2));
    } else {
      OK(hipGraphExecUpdate(runnable, graphs[i % 3 == 0], &failed, &result));
    }
  }
  OK(hipGraphExecDestroy(runnable));
}

// A copy engine's work lies between its kernels.
void replay_copying_graph() {
  constexpr size_t kBytes = 2 << 20;
  HipHandle graph, runnable;
  void *device, *pinned;
  OK(hipMalloc(&device, kBytes));
  OK(hipHostMalloc(&pinned, kBytes, 0));
  OK(hipStreamBeginCapture(first, 0));
  for (int i = 0; i < 4; i++) {
    if (i == 2) OK(hipMemcpyAsync(device, pinned, kBytes, kHostToDevice, first));
    launch(alpha, first, 5 * kMs);
  }
  OK(hipStreamEndCapture(first, &graph));
  OK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
  OK(hipGraphLaunch(runnable, first));
}

// Five kernels, a host function, and two more.
void replay_interrupted_graph() {
  HipHandle graph, runnable;
  OK(hipStreamBeginCapture(first, 0));
  for (int i = 0; i < 7; i++) {
    if (i == 5) OK(hipLaunchHostFunc(first, [](void*) {}, &kernels));
    launch(alpha, first);
  }
  OK(hipStreamEndCapture(first, &graph));
  OK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
  OK(hipGraphLaunch(runnable, first));
  OK(hipStreamSynchronize(first));
}

// Each fill begins and ends off any alignment.
void replay_filling_graph() {
  HipHandle graph, runnable;
  void* device;
  OK(hipMalloc(&device, 4096));
  OK(hipStreamBeginCapture(first, 0));
  for (int i = 0; i < 3; i++) {
    OK(hipMemsetAsync(static_cast<char*>(device) + 3, 7, 1001, first));
    launch(alpha, first);
  }
  OK(hipStreamEndCapture(first, &graph));
  OK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
  OK(hipGraphLaunch(runnable, first));
  OK(hipStreamSynchronize(first));
}

void launch_and_wait(long count) {
  for (long i = 0; i < count; i++) launch(alpha, first);
  OK(hipStreamSynchronize(first));
  kernels += count;
}

// Another profiler, which counts the calls that it hears of, and declines them.
std::atomic<long> heard;
int rival(uint32_t domain, uint32_t, void*) {
  heard += domain == kApiCalls;
  return -1;
}

}  // namespace

int main(int, char** argv) {
  if (getenv("OFFER_TABLE")) offer_hips_table();
  if (getenv("RIVAL_FIRST")) hipRegisterTracerCallback(rival);
  if (getenv("LAUNCH_AT_EXIT")) atexit([] { launch_and_wait(3); });
  HipHandle module;
  OK(hipModuleLoad(&module, argv[1]));
  OK(hipModuleGetFunction(&alpha, module, "alpha"));
  OK(hipModuleGetFunction(&beta, module, "beta"));
  OK(hipStreamCreate(&first));
  OK(hipStreamCreate(&second));

  std::atomic<bool> stop{false};
  std::vector<std::thread> threads;
  std::cout << getpid() << std::endl;
  const auto number = [] {
    long value;
    std::cin >> value;
    return value;
  };
  for (std::string order; std::cin >> order; std::cout << kernels << std::endl) {
    if (order == "tour") {
      tour();
    } else if (order == "launch") {
      launch_and_wait(number());
    } else if (order == "leave") {
      launch(beta, second);
    } else if (order == "hang") {
      launch(beta, first, 3'600'000 * kMs);
    } else if (order == "queue") {
      for (long i = number(); i > 0; i--) launch(alpha, first);
    } else if (order == "renew") {
      renew_first_stream();
    } else if (order == "use") {
      std::string path, symbol;
      std::cin >> path >> symbol;
      OK(hipModuleLoad(&module, path.c_str()));
      OK(hipModuleGetFunction(&alpha, module, symbol.c_str()));
      beta = alpha;
    } else if (order == "graph") {
      const long size = number();
      replay_graph(size, number());
    } else if (order == "destroy-finished" || order == "destroy-running") {
      short_lived_graphs(number(), order == "destroy-finished");
    } else if (order == "destroy-slow") {
      short_lived_graphs(1, false, number() * kMs);
    } else if (order == "update" || order == "switch") {
      changing_graph(number(), order == "switch");
    } else if (order == "destroy-streams") {
      graphs_on_short_lived_streams(number());
    } else if (order == "update-idle") {
      changing_graph(1, false, 200'000);
    } else if (order == "copying-graph") {
      replay_copying_graph();
    } else if (order == "interrupted-graph") {
      replay_interrupted_graph();
    } else if (order == "filling-graph") {
      replay_filling_graph();
    } else if (order == "wait") {
      OK(hipDeviceSynchronize());
    } else if (order == "push") {
      reinterpret_cast<int (*)(const char*)>(dlsym(RTLD_DEFAULT, "roctxRangePushA"))("step");
    } else if (order == "pop") {
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "roctxRangePop"))();
    } else if (order == "streams") {
      short_lived_streams(number(), 1);
    } else if (order == "busy-streams") {
      short_lived_streams(number(), 20);
    } else if (order == "wait-per-thread") {
      for (int i = 0; i < 2; i++) std::thread([] { OK(hipStreamSynchronize_spt(nullptr)); }).join();
    } else if (order == "threads") {
      for (long i = number(); i > 0; i--) {
        threads.emplace_back([&] {
          for (; !stop; usleep(1000)) short_lived_streams(1, 20);
        });
      }
    } else if (order == "rival") {
      hipRegisterTracerCallback(number() ? rival : nullptr);
    } else if (order == "expect-heard") {
      EXPECT(heard.exchange(0) == number());
    } else {
      EXPECT(order == "count");
    }
  }
  stop = true;
  for (std::thread& thread : threads) thread.join();
}

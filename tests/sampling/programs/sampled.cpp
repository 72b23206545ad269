// Runs the kernels of hot.cl on 64-slot rings, each dispatch with a grid of its own. It takes
// orders as puppet.cpp does, and answers with the number of dispatches. Usage: sampled CODE_OBJECT
// OTHER
//
//   rings N     N kernels on each of two queues of each GPU, faster than they run
//   overlap     one long kernel, while short ones take its slot again and again
//   endless     starts a kernel that outlasts the test
//   reload      runs a kernel, unloads the code at once, and loads the other file
//   requeue     replaces the queues
//   pause, resume
//   fragment    leaves gaps between buffers of fine-grained GPU memory
//   check       fails if those buffers have changed
#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <iostream>

#include "app.h"

namespace {

constexpr uint32_t kSlots = 64;
constexpr size_t kBufferBytes = 500 << 10;
constexpr char kPattern = 0x5a;
uint32_t dispatches = 0;

struct Gpu {
  hsa_agent_t agent;
  hsa_executable_t executable{};
  uint64_t relax = 0, smooth = 0;
  std::deque<Queue> queues;

  void load_code(const char* path) {
    if (executable.handle != 0) OK(hsa_executable_destroy(executable));
    executable = load(agent, path);
    relax = kernel_object(executable, agent, "relax");
    smooth = kernel_object(executable, agent, "smooth");
  }

  void make_queues() {
    queues.clear();
    for (int i = 0; i < 2; i++) queues.emplace_back(agent, kSlots);
  }
};

void launch(Queue& queue, uint64_t kernel, void* args, uint16_t order = Queue::kInOrder) {
  queue.dispatch(kernel, args, {}, order, 256 * ++dispatches);
}

void await_all(std::deque<Gpu>& gpus) {
  const hsa_signal_t done = new_signal();
  for (Gpu& gpu : gpus) {
    for (Queue& queue : gpu.queues) {
      hsa_signal_store_relaxed(done, 1);
      queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, {}, {}, done);
      await(done);
    }
  }
  OK(hsa_signal_destroy(done));
}

std::vector<char*> fragment(hsa_agent_t gpu) {
  hsa_amd_memory_pool_t fine{};
  const auto keep = [](hsa_amd_memory_pool_t pool, void* out) {
    uint32_t flags = 0;
    OK(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
    if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED)
      *static_cast<hsa_amd_memory_pool_t*>(out) = pool;
    return HSA_STATUS_SUCCESS;
  };
  OK(hsa_amd_agent_iterate_memory_pools(gpu, keep, &fine));
  std::vector<char*> all(8), kept;
  for (char*& buffer : all) {
    OK(hsa_amd_memory_pool_allocate(fine, kBufferBytes, 0, reinterpret_cast<void**>(&buffer)));
    memset(buffer, kPattern, kBufferBytes);
  }
  for (size_t i = 0; i < all.size(); i += 2) {
    OK(hsa_amd_memory_pool_free(all[i]));
    kept.push_back(all[i + 1]);
  }
  return kept;
}

}  // namespace

int main(int, char** argv) {
  App app;
  void* lengths[] = {app.kernarg(20'000), app.kernarg(150'000), app.kernarg(70'000)};
  void *slow = app.kernarg(30'000'000), *endless = app.kernarg(3'600'000'000'000);
  std::deque<Gpu> gpus;
  for (hsa_agent_t agent : app.gpus) {
    gpus.push_back({agent});
    gpus.back().load_code(argv[1]);
    gpus.back().make_queues();
  }
  Gpu& first = gpus.front();
  std::vector<char*> buffers;

  std::cout << getpid() << std::endl;
  long count = 0;
  for (std::string order; std::cin >> order;) {
    if (order == "rings" && std::cin >> count) {
      for (long i = 0; i < count; i++) {
        for (Gpu& gpu : gpus) {
          for (Queue& queue : gpu.queues)
            launch(queue, i % 5 < 3 ? gpu.relax : gpu.smooth, lengths[i % 3]);
        }
      }
    } else if (order == "overlap") {
      launch(first.queues[0], first.relax, slow, 0);
      for (uint32_t i = 0; i < 3 * kSlots; i++)
        launch(first.queues[0], first.smooth, lengths[1], 0);
    } else if (order == "endless") {
      launch(first.queues[0], first.relax, endless);
    } else if (order == "reload") {
      launch(first.queues[0], first.smooth, lengths[1]);
      await_all(gpus);
      for (Gpu& gpu : gpus) gpu.load_code(argv[2]);
    } else if (order == "requeue") {
      for (Gpu& gpu : gpus) gpu.make_queues();
    } else if (order == "pause" || order == "resume") {
      const char* name = order == "pause" ? "wavespan_python_pause" : "wavespan_python_resume";
      reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, name))();
    } else if (order == "fragment") {
      buffers = fragment(first.agent);
    } else if (order == "check") {
      for (const char* buffer : buffers)
        EXPECT(std::count(buffer, buffer + kBufferBytes, kPattern) == kBufferBytes);
    } else {
      return 2;
    }
    if (order != "endless") await_all(gpus);
    std::cout << dispatches << std::endl;
  }
}

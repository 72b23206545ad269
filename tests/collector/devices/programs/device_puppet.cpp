// An HSA program that copies, allocates and makes the driver talk, as its standard input orders.
// Its first line is its pid, and it answers each order with a number. Usage: device_puppet
// CODE_OBJECT
#include <sys/stat.h>
#include <sys/wait.h>

#include <atomic>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <thread>

#include "app.h"

namespace {

constexpr size_t kWords = 1 << 19, kBytes = 4 * kWords;
constexpr int kThreads = 8;

template <class T>
T argument() {
  T value{};
  std::cin >> value;
  return value;
}

void on_all_threads(const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; i++) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

hsa_amd_memory_pool_t pool_of(hsa_agent_t agent) {
  hsa_amd_memory_pool_t pool;
  const auto take = [](hsa_amd_memory_pool_t found, void* out) {
    *static_cast<hsa_amd_memory_pool_t*>(out) = found;
    return HSA_STATUS_INFO_BREAK;
  };
  hsa_amd_agent_iterate_memory_pools(agent, take, &pool);
  return pool;
}

struct Copies {
  hsa_agent_t cpu, gpu0, gpu1;
  uint32_t *source, *result, *a, *b, *peer;
  hsa_signal_t done = new_signal(), gate = new_signal(), gated = new_signal();
  bool timed = false;

  explicit Copies(App& app)
      : cpu(app.cpu),
        gpu0(app.gpus[0]),
        gpu1(app.gpus[1]),
        source(app.allocate<uint32_t>(cpu, kWords)),
        result(app.allocate<uint32_t>(cpu, kWords)),
        a(app.allocate<uint32_t>(gpu0, kWords)),
        b(app.allocate<uint32_t>(gpu0, kWords)),
        peer(app.allocate<uint32_t>(gpu1, kWords)) {
    std::iota(source, source + kWords, 1);
  }

  // With its own timing on, it checks that the runtime's answer is about this very copy.
  void run(size_t bytes, const std::function<hsa_status_t()>& submit) {
    hsa_signal_store_relaxed(done, 1);
    const uint64_t before = clock_ns();
    OK(submit());
    await(done);
    if (!timed) return;
    hsa_amd_profiling_async_copy_time_t time;
    OK(hsa_amd_profiling_get_async_copy_time(done, &time));
    constexpr uint64_t kSlack = 20000;
    EXPECT(before <= time.start + kSlack && time.start <= time.end);
    EXPECT(time.end <= clock_ns() + kSlack);
    if (const char* path = getenv("OWN_TIMES")) {
      std::ofstream(path, std::ios::app) << bytes << ' ' << time.start << ' ' << time.end << '\n';
    }
  }

  void copy(void* to, hsa_agent_t to_agent, void* from, hsa_agent_t from_agent, size_t bytes) {
    run(bytes, [&] {
      return hsa_amd_memory_async_copy(to, to_agent, from, from_agent, bytes, 0, nullptr, done);
    });
  }

  // Eight copies, each of a size of its own, and two calls that copy nothing.
  void each_kind() {
    memset(result, 0, kBytes);
    copy(a, gpu0, source, cpu, 65536);
    copy(b, gpu0, a, gpu0, kBytes);  // large enough to run as a kernel
    copy(peer, gpu1, b, gpu0, 2048);
    copy(result, cpu, peer, gpu1, 1024);
    EXPECT(!memcmp(source, result, 1024));
    copy(result, cpu, source, cpu, 512);
    copy(a, gpu0, source, gpu0, 256);  // how HIP has a kernel read host memory
    const auto on_engine = [&](int engine) {
      return hsa_amd_memory_async_copy_on_engine(a, gpu0, source, cpu, 128, 0, nullptr, done,
                                                 hsa_amd_sdma_engine_id_t(engine), false);
    };
    run(128, [&] { return on_engine(HSA_AMD_SDMA_ENGINE_0); });
    hsa_pitched_ptr_t from = {b, 64, 1024}, to = {result, 8, 24};
    hsa_dim3_t corner = {4, 1, 0}, origin = {0, 0, 0}, size = {8, 3, 2};
    run(48, [&] {
      return hsa_amd_memory_async_copy_rect(&to, &origin, &from, &corner, &size, gpu0,
                                            hsaDeviceToHost, 0, nullptr, done);
    });
    EXPECT(result[0] == source[17]);

    hsa_signal_store_relaxed(done, 1);
    OK(hsa_amd_memory_async_copy(a, gpu0, source, cpu, 0, 0, nullptr, done));
    EXPECT(on_engine(0) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    EXPECT(hsa_signal_load_scacquire(done) == 1);
  }

  // They share one signal, and wait for the gate on an engine that nothing else uses.
  void behind_gate(int count) {
    hsa_signal_store_relaxed(gate, 1);
    hsa_signal_store_relaxed(gated, count);
    for (int i = 0; i < count; i++) {
      OK(hsa_amd_memory_async_copy(peer + i, gpu1, source + i, cpu, 4, 1, &gate, gated));
    }
  }

  void open_gate() {
    hsa_signal_store_screlease(gate, 0);
    await(gated);
    EXPECT(hsa_signal_load_scacquire(gated) == 0);
  }

  // Each with a new signal, as soon destroyed.
  void in_turn(int thread, int count) {
    for (int i = 0; i < count; i++) {
      const hsa_signal_t own = new_signal();
      OK(hsa_amd_memory_async_copy(result + thread, cpu, a, gpu0, 4, 0, nullptr, own));
      await(own);
      OK(hsa_signal_destroy(own));
    }
  }
};

void churn(hsa_amd_memory_pool_t pool, int thread, int count) {
  for (int i = 0; i < count; i++) {
    void* memory;
    OK(hsa_amd_memory_pool_allocate(pool, 4096 * (thread + 1), 0, &memory));
    OK(hsa_amd_memory_pool_free(memory));
  }
}

// Through the older calls, and with some that fail.
void use_region(hsa_agent_t gpu) {
  void* memory;
  const hsa_region_t region = {pool_of(gpu).handle};
  EXPECT(hsa_memory_allocate(region, size_t{1} << 50, &memory) != HSA_STATUS_SUCCESS);
  OK(hsa_memory_allocate(region, 12345, &memory));
  OK(hsa_memory_free(nullptr));
  OK(hsa_memory_free(memory));
}

// The memory outlives two releases. Returns a time at which it was still mapped.
uint64_t use_virtual_memory(hsa_agent_t gpu) {
  constexpr size_t kSize = 6 << 20;
  void* address;
  hsa_amd_vmem_alloc_handle_t handle, retained;
  OK(hsa_amd_vmem_address_reserve(&address, kSize, 0, 0));
  OK(hsa_amd_vmem_handle_create(pool_of(gpu), kSize, MEMORY_TYPE_PINNED, 0, &handle));
  OK(hsa_amd_vmem_map(address, kSize, 0, handle, 0));
  OK(hsa_amd_vmem_retain_alloc_handle(&retained, address));
  OK(hsa_amd_vmem_handle_release(handle));
  OK(hsa_amd_vmem_handle_release(retained));
  EXPECT(hsa_amd_vmem_handle_release(handle) != HSA_STATUS_SUCCESS);
  EXPECT(hsa_amd_vmem_unmap(address, kSize / 2) != HSA_STATUS_SUCCESS);
  const uint64_t still_mapped = clock_ns();
  OK(hsa_amd_vmem_unmap(address, kSize));
  return still_mapped;
}

struct Kernels {
  Queue queue;
  uint64_t alpha;
  void* args;
  hsa_signal_t done = new_signal();

  Kernels(App& app, hsa_agent_t gpu, const char* code)
      : queue(gpu), alpha(kernel_object(load(gpu, code), gpu, "alpha")), args(app.kernarg(100)) {}

  void run(uint32_t scratch_bytes) {
    hsa_kernel_dispatch_packet_t packet = {};
    packet.header = HSA_PACKET_TYPE_KERNEL_DISPATCH | Queue::kInOrder;
    packet.setup = 1;
    packet.grid_size_x = packet.workgroup_size_x = 256;
    packet.workgroup_size_y = packet.workgroup_size_z = packet.grid_size_y = packet.grid_size_z = 1;
    packet.private_segment_size = scratch_bytes;
    packet.kernel_object = alpha;
    packet.kernarg_address = args;
    queue.submit(packet);
    hsa_signal_store_relaxed(done, 1);
    queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, {}, {}, done);
    await(done);
  }
};

// The runtime's handler thread restarts a queue before it reports why. This waits for it.
void await_handler_thread() {
  const hsa_signal_t ready = new_signal(0);
  static hsa_signal_t reached;
  reached = new_signal();
  const auto report = [](hsa_signal_value_t, void*) {
    hsa_signal_store_screlease(reached, 0);
    return false;
  };
  OK(hsa_amd_signal_async_handler(ready, HSA_SIGNAL_CONDITION_EQ, 0, report, nullptr));
  await(reached);
}

int send_hex(unsigned gpu, vgpu_smi_sender sender, const std::string& hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes += char(std::stoi(hex.substr(i, 2), nullptr, 16));
  return VGPU(vgpu_smi_send)(gpu, sender, bytes.data(), bytes.size());
}

// A stream of the virtual driver's events is a pair of sockets.
int sockets_held() {
  int count = 0;
  struct stat status;
  for (int number = 3; number < 256; number++) {
    count += fstat(number, &status) == 0 && S_ISSOCK(status.st_mode);
  }
  return count;
}

void (*after_exit_handlers)() = [] {};

}  // namespace

int main(int, char** argv) {
  atexit([] { after_exit_handlers(); });
  auto app = std::make_unique<App>();
  auto copies = std::make_unique<Copies>(*app);
  std::map<int, Kernels> kernels;
  std::vector<void*> kept;
  std::atomic<bool> busy{false};
  std::atomic<uint64_t> rounds{0};
  std::thread background;

  std::cout << getpid() << std::endl;
  for (std::string order; std::cin >> order;) {
    uint64_t answer = 0;
    if (order == "timing") {
      OK(hsa_amd_profiling_async_copy_enable(copies->timed = argument<bool>()));
    } else if (order == "copies") {
      copies->each_kind();
    } else if (order == "gate") {
      copies->behind_gate(argument<int>());
    } else if (order == "open") {
      copies->open_gate();
    } else if (order == "open_at_exit") {  // after the collector's own exit handler
      static Copies* left = copies.release();
      std::ignore = app.release();
      after_exit_handlers = [] { left->open_gate(); };
      return 0;
    } else if (order == "allocate") {
      const hsa_agent_t gpu = app->gpus.at(argument<int>());
      answer = uintptr_t(kept.emplace_back(app->allocate<char>(gpu, argument<size_t>())));
    } else if (order == "free") {
      OK(hsa_amd_memory_pool_free(kept.back()));
      kept.pop_back();
    } else if (order == "region") {
      use_region(app->gpus[0]);
    } else if (order == "virtual") {
      answer = use_virtual_memory(app->gpus[0]);
    } else if (order == "churn") {
      const int count = argument<int>();
      on_all_threads([&](int thread) { churn(pool_of(app->gpus[0]), thread, count); });
    } else if (order == "scratch") {
      const int gpu = argument<int>();
      Kernels& on_gpu = kernels.try_emplace(gpu, *app, app->gpus.at(gpu), argv[1]).first->second;
      on_gpu.run(argument<uint32_t>());
      await_handler_thread();
      answer = on_gpu.queue.hsa->id;
    } else if (order == "drop_queues") {
      kernels.clear();
    } else if (order == "driver" || order == "driver_of_another") {
      const int gpu = argument<int>();
      answer = send_hex(gpu, order == "driver" ? VGPU_SMI_OWN : VGPU_SMI_OTHER_PROCESS,
                        argument<std::string>());
    } else if (order == "fault") {
      answer = VGPU(vgpu_smi_emit)(0, VGPU_SMI_PAGE_FAULT, 1 << 21, 512);
    } else if (order == "read") {
      VGPU(vgpu_smi_wait_until_read)();
    } else if (order == "busy") {  // everything at once, until `calm`
      busy = true;
      background = std::thread(on_all_threads, [&](int thread) {
        std::unique_ptr<Kernels> own;
        if (thread < 2) own = std::make_unique<Kernels>(*app, app->gpus[thread], argv[1]);
        do {
          copies->in_turn(thread, 2);
          churn(pool_of(app->gpus[0]), thread, 2);
          if (own) own->run(4096);
          VGPU(vgpu_smi_emit)(thread % 2, VGPU_SMI_PREFETCH, thread << 21, 512);
          rounds++;
        } while (usleep(5000), busy);
      });
    } else if (order == "rounds") {
      for (const uint64_t goal = rounds + argument<int>(); rounds < goal;) usleep(1000);
    } else if (order == "calm") {
      busy = false;
      background.join();
      answer = rounds;
    } else if (order == "fork") {  // answers with the child's sockets
      if (fork() == 0) _exit(sockets_held());
      int status;
      wait(&status);
      EXPECT(WIFEXITED(status));
      answer = WEXITSTATUS(status);
    } else if (order == "sockets") {
      answer = sockets_held();
    } else if (order == "restart") {
      kernels.clear();
      app.reset();
      app = std::make_unique<App>();
      copies = std::make_unique<Copies>(*app);
    } else {
      return 2;
    }
    std::cout << answer << std::endl;
  }
}

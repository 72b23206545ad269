// Ways to fill a ring, to use signals, and to go round the runtime. Each kernel's grid_x is its
// own.
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>

#include <atomic>
#include <thread>

#include "launcher.h"
#include "scenes.h"

namespace {

using Packet = hsa_kernel_dispatch_packet_t;

amd_queue_t& descriptor(const Queue& queue) { return *reinterpret_cast<amd_queue_t*>(queue.hsa); }

amd_signal_t& doorbell(const Queue& queue) {
  return *reinterpret_cast<amd_signal_t*>(queue.hsa->doorbell_signal.handle);
}

// Four threads on 64 slots. Two add to the index, and two swap it.
void full_ring(char** arguments) {
  constexpr uint32_t kEach = 5000;
  OneGpu app(arguments[0]);
  Queue queue(app.gpu, 64);
  EXPECT(doorbell(queue).kind == AMD_SIGNAL_KIND_DOORBELL);  // so it is no intercept queue
  void* args = app.kernarg(100);
  std::vector<std::thread> threads;
  for (uint32_t number = 0; number < 4; number++) {
    threads.emplace_back([&, number] {
      report_thread(1 + number * kEach, kEach);
      for (uint32_t i = 1; i <= kEach; i++) {
        uint64_t index = number % 2 ? hsa_queue_add_write_index_scacquire(queue.hsa, 1)
                                    : hsa_queue_load_write_index_relaxed(queue.hsa);
        for (uint64_t found; number % 2 == 0; index = found) {
          found = hsa_queue_cas_write_index_screlease(queue.hsa, index, index + 1);
          if (found == index) break;
        }
        queue.write(index, packet_for(app.alpha, args, number * kEach + i));
        queue.ring(index);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  finish(queue);
}

// The packet first and then the index, as a lone producer may. It also takes a reservation back.
void lone_producer(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu, 64);
  void* args = app.kernarg(100);
  report_thread(1, 300);
  for (uint32_t grid = 1; grid <= 300; grid++) {
    const uint64_t index = hsa_queue_load_write_index_scacquire(queue.hsa);
    if (grid % 7 == 0) hsa_queue_store_write_index_relaxed(queue.hsa, index + 5);
    if (grid % 7 == 0) hsa_queue_store_write_index_relaxed(queue.hsa, index);
    queue.write(index, packet_for(app.alpha, args, grid));
    hsa_queue_store_write_index_screlease(queue.hsa, index + 1);
    hsa_signal_silent_store_relaxed(queue.hsa->doorbell_signal, index);
  }
  finish(queue);
}

// As newer HIP replays a graph: it reserves more than the ring holds, and rings for each part.
// Needs other_runtime.cpp, for the two vendor packets.
void long_reservation(char** arguments) {
  constexpr uint32_t kCount = 5000, kPart = 100;
  OneGpu app(arguments[0]);
  Queue queue(app.gpu, 256);
  void* args = app.kernarg(100);
  report_thread(1, kCount);
  const uint64_t first = hsa_queue_add_write_index_screlease(queue.hsa, kCount);
  for (uint32_t grid = 1; grid <= kCount; grid++) {
    queue.write(first + grid - 1, packet_or_vendors(app.alpha, args, grid));
    if (grid % kPart == 0) queue.ring(first + grid - 1);
  }
  finish(queue);
}

// One thread's slot stays unwritten while another launches behind it. Then each doorbell comes many
// sweeps after its packet, as when a thread loses its core.
void slow_producer(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(100);
  const uint64_t unwritten = hsa_queue_add_write_index_relaxed(queue.hsa, 1);
  std::thread([&] {
    report_thread(2, 10);
    for (uint32_t grid = 2; grid <= 11; grid++) queue.submit(packet_for(app.alpha, args, grid));
  }).join();
  usleep(50000);
  report_thread(1, 1);
  queue.write(unwritten, packet_for(app.alpha, args, 1));
  queue.ring(unwritten);
  report_thread(12, 12);
  for (uint32_t grid = 12; grid < 24; grid++) {
    const uint64_t index = hsa_queue_add_write_index_relaxed(queue.hsa, 1);
    queue.write(index, packet_for(app.alpha, args, grid));
    usleep(25000);
    queue.ring(index);
  }
  finish(queue);
}

// The program leaves with a slot unwritten, and three kernels behind it.
void unwritten_at_exit(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(100);
  hsa_queue_add_write_index_relaxed(queue.hsa, 1);
  for (uint32_t grid = 1; grid <= 3; grid++) queue.submit(packet_for(app.alpha, args, grid));
  exit(0);
}

// The same with a beta, until a line comes. It then fills the slot, and waits to be killed.
void unwritten_for_a_while(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(100);
  const uint64_t beta = kernel_object(load(app.gpu, arguments[0]), app.gpu, "beta");
  const uint64_t hole = hsa_queue_add_write_index_relaxed(queue.hsa, 1);
  for (uint64_t kernel : {app.alpha, beta, app.alpha, app.alpha}) queue.dispatch(kernel, args);
  getchar();
  queue.write(hole, packet_for(app.alpha, args, 1));
  queue.ring(hole + 4);
  pause();
}

// No sweep has time to read a signal before it is reset, destroyed or given to other work.
void hasty_signals(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu), other(app.gpu);
  void* args = app.kernarg(3000);
  char* device = app.allocate<char>(app.gpu, 8192);
  hsa_signal_t done = new_signal();
  for (uint32_t grid = 1; grid <= 2000; grid++) {
    (grid % 2 ? queue : other).dispatch(app.alpha, args, done, Queue::kInOrder, grid);
    await(done);
    if (grid % 5 == 0) {
      OK(hsa_signal_destroy(done));
      done = new_signal(0);
    } else if (grid % 5 == 1) {
      hsa_signal_add_relaxed(done, 1);
      queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, {}, {}, done);
    } else if (grid % 5 == 2) {
      hsa_signal_add_relaxed(done, 1);
      OK(hsa_amd_memory_async_copy(device, app.gpu, device + 4096, app.gpu, 64, 0, nullptr, done));
    }
    await(done);
    grid % 3 ? hsa_signal_store_relaxed(done, 1) : hsa_signal_add_relaxed(done, 1);
  }
}

// Fifty kernels count one signal down. The program waits for it, or for a barrier behind them.
void shared_signal(char** arguments) {
  constexpr uint32_t kBatch = 50;
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(3000);
  const hsa_signal_t shared = new_signal(0);
  uint32_t grid = 1;
  for (int round = 0; round < 40; round++) {
    const bool counts_up_first = round % 4 < 2;
    if (counts_up_first) hsa_signal_store_relaxed(shared, kBatch);
    for (uint32_t i = 0; i < kBatch; i++) {
      if (!counts_up_first) hsa_signal_add_relaxed(shared, 1);
      queue.dispatch(app.alpha, args, shared, i % 3 ? Queue::kInOrder : kAnyOrder, grid++);
    }
    round % 2 ? await(shared) : finish(queue);
    EXPECT(hsa_signal_load_scacquire(shared) == 0);
  }
}

void await_value(hsa_signal_t signal, hsa_signal_value_t value) {
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, value + 1, UINT64_MAX,
                                   HSA_WAIT_STATE_BLOCKED) > value) {
  }
}

// One signal counts the finished kernels below zero, with three in flight at a time.
void falling_signal(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args[] = {app.kernarg(300000), app.kernarg(20000), app.kernarg(100000)};
  const hsa_signal_t count = new_signal(0);
  for (int grid = 1; grid <= 2000; grid++) {
    queue.dispatch(app.alpha, args[grid % 3], count, kAnyOrder, grid);
    await_value(count, grid % 10 ? 2 - grid : -grid);
  }
}

// The same with three copies, of 1, 2 and 3 MiB, each of which the program lets go in its turn.
void falling_copies(char** arguments) {
  OneGpu app(arguments[0]);
  char *to = app.allocate<char>(app.gpu, 3 << 20), *from = app.allocate<char>(app.gpu, 3 << 20);
  const hsa_signal_t count = new_signal(0), gates[] = {new_signal(), new_signal(), new_signal()};
  const auto copy = [&](int number) {
    OK(hsa_amd_memory_async_copy(to, app.gpu, from, app.gpu, (number + 1) << 20, 1, &gates[number],
                                 count));
  };
  copy(0), copy(1);
  for (int number = 0; number < 3; number++) {
    hsa_signal_store_screlease(gates[number], 0);
    await_value(count, -1 - number);
    if (number == 0) copy(2);
    usleep(20000);
  }
}

// A barrier gets the signal of a kernel that has yet to run, and overwrites its times.
void spoiled_signal(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  const hsa_signal_t held = hold(queue), shared = new_signal();
  queue.dispatch(app.alpha, app.kernarg(3000), shared, Queue::kInOrder, 1);
  hsa_signal_add_relaxed(shared, 1);
  queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, {}, {}, shared);
  hsa_signal_store_screlease(held, 0);
  await(shared);
}

// As if the firmware had not noticed that profiling is on.
void without_times(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  descriptor(queue).queue_properties &= ~AMD_QUEUE_PROPERTIES_ENABLE_PROFILING;
  const hsa_signal_t done = new_signal();
  for (uint32_t grid = 1; grid <= 10; grid++) {
    hsa_signal_store_relaxed(done, 1);
    queue.dispatch(app.alpha, app.kernarg(100), {}, Queue::kInOrder, grid);
    queue.dispatch(app.alpha, app.kernarg(100), done, Queue::kInOrder, grid);
    await(done);
  }
}

// Ten kernels through the runtime, eighty round it, and ten through it again. Then: what the eighty
// write by themselves, which is `doorbell`, `index` or `both`.
void round_the_runtime(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(100);
  const hsa_signal_t done = new_signal();
  const std::string raw = arguments[1];
  auto* const real_index = const_cast<uint64_t*>(&descriptor(queue).write_dispatch_id);
  for (uint32_t grid = 1; grid <= 100; grid++) {
    const bool goes_round = grid > 10 && grid <= 90;
    Packet packet = packet_for(app.alpha, args, grid);
    packet.completion_signal = done;
    hsa_signal_store_relaxed(done, 1);
    const uint64_t index = goes_round && raw != "doorbell"
                               ? __atomic_fetch_add(real_index, 1, __ATOMIC_SEQ_CST)
                               : hsa_queue_add_write_index_relaxed(queue.hsa, 1);
    queue.write(index, packet);
    if (goes_round && raw != "index") {
      *doorbell(queue).hardware_doorbell_ptr = index;
    } else {
      queue.ring(index);
    }
    await(done);
  }
  if (raw == "index") exit(0);  // with the queue still there
}

// Its doorbell is an ordinary signal, and the program plays its packet processor.
void soft_queue(char**) {
  App app;
  hsa_region_t region;
  hsa_agent_iterate_regions(
      app.cpu,
      [](hsa_region_t found, void* out) {
        *static_cast<hsa_region_t*>(out) = found;
        return HSA_STATUS_INFO_BREAK;
      },
      &region);
  hsa_queue_t* queue;
  const hsa_signal_t bell = new_signal(-1);
  OK(hsa_soft_queue_create(region, 64, HSA_QUEUE_TYPE_MULTI, HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
                           bell, &queue));
  for (uint64_t index = 0; index < 10; index++) {
    EXPECT(hsa_queue_add_write_index_relaxed(queue, 1) == index);
    EXPECT(reinterpret_cast<amd_queue_t*>(queue)->write_dispatch_id == index + 1);
    hsa_signal_store_screlease(bell, index);
    EXPECT(hsa_signal_load_relaxed(bell) == hsa_signal_value_t(index));
  }
  OK(hsa_queue_destroy(queue));
}

// Prints the driver calls of a fifth of a second of rest: after kernels and copies, and then while
// a copy waits. A thread that spins in the runtime makes tens of thousands.
void rest(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu), second(app.gpu);
  char *host = app.allocate<char>(app.cpu, 4096), *device = app.allocate<char>(app.gpu, 4096);
  const hsa_signal_t done = new_signal(), gate = new_signal();
  const auto copy = [&](uint32_t gates) {
    hsa_signal_store_relaxed(done, 1);
    OK(hsa_amd_memory_async_copy(device, app.gpu, host, app.cpu, 4096, gates,
                                 gates ? &gate : nullptr, done));
  };
  const auto count_calls = [] {
    vgpu_stats before, after;
    VGPU(vgpu_get_stats)(&before);
    usleep(200000);
    VGPU(vgpu_get_stats)(&after);
    printf("%lu\n", after.ioctls - before.ioctls);
  };
  for (uint32_t grid = 1; grid <= 20; grid++) {
    queue.dispatch(app.alpha, app.kernarg(100), {}, Queue::kInOrder, grid);
    copy(0);
    usleep(1000);
    await(done);
  }
  finish(queue);
  count_calls();
  copy(1);
  count_calls();
  hsa_signal_store_screlease(gate, 0);
  await(done);
}

}  // namespace

int main(int, char** argv) {
  return play(argv, {SCENE(full_ring), SCENE(lone_producer), SCENE(long_reservation),
                     SCENE(slow_producer), SCENE(unwritten_at_exit), SCENE(unwritten_for_a_while),
                     SCENE(hasty_signals), SCENE(shared_signal), SCENE(falling_signal),
                     SCENE(falling_copies), SCENE(spoiled_signal), SCENE(without_times),
                     SCENE(round_the_runtime), SCENE(soft_queue), SCENE(rest)});
}

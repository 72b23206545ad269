// Ways to launch kernels with bare HSA. Each kernel's grid_x tells it from the others.
#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "launcher.h"
#include "scenes.h"

namespace {

// On shapes.cl. Two queues of each GPU, each filled by a thread that ends before any of its
// kernels starts.
void shapes(char** arguments) {
  constexpr uint32_t kPerQueue = 100;
  App app;
  std::deque<Queue> queues;
  std::vector<hsa_signal_t> holds;
  void* args[] = {app.kernarg(5000), app.kernarg(60000), app.kernarg(200000)};
  uint32_t grid = 1;
  for (hsa_agent_t gpu : app.gpus) {
    const hsa_executable_t code = load(gpu, arguments[0]);
    for (const char* name : {"_ZN4demo5scaleIfEEvmPT_", "hungry"}) {
      Queue& queue = queues.emplace_back(gpu, 128);
      holds.push_back(hold(queue));
      std::thread([&] {
        pthread_setname_np(pthread_self(), "launcher");
        report_thread(grid, kPerQueue);
        for (uint32_t i = 0; i < kPerQueue; i++, grid++) {
          auto packet = packet_for(kernel_object(code, gpu, name), args[i % 3], grid);
          if (i % 4 != 0) packet.header &= ~Queue::kInOrder;
          if (i % 10 == 9) packet.completion_signal = new_signal();
          packet.group_segment_size = 16 * grid;
          packet.private_segment_size = 4 * (grid % 5);
          queue.submit(packet);
        }
      }).join();
    }
  }
  for (hsa_signal_t held : holds) hsa_signal_store_screlease(held, 0);
  for (Queue& queue : queues) finish(queue);
}

// Gives each kernel a signal, waits only for the last packet, and prints the times that it is told.
void self_timing(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  OK(hsa_amd_profiling_set_profiler_enabled(queue.hsa, 1));
  void* args = app.kernarg(20000);
  std::vector<hsa_signal_t> signals(100);
  for (hsa_signal_t& signal : signals) signal = new_signal();
  uint32_t grid = 1;
  const auto round = [&](uint16_t order, bool ends_with_barrier) {
    const hsa_signal_t held = hold(queue);
    for (hsa_signal_t& signal : signals) {
      hsa_signal_store_relaxed(signal, 1);
      const bool last = &signal == &signals.back();
      queue.dispatch(app.alpha, args, signal, last ? Queue::kInOrder : order, grid++);
    }
    hsa_signal_store_screlease(held, 0);
    ends_with_barrier ? finish(queue) : await(signals.back());
    for (hsa_signal_t signal : signals) EXPECT(hsa_signal_load_scacquire(signal) == 0);
    for (size_t i = 0; i < signals.size(); i++) {
      hsa_amd_profiling_dispatch_time_t time;
      OK(hsa_amd_profiling_get_dispatch_time(app.gpu, signals[i], &time));
      printf("{\"grid\":%zu,\"start\":%lu,\"end\":%lu}\n", grid - signals.size() + i, time.start,
             time.end);
    }
  };
  for (int i = 0; i < 4; i++) round(Queue::kInOrder, i % 2);
  for (int i = 0; i < 4; i++) round(kAnyOrder, i % 2);

  // A signal that stood for a kernel now stands for a barrier.
  for (int i = 0; i < 3; i++) round(Queue::kInOrder, false);
  const uint64_t before = clock_ns();
  hsa_signal_store_relaxed(signals.back(), 1);
  queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, {}, {}, signals.back());
  await(signals.back());
  hsa_amd_profiling_dispatch_time_t time;
  OK(hsa_amd_profiling_get_dispatch_time(app.gpu, signals.back(), &time));
  EXPECT(time.start + 2000 > before);

  OK(hsa_amd_profiling_set_profiler_enabled(queue.hsa, 0));
  queue.dispatch(app.alpha, args, {}, Queue::kInOrder, grid);
  finish(queue);
}

// Grids 1 to 8 run side by side. Then kernels of 1 ms signal beside ones that never end.
void overlap(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  const hsa_signal_t held = hold(queue);
  for (uint32_t grid = 1; grid <= 8; grid++) {
    queue.dispatch(app.alpha, app.kernarg(50 * kMs), new_signal(), kAnyOrder, grid);
  }
  hsa_signal_store_screlease(held, 0);
  finish(queue);
  for (uint16_t order_of_long : {kAnyOrder, Queue::kInOrder}) {
    Queue beside(app.gpu);
    const hsa_signal_t slow = new_signal(), quick = new_signal();
    beside.dispatch(app.alpha, app.kernarg(kNeverEnds), slow, order_of_long, 100);
    beside.dispatch(app.alpha, app.kernarg(kMs), quick, kAnyOrder, 200);
    await(quick);
    EXPECT(hsa_signal_load_relaxed(slow) == 1);
  }
}

// Needs an intercept queue from other_runtime.cpp. Three threads reserve many slots at once while
// the GPU is held up: the second's cross the ring's end, and find the hardware's ring full.
void batches(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu, 4096);
  void* args = app.kernarg(100);
  const hsa_signal_t held = hold(queue);
  auto* ring = static_cast<hsa_kernel_dispatch_packet_t*>(queue.hsa->base_address);
  uint32_t grid = 1;
  for (uint32_t count : {2000, 3000, 1000}) {
    std::thread([&] {
      report_thread(grid, count);
      const uint64_t first = hsa_queue_add_write_index_screlease(queue.hsa, count);
      for (uint64_t index = first; index < first + count; index++, grid++) {
        ring[index % queue.hsa->size] = packet_or_vendors(app.alpha, args, grid);
      }
      hsa_signal_store_screlease(queue.hsa->doorbell_signal, first + count - 1);
    }).join();
  }
  hsa_signal_store_screlease(held, 0);
  finish(queue);
}

// Eight threads share two small queues, while a ninth loads code and makes queues.
void crowd(char** arguments) {
  constexpr uint32_t kThreads = 8, kEach = 500;
  OneGpu app(arguments[0]);
  Queue first(app.gpu, 256), second(app.gpu, 256);
  void* args = app.kernarg(100);
  std::vector<std::thread> threads;
  for (uint32_t number = 0; number < kThreads; number++) {
    threads.emplace_back([&, number] {
      Queue& queue = number % 2 ? first : second;
      report_thread(1 + number * kEach, kEach);
      for (uint32_t i = 1; i <= kEach; i++) {
        const hsa_signal_t done = i % 25 == 0 ? new_signal() : hsa_signal_t{};
        const bool in_order = number % 2 || i % 3;  // `first` never overlaps
        queue.dispatch(app.alpha, args, done, in_order ? Queue::kInOrder : 0, number * kEach + i);
        if (!done.handle) continue;
        await(done);
        hsa_amd_profiling_dispatch_time_t time;
        OK(hsa_amd_profiling_get_dispatch_time(app.gpu, done, &time));
        OK(hsa_signal_destroy(done));
      }
      finish(queue);
    });
  }
  report_thread(1 + kThreads * kEach, 5);
  for (uint32_t i = 1; i <= 5; i++) {
    const hsa_executable_t code = load(app.gpu, arguments[0]);
    Queue queue(app.gpu, 64);
    queue.dispatch(kernel_object(code, app.gpu, "beta"), args, {}, 0, kThreads * kEach + i);
    finish(queue);
    OK(hsa_executable_destroy(code));
  }
  for (std::thread& thread : threads) thread.join();
}

// The second argument is shapes.cl. Each load gets the addresses of the one before.
void reloads(char** arguments) {
  App app;
  const hsa_agent_t gpu = app.gpus[0];
  Queue queue(gpu);
  for (uint32_t grid = 1; grid <= 12; grid++) {
    const hsa_executable_t code = load(gpu, arguments[grid % 2]);
    const char* name = grid % 2 ? "_ZN4demo5scaleIfEEvmPT_" : "alpha";
    queue.dispatch(kernel_object(code, gpu, name), app.kernarg(100), {}, 0, grid);
    finish(queue);
    OK(hsa_executable_destroy(code));
  }
}

// The runtime shares out one cooperative queue, which its users give back one by one.
void cooperative(char** arguments) {
  OneGpu app(arguments[0]);
  Queue first(app.gpu), second(app.gpu);
  uint32_t grid = 1;
  for (int round = 0; round < 2; round++) {
    for (Queue* queue : {&first, &second}) {
      OK(hsa_queue_destroy(queue->hsa));
      OK(hsa_queue_create(app.gpu, 4096, HSA_QUEUE_TYPE_COOPERATIVE, nullptr, nullptr, UINT32_MAX,
                          UINT32_MAX, &queue->hsa));
      queue->dispatch(app.alpha, app.kernarg(100), {}, Queue::kInOrder, grid++);
      finish(*queue);
    }
  }
  EXPECT(first.hsa == second.hsa);
}

// Needs other_runtime.cpp. The queues come from hsa_amd_queue_create, as two handles of one counted
// queue, and from a call that the collector does not know.
void newer_queues(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  hsa_queue_t* const own = queue.hsa;
  std::vector<hsa_queue_t*> handles;
  for (const char* function :
       {"queue_from_descriptor", "counted_queue", "counted_queue", "unseen_queue"}) {
    handles.push_back(
        reinterpret_cast<hsa_queue_t* (*)(hsa_agent_t)>(dlsym(RTLD_DEFAULT, function))(app.gpu));
  }
  for (uint32_t grid = 1; grid <= 12; grid++) {
    queue.hsa = handles[grid % handles.size()];
    queue.dispatch(app.alpha, app.kernarg(100), {}, Queue::kInOrder, grid);
    finish(queue);
  }
  queue.hsa = own;
}

void newer_copies(char**) {
  App app;
  reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "copy_in_a_batch"))();
}

}  // namespace

int main(int, char** argv) {
  return play(argv,
              {SCENE(shapes), SCENE(self_timing), SCENE(overlap), SCENE(batches), SCENE(crowd),
               SCENE(reloads), SCENE(cooperative), SCENE(newer_queues), SCENE(newer_copies)});
}

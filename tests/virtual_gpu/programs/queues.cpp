// The command processor, as seen through the runtime. Usage: queues CODE_OBJECT
#include <thread>

#include "app.h"

static bool stays_pending(hsa_signal_t signal) {
  usleep(10000);
  return hsa_signal_load_scacquire(signal) == 1;
}

static hsa_amd_profiling_dispatch_time_t time_of(hsa_agent_t gpu, hsa_signal_t signal) {
  hsa_amd_profiling_dispatch_time_t time;
  await(signal);
  OK(hsa_amd_profiling_get_dispatch_time(gpu, signal, &time));
  return time;
}

static void ordering_and_timestamps(App& app, Queue& queue, uint64_t kernel) {
  hsa_signal_t slow = new_signal(), overtaking = new_signal(), last = new_signal();
  void *slow_args = app.kernarg(200 * kMs), *fast_args = app.kernarg(kMs);
  uint64_t before = clock_ns();
  queue.dispatch(kernel, slow_args, slow);
  queue.dispatch(kernel, fast_args, overtaking, 0);
  queue.dispatch(kernel, fast_args, last);
  auto a = time_of(app.gpus[0], slow), b = time_of(app.gpus[0], overtaking),
       c = time_of(app.gpus[0], last);
  EXPECT(before < a.start && c.end < clock_ns());
  EXPECT(labs(long(a.end - a.start - 200 * kMs)) < 2000);
  EXPECT(b.end < a.end && c.start + 100 >= a.end);
}

static void barriers(Queue& queue) {
  hsa_signal_t x = new_signal(), y = new_signal(), any = new_signal(), all = new_signal();
  queue.barrier(HSA_PACKET_TYPE_BARRIER_OR, x, y, any);
  queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, x, y, all);
  EXPECT(stays_pending(any));
  hsa_signal_store_screlease(y, 0);
  await(any);
  EXPECT(stays_pending(all));
  hsa_signal_store_screlease(x, 0);
  await(all);

  hsa_amd_barrier_value_packet_t packet = {};
  packet.header = {HSA_PACKET_TYPE_VENDOR_SPECIFIC, HSA_AMD_PACKET_TYPE_BARRIER_VALUE, 0};
  packet.signal = new_signal(0x104);
  packet.mask = 0xff;
  packet.value = 5;
  packet.cond = HSA_SIGNAL_CONDITION_GTE;
  packet.completion_signal = new_signal();
  queue.submit(packet);
  EXPECT(stays_pending(packet.completion_signal));
  hsa_signal_store_screlease(packet.signal, 5);
  await(packet.completion_signal);
}

static void dependency_across_gpus(App& app, Queue& queue, uint64_t kernel, const char* code) {
  Queue other(app.gpus[1]);
  OK(hsa_amd_profiling_set_profiler_enabled(other.hsa, 1));
  hsa_signal_t first = new_signal(), second = new_signal();
  other.barrier(HSA_PACKET_TYPE_BARRIER_AND, first, {}, {});
  other.dispatch(kernel_object(load(app.gpus[1], code), app.gpus[1], "beta"), app.kernarg(kMs),
                 second);
  queue.dispatch(kernel, app.kernarg(5 * kMs), first);
  EXPECT(time_of(app.gpus[1], second).start + 100 >= time_of(app.gpus[0], first).end);
}

static void several_producers(App& app, uint64_t kernel) {
  Queue small(app.gpus[0], 64);
  hsa_signal_t done = new_signal(3 * 5000);
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; i++)
    threads.emplace_back([&] {
      for (int n = 0; n < 5000; n++) small.dispatch(kernel, nullptr, done, 0);
    });
  for (auto& thread : threads) thread.join();
  await(done);
}

int main(int, char** argv) {
  App app;
  uint64_t kernel = kernel_object(load(app.gpus[0], argv[1]), app.gpus[0], "alpha");
  Queue queue(app.gpus[0]);
  OK(hsa_amd_profiling_set_profiler_enabled(queue.hsa, 1));
  ordering_and_timestamps(app, queue, kernel);
  barriers(queue);
  dependency_across_gpus(app, queue, kernel, argv[1]);
  several_producers(app, kernel);
}

// Two threads launch under their own trace contexts, and the kernel that is launched first ends
// last.
#include <thread>

#include "app.h"
#include "include/wavespan.h"

int main(int /*count*/, char** words) {
  App app;
  const uint64_t kernel = kernel_object(load(app.gpus[0], words[1]), app.gpus[0], "alpha");
  void* arguments = app.kernarg(2000);
  const auto run = [&](Queue& queue, uint32_t grid) {
    const hsa_signal_t done = new_signal();
    queue.dispatch(kernel, arguments, done, Queue::kInOrder, grid);
    return done;
  };
  Queue first(app.gpus[0]);
  Queue second(app.gpus[0]);
  const hsa_signal_t gate = new_signal();
  first.barrier(HSA_PACKET_TYPE_BARRIER_AND, gate, {}, {});

  OK(wavespan_set_trace_context("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"));
  const hsa_signal_t slow = run(first, 1);
  std::thread([&] {
    await(run(second, 2));
    OK(wavespan_set_trace_context("01-ff000000000000000000000000000002-00f067aa0ba902b7-03-later"));
    await(run(second, 3));
  }).join();
  OK(wavespan_set_trace_context(nullptr));
  hsa_signal_store_screlease(gate, 0);
  await(slow);
  await(run(first, 4));
  OK(wavespan_set_trace_context("00-00000000000000000000000000000003-0000000000000004-00"));
  await(run(first, 5));

  for (const char* malformed : {"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331",
                                "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01-more",
                                "00-0AF7651916CD43DD8448EB211C80319C-b7ad6b7169203331-01",
                                "ff-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
                                "00-00000000000000000000000000000000-b7ad6b7169203331-01",
                                "00-0af7651916cd43dd8448eb211c80319c-0000000000000000-01"}) {
    EXPECT(wavespan_set_trace_context(malformed) == -1);
  }
  await(run(first, 6));
}

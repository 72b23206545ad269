// For HSA programs whose kernels are told apart by their grid_x.
#pragma once
#include <sys/syscall.h>

#include "app.h"

constexpr uint16_t kAnyOrder = 0;
constexpr uint64_t kNeverEnds = 1000000 * kMs;

struct OneGpu : App {
  explicit OneGpu(const char* code) : alpha(kernel_object(load(gpu, code), gpu, "alpha")) {}
  const hsa_agent_t gpu = gpus[0];
  const uint64_t alpha;
};

inline hsa_kernel_dispatch_packet_t packet_for(uint64_t kernel, void* args, uint32_t grid) {
  hsa_kernel_dispatch_packet_t packet = {};
  packet.header = HSA_PACKET_TYPE_KERNEL_DISPATCH | Queue::kInOrder;
  packet.setup = 3;
  packet.workgroup_size_x = 32, packet.workgroup_size_y = 4, packet.workgroup_size_z = 2;
  packet.grid_size_x = grid, packet.grid_size_y = 8, packet.grid_size_z = 6;
  packet.kernel_object = kernel;
  packet.kernarg_address = args;
  return packet;
}

// The same, but for two grids that only other_runtime.cpp can run.
inline hsa_kernel_dispatch_packet_t packet_or_vendors(uint64_t kernel, void* args, uint32_t grid) {
  auto packet = packet_for(kernel, args, grid);
  if (grid == 3000) packet.header = Queue::kInOrder, packet.setup = 0x7A;  // no such format
  if (grid == 4000) {  // an extended dispatch: clusters, of 5 by 2 by 1 workgroups
    packet.header = Queue::kInOrder, packet.setup = 3;
    packet.grid_size_x = 25, packet.grid_size_y = 3 << 16 | 1, packet.grid_size_z = 0x010205;
  }
  return packet;
}

// Nothing behind this runs until the signal is set to 0.
inline hsa_signal_t hold(Queue& queue) {
  const hsa_signal_t held = new_signal();
  queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, held, {}, {});
  return held;
}

inline void finish(Queue& queue) {
  const hsa_signal_t done = new_signal();
  queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, {}, {}, done);
  await(done);
  OK(hsa_signal_destroy(done));
}

inline void report_thread(uint32_t first_grid, uint32_t count) {
  printf("{\"first\":%u,\"count\":%u,\"thread\":%ld}\n", first_grid, count, syscall(SYS_gettid));
}

#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "dispatch/flights.h"
#include "dispatch/launch_notes.h"
#include "gpu/agents.h"
#include "gpu/kernels.h"
#include "hsa/abi.h"
#include "support/clock.h"

namespace wavespan {

// Keeps the interceptor off a queue for the moment in which its records are closed. The runtime
// already runs one handler per queue at a time, so nobody else ever waits for it.
class QueueLock {
 public:
  // False if it is not free in time: exit() may have interrupted this very thread.
  bool lock() noexcept {
    if (!held_.exchange(true, std::memory_order_acquire)) return true;
    for (const std::int64_t deadline = boot_ns() + kNsPerSecond; boot_ns() < deadline;) {
      sched_yield();
      if (!held_.exchange(true, std::memory_order_acquire)) return true;
    }
    return false;
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

// An intercept queue: the application fills a proxy ring, and we pass its packets to the hardware.
struct TracedQueue {
  TracedQueue(hsa::Queue& queue, const Agent& owner) : proxy(queue), agent(owner), notes(queue) {}

  hsa::Queue& proxy;
  const Agent& agent;
  LaunchNotes notes;
  FlightList flights;
  std::vector<hsa::Packet> rewritten;  // the interceptor's output

  QueueLock lock;  // guards what follows, and adding flights
  bool closed = false;
  std::uint64_t written_off_below = 0;  // index; those packets are already recorded as unfinished
  std::uint32_t in_order_streak = 0;    // dispatches since the last without the barrier bit
  std::uint32_t epoch = 0;              // of the two below
  std::uint32_t id = 0;
  std::unordered_map<std::uint64_t, kernels::Kernel> kernels_by_address;
};

}  // namespace wavespan

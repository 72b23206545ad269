#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "dispatch/flights.h"
#include "dispatch/kernel_cache.h"
#include "dispatch/launch_notes.h"
#include "gpu/agents.h"
#include "hsa/abi.h"
#include "support/clock.h"

namespace wavespan {

// Keeps the interceptor off a queue for the moment in which its records are closed. The runtime
// already runs one handler per queue at a time, so nobody else ever waits for it.
class QueueLock {
 public:
  // False if it is not free in time: exit() may have interrupted this very thread.
  bool lock() noexcept { return !held_.exchange(true, std::memory_order_acquire) || wait(); }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold, gnu::noinline]] bool wait() noexcept {
    for (const std::int64_t deadline = boot_ns() + kNsPerSecond; boot_ns() < deadline;) {
      sched_yield();
      if (!held_.exchange(true, std::memory_order_acquire)) return true;
    }
    return false;
  }

  std::atomic<bool> held_{false};
};

// An intercept queue: the application fills a proxy ring, and we pass its packets to the hardware.
struct TracedQueue {
  TracedQueue(hsa::Queue& queue, const Agent& owner) : proxy(queue), agent(owner), notes(queue) {}

  hsa::Queue& proxy;
  const Agent& agent;
  LaunchNotes notes;
  FlightList flights;
  // These are the interceptor's alone.
  std::vector<hsa::Packet> rewritten;  // its output for a batch
  bool has_relays = false;             // that no later packet waits for yet

  QueueLock lock;  // guards what follows, and adding flights
  bool closed = false;
  std::uint64_t written_off_below = 0;  // index; those packets are already recorded as unfinished
  std::uint32_t in_order_streak = 0;    // dispatches since the last without the barrier bit
  std::uint32_t epoch = 0;              // of the two below
  std::uint32_t id = 0;
  KernelCache kernels;
};

}  // namespace wavespan

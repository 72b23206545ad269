#pragma once

#include <chrono>
#include <cstdint>
#include <thread>

#include "support/clock.h"
#include "support/undisturbed.h"

namespace wavespan {

// How long the end of a session waits for work that is still on the GPU.
inline constexpr std::int64_t kDrainNs = kNsPerSecond;

// Returns when `is_done()` or after the timeout, so that no wait can hang the application.
template <class IsDone>
void poll_until(IsDone is_done, std::int64_t timeout_ns, std::int64_t period_ns = 200'000) {
  const Undisturbed undisturbed;
  const std::int64_t deadline = boot_ns() + timeout_ns;
  while (!is_done() && boot_ns() < deadline) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(period_ns));
  }
}

}  // namespace wavespan

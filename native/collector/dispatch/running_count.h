#pragma once

#include <atomic>
#include <cstdint>

#include "support/loss.h"

namespace wavespan {

// Counts work that has no row yet, straight into the capture. tracer/capture/leftovers.py takes
// what remains of it for a loss once the process has ended. Declare one global for each reason.
class RunningCount {
 public:
  explicit constexpr RunningCount(loss::Reason reason) noexcept : reason_(reason) {}

  // Begins at 0, in the open capture.
  void start() noexcept;
  void add(std::uint64_t records) noexcept;
  // It stops at 0.
  void subtract(std::uint64_t records) noexcept;
  [[nodiscard]] std::uint64_t count() noexcept;
  // Sets it to 0, and returns what it was.
  std::uint64_t take() noexcept;

 private:
  std::uint64_t* counter() noexcept;

  loss::Reason reason_;
  std::atomic<LossCounter::Slot*> slot_{nullptr};
  std::uint64_t without_slot_ = 0;
};

}  // namespace wavespan

#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "wavespan_schema.h"

namespace wavespan {

// Counts records that were dropped or repaired for one reason, straight into the capture. Declare
// the reason in schemas/losses.py, and then one global: `LossCounter full{loss::kDiskFull};`.
class LossCounter {
 public:
  struct Slot : schema::Loss {
    std::array<char, 64> text;
  };
  static constexpr std::uint32_t kMostReasons = 128;
  static_assert(loss::kNames.size() <= kMostReasons);
  // That many slots, which the first capture provides. Until then nothing is counted.
  static inline std::atomic<Slot*> slots{nullptr};

  explicit constexpr LossCounter(loss::Reason reason) noexcept : reason_(reason) {}

  // Takes no lock and makes no system call.
  void add(std::uint64_t records = 1) noexcept;

 private:
  loss::Reason reason_;
  std::atomic<std::uint32_t> slot_{0};  // from 1, once taken
};

}  // namespace wavespan

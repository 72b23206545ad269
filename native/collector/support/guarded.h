#pragma once

#include <cstdint>
#include <exception>

#include "support/loss.h"

namespace wavespan {

// For a failure that costs a name, a detail or an unknown number of records.
inline LossCounter failed_steps{loss::kCollectorFailure};
// For one that costs just the record at hand.
inline LossCounter failed_records{loss::kRecordLostToFailure};

// Counts a failure that the application is not to notice, and warns of the first.
void count_failure(const char* cause, LossCounter& lost = failed_steps,
                   std::uint64_t records = 1) noexcept;
// The number of failures since the last call. No counter keeps those that come between captures.
std::uint64_t take_recent_failures() noexcept;

// Runs `work`. If that throws, it counts the loss and returns false: no exception of ours may reach
// the application. Leave nothing behind that keeps the next try from succeeding.
template <class Work>
bool guarded(Work&& work, LossCounter& lost = failed_steps, std::uint64_t records = 1) noexcept {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    count_failure(error.what(), lost, records);
    return false;
  }
}

}  // namespace wavespan

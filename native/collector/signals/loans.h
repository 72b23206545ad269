// A dispatch that brings its own completion signal keeps it. The GPU writes the kernel's times
// there, and we borrow them before the application uses the signal for something else.
#pragma once

#include <cstdint>

#include "hsa/abi.h"

namespace wavespan::loans {

enum class Outcome : std::uint8_t {
  kRunning,
  kEnded,   // `ticks` has the kernel's, or zeros if the GPU wrote none
  kSpoiled  // the signal went to other work first, so its times may be that work's
};

struct Loan {
  hsa::Signal signal{};
  hsa::Interval ticks{};   // while it runs, those that the signal had before
  std::int64_t value = 0;  // that the signal had before
  Outcome outcome = Outcome::kEnded;
  Loan* next = nullptr;
};

// Before the GPU sees the dispatch. False if other work has yet to complete the same signal.
bool open(Loan& loan, hsa::Signal signal) noexcept;
// Once this is not kRunning, the loan is the caller's again.
Outcome poll(Loan& loan) noexcept;
void cancel(Loan& loan) noexcept;

// Takes the times of a dispatch that has ended, as the signal's are about to change. False if one
// is still running.
bool settle(hsa::Signal signal) noexcept;
// The same for a signal that goes to other work or is destroyed, which spoils a running one.
void give_up(hsa::Signal signal) noexcept;

}  // namespace wavespan::loans

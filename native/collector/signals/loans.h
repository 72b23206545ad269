// A copy, or a dispatch that brings its own completion signal, keeps that signal. The GPU writes
// the times there, and we borrow them before the application uses the signal for something else.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "hsa/abi.h"
#include "support/hash.h"
#include "support/spin_lock.h"

namespace wavespan::loans {

enum class Work : std::uint8_t { kDispatch, kCopy };

enum class Outcome : std::uint8_t {
  kEnded,  // `times` has a dispatch's ticks or a copy's ns, or zeros if the GPU wrote none
  kRunning,
  kSpoiled  // the signal went to other work first, so its times may be that work's
};

struct Loan {
  hsa::Signal signal{};
  hsa::Interval times{};           // while it runs, the ticks that the signal had before
  std::int64_t value = 0;          // that the signal has until the work ends
  std::int64_t ticks_seen_at = 0;  // when a sweep first found new ticks beside the old value
  Work work = Work::kDispatch;
  Outcome outcome = Outcome::kEnded;
  Loan* next = nullptr;
};

namespace detail {

// A chain of running loans. Its lock also keeps their signals from being destroyed.
struct Bucket {
  SpinLock lock;
  std::atomic<Loan*> first{nullptr};
};

inline constexpr unsigned kBucketBits = 12;
inline std::array<Bucket, std::size_t{1} << kBucketBits> buckets;

inline Bucket& bucket_of(hsa::Signal signal) {
  return buckets[hash_place<kBucketBits>(static_cast<std::uint64_t>(signal))];
}

}  // namespace detail

// Most signals are not lent, and cost one load.
inline bool may_be_lent(hsa::Signal signal) noexcept {
  return detail::bucket_of(signal).first.load(std::memory_order_relaxed) != nullptr;
}

// Before the GPU sees the work. False if other work has yet to complete the same signal.
bool open(Loan& loan, Work work, hsa::Signal signal) noexcept;
// Once this is not kRunning, the loan is the caller's again.
Outcome poll(Loan& loan) noexcept;
// For several that are about to be polled.
void prefetch(const Loan& loan) noexcept;
void cancel(Loan& loan) noexcept;

// Takes the times of work that has ended, as the signal's are about to change. False if some
// is still running.
bool settle(hsa::Signal signal) noexcept;
// The same for a signal that goes to other work or is destroyed, which spoils a running one.
void give_up(hsa::Signal signal) noexcept;

// While it lasts, the host adds `amount` to the signal. That must not look like the work's end.
class HostChange {
 public:
  HostChange(hsa::Signal signal, std::int64_t amount) noexcept;
  ~HostChange() {
    if (held_ != nullptr) held_->unlock();
  }
  HostChange(const HostChange&) = delete;
  HostChange& operator=(const HostChange&) = delete;

 private:
  SpinLock* held_ = nullptr;
};

}  // namespace wavespan::loans

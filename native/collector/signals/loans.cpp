#include "signals/loans.h"

#include <atomic>

#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "signals/forwarders.h"
#include "support/clock.h"
#include "support/prefetch.h"

namespace wavespan::loans {
namespace {

using detail::Bucket;
using detail::bucket_of;

// Far longer than a GPU takes between a kernel's times and its signal, and shorter than a sweep.
constexpr std::int64_t kDecrementNs = 3'000'000;

void close(Bucket& bucket, Loan& loan, Outcome outcome) {
  loan.outcome = outcome;
  Loan* earlier = bucket.first.load(std::memory_order_relaxed);
  if (earlier == &loan) return bucket.first.store(loan.next, std::memory_order_relaxed);
  while (earlier->next != &loan) earlier = earlier->next;
  earlier->next = loan.next;
}

// The GPU writes the times and then decrements the value. A loan that closed in between would leave
// that decrement to look like the end of the signal's next work.
enum class Evidence : std::uint8_t { kValue, kValueOrTimes };

bool has_new_ticks(const Loan& loan) {
  const hsa::Interval ticks = hsa::ticks_of(loan.signal);
  return loan.work == Work::kDispatch && ticks.start != loan.times.start &&
         ticks.end != loan.times.end;
}

bool close_if_ended(Bucket& bucket, Loan& loan, Evidence evidence) {
  const bool dropped = hsa::value_of(loan.signal) < loan.value;
  const bool timed = has_new_ticks(loan);
  if (!dropped && !(timed && evidence == Evidence::kValueOrTimes)) return false;
  loan.times = timed ? hsa::ticks_of(loan.signal) : hsa::Interval{};
  // A copy engine's times lie where only the runtime finds them.
  if (loan.work == Work::kCopy) hsa::profiling_get_async_copy_time(loan.signal, &loan.times);
  close(bucket, loan, Outcome::kEnded);
  return true;
}

// The signal's loan if that is still running.
Loan* settle_in(Bucket& bucket, hsa::Signal signal, Evidence evidence = Evidence::kValue) {
  Loan* loan = bucket.first.load(std::memory_order_relaxed);
  while (loan != nullptr && loan->signal != signal) loan = loan->next;
  return loan != nullptr && !close_if_ended(bucket, *loan, evidence) ? loan : nullptr;
}

bool lock_if_in_use(Bucket& bucket) {
  return bucket.first.load(std::memory_order_relaxed) != nullptr && hsa::usable() &&
         bucket.lock.lock();
}

}  // namespace

bool open(Loan& loan, Work work, hsa::Signal signal) noexcept {
  Bucket& bucket = bucket_of(signal);
  if (SignalForwarder::will_decrement(signal) || !bucket.lock.lock()) return false;
  const bool is_settled = settle_in(bucket, signal) == nullptr;
  const std::int64_t value = hsa::value_of(signal);  // after the earlier work's decrement
  const bool is_free = is_settled && value <= 1;
  if (is_free) {
    loan = {signal, hsa::ticks_of(signal), value, 0, work, Outcome::kRunning, bucket.first};
    bucket.first.store(&loan, std::memory_order_relaxed);
  }
  bucket.lock.unlock();
  return is_free;
}

Outcome poll(Loan& loan) noexcept {
  Bucket& bucket = bucket_of(loan.signal);
  if (!bucket.lock.lock()) return Outcome::kRunning;
  if (loan.outcome == Outcome::kRunning) {
    // The value may have been reset without the runtime, or be held up by another tool.
    const bool is_overdue =
        loan.ticks_seen_at != 0 && boot_ns() > loan.ticks_seen_at + kDecrementNs;
    if (!close_if_ended(bucket, loan, is_overdue ? Evidence::kValueOrTimes : Evidence::kValue) &&
        loan.ticks_seen_at == 0 && has_new_ticks(loan)) {
      loan.ticks_seen_at = boot_ns();
    }
  }
  const Outcome outcome = loan.outcome;
  bucket.lock.unlock();
  return outcome;
}

void prefetch(const Loan& loan) noexcept {
  prefetch_to_write(&bucket_of(loan.signal));
  const auto* const signal = reinterpret_cast<const char*>(loan.signal);
  __builtin_prefetch(signal);
  __builtin_prefetch(signal + 64);  // the runtime's part, with a copy's times
}

void cancel(Loan& loan) noexcept {
  Bucket& bucket = bucket_of(loan.signal);
  if (!bucket.lock.lock()) return;
  if (loan.outcome == Outcome::kRunning) close(bucket, loan, Outcome::kSpoiled);
  bucket.lock.unlock();
}

bool settle(hsa::Signal signal) noexcept {
  Bucket& bucket = bucket_of(signal);
  if (!lock_if_in_use(bucket)) return true;
  const bool settled = settle_in(bucket, signal) == nullptr;
  bucket.lock.unlock();
  return settled;
}

void give_up(hsa::Signal signal) noexcept {
  Bucket& bucket = bucket_of(signal);
  if (!lock_if_in_use(bucket)) return;
  if (Loan* running = settle_in(bucket, signal, Evidence::kValueOrTimes))
    close(bucket, *running, Outcome::kSpoiled);
  bucket.lock.unlock();
}

HostChange::HostChange(hsa::Signal signal, std::int64_t amount) noexcept {
  Bucket& bucket = bucket_of(signal);
  if (!lock_if_in_use(bucket)) return;
  held_ = &bucket.lock;
  if (Loan* running = settle_in(bucket, signal)) running->value += amount;
}

}  // namespace wavespan::loans

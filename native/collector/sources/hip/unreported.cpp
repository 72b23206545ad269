#include "sources/hip/unreported.h"

#include <algorithm>
#include <atomic>
#include <string_view>

#include "capture/capture.h"

namespace wavespan::hip_unreported {
namespace {

// tracer/capture/leftovers.py takes this for a loss only once the process has ended.
constexpr std::string_view kReason = loss::kNames[loss::kLaunchAwaitingHip];

LossCounter lost{loss::kLaunchNotReportedByHip};
LossCounter::Slot unmapped{};
std::atomic<LossCounter::Slot*> slot{&unmapped};

std::uint64_t* counter() { return &slot.load(std::memory_order_relaxed)->count; }

}  // namespace

void start() noexcept {
  if (slot == &unmapped) {
    if (auto* mapped = capture::reserve_pending<LossCounter::Slot>(1)) slot = mapped;
  }
  LossCounter::Slot& own = *slot;
  kReason.copy(own.text.data(), own.text.size());
  own.reason = {sizeof(schema::Loss), kReason.size()};
  __atomic_store_n(&own.count, 0, __ATOMIC_RELAXED);
  capture::publish(own, LossCounter::kMostReasons + 1);
}

void add(std::uint64_t launches) noexcept {
  __atomic_fetch_add(counter(), launches, __ATOMIC_RELAXED);
}

// A record can cross a write-off, so this stops at 0.
void subtract(std::uint64_t launches) noexcept {
  std::uint64_t seen = count();
  while (!__atomic_compare_exchange_n(counter(), &seen, seen - std::min(seen, launches), true,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

std::uint64_t count() noexcept { return __atomic_load_n(counter(), __ATOMIC_RELAXED); }

void write_off() noexcept { lost.add(__atomic_exchange_n(counter(), 0, __ATOMIC_RELAXED)); }

}  // namespace wavespan::hip_unreported

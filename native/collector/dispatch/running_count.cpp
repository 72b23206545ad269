#include "dispatch/running_count.h"

#include <algorithm>

#include "capture/capture.h"

namespace wavespan {

std::uint64_t* RunningCount::counter() noexcept {
  LossCounter::Slot* const slot = slot_.load(std::memory_order_relaxed);
  return slot != nullptr ? &slot->count : &without_slot_;
}

void RunningCount::start() noexcept {
  if (slot_ == nullptr) slot_ = capture::reserve_pending<LossCounter::Slot>(1);
  take();
  LossCounter::Slot* const slot = slot_;
  if (slot == nullptr) return;
  const std::size_t length = loss::kNames[reason_].copy(slot->text.data(), slot->text.size());
  slot->reason = {sizeof(schema::Loss), static_cast<std::uint32_t>(length)};
  capture::publish(*slot, LossCounter::kMostReasons + 1 + reason_);
}

void RunningCount::add(std::uint64_t records) noexcept {
  __atomic_fetch_add(counter(), records, __ATOMIC_RELAXED);
}

void RunningCount::subtract(std::uint64_t records) noexcept {
  std::uint64_t seen = count();
  while (!__atomic_compare_exchange_n(counter(), &seen, seen - std::min(seen, records), true,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

std::uint64_t RunningCount::count() noexcept {
  return __atomic_load_n(counter(), __ATOMIC_RELAXED);
}

std::uint64_t RunningCount::take() noexcept {
  return __atomic_exchange_n(counter(), 0, __ATOMIC_RELAXED);
}

}  // namespace wavespan

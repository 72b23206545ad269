#include "support/loss.h"

#include <algorithm>

#include "support/clock.h"

namespace wavespan {

void LossCounter::add(std::uint64_t records) noexcept {
  static std::atomic<std::uint32_t> slots_taken{0};
  Slot* table = slots.load(std::memory_order_acquire);
  if (table == nullptr || records == 0) return;
  std::uint32_t id = slot_.load(std::memory_order_relaxed);
  if (id == 0) {
    const std::uint32_t fresh = std::min(++slots_taken, kMostReasons);
    if (slot_.compare_exchange_strong(id, fresh)) id = fresh;
  }
  Slot& slot = table[id - 1];
  const std::int64_t now = boot_ns();
  __atomic_store_n(&slot.end, now, __ATOMIC_RELAXED);
  // Slots turn to zeros with each capture, so the first loss in this one names the slot.
  if (__atomic_fetch_add(&slot.count, records, __ATOMIC_RELAXED) != 0) return;
  const std::size_t length = loss::kNames[reason_].copy(slot.text.data(), slot.text.size());
  slot.reason = {sizeof(schema::Loss), static_cast<std::uint32_t>(length)};
  slot.start = now;
  __atomic_store_n(&slot.id, id, __ATOMIC_RELEASE);
}

}  // namespace wavespan

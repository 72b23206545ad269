#include "capture/loss.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "capture/parts.h"
#include "capture/pending.h"
#include "support/clock.h"

namespace wavespan::capture {
namespace {

struct LossSlot : schema::Loss {
  std::array<char, 64> text;
};

constexpr std::uint32_t kReasons = 128;

std::atomic<LossSlot*> slots{nullptr};
std::atomic<std::uint32_t> slots_taken{0};

}  // namespace

bool prepare_loss_counters() {
  if (slots.load() == nullptr) slots = reserve_pending<LossSlot>(kReasons);
  return slots.load() != nullptr;
}

void LossCounter::add(std::uint64_t records) noexcept {
  LossSlot* table = slots.load(std::memory_order_acquire);
  if (table == nullptr || records == 0) return;
  std::uint32_t id = slot_.load(std::memory_order_relaxed);
  if (id == 0) {
    const std::uint32_t fresh = std::min(++slots_taken, kReasons);
    if (slot_.compare_exchange_strong(id, fresh)) id = fresh;
  }
  LossSlot& slot = table[id - 1];
  const std::int64_t now = boot_ns();
  __atomic_store_n(&slot.end, now, __ATOMIC_RELAXED);
  // Slots turn to zeros with each capture, so the first loss in this one names the slot.
  if (__atomic_fetch_add(&slot.count, records, __ATOMIC_RELAXED) != 0) return;
  const std::size_t length = strnlen(reason_, slot.text.size());
  std::memcpy(slot.text.data(), reason_, length);
  slot.reason = {sizeof(schema::Loss), static_cast<std::uint32_t>(length)};
  slot.start = now;
  publish(slot, id);
}

}  // namespace wavespan::capture

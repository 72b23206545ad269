// The slots in which each thread shows the calls that it is inside, so that a capture names a call
// that never returns. When a thread ends, the next new one takes its slots over.
#pragma once

#include <atomic>
#include <cstdint>
#include <type_traits>

#include "capture/capture.h"

namespace wavespan::calls::pending {

template <class Row>
using Slot = std::conditional_t<std::is_same_v<Row, schema::Call>, schema::UnfinishedCall,
                                schema::UnfinishedCollective>;

namespace detail {

// The free ones of a thread's slots. Calls nest, so they are taken and given back as on a stack.
template <class Row>
struct FreeSlots {
  Slot<Row>* next;
  Slot<Row>* end;
};
template <class Row>
[[gnu::tls_model("initial-exec")]] inline thread_local FreeSlots<Row> free_slots{};

// For a thread without a free slot. If that remains so, it counts the call and returns false.
bool find_slots_or_count() noexcept;
void uncount(std::uint32_t generation) noexcept;

}  // namespace detail

// Shows a call, whose `correlation` must still be 0. Null if there is no slot for it.
template <class Row>
[[gnu::always_inline]] inline Slot<Row>* show(const Row& row, std::uint64_t correlation) noexcept {
  static_assert(sizeof(Slot<Row>) == sizeof(Row));
  auto& slots = detail::free_slots<Row>;
  if (slots.next == slots.end && !detail::find_slots_or_count()) return nullptr;
  Slot<Row>* const slot = slots.next++;
  std::atomic_signal_fence(std::memory_order_seq_cst);  // a handler's calls take the next one
  static_cast<Row&>(*slot) = row;
  if constexpr (std::is_same_v<Row, schema::Collective>) slot->collective = correlation;
  __atomic_store_n(&slot->correlation, correlation, __ATOMIC_RELEASE);
  return slot;
}

// Once the call's own row is written. `generation` is that of the capture in which it began.
template <class Row>
void withdraw(Slot<Row>* slot, std::uint32_t generation) noexcept {
  if (slot == nullptr) return detail::uncount(generation);
  // A capture that is closing may not have taken the row, and then keeps the slot's.
  if (capture::generation() != 0) __atomic_store_n(&slot->correlation, 0, __ATOMIC_RELEASE);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  detail::free_slots<Row>.next = slot;
}

}  // namespace wavespan::calls::pending

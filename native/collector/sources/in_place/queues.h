// The application's queues, from their creation or first use to their destruction.
#pragma once

#include <atomic>
#include <cstdint>

#include "hsa/abi.h"
#include "sources/in_place/layer.h"
#include "sources/in_place/watched_queue.h"
#include "support/handle_table.h"

namespace wavespan::in_place::queues {

// Hooks the functions that make and destroy queues.
void patch_runtime();
void forget_all() noexcept;
// For a new session, as they were found before it.
void count_those_left_untraced() noexcept;

namespace detail {
struct Entry {
  std::atomic<WatchedQueue*> queue{nullptr};
  std::atomic<bool> left_alone{false};
  bool is_missed = false;  // under the registry's lock
};
// By doorbell, which the handles of a counted queue share.
inline HandleTable<Entry, 9> by_doorbell;
WatchedQueue* adopt_at_first_use(const hsa::Queue& queue) noexcept;
}  // namespace detail

// Null if it takes of() to tell.
inline WatchedQueue* known_by(hsa::Signal doorbell) noexcept {
  const auto* entry = detail::by_doorbell.find(static_cast<std::uint64_t>(doorbell));
  WatchedQueue* known = entry != nullptr ? entry->queue.load(std::memory_order_acquire) : nullptr;
  return known != nullptr && !known->doubted() ? known : nullptr;
}

// Null if the queue is not traced. It takes no lock, unless the queue is new to us. Only the top
// layer adopts one: the calls that we make meanwhile come through the covered layers.
inline WatchedQueue* of(const hsa::Queue& queue, const Layer& below) noexcept {
  if (WatchedQueue* known = known_by(queue.doorbell)) return known;
  const auto* entry = detail::by_doorbell.find(static_cast<std::uint64_t>(queue.doorbell));
  if (&below != &top() || (entry != nullptr && entry->left_alone)) return nullptr;
  return detail::adopt_at_first_use(queue);
}

}  // namespace wavespan::in_place::queues

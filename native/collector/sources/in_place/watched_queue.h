#pragma once

#include <atomic>
#include <cstdint>

#include "dispatch/traced_queue.h"
#include "sources/in_place/layer.h"
#include "state/switches.h"
#include "support/loss.h"

namespace wavespan::in_place {

inline LossCounter unseen_packets{loss::kPacketNotTraced};

// For packets that went to the GPU without passing us.
inline void count_unseen(std::uint64_t packets) {
  // Not recording(): the last ones are found while the session stops.
  if (state::enabled(kDispatchCategories) && !state::paused()) unseen_packets.add(packets);
}

// What the two kinds of queue have in common for the hooks.
class WatchedQueue : public TracedQueue {
 public:
  enum class Kind : std::uint8_t { kHardware, kProxy };

  WatchedQueue(Kind what, hsa::Queue& queue, const Agent& owner)
      : TracedQueue(queue, owner), kind(what) {}

  // It may have been destroyed while our hooks were gone. Only a caller who names it again shows
  // that its memory can be read.
  [[nodiscard]] bool doubted() const noexcept {
    return confirmed_at_.load(std::memory_order_relaxed) !=
           removals.load(std::memory_order_relaxed);
  }
  void set_alive(bool alive) noexcept { confirmed_at_ = removals - (alive ? 0 : 1); }

  const Kind kind;
  std::uint32_t users = 1;  // the runtime shares out cooperative and counted queues

 private:
  std::atomic<std::uint32_t> confirmed_at_{removals.load()};
};

}  // namespace wavespan::in_place

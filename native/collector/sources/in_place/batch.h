#pragma once

#include <algorithm>
#include <cstdint>

#include "dispatch/launch_slots.h"
#include "hsa/abi.h"

namespace wavespan::in_place {

// The packets of one call of an intercept queue's handler. They lie in the proxy ring, where they
// may wrap around its end, or else in a buffer of the runtime or of another tool. That tool may
// have added packets, or may pass one batch on in several calls, each with the same `first_index`.
class Batch {
 public:
  Batch(const hsa::Queue& proxy, const hsa::Packet* packets, std::uint64_t count,
        std::uint64_t first_index, std::uint64_t read_below)
      : proxy_(proxy),
        packets_(packets),
        count_(count),
        in_ring_(packets >= proxy.ring && packets < proxy.ring + proxy.size),
        before_wrap_(in_ring_ ? std::min<std::uint64_t>(count, proxy.ring + proxy.size - packets)
                              : count),
        next_index_(in_ring_ ? first_index + ((packets - proxy.ring - first_index) % proxy.size)
                             : std::max(first_index, read_below)) {}

  [[nodiscard]] bool wraps() const { return before_wrap_ < count_; }
  const hsa::Packet& operator[](std::uint64_t i) const {
    return i < before_wrap_ ? packets_[i] : proxy_.ring[i - before_wrap_];
  }

  // The index at which the application wrote the i-th packet, if that is a dispatch. Ask in order.
  std::uint64_t index_of(std::uint64_t i) {
    if (in_ring_) return next_index_ + i;
    if (!packets_[i].is_dispatch()) return LaunchSlots::kNoIndex;
    for (std::uint64_t index = next_index_; index < next_index_ + proxy_.size; ++index) {
      const hsa::Packet& original = proxy_.slot(index);
      if (!original.is_written()) break;
      if (!original.is_dispatch()) continue;
      if (original.kernel_object != packets_[i].kernel_object) break;
      next_index_ = index + 1;
      return index;
    }
    return LaunchSlots::kNoIndex;
  }

  // No later call has a packet below this index.
  [[nodiscard]] std::uint64_t end_index() const { return next_index_ + (in_ring_ ? count_ : 0); }

  // A second write can overtake a first that found the hardware ring full, so for a batch that
  // wraps this is the last resort.
  void write_unchanged(hsa::PacketWriter write) const {
    write(packets_, before_wrap_);
    if (wraps()) write(proxy_.ring, count_ - before_wrap_);
  }

 private:
  const hsa::Queue& proxy_;
  const hsa::Packet* packets_;
  std::uint64_t count_;
  bool in_ring_;
  std::uint64_t before_wrap_;
  std::uint64_t next_index_;
};

}  // namespace wavespan::in_place

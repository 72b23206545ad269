#pragma once

#include <cstdint>

#include "hsa/abi.h"

namespace wavespan {

struct TracedQueue;

// After this many dispatches in order, a queue is taken to be one whose kernels never overlap.
inline constexpr std::uint32_t kStreakOfAnOrderedQueue = 256;

// The write interceptor: every packet of every traced queue passes through it. `queue` is the
// TracedQueue.
void intercept_packets(const hsa::Packet* packets, std::uint64_t count, std::uint64_t first_index,
                       void* queue, hsa::PacketWriter write);

// Records the dispatches that still wait in the proxy ring, behind a full hardware ring, as
// unfinished. Should they run after all, they are passed on untimed.
void write_off_waiting_dispatches(TracedQueue& queue) noexcept;

// Dense from 1, in submission order.
std::uint64_t new_dispatch_id() noexcept;

}  // namespace wavespan

// Kernel times from HIP's own activity records, for when the queues are not to be touched.
#pragma once

#include <atomic>
#include <cstdint>

namespace wavespan::hip_activity {

namespace detail {
inline std::atomic<bool> running{false};
}
// Whether they are the session's source of kernels, and whether they are being taken now.
bool needed() noexcept;
inline bool running() noexcept { return detail::running.load(std::memory_order_acquire); }

// Takes a record, or HIP's question whether such records are wanted. Returns the answer.
bool report(std::uint32_t operation, const void* record) noexcept;

}  // namespace wavespan::hip_activity

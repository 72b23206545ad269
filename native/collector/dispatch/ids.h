#pragma once

#include <atomic>
#include <cstdint>

namespace wavespan {

// Dense from 1, in submission order.
inline std::uint64_t new_dispatch_id() noexcept {
  alignas(64) static std::atomic<std::uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace wavespan

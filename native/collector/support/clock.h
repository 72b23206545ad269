#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>

namespace wavespan {

inline constexpr std::int64_t kNsPerMs = 1'000'000;
inline constexpr std::int64_t kNsPerSecond = 1'000'000'000;

inline std::int64_t clock_ns(clockid_t clock) noexcept {
  timespec time;
  clock_gettime(clock, &time);
  return (time.tv_sec * kNsPerSecond) + time.tv_nsec;
}

// How far a time namespace sets this process's boot clock ahead of the host's, in ns.
inline constexpr std::int64_t kUnreadOffset = INT64_MIN;
inline std::atomic<std::int64_t> boot_clock_offset{kUnreadOffset};
[[gnu::cold]] std::int64_t read_boot_clock_offset() noexcept;

// The clock of every time in a capture. It is the host's, since the driver's timestamps are.
inline std::int64_t boot_ns() noexcept {
  std::int64_t offset = boot_clock_offset.load(std::memory_order_relaxed);
  if (offset == kUnreadOffset) offset = read_boot_clock_offset();
  return clock_ns(CLOCK_BOOTTIME) - offset;
}

}  // namespace wavespan

#pragma once

#include <cstdint>
#include <ctime>

namespace wavespan {

inline constexpr std::int64_t kNsPerSecond = 1'000'000'000;

inline std::int64_t clock_ns(clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * kNsPerSecond) + time.tv_nsec;
}

// The clock of every time in a capture, and of the runtime's GPU timestamps.
inline std::int64_t boot_ns() noexcept { return clock_ns(CLOCK_BOOTTIME); }

}  // namespace wavespan

// For a thread of the application that has to wait before it can write.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "support/clock.h"

namespace wavespan::capture {

// A stall is better than a loss while other threads get on, as on a busy machine. It runs out once
// none has for a while, as with a stuck disk.
class Patience {
 public:
  // `progress` changes whenever any thread gets on. False once patience has run out.
  bool nap(std::uint64_t progress) noexcept {
    const std::int64_t now = boot_ns();
    if (progress != progress_) progress_at_ = now;
    progress_ = progress;
    if (now - progress_at_ > kLongestStallNs) return false;
    // Naps grow with the wait, or a crowd's waking alone would keep the others from running.
    const timespec length{0, std::clamp(now - began_, kShortestNapNs, kLongestNapNs)};
    const int application_errno = errno;
    syscall(SYS_nanosleep, &length, nullptr);  // unlike nanosleep(), it cannot be cancelled
    errno = application_errno;
    return true;
  }

 private:
  static constexpr std::int64_t kLongestStallNs = 2 * kNsPerSecond;
  static constexpr std::int64_t kShortestNapNs = 50'000;
  static constexpr std::int64_t kLongestNapNs = 100'000'000;

  std::int64_t began_ = boot_ns();
  std::int64_t progress_at_ = began_;
  std::uint64_t progress_ = 0;
};

}  // namespace wavespan::capture

// Writes each pause into the capture, so that its time is not taken for idle time.
#pragma once

#include <atomic>
#include <cstdint>

namespace wavespan::markers {

// The pauses that have one cause. Any thread may call these, even in a signal handler.
class Pauses {
 public:
  // While the session still counts as recording.
  void begin() noexcept;
  // Before it records again, so that every later launch follows the pause's end.
  void end() noexcept;

 private:
  std::atomic<std::int64_t> since_{0};  // ns of the boot clock
  // The capture that is paused, or 0. A pause outlives neither a detach nor a fork.
  std::atomic<std::uint32_t> capture_{0};
};

inline Pauses requested_pauses;
inline Pauses outside_selected_ranges;

}  // namespace wavespan::markers

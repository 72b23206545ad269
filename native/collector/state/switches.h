// Whether the running session records, and what. Any thread may ask, at the cost of one load.
#pragma once

#include <atomic>
#include <cstdint>

#include "state/categories.h"
#include "support/loss.h"

namespace wavespan::state {

// Why a session records nothing for now. It records while none of them holds.
enum Hold : std::uint8_t { kPaused = 1, kDelayed = 2, kStarting = 4, kStopping = 8 };

// Only the session sets these.
namespace detail {
// The enabled categories, and above them a bit for each Hold.
inline std::atomic<std::uint64_t> switches{0};
inline constexpr unsigned kHoldShift = 32;
inline std::atomic<std::uint32_t> holds_ending{0};
inline std::atomic<std::int64_t> stopping_since{INT64_MAX};
inline std::atomic<bool> exiting{false};
}  // namespace detail

// For a service that must keep step with stays_paused(). It is called just after a hold has begun
// and just before one ends, perhaps in a signal handler.
inline std::atomic<void (*)() noexcept> pause_follower{nullptr};

// These do not nest.
inline void pause(Hold reason = kPaused) noexcept {
  detail::switches |= std::uint64_t{reason} << detail::kHoldShift;
  if (const auto follow = pause_follower.load()) follow();
}
inline void resume(Hold reason = kPaused) noexcept {
  detail::holds_ending |= reason;
  if (const auto follow = pause_follower.load()) follow();
  detail::switches &= ~(std::uint64_t{reason} << detail::kHoldShift);
  detail::holds_ending &= ~std::uint32_t{reason};
}

// Whether the running session has any of these categories, paused or not.
inline bool enabled(Categories any) noexcept {
  return (detail::switches.load(std::memory_order_acquire) & any) != 0;
}

inline bool enabled_without(Categories all, Categories none) noexcept {
  return (detail::switches.load(std::memory_order_acquire) & (all | none)) == all;
}

// The hot paths' test: enabled, and not paused.
inline bool recording(Categories any) noexcept {
  const std::uint64_t switches = detail::switches.load(std::memory_order_acquire);
  return (switches & any) != 0 && switches >> detail::kHoldShift == 0;
}

// For threads that watch a device: unlike recording(), they go on while it starts and stops.
inline bool paused() noexcept {
  const std::uint64_t holds =
      detail::switches.load(std::memory_order_acquire) >> detail::kHoldShift;
  return (holds & (kPaused | kDelayed)) != 0;
}

// The same, but false already while the last of these holds is being ended.
inline bool stays_paused() noexcept {
  const std::uint64_t ending = detail::holds_ending;
  return (detail::switches >> detail::kHoldShift & ~ending & (kPaused | kDelayed)) != 0;
}

// From the collector's exit handler on. The runtime's destructors may run at any moment, so work
// that is launched now cannot be timed. Count it here instead.
inline bool exiting() noexcept { return detail::exiting.load(std::memory_order_relaxed); }
inline LossCounter launched_during_exit{loss::kLaunchedDuringExit};

// When this session was told to stop, or the exit began; INT64_MAX until then.
inline std::int64_t stopping_since_ns() noexcept { return detail::stopping_since; }

}  // namespace wavespan::state

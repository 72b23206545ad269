// A session is one recording: it opens a capture, switches services on, and closes both again.
// Without one the collector is dormant, and only tracks agents, queues and code objects.
//
// Every function may be called from any thread, but start(), stop() and status() not from a
// service's hook.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "session/categories.h"
#include "session/settings.h"

namespace wavespan::session {

// Call it on the first sign that the process uses a GPU or markers. The first call starts the
// session that the environment asks for or, with WAVESPAN_DORMANT, calls control::start(). Later
// calls cost one load.
inline void activate() noexcept;
// The same at a marker, which also starts a session in the forked child of a GPU process.
inline void activate_for_marker() noexcept;

// The WAVESPAN_ variables, as they were when the collector first looked.
const Settings& environment();

// Whether a session of this process has, or may later have, any of these categories: a dormant
// process may be asked for anything. Hooks for what is never needed are not installed.
bool may_need(Categories any) noexcept;

// Returns why it could not, or else nothing. It fails while another session runs.
std::string start(const Settings& settings) noexcept;
// Collects what has finished, within a bounded time, and closes the capture.
void stop() noexcept;

// Why a session records nothing for now. It records while none of them holds.
enum Hold : std::uint8_t { kPaused = 1, kDelayed = 2, kStarting = 4, kStopping = 8 };
// These do not nest, and are cheap.
void pause(Hold reason = kPaused) noexcept;
void resume(Hold reason = kPaused) noexcept;
// When this session was told to stop; INT64_MAX until then.
std::int64_t stopping_since_ns() noexcept;

struct Status {
  bool running = false;
  bool paused = false;
  bool runtime_loaded = false;  // the HSA runtime is initialised and hooked
  std::string output;           // the capture's folder, while running
  std::string categories;       // a comma list, while running
  std::string kernel_source;    // `queues` or `hip`; empty until the runtime is loaded
};
Status status();

namespace detail {
inline std::atomic<bool> activated{false};
inline std::atomic<bool> awaits_marker{false};
// The enabled categories, and above them a bit for each Hold: one load answers every question.
inline std::atomic<std::uint64_t> switches{0};
inline constexpr unsigned kHoldShift = 32;
void activate_once() noexcept;
void activate_orphan() noexcept;
}  // namespace detail

// Whether the running session has any of these categories, paused or not.
inline bool enabled(Categories any) noexcept {
  return (detail::switches.load(std::memory_order_acquire) & any) != 0;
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

inline void activate() noexcept {
  if (!detail::activated.load(std::memory_order_acquire)) detail::activate_once();
}

inline void activate_for_marker() noexcept {
  activate();
  if (detail::awaits_marker.load(std::memory_order_acquire)) detail::activate_orphan();
}

}  // namespace wavespan::session

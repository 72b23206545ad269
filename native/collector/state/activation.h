// The collector starts nothing when it is loaded, as most processes that inherit it use no GPU.
#pragma once

#include <atomic>
#include <cstdint>

namespace wavespan::state {

namespace detail {
enum class Occasion : std::uint8_t { kFirstUse, kMarkerInForkedWorker };
// The one way up to the session, which defines it. It is a constant, so that it already works in
// the constructors of libraries that start before ours.
extern void (*const activate)(Occasion) noexcept;

inline std::atomic<bool> activated{false};
inline std::atomic<bool> awaits_marker{false};
}  // namespace detail

// Call it on the first sign that the process uses a GPU or markers. The first call starts the
// session that the environment asks for or, with WAVESPAN_DORMANT, opens the control socket. Later
// calls cost one load.
inline void activate() noexcept {
  if (!detail::activated.load(std::memory_order_acquire)) {
    detail::activate(detail::Occasion::kFirstUse);
  }
}

// The same at a marker, which also starts a session in the forked child of a GPU process.
inline void activate_for_marker() noexcept {
  activate();
  if (detail::awaits_marker.load(std::memory_order_acquire)) {
    detail::activate(detail::Occasion::kMarkerInForkedWorker);
  }
}

}  // namespace wavespan::state

// The capture that this process is writing. All that is handed to it is in a shared file mapping
// or a file when the call returns, so it survives any death of the process.
//
// Every function may be called from any thread at any time. With no capture open they do nothing.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace wavespan::capture {

struct Options {
  std::string directory;           // created if missing
  std::string spool_directory;     // where raw blocks go instead, if it exists
  std::uint64_t ring_bytes = 0;    // if not 0, keep only the newest raw blocks that fit in this
  std::uint64_t buffer_bytes = 0;  // without a ring: most raw bytes that may wait for the packer,
                                   // beyond which new records are dropped; 0 is no limit
  bool (*is_paused)() noexcept = nullptr;  // asked at each heartbeat, for readers to see
  // False where seccomp filters were checked only for the system calls that recording needs.
  bool may_cache_zeros = true;
};

// Begins a capture, with its clock pairs. On failure it warns and returns false.
bool open(const Options& options) noexcept;
// Ends it in an orderly way. Pending rows that are still set count as unfinished.
void close() noexcept;
// For the three pthread_atfork handlers. The child lets go of the capture without touching it.
void before_fork() noexcept;
void after_fork_in_parent() noexcept;
void after_fork_in_child() noexcept;

// Outside this folder, use generation().
inline std::atomic<std::uint32_t> open_generation{0};

// Different for each capture that this process opens, and 0 while none is open. Compare it with a
// saved value to describe something once per capture.
inline std::uint32_t generation() noexcept {
  return open_generation.load(std::memory_order_acquire);
}

// For what each capture is told once, by whichever thread comes first.
class OncePerCapture {
 public:
  bool first() noexcept {
    const std::uint32_t now = generation();
    return done_in_.load(std::memory_order_relaxed) != now && done_in_.exchange(now) != now;
  }

 private:
  std::atomic<std::uint32_t> done_in_{0};
};

}  // namespace wavespan::capture

#include "capture/catalogue.h"  // describe, describe_always, intern_name, note, set_property
#include "capture/pending.h"    // reserve_pending
#include "capture/rows.h"       // write
#include "support/loss.h"       // LossCounter

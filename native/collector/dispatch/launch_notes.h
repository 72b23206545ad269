// Under backlog, a packet reaches the interceptor later and on another thread. So the launching
// thread leaves a note for each ring slot when it reserves the slot.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "context/launch_context.h"
#include "hsa/abi.h"

namespace wavespan {

inline constexpr Categories kDispatchCategories = category::kKernel | category::kPcSample;

class LaunchNotes {
 public:
  // The index of a packet that was never in the ring.
  static constexpr std::uint64_t kNoIndex = std::uint64_t{1} << 62;

  // Hooks the functions that move a queue's write index.
  static void patch_runtime();

  // Notes are written for the queue from now until stop_listening().
  explicit LaunchNotes(const hsa::Queue& queue);
  ~LaunchNotes();
  LaunchNotes(const LaunchNotes&) = delete;
  LaunchNotes& operator=(const LaunchNotes&) = delete;
  void stop_listening() noexcept;

  // On the launching thread.
  void write(std::uint64_t first_index, std::uint64_t count) noexcept;

  // Null if the packet was launched while its thread's work was not to be recorded. One without a
  // note, whose producer moved the index by itself, goes by the session's present state, and its
  // launch is empty. The answer is valid until the packet counts as read.
  [[nodiscard]] const Launch* launch_of(std::uint64_t index) const noexcept {
    static constexpr Launch kUnknown;
    const Note* note = &recent_[index % kRecent];
    std::uint64_t tag = note->tag.load(std::memory_order_acquire);
    if ((tag & ~kWanted) != tag_of(index)) {
      note = &backlog_[index & (backlog_size_ - 1)];
      tag = note->tag.load(std::memory_order_acquire);
    }
    if ((tag & ~kWanted) == tag_of(index)) return (tag & kWanted) != 0 ? &note->launch : nullptr;
    return context::wanted(kDispatchCategories) ? &kUnknown : nullptr;
  }

  // The interceptor is done with the packets below this index, so their notes' places are free.
  [[nodiscard]] std::uint64_t read_below() const noexcept {
    return read_below_.load(std::memory_order_acquire);
  }
  void set_read_below(std::uint64_t index) noexcept {
    read_below_.store(index, std::memory_order_release);
  }

 private:
  struct Note {
    std::atomic<std::uint64_t> tag;
    Launch launch;
  };
  static constexpr std::uint64_t kWanted = 1;
  static constexpr std::size_t kRecent = 128;

  static std::uint64_t tag_of(std::uint64_t index) noexcept { return (index + 1) << 1; }

  Note* place_for(std::uint64_t index) noexcept;

  const hsa::Queue& queue_;
  std::atomic<std::uint64_t> read_below_{0};
  // Twice the ring, as producers reserve slots before they are free. Mostly untouched pages.
  std::size_t backlog_size_;
  Note* backlog_;
  // Without backlog only these few are used, and they stay in the cache.
  std::array<Note, kRecent> recent_{};
};

}  // namespace wavespan

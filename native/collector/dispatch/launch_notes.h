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

  // Whether the packet was launched while its thread's work was to be recorded. One without a note,
  // whose producer moved the index by itself, goes by the session's present state.
  [[nodiscard]] bool wanted(std::uint64_t index) noexcept {
    const Note* note = find(index);
    return note != nullptr ? (note->tag.load(std::memory_order_relaxed) & kWanted) != 0
                           : context::wanted(kDispatchCategories);
  }

  // For a wanted packet, which is not wanted again.
  Launch take(std::uint64_t index) noexcept {
    Note* note = find(index);
    if (note == nullptr) return {0, 0, boot_ns(), {}, 0, 0, 0};
    const Launch launch = note->launch;
    note->tag.store(tag_of(index), std::memory_order_release);
    return launch;
  }

 private:
  struct Note {
    std::atomic<std::uint64_t> tag;
    Launch launch;
  };
  static constexpr std::uint64_t kWanted = 1;
  static constexpr std::size_t kRecent = 128;

  static std::uint64_t tag_of(std::uint64_t index) noexcept { return (index + 1) << 1; }

  Note* find(std::uint64_t index) noexcept {
    const auto is_for_index = [&](const Note& note) {
      return (note.tag.load(std::memory_order_acquire) & ~kWanted) == tag_of(index);
    };
    if (Note& note = recent_[index % kRecent]; is_for_index(note)) return &note;
    Note& note = backlog_[index & (backlog_size_ - 1)];
    return is_for_index(note) ? &note : nullptr;
  }

  const hsa::Queue& queue_;
  // Without backlog only these few are used, and they stay in the cache.
  std::array<Note, kRecent> recent_{};
  // Twice the ring, as producers reserve slots before they are free. Mostly untouched pages.
  std::size_t backlog_size_;
  Note* backlog_;
};

}  // namespace wavespan

// The blocks of the `rows` file: it grows by mapped segments, and packed blocks are used again.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "capture/format.h"

namespace wavespan::capture {

struct Block {
  BlockState* state = nullptr;
  char* bytes = nullptr;
  bool offered = false;   // ready for a writer, or being filled by one
  bool resident = false;  // its pages are mapped in
};

class BlockPool {
 public:
  // Takes its size limit from the header, and fills in the block size.
  BlockPool(std::string path, SpoolHeader& header);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  // An empty block, now numbered and of this kind, or null if there is no room.
  Block* take(std::uint16_t kind) noexcept;
  static void seal(const Block& block) noexcept;
  // Counts records for which take() gave no block, under the reason why.
  void count_dropped(std::size_t records) const noexcept;

  // Makes blocks ready for take(). This is the part that makes system calls.
  bool refill();
  // For when the file is gone: gives out no more blocks.
  void abandon() noexcept { abandoned_ = true; }

  [[nodiscard]] std::size_t block_bytes() const noexcept { return block_bytes_; }

 private:
  enum class Shortage : std::uint8_t { kNone, kLimit, kDisk };
  static constexpr std::size_t kMostReady = 128;

  [[nodiscard]] std::size_t segment_bytes() const noexcept;
  Block* take_ready() noexcept;
  void refill_locked();
  std::vector<Block*> unused_blocks(std::size_t wanted);
  Shortage add_segment();
  void add_oldest(std::vector<Block*>& blocks, std::size_t wanted);
  void offer(Block& block);

  const std::string path_;
  SpoolHeader& header_;
  const std::size_t block_bytes_;
  const std::size_t most_blocks_;

  std::array<std::atomic<Block*>, kMostReady> ready_{};
  std::atomic<std::ptrdiff_t> ready_count_{0};
  std::atomic<std::ptrdiff_t> ready_target_{4};
  std::atomic<std::uint64_t> last_number_{0};
  std::atomic<Shortage> shortage_{Shortage::kNone};
  std::atomic<bool> abandoned_{false};

  std::mutex mutex_;  // guards the rest
  std::deque<Block> blocks_;
  std::vector<void*> segments_;
};

// The open capture's pool. Writers may use it between seeing a generation and going idle.
inline std::atomic<BlockPool*> open_pool{nullptr};

}  // namespace wavespan::capture

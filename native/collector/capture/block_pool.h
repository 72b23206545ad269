// The blocks of the `rows` file: it grows as they are needed, and packed blocks are used again.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "capture/format.h"
#include "capture/shortage.h"

namespace wavespan::capture {

struct Block {
  BlockState* state = nullptr;
  char* bytes = nullptr;
  std::size_t size = 0;   // of `bytes`
  bool offered = false;   // ready for a writer, or being filled by one
  bool resident = false;  // its pages are mapped in
};

class BlockPool {
 public:
  // Takes its size limit from the header, and fills in the block size.
  BlockPool(std::string path, SpoolHeader& header, bool may_cache_zeros);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  // Makes the first block. It is a single page, as many processes record next to nothing.
  bool open();

  // An empty block of at least `bytes`, now numbered and of this kind, or null if there is no room.
  Block* take(std::uint16_t kind, std::size_t bytes) noexcept;
  void seal(const Block& block) noexcept;
  // Why take() last gave no block.
  [[nodiscard]] Shortage shortage() const noexcept { return last_shortage_; }

  // Makes blocks ready for take(). This is the part that makes system calls. False if writers keep
  // so many blocks open that they should seal them.
  bool refill() noexcept;
  // For when the file is gone: gives out no more blocks.
  void abandon() noexcept;

  [[nodiscard]] std::size_t block_bytes() const noexcept { return block_bytes_; }
  [[nodiscard]] std::size_t most_blocks() const noexcept { return most_blocks_; }
  // What keeps the file below its size limit, if anything does.
  [[nodiscard]] Shortage obstacle() const noexcept { return obstacle_; }

 private:
  static constexpr std::size_t kMostReady = 128;

  [[nodiscard]] std::size_t segment_bytes() const noexcept;
  [[nodiscard]] std::size_t capacity() const noexcept;
  [[nodiscard]] std::size_t missing() const noexcept;
  Block* take_ready() noexcept;
  std::optional<Shortage> try_refill() noexcept;
  Block* wait_for_ready() noexcept;
  Shortage refill_locked() noexcept;
  void offer_unused() noexcept;
  void offer_oldest() noexcept;
  [[nodiscard]] bool is_spare(const Block& block) const noexcept;
  void offer(Block& block) noexcept;
  Shortage grow() noexcept;
  Shortage add_blocks(std::size_t count, std::size_t bytes_each) noexcept;

  const std::string path_;
  SpoolHeader& header_;
  const std::uint64_t limit_bytes_;
  const std::size_t block_bytes_;
  const std::size_t most_blocks_;
  const bool may_cache_zeros_;

  std::atomic<Block*> first_{nullptr};  // until it is taken
  std::array<std::atomic<Block*>, kMostReady> ready_{};
  std::atomic<std::size_t> ready_count_{0};
  std::atomic<std::size_t> ready_target_{0};
  std::atomic<std::size_t> open_blocks_{0};
  std::atomic<std::uint64_t> last_number_{0};
  std::atomic<Shortage> last_shortage_{kNoShortage};
  std::atomic<Shortage> obstacle_{kNoShortage};
  std::atomic<std::int64_t> retry_at_{0};  // ns, boot clock
  std::atomic<bool> stalled_{false};
  std::atomic<bool> abandoned_{false};

  std::mutex mutex_;  // guards the rest
  std::deque<Block> blocks_;
  std::vector<char*> segments_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t offers_ = 0;
};

// The open capture's pool. Writers may use it between seeing a generation and going idle.
inline std::atomic<BlockPool*> open_pool{nullptr};

}  // namespace wavespan::capture

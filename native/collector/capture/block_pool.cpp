#include "capture/block_pool.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <utility>

#include "capture/files.h"
#include "capture/parts.h"
#include "support/clock.h"
#include "support/loss.h"
#include "support/undisturbed.h"

namespace wavespan::capture {
namespace {

constexpr std::size_t kLargestBlockBytes = std::size_t{64} << 10;
// 64 GiB. Each segment is a mapping, and the application needs most of the 65,530 allowed.
constexpr std::size_t kMostSegments = 16384;
// Full blocks past the first 24 MiB leave our resident set, and stay in the page cache.
constexpr std::size_t kResidentBlocks = 384;
constexpr std::int64_t kLongestStallNs = 200'000'000;

LossCounter buffer_full{loss::kBufferFull};
LossCounter disk_full{loss::kDiskFull};

// A small limit gets small blocks, since each thread holds one per kind.
std::size_t block_bytes_for(std::uint64_t limit) {
  std::size_t bytes = kLargestBlockBytes;
  while (limit != 0 && bytes > kPageBytes && limit < bytes * kBlocksPerSegment * 8) bytes /= 2;
  return bytes;
}

bool is_sealed(const Block& block) {
  const std::uint64_t number = block.state->number.load(std::memory_order_relaxed);
  return number != 0 && block.state->sealed_number.load(std::memory_order_acquire) == number;
}

}  // namespace

BlockPool::BlockPool(std::string path, SpoolHeader& header)
    : path_(std::move(path)),
      header_(header),
      block_bytes_(block_bytes_for(header.limit_bytes)),
      most_blocks_(
          kBlocksPerSegment *
          (header.limit_bytes == 0
               ? kMostSegments
               : std::clamp<std::size_t>(header.limit_bytes / segment_bytes(), 1, kMostSegments))) {
  header.block_bytes = static_cast<std::uint32_t>(block_bytes_);
}

BlockPool::~BlockPool() {
  for (void* segment : segments_) munmap(segment, segment_bytes());
}

std::size_t BlockPool::segment_bytes() const noexcept {
  return kPageBytes + (kBlocksPerSegment * block_bytes_);
}

Block* BlockPool::take_ready() noexcept {
  for (auto& place : ready_) {
    if (place.load(std::memory_order_relaxed) == nullptr) continue;
    if (Block* block = place.exchange(nullptr, std::memory_order_acquire)) {
      if (--ready_count_ == ready_target_ / 2) wake_housekeeper();
      return block;
    }
  }
  return nullptr;
}

Block* BlockPool::take(std::uint16_t kind) noexcept {
  if (ready_count_ <= 0 && (shortage_ != Shortage::kNone || abandoned_)) return nullptr;
  Block* block = take_ready();
  // Our thread is behind. A short stall is better than a loss, but a stuck disk gets no more.
  const int application_errno = errno;
  const std::int64_t deadline = block != nullptr ? 0 : boot_ns() + kLongestStallNs;
  while (block == nullptr && shortage_ == Shortage::kNone && !abandoned_) {
    if (const UndisturbedLock lock(mutex_, std::try_to_lock); lock) {
      try {
        refill_locked();
      } catch (const std::exception&) {
        shortage_ = Shortage::kLimit;
      }
    } else if (boot_ns() > deadline) {
      shortage_ = Shortage::kLimit;
    } else {
      sched_yield();
    }
    block = take_ready();
  }
  errno = application_errno;
  if (block == nullptr) return nullptr;
  block->state->kind.store(kind, std::memory_order_relaxed);
  block->state->number.store(++last_number_, std::memory_order_release);
  return block;
}

void BlockPool::seal(const Block& block) noexcept {
  BlockState& state = *block.state;
  state.sealed_at.store(boot_ns(), std::memory_order_relaxed);
  state.sealed_number.store(state.number.load(std::memory_order_relaxed),
                            std::memory_order_release);
}

void BlockPool::count_dropped(std::size_t records) const noexcept {
  (shortage_ == Shortage::kDisk ? disk_full : buffer_full).add(records);
}

bool BlockPool::refill() {
  const std::lock_guard lock(mutex_);
  if (!abandoned_) refill_locked();
  return !blocks_.empty();
}

void BlockPool::refill_locked() {
  // A ready block holds no data, so a ring keeps at most an eighth of its blocks ready.
  const auto most = static_cast<std::ptrdiff_t>(std::min(kMostReady, most_blocks_ / 8));
  if (!blocks_.empty() && ready_count_ <= ready_target_ / 2) {
    ready_target_ = std::min(ready_target_ * 2, most);
  }
  const std::ptrdiff_t missing = ready_target_ - ready_count_;
  Shortage shortage = Shortage::kNone;
  if (missing > 0) {
    const auto wanted = static_cast<std::size_t>(missing);
    std::vector<Block*> blocks = unused_blocks(wanted);
    while (blocks.size() < wanted && (shortage = add_segment()) == Shortage::kNone) {
      blocks = unused_blocks(wanted);
    }
    if (header_.is_ring != 0) add_oldest(blocks, wanted);
    for (Block* block : blocks) offer(*block);
    if (!blocks.empty()) shortage = Shortage::kNone;
  }
  shortage_ = shortage;
}

// The first blocks that are fresh or packed. Also notes which have been filled since last time.
std::vector<Block*> BlockPool::unused_blocks(std::size_t wanted) {
  std::vector<Block*> unused;
  std::size_t index = 0;
  for (Block& block : blocks_) {
    if (block.offered && is_sealed(block)) {
      block.offered = false;
      block.resident = index < kResidentBlocks;
      if (!block.resident) madvise(block.bytes, block_bytes_, MADV_DONTNEED);
    }
    if (!block.offered && unused.size() < wanted &&
        block.state->packed_number.load() == block.state->number.load()) {
      unused.push_back(&block);
    }
    ++index;
  }
  return unused;
}

BlockPool::Shortage BlockPool::add_segment() {
  if (blocks_.size() >= most_blocks_) return Shortage::kLimit;
  void* segment = map_file(path_, segments_.size() * segment_bytes(), segment_bytes(), nullptr);
  if (segment == nullptr) {
    if (errno != ENOENT && !blocks_.empty()) warn_no_room(path_);
    return Shortage::kDisk;
  }
  madvise(segment, segment_bytes(), MADV_DONTFORK);
  madvise(segment, segment_bytes(), MADV_RANDOM);  // no read-ahead: there is nothing to read
  segments_.push_back(segment);
  auto* states = static_cast<BlockState*>(segment);
  char* first = static_cast<char*>(segment) + kPageBytes;
  for (std::size_t index = 0; index < kBlocksPerSegment; ++index) {
    blocks_.push_back({states + index, first + (index * block_bytes_)});
  }
  return Shortage::kNone;
}

// Readers count the rows that this overwrites, from each block's `rows_ever`.
void BlockPool::add_oldest(std::vector<Block*>& blocks, std::size_t wanted) {
  if (blocks.size() >= wanted) return;
  std::vector<Block*> full;
  for (Block& block : blocks_) {
    if (!block.offered && std::find(blocks.begin(), blocks.end(), &block) == blocks.end()) {
      full.push_back(&block);
    }
  }
  const auto count = static_cast<std::ptrdiff_t>(std::min(wanted - blocks.size(), full.size()));
  std::partial_sort(full.begin(), full.begin() + count, full.end(), [](Block* left, Block* right) {
    return left->state->sealed_at < right->state->sealed_at;
  });
  blocks.insert(blocks.end(), full.begin(), full.begin() + count);
  if (count > 0) header_.overwritten_until = blocks.back()->state->sealed_at.load();
}

void BlockPool::offer(Block& block) {
  BlockState& state = *block.state;
  state.number = 0;  // first, so that a reader sees that its copy is stale
  state.rows_before = state.rows_ever.load();
  if (!block.resident) prefault(block.bytes, block_bytes_);
  block.resident = true;
  block.offered = true;
  // There is a free place, since `ready_count_` never understates how many are taken up.
  for (auto& place : ready_) {
    if (place.load(std::memory_order_relaxed) == nullptr) {
      ++ready_count_;
      place.store(&block, std::memory_order_release);
      return;
    }
  }
}

}  // namespace wavespan::capture

#include "capture/block_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <utility>

#include "capture/files.h"
#include "capture/parts.h"
#include "capture/patience.h"
#include "support/clock.h"
#include "support/undisturbed.h"

namespace wavespan::capture {
namespace {

constexpr std::size_t kLargestBlockBytes = std::size_t{64} << 10;
// 64 GiB. Each segment is a mapping, and the application needs most of the 65,530 allowed.
constexpr std::size_t kMostSegments = 16384;
// Full blocks past the first 24 MiB leave our resident set, and stay in the page cache.
constexpr std::size_t kResidentBlocks = 384;
constexpr std::int64_t kRetryNs = 20'000'000;

// A small limit gets small blocks, since each writer holds one per kind.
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

BlockPool::BlockPool(std::string path, SpoolHeader& header, bool may_cache_zeros)
    : path_(std::move(path)),
      header_(header),
      limit_bytes_(header.limit_bytes),
      block_bytes_(block_bytes_for(limit_bytes_)),
      most_blocks_(kBlocksPerSegment *
                   (limit_bytes_ == 0 ? kMostSegments
                                      : std::clamp<std::size_t>(limit_bytes_ / segment_bytes(), 1,
                                                                kMostSegments))),
      may_cache_zeros_(may_cache_zeros) {
  header.block_bytes = static_cast<std::uint32_t>(block_bytes_);
}

BlockPool::~BlockPool() {
  for (char* segment : segments_) munmap(segment, segment_bytes());
}

bool BlockPool::open() {
  errno = add_blocks(1, kPageBytes);
  if (errno != kNoShortage) return false;
  blocks_.front().offered = true;
  first_ = &blocks_.front();
  return true;
}

void BlockPool::abandon() noexcept {
  last_shortage_ = ENOENT;
  abandoned_ = true;
}

std::size_t BlockPool::segment_bytes() const noexcept {
  return kPageBytes + (kBlocksPerSegment * block_bytes_);
}

std::size_t BlockPool::capacity() const noexcept {
  return obstacle_ != kNoShortage ? blocks_.size() : most_blocks_;
}

std::size_t BlockPool::missing() const noexcept {
  const std::size_t target = ready_target_;
  return target - std::min<std::size_t>(ready_count_, target);
}

Block* BlockPool::take_ready() noexcept {
  if (ready_count_ == 0) return nullptr;
  for (auto& place : ready_) {
    if (place.load(std::memory_order_relaxed) == nullptr) continue;
    if (Block* block = place.exchange(nullptr, std::memory_order_acquire)) {
      if (--ready_count_ == ready_target_ / 2) wake_housekeeper();
      return block;
    }
  }
  return nullptr;
}

std::optional<Shortage> BlockPool::try_refill() noexcept {
  const UndisturbedLock lock(mutex_, std::try_to_lock);
  if (!lock) return std::nullopt;
  ready_target_ = std::max<std::size_t>(ready_target_, 1);
  return refill_locked();
}

// Our thread is behind, so the writer does its work. A stuck disk gets to hold it up only once.
Block* BlockPool::wait_for_ready() noexcept {
  if (boot_ns() < retry_at_) return nullptr;
  Patience patience;
  Shortage shortage = kNoShortage;
  while (shortage == kNoShortage) {
    if (abandoned_) return nullptr;
    if (const std::optional<Shortage> found = try_refill()) {
      shortage = *found;
    } else if (stalled_ || !patience.nap(last_number_)) {
      stalled_ = true;
      shortage = kStalled;
    }
    if (Block* block = take_ready()) return block;
  }
  last_shortage_ = shortage;
  retry_at_ = boot_ns() + kRetryNs;
  warn_no_room(path_, shortage);
  return nullptr;
}

Block* BlockPool::take(std::uint16_t kind, std::size_t bytes) noexcept {
  Block* block = bytes <= kPageBytes && first_ != nullptr ? first_.exchange(nullptr) : nullptr;
  if (block == nullptr) block = take_ready();
  if (block == nullptr) {
    const int application_errno = errno;
    block = wait_for_ready();
    errno = application_errno;
  }
  if (block == nullptr) return nullptr;
  ++open_blocks_;
  block->state->kind.store(kind, std::memory_order_relaxed);
  block->state->number.store(++last_number_, std::memory_order_release);
  return block;
}

void BlockPool::seal(const Block& block) noexcept {
  BlockState& state = *block.state;
  const std::uint64_t rows = state.rows_ever - state.rows_before;
  state.sealed_at.store(boot_ns(), std::memory_order_relaxed);
  state.sealed_number.store(state.number.load(std::memory_order_relaxed),
                            std::memory_order_release);
  header_.tally.sealed_rows += rows;
  --open_blocks_;
}

bool BlockPool::refill() noexcept {
  const std::lock_guard lock(mutex_);
  if (!abandoned_ && ready_target_ != 0) refill_locked();
  return open_blocks_ * 4 <= capacity() * 3 || capacity() < kBlocksPerSegment / 4;
}

// Needs no memory unless the file grows, so blocks are used again whatever has run out.
Shortage BlockPool::refill_locked() noexcept {
  const auto set_target = [this](std::size_t wanted) {
    // A ready block holds no data, so a ring keeps at most an eighth of its blocks ready.
    ready_target_ = std::min(wanted, std::clamp<std::size_t>(capacity() / 8, 1, kMostReady));
  };
  if (ready_count_ <= ready_target_ / 2) set_target(ready_target_ * 2);
  const std::uint64_t offers_before = offers_;
  offer_unused();
  Shortage shortage = kNoShortage;
  // Bounded, as writers may take blocks as fast as they come.
  for (int round = 0; round < 4 && missing() > 0 && shortage == kNoShortage; ++round) {
    shortage = grow();
  }
  set_target(ready_target_);
  const bool is_short = shortage != kNoShortage && missing() > 0;
  if (is_short && header_.is_ring != 0) offer_oldest();
  stalled_ = false;
  return is_short && offers_ == offers_before ? shortage : kNoShortage;
}

// Offers the first blocks that are packed. Also notes which have been filled since last time.
void BlockPool::offer_unused() noexcept {
  std::size_t index = 0;
  for (Block& block : blocks_) {
    if (block.offered && is_sealed(block)) {
      block.offered = false;
      block.resident = index < kResidentBlocks;
      if (!block.resident) madvise(block.bytes, block_bytes_, MADV_DONTNEED);
    }
    if (is_spare(block) && missing() > 0 &&
        block.state->packed_number.load() == block.state->number.load()) {
      offer(block);
    }
    ++index;
  }
}

// Readers count the rows that this overwrites, from each block's `rows_ever`.
void BlockPool::offer_oldest() noexcept {
  const auto is_older = [](const Block* left, const Block* right) {
    return left->state->sealed_at < right->state->sealed_at;
  };
  std::array<Block*, kMostReady + 1> oldest{};
  Block** end = oldest.data();
  Block** const most = end + missing();
  for (Block& block : blocks_) {
    if (!is_spare(block)) continue;
    *end++ = &block;
    std::push_heap(oldest.data(), end, is_older);
    if (end > most) std::pop_heap(oldest.data(), end--, is_older);
  }
  if (end == oldest.data()) return;
  header_.overwritten_until = oldest.front()->state->sealed_at.load();
  std::for_each(oldest.data(), end, [this](Block* block) { offer(*block); });
}

// The first block has its full size only once the file has grown past it.
bool BlockPool::is_spare(const Block& block) const noexcept {
  return !block.offered && blocks_.size() > 1;
}

void BlockPool::offer(Block& block) noexcept {
  // In this order, a reader can tell each step from damage.
  BlockState& state = *block.state;
  state.check = kNoRows;
  state.rows_before = state.rows_ever.load();
  state.number = 0;
  if (!block.resident) prefault(block.bytes, block_bytes_);
  ++offers_;
  block.size = block_bytes_;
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

// Offers new blocks, up to the end of a segment.
Shortage BlockPool::grow() noexcept {
  const std::size_t before = blocks_.size();
  if (before >= most_blocks_) return kAtSizeLimit;
  std::size_t count = std::min(missing(), kBlocksPerSegment - (before % kBlocksPerSegment));
  Shortage shortage = add_blocks(count, block_bytes_);
  while (shortage != kNoShortage && blocks_.size() == before && (count /= 2) > 0) {
    shortage = add_blocks(count, block_bytes_);
  }
  obstacle_ = shortage;
  // A packer goes by this, and so frees blocks sooner in a file that cannot grow.
  header_.limit_bytes = shortage == kNoShortage ? limit_bytes_ : file_bytes_;
  for (std::size_t index = before; index < blocks_.size(); ++index) offer(blocks_[index]);
  return shortage;
}

Shortage BlockPool::add_blocks(std::size_t count, std::size_t bytes_each) noexcept {
  const std::size_t first = blocks_.size() % kBlocksPerSegment;
  const std::size_t segment = blocks_.size() / kBlocksPerSegment;
  const std::uint64_t start = segment * segment_bytes();
  try {
    if (segment == segments_.size()) {
      if (segments_.capacity() == segment) segments_.reserve((2 * segment) + 1);
      void* mapping = map_file(path_, start, segment_bytes(), nullptr);
      if (mapping == nullptr) return errno;
      madvise(mapping, segment_bytes(), MADV_DONTFORK);
      madvise(mapping, segment_bytes(), MADV_RANDOM);  // no read-ahead: there is nothing to read
      segments_.push_back(static_cast<char*>(mapping));
    }
    char* const base = segments_.back();
    const std::uint64_t end = start + kPageBytes + (first * block_bytes_) + (count * bytes_each);
    if (end > file_bytes_) {
      if (!allocate(path_, file_bytes_, end - file_bytes_, base + (file_bytes_ - start))) {
        return errno;
      }
      if (may_cache_zeros_) cache_zeros(path_, file_bytes_, end - file_bytes_);
      file_bytes_ = end;
    }
    for (std::size_t index = first; index < first + count; ++index) {
      BlockState* state = reinterpret_cast<BlockState*>(base) + index;
      blocks_.push_back({state, base + kPageBytes + (index * block_bytes_), bytes_each});
      state->check = kNoRows;
      header_.tally.places = blocks_.size();
    }
    return kNoShortage;
  } catch (const std::exception&) {
    return ENOMEM;
  }
}

}  // namespace wavespan::capture

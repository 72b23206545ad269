#include "capture/rows.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "capture/block_pool.h"
#include "capture/checksum.h"
#include "capture/parts.h"
#include "capture/patience.h"
#include "support/clock.h"
#include "support/loss.h"
#include "support/prefetch.h"
#include "support/spin_lock.h"

namespace wavespan::capture {
namespace {

constexpr std::size_t kKinds = 64;
constexpr std::uint32_t kMostWriters = 64;
constexpr std::size_t kLongestTextBytes = std::size_t{16} << 10;

LossCounter text_shortened{loss::kTextShortened};
LossCounter writer_unavailable{loss::kWriterUnavailable};

// Rows fill a block from its start, and their texts from its end.
struct OpenBlock {
  const Block* block = nullptr;
  char* next_row = nullptr;
  char* first_text = nullptr;
  std::uint64_t rows = 0;
  Checksum checksum;

  [[nodiscard]] std::size_t used() const { return next_row - block->bytes; }
  [[nodiscard]] std::size_t room() const { return first_text - next_row; }

  // For rows that are in place, and in the checksum.
  void commit(std::size_t count, std::size_t row_size) {
    next_row += count * row_size;
    rows += count;
    // One store commits the rows with their checksum, so no death can part them.
    BlockState& state = *block->state;
    state.check.store(rows << kCheckedRowsShift | checksum.value(rows), std::memory_order_release);
    state.rows_ever.store(state.rows_ever.load(std::memory_order_relaxed) + count,
                          std::memory_order_release);
  }

  // The coming rows' memory is fresh, and a launch's next lock would wait for a store that missed.
  template <std::size_t kBytes>
  void prefetch() const {
    prefetch_to_write<kBytes, 128>(next_row);
  }

  void seal(BlockPool& pool) {
    if (block != nullptr) pool.seal(*block);
    *this = {};
  }
};

// A set of open blocks. Threads share these, so idle and ended threads hold nothing. A thread moves
// to the next writer when it finds its own in use, so busy threads soon have one each.
struct alignas(64) Writer {
  SpinLock lock;
  std::uint32_t generation = 0;
  std::array<OpenBlock, kKinds> open{};
};

std::array<Writer, kMostWriters> all_writers;
std::atomic<std::uint32_t> writers_allowed{1};
std::atomic<std::uint32_t> writers_ever_used{1};
std::atomic<std::uint64_t> writer_changes{0};
std::atomic<bool> writers_stalled{false};
[[gnu::tls_model("initial-exec")]] thread_local std::uint32_t own_writer = 0;

Writer* lock_any_writer() {
  const std::uint32_t allowed = writers_allowed;
  for (std::uint32_t step = 1; step <= allowed; ++step) {
    const std::uint32_t index = (own_writer + step) % allowed;
    for (std::uint32_t used = writers_ever_used; used <= index;) {
      if (writers_ever_used.compare_exchange_weak(used, index + 1)) break;
    }
    if (all_writers[index].lock.try_lock()) {
      own_writer = index;
      ++writer_changes;
      return &all_writers[index];
    }
  }
  return nullptr;
}

// Null once it has counted the records as lost.
[[gnu::cold, gnu::noinline]] Writer* lock_another_writer(std::size_t records) {
  Writer* writer = lock_any_writer();
  // A signal handler that has interrupted this thread's own write cannot wait for that.
  if (writer == nullptr && all_writers[own_writer].lock.held_by_this_thread()) {
    writer_unavailable.add(records);
    return nullptr;
  }
  for (Patience patience; writer == nullptr && !writers_stalled && patience.nap(writer_changes);) {
    writer = lock_any_writer();
  }
  writers_stalled = writer == nullptr;
  if (writer == nullptr) count_dropped(kStalled, records);
  return writer;
}

[[gnu::noinline]] bool replace_block(OpenBlock& open, std::uint16_t kind, std::size_t bytes,
                                     BlockPool& pool) {
  open.seal(pool);
  open.block = pool.take(kind, bytes);
  if (open.block == nullptr) return false;
  open.next_row = open.block->bytes;
  open.first_text = open.block->bytes + open.block->size;
  open.checksum = {open.block->state->number, open.block->state->rows_before, kind};
  return true;
}

// Runs `use(pool)` if a capture is open, and unlocks the writer, which has held off close().
template <class Use>
void use_and_unlock(Writer& writer, Use use) {
  if (const std::uint32_t generation = open_generation.load(); generation != 0) {
    if (writer.generation != generation) {
      writer.open = {};
      writer.generation = generation;
    }
    use(*open_pool.load(std::memory_order_relaxed));
  }
  writer.lock.unlock();
}

// Runs `fill(open block, pool)`.
template <class Fill>
void with_open_block(std::uint16_t kind, std::size_t records, Fill fill) {
  if (open_generation.load(std::memory_order_relaxed) == 0) return;
  if (kind >= kKinds) return writer_unavailable.add(records);
  Writer* writer = &all_writers[own_writer];
  if (!writer->lock.try_lock()) writer = lock_another_writer(records);
  if (writer == nullptr) return;
  use_and_unlock(*writer, [&](BlockPool& pool) { fill(writer->open[kind], pool); });
}

// Runs `copy(open block, rows, count)` for as many as fit into each block.
template <class Copy>
void add_rows(std::uint16_t kind, const void* rows, std::size_t size, std::size_t count,
              Copy copy) {
  with_open_block(kind, count, [&](OpenBlock& open, BlockPool& pool) {
    const auto* next = static_cast<const char*>(rows);
    while (count > 0) {
      if (open.room() < size && !replace_block(open, kind, size, pool)) {
        count_dropped(pool.shortage(), count);
        return;
      }
      const std::size_t fitting = count * size <= open.room() ? count : open.room() / size;
      copy(open, next, fitting);
      open.commit(fitting, size);
      next += fitting * size;
      count -= fitting;
    }
    open.prefetch<128>();
  });
}

}  // namespace

void write_rows(std::uint16_t kind, const void* rows, std::size_t size,
                std::size_t count) noexcept {
  add_rows(kind, rows, size, count, [size](OpenBlock& open, const char* next, std::size_t fitting) {
    open.checksum.add_copy(open.block->bytes, open.used(), next, fitting * size);
  });
}

void write(const schema::Call& row) noexcept {
  Writer& writer = all_writers[own_writer];
  if (writer.lock.try_lock()) {
    OpenBlock& open = writer.open[schema::Call::kKind];
    const std::uint32_t generation = open_generation.load();
    const bool fits =
        generation != 0 && generation == writer.generation && open.room() >= sizeof row;
    if (fits) {
      open.checksum.add_copy<sizeof row>(open.block->bytes, open.used(),
                                         reinterpret_cast<const char*>(&row));
      open.commit(1, sizeof row);
      open.prefetch<sizeof row>();
    }
    writer.lock.unlock();
    if (fits) return;
  }
  write_rows(schema::Call::kKind, &row, sizeof row, 1);
}

void write_dispatches(const schema::Dispatch* rows, std::size_t count) noexcept {
  constexpr std::size_t kSize = sizeof *rows;
  add_rows(schema::Dispatch::kKind, rows, kSize, count,
           [](OpenBlock& open, const char* next, std::size_t fitting) {
             for (std::size_t at = 0; at < fitting * kSize; at += kSize) {
               prefetch_to_write<kSize, 8 * kSize>(open.next_row + at);
               open.checksum.add_copy<kSize>(open.block->bytes, open.used() + at, next + at);
             }
           });
}

void write_row_with_texts(std::uint16_t kind, const void* row, std::size_t size,
                          std::initializer_list<RowText> texts) noexcept {
  with_open_block(kind, 1, [&](OpenBlock& open, BlockPool& pool) {
    const std::size_t longest =
        std::min(kLongestTextBytes, (pool.block_bytes() - size) / (texts.size() + 1));
    std::size_t text_bytes = 0;
    bool shortened = false;
    for (const RowText& text : texts) {
      text_bytes += std::min(text.text.size(), longest);
      shortened |= text.text.size() > longest;
    }
    text_bytes = (text_bytes + 7) / 8 * 8;  // the checksum takes whole words
    if (open.room() < size + text_bytes && !replace_block(open, kind, size + text_bytes, pool)) {
      count_dropped(pool.shortage(), 1);
      return;
    }
    if (shortened) text_shortened.add();
    std::memcpy(open.next_row, row, size);
    char* next_text = open.first_text;
    for (const RowText& text : texts) {
      const std::size_t length = std::min(text.text.size(), longest);
      next_text -= length;
      text.text.copy(next_text, length);
      const schema::Text place{static_cast<std::uint32_t>(next_text - open.block->bytes),
                               static_cast<std::uint32_t>(length)};
      const auto field = reinterpret_cast<const char*>(text.field) - static_cast<const char*>(row);
      std::memcpy(open.next_row + field, &place, sizeof place);
    }
    open.first_text -= text_bytes;
    open.checksum.add(open.block->bytes, open.first_text - open.block->bytes, text_bytes);
    open.checksum.add(open.block->bytes, open.used(), size);
    open.commit(1, size);
  });
}

namespace writers {

void fit_into(std::size_t blocks) {
  writers_allowed = std::clamp<std::size_t>(blocks / 16, 1, kMostWriters);
}

void seal_open_blocks() {
  for (std::uint32_t index = 0; index < writers_ever_used; ++index) {
    Writer& writer = all_writers[index];
    if (!writer.lock.try_lock()) continue;
    use_and_unlock(writer, [&](BlockPool& pool) {
      for (OpenBlock& open : writer.open) open.seal(pool);
    });
  }
}

bool wait_until_idle(std::int64_t timeout_ns) {
  const std::int64_t deadline = boot_ns() + timeout_ns;
  for (std::uint32_t index = 0; index < writers_ever_used; ++index) {
    SpinLock& lock = all_writers[index].lock;
    if (!lock.lock_unless([&] { return boot_ns() > deadline; })) return false;
    lock.unlock();
  }
  return true;
}

void forget_after_fork() {
  for (std::uint32_t index = 0; index < writers_ever_used; ++index) {
    all_writers[index].lock.unlock();
  }
}

}  // namespace writers
}  // namespace wavespan::capture

#include "capture/rows.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "capture/block_pool.h"
#include "capture/parts.h"
#include "support/clock.h"
#include "support/loss.h"

namespace wavespan::capture {
namespace {

constexpr std::size_t kKinds = 64;
constexpr std::size_t kLongestTextBytes = std::size_t{16} << 10;

LossCounter text_shortened{loss::kTextShortened};
LossCounter writer_unavailable{loss::kWriterUnavailable};

// Rows fill a block from its start, and their texts from its end.
struct OpenBlock {
  const Block* block = nullptr;
  char* next_row = nullptr;
  char* first_text = nullptr;

  [[nodiscard]] std::size_t room() const { return first_text - next_row; }

  void commit(std::size_t rows, std::size_t row_size) {
    next_row += rows * row_size;
    auto& rows_ever = block->state->rows_ever;
    rows_ever.store(rows_ever.load(std::memory_order_relaxed) + rows, std::memory_order_release);
  }
};

// One thread's open blocks. When the thread ends, the next new one takes them over, so a stream of
// short-lived threads wastes nothing. Writers are never freed.
struct alignas(64) Writer {
  std::atomic<bool> busy{false};
  std::atomic<bool> owned{true};
  std::uint32_t generation = 0;
  Writer* next = nullptr;
  std::array<OpenBlock, kKinds> open{};
};

std::atomic<Writer*> all_writers{nullptr};
[[gnu::tls_model("initial-exec")]] thread_local Writer* own_writer = nullptr;
pthread_key_t thread_end_key;
pthread_once_t thread_end_once = PTHREAD_ONCE_INIT;
bool has_thread_end_key = false;

void release_writer(void* writer) {
  own_writer = nullptr;
  static_cast<Writer*>(writer)->owned.store(false, std::memory_order_release);
}

[[gnu::noinline]] Writer* adopt_writer() {
  Writer* writer = all_writers.load();
  while (writer != nullptr && writer->owned.exchange(true, std::memory_order_acquire)) {
    writer = writer->next;
  }
  if (writer == nullptr) {
    writer = new (std::nothrow) Writer;
    if (writer == nullptr) return nullptr;
    writer->next = all_writers.load();
    while (!all_writers.compare_exchange_weak(writer->next, writer)) {
    }
  }
  pthread_once(&thread_end_once, [] {
    has_thread_end_key = pthread_key_create(&thread_end_key, release_writer) == 0;
  });
  if (has_thread_end_key) pthread_setspecific(thread_end_key, writer);
  own_writer = writer;
  return writer;
}

[[gnu::noinline]] bool replace_block(OpenBlock& open, std::uint16_t kind, BlockPool& pool) {
  if (open.block != nullptr) BlockPool::seal(*open.block);
  open = {};
  open.block = pool.take(kind);
  if (open.block == nullptr) return false;
  open.next_row = open.block->bytes;
  open.first_text = open.block->bytes + pool.block_bytes();
  return true;
}

// Runs `fill(open block, pool)` while close() is held off.
template <class Fill>
void with_open_block(std::uint16_t kind, std::size_t records, Fill fill) {
  if (open_generation.load(std::memory_order_relaxed) == 0) return;
  Writer* writer = own_writer != nullptr ? own_writer : adopt_writer();
  // Already busy means that a signal handler has interrupted this thread's own write.
  if (writer == nullptr || kind >= kKinds || writer->busy.exchange(true)) {
    writer_unavailable.add(records);
    return;
  }
  if (const std::uint32_t generation = open_generation.load(); generation != 0) {
    if (writer->generation != generation) {
      writer->open = {};
      writer->generation = generation;
    }
    fill(writer->open[kind], *open_pool.load(std::memory_order_relaxed));
  }
  writer->busy.store(false, std::memory_order_release);
}

}  // namespace

void write_rows(std::uint16_t kind, const void* rows, std::size_t size,
                std::size_t count) noexcept {
  with_open_block(kind, count, [&](OpenBlock& open, BlockPool& pool) {
    const auto* next = static_cast<const char*>(rows);
    while (count > 0) {
      if (open.room() < size && !replace_block(open, kind, pool)) {
        pool.count_dropped(count);
        return;
      }
      const std::size_t fitting = count * size <= open.room() ? count : open.room() / size;
      std::memcpy(open.next_row, next, fitting * size);
      open.commit(fitting, size);
      next += fitting * size;
      count -= fitting;
    }
    // The next rows' memory is fresh, and a launch's first lock would wait for a store that missed.
    asm("prefetchw 128(%0); prefetchw 192(%0)" : : "r"(open.next_row));
  });
}

void write_row_with_texts(std::uint16_t kind, const void* row, std::size_t size,
                          std::initializer_list<RowText> texts) noexcept {
  with_open_block(kind, 1, [&](OpenBlock& open, BlockPool& pool) {
    const std::size_t longest =
        std::min(kLongestTextBytes, (pool.block_bytes() - size) / (texts.size() + 1));
    std::size_t needed = size;
    bool shortened = false;
    for (const RowText& text : texts) {
      needed += std::min(text.text.size(), longest);
      shortened |= text.text.size() > longest;
    }
    if (open.room() < needed && !replace_block(open, kind, pool)) {
      pool.count_dropped(1);
      return;
    }
    if (shortened) text_shortened.add();
    std::memcpy(open.next_row, row, size);
    for (const RowText& text : texts) {
      const std::size_t length = std::min(text.text.size(), longest);
      open.first_text -= length;
      text.text.copy(open.first_text, length);
      const schema::Text place{static_cast<std::uint32_t>(open.first_text - open.block->bytes),
                               static_cast<std::uint32_t>(length)};
      const auto field = reinterpret_cast<const char*>(text.field) - static_cast<const char*>(row);
      std::memcpy(open.next_row + field, &place, sizeof place);
    }
    open.commit(1, size);
  });
}

namespace writers {

bool wait_until_idle(std::int64_t timeout_ns) {
  const std::int64_t deadline = boot_ns() + timeout_ns;
  for (const Writer* writer = all_writers.load(); writer != nullptr; writer = writer->next) {
    while (writer->busy.load()) {
      if (writer == own_writer || boot_ns() > deadline) return false;
      sched_yield();
    }
  }
  return true;
}

void forget_after_fork() {
  for (Writer* writer = all_writers.load(); writer != nullptr; writer = writer->next) {
    writer->busy = false;
    writer->owned = writer == own_writer;
  }
}

}  // namespace writers
}  // namespace wavespan::capture

// The checksum of a spool's mapped files, as docs/capture-format.md describes it. Each word has its
// own weight, so a writer can add rows and texts in any order for a few cycles each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace wavespan::capture {

class Checksum {
 public:
  Checksum() = default;
  // For a block, so that its state is covered too.
  Checksum(std::uint64_t number, std::uint64_t rows_before, std::uint16_t kind) noexcept
      : sum_((((number * kMixer) + rows_before) * kMixer) + kind) {}

  // Both `offset` and `bytes` are multiples of 8.
  void add(const void* base, std::size_t offset, std::size_t bytes) noexcept {
    add_words(static_cast<const char*>(base) + offset, offset, bytes, [](auto...) {});
  }

  // The same for bytes that it copies there, which is quicker than copying and then adding.
  void add_copy(char* base, std::size_t offset, const char* source, std::size_t bytes) noexcept {
    add_words(source, offset, bytes, [target = base + offset](std::size_t at, std::uint64_t word) {
      std::memcpy(target + at, &word, sizeof word);
    });
  }

  // The same for one row, in two additions a word: `by_place` takes each word once for each
  // word before it.
  template <std::size_t kBytes>
  [[gnu::always_inline]] void add_copy(char* base, std::size_t offset,
                                       const char* source) noexcept {
    std::uint64_t later = 0;
    std::uint64_t by_place = 0;
#pragma GCC unroll 32
    for (std::size_t at = kBytes; at != 0;) {
      std::uint64_t word = 0;
      std::memcpy(&word, source + (at -= 8), sizeof word);
      by_place += later;
      later += word;
    }
    std::memcpy(base + offset, source, kBytes);
    sum_ += (later * ((offset / 4) + 1)) + (2 * by_place);
  }

  // It has 48 bits. A block's rows are part of it, since zeros add nothing to the sum.
  [[nodiscard]] std::uint64_t value(std::uint64_t rows = 0) const noexcept {
    return ((sum_ + rows) * kMixer) >> 16;
  }

 private:
  static constexpr std::uint64_t kMixer = 0x9E3779B97F4A7C15;

  template <class Visit>
  void add_words(const char* words, std::size_t offset, std::size_t bytes, Visit visit) noexcept {
    std::uint64_t sum = sum_;
    std::uint64_t weight = (offset / 4) + 1;
#pragma GCC unroll 2
    for (std::size_t at = 0; at < bytes; at += 8, weight += 2) {
      std::uint64_t word = 0;
      std::memcpy(&word, words + at, sizeof word);
      visit(at, word);
      sum += word * weight;
    }
    sum_ = sum;
  }

  std::uint64_t sum_ = 0;
};

}  // namespace wavespan::capture

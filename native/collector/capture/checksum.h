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
    const char* next = static_cast<const char*>(base) + offset;
    std::uint64_t sum = sum_;
    std::uint64_t weight = (offset / 4) + 1;
#pragma GCC unroll 2
    for (const char* end = next + bytes; next != end; next += 8, weight += 2) {
      std::uint64_t word = 0;
      std::memcpy(&word, next, sizeof word);
      sum += word * weight;
    }
    sum_ = sum;
  }

  // It has 48 bits. A block's rows are part of it, since zeros add nothing to the sum.
  [[nodiscard]] std::uint64_t value(std::uint64_t rows = 0) const noexcept {
    return ((sum_ + rows) * kMixer) >> 16;
  }

 private:
  static constexpr std::uint64_t kMixer = 0x9E3779B97F4A7C15;
  std::uint64_t sum_ = 0;
};

}  // namespace wavespan::capture

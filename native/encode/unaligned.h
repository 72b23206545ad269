// Arrow's buffers are aligned, but a raw row or a view into a mapped file need not be.
#pragma once

#include <cstdint>
#include <cstring>

namespace wavespan::encode {

template <typename T>
inline T load(const void* values, std::size_t row) {
  T value;
  std::memcpy(&value, static_cast<const char*>(values) + row * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
inline void store(void* values, std::size_t row, T value) {
  std::memcpy(static_cast<char*>(values) + row * sizeof(T), &value, sizeof(T));
}

// Calls `work` with a zero of the unsigned type that has 1, 2, 4 or 8 bytes.
template <typename Work>
inline auto with_unsigned(std::size_t width, Work work) {
  if (width == 8) return work(std::uint64_t{});
  if (width == 4) return work(std::uint32_t{});
  if (width == 2) return work(std::uint16_t{});
  return work(std::uint8_t{});
}

}  // namespace wavespan::encode

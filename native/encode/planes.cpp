// Turns a column into the byte planes that a capture compresses, and back. All arithmetic wraps.
#include <algorithm>
#include <cstdint>

#include "unaligned.h"
#include "vectors.h"

extern "C" {
#include "pack_api.h"
}

namespace wavespan::encode {
namespace {

template <typename T>
T zigzag(T step) {
  return static_cast<T>(step << 1U) ^ static_cast<T>(0 - (step >> (8 * sizeof(T) - 1)));
}

template <typename T>
T unzigzag(T small) {
  return static_cast<T>(small >> 1U) ^ static_cast<T>(0 - (small & 1U));
}

// `small_at` gives the number to store for each row but the first.
template <typename T, typename Small>
std::uint8_t split(T first, Small small_at, std::size_t rows, std::uint8_t* __restrict planes) {
  T bits = first;
  for (std::size_t row = 1; row < rows; ++row) bits |= small_at(row);
  std::uint8_t count = 0;
  for (; count < sizeof(T) && bits >> (8 * count) != 0; ++count, planes += rows) {
    planes[0] = first >> (8 * count);
    for (std::size_t row = 1; row < rows; ++row) planes[row] = small_at(row) >> (8 * count);
  }
  return count;
}

template <typename T>
WsPlanes to_planes(const void* values, std::size_t rows, bool differences, std::uint8_t* planes) {
  T base = load<T>(values, 0);
  std::uint8_t count = 0;
  if (differences) {
    const auto step = [=](std::size_t row) {
      return zigzag<T>(load<T>(values, row) - load<T>(values, row - 1));
    };
    count = split(T{}, step, rows, planes);
  } else {
    for (std::size_t row = 1; row < rows; ++row) base = std::min(base, load<T>(values, row));
    const auto above = [=](std::size_t row) { return static_cast<T>(load<T>(values, row) - base); };
    count = split(above(0), above, rows, planes);
  }
  return {base, count, sizeof(T), differences && count > 0};
}

template <typename T, std::size_t kCount = sizeof(T)>
void from_planes(WsPlanes form, const std::uint8_t* planes, std::size_t rows,
                 void* __restrict values) {
  if constexpr (kCount > 1) {
    if (form.count < kCount) return from_planes<T, kCount - 1>(form, planes, rows, values);
  }
  const auto small_at = [=](std::size_t row) {
    T small = 0;
    for (std::size_t plane = 0; plane < kCount; ++plane) {
      small |= static_cast<T>(planes[plane * rows + row]) << (8 * plane);
    }
    return small;
  };
  auto sum = static_cast<T>(form.base);
  if (form.differences) {
    for (std::size_t row = 0; row < rows; ++row) store(values, row, sum += unzigzag(small_at(row)));
  } else {
    for (std::size_t row = 0; row < rows; ++row) store<T>(values, row, sum + small_at(row));
  }
}

}  // namespace
}  // namespace wavespan::encode

using wavespan::encode::load;
using wavespan::encode::store;
using wavespan::encode::with_unsigned;

WsPlanes ws_to_planes(const void* values, size_t rows, uint8_t width, bool differences,
                      void* planes) {
  return with_unsigned(width, [=](auto zero) {
    auto* out = static_cast<std::uint8_t*>(planes);
    return wavespan::encode::to_planes<decltype(zero)>(values, rows, differences, out);
  });
}

WAVESPAN_WIDE_VECTORS void ws_from_planes(WsPlanes form, const void* planes, size_t rows,
                                          void* values) {
  with_unsigned(form.width, [=](auto zero) {
    const auto* in = static_cast<const std::uint8_t*>(planes);
    wavespan::encode::from_planes<decltype(zero)>(form, in, rows, values);
  });
}

void ws_fold_spans(void* starts, void* ends, size_t rows) {
  std::uint64_t before = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const auto start = load<std::uint64_t>(starts, row);
    const std::uint64_t length = load<std::uint64_t>(ends, row) - start;
    store(starts, row, start - before);
    store(ends, row, length);
    before += length;
  }
}

void ws_unfold_spans(void* starts, void* ends, size_t rows) {
  std::uint64_t before = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::uint64_t start = load<std::uint64_t>(starts, row) + before;
    const auto length = load<std::uint64_t>(ends, row);
    store(starts, row, start);
    store(ends, row, start + length);
    before += length;
  }
}

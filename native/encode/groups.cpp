// Rows are hashed and then compared a column at a time, in loops that know their type.
#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <vector>

extern "C" {
#include "groups_api.h"
}
#include "unaligned.h"
#include "vectors.h"

namespace wavespan::encode {
namespace {

constexpr std::size_t kHashedRows = 1024;  // at a time, so that they stay in the first cache
constexpr std::uint32_t kGoldenRatio = 0x9e3779b1;

struct Key {
  const void* values;
  std::size_t width;
};

std::vector<Key> varying_keys(const WsColumn* columns, std::size_t count, std::size_t rows) {
  std::vector<Key> keys;
  const auto add = [&](const void* values, std::size_t width) {
    const char* const second = static_cast<const char*>(values) + width;
    if (std::memcmp(values, second, (rows - 1) * width) != 0) keys.push_back({values, width});
  };
  for (const WsColumn* column = columns; column != columns + count; ++column) {
    add(column->values, column->width);
    if (column->present != nullptr) add(column->present, 1);
  }
  return keys;
}

void mix_in(Key key, std::size_t first, std::size_t rows, std::uint32_t* __restrict hashes) {
  with_unsigned(key.width, [=](auto zero) {
    for (std::size_t row = 0; row < rows; ++row) {
      const auto value = static_cast<std::uint32_t>(load<decltype(zero)>(key.values, first + row));
      const std::uint32_t mixed = (hashes[row] + value) * kGoldenRatio;
      hashes[row] = mixed ^ mixed >> 15;
    }
  });
}

bool equals_twins(Key key, std::size_t first, std::size_t rows, const std::uint32_t* twins) {
  return with_unsigned(key.width, [=](auto zero) {
    using T = decltype(zero);
    T differences = 0;
    for (std::size_t row = 0; row < rows; ++row) {
      differences |= load<T>(key.values, first + row) ^ load<T>(key.values, twins[row]);
    }
    return differences == 0;
  });
}

std::size_t group_rows(const std::vector<Key>& keys, std::size_t rows, std::size_t most,
                       std::uint16_t* groups, std::uint32_t* firsts) {
  constexpr std::uint32_t kFree = UINT32_MAX;
  struct Slot {
    std::uint32_t hash;
    std::uint32_t group;
  };
  const std::size_t mask = (std::size_t{2} << (64 - __builtin_clzll(most | 1))) - 1;
  std::vector<Slot> slots(mask + 1, {0, kFree});  // never more than half full
  std::uint32_t count = 0;
  for (std::size_t first = 0; first < rows; first += kHashedRows) {
    const std::size_t some = std::min(rows - first, kHashedRows);
    std::array<std::uint32_t, kHashedRows> hashes{}, twins{};
    for (const Key key : keys) mix_in(key, first, some, hashes.data());
    for (std::size_t row = 0; row < some; ++row) {
      std::size_t at = hashes[row] & mask;
      while (slots[at].group != kFree && slots[at].hash != hashes[row]) at = (at + 1) & mask;
      if (slots[at].group == kFree) {
        if (count == most) return 0;
        firsts[count] = first + row;
        slots[at] = {hashes[row], count++};
      }
      groups[first + row] = slots[at].group;
      twins[row] = firsts[slots[at].group];
    }
    for (const Key key : keys) {
      if (!equals_twins(key, first, some, twins.data())) return 0;  // unequal rows share a hash
    }
  }
  return count;
}

}  // namespace
}  // namespace wavespan::encode

WAVESPAN_WIDE_VECTORS size_t ws_group_rows(const WsColumn* columns, size_t column_count,
                                           size_t rows, size_t most, uint16_t* groups,
                                           uint32_t* firsts) try {
  using namespace wavespan::encode;
  if (rows == 0) return 0;
  return group_rows(varying_keys(columns, column_count, rows), rows, most, groups, firsts);
} catch (const std::exception&) {
  return 0;
}

// Checks the collector's raw rows, and copies them into columns.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "unaligned.h"

extern "C" {
#include "pack_api.h"
}

namespace wavespan::encode {
namespace {

constexpr std::size_t kMostRowBytes = 4096;

// The bits of each byte of a row that differ from the first row's in any of these rows.
void mark_changes(const WsRowShape& shape, const char* rows, std::size_t count, char* changed) {
  using Bytes = char __attribute__((vector_size(16)));
  const auto* first = static_cast<const char*>(shape.first_row);
  const std::size_t row_bytes = shape.row_bytes;
  const auto mark = [=](auto bits, std::size_t at) {
    using T = decltype(bits);
    const T usual = load<T>(first + at, 0);
    for (const char* row = rows; row != rows + count * row_bytes; row += row_bytes) {
      bits |= load<T>(row + at, 0) ^ usual;
    }
    store(changed + at, 0, bits);
  };
  std::size_t at = 0;
  for (; at + sizeof(Bytes) <= row_bytes; at += sizeof(Bytes)) mark(Bytes{}, at);
  for (; at + 8 <= row_bytes; at += 8) mark(std::uint64_t{}, at);
  for (; at < row_bytes; ++at) mark(char{}, at);
}

// Most fields hold one value for long stretches, and need no column.
bool has_all_columns(const WsRowShape& shape, const char* rows, std::size_t count) {
  std::array<char, kMostRowBytes> changed;
  mark_changes(shape, rows, count, changed.data());
  bool has_all = true;
  for (WsField* field = shape.fields; field != shape.fields + shape.field_count; ++field) {
    const char* own = &changed[field->offset];
    field->needs_column = field->column == nullptr &&
                          std::any_of(own, own + field->width, [](char bits) { return bits != 0; });
    has_all &= !field->needs_column;
  }
  return has_all;
}

}  // namespace
}  // namespace wavespan::encode

using wavespan::encode::load;
using wavespan::encode::store;

uint64_t ws_weighted_sum(const void* data, size_t first, size_t after) {
  // Word i has the weight 2i + 1. Summing the running sums from the back multiplies by the place
  // without a multiplication, in four lanes at once.
  std::uint64_t total = 0;
  for (; first < after && (after - first) % 4 != 0; ++first) {
    total += load<std::uint64_t>(data, first) * (2 * first + 1);
  }
  std::array<std::uint64_t, 4> sums{};
  std::array<std::uint64_t, 4> by_place{};
  for (; after > first; after -= 4) {
    for (std::size_t lane = 0; lane < 4; ++lane) {
      by_place[lane] += sums[lane];
      sums[lane] += load<std::uint64_t>(data, after - 4 + lane);
    }
  }
  for (std::size_t lane = 0; lane < 4; ++lane) {
    total += 8 * by_place[lane] + (2 * (first + lane) + 1) * sums[lane];
  }
  return total;
}

bool ws_take_rows(const WsRowShape* shape, const void* rows, size_t count, size_t at) {
  const auto* bytes = static_cast<const char*>(rows);
  if (!wavespan::encode::has_all_columns(*shape, bytes, count)) return false;
  const std::size_t row_bytes = shape->row_bytes;
  for (std::size_t index = 0; index < shape->field_count; ++index) {
    const WsField field = shape->fields[index];
    if (field.column == nullptr) continue;
    wavespan::encode::with_unsigned(field.width, [=](auto zero) {
      for (std::size_t row = 0; row < count; ++row) {
        const char* value = bytes + row * row_bytes + field.offset;
        store(field.column, at + row, load<decltype(zero)>(value, 0));
      }
    });
  }
  return true;
}

WsTimes ws_check_times(const void* starts, const void* ends, size_t rows, WsTimeLimits limits,
                       void* possible) {
  using Limits = std::numeric_limits<std::int64_t>;
  WsTimes found{Limits::max(), Limits::min(), 0};
  for (std::size_t row = 0; row < rows; ++row) {
    const auto start = load<std::int64_t>(starts, row);
    const auto end = load<std::int64_t>(ends, row);
    const bool is_possible =
        (start > 0 && end >= start && end < limits.latest && end - start < limits.longest) ||
        (limits.may_be_untimed && start == 0 && end == 0);
    found.first = std::min(found.first, start);
    found.last = std::max(found.last, end);
    found.impossible += is_possible ? 0 : 1;
    if (possible != nullptr) store(possible, row, is_possible);
  }
  return found;
}
